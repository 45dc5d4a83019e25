"""Single columns as users save them, read as numbers or as group labels."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bih_pymc.errors import DataError, listing, suggestion
from bih_pymc.hypotheses.expressions import Array
from bih_pymc.hypotheses.limits import LARGEST
from bih_pymc.hypotheses.names import Axis, as_number, canonical

type Mask = NDArray[np.bool_]
type Names = str | Sequence[str] | None
"""An argument that names some columns."""

_PLACEHOLDERS = {".", "..", "?", "-", "--", "na", "n/a", "n.a.", "nan", "null", "#n/a", "<na>"}
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\s\x00-\x1f\xad\u200b-\u200f\ufeff]")
_NUMBER_LIKE = re.compile(r"[-+\N{MINUS SIGN}$€£]? ?[\d.,'\s]*\d[.,]?(?:[eE][-+]?\d+)? ?[%$€£]?")


@dataclass(frozen=True)
class Numeric:
    """A column of numbers."""

    name: str
    values: Array
    sources: frozenset[str] = frozenset()
    """The user's columns from which it is computed."""

    def __mul__(self, other: "Numeric") -> "Numeric":
        name = f"{self.name}:{other.name}"
        return Numeric(name, self.values * other.values, self.sources | other.sources)


@dataclass(frozen=True)
class Factor:
    """A column of labels, as places on an axis; -1 marks a missing label."""

    name: str
    codes: NDArray[np.signedinteger]
    axis: Axis

    def __len__(self) -> int:
        return len(self.axis.labels)

    def within(self, kept: Mask) -> "Factor":
        """Keep some labelled rows, and mark the labels that none of them has as absent."""
        codes = self.codes[kept]
        used = np.bincount(codes, minlength=len(self)) > 0
        labels = np.array(self.axis.labels, dtype=object)
        axis = replace(self.axis, labels=tuple(labels[used]), absent=tuple(labels[~used]))
        return Factor(self.name, (used.cumsum() - 1).astype(codes.dtype)[codes], axis)


def require_frame(data: object, name: str = "data") -> None:
    """Refuse anything but a pandas frame with rows."""
    if not isinstance(data, pd.DataFrame):
        raise DataError(f"{name} must be a pandas DataFrame, not {type(data).__name__}.")
    if data.empty:
        raise DataError(f"{name} has no rows.")


def column(data: pd.DataFrame, name: str) -> pd.Series:
    """Return the one column with a name."""
    names = [canonical(str(own)) for own in data.columns]
    places = [k for k, own in enumerate(names) if own == canonical(str(name))]
    places = places or [k for k, own in enumerate(names) if own.strip() == canonical(str(name))]
    if len(places) > 1:
        raise DataError(f"The data have {len(places)} columns named {name!r}. Keep one.")
    if places:
        return data.iloc[:, places[0]].rename(name)
    hint = suggestion(str(name), names)
    if name in data.index.names:
        hint = "It is the index; call data.reset_index() first."
    for separator in ";\t,|":
        if any(separator in own and str(name) in own for own in names):
            hint = f"Its name is inside another. Was the file read without sep={separator!r}?"
    raise DataError(f"The data have no column {name!r}. {hint}")


def names_in(names: str | Iterable[str] | None, argument: str) -> list[str]:
    """Return the distinct column names that an argument gives."""
    found = [] if names is None else [names] if isinstance(names, str | int) else list(names)
    if len(set(found)) < len(found):
        raise DataError(f"{argument} names a column twice: {listing(found)}.")
    return found


def read_counts(data: pd.DataFrame, name: str | None) -> NDArray[np.int64]:
    """Return the number of people in each row; a row that is wholly blank has none."""
    if name is None:
        return np.ones(len(data), dtype=np.int64)
    counts = np.where(data.isna().all(axis=1), 0, read_numbers(column(data, name)))
    for k in np.flatnonzero(~((counts >= 0) & (counts % 1 == 0) & (counts < 2**53))):
        row = data.index.tolist()[k]
        raise DataError(
            f"{name!r} must hold whole counts, 0 or more, but row {row!r} has {counts[k]:g}."
        )
    if not counts.any():
        raise DataError(f"All counts in {name!r} are 0.")
    return counts.astype(np.int64)


def is_missing(series: pd.Series) -> Mask:
    """Mark the entries that are missing or blank."""
    if pd.api.types.is_numeric_dtype(series):
        # A nullable column can hold NaN beside its own marker.
        return np.asarray(series.isna() | (series != series).fillna(True), dtype=bool)
    codes, values = _distinct(series)
    return np.array([*(not _label(value) for value in values), True])[codes]


def is_boolean(series: pd.Series) -> bool:
    """Return whether a column holds only True and False."""
    return pd.api.types.infer_dtype(series) == "boolean"


def holds_numbers(series: pd.Series) -> bool:
    """Return whether a column is stored as numbers, whatever its dtype."""
    kinds = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "complex")
    return pd.api.types.infer_dtype(series) in kinds


