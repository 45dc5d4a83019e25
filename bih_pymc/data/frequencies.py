"""Frequency tables that are about to be read as if each row were one person.

In a table every row is another cell: another combination of the model's columns, and perhaps of
further factors, the layers. People are not like that. Of those with the same predictors, some have
the same outcome too. So a frame is taken for a table if its rows are distinct cells where people's
would not be, and a column that the model leaves out may hold the counts.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bih_pymc.data import columns, words
from bih_pymc.data.cells import Codes, codes_of, crossed, numbers_rows, size, unused_columns
from bih_pymc.data.columns import AsIs, Factor, way_out
from bih_pymc.errors import DataError

_MOST_ROWS, _MOST_UNUSED = 20_000, 10
"""A larger frame is searched only for counts that have a telling name."""
_FULL = 0.75
"""The share of its cells that a table lists, if the empty ones are left out: three of two by two."""
_TOP_RATING = 12
"""Larger numbers that are crossed with all else are doses, years or visits, rather than ratings."""
_TIES_IF_NAMED, _TIES = 4.0, 7.0
"""If people would make so many pairs of equal rows, they make none with a chance of 2% and 0.1%."""


@dataclass(frozen=True)
class _Cells:
    """The columns that tell the rows apart: those of the model, and then any layers."""

    keys: list[Codes]
    spare: int
    """The number of other columns, besides the counts and any row numbers."""

    @classmethod
    def of(cls, keys: list[Codes], others: list[pd.Series]) -> "_Cells | None":
        """Add layers, labels first, until the rows are distinct; None if they never are."""
        keys, cells = list(keys), crossed(*keys)
        others = [each for each in others if not numbers_rows(each)]
        spare = len(others)
        for series in sorted(others, key=columns.holds_numbers):
            if size(cells) == len(cells):
                break
            codes = codes_of(series)
            if size(codes) <= len(codes) / 2 and size(finer := crossed(cells, codes)) > size(cells):
                keys, cells, spare = [*keys, codes], finer, spare - 1
        return cls(keys, spare) if size(cells) == len(cells) else None

    @property
    def filled(self) -> float:
        """The share of all combinations that have a row."""
        return len(self.keys[0]) / math.prod(map(size, self.keys))

    @property
    def is_bare(self) -> bool:
        """Whether there is as little beside the factors and counts as a table has: a percentage."""
        return self.spare <= 1

    def is_unlike_people(self, outcome: int, ties: float) -> bool:
        """Return whether the rows fill the table, or lack so many `ties` that people would have."""
        if self.filled < _FULL:
            return self._missing_ties(outcome) >= ties
        # A handful of people may fill most of a table by chance.
        is_simple = len(self.keys) == 2 and size(self.keys[outcome]) == 2
        return self.filled == 1 or is_simple or self._missing_ties(outcome) >= ties / 2

    def _missing_ties(self, outcome: int) -> float:
        """Return the pairs of equal rows to expect, if the outcome were a person's and unrelated."""
        count, others = len(self.keys[0]), [x for k, x in enumerate(self.keys) if k != outcome]
        alike = _pairs(crossed(np.zeros(count, dtype=np.intp), *others))
        return alike * _pairs(self.keys[outcome]) / max(math.comb(count, 2), 1)


def _pairs(codes: Codes) -> float:
    sizes = np.bincount(codes)
    return float(sizes @ (sizes - 1) / 2)


def require_no_counts(data: pd.DataFrame, factors: Sequence[Factor], meant: AsIs) -> list[str]:
    """Refuse a contingency table without `count=`, if its rows look like cells with their counts."""
    unused = unused_columns(data, [factor.name for factor in factors])
    if any(factor.name in meant for factor in factors):
        return []
    labelled = np.logical_and.reduce([factor.codes >= 0 for factor in factors])
    keys = [pd.factorize(factor.codes[labelled])[0] for factor in factors]
    is_one_each = len(data) == math.prod(map(len, factors))
    notes = []
    for series in _likeliest_first(unused):
        if series.name in meant:
            return []
        is_searched = labelled.mean() >= 0.5 and len(data) <= _MOST_ROWS
        # A table with exactly one person in each cell says nothing, so any weight is suspect there.
        if is_searched and _may_count(series, may_be_fractions=is_one_each):
            cells = _Cells.of(keys, [each[labelled] for each in unused if each is not series])
            if cells and _is_contingency_table(series, cells, len(keys)):
                raise _refusal(series, f"pass count={series.name!r}, with whole numbers")
        if _is_named(series.name):
            notes.append(
                f"Each row counts as one person. If {series.name!r} holds counts, pass "
                f"count={series.name!r}."
            )
    return notes[:1]


def _is_contingency_table(counts: pd.Series, cells: _Cells, factors: int) -> bool:
    if len(cells.keys) == factors:
        return True
    if _is_named(counts.name):
        return cells.is_bare or any(
            cells.is_unlike_people(k, _TIES_IF_NAMED) for k in range(factors)
        )
    return cells.is_bare and cells.filled >= _FULL and size(codes_of(counts)) > len(counts) / 4


