"""Compiled loops over the clusters of a two-level model, in the notation of Bates et al. (2015).

Cluster j has the outcomes `y_j = X_j beta + Z_j F b_j + e_j`. F is the relative covariance factor, with
`F F' = V / sigma2`, and the q spherical effects `b_j` have the variance sigma2, as the errors have.
The data enter as `zz[j] = Z_j'Z_j`, of shape (q, q), and `zx[j] = Z_j'[X_j, y_j]`, of shape (q, w).
"""

import math

import numpy as np

from bih_pymc.probability.kernels.compiling import compiled
from bih_pymc.probability.kernels.truncated import Floats

_compiled = compiled()


@_compiled
def _factor_clusters(
    zz: Floats, zx: Floats, factor: Floats, lowers: Floats, solved: Floats
) -> float:
    """Write each cluster's Cholesky factor L of `F' zz F + I`, and its q rows of `inv(L) F' zx`.

    Returns the log determinant of the covariance of all rows over sigma2.
    """
    clusters, size, width = zx.shape
    log_determinant, left = 0.0, np.empty(size)
    for j in range(clusters):
        determinant = 1.0
        for r in range(size):
            for c in range(r + 1):
                rest = 1.0 if c == r else 0.0
                for m in range(c, size):
                    if c == 0:
                        left[m] = 0.0
                        for k in range(r, size):
                            left[m] += factor[k, r] * zz[j, k, m]
                    rest += left[m] * factor[m, c]
                for k in range(c):
                    rest -= lowers[j, r, k] * lowers[j, c, k]
                lowers[j, r, c] = math.sqrt(max(rest, 1.0)) if c == r else rest / lowers[j, c, c]
            scale = 1 / lowers[j, r, r]
            for c in range(width):
                rest = 0.0
                for k in range(r, size):
                    rest += factor[k, r] * zx[j, k, c]
                for k in range(r):
                    rest -= lowers[j, r, k] * solved[j * size + k, c]
                solved[j * size + r, c] = rest * scale
            determinant *= lowers[j, r, r]
        log_determinant += 2 * math.log(determinant)
    return log_determinant


@_compiled
def marginal_products(zz: Floats, zx: Floats, xx: Floats, factors: Floats) -> tuple[Floats, Floats]:
    """Return `[X, y]' inv(C) [X, y]` and `log(det(C))` at each of n lower triangles F, given `xx` (w, w).

    C is the covariance of the rows over sigma2, which Woodbury's identity inverts cluster by cluster.
    """
    clusters, size, width = zx.shape
    lowers, solved = np.empty(zz.shape), np.empty((clusters * size, width))
    products, log_determinants = np.empty((len(factors), width, width)), np.empty(len(factors))
    for n in range(len(factors)):
        log_determinants[n] = _factor_clusters(zz, zx, factors[n], lowers, solved)
        explained = solved.T @ solved
        for r in range(width):
            for c in range(width):
                products[n, r, c] = xx[r, c] - explained[r, c]
    return products, log_determinants


@_compiled
def spherical_effects(
    zz: Floats, zx: Floats, factors: Floats, weights: Floats, rng: np.random.Generator
) -> Floats:
    """Draw b over sigma, of shape (n, clusters, q), at n values of F and of `weights = [-beta, 1] / sigma`."""
    clusters, size, _ = zx.shape
    lowers, solved = np.empty(zz.shape), np.empty((clusters * size, 1))
    effects, stacked = np.empty((len(factors), clusters, size)), zx.reshape(clusters * size, -1)
    for n in range(len(factors)):
        residuals = (stacked @ weights[n]).reshape(clusters, size, 1)
        _factor_clusters(zz, residuals, factors[n], lowers, solved)
        for j in range(clusters):
            for r in range(size - 1, -1, -1):
                rest = solved[j * size + r, 0] + rng.standard_normal()
                for k in range(r + 1, size):
                    rest -= lowers[j, k, r] * effects[n, j, k]
                effects[n, j, r] = rest / lowers[j, r, r]
    return effects
