"""From each person's scores to the statistics of repeated measures."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import NDArray

from bih_pymc.data.coding import lone_labels, require_varying
from bih_pymc.data.design import cells_of
from bih_pymc.data.scores import MOST_MEANS, Scores
from bih_pymc.errors import DataError
from bih_pymc.hypotheses import Axis, Variable
from bih_pymc.models.linear.vectors.summary import VectorSummary, means_and_slopes, vector_fit
from bih_pymc.priors.layout import FirstFit, measures_layout


@dataclass(frozen=True, eq=False)
class MeasuresSummary(VectorSummary):
    """Each measure's regression on the groups and the centred covariates."""

    scores: Scores
    counts: NDArray[np.intp]
    """The number of scores, by group and measure."""

    @property
    def measures(self) -> Axis:
        """All measures on one axis."""
        return _measures(self.scores)

    @property
    def group_axes(self) -> tuple[Axis, ...]:
        """The factors between people."""
        return tuple(factor.axis for factor in self.scores.factors)

    @cached_property
    def coefficients(self) -> list[Variable]:
        """The means, and any slopes."""
        scores, within = self.scores, tuple(self.scores.within.values())
        return means_and_slopes(scores.factors, scores.covariates, within, self.counts)

    @property
    def notes(self) -> tuple[str, ...]:
        """What the reader should know about the data."""
        return (*self.scores.notes, *lone_labels(self.scores.factors), *self.scores.on_gaps)

    @cached_property
    def _first_fit(self) -> FirstFit:
        fit, counts, covariates = self.fit, self.counts, self.scores.covariates
        df = (counts.sum(axis=0) - np.count_nonzero(counts, axis=0)).min() - len(covariates)
        if fit.covs is not None:
            df = max(counts[counts > 0].min() - 1, 1)
        variance, layout = (
            float(np.diagonal(fit.pooled).mean()),
            measures_layout(counts, covariates),
        )
        return FirstFit(fit.means.ravel(), fit.errors, variance, int(df), layout)

    def first_fit(self, known_variance: float | None = None) -> FirstFit:
        """Return the generalised least-squares estimates with their errors."""
        return self._first_fit


def _measures(scores: Scores) -> Axis:
    first, *others = axes = list(scores.within.values())
    return Axis(tuple(map(":".join, product(*(axis.labels for axis in axes))))) if others else first


def require_few_means(groups: int, covariates: int, measures: int) -> None:
    """Refuse a model past the limit on its means, among which the slopes count."""
    if (size := (groups + covariates) * measures) > MOST_MEANS:
        raise DataError(f"The model has at least {size:,} means, past the limit of {MOST_MEANS}.")


def measures_summary(scores: Scores) -> MeasuresSummary:
    """Fit each measure on the groups and the centred covariates."""
    values = scores.values
    names = _measures(scores).labels
    groups = math.prod(map(len, scores.factors))
    require_few_means(groups, len(scores.covariates), len(names))
    cells = cells_of(scores.factors) if scores.factors else np.zeros(len(values), dtype=np.int8)
    for covariate in scores.covariates:
        require_varying(covariate)
    centred = [covariate.values - covariate.values.mean() for covariate in scores.covariates]
    predictors, seen = np.column_stack([np.eye(groups)[cells], *centred]), ~np.isnan(values)
    counts = np.column_stack([np.bincount(cells[column], minlength=groups) for column in seen.T])
    labels = [covariate.name for covariate in scores.covariates]
    return MeasuresSummary(vector_fit(values, names, predictors, labels), scores, counts)
