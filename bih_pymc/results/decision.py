"""Which hypothesis the data support. Every text that names a winner asks here.

A hypothesis is supported if all of these hold.

1. It beats the unconstrained model, and its complement by 3 to 1.
2. Nothing bars it: its ranges hold half of the posterior, the estimates contradict no equality that
   it has or implies and reverse none of its inequalities, and those gain beside any equalities.
3. It beats each rival by 3 to 1. Hypotheses of which one implies the other are not rivals.
4. Where it narrows another hypothesis, the data bear that step out by 3 to 1.

None is supported where a failed assumption changes what its parameters mean, as crossing hazards do.
Several can pass only if they are nested, and then the narrowest is named.
"""

import math

from bih_pymc.probability.estimate import Bound, Estimate
from bih_pymc.results.findings import Findings, Row

WEAK = math.log(3)
"""Below this log Bayes factor evidence is not worth more than a bare mention (Kass & Raftery, 1995)."""
_MOST_OF_IT = 0.75
"""Odds of 3 to 1 for a narrower hypothesis, given that the wider one holds."""


def ranked(findings: Findings) -> list[str]:
    """Return the user's hypotheses from the largest Bayes factor to the smallest."""
    return sorted(findings.hypotheses, key=lambda name: -findings.rows[name].factor.log_value)


def may_beat_unconstrained(factor: Estimate) -> bool:
    """Return whether a Bayes factor against the unconstrained model may exceed 1."""
    return factor.log_value > 1e-9 or factor.bound == Bound.ABOVE


def is_tie(one: Estimate, other: Estimate) -> bool:
    """Return whether two Bayes factors are equal, for all that their errors and digits tell."""
    gap, error = abs(one.log_value - other.log_value), math.hypot(one.mcse, other.mcse)
    return not (one.bound or other.bound) and gap < max(2 * error, math.log(1.005))


def strength(row: Row) -> Estimate:
    """Return the Bayes factor that says whether a hypothesis holds. It has no ceiling."""
    return row.against_complement or row.factor


def _is_clear(factor: Estimate | None) -> bool:
    return factor is not None and factor.log_value >= WEAK and factor.bound != Bound.BELOW


def beats(findings: Findings, name: str, other: str) -> bool:
    """Return whether the Bayes factor of one hypothesis against another is surely 3 or more."""
    factors = findings.rows[name].factor, findings.rows[other].factor
    return _is_clear(findings.factor(name, other)) and not is_tie(*factors)


def wider(findings: Findings, name: str) -> list[str]:
    """Return the hypotheses that one implies."""
    return list(findings.rows[name].scrutiny.implies)


def narrower(findings: Findings, name: str) -> list[str]:
    """Return the hypotheses that imply one and are not the same, the best first."""
    implying = (other for other in ranked(findings) if name in wider(findings, other))
    return [other for other in implying if other not in wider(findings, name)]


def rivals(findings: Findings, name: str) -> list[str]:
    """Return the hypotheses that neither imply one nor follow from it, the best first."""
    related = {name, *wider(findings, name), *narrower(findings, name)}
    return [other for other in ranked(findings) if other not in related]


def contradicted_part(findings: Findings, name: str) -> str | None:
    """Return a hypothesis itself, or else one that it implies, if the estimates contradict that."""
    candidates = name, *wider(findings, name)
    return next((x for x in candidates if findings.rows[x].scrutiny.is_contradicted), None)


def is_barred(findings: Findings, name: str) -> bool:
    """Return whether a hypothesis cannot be called supported, however large its Bayes factor."""
    scrutiny = findings.rows[name].scrutiny
    if scrutiny.is_improbable_range or scrutiny.reversed_part or scrutiny.is_order_open:
        return True
    return contradicted_part(findings, name) is not None


def _holds_within(findings: Findings, name: str, outer: str) -> bool:
    """Return whether the data bear out what a hypothesis adds to a wider one."""
    inner, wide = findings.rows[name], findings.rows[outer]
    part, whole = inner.scrutiny.probability, wide.scrutiny.probability
    is_most = part > 0 and part >= _MOST_OF_IT * whole
    if wide.evidence.has_equality and 0 < len(wide.scrutiny.ties) == len(inner.scrutiny.ties):
        # With the same equalities, the ratio of the fits is the share of the added inequalities.
        log_share = inner.evidence.fit.inside.log_value - wide.evidence.fit.inside.log_value
        gains = inner.factor.log_value > wide.factor.log_value
        is_most = gains and log_share >= math.log(_MOST_OF_IT)
    return is_most or name in wider(findings, outer) or beats(findings, name, outer)


def _passes(findings: Findings, name: str) -> bool:
    row = findings.rows[name]
    if not (may_beat_unconstrained(row.factor) and _is_clear(strength(row))):
        return False
    return (
        not is_barred(findings, name)
        and all(beats(findings, name, rival) for rival in rivals(findings, name))
        and all(_holds_within(findings, name, outer) for outer in wider(findings, name))
    )


def has_no_meaning(findings: Findings) -> bool:
    """Return whether a failed assumption keeps the Bayes factors from deciding.

    One that leaves a single hypothesis open does not, if another would beat that even at a fit of 1.
    """
    doubted = {check.hypothesis for check in findings.checks if check.changes_meaning}
    if not doubted or not doubted <= findings.rows.keys():
        return bool(doubted)
    best = max(
        (findings.rows[x].factor.log_value for x in findings.hypotheses if x not in doubted),
        default=-math.inf,
    )
    return not all(
        best + findings.rows[x].evidence.complexity.inside.log_value > WEAK for x in doubted
    )


def supported(findings: Findings) -> str | None:
    """Return the name of the hypothesis that the data support, or None if they do not decide."""
    if has_no_meaning(findings):
        return None
    passed = [name for name in ranked(findings) if _passes(findings, name)]
    return next((x for x in passed if set(passed).isdisjoint(narrower(findings, x))), None)


def leading(findings: Findings) -> str:
    """Return the supported hypothesis or, if there is none, that with the largest Bayes factor."""
    return supported(findings) or ranked(findings)[0]
