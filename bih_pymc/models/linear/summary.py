"""The sufficient statistics of a normal linear model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from bih_pymc.data.coding import Design, RegressionDesign
from bih_pymc.data.columns import Factor
from bih_pymc.data.design import dense
from bih_pymc.errors import DataError, listing
from bih_pymc.hypotheses import Array, Parameters, Role, Variable, parameter
from bih_pymc.hypotheses.names import Derived
from bih_pymc.models.linear.score_variance import ScoreVariances, variance_ratios
from bih_pymc.models.linear.triangle import triangle_of
from bih_pymc.models.linear.variances import Squares
from bih_pymc.models.regression.parameter_priors import VARIANCE
from bih_pymc.priors.approximate import NormalApproximation
from bih_pymc.priors.layout import Layout, term_layout
from bih_pymc.priors.pilot import PilotEstimate
from bih_pymc.probability.cones.estimates import LikelihoodSurface

COLLINEARITY = 1e-7
"""A column is collinear if the earlier ones leave less than this share of its length, as in R's `lm`."""
_ROUNDING = 1e-13
"""A length of this relative size can be what the rounding of sums over many rows leaves of zero."""


@dataclass(frozen=True)
class LinearSummary:
    """A least-squares fit: p coefficients b leave a sum of squares `residual + |root @ (b - estimates)|**2`."""

    coefficients: tuple[Variable, ...]
    outcome: str
    count: int
    """The number of rows."""
    root: Array
    """The upper triangular factor of X'X, of shape (p, p), with a zero row for a cell without data."""
    estimates: Array
    residual: float
    layout: Layout
    notes: tuple[str, ...] = ()
    design: Design | None = None
    """The rows, for the few methods that need them; None for published summaries."""
    is_standardized: bool = False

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
        return float((self.root @ self.layout.constant) @ (self.root @ self.estimates)) / self.count

    @property
    def df(self) -> int:
        """The residual degrees of freedom."""
        return self.count - int(np.count_nonzero(np.diagonal(self.root)))

    @property
    def sample(self) -> str:
        return f"N = {self.count:,}"

    @cached_property
    def parameters(self) -> Parameters:
        """The coefficients, and then the variance."""
        residual = dict.fromkeys(range(len(self.estimates)), parameter(len(self.estimates)))
        variances = ScoreVariances(residual, self.variance_ratios)
        return Parameters([*self.coefficients, VARIANCE], variances, self.marginal_means)

    def variance_ratios(self, by_cell: bool = False) -> Array:
        """Return for each coefficient the variance of a score, over the residual variance."""
        if self.design is None:
            return np.ones(len(self.estimates))
        return variance_ratios(self.design.blocks, self.design.outcome.values, by_cell)

    @property
    def marginal_means(self) -> Derived | None:
        """The means of the cells of a regression's factors."""
        return self.design.marginal_means if isinstance(self.design, RegressionDesign) else None

    @property
    def variances(self) -> dict[int, float]:
        """The estimate of the variance, by its position."""
        return {len(self.estimates): self.mean_square()}

    @cached_property
    def inverse_root(self) -> Array:
        """A factor of `inv(X'X)`, in which a cell without data counts as one row."""
        filled = self.root + np.diag(np.diagonal(self.root) == 0)
        return np.asarray(solve_triangular(filled, np.eye(len(filled))))

    def pilot_estimate(self, known_variance: float | None = None) -> PilotEstimate:
        """Return the least-squares fit."""
        variance, df = known_variance, np.inf
        if variance is None:
            variance, df = self.mean_square(), self.df
        root = self.inverse_root * variance**0.5
        return PilotEstimate(self.estimates, root, variance, df, self.layout)

    def approximation(self) -> NormalApproximation:
        """Return the normal posterior of the coefficients, as R's bain has it."""
        sd, size = self.mean_square() ** 0.5, len(self.estimates)
        root = _standardized_cov_factor(self) if self.is_standardized else sd * self.inverse_root
        unit = sd * _one_row_cov_factor(self) if self.has_means else root * self.count**0.5
        return NormalApproximation(tuple(self.parameters.names)[:size], self.estimates, root, unit)

    @property
    def squares(self) -> Squares:
        """The same statistics, as those of one group."""
        groups, totals = (
            np.zeros(len(self.root), np.intp),
            np.array([[self.residual], [self.count]]),
        )
        return Squares(self.root, self.root @ self.estimates, groups, *totals)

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
        if self.residual**0.5 <= _ROUNDING * np.linalg.norm(self.root @ self.estimates):
            raise DataError(
                f"The outcome {self.outcome!r} is constant, or the model predicts it exactly, so "
                "there is no variance to estimate."
            )
        return self.residual / self.df


