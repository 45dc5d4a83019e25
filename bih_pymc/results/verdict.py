"""What a result says, in sentences that can be taken at face value."""

import math
import re

from bih_pymc.errors import joined
from bih_pymc.probability.estimate import Bound, Estimate
from bih_pymc.results import numbers
from bih_pymc.results.findings import Findings, Row

_ADVICE = ", so check it with sensitivity()"
_NEXT_TO_NOTHING, _WEAK = math.log(1.1), math.log(3)
"""Bayes factors against the complement, which unlike those against Hu have no ceiling."""


def quoted(name: str) -> str:
    """Set a hypothesis's name off from a sentence, unless it is one such as H1 or Hu."""
    return name if re.fullmatch(r"H(\d+|u|c)", name) else f"'{name}'"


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


def _strength(row: Row) -> Estimate:
    """Return the Bayes factor that says whether a hypothesis holds."""
    return row.against_complement or row.factor


def _is_within(factor: Estimate, limit: float) -> bool:
    return abs(factor.log_value) < limit and not factor.bound


def _amounts(row: Row, *first: str) -> str:
    """List a row's Bayes factors. That against Hu comes last, since it may be at its ceiling."""
    amounts = list(first)
    if row.against_complement and not row.evidence.has_equality:
        amounts.append(f"{numbers.value(row.against_complement, 3)} against its complement")
    last = f"{numbers.value(row.factor, 3)} against Hu, the unconstrained model"
    return f"{', '.join(amounts)} and {last}" if amounts else last


def conclusion(findings: Findings) -> tuple[str, str]:
    """Say which hypothesis the data support most and, where that can be said, by how much."""
    names = ranked(findings)
    best, *others = map(quoted, names)
    rows = [findings.rows[name] for name in names]
    row, factors = rows[0], [each.factor for each in rows]
    if all(_is_within(each, _NEXT_TO_NOTHING) for each in (*map(_strength, rows), *factors)):
        return f"The data say next to nothing about {'these hypotheses' if others else best}.", ""
    weakly = ", but only weakly" if _is_within(_strength(row), _WEAK) else ""
    alone = f"Its Bayes factor is {_amounts(row)}."
    if not any(map(may_beat_unconstrained, factors)):
        is_close = weakly and _is_within(row.factor, _WEAK)
        if not others:
            hedge = ", but count only weakly against it" if is_close else ""
            return f"The data do not support {best}{hedge}.", alone
        hedge = f", but count only weakly against {best}" if is_close else ""
        none = "No hypothesis beats Hu, the unconstrained model: the data support none of them"
        return f"{none}{hedge}.", ""
    if row.factor.bound == Bound.BELOW or any(each.bound == Bound.ABOVE for each in factors[1:]):
        told = "A Bayes factor is known only as a bound, so the best hypothesis cannot be named."
        return told, ""
    if not others:
        return f"The data support {best}{weakly}.", alone
    rival = rows[1]
    lead = row.factor / rival.factor
    margin = f"{numbers.value(lead, 3)} against {others[0]}"
    amounts = f"The Bayes factor of {best} is {_amounts(row, margin)}."
    if _is_within(lead, _WEAK) and rival.against_complement and not rival.evidence.has_equality:
        # An order at its ceiling can lose a close call, and still be all but certain.
        strength = numbers.value(rival.against_complement, 3)
        amounts += f" That of {others[0]} is {strength} against its own complement."
    if is_tie(row.factor, rival.factor) or _is_within(lead, _NEXT_TO_NOTHING):
        return f"The data support {best} and {others[0]} most, and about equally{weakly}.", amounts
    if _is_within(lead, _WEAK):
        close = f"The data favour {best} over {others[0]} only weakly"
        return f"{close}, and do not decide between them.", amounts
    return f"The data support {best} most{weakly}.", amounts


def doubts(findings: Findings, advice: str = "") -> list[str]:
    """Name a misfit, what was left out, and any equality that wins although an interval excludes it."""
    missing = [
        f"{quoted(name)} could not be computed and takes no part in this comparison."
        for name in findings.refused
    ]
    if not (excluded := _excluded(findings)):
        return [*missing, *findings.caveats]
    # A caveat has already turned against the conclusion.
    turn = "Moreover," if findings.caveats else "But"
    reason = f"An effect that is small beside the prior's width favours the equality{advice}."
    return [*missing, *findings.caveats, f"{turn} {excluded}.", reason]


def _excluded(findings: Findings) -> str:
    """Name in one clause the hypotheses that beat Hu although an interval speaks against them."""
    winners: dict[str, list[str]] = {}
    for name in ranked(findings):
        if doubt := findings.rows[name].doubt:
            winners.setdefault(doubt, []).append(quoted(name))
    if not winners:
        return ""
    (doubt, names), *others = winners.items()
    verb = "beat" if len(names) > 1 else "beats"
    first = f"{joined(names)} {verb} Hu although the 95% interval of {doubt}"
    later = (
        f"so {'do' if len(names) > 1 else 'does'} {joined(names)} although that of {doubt}"
        for doubt, names in others
    )
    return ", and ".join([first, *later])


def verdict(findings: Findings) -> str:
    """Return the conclusion in one piece."""
    return " ".join(filter(None, [*conclusion(findings), *doubts(findings, _ADVICE)]))
