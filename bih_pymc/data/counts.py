"""The number of people in each row of a table."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bih_pymc.data import columns
from bih_pymc.data.cells import codes_of, crossed, size, unused_columns
from bih_pymc.data.columns import AsIs
from bih_pymc.data.totals import find_totals, without_rows
from bih_pymc.errors import DataError

_MOST_ROWS = 20_000
"""A longer frame is not searched for totals."""


def read_counts(
    data: pd.DataFrame, name: str | None, factors: Sequence[str], meant: AsIs
) -> tuple[pd.DataFrame, NDArray[np.int64], list[str]]:
    """Return the rows that are not totals, the people in each, and notes. A blank row has none."""
    if name is None:
        return data, np.ones(len(data), dtype=np.int64), []
    counts = np.where(data.isna().all(axis=1), 0, columns.read_numbers(columns.column(data, name)))
    if (wrong := ~((counts >= 0) & (counts % 1 == 0) & (counts < 2**53))).any():
        place = int(wrong.argmax())
        raise DataError(
            f"{name!r} must hold whole counts, 0 or more, but {columns.row_name(data, place)} has "
            f"{counts[place]:g}."
        )
    if not counts.any():
        raise DataError(f"All counts in {name!r} are 0.")
    if name in meant or len(data) > _MOST_ROWS:
        return data, counts.astype(np.int64), []
    named = [columns.column(data, factor) for factor in factors]
    # Totals over a column that is not among the factors would count everyone twice too.
    labels = [*named, *_layers(data, [*factors, name])]
    cells = crossed(*(pd.factorize(columns.distinct(series)[0])[0] for series in labels))
    firsts = np.unique(cells, return_index=True)[1]
    labels = [series.iloc[firsts] for series in labels]
    found, notes = find_totals(labels, np.bincount(cells, counts), "count", meant)
    totals = found[cells]
    return without_rows(data, totals), counts[~totals].astype(np.int64), notes


def _layers(data: pd.DataFrame, used: Sequence[str]) -> list[pd.Series]:
    """Return the unused columns that may be further factors of a table, as text that repeats."""
    return [
        series
        for series in unused_columns(data, used)
        if pd.api.types.infer_dtype(series) in ("string", "categorical", "mixed-integer")
        and size(codes_of(series)) <= len(series) / 2
    ]
