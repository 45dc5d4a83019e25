"""Measurements that are about to be taken as groups, with a group for each value."""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bih_pymc.data import columns
from bih_pymc.data.columns import Factor, way_out
from bih_pymc.errors import DataError

_FEW, _MANY = 6, 12
"""Up to 6 numbers always pass as groups. Past 12 they must be whole, and their groups of about one size."""
_DATE = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}([ T]\d[\d:.+Z-]*)?")


def require_groups(factor: Factor, series: pd.Series) -> None:
    """Refuse many numbers or dates as labels, where nothing says that they stand for groups."""
    labels, sizes = _quantities(factor)
    is_categorical = isinstance(series.dtype, pd.CategoricalDtype)
    if is_categorical and len(labels) > _FEW and _has_value_labels(series):
        raise _refusal(factor, labels, "It is a categorical, as read_spss makes one. ")
    # Groups that a design has fixed are of about one size, while a score has thin tails.
    is_even = len(labels) > 0 and sizes.max() <= 1.5 * sizes.min() and sizes.min() > 1
    is_thin = len(labels) > _FEW and np.median(sizes) < 2
    if is_thin or (len(labels) > _MANY and (not is_even or _are_fractional(labels))):
        storage = "a categorical" if is_categorical else "text"
        cause = "" if columns.holds_numbers(series) else f"It is held as {storage}. "
        raise _refusal(factor, labels, cause)


def require_repeated_labels(factor: Factor, people: NDArray[np.int64] | None = None) -> None:
    """Refuse numbers that were declared to be groups, if most of them hardly occur twice."""
    labels, sizes = _quantities(factor, people)
    is_fine = len(labels) > 2 * _MANY and _are_fractional(labels) and sizes.min() < 3
    if is_fine or (len(labels) > _MANY and np.median(sizes) < 2):
        raise _refusal(factor, labels)


def require_clusters(factor: Factor) -> None:
    """Refuse fractional numbers as the names of clusters, if most of them have a single row."""
    sizes = factor.sizes()
    if len(sizes) > _MANY and np.median(sizes) < 2:
        labels, _ = _quantities(factor)
        if _are_fractional(labels):
            raise _refusal(factor, labels)


def _quantities(
    factor: Factor, people: NDArray[np.int64] | None = None
) -> tuple[list[str], NDArray[np.int64]]:
    """Return the labels in use that are numbers or dates, and their sizes; none unless most are."""
    labels = factor.axis.labels
    sizes = factor.sizes(people)
    used = np.flatnonzero(sizes)
    places = [k for k in used if columns.spells_number(labels[k]) or _DATE.fullmatch(labels[k])]
    if 2 * len(places) <= len(used):
        places = []
    return [labels[k] for k in places], sizes[places]


def _are_fractional(labels: list[str]) -> bool:
    return 3 * sum(bool(re.fullmatch(r"-?\d*[.,]\d+", label)) for label in labels) > len(labels)


def _has_value_labels(series: pd.Series) -> bool:
    """Return whether the categories are floats, among which some values have been given a name."""
    categories = series.cat.categories
    floats = sum(isinstance(value, float) for value in categories)
    return floats > _MANY or 0 < floats < len(categories)


def _refusal(factor: Factor, labels: list[str], cause: str = "") -> DataError:
    return DataError(
        f"{factor.name!r} looks like a measurement, but each of its {len(labels):,} values, such "
        f"as {labels[0]} and {labels[-1]}, would be a group. {cause}For a slope, use it as a "
        "column of numbers in a formula. For a few groups, cut it into ranges. "
        + way_out(factor.name, "each value is a group")
    )
