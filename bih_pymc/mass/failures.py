"""The mass outside a region that holds nearly all of it.

Each draw is made to break one constraint, chosen in proportion to its chance of failing, and is
weighted by one over the number that it breaks (Owen, Maximov & Chertkov, 2019). The relative
error stays small however rare a failure is.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from bih_pymc.hypotheses.cells import Cell
from bih_pymc.hypotheses.expressions import Expression, matrix_form, parameters_of
from bih_pymc.hypotheses.hypothesis import Region
from bih_pymc.mass.estimate import Route
from bih_pymc.mass.normals import Normals
from bih_pymc.mass.tally import Budget, Tally

_FEWEST_POINTS = 16
_CHUNK = 2**20


def failing_mass(
    normals: Normals, rows: Sequence[Expression], excluded: tuple[Region, ...], budget: Budget
) -> Tally:
    """Estimate the mass on which some row fails and no excluded region holds."""
    rest = Cell(Region(), excluded)
    positions = sorted({*parameters_of(rows), *rest.tested})
    matrix, constants = matrix_form(rows, positions)
    mean, roots = normals.mean[:, positions], normals.roots(positions)
    log_total, sums = np.empty(len(normals)), np.zeros((len(normals), 2))
    counts = np.maximum(budget.shares * budget.points, _FEWEST_POINTS).astype(int)
    step = max(_CHUNK // max(matrix.shape), 1)
    for k, count in enumerate(counts):
        normal = matrix @ roots[k]
        lengths = np.linalg.norm(normal, axis=1)
        normal, margin = normal / lengths[:, None], (matrix @ mean[k] + constants) / lengths
        log_fail = log_ndtr(-margin)
        log_total[k] = np.logaddexp.reduce(log_fail)
        chances = np.exp(log_fail - log_fail.max())
        for size in np.diff([*range(0, count, step), count]):
            broken = np.arange(len(rows)).repeat(
                budget.rng.multinomial(size, chances / chances.sum())
            )
            depth = ndtri_exp(log_fail[broken] - budget.rng.standard_exponential(size))
            z, along = budget.rng.standard_normal((size, normal.shape[1])), normal[broken]
            z += along * (depth - np.einsum("ij,ij->i", z, along))[:, None]
            weights = 1 / np.maximum(np.count_nonzero(z @ normal.T < -margin, axis=1), 1)
            values = roots[k] @ z.T + mean[k, :, None]
            weights *= rest.passes(dict(zip(positions, values, strict=True)))
            sums[k] += weights.sum(), weights @ weights
    share = sums[:, 0] / counts
    # The last term allows for one draw unlike all that were seen.
    variance = np.maximum(sums[:, 1] / counts - share**2, 0) / (counts - 1) + 1 / counts**2
    with np.errstate(divide="ignore"):
        log_value, log_error = log_total + np.log(share), log_total + np.log(variance) / 2
    return Tally(log_value, log_error, frozenset({Route.IMPORTANCE}))
