"""A column read as group labels, with one spelling for each group."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

import numpy as np
import pandas as pd

from bih_pymc.data import columns
from bih_pymc.data.columns import AsIs, Factor, way_out
from bih_pymc.data.continuous import require_groups, require_repeated_labels
from bih_pymc.data.slips import require_no_slips, spelling_remedy
from bih_pymc.errors import DataError, listing
from bih_pymc.hypotheses import Axis
from bih_pymc.hypotheses.names import as_number, canonical, exact_number

_PLACEHOLDERS = {".", "..", "?", "-", "--", "na", "n/a", "n.a.", "nan", "null", "#n/a", "<na>"}
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1f\xad\u200b-\u200f\u2060\ufeff]")
_ALLELE_PAIRS = re.compile(r"(?:([^\W\d])[/|]?\1[ ;_]?)+")
_TRAITS = re.compile(r"[a-z][A-Z]")
_CROWDED = 1e-3
"""Ids share their first digits, while huge doses, such as 1e17 and 1e18, differ by more than this share."""


def read_factor(series: pd.Series, meant: AsIs, *checks: Callable[[Factor], None]) -> Factor:
    """Return a column as group labels: in a categorical's own order, or else sorted.

    The further `checks` run unless the column is meant as it is.
    """
    name = str(series.name)
    codes, values = columns.distinct(series)
    is_categorical = isinstance(series.dtype, pd.CategoricalDtype)
    is_ordered = isinstance(series.dtype, pd.CategoricalDtype) and bool(series.dtype.ordered)
    if values and columns.holds_times(times := pd.Series(values)):
        labels, notes = list(axis_of(values, len(values)).labels), list[str]()
        order = range(len(labels)) if is_ordered else times.argsort()
        axis = Axis(tuple(labels[k] for k in order), ordered=True)
    else:
        labels, notes = _without_padding(name, values)
        distinct = [label for label in dict.fromkeys(labels) if label]
        is_numeric = all(as_number(label) is not None for label in distinct)
        if name not in meant:
            used = np.flatnonzero(np.bincount(codes.astype(np.intp) + 1)[1:])
            notes += _require_one_spelling(name, {labels[k] for k in used} - {""})
            _require_whole_ids(name, values)
            if not is_categorical:
                _refuse_placeholders(name, distinct)
        if is_numeric and not is_ordered:
            distinct.sort(key=lambda label: exact_number(label) or 0)
        elif not is_categorical:
            distinct.sort()
        axis = Axis(tuple(distinct), is_ordered or is_numeric or distinct == ["False", "True"])
    places = [*(axis.places.get(label, -1) for label in labels), -1]
    codes = np.array(places, dtype=np.min_scalar_type(-len(places)))[codes]
    factor = Factor(name, codes, axis, tuple(notes))
    if name not in meant:
        for check in checks:
            check(factor)
    return factor


def read_groups(series: pd.Series, meant: AsIs) -> Factor:
    """Read a column that puts people in groups. Refuse a measurement or a mistyped label."""
    return read_factor(series, meant, partial(require_groups, series=series), require_no_slips)


def read_declared_groups(series: pd.Series, meant: AsIs) -> Factor:
    """Read a column that the user has declared a factor, whose labels may be many numbers."""
    return read_factor(series, meant, require_repeated_labels, require_no_slips)


def _without_padding(name: str, values: list[object]) -> tuple[list[str], list[str]]:
    """Spell alike the values that differ only in white space or invisible characters."""
    labels = [columns.label_of(value) for value in values]
    spellings: dict[str, dict[int, str]] = {}
    for k, value in enumerate(values):
        if isinstance(value, str):
            spellings.setdefault(" ".join(_INVISIBLE.sub("", labels[k]).split()), {})[k] = value
    merged = 0
    for label, variants in spellings.items():
        if label and len(set(map(canonical, variants.values()))) > 1:
            for k in variants:
                labels[k] = label
            merged += 1
    if not merged:
        return labels, []
    # The labels may be people's names, so the note does not quote them.
    how_many = "one label was" if merged == 1 else f"{merged:,} labels were"
    return labels, [
        f"In {name}, {how_many} typed with and without stray spaces or invisible characters. "
        "These spellings count as the same label."
    ]


def _require_one_spelling(name: str, labels: set[str]) -> list[str]:
    """Refuse labels that differ only in case or notation, unless they are genotypes."""
    spellings: dict[str | float, list[str]] = {}
    for label in labels:
        number = exact_number(label)
        key = _INVISIBLE.sub("", label.casefold()).replace(" ", "") if number is None else number
        spellings.setdefault(key, []).append(label)
    notes = []
    for variants in sorted(sorted(each) for each in spellings.values() if len(each) > 1):
        if not _are_genotypes(variants, is_whole_column=len(spellings) == 1):
            raise DataError(
                f"{name!r} has the labels {listing(variants)}, which differ only in case, spaces "
                f"or spelling. {spelling_remedy(name)}"
            )
        notes.append(f"In {name}, case tells the groups {listing(variants)} apart.")
    return notes


def _require_whole_ids(name: str, values: list[object]) -> None:
    """Refuse ids that are stored as floats so large that neighbours may have become one label."""
    floats = np.sort([value for value in values if isinstance(value, float | np.floating)])
    coarse = floats[np.spacing(np.abs(floats)) > 1]
    if (np.diff(coarse) < _CROWDED * np.abs(coarse[1:])).any():
        raise DataError(
            f"{name!r} holds labels such as {coarse[0]:.17g} as floats, which have too few digits to "
            "keep such numbers apart. Read the column as text, or with dtype='Int64'. "
            + way_out(name, "no labels were merged")
        )


def in_listed_order(factor: Factor, levels: Sequence[object] | None) -> Factor:
    """Put a factor's labels in the order that a formula's `levels=` gives, if it has any."""
    if levels is None:
        return factor
    spelled = map(columns.label_of, levels)
    labels = [x if (k := factor.axis.find(x)) is None else factor.axis.labels[k] for x in spelled]
    axis = Axis(tuple(labels), ordered=True)
    used = (label for label, size in zip(factor.axis.labels, factor.sizes(), strict=True) if size)
    if unlisted := [label for label in used if label not in axis.places]:
        raise DataError(f"{factor.name!r} holds {listing(unlisted)}, which levels= does not list.")
    if len(axis.places) < len(labels):
        raise DataError(f"The levels= of {factor.name!r} list a label twice: {listing(labels)}.")
    places = np.array([*(axis.places.get(label, -1) for label in factor.axis.labels), -1])
    return replace(factor, codes=places[factor.codes], axis=axis)


def _are_genotypes(variants: list[str], is_whole_column: bool) -> bool:
    """Recognise `AA`, `Aa`, `aa` and `AB`, `Ab`, `aB`, `ab`, in which case marks dominance."""
    if all(_ALLELE_PAIRS.fullmatch(label.casefold()) for label in variants):
        # `Aa` and `aA` may be one heterozygote.
        are_distinct = len({"".join(sorted(label.replace(" ", ""))) for label in variants})
        return are_distinct == len(variants) and (is_whole_column or len(variants) > 2)
    is_short = all(len(label) <= 3 for label in variants)
    return is_whole_column and is_short and any(map(_TRAITS.search, variants))


def _refuse_placeholders(name: str, labels: list[str]) -> None:
    for label in labels:
        if label.casefold() in _PLACEHOLDERS and not (label == "-" and "+" in labels):
            raise DataError(
                f"{name!r} has the label {label!r}, which may mark a missing value. If so, replace "
                f"it by NaN. {way_out(name, 'it is a group')}"
            )


def axis_of(labels: Iterable[object] | None, length: int, ordered: bool = True) -> Axis:
    """Label an axis by its coordinates, or by position if they are missing or repeat."""
    values = list(() if labels is None else labels)
    if values and isinstance(values[0], datetime | timedelta | np.datetime64 | np.timedelta64):
        # An index spells whole days without a time, however each library stores them.
        index = pd.Index(values)
        if isinstance(index, pd.DatetimeIndex) and index.is_normalized:
            index = index.tz_localize(None)
        values = list(index.astype(str))
    spelled = tuple(canonical(str(label)) for label in values)
    distinct = bool(values) and len(set(spelled)) == length
    return Axis(spelled if distinct else tuple(map(str, range(length))), ordered or not distinct)