def regression_summary(design: RegressionDesign, clusters: Factor | None = None) -> LinearSummary:
    """Fit a regression by least squares."""
    outcome, beta = design.outcome, Variable("beta", (design.axis,), role=Role.COEFFICIENT)
    fit = least_squares(triangle_of(design.blocks, outcome.values), design.axis.labels)
    count = len(outcome.values)
    layout = term_layout(design.blocks, count, clusters)
    return LinearSummary((beta,), outcome.name, count, *fit, layout, design.notes, design)


def least_squares(triangle: Array, labels: Sequence[str]) -> tuple[Array, Array, float]:
    """Return the design's triangular factor, the estimates and the residual sum of squares.

    `triangle` is what `triangle_of` returns. Collinear terms are refused.
    """
    root = triangle[:-1, :-1]
    lengths, pivots = np.linalg.norm(root, axis=0), np.abs(np.diagonal(root))
    # Measured after the first column, the intercept, a large origin does not look like a tie.
    varying = np.linalg.norm(root[1:], axis=0)
    if (is_tied := pivots <= np.maximum(COLLINEARITY * varying, _ROUNDING * lengths)).any():
        k = int(is_tied.argmax())
        if not lengths[k]:
            raise DataError(f"No row has data on {labels[k]!r}. Leave that term out.")
        weights = np.abs(solve_triangular(root[:k, :k], root[:k, k])) * lengths[:k]
        others = [labels[j] for j in np.flatnonzero(weights > 1e-6 * lengths[k]).tolist()]
        raise DataError(
            f"The terms are collinear: {labels[k]!r} can be computed from {listing(others)}, so "
            "their effects cannot be told apart. Leave one out, or collect more rows."
        )
    return root, solve_triangular(root, triangle[:-1, -1]), float(triangle[-1, -1] ** 2)


def _one_row_cov_factor(summary: LinearSummary) -> Array:
    """Return a factor of the estimates' covariance in a sample of one row, at a variance of 1.

    As in bain, each group gives an equal share of that row, whatever its size.
    """
    groups, size = math.prod(summary.coefficients[0].shape), len(summary.estimates)
    sizes, information = np.diagonal(summary.root)[:groups] ** 2, np.eye(size)
    if summary.design and size > groups:
        slopes = dense(summary.design.blocks[1:], slice(0, summary.count))
        information[groups:, groups:] = slopes.T @ (slopes / sizes[summary.design.cells, None])
        cross = summary.root[:groups, groups:] / np.maximum(sizes, 1)[:, None] ** 0.5
        information[:groups, groups:], information[groups:, :groups] = cross, cross.T
    return np.count_nonzero(sizes) ** 0.5 * np.linalg.inv(np.linalg.cholesky(information)).T


def _standardized_cov_factor(summary: LinearSummary) -> Array:
    """Return a factor of the covariance of standardised slopes, by the delta method.

    A slope changes with the sample covariance S of the predictors and the outcome by `trace(A @ dS)`,
    for a symmetric A. Under normality two such changes have the covariance `2 * trace(A S B S) / n`.
    """
    plain, slopes = summary.mean_square() ** 0.5 * summary.inverse_root, summary.estimates[1:]
    data = np.column_stack([summary.root[1:, 1:], summary.root[1:, 1:] @ slopes])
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
