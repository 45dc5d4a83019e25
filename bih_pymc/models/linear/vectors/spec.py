"""One description of a regression of several scores, from which its PyMC model and its solver derive."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import NDArray

from bih_pymc.assumptions.adjustment import Adjustment, Tails
from bih_pymc.data.columns import Numeric
from bih_pymc.data.groups import GroupDesign
from bih_pymc.hypotheses import Array, Axis, Parameters, Role, Variable, combine, parameter
from bih_pymc.hypotheses.names import Derived
from bih_pymc.models.linear.vectors.fit import MultivariateFit, fit_by_group
from bih_pymc.models.linear.vectors.observed import ScatterDiscount
from bih_pymc.models.regression.predictor import Predictor
from bih_pymc.models.regression.score_variance import ScoreVariances, variance_ratios
from bih_pymc.priors.layout import group_layout, measures_layout, term_layout
from bih_pymc.priors.pilot import PilotEstimate, stacked


def score_axis(within: Mapping[str, Axis]) -> Axis:
    """Return the cells of some factors within people as one axis."""
    first, *others = axes = list(within.values())
    return Axis(tuple(map(":".join, product(*(axis.labels for axis in axes))))) if others else first


@dataclass(frozen=True, eq=False)
class MultivariateSpec:
    """Each score has its own coefficients on one `predictor`, and a person's residuals are correlated."""

    predictor: Predictor
    """The design, and the coefficients that a single score would have."""
    within: Mapping[str, Axis]
    """The factors whose cells are a person's scores. They are the last axes of all coefficients."""
    pooled_fit: MultivariateFit
    """The scores, and their fit with one covariance."""
    description: str
    """What is compared, in words that follow the sample size."""
    has_one_unit: bool = False
    """Whether the scores are repeated measures on one scale, and not outcomes with a unit each."""
    is_standardized: bool = False
    is_pooled: bool = True
    """Whether all groups have one covariance."""
    adjustment: Adjustment | None = None

    def under(self, tails: Tails | None) -> tuple[Adjustment | None, list[ScatterDiscount | None]]:
        """Return the adjustment with some tails, and the discount on each covariance's people."""
        if tails is None:
            return self.adjustment, [None] * len(self.members)
        fit, residuals, discounts = self.fit, self.fit.residuals, []
        for rows in self.members:
            df = np.maximum(len(rows) - fit.predictors[rows].any(axis=0).sum(), 0)
            discounts.append(
                ScatterDiscount.of(residuals[rows], fit.predictors[rows], float(tails.shares(df)))
            )
        return self.adjustment.scaled(tails) if self.adjustment else None, discounts

    @property
    def score(self) -> str:
        """What one of a person's scores is called."""
        return "measure" if self.has_one_unit else "outcome"

    @cached_property
    def scores(self) -> Axis:
        return score_axis(self.within)

    @property
    def group_axes(self) -> tuple[Axis, ...]:
        """The factors whose cells have a vector of means each. A regression has none."""
        is_anova = isinstance(self.predictor.design, GroupDesign)
        return self.predictor.variables[0].axes if is_anova else ()

    @property
    def n_groups(self) -> int:
        return math.prod(len(axis.labels) for axis in self.group_axes)

    @cached_property
    def groups(self) -> NDArray[np.intp]:
        """Each person's cell of the `group_axes`."""
        return self.pooled_fit.predictors[:, : self.n_groups].argmax(axis=1)

    @cached_property
    def members(self) -> list[NDArray[np.intp]]:
        """The people who have each covariance."""
        if self.is_pooled:
            return [np.arange(len(self.groups))]
        return [np.flatnonzero(self.groups == k) for k in range(self.n_groups)]

    @cached_property
    def _counts(self) -> NDArray[np.intp]:
        """The number of scores, shape (groups, m)."""
        seen = np.isfinite(self.pooled_fit.values).T
        return np.column_stack([np.bincount(self.groups[x], minlength=self.n_groups) for x in seen])

    @cached_property
    def fit(self) -> MultivariateFit:
        """The estimates, with their adjusted errors."""
        fit = self.pooled_fit if self.is_pooled else fit_by_group(self.pooled_fit, self.members)
        return (
            fit._replace(errors=self.adjustment.widening @ fit.errors) if self.adjustment else fit
        )

    @cached_property
    def coefficients(self) -> list[Variable]:
        """The predictor's variables, each with an element for each score."""
        within = tuple(self.within.values())
        first, *slopes = (replace(x, axes=x.axes + within) for x in self.predictor.variables)
        empty = frozenset(np.flatnonzero(self._counts == 0).tolist())
        return [replace(first, empty=empty), *(replace(x, lends_labels=False) for x in slopes)]

    @cached_property
    def marginal_means(self) -> Derived | None:
        """The means of the cells of a regression's factors, for each score."""
        if (single := self.predictor.means) is None:
            return None
        variable = replace(single.variable, axes=(*single.variable.axes, self.scores))
        weights = single.weights.reshape(-1, self.predictor.size)
        weights = np.kron(weights, np.eye(len(self.scores.labels))).astype(float)
        return Derived(variable, weights.reshape(*variable.shape, -1))

    @cached_property
    def parameters(self) -> Parameters:
        """The coefficients, and then the covariance of the scores, or that of each group."""
        size, covs = self.fit.coefficients.size, self.fit.covs
        axes = *(() if self.is_pooled else self.group_axes), self.scores, self.scores
        sigma = Variable("Sigma", axes, lends_labels=False, role=Role.VARIANCE)
        diagonals = size + np.arange(covs.size).reshape(covs.shape).diagonal(0, 1, 2)
        # A mean is standardised by its group's variance. A slope belongs to no group, and takes their average.
        shares = [len(rows) / len(self.groups) for rows in self.members]
        average = [
            combine(zip(map(parameter, x), shares, strict=True)) for x in diagonals.T.tolist()
        ]
        residual = {k: average[k % len(average)] for k in range(size)}
        residual |= dict(enumerate(map(parameter, diagonals.ravel().tolist())))
        variances = ScoreVariances(residual, self._variance_ratios)
        parameters = Parameters([*self.coefficients, sigma], variances, self.marginal_means)
        parameters.bounds |= dict.fromkeys(diagonals.ravel().tolist(), (0.0, math.inf))
        return parameters

    def _variance_ratios(self) -> Array:
        """Return for each coefficient the variance of its score, over the residual variance."""
        blocks = self.predictor.design.blocks
        ratios = [
            variance_ratios(blocks, Numeric("", y), not self.is_pooled) for y in self.fit.values.T
        ]
        return np.column_stack(ratios).ravel()

    @property
    def variances(self) -> dict[int, float]:
        """The estimate of each element of the covariances, by its position."""
        return dict(enumerate(self.fit.covs.ravel().tolist(), start=self.fit.coefficients.size))

    def pilot_estimate(self, known_variance: float | None = None) -> PilotEstimate:
        """Return the generalised least-squares estimates, from which the default prior is set."""
        return self._pilot_estimate

    @cached_property
    def _pilot_estimate(self) -> PilotEstimate:
        fit, design, counts = self.fit, self.predictor.design, self._counts
        variances, seen = np.diagonal(self.pooled_fit.covs[0]), np.isfinite(fit.values).T
        dfs = [int(rows.sum() - fit.predictors[rows].any(axis=0).sum()) for rows in seen]
        if self.has_one_unit:
            assert isinstance(design, GroupDesign)
            df = min(dfs) if self.is_pooled else max(int(counts[counts > 0].min()) - 1, 1)
            layout = measures_layout(counts, design.covariates)
            return PilotEstimate(fit.coefficients.ravel(), fit.errors, variances.mean(), df, layout)
        places, outcomes = np.arange(fit.coefficients.size).reshape(-1, len(seen)).T, []
        for k, (rows, sizes) in enumerate(zip(map(np.flatnonzero, seen), counts.T, strict=True)):
            if isinstance(design, GroupDesign):
                layout = group_layout(sizes, design.covariates)
            else:
                layout = term_layout([block.taking(rows) for block in design.blocks], len(rows))
            by_cell = np.append((sizes[sizes > 0] - 1).clip(1), [dfs[k]] * len(layout.slopes))
            estimates = fit.coefficients[:, k], fit.errors[places[k]], variances[k]
            outcomes.append(
                PilotEstimate(*estimates, dfs[k] if self.is_pooled else by_cell, layout)
            )
        return replace(stacked(outcomes, list(places), fit.errors), shares_rows=len(seen) > 1)
