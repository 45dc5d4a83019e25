"""What a result says, in sentences."""

import math

from bih_pymc.mass.estimate import Bound, Estimate
from bih_pymc.report import numbers
from bih_pymc.report.findings import Findings

_NEXT_TO_NOTHING, _WEAK = math.log(1.1), math.log(3)
"""Bayes factors against the complement, which unlike those against Hu have no ceiling."""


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


def conclusion(findings: Findings) -> tuple[str, str]:
    """Say which hypothesis the data support most and, where that can be said, by how much."""
    best, *others = ranked(findings)
    factor = findings.rows[best].factor
    rivals = [findings.rows[name].factor for name in others]
    against = f"Its Bayes factor is {numbers.value(factor, 3)} against Hu"
    alone = f"{against}, the unconstrained model."
    strengths = [
        own.against_complement or own.factor
        for own in map(findings.rows.get, (best, *others))
        if own
    ]
    if all(
        abs(own.log_value) < _NEXT_TO_NOTHING and not own.bound
        for own in (*strengths, factor, *rivals)
    ):
        return f"The data say next to nothing about {'these hypotheses' if others else best}.", ""
    weakly = (
        ", but only weakly" if strengths[0].log_value < _WEAK and not strengths[0].bound else ""
    )
    if not any(map(may_beat_unconstrained, [factor, *rivals])):
        if not others:
            return f"The data do not support {best}.", alone
        return "No hypothesis beats Hu, the unconstrained model: the data support none of them.", ""
    if factor.bound == Bound.BELOW or any(rival.bound == Bound.ABOVE for rival in rivals):
        return (
            "A Bayes factor is known only as a bound, so the best hypothesis cannot be named.",
            "",
        )
    if not others:
        return f"The data support {best}{weakly}.", alone
    if is_tie(factor, rivals[0]):
        return f"The data support {best} and {others[0]} most, and about equally.", ""
    amount = f"{against} and {numbers.value(factor / rivals[0], 3)} against {others[0]}."
    return f"The data support {best} most{weakly}.", amount


def verdict(findings: Findings) -> str:
    """Return the conclusion in one piece."""
    return " ".join(conclusion(findings)).strip()
