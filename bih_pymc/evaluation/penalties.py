"""The cones from which the GORIC takes its penalty, where a hypothesis has ranges.

The GORIC's penalty comes from a cone, which a range is not. By the convention that restriktor follows, a
range counts as an equality. That suits one that is no wider than the estimate's 95% interval, since the
data can hardly tell its values apart. But in a range of many standard errors the far end never binds, and
the penalty must be that of the nearer bound alone.

So a range counts as its nearer bound with the weight 2 Phi(x) - 1, where x is the number of standard errors
by which it is wider than that interval, and as an equality with the rest. Several ranges are opened from the
widest to the narrowest, so that there is at most one more cone than there are ranges.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from bih_pymc.hypotheses import Array
from bih_pymc.probability.cones.projection import Slacks

_PARALLEL = 1 - 1e-9
"""The cosine above which two rows bound the same quantity."""
_NARROW = 4.0
"""The width of a 95% interval, in standard errors."""
_DIGITS = 3
"""Weights are rounded to the default precision of a penalty, so that like ranges share a cone."""


class Cone(NamedTuple):
    """Where the rows of one matrix are zero and those of another positive, and the weight of that."""

    equalities: Array
    inequalities: Array
    weight: float


def cones(equalities: Slacks, inequalities: Slacks) -> list[Cone]:
    """Return cones whose weights add up to 1. The rows have unit length; without ranges there is one cone."""
    matrix, slacks = inequalities
    cosines = matrix @ matrix.T
    in_range = (cosines < -_PARALLEL).any(axis=1)
    if not in_range.any():
        return [Cone(equalities.matrix, matrix, 1.0)]
    # Each range once: its direction, and the tightest bound on either side.
    firsts = np.unique((np.abs(cosines[in_range]) > _PARALLEL).argmax(axis=1))
    below, above = (
        np.where(sign * cosines[firsts] > _PARALLEL, slacks, np.inf).min(axis=1) for sign in (1, -1)
    )
    directions = matrix[firsts]
    # The nearer bounds are those towards which the estimates lie from the ranges' common centre, so that
    # they form a corner also where the ranges depend on each other. The first range breaks a draw.
    from_centre = np.linalg.lstsq(directions, (below - above) / 2)[0] + 1e-9 * directions[0]
    nearer = directions * np.where(directions @ from_centre > 0, -1, 1)[:, None]
    openness = (2 * ndtr((below + above - _NARROW).clip(0)) - 1).round(_DIGITS)
    levels = np.unique([0.0, *openness, 1.0])
    return [
        Cone(
            np.vstack([equalities.matrix, directions[openness < level]]),
            np.vstack([matrix[~in_range], nearer[openness >= level]]),
            float(weight),
        )
        for level, weight in zip(levels[1:], np.diff(levels), strict=True)
    ]
