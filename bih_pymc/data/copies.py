"""Files that hold each observation several times: stacked copies, and stacked imputations.

Equal rows alone show nothing, since people with a few discrete columns are often alike. These
patterns do. They are sought in all columns, also in those that the model leaves out.

1. A column is named as the number of an imputation, and cuts the rows into sets of about one size.
2. The frame repeats its first rows in their order, or nearly all distinct rows occur equally often.
3. The frame falls into blocks that agree row by row, apart from some values that were imputed.
"""

import math
from collections.abc import Sequence
from itertools import islice

import numpy as np
import pandas as pd

from bih_pymc.data import columns, words
from bih_pymc.data.cells import Codes, codes_of, crossed, numbers_rows, size
from bih_pymc.data.columns import AsIs, way_out
from bih_pymc.errors import DataError

_MOST_COPIES = 100
"""Few analyses have more imputations."""
_COMPARED = 200
"""So many rows are enough to tell a share that agrees from one that does not."""
_FEWEST_IN_ORDER, _FEWEST_IN_ANY_ORDER, _LONG_PATTERN = 5, 10, 20
"""Fewer distinct rows, in a shorter pattern, may be a design that was typed by repetition."""
_MEASURED = 8
"""Two sets of people do not agree by chance in a column with so many values."""
_RECURRING = 0.3
"""The least share of a column that recurs in another set. The rest may have been imputed."""
_MOST_DISTINCT = 0.6
"""In two copies half of the rows are distinct, or a few more if some were deleted afterwards."""
_POOL = "Build a model from each imputed data set, and pass the list of models to bih.pool."


def require_no_copies(data: pd.DataFrame, used: Sequence[pd.Series], meant: AsIs) -> None:
    """Refuse a frame whose observations occur several times. The first of `used` is an outcome."""
    outcome, taken = used[0], columns.meant_as_is([str(each.name) for each in used], data.columns)
    for place, name in enumerate(data.columns):
        is_named = name in words.IMPUTATION and name not in taken
        if is_named and _numbers_imputations(series := data.iloc[:, place], outcome):
            if name in meant:
                return
            raise DataError(
                f"{name!r} seems to number {series.nunique():,} imputations of the same people, who "
                f"would each count that often. {_POOL} {way_out(name, 'its sets are other people')}"
            )
    if not _recurs(outcome):
        return
    otherwise = way_out(outcome.name, "each row is another observation")
    if (copies := _copies(data, used, taken)) > 1:
        raise DataError(
            f"The {len(data):,} rows hold the same data {copies} times, as when a file is stacked on "
            f"itself or a merge repeats its rows. Keep one copy. {otherwise}"
        )
    if (copies := _imputations(data, outcome, taken)) > 1:
        raise DataError(
            f"The {len(data):,} rows are {copies} sets that agree in most of their values, as stacked "
            f"imputations of the same people do. {_POOL} {otherwise}"
        )


def _numbers_imputations(series: pd.Series, outcome: pd.Series) -> bool:
    """Return whether the last two values of a column mark like sets, which share their outcomes."""
    codes = codes_of(series)
    if size(codes) < 2 or not all(map(columns.spells_number, series.drop_duplicates().map(str))):
        return False
    last, before = (outcome[codes == size(codes) - k] for k in (1, 2))
    # A filter on an imputed column makes the sets unequal. But few values recur in any two sets.
    slack = len(last) / 10 if size(codes_of(last)) >= _MEASURED else 0
    return abs(len(last) - len(before)) <= slack and last.isin(before).mean() > _RECURRING


