"""Notes on how the hypotheses of a result stand to each other and to their ceilings."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from bih_pymc.hypotheses import Hypothesis, Parameters
from bih_pymc.hypotheses.relations import exclude_each_other
from bih_pymc.probability.estimate import Estimate
from bih_pymc.results import numbers
from bih_pymc.results.findings import Row
from bih_pymc.results.nesting import are_comparable

_FULL_FIT = math.log(0.99)
"""With this fit, a Bayes factor is within 1% of its ceiling."""
_MOST_TOLD = 6
"""All pairs of four hypotheses. A longer list would not be read."""


def ceilings(rows: Mapping[str, Row]) -> Iterator[str]:
    """Say which Bayes factors against the unconstrained model can grow no more."""
    full = [
        f"{name} ({numbers.value(Estimate(0.0) / row.evidence.complexity.inside, 3)})"
        for name, row in rows.items()
        if not row.evidence.has_equality
        and row.evidence.fit.inside.log_value > _FULL_FIT > row.evidence.complexity.inside.log_value
    ]
    if full:
        yield (
            f"Against Hu, the Bayes factor is at its ceiling of 1 / complexity for {', '.join(full)}"
            ": more data cannot raise it. That against the complement has no ceiling."
        )


def relations(
    hypotheses: Sequence[Hypothesis], implied: Mapping[str, Sequence[str]], parameters: Parameters
) -> Iterator[str]:
    """Say which hypotheses nest or overlap, given those that each implies."""
    found: list[str] = []
    for one, other in combinations(hypotheses, 2):
        if len(found) > _MOST_TOLD:
            found[-1] = "and so on"
            break
        if are_comparable(one, other) and (told := _relation(one, other, implied, parameters)):
            found.append(told)
    if found:
        yield (
            f"The hypotheses need not exclude each other: {'; '.join(found)}. Their Bayes factors "
            "stand, but their probabilities share out support between theories that can both be true."
        )


def _relation(
    one: Hypothesis, other: Hypothesis, implied: Mapping[str, Sequence[str]], parameters: Parameters
) -> str:
    inside, around = other.name in implied[one.name], one.name in implied[other.name]
    if inside and around:
        return f"{one.name} and {other.name} are the same"
    if inside or around:
        inner, outer = (one, other) if inside else (other, one)
        return f"{inner.name} is nested in {outer.name}"
    if exclude_each_other(one, other, parameters):
        return ""
    verb = "may overlap" if one.nonlinear or other.nonlinear else "overlap"
    return f"{one.name} and {other.name} {verb}"
