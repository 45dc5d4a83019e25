"""Operations on a normal distribution through a factor L of its covariance, `L @ L.T`.

Working with the factor keeps the digits that the covariance would lose, as it does for an intercept
beside the slope of a calendar year. `rows` are linear combinations of the p variables, shape (q, p).
"""

import numpy as np
from scipy.linalg import solve_triangular

from bih_pymc.hypotheses import Array

_QR_ROUNDING = 1e-14
"""A few dozen rounding errors. An element so small beside its row is a zero that QR has blurred."""
DEPENDENCE = 1e-7
"""Rows of unit length are dependent below this singular value, near the root of the rounding error."""


def triangular(factor: Array) -> Array:
    """Return the Cholesky factor of `factor @ factor.T`, for a factor of shape (p, at least p)."""
    if factor.shape[1] > len(factor) or np.triu(factor, 1).any():
        factor = np.linalg.qr(factor.T, mode="r").T
    is_zero = np.abs(factor) < _QR_ROUNDING * np.linalg.norm(factor, axis=1)[:, None]
    return np.asarray(np.where(is_zero, 0.0, factor) * np.sign(np.diagonal(factor)))


def unit_rows(matrix: Array) -> Array:
    """Divide each row by its length. Of a covariance's factor, that gives the correlations' factor."""
    return np.asarray(matrix / np.linalg.norm(matrix, axis=1, keepdims=True))


def are_independent(rows: Array, factor: Array) -> bool:
    """Return whether no combination is determined by the others, as marginal means of two factors are."""
    return bool(np.linalg.matrix_rank(unit_rows(rows @ factor), DEPENDENCE) == len(rows))


def regression_on(rows: Array, factor: Array) -> tuple[Array, Array]:
    """Return the slopes of the variables on some combinations of them, and the axes of those.

    Both have the shape (p, q). The axes are orthonormal, and span the part of the standard normal
    noise that moves the combinations.
    """
    axes, triangle = np.linalg.qr((rows @ factor).T)
    return solve_triangular(triangle, (factor @ axes).T).T, axes


def with_marginal(factor: Array, rows: Array, marginal: Array) -> Array:
    """Return the Cholesky factor under which some combinations have the factor `marginal`, shape (q, q).

    The distribution of the variables given those combinations stays as it is.
    """
    slopes, axes = regression_on(rows, factor)
    return triangular(factor + (slopes @ marginal - factor @ axes) @ axes.T)


def orthogonal_factor(factor: Array) -> Array:
    """Whiten some variables with the least change, which keeps their correlations with any others.

    The result is the orthogonal factor of the polar decomposition.
    """
    left, _, right = np.linalg.svd(factor, full_matrices=False)
    return np.asarray(left @ right)
