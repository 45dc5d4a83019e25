"""Outcomes that are labels, counts or times, and the columns that go with them."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bih_pymc.data import columns
from bih_pymc.data.columns import AsIs, Factor, Mask
from bih_pymc.data.labels import read_factor
from bih_pymc.errors import DataError, listing
from bih_pymc.hypotheses import Array

MOST_CATEGORIES = 30
_YES = {"true", "yes", "y", "t", "1"}
_NO = {"false", "no", "n", "f", "0"}


class Binary(NamedTuple):
    """Ones and zeros, the label that the ones stand for, and whether any reader would take it so."""

    values: Array
    label: str
    is_plain: bool


def read_binary(series: pd.Series, success: object, meant: AsIs) -> Binary:
    """Read two labels. Unless `success` names it, the 1 is the yes, or else the later label."""
    factor = _used_labels(series, meant)
    labels = list(factor.axis.labels)
    if len(labels) > 2:
        raise DataError(
            f"{series.name!r} must hold two labels, but it holds {listing(labels)}. To join some, "
            "compute a column of True and False."
        )
    if success is not None:
        is_known = isinstance(success, bool | np.bool_) and set(labels) <= {"0", "1"}
        chosen = str(int(bool(success))) if is_known else columns.label_of(success)
        if chosen not in (*labels, *factor.axis.absent) and len(labels) > 1:
            raise DataError(f"success is {success!r}, but {series.name!r} holds {listing(labels)}.")
        if chosen not in labels and chosen.casefold() == labels[0].casefold():
            raise DataError(f"success is {success!r}, but {series.name!r} holds {labels[0]!r}.")
        return Binary(_marked(factor, chosen), chosen, True)
    yes, no = ([label for label in labels if label.casefold() in words] for words in (_YES, _NO))
    if len(yes) + len(no) == len(labels) and max(len(yes), len(no)) == 1:
        chosen = yes[0] if yes else "1" if no == ["0"] else "yes"
        return Binary(_marked(factor, chosen), chosen, True)
    if len(labels) < 2:
        raise DataError(
            f"{series.name!r} holds only {labels[0]!r}. Say with success= which label is the success."
        )
    if not (factor.axis.ordered or isinstance(series.dtype, pd.CategoricalDtype)):
        labels.sort(key=str.casefold)
    return Binary(_marked(factor, labels[1]), labels[1], False)


def read_events(series: pd.Series, success: object, meant: AsIs) -> Binary:
    """Read which times end in the event. Of 1 and 2 it is 2, as in R; other labels must be named."""
    factor = _used_labels(series, meant)
    if len(factor) > 2 and (chosen := columns.label_of(success)) in factor.axis.labels:
        # Competing events end the time at risk.
        return Binary(_marked(factor, chosen), chosen, True)
    events = read_binary(series, success, meant)
    if not (events.is_plain or set(factor.axis.labels) == {"1", "2"}):
        raise DataError(
            f"{series.name!r} does not say which of its labels is the event and which is censoring. "
            f"Name the event, as in success={events.label!r}."
        )
    if not events.values.any():
        raise DataError(f"{series.name!r} holds no event, so the times say nothing about hazards.")
    return events


def read_ordinal(series: pd.Series, meant: AsIs) -> Factor:
    """Read categories whose order is stated by numbers, or by an ordered categorical."""
    factor = _used_labels(series, meant)
    labels = factor.axis.labels
    if not factor.axis.ordered:
        raise DataError(
            f"{series.name!r} holds {listing(labels)} in no stated order. Make it an ordered "
            "categorical, with pandas.Categorical(..., categories=[...], ordered=True)."
        )
    if not 2 <= len(labels) <= MOST_CATEGORIES:
        raise DataError(
            f"{series.name!r} must use 2 to {MOST_CATEGORIES} categories, but it uses {len(labels):,}."
        )
    return factor


def read_counts(series: pd.Series) -> Array:
    """Read whole numbers that are not negative."""
    counts = read_amounts(series)
    require_rows(series, np.abs(counts - counts.round()) < 1e-9, "must hold whole numbers")
    return counts.round()


def read_amounts(series: pd.Series) -> Array:
    """Read numbers that are not negative."""
    amounts = columns.read_numbers(series)
    require_rows(series, amounts >= 0, "cannot be negative")
    return amounts


def require_rows(series: pd.Series, is_fine: Mask, rule: str) -> None:
    """Refuse a column with a row that breaks a rule, which follows the column's name in the message."""
    if not is_fine.all():
        place = int(is_fine.argmin())
        value, row = columns.label_of(series.iloc[place]), columns.row_name(series, place)
        raise DataError(f"{series.name!r} {rule}, but it is {value} in {row}.")


def _used_labels(series: pd.Series, meant: AsIs) -> Factor:
    return read_factor(series, meant).within(np.ones(len(series), dtype=bool))


def _marked(factor: Factor, label: str) -> Array:
    return (np.array(factor.axis.labels) == label)[factor.codes].astype(float)
