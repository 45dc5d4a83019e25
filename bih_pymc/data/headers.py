"""Header rows among the data, as survey programs export them and as joined files repeat them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bih_pymc.data import columns
from bih_pymc.data.cells import codes_of
from bih_pymc.data.columns import AsIs, way_out
from bih_pymc.errors import DataError, listing

_MOST_HEADERS = 4
"""Qualtrics writes two further header rows, and a spreadsheet may add units or a description."""
_FEWEST_ROWS = 10
"""In fewer rows, a label that only the first row has is no surprise."""
_SENTENCE = 25
"""A label with more characters than this may be the text of a question."""


def require_one_header(data: pd.DataFrame, used: Sequence[pd.Series], meant: AsIs) -> None:
    """Refuse rows that hold names or descriptions of the `used` columns, and not values."""
    if any(each.name in meant or columns.holds_numbers(each) for each in used):
        # Text in a column of numbers is refused where the numbers are read.
        return
    _require_no_repeated_header(data, used)
    if len(data) < _FEWEST_ROWS:
        return
    count = min(map(_lone_rows, used))
    # The first people may have labels of their own too, so the deepest reading is tried first.
    for depth in range(count, 0, -1):
        if _are_headers(data, depth):
            rows = "row has" if depth == 1 else f"{depth} rows have"
            raise DataError(
                f"Only the first {rows} {listing(used[0].iloc[:depth])} in {used[0].name!r}. If "
                f"that is a second header row, read the file with "
                f"skiprows={list(range(1, depth + 1))}. {way_out(used[0].name, 'it is a person')}"
            )


def _require_no_repeated_header(data: pd.DataFrame, used: Sequence[pd.Series]) -> None:
    name = used[0].name
    if places := np.flatnonzero(used[0].isin([str(name)])).tolist():
        row = data.iloc[places[0]]
        # A single label may be its column's name, as `treatment` is.
        if sum(str(cell) == str(header) for header, cell in row.items()) > max(len(row) / 2, 1):
            raise DataError(
                f"The header is repeated among the rows, in {columns.row_name(data, places[0])}. Drop "
                f"such rows. {way_out(name, 'it is a person')}"
            )


def _lone_rows(series: pd.Series) -> int:
    """Count the rows at the top whose value is blank, or text that no row further down has."""
    top, codes = series.iloc[:_MOST_HEADERS], codes_of(series)
    is_text = np.array([isinstance(cell, str) and not columns.spells_number(cell) for cell in top])
    is_lone = is_text & ~np.isin(codes[:_MOST_HEADERS], codes[_MOST_HEADERS:])
    count = int(np.append(is_lone | top.isna().to_numpy(), False).argmin())
    return count if is_lone[:count].any() else 0


def _are_headers(data: pd.DataFrame, depth: int) -> bool:
    """Return whether some top rows stand apart in a way in which people with a rare label do not."""
    apart = 0
    for _, series in data.items():
        if columns.holds_numbers(series):
            continue
        codes = codes_of(series)
        top, below = codes[:depth], codes[depth:]
        if np.isin(top, below).any() or len(set(top)) < depth:
            continue
        sample = series.iloc[depth:].dropna().head(_FEWEST_ROWS).astype(object).map(str)
        texts = [str(cell) for cell in series.iloc[:depth].dropna()]
        if not texts or any(map(columns.spells_number, texts)):
            continue
        if len(sample) and all(map(columns.spells_number, sample)):
            return True
        sizes = np.bincount(below)
        if np.median(sizes[sizes > 0]) >= 3:
            # The other labels repeat. One such column is enough if the top is longer by far.
            is_long = min(map(len, texts)) > max([_SENTENCE / 2, *map(len, sample)])
            is_question = is_long and max(map(len, texts)) > _SENTENCE
            apart += 2 if is_question else 1
    return apart >= 2
