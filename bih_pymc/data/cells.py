"""Rows numbered by their values, so that equal rows have equal numbers."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bih_pymc.data import columns

type Codes = NDArray[np.intp]
"""For each row the number of its value, counted from 0 in the order of first appearance."""


def codes_of(series: pd.Series) -> Codes:
    """Number the values of any column. A missing value is a value like any other."""
    is_plain = series.dtype.kind in "biufmM" or isinstance(
        series.dtype, pd.StringDtype | pd.CategoricalDtype
    )
    # A column that the model does not use may hold lists, which cannot be hashed.
    values = series if is_plain else series.astype(object).map(str)
    return values.factorize(use_na_sentinel=False)[0]


def crossed(first: Codes, *others: Codes) -> Codes:
    """Number the combinations of values that occur in some columns."""
    for codes in others:
        first = pd.factorize(first * size(codes) + codes)[0]
    return first


def size(codes: Codes) -> int:
    """Return the number of distinct values."""
    return int(codes.max()) + 1


def unused_columns(data: pd.DataFrame, used: Iterable[object]) -> list[pd.Series]:
    """Return the columns that a model leaves out."""
    taken = columns.meant_as_is(list(dict.fromkeys(map(str, used))), data.columns)
    return [columns.decoded(series) for name, series in data.items() if name not in taken]


def numbers_rows(series: pd.Series) -> bool:
    """Return whether a column only counts the rows up, as a saved index does."""
    if series.dtype.kind not in "iuf":
        return False
    return bool((np.diff(series.to_numpy(dtype=float, na_value=np.nan)) == 1).all())
