"""The sufficient statistics of a normal linear model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from bih_pymc.assumptions.adjustment import Adjustment
from bih_pymc.data.coding import Design, RegressionDesign
from bih_pymc.data.design import dense
from bih_pymc.errors import DataError
from bih_pymc.hypotheses import Array, Parameters, Role, Variable, parameter
from bih_pymc.models.linear.variances import Squares
from bih_pymc.models.regression.least_squares import ROUNDING
from bih_pymc.models.regression.parameter_priors import VARIANCE
from bih_pymc.models.regression.score_variance import ScoreVariances, variance_ratios
from bih_pymc.priors.approximate import NormalApproximation
from bih_pymc.priors.layout import Layout
from bih_pymc.priors.pilot import PilotEstimate
from bih_pymc.probability.cones.estimates import LikelihoodSurface


@dataclass(frozen=True)
class LinearSummary:
    """A least-squares fit of p coefficients.

    Coefficients b leave the sum of squares `residual + |r_factor @ (b - estimates)|**2`.
    """

    coefficients: tuple[Variable, ...]
    outcome: str
    """Its name, for messages."""
    count: int
    """The number of rows. An adjustment leaves what they are worth for the variance, in fractions too."""
    r_factor: Array
    """R of the design's QR decomposition, of shape (p, p), with a zero row for a cell without data."""
    estimates: Array
    """Of shape (p,)."""
    residual: float
    """The residual sum of squares."""
    layout: Layout
    design: Design | None = None
    """The rows, for the few methods that need them; None for published summaries."""
    is_standardized: bool = False
    """Whether the columns are z-scores, whose estimated SDs add to the error of the slopes."""

    @property
    def pooled(self) -> "LinearSummary":
        """The fit with one variance, which this is."""
        return self

    @property
    def has_means(self) -> bool:
        """Whether the coefficients start with the mean of each group."""
        return self.coefficients[0].role == Role.MEAN

    @property
    def grand_mean(self) -> float:
        """The mean of the outcome, if the model has an intercept."""
        ones, fitted = self.r_factor @ self.layout.constant, self.r_factor @ self.estimates
        return float(ones @ fitted) / self.count

    @property
    def df(self) -> int:
        """The residual degrees of freedom."""
        return self.count - int(np.count_nonzero(np.diagonal(self.r_factor)))

    @cached_property
    def parameters(self) -> Parameters:
        """The coefficients, and then the variance."""
        residual = dict.fromkeys(range(len(self.estimates)), parameter(len(self.estimates)))
        variances = ScoreVariances(residual, self.variance_ratios)
        means = self.design.marginal_means if isinstance(self.design, RegressionDesign) else None
        return Parameters([*self.coefficients, VARIANCE], variances, means)

    def variance_ratios(self, by_cell: bool = False) -> Array:
        """Return for each coefficient the variance of a score, over the residual variance."""
        if self.design is None:
            return np.ones(len(self.estimates))
        return variance_ratios(self.design.blocks, self.design.outcome, by_cell)

    @property
    def variances(self) -> dict[int, float]:
        """The estimate of the variance, by its position."""
        return {len(self.estimates): self.mean_square()}

    @cached_property
    def cov_factor(self) -> Array:
        """A factor of `inv(X'X)`, in which a cell without data counts as one row."""
        filled = self.r_factor + np.diag(np.diagonal(self.r_factor) == 0)
        return np.asarray(solve_triangular(filled, np.eye(len(filled))))

    def pilot_estimate(self, known_variance: float | None = None) -> PilotEstimate:
        """Return the least-squares fit."""
        variance, df = known_variance, np.inf
        if variance is None:
            variance, df = self.mean_square(), self.df
        cov_factor = self.cov_factor * variance**0.5
        return PilotEstimate(self.estimates, cov_factor, variance, df, self.layout)

    def approximation(self) -> NormalApproximation:
        """Return the normal posterior of the coefficients, as R's bain has it."""
        sd, names = self.mean_square() ** 0.5, tuple(self.parameters.names)[:-1]
        factor = _standardized_cov_factor(self) if self.is_standardized else sd * self.cov_factor
        unit = sd * _one_row_cov_factor(self) if self.has_means else factor * self.count**0.5
        return NormalApproximation(names, self.estimates, factor, unit)

    def adjusted(self, adjustment: Adjustment | None, shares: Array) -> "LinearSummary":
        """Return the statistics of an adjusted likelihood, whose variance keeps a share of its residuals."""
        share, r_factor, layout = float(shares[0]), self.r_factor, self.layout
        if adjustment:
            layout = layout.worth(adjustment.design_effects(layout.cells))
            seen = np.flatnonzero(np.diagonal(r_factor))
            block, r_factor = np.ix_(seen, seen), 0 * r_factor
            r_factor[block] = np.linalg.qr((self.r_factor @ adjustment.matrix)[block], "r")
        count = cast("int", self.count - (1 - share) * self.df)
        return replace(
            self, r_factor=r_factor, count=count, residual=share * self.residual, layout=layout
        )

    @property
    def squares(self) -> Squares:
        """The same statistics, as those of one group."""
        groups = np.zeros(len(self.estimates), np.intp)
        totals = np.array([[self.residual], [self.count]])
        return Squares(self.r_factor, self.r_factor @ self.estimates, groups, *totals)

    def profile(self, seen: Sequence[int]) -> LikelihoodSurface:
        """Return the log likelihood of the coefficients that have data, at the best variance."""
        return LikelihoodSurface(self.squares.profile(seen), is_elliptical=not self.is_standardized)

    def mean_square(self) -> float:
        """Return the residual mean square, or say why the data hold none."""
        if self.df < 1:
            raise DataError(
                f"There are too few rows to estimate a variance: {self.count}, for "
                f"{self.count - self.df} coefficients. At least one more is needed."
            )
        if self.residual**0.5 <= ROUNDING * np.linalg.norm(self.r_factor @ self.estimates):
            raise DataError(
                f"The outcome {self.outcome!r} is constant, or the model predicts it exactly, so "
                "there is no variance to estimate."
            )
        return self.residual / self.df


