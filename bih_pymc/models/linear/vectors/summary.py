"""The regression of several scores on the same predictors, and the covariance of their residuals."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bih_pymc.data.columns import Factor, Mask, Numeric
from bih_pymc.data.design import Block
from bih_pymc.errors import DataError, listing
from bih_pymc.hypotheses import Array, Axis, Parameters, Role, Variable, combine, parameter
from bih_pymc.hypotheses.names import Derived
from bih_pymc.models.linear.score_variance import ScoreVariances, variance_ratios
from bih_pymc.models.linear.summary import collinear, least_squares
from bih_pymc.models.linear.vectors.patterns import Patterns
from bih_pymc.priors.layout import FirstFit


class VectorFit(NamedTuple):
    """Scores with NaN where one is missing, their predictors, and the estimates."""

    values: Array
    predictors: Array
    means: Array
    """With a row for each predictor."""
    errors: Array
    """A square root of the covariance of the `means`, row by row."""
    pooled: Array
    covs: Array | None = None
    """Each group's covariance, if they do not share one."""


@dataclass(frozen=True, eq=False)
class VectorSummary(ABC):
    """A fit, with the names of its coefficients."""

    fit: VectorFit

    @property
    @abstractmethod
    def measures(self) -> Axis:
        """The scores of a person."""

    @property
    @abstractmethod
    def coefficients(self) -> list[Variable]:
        """The variables that hold the `means` of the fit."""

    @property
    @abstractmethod
    def notes(self) -> tuple[str, ...]:
        """What the reader should know about the data."""

    @abstractmethod
    def first_fit(self, known_variance: float | None = None) -> FirstFit:
        """Return the generalised least-squares estimates with their errors."""

    @property
    def marginal_means(self) -> Derived | None:
        """The means of the cells of a regression's factors."""
        return None

    @property
    def sample(self) -> str:
        """The sample size, as a report gives it."""
        return f"N = {len(self.fit.values):,}"

    @property
    def group_axes(self) -> tuple[Axis, ...]:
        """The factors whose cells have a vector of means each; none in a regression."""
        return ()

    @cached_property
    def cells(self) -> NDArray[np.intp]:
        """Each person's cell of those factors."""
        count = math.prod(len(axis.labels) for axis in self.group_axes)
        return self.fit.predictors[:, :count].argmax(axis=1)

    @property
    def covs(self) -> Array:
        """The estimate of each group's covariance, or of the one for all."""
        return self.fit.pooled[None] if self.fit.covs is None else self.fit.covs

    @cached_property
    def parameters(self) -> Parameters:
        """The coefficients, and then the covariance of the scores, or that of each group."""
        size, (count, measures, _) = self.fit.means.size, self.covs.shape
        axes = *(() if self.fit.covs is None else self.group_axes), self.measures, self.measures
        cov = Variable("Sigma", axes, lends_labels=False, role=Role.VARIANCE)
        diagonals = size + np.arange(self.covs.size).reshape(self.covs.shape).diagonal(0, 1, 2)
        shares = (
            (np.bincount(self.cells, minlength=count) / len(self.cells)).tolist()
            if count > 1
            else [1.0]
        )
        # A slope belongs to no group, so it takes their average.
        averages = [
            combine(zip(map(parameter, x), shares, strict=True)) for x in diagonals.T.tolist()
        ]
        variances = {k: averages[k % measures] for k in range(size)}
        variances |= dict(enumerate(map(parameter, diagonals.ravel().tolist())))
        parameters = Parameters(
            [*self.coefficients, cov],
            ScoreVariances(variances, self._variance_ratios),
            self.marginal_means,
        )
        parameters.bounds |= dict.fromkeys(diagonals.ravel().tolist(), (0.0, math.inf))
        return parameters

    @property
    def blocks(self) -> Sequence[Block]:
        """The terms of the predictors: here the cells of the groups, and then any covariates."""
        count = math.prod(len(axis.labels) for axis in self.group_axes)
        labels = tuple(map(str, range(count)))
        cells = Block(labels, (Factor("cell", self.cells, Axis(labels)),), (np.eye(count),))
        columns = enumerate(self.fit.predictors.T[count:])
        return [cells, *(Block((str(k),), number=Numeric(str(k), x)) for k, x in columns)]

    def _variance_ratios(self) -> Array:
        """Return for each coefficient the variance of its measure, over the residual variance."""
        blocks, by_cell = self.blocks, self.fit.covs is not None
        return np.column_stack(
            [variance_ratios(blocks, scores, by_cell) for scores in self.fit.values.T]
        ).ravel()

    @property
    def variances(self) -> dict[int, float]:
        """The estimate of each element of the covariances, by its position."""
        return dict(enumerate(self.covs.ravel().tolist(), start=self.fit.means.size))


