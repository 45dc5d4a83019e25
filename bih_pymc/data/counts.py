"""The number of people in each row of a table."""

import math
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bih_pymc.data import columns
from bih_pymc.data.columns import AsIs, Factor, way_out
from bih_pymc.data.totals import find_totals, without_rows
from bih_pymc.errors import DataError

_MOST_ROWS = 20_000
"""A longer frame is not searched for totals, or for counts that have no telling name."""
_COUNT = re.compile(r"n|counts?|freq(s|uency|uencies)?|anzahl|aantal|effectifs?|frecuencia")
_OF_PERSON = re.compile(r"(?:.*[ _.])?(?:age|id|year|score|subject|patient|participant|time|rt)")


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
    codes = np.column_stack([columns.distinct(series)[0] for series in labels])
    cells = pd.factorize(np.unique(codes, axis=0, return_inverse=True)[1])[0]
    firsts = np.unique(cells, return_index=True)[1]
    labels = [series.iloc[firsts] for series in labels]
    found, notes = find_totals(labels, np.bincount(cells, counts), "count", meant)
    totals = found[cells]
    return without_rows(data, totals), counts[~totals].astype(np.int64), notes


def _unused(data: pd.DataFrame, used: Sequence[str]) -> list[pd.Series]:
    taken = columns.meant_as_is(list(dict.fromkeys(used)), data.columns)
    return [columns.decoded(series) for name, series in data.items() if name not in taken]


def _layers(data: pd.DataFrame, used: Sequence[str]) -> list[pd.Series]:
    """Return the unused columns that may be further factors of a table, as text that repeats."""
    return [
        series
        for series in _unused(data, used)
        if pd.api.types.infer_dtype(series) in ("string", "categorical", "mixed-integer")
        and _levels(series) <= len(series) / 2
    ]


def _levels(series: pd.Series) -> int:
    return int(series.astype(str).nunique())


def require_no_counts(data: pd.DataFrame, factors: Sequence[Factor], meant: AsIs) -> list[str]:
    """Refuse to count each row as a person if the rows look like cells with a column of counts."""
    if any(factor.name in meant for factor in factors):
        return []
    unused = _unused(data, [factor.name for factor in factors])
    notes = []
    # The likeliest column has a telling name, or else is the last.
    for series in sorted(unused, key=_is_named)[::-1]:
        if series.name in meant:
            return []
        is_candidate = len(data) <= _MOST_ROWS and _may_count(series, factors)
        if is_candidate and _has_cells(series, factors, unused):
            raise DataError(
                f"Each of the {len(data):,} rows is another cell of a table, and {series.name!r} "
                f"may hold their counts. If so, pass count={series.name!r}, with whole numbers. "
                + way_out(series.name, "each row is one person")
            )
        if _is_named(series):
            notes.append(
                f"Each row counts as one person. If {series.name!r} holds counts, pass "
                f"count={series.name!r}."
            )
    return notes[:1]


def _is_named(series: pd.Series) -> bool:
    return bool(_COUNT.fullmatch(str(series.name).strip().casefold()))


def _may_count(series: pd.Series, factors: Sequence[Factor]) -> bool:
    """Return whether a column holds counts, weights or shares, and does not just number the rows."""
    if _OF_PERSON.fullmatch(str(series.name).strip().casefold()):
        return False
    if not (columns.holds_numbers(series) or pd.api.types.is_string_dtype(series)):
        return False
    text = series.dropna().astype(str).str.replace(r"[,\s%]", "", regex=True)
    values = pd.to_numeric(text, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    if len(values) < 2 or not (values >= 0).all():
        return False
    if (values % 1).any():
        # A table with exactly one person in each cell says nothing, so any weight is suspect there.
        is_one_each = len(series) == math.prod(map(len, factors))
        return is_one_each or any(math.isclose(values.sum(), x, rel_tol=0.01) for x in (1, 100))
    is_numbering = bool((np.diff(values) == 1).all()) and not _is_named(series)
    return values.max() > 1 and not is_numbering


def _has_cells(counts: pd.Series, factors: Sequence[Factor], unused: list[pd.Series]) -> bool:
    """Return whether the rows are distinct cells of the factors, or of a wider, full table."""
    codes = pd.DataFrame({k: factor.codes for k, factor in enumerate(factors)})
    labelled = (codes >= 0).all(axis=1).to_numpy()
    if labelled.mean() < 0.5:
        return False
    if not codes[labelled].duplicated().any():
        return True
    layers = [x for x in unused if x is not counts and _levels(x) <= len(x) / 2]
    for count, series in enumerate(sorted(layers, key=columns.holds_numbers), start=1):
        codes[len(codes.columns)] = series.astype(str).factorize()[0]
        cells = codes[labelled]
        if not cells.duplicated().any():
            # A table has little beside its factors and counts, and lists nearly all its cells.
            is_bare = len(unused) - count <= 2 and _levels(counts) > len(counts) / 4
            is_full = math.prod(cells.nunique().tolist()) <= 1.25 * len(cells)
            return _is_named(counts) or (is_bare and is_full)
    return False
