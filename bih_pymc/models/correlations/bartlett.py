"""Wishart matrices by their Cholesky factors, whose elements are independent (Bartlett, 1933).

In row k of a standard factor, the entries before the diagonal are standard normal, and the diagonal is a
chi variable with `df - k` degrees of freedom. A point holds each group's rows, with the log of that diagonal.
"""

import numpy as np

from bih_pymc.hypotheses import Array
from bih_pymc.models.correlations.matrices import (
    MatrixBlock,
    by_covariances,
    entries_of,
    lower_factors,
)
from bih_pymc.probability.density import Density


class WishartFactors(Density):
    """The prior of a block's correlations, given `dfs` (groups,) and `centres` (groups, k, k)."""

    def __init__(self, block: MatrixBlock, dfs: Array, centres: Array) -> None:
        self.block, self.dfs, self.centres = block, dfs, centres
        self.roots, self._size = np.linalg.cholesky(centres), len(block.columns)
        self.is_lkj = not np.tril(centres, -1).any()
        self.positions, self.work = block.positions, 300.0 + 100 * len(block.positions)
        self._lower = rows, columns = np.tril_indices(self._size)
        self._chi_dfs = np.where(rows == columns, dfs[:, None] - rows, 0).ravel()

    def draw_points(self, rng: np.random.Generator, size: int) -> Array:
        points, is_chi = rng.standard_normal((size, len(self._chi_dfs))), self._chi_dfs > 0
        points[:, is_chi] = np.log(rng.chisquare(self._chi_dfs[is_chi], (size, is_chi.sum()))) / 2
        return points

    def values(self, points: Array) -> Array:
        scaled = self.roots @ lower_factors(points, self._size)
        return entries_of(scaled @ scaled.mT)

    def log_density_and_gradient(self, points: Array, cotangent: Array) -> tuple[Array, Array]:
        factors = lower_factors(points, self._size)
        scaled = self.roots @ factors
        by_factor = 2 * self.roots.mT @ by_covariances(scaled @ scaled.mT, cotangent) @ scaled
        elements = factors[..., *self._lower].reshape(points.shape)
        gradient = by_factor[..., *self._lower].reshape(points.shape) - elements
        gradient = np.where(self._chi_dfs > 0, gradient * elements + self._chi_dfs, gradient)
        return points @ self._chi_dfs - (elements**2).sum(axis=1) / 2, gradient
