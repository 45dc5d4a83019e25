"""The sufficient statistics of an ANOVA with a variance for each group, and the test for needing it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.special import multigammaln

from bih_pymc.assumptions.adjustment import Adjustment
from bih_pymc.data.columns import Mask
from bih_pymc.data.design import dense
from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array, Expression, Parameters, combine, parameter
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.models.linear.variances import Squares
from bih_pymc.models.regression.parameter_priors import VARIANCE
from bih_pymc.models.regression.score_variance import ScoreVariances
from bih_pymc.priors.approximate import NormalApproximation
from bih_pymc.priors.pilot import PilotEstimate
from bih_pymc.probability.cones.estimates import LikelihoodSurface

type LinearData = LinearSummary | GroupVariances
"""The sufficient statistics of a linear model, with one variance or one for each group."""

OVERWHELMING = math.log(100)
"""The log Bayes factor past which the groups get their own variances: "decisive" on Jeffreys's scale."""


def require_equal_var(equal_var: object) -> None:
    """Refuse anything but True, False and None."""
    if not (equal_var is None or isinstance(equal_var, bool | np.bool_)):
        raise ModelError(f"equal_var must be True, False or None, but it is {equal_var!r}.")


def log_factor_against_equality(scatters: Array, dfs: Array) -> float:
    """Return the log fractional Bayes factor of Böing-Messing & Mulder (2016) against one covariance.

    `scatters` holds each group's sums of products, of shape (groups, k, k), and `dfs` their degrees of
    freedom. Each group gives the prior k + 1 of its rows.
    """
    if len(dfs) < 2:
        return 0.0
    size = scatters.shape[-1]
    fractions = scatters * ((size + 1) / (dfs + 1))[:, None, None]

    def log_evidence(df: Any, least: int, whole: Array, part: Array) -> Array:
        gammas = multigammaln(df / 2, size) - multigammaln(least / 2, size)
        of_whole, of_part = np.linalg.slogdet(whole)[1], np.linalg.slogdet(part)[1]
        return gammas - df / 2 * of_whole + least / 2 * of_part

    together = log_evidence(dfs.sum(), size * len(dfs), scatters.sum(axis=0), fractions.sum(axis=0))
    return float(log_evidence(dfs, size, scatters, fractions).sum() - together)


