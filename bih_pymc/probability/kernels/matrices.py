"""Loops for small matrices, on which a call to LAPACK would cost more than the work."""

import math

import numpy as np

from bih_pymc.probability.kernels.compiling import compiled
from bih_pymc.probability.kernels.truncated import Floats

_compiled = compiled(fastmath={"reassoc", "contract"})


@_compiled
def factor(matrix: Floats) -> None:
    """Replace a symmetric matrix, given by its lower half, by its lower Cholesky factor."""
    for i in range(len(matrix)):
        for j in range(i + 1):
            rest = matrix[i, j]
            for k in range(j):
                rest -= matrix[i, k] * matrix[j, k]
            matrix[j, i] = 0.0
            matrix[i, j] = math.sqrt(max(rest, 1e-300)) if i == j else rest / matrix[j, j]


@_compiled
def factor_each(matrices: Floats) -> None:
    """Replace each of some matrices by its factor. NumPy would refuse them all for one that is singular."""
    for k in range(len(matrices)):
        factor(matrices[k])


@_compiled
def solve(lower: Floats, values: Floats) -> None:
    """Replace `values` by `inv(lower) @ values`."""
    for i in range(len(lower)):
        for k in range(i):
            for j in range(values.shape[1]):
                values[i, j] -= lower[i, k] * values[k, j]
        scale = 1 / lower[i, i]
        for j in range(values.shape[1]):
            values[i, j] *= scale


@_compiled
def solve_each(lowers: Floats, values: Floats) -> None:
    """Replace each of some `values` by `inv(lower) @ values`. NumPy would factor each triangle anew."""
    for k in range(len(lowers)):
        solve(lowers[k], values[k])


@_compiled
def solve_transposed_each(lowers: Floats, rows: Floats) -> None:
    """Replace each row x of `rows[k]` by `inv(lowers[k].T) @ x`."""
    size = lowers.shape[1]
    for k in range(len(lowers)):
        for row in range(rows.shape[1]):
            for i in range(size - 1, -1, -1):
                rest = rows[k, row, i]
                for j in range(i + 1, size):
                    rest -= lowers[k, j, i] * rows[k, row, j]
                rows[k, row, i] = rest / lowers[k, i, i]


@_compiled
def inner(left: Floats, right: Floats, out: Floats) -> None:
    """Write `left.T @ right`."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = 0.0
        for k in range(len(left)):
            for j in range(out.shape[1]):
                out[i, j] += left[k, i] * right[k, j]


@_compiled
def inverse_wishart(
    scale: Floats, df: float, rng: np.random.Generator, cov: Floats, precision: Floats
) -> None:
    """Write a draw and its inverse, by Bartlett's decomposition; `scale` is overwritten."""
    size = len(scale)
    factor(scale)
    bartlett, half, inverse = np.zeros((size, size)), np.empty((size, size)), np.zeros((size, size))
    for i in range(size):
        bartlett[i, i], inverse[i, i] = math.sqrt(2 * rng.standard_gamma((df - i) / 2)), 1.0
        for j in range(size):
            half[i, j] = scale[j, i]
        for j in range(i):
            bartlett[i, j] = rng.standard_normal()
    solve(bartlett, half)
    inner(half, half, cov)
    solve(scale, inverse)
    inner(bartlett, inverse, half)
    inner(half, half, precision)
