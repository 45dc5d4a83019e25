"""One group's likelihood for its covariance, with the means and any slopes integrated out.

Each column is in units of its rough SD.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import multigammaln

from bih_pymc.hypotheses import Array
from bih_pymc.models.correlations.matrices import correlations_of
from bih_pymc.models.linear.vectors.patterns import Patterns
from bih_pymc.probability.normal.batches import LOG_TWO_PI

COEFFICIENT_SD, LOG_SD = 10.0, 20.0
"""The prior SD of a mean or a standardised slope, and that of the log of an SD. Both are all but flat."""
_CHUNK, _ROUNDING = 2**19, 1e-12


class Likelihood(ABC):
    """The data of one group."""

    df: float
    """The people, less the coefficients of a column."""
    estimate: Array
    """Of the covariance."""
    work: float
    """About how many nanoseconds one covariance takes."""

    @abstractmethod
    def of_columns(self, columns: list[int]) -> "Likelihood":
        """Return the likelihood of only some columns."""

    @abstractmethod
    def log_density(self, precisions: Array, log_determinants: Array) -> Array:
        """Return the log likelihood at some inverse covariances, given their log determinants."""

    @abstractmethod
    def slopes(self, precisions: Array) -> Array:
        """Return its derivative by each element of the covariance."""


@dataclass(frozen=True, eq=False)
class Scatter(Likelihood):
    """Products of residuals, which have a Wishart distribution."""

    estimate: Array
    df: float
    log_constant: float = 0.0

    @classmethod
    def published(cls, matrix: Array, df: float) -> "Scatter":
        """Return the likelihood of a covariance matrix alone."""
        size, estimate = len(matrix), correlations_of(matrix)
        log_constant = (df - size - 1) / 2 * np.linalg.slogdet(df * estimate)[1]
        return cls(
            estimate, df, log_constant - df * size / 2 * math.log(2) - multigammaln(df / 2, size)
        )

    @property
    def work(self) -> float:  # type: ignore[override]
        """About how many nanoseconds one covariance takes."""
        return 300.0 + 60 * self.estimate.size

    def of_columns(self, columns: list[int]) -> "Scatter":
        """Return the likelihood of only some columns, up to a constant."""
        return Scatter(self.estimate[np.ix_(columns, columns)], self.df, self.log_constant)

    def log_density(self, precisions: Array, log_determinants: Array) -> Array:
        """Return the log likelihood at some inverse covariances, given their log determinants."""
        traces = np.einsum("nij,ij->n", precisions, self.estimate)
        return np.asarray(self.log_constant + self.df / 2 * (log_determinants - traces))

    def slopes(self, precisions: Array) -> Array:
        """Return its derivative by each element of the covariance."""
        return self.df / 2 * (precisions @ self.estimate @ precisions - precisions)


@dataclass(frozen=True, eq=False)
class Gaps(Likelihood):
    """Rows of which some lack a value."""

    predictors: Array
    residuals: Array
    log_constant: float

    @cached_property
    def patterns(self) -> Patterns:
        """The sums over the people with each pattern of gaps."""
        return Patterns.of(self.predictors, self.residuals)

    @property
    def df(self) -> float:  # type: ignore[override]
        """The people, less the coefficients of a column."""
        return len(self.predictors) - self.predictors.shape[1]

    @cached_property
    def estimate(self) -> Array:  # type: ignore[override]
        """Of the covariance, by EM."""
        size = self.residuals.shape[1]
        return self.patterns.fitted(
            np.eye(size), np.zeros((self.predictors.shape[1], size), bool), 1
        )[1]

    @property
    def work(self) -> float:  # type: ignore[override]
        """About how many nanoseconds one covariance takes."""
        return 3000.0 + 15 * self.patterns.products.size

    def of_columns(self, columns: list[int]) -> Likelihood:
        """Return the likelihood of only some columns, up to a constant."""
        kept = np.isfinite(self.residuals[:, columns]).any(axis=1)
        return likelihood_of(self.predictors[kept], self.residuals[kept][:, columns])

    def _where_sound(self, function: Callable[[Array], Array], precisions: Array) -> Array:
        """Apply a function of `Patterns` in chunks, with NaN for matrices that are next to singular."""
        values = np.linalg.eigvalsh(np.nan_to_num(precisions, posinf=0, neginf=0))
        is_sound = values[:, 0] > _ROUNDING * values[:, -1].clip(1e-6)
        is_sound &= np.isfinite(precisions).all(axis=(1, 2))
        safe = np.where(is_sound[:, None, None], precisions, np.eye(len(values.T)))
        count = min(1 + len(safe) * self.patterns.products.size // _CHUNK, len(safe))
        results = np.concatenate([function(chunk) for chunk in np.array_split(safe, count)])
        results[~is_sound] = np.nan
        return results

    def log_density(self, precisions: Array, log_determinants: Array) -> Array:
        """Return the log likelihood at some inverse covariances."""
        return self._where_sound(self.patterns.integrated, precisions) + self.log_constant

    def slopes(self, precisions: Array) -> Array:
        """Return its derivative by each element of the covariance."""
        return self._where_sound(self.patterns.slopes, precisions)


def likelihood_of(predictors: Array, residuals: Array, log_unit: float = 0.0) -> Likelihood:
    """Return the likelihood of some rows, given the log of the volume that a unit of all values has."""
    (count, width), size = predictors.shape, residuals.shape[1]
    log_constant = -np.isfinite(residuals).sum() * LOG_TWO_PI / 2 - log_unit
    log_constant -= width * size * math.log(COEFFICIENT_SD)
    if np.isnan(residuals).any():
        return Gaps(predictors, residuals, log_constant)
    rest = residuals - predictors @ np.linalg.lstsq(predictors, residuals)[0]
    log_constant -= size * np.linalg.slogdet(predictors.T @ predictors)[1] / 2
    return Scatter(rest.T @ rest / (count - width), count - width, log_constant)
