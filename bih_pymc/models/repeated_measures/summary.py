"""From one row a person to the sufficient statistics of repeated measures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bih_pymc.data.coding import lone_labels
from bih_pymc.data.columns import Factor, Names
from bih_pymc.data.design import cells_of
from bih_pymc.errors import DataError, listing
from bih_pymc.hypotheses import Array, Axis, Parameters, Role, Variable, parameter
from bih_pymc.models.linear.groups import within_cells
from bih_pymc.models.repeated_measures.scores import read_scores
from bih_pymc.priors.layout import FirstFit, Layout, measures_layout

MOST_MEANS = 200


@dataclass(frozen=True)
class MeasuresSummary:
    """The size and the means of each group, and the pooled cross-products within them."""

    variable: Variable
    counts: NDArray[np.intp]
    means: Array
    squares: Array
    notes: tuple[str, ...]

    @property
    def sample(self) -> str:
        """The sample size, as a report gives it."""
        return f"N = {self.counts.sum():,}"

    @cached_property
    def parameters(self) -> Parameters:
        """The means, and then the covariance of the measures."""
        size, measures = self.means.size, len(self.squares)
        cov = Variable("Sigma", self.variable.axes[-1:] * 2, lends_labels=False, role=Role.VARIANCE)
        variances = {k: parameter(size + k % measures * (measures + 1)) for k in range(size)}
        parameters = Parameters([self.variable, cov], variances)
        parameters.bounds |= {row.terms[0][0]: (0.0, math.inf) for row in variances.values()}
        return parameters

    @property
    def df(self) -> int:
        """The degrees of freedom within the groups."""
        return int(self.counts.sum() - np.count_nonzero(self.counts))

    @property
    def pooled(self) -> Array:
        """The pooled covariance of the measures."""
        return self.squares / self.df

    @property
    def variances(self) -> dict[int, float]:
        """The estimate of each element of the covariance, by its position."""
        return dict(enumerate(self.pooled.ravel().tolist(), start=self.means.size))

    @cached_property
    def _layout(self) -> Layout:
        return measures_layout(self.counts, len(self.squares))

    def first_fit(self, known_variance: float | None = None) -> FirstFit:
        """Return the means with their errors."""
        errors = np.kron(np.diag(self.counts.clip(1) ** -0.5), np.linalg.cholesky(self.pooled))
        variance = float(np.diagonal(self.pooled).mean())
        return FirstFit(self.means.ravel(), errors, variance, self.df, self._layout)


@dataclass(frozen=True)
class MeasuresData:
    """The rows, and their summary."""

    summary: MeasuresSummary
    factors: list[Factor]
    cells: NDArray[np.signedinteger]
    scores: Array


def read_measures(
    data: pd.DataFrame, measures: Sequence[str], between: Names, as_is: Names
) -> MeasuresData:
    """Read the people who have every measure."""
    read = read_scores(data, measures, between, as_is)
    names, scores, factors, notes = read.names, read.values, read.factors, read.notes
    size = math.prod(map(len, factors))
    if size * len(names) > MOST_MEANS:
        raise DataError(
            f"The model has {size * len(names):,} means, past the limit of {MOST_MEANS}."
        )
    cells = cells_of(factors) if factors else np.zeros(len(scores), dtype=np.int8)
    counts = np.bincount(cells, minlength=size)
    if len(scores) < (needed := np.count_nonzero(counts) + len(names)):
        raise DataError(
            f"There are too few people for the covariance of {len(names)} measures: "
            f"{len(scores)} with complete rows, where at least {needed} are needed."
        )
    parts = [within_cells(column, cells, counts) for column in scores.T]
    means, rest = map(np.column_stack, zip(*parts, strict=True))
    squares = rest.T @ rest
    _require_full_rank(squares, np.abs(scores).max(axis=0) * len(scores) ** 0.5, names)
    axes = (*(factor.axis for factor in factors), Axis(tuple(map(str, names)), ordered=True))
    empty = frozenset(np.flatnonzero(np.repeat(counts == 0, len(names))).tolist())
    summary = MeasuresSummary(
        Variable("mu", axes, empty=empty, role=Role.MEAN),
        counts,
        means,
        squares,
        (*notes, *lone_labels(factors)),
    )
    return MeasuresData(summary, factors, cells, scores)


def _require_full_rank(squares: Array, sizes: Array, names: list[str]) -> None:
    lengths = np.sqrt(np.diagonal(squares))
    if (is_constant := lengths <= 1e-13 * sizes).any():
        raise DataError(
            f"The measure {names[is_constant.argmax()]!r} is constant within each group."
        )
    values, vectors = np.linalg.eigh(squares / lengths / lengths[:, None])
    if values[0] < 1e-12:
        involved = [names[k] for k in np.flatnonzero(np.abs(vectors[:, 0]) > 1e-3)]
        raise DataError(f"The measures {listing(involved)} are collinear. Leave one out.")
