"""The statistics of an ANOVA or a regression with several outcomes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bih_pymc.data.coding import RegressionDesign, regression_design
from bih_pymc.data.design import Block
from bih_pymc.data.groups import GroupDesign, group_design
from bih_pymc.data.outcome_lists import Outcomes
from bih_pymc.data.scores import MOST_MEANS
from bih_pymc.errors import DataError
from bih_pymc.hypotheses import Array, Axis, Role, Variable
from bih_pymc.hypotheses.names import Derived
from bih_pymc.models.linear.vectors.summary import VectorSummary, means_and_slopes, vector_fit
from bih_pymc.priors.layout import FirstFit, group_layout, term_layout
from bih_pymc.priors.outcomes import stacked


@dataclass(frozen=True, eq=False)
class OutcomesSummary(VectorSummary):
    """The same predictors for each outcome."""

    design: GroupDesign | RegressionDesign
    names: tuple[str, ...]
    is_standardized: bool

    @property
    def measures(self) -> Axis:
        """The outcomes."""
        return Axis(self.names, ordered=True)

    @property
    def notes(self) -> tuple[str, ...]:
        """What the reader should know about the data."""
        return self.design.notes

    @property
    def blocks(self) -> Sequence[Block]:
        """The terms of the design."""
        return self.design.blocks

    @cached_property
    def _counts(self) -> np.ndarray:
        """The rows in each cell of the first term, by outcome."""
        size, seen = len(self.design.blocks[0].labels), np.isfinite(self.fit.values)
        return np.array([np.bincount(self.design.cells[rows], minlength=size) for rows in seen.T])

    @cached_property
    def coefficients(self) -> list[Variable]:
        """The means and any slopes of an ANOVA, or the coefficients of a regression."""
        design, outcomes = self.design, self.measures
        if isinstance(design, RegressionDesign):
            return [Variable("beta", (design.axis, outcomes), role=Role.COEFFICIENT)]
        return means_and_slopes(design.factors, design.covariates, [outcomes], self._counts.T)

    @cached_property
    def marginal_means(self) -> Derived | None:
        """The means of the cells of a regression's factors, for each outcome."""
        if not isinstance(self.design, RegressionDesign) or not (one := self.design.marginal_means):
            return None
        variable = replace(one.variable, axes=(*one.variable.axes, self.measures))
        weights = np.kron(one.weights.reshape(-1, one.weights.shape[-1]), np.eye(len(self.names)))
        return Derived(variable, weights.reshape(*variable.shape, -1).astype(float))

    @cached_property
    def _first_fit(self) -> FirstFit:
        fit, design, fits = self.fit, self.design, []
        places = np.arange(fit.means.size).reshape(fit.means.shape).T
        for k, seen in enumerate(np.isfinite(fit.values).T):
            if isinstance(design, GroupDesign):
                layout = group_layout(self._counts[k], design.covariates)
            else:
                layout = term_layout(
                    [x.taking(np.flatnonzero(seen)) for x in design.blocks], int(seen.sum())
                )
            df: float | Array = int(seen.sum() - fit.predictors[seen].any(axis=0).sum())
            if fit.covs is not None:
                counts = self._counts[k]
                df = np.append((counts[counts > 0] - 1).clip(1), [df] * len(layout.slopes))
            fits.append(
                FirstFit(fit.means[:, k], fit.errors[places[k]], fit.pooled[k, k], df, layout)
            )
        return replace(stacked(fits, list(places), fit.errors), shares_rows=len(fits) > 1)

    def first_fit(self, known_variance: float | None = None) -> FirstFit:
        """Return the generalised least-squares estimates with their errors."""
        return self._first_fit

    @property
    def group_axes(self) -> tuple[Axis, ...]:
        """The factors of an ANOVA."""
        return self.coefficients[0].axes[:-1] if isinstance(self.design, GroupDesign) else ()


def outcomes_summary(
    formula: str, outcomes: Outcomes, has_cells: bool, standardize: bool
) -> OutcomesSummary:
    """Fit the cells of an ANOVA, or the terms of a regression, to each outcome."""
    variables, names, values = outcomes
    if standardize:
        with np.errstate(invalid="ignore"):
            scores = (values - np.nanmean(values, axis=0)) / np.nanstd(values, axis=0, ddof=1)
        values = np.where(np.isfinite(scores), scores, values)
        variables.notes.append(
            f"The outcomes{'' if has_cells else ' and the numeric predictors'} are z-scores."
        )
    design = (
        group_design(formula, variables)
        if has_cells
        else regression_design(formula, variables, standardize)
    )
    size = sum(len(block.labels) for block in design.blocks) * len(names)
    if size > MOST_MEANS:
        raise DataError(
            f"The model has {len(names)} outcomes with {size:,} coefficients in all, past the limit of "
            f"{MOST_MEANS}."
        )
    blocks = design.blocks[1:] if has_cells else design.blocks
    slopes = [label for block in blocks for label in block.labels]
    return OutcomesSummary(
        vector_fit(values, names, design.matrix, slopes), design, names, standardize
    )
