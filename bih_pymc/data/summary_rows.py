"""Rows of sums or means among rows of people, as a spreadsheet has them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bih_pymc.data import columns, words
from bih_pymc.data.columns import AsIs, Mask, way_out
from bih_pymc.data.totals import last_digit, without_rows
from bih_pymc.errors import DataError, listing
from bih_pymc.hypotheses import Array

_AT_END, _MOST_CANDIDATES = 4, 50
"""A sheet ends with up to 4 rows of statistics. More than 50 lone labels in a column are ids."""
_MOST_SEARCHED = 20_000
"""In a longer frame, only the rows at its ends are looked at."""
_CHANCE = 1e-4
"""A row without a name is taken for a summary if a person would match as well less often than this."""


@dataclass(frozen=True, eq=False)
class _Match:
    """A row that holds the sum or the mean of others."""

    place: int
    kind: str
    namesakes: NDArray[np.intp]
    """The rows that share its word for a total or a mean, if it has one."""
    is_close: bool
    """Whether the arithmetic confirms a word for a total or a mean."""
    is_decisive: bool
    """Whether the arithmetic shows a summary, whatever the row is called."""


def without_summary_rows(
    data: pd.DataFrame, outcomes: Sequence[str], used: Sequence[str], meant: AsIs
) -> tuple[pd.DataFrame, list[str]]:
    """Drop the rows that are named as sums or means of others and are so; refuse unnamed ones."""
    series = [columns.column(data, name) for name in dict.fromkeys(used)]
    scores = [each for each in series if each.name in outcomes and columns.holds_numbers(each)]
    if not scores or len(data) < 4 or any(each.name in meant for each in scores):
        return data, []
    others = [each for each in series if each.name not in outcomes]
    labels = [each for each in others if not columns.holds_numbers(each)]
    values = np.column_stack([columns.read_numbers(each) for each in scores])
    found, matches = np.zeros(len(data), dtype=bool), []
    for place in _candidates(data, labels):
        namesakes = _namesakes(data, place)
        if match := _match(values, place, found, labels, namesakes):
            found[place] = True
            if not any(columns.is_missing(each.iloc[[place]])[0] for each in series):
                matches.append(match)
    # A label such as `average` names summaries only if all its rows are such.
    named = [each for each in matches if each.namesakes.size and found[each.namesakes].all()]
    matches = [each for each in matches if each.is_decisive or each in named]
    if not matches:
        return data, []
    last, names = matches[-1], listing(each.name for each in scores)
    doubtful = [each for each in matches if each not in named or not each.is_close]
    # Rows below the last total may hold other statistics, which are not recognised.
    below = np.isfinite(values[last.place + 1 :]).any(axis=1) & ~found[last.place + 1 :]
    if doubtful or 0 < below.sum() < _AT_END:
        first = doubtful[0] if doubtful else last
        raise DataError(
            f"In {names}, {columns.row_name(data, first.place)} seems to hold the {first.kind} of "
            "other rows. Drop any rows of totals or other statistics. "
            + way_out(scores[0].name, "it is an observation")
        )
    dropped = np.isin(np.arange(len(data)), [each.place for each in matches])
    rows = "one row" if len(matches) == 1 else f"{len(matches):,} rows"
    kinds = " or ".join(dict.fromkeys(each.kind for each in matches))
    return without_rows(data, dropped), [f"Left out {rows} with the {kinds} of others in {names}."]


def _candidates(data: pd.DataFrame, labels: Sequence[pd.Series]) -> list[int]:
    """Return the rows at both ends, and those with a label of their own or a word for a total."""
    places = {0, *range(max(len(data) - _AT_END, 0), len(data))}
    if len(data) <= _MOST_SEARCHED:
        for series in labels:
            codes, values = columns.distinct(series)
            sizes = np.bincount(codes[codes >= 0], minlength=len(values))
            odd = [k for k, value in enumerate(values) if sizes[k] == 1 or _names_summary(value)]
            if len(rows := np.flatnonzero(np.isin(codes, odd))) <= _MOST_CANDIDATES:
                places.update(rows.tolist())
    return sorted(places)


def _names_summary(label: object) -> bool:
    return label in words.TOTAL or label in words.MEAN


def _namesakes(data: pd.DataFrame, place: int) -> NDArray[np.intp]:
    """Return the rows that share a row's word for a total or a mean; none if it has no such word."""
    row = data.iloc[place : place + 1]
    if _names_summary(row.index[0]):
        return np.flatnonzero(data.index == row.index[0])
    for k, cell in enumerate(row.to_numpy(dtype=object)[0]):
        if _names_summary(cell):
            return np.flatnonzero(data.iloc[:, k].isin([cell]))
    return np.empty(0, dtype=np.intp)


def _match(
    values: Array, place: int, found: Mask, labels: Sequence[pd.Series], namesakes: NDArray[np.intp]
) -> _Match | None:
    """Compare a row with the sum and the mean of the rows above it, or of all below the first."""
    row, start = values[place], int(np.flatnonzero(found[:place]).max(initial=-1)) + 1
    units = np.array([last_digit(row[k : k + 1]) for k in range(len(row))])
    spans = {(start, place), (0, place)} if place else {(1, len(values))}
    stale = None
    for first, last in sorted(spans):
        block = values[first:last]
        block = block[~found[first:last]] if found.any() else block
        sizes = np.isfinite(block).sum(axis=0)
        if sizes.min() < 2:
            continue
        sums = np.nansum(block, axis=0)
        for kind, expected in (("sum", sums), ("mean", sums / sizes)):
            if not (np.abs(row - expected) <= units / 2 + 1e-9 * np.abs(row)).all():
                continue
            reach = np.maximum(np.nanstd(block, axis=0), np.abs(row - sums / sizes))
            chance = float(np.prod(units / np.maximum(reach, units)))
            is_far = _is_beyond(row, block) and chance < 0.05
            is_decisive = is_far or _is_no_chance(chance, place, labels)
            if namesakes.size or is_decisive:
                return _Match(place, kind, namesakes, chance < 0.2, is_decisive)
        # A total is out of date once some of its rows have been dropped.
        if namesakes.size == 1 and _is_beyond(row, block):
            stale = _Match(place, "total", namesakes, is_close=False, is_decisive=False)
    return stale


def _is_beyond(row: Array, block: Array) -> bool:
    """Return whether a row is out of an observation's reach, as a sum of many like values is."""
    return len(block) > 4 and bool((np.abs(row) > 3.5 * np.nanmax(np.abs(block), axis=0)).all())


def _is_no_chance(chance: float, place: int, labels: Sequence[pd.Series]) -> bool:
    """Return whether a row without a name matches too well to be an observation."""
    if not labels:
        return chance < _CHANCE
    # A row in an ordinary group may have had a missing value replaced by the mean.
    is_alone = any(each.isin([each.iloc[place]]).sum() == 1 for each in labels)
    return is_alone and chance < 10 * _CHANCE
