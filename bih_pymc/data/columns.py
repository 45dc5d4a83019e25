"""Single columns as users save them, found by name and read as numbers."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from numbers import Real
from typing import cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bih_pymc.data.misreadings import why_missing, why_text
from bih_pymc.errors import DataError, listing, suggestion
from bih_pymc.hypotheses import Array, Axis
from bih_pymc.hypotheses.limits import LARGEST
from bih_pymc.hypotheses.names import as_number, canonical

type Mask = NDArray[np.bool_]
type Names = str | Sequence[str] | None
"""An argument that names some columns."""

_PERCENT = re.compile(r"\s*%$")
_NUMBER_LIKE = re.compile(r"[-+\N{MINUS SIGN}$€£]? ?[\d.,'\s]*\d[.,]?(?:[eE][-+]?\d+)? ?[%$€£]?")


@dataclass(frozen=True)
class Numeric:
    """A column of numbers."""

    name: str
    values: Array
    sources: frozenset[str] = frozenset()
    """The user's columns from which it is computed."""

    weights: Array | None = None
    """How many observations each row stands for, if that is not one."""
    parts: tuple["Numeric", ...] = ()
    """The columns that were multiplied, if this is an interaction."""

    def __mul__(self, other: "Numeric") -> "Numeric":
        name, sources = f"{self.name}:{other.name}", self.sources | other.sources
        parts = (*(self.parts or [self]), *(other.parts or [other]))
        return Numeric(name, self.values * other.values, sources, self.weights, parts)

    @property
    def count(self) -> int:
        """The number of observations."""
        return len(self.values) if self.weights is None else round(self.weights.sum())

    @property
    def mean(self) -> float:
        return float(np.average(self.values, weights=self.weights))

    @property
    def sd(self) -> float:
        mean_square = np.average((self.values - self.mean) ** 2, weights=self.weights)
        return float(np.sqrt(mean_square * self.count / (self.count - 1)))

    def taking(self, rows: NDArray[np.intp] | slice) -> "Numeric":
        """Return some of the rows."""
        weights = None if self.weights is None else self.weights[rows]
        return replace(
            self,
            values=self.values[rows],
            weights=weights,
            parts=tuple(x.taking(rows) for x in self.parts),
        )


@dataclass(frozen=True)
class Factor:
    """A column of labels, as places on an axis; -1 marks a missing label."""

    name: str
    codes: NDArray[np.signedinteger]
    axis: Axis
    notes: tuple[str, ...] = ()
    """What was done to the labels."""

    def __len__(self) -> int:
        return len(self.axis.labels)

    def within(self, kept: Mask | NDArray[np.intp] | slice) -> "Factor":
        """Keep some labelled rows, and mark the labels that none of them has as absent."""
        codes = self.codes[kept]
        used = np.bincount(codes, minlength=len(self)) > 0
        labels = np.array(self.axis.labels, dtype=object)
        axis = replace(self.axis, labels=tuple(labels[used]), absent=tuple(labels[~used]))
        return replace(self, codes=(used.cumsum() - 1).astype(codes.dtype)[codes], axis=axis)

    def set_to(self, place: int) -> "Factor":
        """Give every row one label."""
        return replace(self, codes=np.full_like(self.codes, place))

    def sizes(self, people: NDArray[np.int64] | None = None) -> NDArray[np.int64]:
        """Count the rows with each label, or the people in them."""
        shifted = self.codes.astype(np.intp) + 1
        return np.bincount(shifted, people, len(self) + 1)[1:].astype(np.int64)


class AsIs(frozenset[str]):
    """The columns that the user has declared to be meant as they are."""

    def __contains__(self, name: object) -> bool:
        return super().__contains__(_key(name))


def require_frame(data: object, name: str = "data") -> None:
    """Refuse anything but a pandas frame with rows."""
    if not isinstance(data, pd.DataFrame):
        hint = " Call its collect() first." if hasattr(data, "collect") else ""
        raise DataError(
            f"{name} must be a pandas DataFrame, a polars one or an Arrow table, not "
            f"{type(data).__name__}.{hint}"
        )
    if data.empty:
        raise DataError(f"{name} has no rows.")


