"""A frame with one row a person and one column for each measure."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bih_pymc.data import columns
from bih_pymc.data.columns import AsIs, Factor, Names
from bih_pymc.data.continuous import require_groups
from bih_pymc.data.labels import read_factor
from bih_pymc.data.outliers import Screen
from bih_pymc.data.rows import complete_rows
from bih_pymc.data.slips import require_no_slips
from bih_pymc.data.summary_rows import without_summary_rows
from bih_pymc.errors import DataError
from bih_pymc.hypotheses import Array


@dataclass(frozen=True)
class Scores:
    """The people who have every measure, with their groups."""

    names: list[str]
    values: Array
    factors: list[Factor]
    notes: list[str]


def read_scores(
    data: pd.DataFrame, measures: Sequence[str], between: Names, as_is: Names
) -> Scores:
    """Read the measures as numbers, and the columns in `between` as groups."""
    columns.require_frame(data)
    names, groups = columns.names_in(measures, "measures"), columns.names_in(between, "between")
    if len(names) < 2 or set(names) & set(groups):
        raise DataError(
            "measures must list two or more columns, none of which is in between. If your data have "
            "a row for each measurement, use DataFrame.pivot first, or multilevel()."
        )
    meant = columns.meant_as_is(as_is, data.columns)
    data, removed = without_summary_rows(data, names, [*names, *groups], meant)
    raw = [columns.column(data, name) for name in (*names, *groups)]
    scores = np.column_stack([columns.read_numbers(series) for series in raw[: len(names)]])
    factors = [_read_groups(series, meant) for series in raw[len(names) :]]
    kept, notes = complete_rows(raw, factors)
    notes += [*removed, *(note for factor in factors for note in factor.notes)]
    factors = [factor.within(kept) for factor in factors]
    screen = Screen(raw[: len(names)], kept, factors, meant)
    screen.require_no_codes(names)
    screen.require_no_outliers(names)
    return Scores(names, scores[kept], factors, notes)


def _read_groups(series: pd.Series, meant: AsIs) -> Factor:
    factor = read_factor(series, meant)
    if series.name not in meant:
        require_groups(factor, series)
        require_no_slips(factor)
    return factor
