"""The data of a model of correlations, and how rows are checked and turned into them."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from bih_pymc.assumptions.adjustment import Tails
from bih_pymc.data.design import cells_of
from bih_pymc.data.scores import Scores
from bih_pymc.errors import DataError, listing
from bih_pymc.hypotheses import Array, Axis, Hypothesis, Parameters, Variable
from bih_pymc.hypotheses.several import named_positions
from bih_pymc.models.correlations.likelihood import (
    CompleteLikelihood,
    GroupLikelihood,
    likelihood_of,
)
from bih_pymc.models.correlations.matrices import MatrixBlock
from bih_pymc.models.linear.binary import on_binary_outcomes
from bih_pymc.models.linear.vectors.observed import ScatterDiscount
from bih_pymc.models.regression.least_squares import least_squares

_MOST_COLUMNS, _MOST_GROUPS = 50, 100
"""Above what studies bring. Together they make a table of 250,000 parameters, which is slow to read."""
FEWEST_DF = 12
"""Heavy tails leave a group so many at least. With fewer, the posterior is too far from normal to sample."""
_SINGULAR = 1e-10
"""A column that others leave less than this share of its variance is their function, up to rounding."""


class GroupRows(NamedTuple):
    """One group's people. The predictors are a constant and the z-scores of any covariates."""

    values: Array
    """Of shape (people, columns), with NaN where one is missing."""
    predictors: Array
    estimates: Array
    """The least-squares coefficients, with a row for each predictor."""


@dataclass(frozen=True, eq=False)
class CorrelationGroup:
    """The data of one group, and the rough SD of each column given the covariates."""

    count: int
    units: Array
    likelihood: GroupLikelihood
    rows: GroupRows | None = None

    @classmethod
    def of(cls, rows: GroupRows, units: Array) -> Self:
        log_jacobian = float(np.isfinite(rows.values).sum(axis=0) @ np.log(units))
        residuals = (rows.values - rows.predictors @ rows.estimates) / units
        likelihood = likelihood_of(rows.predictors, residuals, log_jacobian)
        return cls(len(residuals), units, likelihood, rows)

    def of_columns(self, columns: list[int]) -> "CorrelationGroup":
        """Return the data of only some columns."""
        if self.rows is None:
            matrix, df = self.likelihood.estimate[np.ix_(columns, columns)], self.likelihood.df
            likelihood = CompleteLikelihood.published(matrix, df)
            return CorrelationGroup(self.count, self.units[columns], likelihood)
        values, predictors, estimates = self.rows
        kept = np.isfinite(values[:, columns]).any(axis=1)
        rows = GroupRows(values[kept][:, columns], predictors[kept], estimates[:, columns])
        return CorrelationGroup.of(rows, self.units[columns])


@dataclass(frozen=True, eq=False)
class CorrelationSummary:
    """Independent groups with the same columns."""

    groups: Sequence[CorrelationGroup]
    by: dict[str, Axis]
    columns: Axis
    given: tuple[str, ...]
    notes: tuple[str, ...] = ()
    efficiency: float = 1.0
    """The share of its degrees of freedom that each group keeps, if the columns have heavy tails."""

    def under(self, tails: Tails | None) -> Self:
        """Return the data with the efficiency that some tails leave."""
        return replace(self, efficiency=tails.efficiency) if tails else self

    def discount(self, rows: GroupRows) -> ScatterDiscount | None:
        """Return what the `efficiency` takes from the rows of a group."""
        residuals = rows.values - rows.predictors @ rows.estimates
        return ScatterDiscount.of(
            residuals, rows.predictors, self._kept(len(residuals) - len(rows.estimates))
        )

    def _kept(self, df: float) -> float:
        return max(self.efficiency, min(FEWEST_DF / df, 1))

    @property
    def size(self) -> int:
        """The number of columns."""
        return len(self.columns.labels)

    @cached_property
    def likelihoods(self) -> list[GroupLikelihood]:
        if self.efficiency == 1:
            return [group.likelihood for group in self.groups]
        return [group.likelihood.keeping(self._kept(group.likelihood.df)) for group in self.groups]

    @property
    def rows(self) -> list[GroupRows]:
        """Each group's rows; none for published matrices."""
        return [group.rows for group in self.groups if group.rows]

    def places(self, columns: Collection[str]) -> tuple[int, ...]:
        """Return where some columns stand in the data."""
        return tuple(k for k, name in enumerate(self.columns.labels) if name in columns)

    def named_columns(self, hypotheses: Sequence[Hypothesis]) -> tuple[str, ...]:
        """Return the columns that some hypotheses name; all if none is named, or more than correlations."""
        labels, positions = self.columns.labels, named_positions(hypotheses)
        if not positions or positions[-1] >= len(self.parameters.names):
            return labels
        return tuple(labels[k] for k in MatrixBlock.named(positions, self.size).columns)

    @property
    def caveats(self) -> tuple[str, ...]:
        """A sentence on any columns that are binary. A published matrix does not show that."""
        if not (tables := [rows.values for rows in self.rows]):
            return ()
        return on_binary_outcomes(
            dict(zip(self.columns.labels, np.vstack(tables).T, strict=True)),
            "Such a correlation is a point-biserial or a phi coefficient. To model a binary column, "
            "use regression() with family='bernoulli', or contingency_table().",
        )

    @property
    def sample(self) -> str:
        """The sample size, as a report gives it."""
        return f"N = {sum(group.count for group in self.groups):,}"

    @cached_property
    def parameters(self) -> Parameters:
        axes = (*self.by.values(), self.columns, self.columns)
        r = Variable("r", axes, (-1.0, 1.0), lends_labels=False, is_correlation=True)
        return Parameters([r])

    def of_columns(self, columns: list[int]) -> Self:
        """Return the data of only some columns."""
        axis = replace(self.columns, labels=tuple(self.columns.labels[k] for k in columns))
        groups = [group.of_columns(columns) for group in self.groups]
        return replace(self, groups=groups, columns=axis)


