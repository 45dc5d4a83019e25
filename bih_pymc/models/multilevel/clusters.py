"""The random effects of a normal two-level model, integrated out of each cluster's cross-products.

In the notation of Bates, Mächler, Bolker & Walker (2015), cluster j has the outcomes
`y_j = X_j beta + Z_j F b_j + e_j`. F is the relative covariance factor, with `F F' = V / sigma2`, and the
q spherical effects `b_j` have the variance sigma2, as the errors have. At each value of F:

1. Factor `F' Z_j'Z_j F + I` as `R_j' R_j`, and solve `R_j' S_j = F' Z_j'[X_j, y_j]`, for all clusters at once.
2. By Woodbury's identity, the cross-products of `[X, y]` without the effects are less by the sum of `S_j' S_j`.
3. Given beta, the effects are normal with the precision `R_j' R_j / sigma2`.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bih_pymc.data.design import chunks
from bih_pymc.hypotheses import Array
from bih_pymc.probability.constants import CACHED_BATCH_SIZE


@dataclass(frozen=True)
class CrossProducts:
    """The sufficient statistics of q random effects and of the w columns of `[X, y]`."""

    by_cluster: Array
    """`Z_j'[Z_j, X_j, y_j]`, of shape (q, q + w, clusters). The long axis is last, so that NumPy is quick."""
    total: Array
    """`[X, y]'[X, y]`, of shape (w, w)."""

    def combined(self, change: Array) -> "CrossProducts":
        """Return the cross-products of the columns `[X, y] @ change`."""
        zz, zx = np.hsplit(self.by_cluster, [len(self.by_cluster)])
        return CrossProducts(np.hstack([zz, change.T @ zx]), change.T @ self.total @ change)

    def _factored(self, factors: Array) -> Iterator[tuple[slice, Array, Array]]:
        """Yield a slice of n factors F, with their R (n, q, q, clusters) and S (n, q, w, clusters).

        Only the upper triangle of R has a meaning.
        """
        size, data = len(self.by_cluster), self.by_cluster
        for chunk in chunks(len(factors), max(4 * CACHED_BATCH_SIZE // data.size, 1)):
            transposed = factors[chunk].mT
            rows = (transposed @ data.reshape(size, -1)).reshape(-1, *data.shape)
            rows[:, :, :size] = transposed[:, None] @ rows[:, :, :size]
            for k in range(size):
                # A pivot is at least one, unless rounding says otherwise.
                rows[:, k, k] = np.maximum(rows[:, k, k] + 1, 1)
                rows[:, k, k:] *= 1 / np.sqrt(rows[:, k, k, None])
                rows[:, k + 1 :, k + 1 :] -= (
                    rows[:, k, k + 1 : size, None] * rows[:, k, None, k + 1 :]
                )
            yield chunk, rows[:, :, :size], rows[:, :, size:]

    def marginal(self, factors: Array) -> tuple[Array, Array]:
        """Return `[X, y]' inv(C) [X, y]` (n, w, w) and `log(det(C))` (n,) at n lower triangles F.

        C is the covariance of all rows, over sigma2.
        """
        products, logs = np.empty((len(factors), *self.total.shape)), np.empty(len(factors))
        for chunk, upper, solved in self._factored(factors):
            products[chunk] = self.total - (solved @ solved.mT).sum(axis=1)
            logs[chunk] = 2 * np.log(np.einsum("nkkj->nkj", upper).prod(axis=1)).sum(axis=1)
        return products, logs

    def draw_effects(self, factors: Array, weights: Array, rng: np.random.Generator) -> Array:
        """Draw b over sigma (n, clusters, q), at n values of F and of `weights = [-beta, 1] / sigma`."""
        size, _, clusters = self.by_cluster.shape
        effects = rng.standard_normal((len(factors), size, clusters))
        for chunk, upper, solved in self._factored(factors):
            drawn = effects[chunk]
            drawn += (weights[chunk, None, None] @ solved)[:, :, 0]
            for k in reversed(range(size)):
                drawn[:, k] /= upper[:, k, k]
                drawn[:, :k] -= upper[:, :k, k] * drawn[:, k, None]
        return effects.mT
