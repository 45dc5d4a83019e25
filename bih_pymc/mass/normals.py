"""A batch of normal distributions that differ in their means and in the scales of their axes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr

from bih_pymc.hypotheses.expressions import Array, Expression, matrix_form, parameters_of
from bih_pymc.hypotheses.polyhedra import linked

UNCORRELATED = 1e-10


@dataclass(frozen=True)
class Normals:
    """Member k of the batch is `mean[k] + basis @ (scale[k] * z)`, with z standard normal."""

    mean: Array
    basis: Array
    scale: Array

    def __len__(self) -> int:
        return len(self.mean)

    def __getitem__(self, chosen: NDArray[np.bool_] | slice) -> "Normals":
        return Normals(self.mean[chosen], self.basis, self.scale[chosen])

    def sd(self, positions: Sequence[int]) -> Array:
        """Return the standard deviation of some parameters in each member."""
        return np.sqrt(self.scale**2 @ self.basis[list(positions)].T ** 2)

    def covariance(self, positions: Sequence[int]) -> Array:
        """Return the covariance of some parameters in each member."""
        root = self.basis[list(positions)] * self.scale[:, None]
        return np.asarray(root @ root.mT)

    def blocks(self, positions: Sequence[int]) -> dict[int, int]:
        """Label some parameters so that those with different labels are independent."""
        if np.count_nonzero(self.basis[list(positions)], axis=0).max(initial=0) <= 1:
            return dict(zip(positions, positions, strict=True))
        sd = self.sd(positions)
        related = np.abs(self.covariance(positions)) > UNCORRELATED * sd[:, None] * sd[..., None]
        groups = linked(np.flatnonzero(row).tolist() for row in related.any(axis=0))
        return {positions[k]: positions[group[0]] for group in groups for k in group}

    def roots(self, positions: Sequence[int]) -> Array:
        """Return square roots of the covariance of some parameters, with few columns."""
        basis = self.basis[list(positions)]
        used = basis.any(axis=0)
        roots = basis[:, used] * self.scale[:, None, used]
        if used.sum() <= len(positions):
            return np.asarray(roots)
        return np.asarray(np.linalg.qr(roots.mT, mode="r").mT)

    def slacks(self, rows: Sequence[Expression]) -> tuple[Array, Array]:
        """Return the mean and the standard deviation of each linear expression."""
        positions = parameters_of(rows)
        matrix, constants = matrix_form(rows, positions)
        variance = self.scale**2 @ ((matrix @ self.basis[positions]) ** 2).T
        return self.mean[:, positions] @ matrix.T + constants, np.sqrt(variance)

    def log_chances(self, rows: Sequence[Expression]) -> Array:
        """Return the log probability that each linear expression, taken alone, is positive."""
        mean, sd = self.slacks(rows)
        return np.asarray(log_ndtr(mean / sd))


def log_between(lower: Array, upper: Array) -> Array:
    """Return the log probability of intervals under the standard normal, in any tail."""
    with np.errstate(all="ignore"):
        low, high = np.minimum(lower, -upper), np.minimum(upper, -lower)
        under_high = log_ndtr(high)
        wide = under_high + np.log(-np.expm1(log_ndtr(low) - under_high))
        middle, width = (low + high) / 2, high - low
        narrow = np.log(width) - middle**2 / 2 - np.log(2 * np.pi) / 2
        return np.where(width * (1 - middle) < 1e-5, narrow, wide)
