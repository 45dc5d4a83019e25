"""Correlation matrices as vectors of their entries, and as Cholesky factors."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import betaln

from bih_pymc.hypotheses import Array, Hypothesis


@dataclass(frozen=True)
class Block:
    """The matrices of some groups and some columns, out of `size` columns.

    Their entries are those below the diagonal, group by group and row by row.
    """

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

    def local(self, hypothesis: Hypothesis) -> Hypothesis:
        """Return a hypothesis as one on the entries."""
        return hypothesis.renumbered(self.positions)

    def matrices(self, entries: Array) -> Array:
        """Return each group's matrix, given all entries."""
        size = len(self.columns)
        lower = np.zeros((len(self.groups), size, size))
        lower[:, *below(size)] = entries.reshape(len(lower), -1)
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
    """Return the correlations in covariances that are by point and group, with a row for each point."""
    return correlations_of(covs)[..., *below(covs.shape[-1])].reshape(len(covs), -1)


def by_covariances(covs: Array, cotangent: Array) -> Array:
    """Turn derivatives by the `entries_of` some covariances into derivatives by those."""
    size, sds = covs.shape[-1], sds_of(covs)
    slopes = np.zeros(covs.shape)
    slopes[..., *below(size)] = cotangent.reshape(*covs.shape[:2], -1) / 2
    slopes = (slopes + slopes.mT) / sds[..., None] / sds[..., None, :]
    return slopes - np.eye(size) * ((slopes * covs).sum(axis=-1) / sds**2)[..., None]


def inverse_lower(factors: Array) -> Array:
    """Return the inverses of some lower triangles, row by row, which no singular one interrupts."""
    inverse = np.zeros(factors.shape)
    for j in range(factors.shape[-1]):
        inverse[..., j, :j] = -np.einsum(
            "...i,...ik->...k", factors[..., j, :j], inverse[..., :j, :j]
        )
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