def require_no_frequencies(
    data: pd.DataFrame, used: Sequence[pd.Series], outcomes: int, meant: AsIs
) -> None:
    """Refuse a frequency table in a builder of rows. The first so many of `used` are outcomes."""
    is_small = len(data) <= _MOST_ROWS and data.shape[1] <= len(used) + _MOST_UNUSED
    if not (is_small or any(map(_is_named, data.columns))):
        return
    unused = unused_columns(data, [each.name for each in used])
    candidates = [each for each in unused if is_small or _is_named(each.name)]
    keys = [codes_of(each) for each in used] if candidates else []
    discrete = [k for k, codes in enumerate(keys[:outcomes]) if _is_discrete(used[k], codes)]
    for series in _likeliest_first(candidates):
        is_possible = bool(discrete) or series.name in words.FREQUENCY
        if not (is_possible and _may_count(series, may_be_fractions=_is_named(series.name))):
            continue
        cells = _Cells.of(keys, [each for each in unused if each is not series])
        if cells is None and len(unused) > 2 and series.name not in words.FREQUENCY:
            continue  # A table that has lost its layers keeps at most a percentage beside its counts.
        if _is_named(series.name):
            is_table = _is_table_with_name(series, used, keys, cells, discrete)
        else:
            rated = [k for k in discrete if _is_rating(used[k])]
            is_table = cells is not None and _is_table_without_name(series, cells, rated)
        if is_table and series.name in meant:
            return
        if is_table:
            raise _refusal(
                series,
                f"pass count={series.name!r} to anova, regression or multilevel, or give each "
                "person a row with "
                f"data.loc[data.index.repeat(data[{series.name!r}])]",
            )


def _is_table_with_name(
    counts: pd.Series,
    used: Sequence[pd.Series],
    keys: list[Codes],
    cells: _Cells | None,
    discrete: list[int],
) -> bool:
    """Judge a frame in which a column is called `n`, `count` or `Freq`, as a measurement may be too."""
    if cells is None:
        # A table whose layers were dropped still has each outcome equally often in each group.
        sizes = np.bincount(crossed(*keys))
        is_balanced = len(sizes) == math.prod(map(size, keys)) and sizes.min() == sizes.max()
        return bool(is_balanced and size(codes_of(counts)) > len(sizes))
    has_only_labels = len(cells.keys) == len(keys) and not any(map(columns.holds_numbers, used))
    # Where most cells hold one person, as `value_counts` leaves them, ties are too few to be missed.
    is_tally = counts.isin([1]).mean() > 0.3 and all(size(key) <= _FULL * len(key) for key in keys)
    is_alone = not cells.spare and _may_count(counts) and not counts.isin([0]).any()
    if has_only_labels or (is_alone and (counts.name in words.FREQUENCY or is_tally)):
        return True
    is_full = len(cells.keys) == len(keys) and cells.filled >= _FULL
    return any(is_full or cells.is_unlike_people(k, _TIES_IF_NAMED) for k in discrete)


def _is_table_without_name(counts: pd.Series, cells: _Cells, discrete: list[int]) -> bool:
    """Judge a frame by its structure alone."""
    codes = codes_of(counts)
    if size(codes) < min(3, len(codes) / 2):
        return False  # Many rows with two values are the levels of a factor.
    # What one factor fixes is a property of its levels, such as a dose.
    factors = cells.keys if len(cells.keys) > 1 else []
    if not (discrete and cells.is_bare) or any(
        size(crossed(key, codes)) == size(key) for key in factors
    ):
        return False
    return any(cells.is_unlike_people(k, _TIES) for k in discrete)


def _is_discrete(series: pd.Series, codes: Codes) -> bool:
    """Return whether a column holds labels, values that repeat, or the steps of a scale in order."""
    if not columns.holds_numbers(series) or size(codes) <= 2 / 3 * len(codes):
        return size(codes) > 1
    steps = np.diff(columns.read_numbers(series))
    return len(steps) > 0 and bool(np.isclose(steps, steps[0]).mean() >= _FULL)


def _is_rating(series: pd.Series) -> bool:
    """Return whether a column holds labels, or the small whole numbers of a rating or a count."""
    if not columns.holds_numbers(series):
        return True
    values = np.nan_to_num(columns.read_numbers(series))
    return bool(np.abs(values).max() <= _TOP_RATING and not (values % 1).any())


def _likeliest_first(unused: list[pd.Series]) -> list[pd.Series]:
    """Put the columns with a telling name first, and the others from the last."""
    return sorted(unused, key=lambda series: _is_named(series.name))[::-1]


def _is_named(name: object) -> bool:
    return name in words.COUNT or name in words.FREQUENCY


def _may_count(series: pd.Series, may_be_fractions: bool = False) -> bool:
    """Return whether a column holds counts or shares, and does not just number the rows."""
    if series.name in words.OF_PERSON:
        return False
    if series.dtype.kind in "iuf":
        values = series.dropna().to_numpy(dtype=float)
    elif columns.holds_numbers(series) or pd.api.types.is_string_dtype(series):
        text = series.dropna().astype(str).str.replace(r"[,\s%]", "", regex=True)
        values = pd.to_numeric(text, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    else:
        return False
    if len(values) < 2 or not ((values >= 0) & np.isfinite(values)).all():
        return False
    if (values % 1).any():
        are_shares = any(math.isclose(values.sum(), whole, rel_tol=0.01) for whole in (1, 100))
        return may_be_fractions or are_shares
    is_numbering = bool((np.diff(values) == 1).all()) and not _is_named(series.name)
    return values.max() > 1 and not is_numbering


def _refusal(counts: pd.Series, remedy: str) -> DataError:
    return DataError(
        f"Each of the {len(counts):,} rows is another cell of a table, and {counts.name!r} may hold "
        f"their counts. If so, {remedy}. {way_out(counts.name, 'each row is one person')}"
    )
