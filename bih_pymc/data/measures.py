"""A frame with one row a person and one column for each measure."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bih_pymc.data import columns
from bih_pymc.data.columns import Factor, Names
from bih_pymc.errors import DataError
from bih_pymc.hypotheses.expressions import Array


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
    raw = [columns.column(data, name) for name in (*names, *groups)]
    scores = np.column_stack([columns.read_numbers(series) for series in raw[: len(names)]])
    factors = [columns.read_factor(series) for series in raw[len(names) :]]
    kept, notes = columns.complete_rows(raw, factors)
    return Scores(names, scores[kept], [factor.within(kept) for factor in factors], notes)
