"""Check that no hypothesis of a call has less mass than one that lies within it."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import permutations

from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.hypotheses.relations import lies_within
from bih_pymc.mass.estimate import Estimate, Mass
from bih_pymc.mass.evidence import Evidence

_DISAGREEMENT = 5.0
"""In standard errors."""


def reconciled(weighed: Mapping[Hypothesis, Evidence]) -> dict[Hypothesis, Evidence]:
    """Return new evidence for those hypotheses whose masses contradict another's.

    An estimator fails by missing mass. So the side that is too small gets the other's value, which
    it cannot be below, and an error that reaches its own.
    """
    found = dict(weighed)
    for inner, outer in permutations([each for each in weighed if not each.has_equality], 2):
        for name in ("fit", "complexity"):
            part, whole = (getattr(found[each], name) for each in (inner, outer))
            is_small = whole.smaller is whole.inside
            inside = is_small and _raised(whole.inside, part.inside)
            outside = part.outside and whole.outside and _raised(part.outside, whole.outside)
            if not ((inside or outside) and lies_within(inner, outer)):
                continue
            if inside:
                found[outer] = replace(found[outer], **{name: Mass(inside, inside.complement())})
            else:
                found[inner] = replace(found[inner], **{name: Mass.beyond(outside)})
    return {each: evidence for each, evidence in found.items() if evidence is not weighed[each]}


def _raised(whole: Estimate, part: Estimate) -> Estimate | None:
    """Return a better estimate of a mass if it is clearly below that of one of its parts."""
    gap, errors = (
        part.log_value - whole.log_value,
        [part.mcse, 0.0 if whole.bound < 0 else whole.mcse],
    )
    if not (whole.is_simulated and gap > 1e-3 + _DISAGREEMENT * math.hypot(*errors)):
        return None
    return Estimate(part.log_value, gap, whole.routes | part.routes)