def column(data: pd.DataFrame, name: str) -> pd.Series:
    """Return the one column with a name, or say why the frame may lack it."""
    exact, stripped = _places_by_name(*data.columns.tolist())
    wanted = canonical(str(name))
    places = exact.get(wanted) or stripped.get(wanted, [])
    if len(places) > 1:
        raise DataError(f"The data have {len(places)} columns named {name!r}. Keep one.")
    if places:
        return decoded(data.iloc[:, places[0]]).rename(name)
    raise DataError(f"The data have no column {name!r}. {why_missing(data, str(name))}")


@lru_cache(maxsize=4, typed=True)
def _places_by_name(*headers: object) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
    """Index some headers as they are, and without padding. A wide frame is searched many times."""
    exact: dict[str, list[int]] = {}
    stripped: dict[str, list[int]] = {}
    for place, header in enumerate(headers):
        exact.setdefault(canonical(str(header)), []).append(place)
        stripped.setdefault(_key(header), []).append(place)
    return exact, stripped


def decoded(series: pd.Series) -> pd.Series:
    """Return an Arrow dictionary as the categorical that it is, and any other column unchanged."""
    if not hasattr(getattr(series.dtype, "pyarrow_dtype", None), "ordered"):
        return series
    values = series.array.__arrow_array__().to_pandas().array
    return pd.Series(values, series.index, name=series.name)


def meant_as_is(as_is: Names, known: Iterable[object]) -> AsIs:
    """Read the argument `as_is`, whose names must all be known."""
    names = [_key(name) for name in known]
    wanted = [_key(name) for name in names_in(as_is, "as_is")]
    if unknown := [name for name in wanted if name not in names]:
        hint = suggestion(unknown[0], names)
        raise DataError(f"as_is names {unknown[0]!r}, which is not a column. {hint}")
    return AsIs(wanted)


def _key(name: object) -> str:
    return canonical(str(name)).strip()


def way_out(name: object, condition: str) -> str:
    """Return the sentence that tells how to keep a column as it is."""
    return f"If {condition}, pass as_is={name!r}."


def possible_code(name: str, label: str, low: float, high: float, condition: str) -> DataError:
    """Return the refusal of a label that lies apart from others, which run from `low` to `high`."""
    return DataError(
        f"{name!r} has the label {label} beside labels from {low:g} to {high:g}, which may be a code "
        f"for a missing value. If so, replace it by NaN. {way_out(name, condition)}"
    )


def names_in(names: str | Iterable[str] | None, argument: str) -> list[str]:
    """Return the distinct column names that an argument gives."""
    found = [] if names is None else [names] if isinstance(names, str | int) else list(names)
    if len(set(found)) < len(found):
        raise DataError(f"{argument} names a column twice: {listing(found)}.")
    return found


def is_missing(series: pd.Series) -> Mask:
    """Mark the entries that are missing or blank."""
    if pd.api.types.is_numeric_dtype(series):
        # A nullable column can hold NaN beside its own marker.
        return np.asarray(series.isna() | (series != series).fillna(True), dtype=bool)
    codes, values = distinct(series)
    return np.array([*(not label_of(value) for value in values), True])[codes]


def is_boolean(series: pd.Series) -> bool:
    """Return whether a column holds only True and False."""
    return pd.api.types.infer_dtype(series) == "boolean"


def holds_numbers(series: pd.Series) -> bool:
    """Return whether a column is stored as numbers, whatever its dtype."""
    kinds = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "complex")
    return pd.api.types.infer_dtype(series) in kinds


def holds_times(series: pd.Series) -> bool:
    """Return whether a column is stored as dates, times, periods or durations."""
    kinds = ("datetime64", "datetime", "date", "time", "period", "timedelta64", "timedelta")
    return series.dtype.kind in "mM" or pd.api.types.infer_dtype(series) in kinds


def spells_number(label: str) -> bool:
    """Return whether a label is a number in some notation, as `1,5` and `$20` are."""
    return bool(_NUMBER_LIKE.fullmatch(label))


def looks_numeric(series: pd.Series) -> bool:
    """Return whether a column that is not categorical spells mostly numbers."""
    labels = _texts(series)
    return 2 * sum(map(spells_number, labels)) > len(labels)