def require_few_columns(count: int) -> None:
    """Refuse a correlation matrix past the limit, which needs no look at the data."""
    if count > _MOST_COLUMNS:
        raise DataError(f"There are {count:,} columns, past the limit of {_MOST_COLUMNS}.")


def summary_of_rows(scores: Scores) -> CorrelationSummary:
    """Fit each column of each group on the covariates."""
    (columns,), factors = scores.within.values(), scores.factors
    given = tuple(each.name for each in scores.covariates)
    if (count := math.prod(map(len, factors))) > _MOST_GROUPS:
        raise DataError(f"There are {count:,} groups, past the limit of {_MOST_GROUPS}.")
    cells = cells_of(factors) if factors else np.zeros(len(scores.values))
    covariates = np.column_stack([np.ones(len(cells)), *(x.values for x in scores.covariates)])
    groups = []
    for cell, places in enumerate(np.ndindex(*map(len, factors))):
        labels = [f.axis.labels[k] for f, k in zip(factors, places, strict=True)]
        where, is_member = f" in the group {listing(labels)}" if labels else "", cells == cell
        groups.append(
            _group(scores.values[is_member], covariates[is_member], columns.labels, given, where)
        )
    by = {factor.name: factor.axis for factor in factors}
    return CorrelationSummary(groups, by, columns, given, (*scores.notes, *scores.on_gaps))


def _group(
    values: Array, predictors: Array, names: Sequence[str], given: Sequence[str], where: str
) -> CorrelationGroup:
    """Check one group's rows, and fit them. `where` names the group in errors."""
    seen, width = np.isfinite(values), predictors.shape[1]
    require_enough(len(values), len(names), len(given), where)
    together = seen.T.astype(float) @ seen
    if together.min() < width + 2:
        pair = dict.fromkeys(names[k] for k in np.argwhere(together == together.min())[0])
        raise DataError(
            f"Too few rows have {' and '.join(map(repr, pair))}{where}: {together.min():.0f}, where at "
            f"least {width + 2} are needed. Leave a column out."
        )
    for name, column in zip([*names, *given], [*values.T, *predictors.T[1:]], strict=True):
        if np.nanmax(column) - np.nanmin(column) <= 1e-14 * np.nanmax(np.abs(column)):
            raise DataError(f"{name!r} is constant{where}, so it has no correlations.")
    predictors[:, 1:] -= predictors[:, 1:].mean(axis=0)
    predictors[:, 1:] /= predictors[:, 1:].std(axis=0, ddof=1)
    estimates, units = np.empty((width, len(names))), np.empty(len(names))
    levels = np.nanmean(values, axis=0)
    for k, rows in enumerate(seen.T):
        column = values[rows, k] - levels[k]
        triangle = np.linalg.qr(np.column_stack([predictors[rows], column]), mode="r")
        _, estimates[:, k], squares = least_squares(triangle, ["a constant", *given])
        if squares <= _SINGULAR * (column @ column):
            raise DataError(
                f"{names[k]!r} can be computed from {listing(given)}{where}. Leave it out."
            )
        units[k] = math.sqrt(squares / (len(column) - width))
    estimates[0] += levels
    if (whole := seen.all(axis=1)).sum() >= width + len(names):
        residuals = (values[whole] - predictors[whole] @ estimates) / units
        require_definite(likelihood_of(predictors[whole], residuals).estimate, names, where)
    return CorrelationGroup.of(GroupRows(values, predictors, estimates), units)


def require_enough(count: int, size: int, given: int, where: str) -> None:
    """Refuse too few people for the correlations of so many columns, given so many others."""
    if count < (needed := size + given + 1):
        raise DataError(
            f"There are too few rows{where} for the correlations of {size} columns: {count}, where at "
            f"least {needed} are needed."
        )


def require_definite(matrix: Array, names: Sequence[str], where: str) -> None:
    """Refuse a matrix that is not positive definite, and name the columns that make it so."""
    values, vectors = np.linalg.eigh(matrix)
    if values[0] > _SINGULAR:
        return
    involved = listing(names[k] for k in np.flatnonzero(np.abs(vectors[:, 0]) > 0.05).tolist())
    cause = "are collinear, so leave one out"
    if values[0] < -_SINGULAR:
        cause = "cannot have these correlations at once. Look for a typo, or for pairwise deletion"
    raise DataError(f"The correlation matrix{where} is not positive definite: {involved} {cause}.")