def _one_row_cov_factor(summary: LinearSummary) -> Array:
    """Return a factor of the estimates' covariance in a sample of one row, at a variance of 1.

    As in bain, each group gives an equal share of that row, whatever its size.
    """
    groups, size = math.prod(summary.coefficients[0].shape), len(summary.estimates)
    sizes, information = np.diagonal(summary.r_factor)[:groups] ** 2, np.eye(size)
    if summary.design and size > groups:
        slopes = dense(summary.design.blocks[1:], slice(0, len(summary.design.cells)))
        weights = 1 if summary.design.weights is None else summary.design.weights
        information[groups:, groups:] = slopes.T * (weights / sizes[summary.design.cells]) @ slopes
        cross = summary.r_factor[:groups, groups:] / np.maximum(sizes, 1)[:, None] ** 0.5
        information[:groups, groups:], information[groups:, :groups] = cross, cross.T
    return np.count_nonzero(sizes) ** 0.5 * np.linalg.inv(np.linalg.cholesky(information)).T


def _standardized_cov_factor(summary: LinearSummary) -> Array:
    """Return a factor of the covariance of standardised slopes, by the delta method.

    A slope changes with the sample covariance S of the predictors and the outcome by `trace(A @ dS)`,
    for a symmetric A. Under normality two such changes have the covariance `2 * trace(A S B S) / n`.
    """
    plain, slopes = summary.mean_square() ** 0.5 * summary.cov_factor, summary.estimates[1:]
    data = np.column_stack([summary.r_factor[1:, 1:], summary.r_factor[1:, 1:] @ slopes])
    cov = (data.T @ data + np.diag([*0 * slopes, summary.residual])) / (summary.count - 1)
    if not len(slopes) or not np.allclose(np.diagonal(cov), 1) or summary.layout.is_slope[0]:
        return plain  # Products and factors were not divided by their SDs.
    unit, weights = np.eye(len(cov)), np.pad(np.linalg.inv(cov[:-1, :-1]), ((0, 0), (0, 1)))
    parts = np.einsum("ji,k->jik", weights, np.append(-slopes, 1))
    by_variances = np.einsum("ji,jk->jik", unit, unit)[:-1] - np.diag(unit[-1])
    parts += slopes[:, None, None] / 2 * by_variances
    changes = (parts + parts.mT) / 2 @ cov
    of_slopes = 2 * np.einsum("aik,bki->ab", changes, changes) / summary.count
    return block_diag(np.linalg.norm(plain[0]), np.linalg.cholesky(of_slopes))
