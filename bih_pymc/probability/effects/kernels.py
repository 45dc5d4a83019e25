"""Cholesky factors of many sparse matrices with one pattern, and solves with them.

A lower triangle is stored by columns, each with its diagonal first and its rows in order. Column j
is `entries[k, starts[j] : starts[j + 1]]` for matrix k, and the pattern includes all fill-in.
"""

import math

import numpy as np
from numpy.typing import NDArray

from bih_pymc.probability.kernels.compiling import compiled
from bih_pymc.probability.kernels.truncated import Floats

type Indices = NDArray[np.int64]


@compiled()
def factorize(starts: Indices, rows: Indices, entries: Floats) -> None:
    """Overwrite each matrix with its factor. A pivot that is not positive counts by its size."""
    diagonal = np.empty(len(starts) - 1)
    for matrix in entries:
        for j in range(len(diagonal)):
            diagonal[j] = abs(matrix[starts[j]])
        for j in range(len(diagonal)):
            first, end = starts[j], starts[j + 1]
            pivot = matrix[first]
            if not pivot > 1e-12 * diagonal[j]:
                pivot = max(-pivot, 0.1 * diagonal[j], 1e-100)
            matrix[first] = pivot = math.sqrt(pivot)
            for p in range(first + 1, end):
                matrix[p] /= pivot
            for p in range(first + 1, end):
                entry, weight = starts[rows[p]], matrix[p]
                if starts[rows[p] + 1] - entry == end - p:  # Both columns have the same rows.
                    target, column = matrix[entry : entry + end - p], matrix[p:end]
                    for q in range(end - p):
                        target[q] -= weight * column[q]
                    continue
                for q in range(p, end):
                    while rows[entry] != rows[q]:
                        entry += 1
                    matrix[entry] -= weight * matrix[q]


@compiled()
def solve_lower(starts: Indices, rows: Indices, factors: Floats, vectors: Floats) -> None:
    """Overwrite each vector b with the x for which `L @ x = b`."""
    for k in range(len(vectors)):
        factor, x = factors[k], vectors[k]
        for j in range(len(x)):
            x[j] = known = x[j] / factor[starts[j]]
            for p in range(starts[j] + 1, starts[j + 1]):
                x[rows[p]] -= factor[p] * known


@compiled()
def solve_upper(starts: Indices, rows: Indices, factors: Floats, vectors: Floats) -> None:
    """Overwrite each vector b with the x for which `L.T @ x = b`."""
    for k in range(len(vectors)):
        factor, x = factors[k], vectors[k]
        for j in range(len(x) - 1, -1, -1):
            total = x[j]
            for p in range(starts[j] + 1, starts[j + 1]):
                total -= factor[p] * x[rows[p]]
            x[j] = total / factor[starts[j]]


@compiled()
def invert(starts: Indices, rows: Indices, factors: Floats, inverses: Floats) -> None:
    """Fill zeros with each matrix's inverse, at the entries of its factor (Takahashi et al., 1973)."""
    for k in range(len(factors)):
        factor, inverse = factors[k], inverses[k]
        for j in range(len(starts) - 2, -1, -1):
            first, end = starts[j], starts[j + 1]
            total = 1 / factor[first]
            for p in range(first + 1, end):
                entry = starts[rows[p]]
                weight, known = factor[p], inverse[p] + factor[p] * inverse[entry]
                for q in range(p + 1, end):
                    while rows[entry] != rows[q]:
                        entry += 1
                    inverse[q] += weight * inverse[entry]
                    known += factor[q] * inverse[entry]
                inverse[p] = -known / factor[first]
                total -= weight * inverse[p]
            inverse[first] = total / factor[first]
