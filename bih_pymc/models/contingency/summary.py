"""From rows or counts to a contingency table."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bih_pymc.data import columns
from bih_pymc.data.columns import Names
from bih_pymc.data.continuous import require_repeated_labels
from bih_pymc.data.copies import require_no_copies
from bih_pymc.data.counts import read_counts
from bih_pymc.data.design import cells_of
from bih_pymc.data.frequencies import require_no_counts
from bih_pymc.data.headers import require_one_header
from bih_pymc.data.labels import read_factor
from bih_pymc.data.rows import complete_rows
from bih_pymc.data.slips import require_no_slips
from bih_pymc.errors import DataError, listing
from bih_pymc.hypotheses import Parameters, Variable

MOST_CELLS = 100_000
"""A larger table is nearly always a mistake, and 4,000 draws of this one already take 3 GB."""


@dataclass(frozen=True)
class TableSummary:
    """Counts, of which the totals over the axes of `variable.sums_over` are fixed."""

    variable: Variable
    counts: NDArray[np.int64]
    """In the variable's shape. Cells are numbered as in the flattened array."""
    notes: tuple[str, ...]

    @property
    def sample(self) -> str:
        return f"N = {self.counts.sum():,}"

    @property
    def given(self) -> frozenset[str]:
        """The factors whose totals are fixed."""
        axes, free = self.variable.axes, self.variable.sums_over
        return frozenset(axis.name for k, axis in enumerate(axes) if k not in free)

    @cached_property
    def parameters(self) -> Parameters:
        """The probability of each cell."""
        return Parameters([self.variable])

    @cached_property
    def samples(self) -> NDArray[np.intp]:
        """The positions of the cells, with a row for each multinomial sample."""
        return np.array(self.parameters.simplexes)

    @cached_property
    def sample_of(self) -> NDArray[np.intp]:
        """For each cell, the number of its multinomial sample."""
        return self.samples.ravel().argsort() // self.samples.shape[1]


def read_table(
    data: pd.DataFrame,
    factors: str | Sequence[str],
    count: str | None,
    given: str | Sequence[str] | None,
    as_is: Names = None,
) -> TableSummary:
    """Cross-tabulate some columns."""
    columns.require_frame(data)
    names, fixed = columns.names_in(factors, "factors"), columns.names_in(given, "given")
    names = [*(name for name in fixed if name not in names), *names]
    if len(fixed) == len(names) or count in names:
        raise DataError("At least one factor must be an outcome: neither given nor the count.")
    meant = columns.meant_as_is(as_is, data.columns)
    require_one_header(data, [columns.column(data, name) for name in names], meant)
    data, weights, removed = read_counts(data, count, names, meant)
    raw = [columns.column(data, name) for name in names]
    read = [read_factor(series, meant) for series in raw]
    if count is None:
        removed += require_no_counts(data, read, meant)
    if not any(name in meant for name in names):
        require_no_copies(data, raw, meant)
    for factor in read:
        if factor.name not in meant:
            require_repeated_labels(factor, weights)
            require_no_slips(factor, weights, read if count else ())
    kept, notes = complete_rows(raw, read, weights)
    notes += [*removed, *(note for factor in read for note in factor.notes)]
    # An outcome that nobody had is an empty cell, but a sample without people tells nothing.
    kept = kept & (weights > 0)
    read = [
        factor.within(kept) if name in fixed else replace(factor, codes=factor.codes[kept])
        for name, factor in zip(names, read, strict=True)
    ]
    shape = tuple(map(len, read))
    if (size := math.prod(shape)) > MOST_CELLS:
        raise DataError(f"The table has {size:,} cells, past the limit of {MOST_CELLS:,}.")
    outcomes = tuple(k for k, name in enumerate(names) if name not in fixed)
    if math.prod(shape[k] for k in outcomes) < 2:
        raise DataError(
            f"{listing(names[k] for k in outcomes)} has one label only. To include a label that "
            "nobody has, make the column categorical."
        )
    counts = np.bincount(cells_of(read), weights[kept], size).reshape(shape)
    empty = np.broadcast_to(counts.sum(axis=outcomes, keepdims=True) == 0, shape)
    axes = tuple(replace(factor.axis, name=factor.name) for factor in read)
    variable = Variable("p", axes, (0.0, 1.0), outcomes, frozenset(np.flatnonzero(empty).tolist()))
    return TableSummary(variable, counts.astype(np.int64), tuple(notes))
