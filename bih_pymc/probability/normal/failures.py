"""The mass outside a region that holds nearly all of it.

Each draw is made to break one constraint, chosen in proportion to its chance of failing, and is
weighted by one over the number that it breaks (Owen, Maximov & Chertkov, 2019). The relative
error stays small however rare a failure is.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import log_ndtr, ndtri_exp, softmax

from bih_pymc.hypotheses import Array, Expression, Region, matrix_form, parameters_of
from bih_pymc.hypotheses.cells import Cell
from bih_pymc.probability.constants import BATCH_SIZE
from bih_pymc.probability.estimate import Route
from bih_pymc.probability.normal.batches import Normals
from bih_pymc.probability.normal.masses import Budget, Masses

_FEWEST_POINTS = 16
"""The points for a member that adds next to nothing, from which its error can still be told."""


def failing_mass(
    normals: Normals, rows: Sequence[Expression], excluded: tuple[Region, ...], budget: Budget
) -> Masses:
    """Estimate the mass on which some row fails and no excluded region holds."""
    rest = Cell(Region(), excluded)
    positions = sorted({*parameters_of(rows), *rest.tested})
    matrix, constants = matrix_form(rows, positions)
    mean, factors = normals.mean[:, positions], normals.factors(positions)
    log_total, sums = np.empty(len(normals)), np.zeros((len(normals), 2))
    wanted = np.maximum(budget.shares * budget.points, _FEWEST_POINTS)
    # Members with the same number of points are drawn together, so there are few such numbers.
    counts = (2 ** (np.ceil(2 * np.log2(wanted)) / 2)).astype(int)
    step = max(BATCH_SIZE // max(matrix.shape), 1)
    for count in np.unique(counts):
        alike = np.flatnonzero(counts == count)
        per_chunk = max(step // max(count, len(positions)), 1)
        for chunk in np.split(alike, range(per_chunk, len(alike), per_chunk)):
            boundaries = matrix @ factors[chunk]
            lengths = np.linalg.norm(boundaries, axis=2)
            boundaries = boundaries / lengths[..., None]
            margins = (mean[chunk] @ matrix.T + constants) / lengths
            log_total[chunk] = np.logaddexp.reduce(log_ndtr(-margins), axis=1)
            for size in np.diff([*range(0, count, step), count]):
                z, weights = _failures(boundaries, margins, size, budget.rng)
                if rest.tested:
                    values = np.moveaxis(factors[chunk] @ z + mean[chunk, :, None], 1, 0)
                    weights *= rest.passes(dict(zip(positions, values, strict=True)))
                sums[chunk] += np.column_stack([weights.sum(axis=1), (weights**2).sum(axis=1)])
    share = sums[:, 0] / counts
    # The last term allows for one draw unlike all that were seen.
    variance = np.maximum(sums[:, 1] / counts - share**2, 0) / (counts - 1) + 1 / counts**2
    with np.errstate(divide="ignore"):
        log_value, log_error = log_total + np.log(share), log_total + np.log(variance) / 2
    return Masses(log_value, log_error, frozenset({Route.IMPORTANCE}))


def _failures(
    boundaries: Array, margins: Array, size: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Draw standard normal points (n, k, size) beyond some boundary, with weights (n, size).

    `boundaries` (n, r, k) holds the unit normal of each of r constraints, and `margins` (n, r) its
    distance from zero.
    """
    members, log_fail = len(boundaries), log_ndtr(-margins)
    times_broken = rng.multinomial(size, softmax(log_fail, axis=1))
    broken = np.arange(margins.size).repeat(times_broken.ravel())
    depth = ndtri_exp(log_fail.ravel()[broken] - rng.standard_exponential(len(broken)))
    along = boundaries.reshape(margins.size, -1)[broken]
    z = rng.standard_normal(along.shape)
    z += along * (depth - np.einsum("ij,ij->i", z, along))[:, None]
    z = z.reshape(members, size, -1).mT
    return z, 1 / np.maximum(np.count_nonzero(boundaries @ z < -margins[..., None], axis=1), 1)