def holds_typeset_numbers(series: pd.Series) -> bool:
    """Return whether a column is text only because of per cent signs or typographic minus signs."""
    labels = [] if holds_numbers(series) else _texts(series)
    is_typeset = any("%" in label or "\N{MINUS SIGN}" in label for label in labels)
    return is_typeset and all(_number_in(label) is not None for label in labels)


def _texts(series: pd.Series) -> list[str]:
    """Return a column's labels; none for a categorical, which stands for groups whatever they spell."""
    values = [] if isinstance(series.dtype, pd.CategoricalDtype) else distinct(series)[1]
    return list(filter(None, map(label_of, values)))


def read_decimals(series: pd.Series) -> Array:
    """Read numbers as they were typed, for a formula to compare with its own.

    In single precision 0.2 is 0.200000003, which would exceed the 0.2 in `I(dose > 0.2)`.
    """
    numbers = read_numbers(series)
    stored = series.cat.categories if isinstance(series.dtype, pd.CategoricalDtype) else series
    if not _is_single_precision(stored):
        return numbers
    codes, values = distinct(series)
    return np.array([*(float(label_of(value) or "nan") for value in values), np.nan])[codes]


def _is_single_precision(values: pd.Series | pd.Index) -> bool:
    return bool(getattr(values.dtype, "numpy_dtype", values.dtype) == np.float32)


def read_numbers(series: pd.Series) -> Array:
    """Return a copy of a column as finite numbers, with NaN where it is missing. `40%` is 40."""
    if pd.api.types.is_numeric_dtype(series) and not pd.api.types.is_complex_dtype(series):
        numbers = series.to_numpy(dtype=float, na_value=np.nan, copy=True)
    else:
        codes, values = distinct(series)
        numbers = np.array([*(_number(series, value) for value in values), np.nan])[codes]
        _require_one_unit(series, [values[k] for k in np.unique(codes[np.abs(numbers) > 0])])
    if (huge := np.abs(numbers) > LARGEST).any():
        value, row = numbers[huge][0], row_name(series, int(huge.argmax()))
        kind = "an infinite value" if np.isinf(value) else f"a value past the limit of {LARGEST:g}"
        raise DataError(f"{series.name!r} has {kind}, in {row}.")
    return numbers


def _require_one_unit(series: pd.Series, values: list[object]) -> None:
    """Refuse `40%` beside 0.4, which may be the same share or a hundredth of it."""
    examples = {str(value).rstrip().endswith("%"): value for value in values}
    if len(examples) > 1:
        raise DataError(
            f"{series.name!r} holds {examples[True]!r} with a per cent sign and {examples[False]!r} "
            "without. Write all of them one way."
        )


def row_name(data: pd.Series | pd.DataFrame, place: int) -> str:
    """Name a row for a message, by its label in the index."""
    return f"row {data.index[place : place + 1].tolist()[0]!r}"


def distinct(series: pd.Series) -> tuple[NDArray[np.integer], list[object]]:
    """Return the values of a column, and each row's place among them; -1 where it is missing."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        codes, values = series.cat.codes.to_numpy(), series.cat.categories
    else:
        try:
            codes, found = series.factorize()
        except TypeError:
            raise DataError(f"{series.name!r} must hold one value in each row.") from None
        values = cast("pd.Index", found)
    # Python's own floats would spell a single-precision 0.2 as 0.20000000298023224.
    return codes, list(values.to_numpy(np.float32) if _is_single_precision(values) else values)


def label_of(value: object) -> str:
    """Spell a value as a label: 2.0 is 2, as SPSS files need, and NaN is blank."""
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else str(int(value) if value.is_integer() else value)
    if isinstance(value, bytes):
        value = value.decode()
    return canonical(str(value)).strip()


def _number_in(label: str) -> float | None:
    return as_number(_PERCENT.sub("", label).removeprefix("+"))


def _number(series: pd.Series, value: object) -> float:
    if isinstance(value, Real | np.bool_):
        return float(value)
    text = label_of(value)
    number = _number_in(text) if text else np.nan
    if number is not None:
        return number
    hint = why_text(series, text) or "Replace it by a number, or by NaN if it is missing."
    raise DataError(f"{series.name!r} must hold numbers, but it holds {value!r}. {hint}")
