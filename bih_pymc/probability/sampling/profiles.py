"""Starting points at which a scale is far smaller or larger, and the other parameters have followed.

A scale can absorb a conflict in the data, so a density may have one mode where it does and one
where it does not. A climb from a random point seldom finds the narrow one.
"""

from collections.abc import Sequence

import numpy as np

from bih_pymc.hypotheses import Hypothesis, Region, number, parameter
from bih_pymc.probability.sampling.constraints import Constraints
from bih_pymc.probability.sampling.integrand import Integrand
from bih_pymc.probability.sampling.modes import Mode, find_modes


def profiled(integrand: Integrand, scales: Sequence[int], steps: Sequence[float]) -> list[Mode]:
    """Return the modes at which a log scale lies beyond the draws' median by each of some steps."""
    centre, regions, starts = np.median(integrand.draws, axis=0), [], []
    for scale in scales:
        for step in steps:
            beyond = (parameter(scale) - number(centre[scale] + step)) / step
            regions.append(Region((beyond,)))
            starts.append((centre + step * np.eye(len(centre))[scale])[None])
    if not regions:
        return []
    either = Hypothesis("", "", tuple(regions))
    constraints = Constraints(integrand, either, is_complement=False, values=lambda points: points)
    return find_modes(integrand, constraints, starts)