def _recurs(series: pd.Series) -> bool:
    """Return whether many of a column's first values occur again. It spares most frames the search."""
    count = min(_COMPARED, len(series) // 2)
    if series.dtype.kind == "f":  # pandas cannot look up half precision.
        series = pd.Series(series.to_numpy(dtype=float, na_value=np.nan))
    is_alike = series.isin(series.iloc[:count]).to_numpy(dtype=bool, copy=True)
    is_alike[:count] = True
    codes = codes_of(series[is_alike])
    return count > 1 and bool((np.bincount(codes)[codes[:count]] > 1).mean() > _RECURRING)


def _copies(data: pd.DataFrame, used: Sequence[pd.Series], taken: AsIs) -> int:
    """Return how many exact copies of its data a frame holds; 1 unless there is clear evidence."""
    # A measurement or two that do not recur settle it, and spare a long frame the rest.
    fractions = islice((series for _, series in data.items() if series.dtype.kind == "f"), 2)
    if any(not _recurs(series) and not numbers_rows(series) for series in fractions):
        return 1
    keys = [codes_of(each) for each in used]
    rows, balanced, most = crossed(*keys), [], _MOST_DISTINCT * len(data)
    for name, series in data.items():
        if size(rows) > most:
            return 1
        if name in taken or numbers_rows(series):
            continue
        codes = codes_of(series)
        if size(codes) <= _MOST_COPIES and not np.ptp(np.bincount(codes)):
            balanced.append(codes)
        else:
            keys.append(codes)
            rows = crossed(rows, codes)
    # One column whose values are equally frequent may name the file from which each copy came.
    has_source = False
    for codes in sorted(balanced, key=size, reverse=True):
        finer = crossed(rows, codes)
        if not has_source and size(finer) == size(rows) * size(codes) > most:
            has_source = True
        else:
            keys.append(codes)
            rows = finer
    return max(_copies_in_order(rows), _copies_in_any_order(data, rows, keys))


def _copies_in_order(rows: Codes) -> int:
    """Return how often an irregular run of rows is repeated to make the whole."""
    count = len(rows)
    periods = (k for k in _divisors(count) if (rows[k : 2 * k] == rows[:k]).all())
    period = next((k for k in periods if (rows[k:] == rows[:-k]).all()), count)
    variety = period if period >= _LONG_PATTERN else size(rows)
    copies = count // period
    return copies if variety >= max(_FEWEST_IN_ORDER, 2 * copies) else 1


def _copies_in_any_order(data: pd.DataFrame, rows: Codes, keys: list[Codes]) -> int:
    """Return the number of times that most distinct rows occur, if the others occur a multiple of it."""
    times = np.bincount(rows)
    usual = int(np.bincount(times).argmax())
    # By chance, at most half of the rows' numbers are multiples of any number above 1.
    is_regular = (times % usual == 0).mean() >= 0.9 and len(times) >= _FEWEST_IN_ANY_ORDER
    # A table that was typed with round counts fills its cells, which measurements do not.
    is_sparse = len(times) <= 0.75 * math.prod(map(size, keys))
    if not (is_regular and is_sparse and 2 * usual <= len(times)):
        return 1
    # The rows of a frequency table are rightly repeated by their counts.
    numbers = (series for _, series in data.items() if series.dtype.kind in "iuf")
    is_expanded = size(codes_of(pd.Series(times))) > 1 and any(
        np.array_equal(series.to_numpy(float, na_value=np.nan), times[rows]) for series in numbers
    )
    return 1 if is_expanded else usual


def _imputations(data: pd.DataFrame, outcome: pd.Series, taken: AsIs) -> int:
    """Return the number of blocks that are imputations of one data set; 1 if there are none."""
    for length in _divisors(len(data)):
        if length < _MEASURED or len(data) > _MOST_COPIES * length:
            continue
        first = np.arange(min(length, _COMPARED))
        places = np.concatenate([first, first + length])
        share, values = _agreement(outcome.iloc[places])
        # Of two values, half agree by chance.
        if share < max(0.5, 1.4 / max(values, 2)):
            continue
        # Visits of the same people also agree in their ids and ages, but in no measurement that varies.
        is_imputed, is_changed = values >= _MEASURED, False
        for name, series in data.iloc[places].items():
            share, values = _agreement(series)
            if share == 0 and name not in taken and _is_position(series.iloc[: len(first)]):
                continue
            if share < 0.5:
                break
            is_changed |= share < 1
            is_imputed |= share < 1 and values >= _MEASURED
        else:
            if is_imputed and is_changed:
                return len(data) // length
    return 1


def _agreement(both: pd.Series) -> tuple[float, int]:
    """Return the share of places at which two halves agree, and the number of values they agree on."""
    first, second = np.split(codes_of(both), 2)
    return float((first == second).mean()), len(np.unique(first[first == second]))


def _is_position(series: pd.Series) -> bool:
    """Return whether a block's column only says which block, or which row, it is."""
    return size(codes_of(series)) == 1 or numbers_rows(series)


def _divisors(count: int) -> list[int]:
    """Return the lengths of the blocks into which so many rows can be cut, from the shortest."""
    small = [k for k in range(1, math.isqrt(count) + 1) if count % k == 0]
    return sorted({*small, *(count // k for k in small)} - {count})