def means_and_slopes(
    factors: Sequence[Factor],
    covariates: Sequence[Numeric],
    within: Sequence[Axis],
    counts: NDArray[np.intp],
) -> list[Variable]:
    """Describe each group's mean of each score, and any slopes. `counts` is by group and score."""
    axes = (*(factor.axis for factor in factors), *within)
    means = Variable(
        "mu", axes, empty=frozenset(np.flatnonzero(counts == 0).tolist()), role=Role.MEAN
    )
    names = Axis(tuple(covariate.name for covariate in covariates))
    slopes = Variable("beta", (names, *within), lends_labels=False, role=Role.COEFFICIENT)
    return [means, slopes] if covariates else [means]


def vector_fit(
    values: Array, names: Sequence[str], predictors: Array, slopes: list[str]
) -> VectorFit:
    """Fit each score by least squares, and then all together if some are missing.

    `slopes` names the last predictors. Any before them are indicators of groups.
    """
    seen, groups = ~np.isnan(values), predictors.shape[1] - len(slopes)
    rank = int(predictors[:, :groups].any(axis=0).sum()) + len(slopes)
    if len(values) < (needed := rank + len(names)):
        raise DataError(
            f"There are too few people for the covariance of {len(names)} measures: "
            f"{len(values)}, where at least {needed} are needed."
        )
    means = np.column_stack(
        [_alone(*each, predictors, slopes) for each in zip(values.T, names, strict=True)]
    )
    residuals, is_whole = values - predictors @ means, seen.all(axis=1)
    sizes = np.nanmax(np.abs(values), axis=0) * len(values) ** 0.5
    _require_spread(np.sqrt(np.nansum(residuals**2, axis=0)), sizes, names)
    if (lacking := max(needed - int(is_whole.sum()), 0)) == 0:
        whole, known = residuals[is_whole], predictors[is_whole]
        whole -= known @ np.linalg.lstsq(known, whole)[0]
        _require_full_rank(whole.T @ whole, names)
    is_empty: Mask = (predictors != 0).T @ seen == 0
    # Sums of products would lose the digits of predictors that are nearly collinear.
    back = np.eye(len(means)) if groups else np.linalg.inv(np.linalg.qr(predictors, mode="r"))
    patterns = Patterns.of(predictors @ back, residuals)
    change, cov = patterns.fitted(
        np.diag(np.nanmean(residuals**2, axis=0)), is_empty, min(lacking, 1)
    )
    cov *= len(values) / (len(values) - rank)
    information = patterns.sums(np.linalg.inv(cov)[None]).information[0]
    information += np.diag((is_empty / np.diagonal(cov)).ravel())
    errors = np.kron(back, np.eye(len(cov))) @ np.linalg.inv(np.linalg.cholesky(information)).T
    return VectorFit(values, predictors, means + back @ change, errors, cov)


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
    level, estimates = values[seen].mean() if is_group.any() else 0.0, np.zeros(len(is_used))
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
    if involved := collinear(squares / lengths / lengths[:, None], names):
        raise DataError(f"The measures {listing(involved)} are collinear. Leave one out.")
