"""Thousands of small normal vectors at once, each within a polytope of its own.

This is `importance.py` for the effects of many clusters, each of which has a few linear constraints.

1. Equalities are imposed exactly, and give their density.
2. Expectation propagation replaces each inequality by a Gaussian site. That gives a smooth approximation
   to the mass (Cunningham, Hennig & Lacoste-Julien, 2011), which is exact for one inequality.
3. Weighted nodes within the polytope (Genz, 1992) estimate that mass, or any integral over it, without bias.

There are b vectors w, each standard normal in q dimensions, with e equalities and r inequalities.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr, ndtri, ndtri_exp

from bih_pymc.hypotheses import Array
from bih_pymc.probability.constants import RANK_TOLERANCE
from bih_pymc.probability.kernels.matrices import factor_each, solve_each
from bih_pymc.probability.normal import kernels
from bih_pymc.probability.normal.batches import LOG_TWO_PI, log_determinant
from bih_pymc.probability.normal.importance import DAMPING, sobol
from bih_pymc.probability.resampling import Weighted

type Bits = NDArray[np.uint32]

_FARTHEST = 1e7
"""A boundary further out, in SDs, is taken to lie here. No mass is left, and its square stays finite."""
_TIE_PRECISION = 1e6
"""The site of an equality. It holds the vector to a thousandth of an SD, which is enough for a proposal."""


@dataclass(frozen=True)
class Polytopes:
    """Where `tie_axes @ w = tie_values` and `rows @ w > lower`.

    The `tie_axes` (b, e, q) are orthonormal, and the `rows` (b, r, q) have unit length and are
    orthogonal to them. A vector with fewer constraints is padded with rows of zeros.
    """

    tie_axes: Array
    tie_values: Array
    log_density: Array
    """That of the equalities as they were written, of shape (b,)."""
    rows: Array
    lower: Array

    @classmethod
    def of(cls, slopes: Array, slacks: Array, n_ties: int) -> Self:
        """Read the slacks `slopes @ w + slacks`, of which the first `n_ties` must be zero."""
        (axes, rows), values = np.split(slopes, [n_ties], axis=1), -slacks[:, :n_ties, None]
        slacks, log_density = slacks[:, n_ties:], np.zeros(len(slopes))
        if n_ties:
            is_padding, axes = ~axes.any(axis=2), axes.copy()
            values[is_padding] = 0
            triangles = axes @ axes.mT + is_padding[:, None] * np.eye(n_ties)
            factor_each(triangles)
            solve_each(triangles, axes)
            solve_each(triangles, values)
            squares = (values[..., 0] ** 2 + LOG_TWO_PI * ~is_padding).sum(axis=1)
            log_density, along = -squares / 2 - log_determinant(triangles), rows @ axes.mT
            rows, slacks = rows - along @ axes, slacks + (along @ values)[..., 0]
        lengths = np.sqrt(np.einsum("brq,brq->br", rows, rows)).clip(1e-150)
        lower = np.fmin(-slacks / lengths, _FARTHEST).clip(-_FARTHEST)
        return cls(axes, values[..., 0], log_density, rows / lengths[..., None], lower)

    def _sites(self, damping: float) -> Array:
        sites = np.zeros((*self.lower.shape, 2))
        kernels.propagate_each(np.ascontiguousarray(self.rows), self.lower, damping, sites)
        return sites

    def gaussian_sites(self) -> tuple[Array, Array]:
        """Return S (b, q, q) and h (b, q) such that `exp(h @ w - w @ S @ w / 2)` stands for the constraints."""
        sites, rows, axes = self._sites(1.0), self.rows, self.tie_axes
        precision = rows.mT @ (sites[..., :1] * rows) + _TIE_PRECISION * axes.mT @ axes
        tied = _TIE_PRECISION * np.vecmat(self.tie_values, axes)
        return precision, np.vecmat(sites[..., 1], rows) + tied

    def log_masses(self) -> Array:
        """Return a smooth approximation to the log of each mass, times the density of the equalities."""
        count = self.lower.shape[1]
        if count <= 1:
            return self.log_density + log_ndtr(-self.lower).sum(axis=1)
        precisions, shifts = np.moveaxis(self._sites(1.0), 2, 0)
        gram = np.nan_to_num(self.rows @ self.rows.mT)
        tilted = np.eye(count) + gram * precisions[:, None]
        cov = np.linalg.solve(tilted, gram)
        variances, means = np.linalg.diagonal(cov).clip(1e-300), np.matvec(cov, shifts)
        # Each site is scaled so that it has the mass of its constraint under the cavity distribution.
        is_padding = ~self.rows.any(axis=2)
        variances[is_padding] = 1
        cavity = 1 / (1 / variances - precisions).clip(1)
        centre = cavity * (means / variances - shifts)
        logs = log_ndtr((centre - self.lower) / np.sqrt(cavity)) + np.log(cavity / variances) / 2
        logs += (centre**2 / cavity - means**2 / variances + means * shifts) / 2
        return self.log_density + logs.sum(axis=1) - np.linalg.slogdet(tilted)[1] / 2

    def nodes(self, count: int, rng: np.random.Generator) -> Weighted:
        """Return nodes (b, count, q), whose weights (b, count) have each mass as their mean.

        They are Sobol's points, under a random shift for each vector. `count` is a power of two.
        """
        vectors, n_rows, size = self.rows.shape
        bounded = min(n_rows, size)
        points = sobol(bounded + size, count)
        shifts = rng.integers(2**32, size=(vectors, 1, bounded + size), dtype=np.uint32)
        if n_rows > 1:
            axes, (along, log_weights) = self._within(points, shifts)
        else:
            axes, log_masses = self.rows, log_ndtr(-self.lower)[:, None]
            along = -ndtri_exp(log_masses + np.log(_uniform(points, shifts, slice(bounded))))
            log_weights = np.broadcast_to(log_masses.sum(axis=2), (vectors, count))
        # In the directions that no constraint bears on, the nodes are plain normal ones.
        if count > 1:
            nodes = ndtri(_uniform(points, shifts, slice(bounded, None)))
        else:
            nodes = rng.standard_normal((vectors, 1, size))
        for basis, wanted in ((self.tie_axes, self.tie_values[:, None]), (axes, along)):
            if basis.shape[1]:
                nodes += np.einsum(
                    "bkr,brq->bkq", wanted - np.einsum("bkq,brq->bkr", nodes, basis), basis
                )
        return Weighted(nodes, log_weights + self.log_density[:, None])

    def _within(self, points: Bits, shifts: Bits) -> tuple[Array, Weighted]:
        """Return orthonormal axes that span the rows, and weighted coordinates along them."""
        sites, (vectors, n_rows, size) = self._sites(DAMPING), self.rows.shape
        residuals, every = np.nan_to_num(self.rows), np.arange(vectors)
        axes, levels = np.zeros((vectors, min(n_rows, size), size)), np.zeros_like(self.lower, int)
        # Gram-Schmidt, each time with the row that binds most. A row's level is its last axis.
        for k in range(axes.shape[1]):
            squares = (residuals**2).sum(axis=2)
            is_left = squares > RANK_TOLERANCE**2
            levels[is_left], squares = k, squares * is_left
            pivots = (squares * (sites[..., 0] + 1e-3)).argmax(axis=1)
            lengths = np.sqrt(squares[every, pivots])
            axes[:, k] = residuals[every, pivots] / np.where(lengths, lengths, np.inf)[:, None]
            residuals -= np.matvec(residuals, axes[:, k])[..., None] * axes[:, k, None]
        is_padding = ~self.rows.any(axis=2)
        levels[is_padding] = axes.shape[1]
        order = every[:, None], levels.argsort(axis=1)
        stops = (levels[..., None] < np.arange(axes.shape[1] + 1)).sum(axis=1)
        log_weights = np.empty((vectors, 1, len(points)))
        along = np.empty((vectors, len(points), axes.shape[1]))
        turned = (self.rows @ axes.mT)[order], self.lower[order], sites[order], stops
        kernels.sample_each(*turned, points, shifts, log_weights, along)
        log_weights[(is_padding & (self.lower > 0)).any(axis=1)] = -np.inf
        return axes, Weighted(along, log_weights[:, 0])


def _uniform(points: Bits, shifts: Bits, columns: slice) -> Array:
    return ((points[:, columns] ^ shifts[..., columns]) + 0.5) / 2.0**32
