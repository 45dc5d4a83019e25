"""From each person's scores to the statistics of repeated measures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import NDArray

from bih_pymc.data.coding import lone_labels, require_varying
from bih_pymc.data.design import cells_of
from bih_pymc.data.scores import MOST_MEANS, Scores
from bih_pymc.errors import DataError, listing
from bih_pymc.hypotheses import Array, Axis, Parameters, Role, Variable, parameter
from bih_pymc.models.linear.summary import least_squares
from bih_pymc.models.linear.vectors.patterns import Patterns
from bih_pymc.priors.layout import FirstFit, measures_layout


@dataclass(frozen=True, eq=False)
class MeasuresSummary:
    """Each measure's regression on the groups and the centred covariates, and their pooled covariance."""

    scores: Scores
    cells: NDArray[np.signedinteger]
    """Each person's group."""
    predictors: Array
    counts: NDArray[np.intp]
    """The number of scores, by group and measure."""
    means: Array
    """The estimates, with a row for each group and then for each covariate."""
    pooled: Array

    @cached_property
    def residuals(self) -> Array:
        """The scores less their estimated means, with NaN where one is missing."""
        return self.scores.values - self.predictors @ self.means

    @property
    def measures(self) -> Axis:
        """All measures on one axis."""
        return _measures(self.scores)

    @cached_property
    def coefficients(self) -> list[Variable]:
        """The means, and any slopes."""
        scores, within = self.scores, tuple(self.scores.within.values())
        axes = (*(factor.axis for factor in scores.factors), *within)
        empty = np.flatnonzero(self.counts == 0)
        means = Variable("mu", axes, empty=frozenset(empty.tolist()), role=Role.MEAN)
        names = Axis(tuple(covariate.name for covariate in scores.covariates))
        slopes = Variable("beta", (names, *within), lends_labels=False, role=Role.COEFFICIENT)
        return [means, slopes] if scores.covariates else [means]

    @property
    def sample(self) -> str:
        """The sample size, as a report gives it."""
        return f"N = {len(self.cells):,}"

    @property
    def notes(self) -> tuple[str, ...]:
        """What the reader should know about the data."""
        return (*self.scores.notes, *lone_labels(self.scores.factors), *self.scores.on_gaps)

    @cached_property
    def parameters(self) -> Parameters:
        """The means, any slopes, and then the covariance of the measures."""
        size, measures = self.means.size, len(self.pooled)
        cov = Variable("Sigma", (self.measures,) * 2, lends_labels=False, role=Role.VARIANCE)
        variances = {k: parameter(size + k % measures * (measures + 1)) for k in range(size)}
        parameters = Parameters([*self.coefficients, cov], variances)
        parameters.bounds |= {row.terms[0][0]: (0.0, math.inf) for row in variances.values()}
        return parameters

    @property
    def variances(self) -> dict[int, float]:
        """The estimate of each element of the covariance, by its position."""
        return dict(enumerate(self.pooled.ravel().tolist(), start=self.means.size))

    @cached_property
    def _first_fit(self) -> FirstFit:
        (information,), _, _ = Patterns.of(self.predictors, self.residuals).sums(
            np.linalg.inv(self.pooled)[None]
        )
        is_empty = np.pad(self.counts == 0, ((0, len(self.scores.covariates)), (0, 0)))
        information += np.diag((is_empty / np.diagonal(self.pooled)).ravel())
        errors = np.linalg.inv(np.linalg.cholesky(information)).T
        df = (self.counts.sum(axis=0) - np.count_nonzero(self.counts, axis=0)).min() - len(
            self.scores.covariates
        )
        layout = measures_layout(self.counts, self.scores.covariates)
        variance = float(np.diagonal(self.pooled).mean())
        return FirstFit(self.means.ravel(), errors, variance, int(df), layout)

    def first_fit(self, known_variance: float | None = None) -> FirstFit:
        """Return the generalised least-squares estimates with their errors."""
        return self._first_fit


def _measures(scores: Scores) -> Axis:
    first, *others = axes = list(scores.within.values())
    return Axis(tuple(map(":".join, product(*(axis.labels for axis in axes))))) if others else first


