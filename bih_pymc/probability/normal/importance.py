"""The mass of any linear constraints on a normal, by quasi-random importance sampling.

1. Whiten the normal, and approximate each constraint by a Gaussian site (`kernels.propagate`).
2. Rotate the axes so that the tightest constraints involve the first coordinates only.
3. Draw each coordinate within its bounds given the earlier ones (Genz, 1992), shifted towards the
   constraints that are still to come (`kernels.sample`).
4. Average the weights over randomly shifted Sobol points. The shifts give the error.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy.special import ndtri

from bih_pymc.hypotheses import Array, Expression, Values, matrix_form
from bih_pymc.probability.constants import BATCH_SIZE, RANK_TOLERANCE
from bih_pymc.probability.estimate import Route
from bih_pymc.probability.normal import kernels as kernel
from bih_pymc.probability.normal.batches import Normals, log_between
from bih_pymc.probability.normal.masses import Budget, Masses
from bih_pymc.probability.resampling import Weighted

type Test = Callable[[Values], NDArray[np.bool_] | Array]
"""Whether each point counts, or with what weight."""

_SHIFTS = 32
"""The independent shifts of the Sobol points. They give the standard error itself to about 13%."""
DAMPING = 0.7
"""The share of their precision that the sites keep, so that the proposal is wider than its target."""


@dataclass(frozen=True)
class Slabs:
    """`lower < matrix @ x < upper`, in which no two rows are parallel."""

    matrix: Array
    lower: Array
    upper: Array

    @classmethod
    def of(cls, rows: Sequence[Expression], positions: Sequence[int]) -> "Slabs":
        """Gather the rows that bound one contrast."""
        bounds: dict[Expression, list[float]] = {}
        for row in rows:
            weight = row.terms[0][1]
            contrast = row / weight
            pair = bounds.setdefault(Expression(contrast.terms), [-np.inf, np.inf])
            if weight > 0:
                pair[0] = max(pair[0], -contrast.constant)
            else:
                pair[1] = min(pair[1], -contrast.constant)
        lower, upper = np.array([*bounds.values()]).reshape(-1, 2).T
        return cls(matrix_form([*bounds], positions)[0], lower, upper)


def sampled_mass(
    normals: Normals, positions: Sequence[int], slabs: Slabs, test: Test | None, budget: Budget
) -> Masses:
    """Estimate the mass within the slabs of the points that pass a test, if there is one."""
    mean, factors = normals.mean[:, list(positions)], normals.factors(positions)
    rows = slabs.matrix @ factors
    lengths, centre = np.linalg.norm(rows, axis=2), mean @ slabs.matrix.T
    rows /= lengths[..., None]
    lower, upper = (slabs.lower - centre) / lengths, (slabs.upper - centre) / lengths
    main = int(budget.shares.argmax())
    rotated = _triangular(rows, lower, upper, main, "complete" if test else "reduced")
    size = rotated.axes.shape[2]
    wanted = np.maximum(budget.shares * budget.points / _SHIFTS, 2)
    counts = (2 ** np.round(np.log2(wanted))).astype(int).tolist()
    points = sobol(size, max(counts))
    shifts = budget.rng.integers(2**32, size=(len(normals), _SHIFTS, size), dtype=np.uint32)
    log_scales, means, totals = np.empty((3, len(normals), _SHIFTS))
    for k, count in enumerate(counts):
        step = max(1, BATCH_SIZE // (count * size))
        for first in range(0, _SHIFTS, step):
            chunk = slice(first, first + step)
            weights = np.empty((len(shifts[k, chunk]), count))
            draws = np.empty((weights.size if test else 0, size))
            kernel.sample(*rotated.member(k), points, shifts[k, chunk], weights, draws)
            log_scales[k, chunk] = log_scale = max(weights.max(), -1e300)
            weights = np.exp(weights - log_scale)
            totals[k, chunk] = weights.sum(axis=1) / count
            if test:
                values = factors[k] @ rotated.axes[k] @ draws.T + mean[k, :, None]
                weights *= test(dict(zip(positions, values, strict=True))).reshape(weights.shape)
            means[k, chunk] = weights.sum(axis=1) / count
    log_scale = log_scales.max(axis=1)
    rescaling = np.exp(log_scales - log_scale[:, None])
    average = (totals * rescaling).mean(axis=1)
    variance = (means * rescaling).var(axis=1, ddof=1) / _SHIFTS
    # Where a few weights carry the sum, their spread understates the error: allow for a larger.
    largest = 1 / (np.array(counts) * _SHIFTS)
    variance += np.where(average < 0.01, 2 * largest, 0.0) ** 2
    if test:
        # Allow for one more hit or miss than was seen, so that no count is ever certain.
        variance += (average * largest) ** 2
    with np.errstate(divide="ignore"):
        log_value = log_scale + np.log((means * rescaling).mean(axis=1))
        log_error = log_scale + np.log(variance) / 2
    # If no point at all met the constraints, each constraint alone still bounds the mass.
    lost = log_scale == -1e300
    log_error[lost] = log_between(rotated.lower[lost], rotated.upper[lost]).min(axis=1, initial=0.0)
    route = Route.IMPORTANCE if len(slabs.lower) else Route.DRAWS
    return Masses(log_value, log_error, frozenset({route}))


class TruncatedNormal:
    """A standard normal vector z with `rows @ z > lower`, drawn with weights whose mean is the mass."""

    def __init__(self, rows: Array, lower: Array) -> None:
        lengths, self._size = np.linalg.norm(rows, axis=1), rows.shape[1]
        self._rotated = None
        if len(rows):
            bounds = (lower / lengths)[None], np.full((1, len(rows)), np.inf)
            self._rotated = _triangular((rows / lengths[:, None])[None], *bounds, 0, "complete")

    def draw(self, count: int, rng: np.random.Generator) -> Weighted:
        """Return randomly shifted quasi-random draws, and their log weights."""
        draws, log_weights = np.empty((count, self._size)), np.zeros((1, count))
        if not self._size:
            return Weighted(draws, log_weights[0])
        points = sobol(self._size, 2 ** (count - 1).bit_length())[:count]
        shifts = rng.integers(2**32, size=(1, self._size), dtype=np.uint32)
        if self._rotated is None:
            return Weighted(ndtri(((points ^ shifts) + 0.5) / 2**32), log_weights[0])
        kernel.sample(*self._rotated.member(0), points, shifts, log_weights, draws)
        return Weighted(draws @ self._rotated.axes[0].T, log_weights[0])


class _Rotated(NamedTuple):
    """Constraints in orthonormal axes, in which each involves only the first few coordinates.

    For n members, r constraints and m axes, `rows` has shape (n, r, m) and `sites` (n, r, 2).
    """

    axes: Array
    rows: Array
    lower: Array
    upper: Array
    sites: Array
    stops: NDArray[np.intp]
    """Rows `stops[k]` to `stops[k + 1]` are those whose last nonzero coordinate is k."""

    def member(self, k: int) -> tuple[Array, Array, Array, Array, NDArray[np.intp]]:
        """Return the k-th set of constraints, as the first arguments of `kernels.sample`."""
        return self.rows[k], self.lower[k], self.upper[k], self.sites[k], self.stops


def _triangular(
    rows: Array, lower: Array, upper: Array, main: int, mode: Literal["complete", "reduced"]
) -> _Rotated:
    """Prepare sets of rows of unit length for the kernel, in the order that suits the main one."""
    sites = np.zeros((*lower.shape, 2))
    for k in range(len(rows)):
        kernel.propagate(rows[k], lower[k], upper[k], DAMPING, sites[k])
    pivots, levels = _pivots(rows[main], sites[main, :, 0])
    axes = np.linalg.qr(rows[:, pivots].mT, mode=mode)[0]
    order = levels.argsort()
    stops = np.searchsorted(levels[order], np.arange(axes.shape[2] + 1))
    turned = rows @ axes, lower, upper, sites
    rows, lower, upper, sites = (np.ascontiguousarray(array[:, order]) for array in turned)
    return _Rotated(axes, rows, lower, upper, sites, stops)


def _pivots(rows: Array, precisions: Array) -> tuple[list[int], NDArray[np.intp]]:
    """Choose independent rows, each time the one that completes the most site precision.

    Also returns for each row the step at which it came to depend on the chosen ones.
    """
    residuals = rows.copy()
    pivots: list[int] = []
    levels, left = np.zeros(len(rows), dtype=np.intp), np.arange(len(rows))
    # Parallel residuals have the same cosine with a direction that has no special position.
    probe = np.cos(np.arange(1, rows.shape[1] + 1) ** 2 * math.e)
    lengths = np.ones(len(rows))
    while len(left):
        cosines = np.abs(residuals @ probe) / lengths
        order = cosines.argsort()
        ranked = cosines[order]
        groups = np.concatenate([[0], (ranked[1:] - ranked[:-1] > RANK_TOLERANCE).cumsum()])
        best = order[groups == np.bincount(groups, precisions[left[order]]).argmax()]
        chosen = best[lengths[best].argmax()]
        axis = residuals[chosen] / lengths[chosen]
        residuals -= (residuals @ axis)[:, None] * axis
        lengths = np.sqrt((residuals**2).sum(axis=1))
        levels[left] = len(pivots)
        pivots.append(int(left[chosen]))
        alive = lengths > RANK_TOLERANCE
        residuals, lengths, left = residuals[alive], lengths[alive], left[alive]
    return pivots, levels


@lru_cache(maxsize=64)
def sobol(size: int, count: int) -> NDArray[np.uint32]:
    """Return Sobol points as 32-bit fractions, to be shifted by an exclusive or."""
    # One fixed scramble improves the projections; the shifts supply all the randomness.
    return (scipy.stats.qmc.Sobol(size, bits=32, rng=0).random(count) * 2.0**32).astype(np.uint32)
