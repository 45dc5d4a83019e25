"""Batches of n normal distributions on k parameters, as one for each value of some variances."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr

from bih_pymc.hypotheses import Array, Expression, linked, matrix_form, parameters_of

UNCORRELATED = 1e-10
"""A smaller correlation is the rounding error of a zero, and moves no mass by a reported digit."""
LOG_TWO_PI = math.log(2 * math.pi)

type Selection = NDArray[np.bool_] | NDArray[np.intp] | slice


@dataclass(frozen=True)
class Normals(ABC):
    """A batch of normal distributions, called its members. `mean` has shape (n, k)."""

    mean: Array

    def __len__(self) -> int:
        return len(self.mean)

    @abstractmethod
    def __getitem__(self, chosen: Selection) -> "Normals": ...

    @abstractmethod
    def _factors(self, positions: list[int]) -> Array:
        """Return for each member any F with `F @ F.T` the covariance of some parameters."""

    def _sds(self, matrix: Array, positions: list[int]) -> Array:
        """Return the standard deviation of some combinations of some parameters."""
        return np.linalg.norm(matrix @ self._factors(positions), axis=2)

    def sd(self, positions: Sequence[int]) -> Array:
        """Return the standard deviation of some parameters in each member."""
        return np.asarray(np.linalg.norm(self._factors(list(positions)), axis=2))

    def covariance(self, positions: Sequence[int]) -> Array:
        """Return the covariance of some parameters in each member."""
        factors = self._factors(list(positions))
        return np.asarray(factors @ factors.mT)

    def blocks(self, positions: Sequence[int]) -> dict[int, int]:
        """Label some parameters so that those with different labels are independent."""
        sd = self.sd(positions)
        related = np.abs(self.covariance(positions)) > UNCORRELATED * sd[:, None] * sd[..., None]
        groups = linked(np.flatnonzero(row).tolist() for row in related.any(axis=0))
        return {positions[k]: positions[group[0]] for group in groups for k in group}

    def factors(self, positions: Sequence[int]) -> Array:
        """Return covariance factors of some parameters, with no more columns than rows."""
        factors = self._factors(list(positions))
        if factors.shape[2] <= len(positions):
            return factors
        return np.asarray(np.linalg.qr(factors.mT, mode="r").mT)

    def z_scores(self, rows: Sequence[Expression]) -> Array:
        """Return the mean of each linear expression over its standard deviation."""
        positions = parameters_of(rows)
        matrix, constants = matrix_form(rows, positions)
        return (self.mean[:, positions] @ matrix.T + constants) / self._sds(matrix, positions)

    def log_chances(self, rows: Sequence[Expression]) -> Array:
        """Return the log probability that each linear expression, taken alone, is positive."""
        return log_ndtr(self.z_scores(rows))


@dataclass(frozen=True)
class ScaledNormals(Normals):
    """Member i is `mean[i] + basis @ (scale[i] * z)`, with z standard normal and one `basis` for all."""

    basis: Array
    scale: Array

    def __getitem__(self, chosen: Selection) -> "ScaledNormals":
        return ScaledNormals(self.mean[chosen], self.basis, self.scale[chosen])

    def _factors(self, positions: list[int]) -> Array:
        used = self.basis[positions].any(axis=0)
        return np.asarray(self.basis[positions][:, used] * self.scale[:, None, used])

    def _sds(self, matrix: Array, positions: list[int]) -> Array:
        return np.sqrt(self.scale**2 @ ((matrix @ self.basis[positions]) ** 2).T)

    def sd(self, positions: Sequence[int]) -> Array:
        return np.sqrt(self.scale**2 @ self.basis[list(positions)].T ** 2)

    def blocks(self, positions: Sequence[int]) -> dict[int, int]:
        if np.count_nonzero(self.basis[list(positions)], axis=0).max(initial=0) <= 1:
            return dict(zip(positions, positions, strict=True))
        return super().blocks(positions)


@dataclass(frozen=True)
class DenseNormals(Normals):
    """Member i is `mean[i] + cov_factor[i] @ z`, with z standard normal."""

    cov_factor: Array

    def __getitem__(self, chosen: Selection) -> "DenseNormals":
        return DenseNormals(self.mean[chosen], self.cov_factor[chosen])

    def _factors(self, positions: list[int]) -> Array:
        return self.cov_factor[:, positions]

    def marginal(self, positions: Sequence[int]) -> "DenseNormals":
        """Return the distribution of some parameters in each member."""
        return DenseNormals(self.mean[:, list(positions)], self.factors(positions))

    def draw(self, rng: np.random.Generator) -> Array:
        """Draw once from each member, which gives shape (n, k)."""
        z = rng.standard_normal((len(self), self.cov_factor.shape[2], 1))
        return np.asarray(self.mean + (self.cov_factor @ z)[..., 0])

    def given(self, matrix: Array, constants: Array) -> "WeightedNormals":
        """Condition on `matrix @ x + constants = 0`, and weight each member by its density there."""
        count = len(matrix)
        if not count:
            return WeightedNormals(self, np.zeros(len(self)))
        axes, triangle = np.linalg.qr((matrix @ self.cov_factor).mT, mode="complete")
        residuals = -(self.mean @ matrix.T + constants)[..., None]
        z = np.linalg.solve(triangle[:, :count].mT, residuals)
        log_volume = log_determinant(triangle)
        mean = self.mean + (self.cov_factor @ axes[..., :count] @ z)[..., 0]
        log_density = -(z**2).sum(axis=(1, 2)) / 2 - log_volume - count * LOG_TWO_PI / 2
        return WeightedNormals(DenseNormals(mean, self.cov_factor @ axes[..., count:]), log_density)


class WeightedNormals(NamedTuple):
    """Normal distributions with a log weight each."""

    normals: DenseNormals
    log_weights: Array


def log_determinant(triangles: Array) -> Array:
    """Return the log of the absolute determinant of a triangular matrix, or of each in a batch."""
    return np.log(np.abs(np.linalg.diagonal(triangles))).sum(axis=-1)


def log_between(lower: Array, upper: Array) -> Array:
    """Return the log probability of intervals under the standard normal, in any tail."""
    with np.errstate(all="ignore"):
        low, high = np.minimum(lower, -upper), np.minimum(upper, -lower)
        under_high = log_ndtr(high)
        wide = under_high + np.log(-np.expm1(log_ndtr(low) - under_high))
        middle, width = (low + high) / 2, high - low
        narrow = np.log(width) - middle**2 / 2 - LOG_TWO_PI / 2
        # The difference loses its digits in a narrow interval, over which the density is constant.
        return np.where(width * (1 - middle) < 1e-5, narrow, wide)
