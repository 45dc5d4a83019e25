"""One group's likelihood for its covariance matrix, with the means and any slopes integrated out.

Each column is in units of its rough SD. Both classes have an `estimate` of the covariance with its
`df`, and take n inverse covariances of k columns as `precisions`, of shape (n, k, k).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import multigammaln

from bih_pymc.hypotheses import Array
from bih_pymc.models.correlations.matrices import correlations_of
from bih_pymc.models.linear.vectors.observed import ScatterDiscount
from bih_pymc.models.linear.vectors.patterns import Patterns
from bih_pymc.probability.constants import BATCH_SIZE
from bih_pymc.probability.normal.batches import LOG_TWO_PI

COEFFICIENT_SD = 10.0
"""The prior SD of a mean or a standardised slope, around its estimate. It is worth a hundredth of a
person, so the integral over the coefficients takes it as flat."""
_SINGULAR = 1e-12
"""Below this ratio of its extreme eigenvalues, a matrix leaves fewer than four digits in an inverse."""


@dataclass(frozen=True, eq=False)
class CompleteLikelihood:
    """Rows without missing values, whose covariance `estimate` has a Wishart distribution."""

    estimate: Array
    df: float
    """The number of people, less that of the coefficients of a column."""
    log_constant: float = 0.0

    @classmethod
    def published(cls, matrix: Array, df: float) -> Self:
        """Return the likelihood of a matrix whose rows are not known."""
        size, estimate = len(matrix), correlations_of(matrix)
        log_kernel = (df - size - 1) / 2 * np.linalg.slogdet(df * estimate)[1]
        log_normaliser = df * size / 2 * math.log(2) + multigammaln(df / 2, size)
        return cls(estimate, df, log_kernel - log_normaliser)

    @property
    def work(self) -> float:
        """The cost of one matrix, in the unit of `Density.work`."""
        return 300.0 + 60 * self.estimate.size

    def keeping(self, efficiency: float) -> Self:
        """Return the likelihood with only a share of its degrees of freedom."""
        return replace(self, df=self.df * efficiency)

    def of_columns(self, columns: list[int]) -> "GroupLikelihood":
        """Return the likelihood of only some columns, up to a constant."""
        return CompleteLikelihood(self.estimate[np.ix_(columns, columns)], self.df)

    def log_density(self, precisions: Array, log_determinants: Array) -> Array:
        """Return the log likelihood, of shape (n,), given the log determinants of the `precisions`."""
        traces = np.einsum("nij,ij->n", precisions, self.estimate)
        return self.log_constant + self.df / 2 * (log_determinants - traces)

    def gradient(self, precisions: Array) -> Array:
        """Return its derivative by each element of the covariances, of shape (n, k, k)."""
        return self.df / 2 * (precisions @ self.estimate @ precisions - precisions)


@dataclass(frozen=True, eq=False)
class IncompleteLikelihood:
    """Rows whose `residuals` are NaN where a value is missing."""

    predictors: Array
    residuals: Array
    df: float
    log_constant: float
    efficiency: float = 1.0
    """The share of its degrees of freedom that it keeps, as far as the complete rows can give them up."""

    @cached_property
    def _discounted(self) -> CompleteLikelihood:
        """The factor, with negative degrees of freedom, that takes the rest away."""
        discount = ScatterDiscount.of(self.residuals, self.predictors, self.efficiency)
        if discount is None:
            return CompleteLikelihood(np.eye(self.residuals.shape[1]), 0.0)
        return CompleteLikelihood(discount.scatter / discount.df, -discount.df)

    def keeping(self, efficiency: float) -> Self:
        return replace(self, df=self.df * efficiency, efficiency=efficiency)

    @cached_property
    def _patterns(self) -> Patterns:
        return Patterns.of(self.predictors, self.residuals)

    @cached_property
    def estimate(self) -> Array:
        """By EM, with one more person who has no correlations, so that it cannot be singular."""
        terms, size = self.predictors.shape[1], self.residuals.shape[1]
        return self._patterns.fitted(np.eye(size), np.zeros((terms, size), bool), 1)[1]

    @property
    def work(self) -> float:
        return 3000.0 + 15 * self._patterns.products.size

    def of_columns(self, columns: list[int]) -> "GroupLikelihood":
        kept = np.isfinite(self.residuals[:, columns]).any(axis=1)
        whole = likelihood_of(self.predictors[kept], self.residuals[kept][:, columns])
        return whole.keeping(self.efficiency)

    def log_density(self, precisions: Array, log_determinants: Array) -> Array:
        logs = self._where_regular(self._patterns.integrated, precisions) + self.log_constant
        return logs + self._discounted.log_density(precisions, log_determinants)

    def gradient(self, precisions: Array) -> Array:
        return self._where_regular(self._patterns.slopes, precisions) + self._discounted.gradient(
            precisions
        )

    def _where_regular(self, function: Callable[[Array], Array], precisions: Array) -> Array:
        """Apply a method of `Patterns` in batches, with NaN for matrices that are next to singular."""
        values = np.linalg.eigvalsh(np.nan_to_num(precisions, posinf=0, neginf=0))
        is_regular = values[:, 0] > _SINGULAR * values[:, -1].clip(1e-6)
        is_regular &= np.isfinite(precisions).all(axis=(1, 2))
        safe = np.where(is_regular[:, None, None], precisions, np.eye(len(values.T)))
        count = min(1 + len(safe) * self._patterns.products.size // BATCH_SIZE, len(safe))
        results = np.concatenate([function(batch) for batch in np.array_split(safe, count)])
        results[~is_regular] = np.nan
        return results


type GroupLikelihood = CompleteLikelihood | IncompleteLikelihood


def likelihood_of(
    predictors: Array, residuals: Array, log_jacobian: float = 0.0
) -> GroupLikelihood:
    """Return the likelihood of some rows, with shapes (people, terms) and (people, k).

    `log_jacobian` is the sum of the log units by which the observed values were divided.
    """
    (people, terms), size = predictors.shape, residuals.shape[1]
    log_constant = -np.isfinite(residuals).sum() * LOG_TWO_PI / 2 - log_jacobian
    log_constant -= terms * size * math.log(COEFFICIENT_SD)
    if np.isnan(residuals).any():
        return IncompleteLikelihood(predictors, residuals, people - terms, log_constant)
    rest = residuals - predictors @ np.linalg.lstsq(predictors, residuals)[0]
    log_constant -= size * np.linalg.slogdet(predictors.T @ predictors)[1] / 2
    return CompleteLikelihood(rest.T @ rest / (people - terms), people - terms, log_constant)
