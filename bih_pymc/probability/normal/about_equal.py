"""The mass of `a ~ b ~ c ~ ...` on independent normal variables: all lie within one distance.

That is the distribution function of their range. Given that one variable is the lowest and lies at x,
the others must lie between x and x + delta independently. The trapezoid rule integrates over x.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import logsumexp

from bih_pymc.hypotheses import Array, Expression
from bih_pymc.probability.constants import BATCH_SIZE
from bih_pymc.probability.estimate import Route
from bih_pymc.probability.normal.batches import log_between
from bih_pymc.probability.normal.masses import Masses

_REACH = 8.5
"""How many SDs the nodes reach past the means. The normal tail beyond is 1e-17."""
_STEP = 0.8
"""The trapezoid rule's step, in SDs of the narrowest integrand possible. It leaves `_ERROR`."""
_ERROR = 1e-10
"""The relative error that is reported. It is safe, as the step leaves 1e-13 on a normal curve."""


def common_tolerance(rows: Sequence[Expression], count: int) -> float | None:
    """Return delta if the rows say that every two of `count` parameters are within it."""
    widths = {row.constant / abs(row.terms[0][1]) for row in rows}
    if len(rows) != count * (count - 1) or len(widths) > 1:
        return None
    return widths.pop() if all(Expression(row.terms).is_difference for row in rows) else None


def about_equal_mass(width: float, mean: Array, sd: Array) -> Masses | None:
    """Return the masses for means and SDs of shape (n, k); None if that takes too many nodes."""
    mean = mean - mean.min(axis=1, keepdims=True)
    reach = _REACH * sd.max(axis=1)
    ends = np.maximum(mean.max(axis=1) - width, 0.0) + reach
    steps = _STEP / np.sqrt((sd**-2).sum(axis=1))
    count = math.ceil(((ends + reach) / steps).max())
    if count * mean.size > 2 * BATCH_SIZE:
        return None
    steps = (ends + reach) / count
    lowest = steps[:, None] * np.arange(count) - reach[:, None]
    z, sds = (lowest[..., None] - mean[:, None]) / sd[:, None], sd[:, None]
    within = log_between(z, z + width / sds)
    densities = -(z**2) / 2 - np.log(sds * math.sqrt(2 * math.pi)) - within
    log_terms = densities + within.sum(axis=2, keepdims=True)
    log_value = logsumexp(log_terms, axis=(1, 2)) + np.log(steps)
    return Masses(log_value, log_value + math.log(_ERROR), frozenset({Route.QUADRATURE}))