@dataclass(frozen=True)
class GroupVariances:
    """A fit with one variance, and the size and the residual sum of squares of each group."""

    pooled: LinearSummary
    counts: Array
    """Of shape (groups,), as are the `residuals`. A cell without data has zero for both."""
    residuals: Array
    adjustment: Adjustment | None = None
    shares: Array | float = 1.0
    """The share of its residuals that each variance keeps under an adjustment."""

    def adjusted(self, adjustment: Adjustment | None, shares: Array) -> "GroupVariances":
        """Return the statistics of an adjusted likelihood."""
        return replace(self, adjustment=adjustment, shares=shares)

    @property
    def has_slopes(self) -> bool:
        """Whether there are covariates, which make the groups depend on each other."""
        return len(self.pooled.estimates) > len(self.counts)

    @cached_property
    def parameters(self) -> Parameters:
        """The coefficients, and then `sigma2` with the labels of the means."""
        means, size = self.pooled.coefficients[0], len(self.pooled.estimates)
        sigma2 = replace(VARIANCE, axes=means.axes, empty=means.empty, lends_labels=False)
        variances = {group: parameter(size + group) for group in range(len(self.counts))}
        slopes = dict.fromkeys(range(len(self.counts), size), self.average_variance)
        ratios = partial(self.pooled.variance_ratios, by_cell=True)
        of_scores = ScoreVariances(variances | slopes, ratios)
        return Parameters([*self.pooled.coefficients, sigma2], of_scores)

    @cached_property
    def dfs(self) -> Array:
        """Each group's share of the residual degrees of freedom."""
        within = (self.counts - 1).clip(0)
        return np.asarray(within * self.pooled.df / within.sum())

    @cached_property
    def _varies(self) -> Mask:
        """Whether each group's scores differ by more than rounding, which is 1e-10 of the largest SD."""
        return (self.counts > 1) & (self.residuals > 1e-20 * self.residuals.max())

    @cached_property
    def estimates(self) -> Array:
        """The variance of each group.

        A group of one has the median of the others, and a group without spread their least.
        """
        self.pooled.mean_square()  # This refuses data without any variance.
        known = self.residuals[self._varies] / self.dfs[self._varies]
        estimates = np.where(self.counts > 1, known.min(), np.median(known))
        estimates[self._varies] = known
        return estimates

    @property
    def variances(self) -> dict[int, float]:
        """The estimate of each variance, by its position."""
        return dict(enumerate(self.estimates.tolist(), start=len(self.pooled.estimates)))

    @cached_property
    def average_variance(self) -> Expression:
        """The variance that the residual mean square estimates, in terms of the groups' own."""
        shares = enumerate((self.dfs / self.dfs.sum()).tolist(), start=len(self.pooled.estimates))
        return combine((parameter(position), share) for position, share in shares)

    def error_ratio(self, groups: Sequence[int]) -> float:
        """Return the standard error of some means under their own variances, over the pooled one."""
        weights = 1 / self.counts[list(groups)]
        variance = np.average(self.estimates[list(groups)], weights=weights)
        return float(np.sqrt(variance / self.pooled.mean_square()))

    def log_factor_against_equality(self, efficiency: float = 1.0) -> float:
        """Return the log Bayes factor of a variance for each group against one for all.

        `efficiency` is the share of the degrees of freedom that the estimates have.
        """
        if (used := self.counts > 1).sum() < 2:
            return 0.0
        # A group without spread counts as one degree of freedom at the least variance.
        squares = np.where(self._varies, self.residuals, self.estimates)[used] * efficiency
        dfs = np.maximum(self.dfs[used] * efficiency, 1.0)
        return log_factor_against_equality(squares[:, None, None], dfs)

    @cached_property
    def squares(self) -> Squares:
        """The rows that give each group's sum of squares at any coefficients."""
        squares = self._stated_squares
        if adjustment := self.adjustment:
            design = squares.design @ adjustment.matrix
            targets = squares.targets + (design - squares.design) @ adjustment.estimates
            squares = replace(squares, design=design, targets=targets)
        counts = squares.counts - (1 - self.shares) * squares.dfs
        return replace(squares, residuals=self.shares * squares.residuals, counts=counts)

    @cached_property
    def _stated_squares(self) -> Squares:
        pooled, seen = self.pooled, np.flatnonzero(self.counts)
        if pooled.design is None or not self.has_slopes:
            design = pooled.r_factor[seen]
            return Squares(design, design @ pooled.estimates, seen, self.residuals, self.counts)
        cells, size = pooled.design.cells, len(self.counts)
        slopes = dense(pooled.design.blocks[1:], slice(0, len(cells)))
        within = pooled.design.outcome.values - pooled.estimates[cells]
        rest = within - slopes @ pooled.estimates[size:]
        columns = np.column_stack([np.ones(len(cells)), slopes, rest])
        if pooled.design.weights is not None:
            columns *= np.sqrt(pooled.design.weights[:, None])
        parts = np.split(columns[cells.argsort()], np.bincount(cells)[seen].cumsum()[:-1])
        triangles, residuals = [np.linalg.qr(part, mode="r") for part in parts], np.zeros(size)
        # The last row of a square triangle holds what no coefficients can fit.
        width = columns.shape[1] - 1
        residuals[seen] = [(each[width:, -1] ** 2).sum() for each in triangles]
        triangles = [each[:width] for each in triangles]
        rows, groups = np.vstack(triangles), seen.repeat([len(each) for each in triangles])
        design = np.hstack([np.eye(size)[groups] * rows[:, :1], rows[:, 1:-1]])
        targets = rows[:, -1] + design @ pooled.estimates
        return Squares(design, targets, groups, residuals, self.counts)

    def _weighted_least_squares(self, variances: Array) -> tuple[Array, Array]:
        """Return the weighted least-squares estimates, and a factor of their covariance."""
        squares, start = self.squares, self.pooled.estimates
        if not (self.has_slopes or self.adjustment):
            return start, np.diag(np.sqrt(variances / self.counts.clip(1)))
        weights = variances[squares.groups] ** -0.5
        unseen = np.eye(len(start))[np.flatnonzero(self.counts == 0)]
        design = np.vstack([squares.design * weights[:, None], unseen])
        factor = np.linalg.inv(np.linalg.qr(design, mode="r"))
        misses = (squares.targets - squares.design @ start) * weights
        return start + factor @ (factor.T @ (misses @ design[: len(misses)])), factor

    def pilot_estimate(self, known_variance: float | None = None) -> PilotEstimate:
        """Return the weighted least-squares fit."""
        layout = self.pooled.layout
        if self.adjustment:
            layout = layout.worth(self.adjustment.design_effects(layout.cells))
        dfs = np.append(self.dfs[self.counts > 0].clip(1), [self.pooled.df] * len(layout.slopes))
        estimates, cov_factor = self._weighted_least_squares(self.estimates)
        return PilotEstimate(estimates, cov_factor, self.pooled.mean_square(), dfs, layout)

    def approximation(self) -> NormalApproximation:
        """Return the normal posterior of the coefficients, at each group's estimated variance."""
        estimates, cov_factor = self._weighted_least_squares(self.estimates)
        names = tuple(self.parameters.names)[: len(estimates)]
        shares = self.counts.clip(1) * np.count_nonzero(self.counts)
        unit = self._weighted_least_squares(self.estimates * shares)[1]
        return NormalApproximation(names, estimates, cov_factor, unit)

    def profile(self, seen: Sequence[int]) -> LikelihoodSurface | None:
        """Return the log likelihood of the coefficients that have data, if each variance has a maximum."""
        used = self.counts > 0
        if not self._varies[used].all():
            return None
        return LikelihoodSurface(self.squares.profile(seen), nuisance=int(used.sum()))
