"""The cones from which the GORIC takes its penalty, where a hypothesis has ranges.

The penalty is the expected number of free dimensions when the truth lies on the hypothesis's boundary.
One bound leaves its parameter free in half of all samples. A range of w standard errors, seen from one
of its ends, does so in the share Phi(w) - 1/2: never if it is narrow, as an equality, and in half of
them if it is wide, as one bound. So a range counts as its nearer bound with the weight 2 Phi(w) - 1, and
as an equality with the rest.

That is exact for ranges on uncorrelated estimates. Correlated ones are opened from the widest to the
narrowest, which is exact where each is narrow or wide, and interpolates between.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from bih_pymc.hypotheses import Array
from bih_pymc.probability.cones.projection import Rows

_PARALLEL = 1 - 1e-9
"""The cosine above which two rows bound the same quantity."""
_DIGITS = 3
"""Weights are rounded to the default precision of a penalty, so that like ranges share a cone."""


class Cone(NamedTuple):
    """Where the rows of one matrix are zero and those of another positive, and the weight of that."""

    equalities: Array
    inequalities: Array
    weight: float


def cones(equalities: Rows, inequalities: Rows) -> list[Cone]:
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
    openness = (2 * ndtr(below + above) - 1).round(_DIGITS)
    levels = np.unique([0.0, *openness, 1.0])
    return [
        Cone(
            np.vstack([equalities.matrix, directions[openness < level]]),
            np.vstack([matrix[~in_range], nearer[openness >= level]]),
            float(weight),
        )
        for level, weight in zip(levels[1:], np.diff(levels), strict=True)
    ]