def looks_numeric(series: pd.Series) -> bool:
    """Return whether a column that is not categorical spells mostly numbers."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        return False
    labels = [label for label in map(_label, _distinct(series)[1]) if label]
    return 2 * sum(bool(_NUMBER_LIKE.fullmatch(label)) for label in labels) > len(labels)


def read_numbers(series: pd.Series) -> Array:
    """Return a copy of a column as finite numbers, with NaN where it is missing."""
    if pd.api.types.is_numeric_dtype(series) and not pd.api.types.is_complex_dtype(series):
        numbers = series.to_numpy(dtype=float, na_value=np.nan, copy=True)
    else:
        codes, values = _distinct(series)
        numbers = np.array([*(_number(series.name, value) for value in values), np.nan])[codes]
    if (huge := np.abs(numbers) > LARGEST).any():
        value, row = numbers[huge][0], series.index[huge].tolist()[0]
        kind = "an infinite value" if np.isinf(value) else f"a value past the limit of {LARGEST:g}"
        raise DataError(f"{series.name!r} has {kind}, in row {row!r}.")
    return numbers


def read_factor(series: pd.Series) -> Factor:
    """Return a column as group labels: in a categorical's own order, or else sorted."""
    name = str(series.name)
    codes, values = _distinct(series)
    labels = [_label(value) for value in values]
    used = np.unique(codes[codes >= 0])
    _refuse_variants(name, [values[k] for k in used if labels[k]])
    distinct = [label for label in dict.fromkeys(labels) if label]
    numeric = all(as_number(label) is not None for label in distinct)
    ordered = isinstance(series.dtype, pd.CategoricalDtype) and bool(series.dtype.ordered)
    if numeric and not ordered:
        distinct.sort(key=float)
    elif not isinstance(series.dtype, pd.CategoricalDtype):
        _refuse_placeholders(name, distinct)
        distinct.sort()
    axis = Axis(tuple(distinct), ordered or numeric or distinct == ["False", "True"])
    places = [*(axis.places.get(label, -1) for label in labels), -1]
    return Factor(name, np.array(places, dtype=np.min_scalar_type(-len(places)))[codes], axis)


def complete_rows(
    columns: Sequence[pd.Series], factors: Sequence[Factor], people: NDArray[np.int64] | None = None
) -> tuple[Mask, list[str]]:
    """Mark the rows with a value in every column, and describe the others by group."""
    gaps = {series.name: is_missing(series) for series in columns}
    dropped = np.logical_or.reduce(list(gaps.values()))
    if not dropped.any():
        return ~dropped, []
    where = _tally((repr(name), int(gap.sum())) for name, gap in gaps.items() if gap.any())
    if dropped.all():
        raise DataError(f"No row is complete. Values are missing in {where}.")
    note = f"Dropped {dropped.sum():,} of {len(dropped):,} rows with missing values in {where}."
    if people is not None and (people != 1).any():
        note += f" They held {people[dropped].sum():,} people."
    for factor in factors:
        counts = Counter(factor.codes[dropped].tolist())
        labels = [*factor.axis.labels, "no label"]
        places = sorted(counts, key=lambda place: place % len(labels))
        note += f" By {factor.name}: {_tally((labels[k], counts[k]) for k in places)}."
    return ~dropped, [note]


def _tally(counts: Iterable[tuple[str, int]], most: int = 30) -> str:
    parts = [f"{name} ({count:,})" for name, count in counts]
    return ", ".join(parts[:most]) + (f" and {len(parts) - most} more" if len(parts) > most else "")


def _distinct(series: pd.Series) -> tuple[NDArray[np.integer], list[object]]:
    if isinstance(series.dtype, pd.CategoricalDtype):
        return series.cat.codes.to_numpy(), list(series.cat.categories)
    try:
        codes, values = series.factorize()
    except TypeError:
        raise DataError(f"{series.name!r} must hold one value in each row.") from None
    return codes, list(np.asarray(values) if values.dtype == np.float32 else values)


def _label(value: object) -> str:
    """Spell a value as a label: 2.0 is 2, as SPSS files need, and NaN is blank."""
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else str(int(value) if value.is_integer() else value)
    if isinstance(value, bytes):
        value = value.decode()
    return canonical(str(value)).strip()


def _number(name: object, value: object) -> float:
    if isinstance(value, Real | np.bool_):
        return float(value)
    text = _label(value)
    number = as_number(text.removeprefix("+")) if text else np.nan
    if number is not None:
        return number
    hint = "Replace it by a number, or by NaN if it is missing."
    if re.fullmatch(r"-?[\d.]+(,\d+)+(\.\d+)?", text):
        hint = "Read the file with decimal=',' or thousands=',', whichever the comma is."
    raise DataError(f"{name!r} must hold numbers, but it holds {value!r}. {hint}")


def _refuse_variants(name: str, values: list[object]) -> None:
    spellings: dict[str | float, set[str]] = {}
    for value in values:
        label = _label(value)
        number = as_number(label)
        key = _INVISIBLE.sub("", label.casefold()) if number is None else number
        spellings.setdefault(key, set()).add(canonical(value) if isinstance(value, str) else label)
    for variants in spellings.values():
        if len(variants) > 1:
            raise DataError(
                f"{name!r} has the labels {listing(sorted(variants))}, which differ only in case, "
                "spaces or spelling. Spell one group one way, or give two groups distinct names."
            )


def _refuse_placeholders(name: str, labels: list[str]) -> None:
    for label in labels:
        if label.casefold() in _PLACEHOLDERS and not (label == "-" and "+" in labels):
            raise DataError(
                f"{name!r} has the label {label!r}, which may mark a missing value. If so, replace "
                "it by NaN. If it is a group, make the column categorical."
            )
