"""Rows of totals in a table that has one row a cell, found by arithmetic and by name."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bih_pymc.data import columns, words
from bih_pymc.data.columns import AsIs, Mask, way_out
from bih_pymc.errors import DataError
from bih_pymc.hypotheses import Array

type Confirmation = Callable[[int, NDArray[np.intp]], bool]
"""Whether the other figures of a row are those of some rows together."""

_UNLIKELY, _DECISIVE = 60.0, 1e4
"""Odds against a sum that holds by chance, taken as the product of the totals."""


def last_digit(values: Array) -> float:
    """Return the unit to which some numbers were rounded."""
    known = values[np.isfinite(values)]
    digits = (k for k in range(10) if np.allclose(known, known.round(k), rtol=1e-13, atol=0))
    return 10.0 ** -next(digits, 10)


def without_rows(data: pd.DataFrame, dropped: Mask) -> pd.DataFrame:
    """Return a frame without some rows, and without the categories that only they had."""
    if not dropped.any():
        return data
    rest = data[~dropped]
    for k, (_, whole) in enumerate(data.items()):
        series = columns.decoded(whole)
        if isinstance(series.dtype, pd.CategoricalDtype):
            gone = set(series[dropped].dropna()) - set(series[~dropped])
            rest.isetitem(k, series[~dropped].cat.remove_categories(list(gone)).array)
    return rest


@dataclass(frozen=True)
class _Margin:
    """The rows with one label, and how their counts compare with those of the rows beside them."""

    column: object
    label: str
    rivals: list[str]
    rows: NDArray[np.intp]
    parts: list[NDArray[np.intp]]
    """For each of the rows, those of which it may be the total."""
    counts: Array
    sums: Array
    is_everywhere: bool
    """Whether the label occurs with every combination of the other columns' labels."""

    @property
    def adds_up(self) -> bool:
        """Whether each count is the sum of the others, and not simply a copy of one."""
        return bool((self.counts == self.sums).all() and max(map(len, self.parts)) > 1)

    @property
    def is_named(self) -> bool:
        """Whether the label means a total, and not a degree as in `none, some, all`."""
        is_degree = any(label in words.DEGREE for label in self.rivals)
        return self.label in words.TOTAL and (
            not is_degree or (self.adds_up and len(self.rows) > 1)
        )

    @property
    def is_in_series(self) -> bool:
        """Whether the label is built like the others, as `c` is beside `a` and `b`."""
        labels = [self.label, *self.rivals]
        shapes = {re.sub(r"\d+|\b\w\b|(?<=[a-z_])[A-Z]$", "#", label) for label in labels}
        return len(shapes) == 1 or len({label.casefold() for label in labels}) == 1

    @property
    def odds(self) -> float:
        """The odds against a coincidence."""
        return float(np.exp(min(np.log(np.maximum(self.counts, 1)).sum(), 50)))


def find_totals(
    labels: Sequence[pd.Series],
    counts: Array,
    unit: str,
    meant: AsIs,
    confirms: Confirmation | None = None,
) -> tuple[Mask, list[str]]:
    """Mark the rows that are named as totals and add up; refuse those that do one or the other."""
    found, notes = np.zeros(len(counts), dtype=bool), []
    coded = [columns.distinct(series) for series in labels]
    while True:
        margins = [
            margin
            for k, series in enumerate(labels)
            if series.name not in meant
            for margin in _margins(series.name, coded, k, counts, np.flatnonzero(~found))
        ]
        total = next((each for each in margins if each.is_named and each.adds_up), None)
        if total is None:
            break
        found[total.rows] = True
        notes.append(
            f"Left out {total.label!r} in {total.column}, which is the total of the others."
        )
    for margin in margins:
        notes += _require_no_total(margin, unit, len(counts), confirms)
    return found, notes


def _require_no_total(
    margin: _Margin, unit: str, length: int, confirms: Confirmation | None
) -> list[str]:
    """Refuse a margin that is likely a total, and describe one that may be."""
    fact = f"In {margin.column!r}, the {unit} of {margin.label!r} is"
    remedy = f"If it is a total, drop its rows. {way_out(margin.column, 'it is a group')}"
    if margin.is_named and len(margin.rivals) > 1 and (margin.counts >= margin.sums).all():
        raise DataError(f"{fact} at least that of all other labels together. {remedy}")
    if not (margin.adds_up and margin.is_everywhere):
        return []
    fact += " the sum of the others."
    if confirms:
        is_doubtful = all(map(confirms, margin.rows.tolist(), margin.parts))
        is_likely = is_doubtful and not margin.is_in_series
    else:
        is_doubtful = margin.odds >= _UNLIKELY or not margin.is_in_series
        is_at_end = margin.rows[0] == length - 1
        if np.count_nonzero(margin.counts) > 1:
            is_likely = margin.odds >= (_DECISIVE if margin.is_in_series else _UNLIKELY)
        else:
            is_likely = is_at_end and margin.odds >= _UNLIKELY and not margin.is_in_series
    if is_likely:
        raise DataError(f"{fact} {remedy}")
    return [f"{fact} It is taken as a group. {remedy}"] if is_doubtful else []


def _margins(
    name: object,
    coded: list[tuple[NDArray[np.integer], list[object]]],
    k: int,
    counts: Array,
    rows: NDArray[np.intp],
) -> Iterator[_Margin]:
    """Yield the labels of one column whose counts are those of all other labels together.

    The counts of a label that is named as a total may be larger.
    """
    rows = rows[(counts[rows] > 0) & (coded[k][0][rows] >= 0)]
    codes, spelled = coded[k][0][rows], [columns.label_of(value) for value in coded[k][1]]
    others = [each[rows] for j, (each, _) in enumerate(coded) if j != k]
    whole, sizes = np.zeros(len(rows), dtype=np.intp), counts[rows]
    slicings = [whole]
    if others and len(rows):
        slicings.insert(0, np.unique(np.column_stack(others), axis=0, return_inverse=True)[1])
    for slices in slicings:
        rest = np.bincount(slices, sizes)[slices] - sizes
        reaching = np.setdiff1d(codes[(sizes >= rest) & (rest > 0)], codes[sizes < rest])
        members = pd.Series(slices).groupby(slices).indices
        for code in reaching.tolist():
            places = np.flatnonzero((codes == code) & (rest > 0))
            if spelled[code] not in words.TOTAL and (sizes[places] != rest[places]).any():
                continue
            beside = [np.setdiff1d(members[slices[place]], place) for place in places]
            yield _Margin(
                name,
                spelled[code],
                [spelled[j] for j in np.unique(codes) if j != code],
                rows[places],
                [rows[each] for each in beside],
                sizes[places],
                rest[places],
                is_everywhere=len(places) == len(np.unique(slices[rest > 0])),
            )
