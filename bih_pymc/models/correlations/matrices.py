"""Correlation matrices as vectors of their entries, and as Cholesky factors.

The *entries* of a matrix are its correlations below the diagonal, row by row. Among a model's parameters,
`r[group, row, column]` has the position `(group * size + row) * size + column`.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import betaln

from bih_pymc.hypotheses import Array
from bih_pymc.probability.normal.hierarchy import lower_triangles


@dataclass(frozen=True)
class MatrixBlock:
    """The matrices of some groups and some columns, out of `size` columns. Entries go group by group."""

    groups: tuple[int, ...]
    columns: tuple[int, ...]
    size: int

    @classmethod
    def named(cls, positions: list[int], size: int) -> Self:
        """Return the least block that holds some parameters."""
        groups, rest = np.divmod(np.array(positions, dtype=int), size**2)
        columns = np.unique(np.divmod(rest, size))
        return cls(tuple(np.unique(groups).tolist()), tuple(columns.tolist()), size)

    @cached_property
    def positions(self) -> list[int]:
        """The position of each entry among the parameters."""
        rows, columns = np.array(self.columns, dtype=int)[np.array(below(len(self.columns)))]
        within = (rows * self.size + columns).tolist()
        return [group * self.size**2 + place for group in self.groups for place in within]

    def matrices(self, entries: Array) -> Array:
        """Return each group's matrix, given all entries."""
        return matrices_of(entries.reshape(len(self.groups), -1), len(self.columns))


def matrices_of(entries: Array, size: int) -> Array:
    """Return a correlation matrix for each row of entries."""
    lower = np.zeros((len(entries), size, size))
    lower[:, *below(size)] = entries
    return lower + lower.mT + np.eye(size)


def below(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and the columns of the entries below the diagonal."""
    return np.nonzero(np.tri(size, k=-1, dtype=bool))


def sds_of(covs: Array) -> Array:
    """Return the SDs in some covariance matrices."""
    return np.sqrt(np.diagonal(covs, axis1=-2, axis2=-1))


def correlations_of(covs: Array) -> Array:
    """Return the correlation matrices of some covariance matrices."""
    sds = sds_of(covs)
    return np.asarray(covs / sds[..., None] / sds[..., None, :])


def entries_of(covs: Array) -> Array:
    """Return the correlations in covariances of shape (n, groups, k, k), with the shape (n, entries)."""
    return correlations_of(covs)[..., *below(covs.shape[-1])].reshape(len(covs), -1)


def by_covariances(covs: Array, cotangent: Array) -> Array:
    """Turn derivatives by the `entries_of` some covariances into derivatives by those."""
    size, sds = covs.shape[-1], sds_of(covs)
    gradient = np.zeros(covs.shape)
    gradient[..., *below(size)] = cotangent.reshape(*covs.shape[:2], -1) / 2
    gradient = (gradient + gradient.mT) / sds[..., None] / sds[..., None, :]
    return gradient - np.eye(size) * ((gradient * covs).sum(axis=-1) / sds**2)[..., None]


def pair_products(matrices: Array, i: np.ndarray, j: np.ndarray) -> Array:
    """Return m[a, c] m[b, d] + m[a, d] m[b, c] in each matrix, for all pairs (a, b), (c, d) of `zip(i, j)`.

    Of a normal vector's covariance matrix, this is the covariance of the products of its elements.
    """
    a, b = i[:, None], j[:, None]
    return matrices[:, a, i] * matrices[:, b, j] + matrices[:, a, j] * matrices[:, b, i]


def unit_covariances(matrices: Array) -> Array:
    """Return n times the covariance of the entries that n people would show, by the delta method."""
    size = matrices.shape[-1]
    i, j = below(size)
    products = pair_products(matrices, np.append(i, range(size)), np.append(j, range(size)))
    by_variances = -matrices[:, i, j, None] * (np.eye(size)[i] + np.eye(size)[j]) / 2
    jacobians = np.dstack([np.tile(np.eye(len(i)), (len(matrices), 1, 1)), by_variances])
    return jacobians @ products @ jacobians.mT


def lower_factors(points: Array, size: int) -> Array:
    """Read each point as a lower triangle for each group, row by row, with logs on the diagonal."""
    triangles = lower_triangles(points.reshape(-1, size * (size + 1) // 2), size)
    return triangles.reshape(len(points), -1, size, size)


def inverse_lower(factors: Array) -> Array:
    """Return the inverses of some lower triangles, row by row. Unlike LAPACK, it lets a singular one pass."""
    inverse = np.zeros(factors.shape)
    for j in range(factors.shape[-1]):
        row, above = factors[..., j, :j], inverse[..., :j, :j]
        inverse[..., j, :j] = -np.einsum("...i,...ik->...k", row, above)
        inverse[..., j, j] = 1
        inverse[..., j, :] /= factors[..., j, j, None]
    return inverse


def partial_shapes(size: int, eta: float) -> Array:
    """Return the shape of the symmetric beta distribution of each entry's partial correlation."""
    return np.asarray(eta + (size - 2 - below(size)[1]) / 2)


def log_lkj_constant(size: int, eta: float) -> float:
    """Return the log of the LKJ density at the identity (Lewandowski et al., 2009)."""
    shapes = partial_shapes(size, eta)
    return -float(((2 * shapes - 1) * math.log(2) + betaln(shapes, shapes)).sum())
