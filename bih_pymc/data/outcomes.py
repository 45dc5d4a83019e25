"""Outcomes that are two labels or counts, and the columns that go with them."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bih_pymc.data import columns, words
from bih_pymc.data.columns import AsIs, Factor, Mask, possible_code
from bih_pymc.data.labels import read_factor
from bih_pymc.data.outliers import is_code
from bih_pymc.errors import DataError, listing
from bih_pymc.hypotheses import Array


class Binary(NamedTuple):
    """Ones and zeros, the label that the ones stand for, and the rows of each other label."""

    values: Array
    label: str
    others: dict[str, int]

    @classmethod
    def of(cls, factor: Factor, label: str) -> Self:
        """Mark the rows with one label."""
        values = (np.array(factor.axis.labels) == label)[factor.codes].astype(float)
        sizes = dict(zip(factor.axis.labels, factor.sizes().tolist(), strict=True))
        return cls(values, label, {other: n for other, n in sizes.items() if other != label})


def read_binary(series: pd.Series, success: object, meant: AsIs) -> Binary:
    """Read two labels. The success must be named, unless it is 1 beside 0, True or yes."""
    factor = used_labels(series, meant)
    labels = factor.axis.labels
    if len(labels) > 2:
        raise DataError(
            f"{series.name!r} must hold two labels, but it holds {listing(labels)}. To join some, "
            "compute a column of True and False."
        )
    chosen = plain_success(factor) if success is None else named_success(factor, success)
    if chosen is not None:
        return Binary.of(factor, chosen)
    if len(labels) < 2:
        raise DataError(
            f"{series.name!r} holds only {labels[0]!r}. Say with success= which label is the success."
        )
    raise DataError(
        f"{series.name!r} does not say which of its labels is the success, whose probability is "
        f"modelled. Pass success={labels[0]!r} or success={labels[1]!r}."
    )


def plain_success(factor: Factor) -> str | None:
    """Return the label that any reader would take as the success, or None if that must be asked."""
    labels = list(factor.axis.labels)
    # A lone 1 is no success in a categorical of 1 and 2.
    return words.yes_among(labels if len(labels) > 1 else [*labels, *factor.axis.absent[:1]])


def named_success(factor: Factor, success: object) -> str:
    """Return the label that `success=` names. Only beside a single label may it be one that no row has."""
    labels = factor.axis.labels
    chosen = columns.label_of(success)
    if isinstance(success, bool | np.bool_) and set(labels) <= {"0", "1"}:
        chosen = str(int(success))
    if chosen in ("0", "1") and set(labels) <= {"False", "True"}:
        chosen = str(chosen == "1")
    is_absent = chosen in factor.axis.absent or len(labels) == 1
    if chosen not in labels and (not is_absent or chosen.casefold() == labels[0].casefold()):
        raise DataError(f"success is {success!r}, but {factor.name!r} holds {listing(labels)}.")
    return chosen


def used_labels(series: pd.Series, meant: AsIs) -> Factor:
    """Read a column without missing values as the labels that its rows have."""
    return read_factor(series, meant).within(slice(None))


def require_no_missing_code(factor: Factor, numbers: Sequence[float]) -> None:
    """Refuse a code such as 9 or -1 that stands apart from categories numbered in steps of one.

    `numbers` has the number of each label, or is empty if they have none.
    """
    values = np.array(numbers, dtype=float)
    rest = values[~is_code(values)]
    if len(rest) < 2 or rest.min() < 0 or np.ptp(rest) > len(rest):
        return
    low, high = rest.min(), rest.max()
    while high + 1 in values:
        high += 1
    # A longer scale may lack its 7, but one that ends by 5 does not go on at 8.
    apart = (values > (7 if high <= 5 else high + 10)) | (values < min(low - 1, 0))
    apart &= is_code(values)
    if apart.any():
        label = repr(factor.axis.labels[apart.argmax()])
        raise possible_code(factor.name, label, low, high, "it is a category")


def read_whole_numbers(series: pd.Series) -> Array:
    """Read counts, which cannot be negative."""
    counts = read_amounts(series)
    require_rows(series, np.abs(counts - counts.round()) < 1e-9, "must hold whole numbers")
    return counts.round()


def read_amounts(series: pd.Series) -> Array:
    """Read numbers that are not negative."""
    amounts = columns.read_numbers(series)
    require_rows(series, amounts >= 0, "cannot be negative")
    return amounts


def require_rows(series: pd.Series, is_fine: Mask, rule: str, advice: str = "") -> None:
    """Refuse a column with a row that breaks a rule, which follows the column's name in the message."""
    if not is_fine.all():
        place = int(is_fine.argmin())
        value, row = columns.label_of(series.iloc[place]), columns.row_name(series, place)
        raise DataError(
            f"{series.name!r} {rule}, but it is {value} in {row}.{advice and f' {advice}.'}"
        )


def read_positive(series: pd.Series, family: str) -> Array:
    """Read the outcome of a family that has no zeros, and name one that has if there are any."""
    amounts = read_amounts(series)
    advice = (
        "With zeros, family='gaussian' compares the means. Or model who has any with family='bernoulli', "
        f"and the positive amounts with family={family!r}"
    )
    if not (amounts % 1).any():
        advice = (
            f"{advice}. Counts take family='negativebinomial' or 'zero_inflated_negativebinomial'"
        )
    require_rows(series, amounts > 0, f"must be positive for family={family!r}", advice)
    return _varying(series, amounts)


def read_proportions(series: pd.Series) -> Array:
    """Read numbers strictly between 0 and 1, and name the family that fits any others."""
    shares = read_amounts(series)
    require_rows(series, shares <= 1, "must be a proportion", "Divide percentages by 100")
    advice = (
        "For successes out of trials, pass their counts with family='beta_binomial' and trials=. For "
        "other proportions, family='gaussian' compares the means"
    )
    if not (shares % 1).any():
        advice = "For zeros and ones, use family='bernoulli'"
    require_rows(series, (shares > 0) & (shares < 1), "cannot be 0 or 1 for family='beta'", advice)
    return _varying(series, shares)


def _varying(series: pd.Series, values: Array) -> Array:
    if not np.ptp(values):
        raise DataError(
            f"The outcome {series.name!r} is constant, so there is no spread to estimate."
        )
    return values
