"""Check that no hypothesis of a call has less mass than one that lies within it."""

import math
from collections.abc import Mapping
from itertools import permutations

from bih_pymc.hypotheses import Hypothesis
from bih_pymc.hypotheses.relations import lies_within
from bih_pymc.probability.estimate import Estimate, Mass
from bih_pymc.probability.evidence import Evidence

_DISAGREEMENT = 5.0
"""In standard errors."""


def reconciled(weighed: Mapping[Hypothesis, Evidence]) -> dict[Hypothesis, Evidence]:
    """Return new evidence for those hypotheses whose masses contradict another's.

    An estimator fails by missing mass. So the side that is too small gets the other's value, which
    it cannot be below, and an error that reaches its own.
    """
    fits = _coherent({each: evidence.fit for each, evidence in weighed.items()})
    complexities = _coherent({each: evidence.complexity for each, evidence in weighed.items()})
    found = {each: Evidence(fits[each], complexities[each], each.has_equality) for each in weighed}
    return {each: evidence for each, evidence in found.items() if evidence != weighed[each]}


def _coherent(masses: dict[Hypothesis, Mass]) -> dict[Hypothesis, Mass]:
    for inner, outer in permutations([each for each in masses if not each.has_equality], 2):
        part, whole = masses[inner], masses[outer]
        if whole.outside is None or part.outside is None:
            continue
        if whole.smaller is whole.inside:
            if (inside := _raised(whole.inside, part.inside)) and lies_within(inner, outer):
                masses[outer] = Mass(inside, inside.complement())
        elif (outside := _raised(part.outside, whole.outside)) and lies_within(inner, outer):
            masses[inner] = Mass.beyond(outside)
    return masses


def _raised(whole: Estimate, part: Estimate) -> Estimate | None:
    """Return a better estimate of a mass if it is clearly below that of one of its parts."""
    gap = part.log_value - whole.log_value
    error = math.hypot(part.mcse, 0.0 if whole.bound < 0 else whole.mcse)
    if not (whole.is_simulated and gap > 1e-3 + _DISAGREEMENT * error):
        return None
    return Estimate(part.log_value, gap, whole.routes | part.routes)