def measures_summary(scores: Scores) -> MeasuresSummary:
    """Fit each measure by least squares, and then all together if some scores are missing."""
    values = scores.values
    names = _measures(scores).labels
    groups = math.prod(map(len, scores.factors))
    if (size := (groups + len(scores.covariates)) * len(names)) > MOST_MEANS:
        raise DataError(f"The model has {size:,} means, past the limit of {MOST_MEANS}.")
    cells = cells_of(scores.factors) if scores.factors else np.zeros(len(values), dtype=np.int8)
    for covariate in scores.covariates:
        require_varying(covariate)
    centred = [covariate.values - covariate.values.mean() for covariate in scores.covariates]
    predictors, seen = np.column_stack([np.eye(groups)[cells], *centred]), ~np.isnan(values)
    counts = np.column_stack([np.bincount(cells[column], minlength=groups) for column in seen.T])
    rank = int(counts.any(axis=1).sum()) + len(centred)
    if len(values) < (needed := rank + len(names)):
        raise DataError(
            f"There are too few people for the covariance of {len(names)} measures: "
            f"{len(values)}, where at least {needed} are needed."
        )
    labels = [covariate.name for covariate in scores.covariates]
    means = np.column_stack(
        [_alone(*each, predictors, labels) for each in zip(values.T, names, strict=True)]
    )
    residuals, is_whole = values - predictors @ means, seen.all(axis=1)
    sizes = np.nanmax(np.abs(values), axis=0) * len(values) ** 0.5
    _require_spread(np.sqrt(np.nansum(residuals**2, axis=0)), sizes, names)
    if (lacking := max(needed - int(is_whole.sum()), 0)) == 0:
        whole = (
            residuals[is_whole]
            - predictors[is_whole] @ np.linalg.lstsq(predictors[is_whole], residuals[is_whole])[0]
        )
        _require_full_rank(whole.T @ whole, names)
    is_empty = np.pad(counts == 0, ((0, len(centred)), (0, 0)))
    start = np.diag(np.nanmean(residuals**2, axis=0))
    change, cov = Patterns.of(predictors, residuals).fitted(start, is_empty, min(lacking, 1))
    return MeasuresSummary(
        scores, cells, predictors, counts, means + change, cov * len(values) / (len(values) - rank)
    )


def _alone(values: Array, name: str, predictors: Array, covariates: list[str]) -> Array:
    """Return the least-squares estimates of one measure. A group without a score gets the others' mean."""
    seen = ~np.isnan(values)
    is_group = np.arange(predictors.shape[1]) < predictors.shape[1] - len(covariates)
    is_used = predictors[seen].any(axis=0) | ~is_group
    if seen.sum() <= is_used.sum():
        raise DataError(
            f"Too many scores are missing in {name!r}: it has {seen.sum()}, where at least "
            f"{is_used.sum() + 1} are needed. Leave that measure out."
        )
    level, estimates = values[seen].mean(), np.zeros(len(is_used))
    triangle = np.linalg.qr(
        np.column_stack([predictors[seen][:, is_used], values[seen] - level]), mode="r"
    )
    labels = ["the groups"] * (is_used.sum() - len(covariates)) + covariates
    estimates[is_used] = least_squares(triangle, labels)[1]
    return estimates + level * is_group


def _require_spread(lengths: Array, sizes: Array, names: Sequence[str]) -> None:
    if (is_constant := lengths <= 1e-13 * sizes).any():
        raise DataError(
            f"The measure {names[int(is_constant.argmax())]!r} is constant within each group."
        )


def _require_full_rank(squares: Array, names: Sequence[str]) -> None:
    lengths = np.sqrt(np.diagonal(squares)).clip(1e-300)
    values, vectors = np.linalg.eigh(squares / lengths / lengths[:, None])
    if values[0] < 1e-12:
        involved = [names[k] for k in np.flatnonzero(np.abs(vectors[:, 0]) > 1e-3).tolist()]
        raise DataError(f"The measures {listing(involved)} are collinear. Leave one out.")
