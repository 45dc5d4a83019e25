"""From binary items to response patterns with their counts."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bih_pymc.data import columns, words
from bih_pymc.data.columns import AsIs, Factor, Names
from bih_pymc.data.copies import require_no_copies
from bih_pymc.data.counts import read_counts
from bih_pymc.data.frequencies import require_no_counts
from bih_pymc.data.headers import require_one_header
from bih_pymc.data.labels import read_factor
from bih_pymc.data.rows import Exclusion
from bih_pymc.data.slips import require_no_slips
from bih_pymc.data.summary_rows import without_summary_rows
from bih_pymc.errors import DataError, listing
from bih_pymc.hypotheses import Axis, Parameters, Variable
from bih_pymc.hypotheses.names import as_number, canonical

MOST_CLASSES = 20
"""A limit far above the handful of classes that binary items can tell apart in practice."""


@dataclass(frozen=True)
class PatternSummary:
    """Distinct rows of answers: 1 for a success, 0 for a failure and -1 for none."""

    items: tuple[str, ...]
    patterns: NDArray[np.int8]
    counts: NDArray[np.int64]
    classes: int
    notes: tuple[str, ...]

    @property
    def sample(self) -> str:
        return f"N = {self.counts.sum():,}"

    @cached_property
    def parameters(self) -> Parameters:
        """The success probabilities, and the weights of the classes."""
        classes = Axis(tuple(str(k + 1) for k in range(self.classes)), ordered=True)
        rates = Variable("p", (classes, Axis(self.items, ordered=True)), (0.0, 1.0))
        return Parameters([rates, Variable("w", (classes,), (0.0, 1.0), (0,))])


def read_patterns(
    data: pd.DataFrame, classes: int, count: str | None, as_is: Names = None, success: object = None
) -> PatternSummary:
    """Read every column but the count as an item."""
    columns.require_frame(data)
    if not isinstance(classes, Integral) or not 1 <= classes <= MOST_CLASSES:
        raise DataError(
            f"classes must be a whole number from 1 to {MOST_CLASSES}, not {classes!r}."
        )
    meant = columns.meant_as_is(as_is, data.columns)
    names = [canonical(str(name)).strip() for name in data.columns]
    names = [name for name in names if count is None or name != canonical(str(count)).strip()]
    if not names:
        raise DataError("The data have no item.")
    data, weights, notes = read_counts(data, count, names, meant)
    if count is None:
        data, notes = without_summary_rows(data, names, names, meant)
        weights = weights[: len(data)]
    items = [read_factor(columns.column(data, name), meant) for name in names]
    if not any(name in meant for name in names):
        series = [columns.column(data, name) for name in names]
        require_one_header(data, series, meant)
        require_no_copies(data, series, meant)
    for item in items:
        notes += item.notes
        _require_binary(item, weights, meant)
    if count is None:
        _require_no_counts(data, items, meant)
    pairs = {item.axis.labels for item in items if len(item) == 2}
    coded, by_success = [], dict[str, list[str]]()
    successes = _named_labels(success, items)
    for item in items:
        right = _success(item, pairs, successes)
        scores = np.array([*(label == right for label in item.axis.labels), -1], np.int8)
        coded.append(scores[item.codes])
        by_success.setdefault(right, []).append(item.name)
    answers = np.column_stack(coded)
    blank = (answers < 0).all(axis=1)
    if weights[blank].sum():
        notes.append(Exclusion(f"Dropped {weights[blank].sum():,} people who answered no item."))
    if partly := weights[~blank & (answers < 0).any(axis=1)].sum():
        notes.append(f"{partly:,} people left items out. Their other answers count.")
    for label, named in by_success.items():
        if label not in ("1", "True"):
            where = "every item" if named == names else listing(named)
            notes.append(f"{label!r} counts as success in {where}.")
    kept = ~blank & (weights > 0)
    if not kept.any():
        raise DataError("Nobody answered any item.")
    totals = pd.Series(weights[kept]).groupby(list(answers[kept].T)).sum()
    patterns = np.ascontiguousarray(totals.index.to_frame().to_numpy(np.int8))
    counts = totals.to_numpy(np.int64, copy=True)
    return PatternSummary(tuple(names), patterns, counts, int(classes), tuple(notes))


def _require_binary(item: Factor, people: NDArray[np.int64], meant: AsIs) -> None:
    if not 0 < len(item) <= 2:
        found = listing(item.axis.labels, 5) or "no answers"
        raise DataError(
            f"The item {item.name!r} must be binary, but it has {found}. Every column is an item: "
            "leave out other columns and any row of totals, name a column of counts as count=, and "
            "write a missing answer as NaN."
        )
    if item.name not in meant:
        require_no_slips(item, people)


def _require_no_counts(data: pd.DataFrame, items: list[Factor], meant: AsIs) -> None:
    """Refuse a column of counts that passes for an item, since it has only two values."""
    codings = Counter(item.axis.labels for item in items)
    odd = [labels for labels, count in codings.items() if count == 1 and set(labels) - {"0", "1"}]
    if odd and (others := [item for item in items if item.axis.labels != odd[-1]]):
        require_no_counts(data, others, meant)


def _named_labels(success: object, items: list[Factor]) -> list[str]:
    """Read the argument `success`, which is a label or a list of them."""
    if success is None:
        return []
    named = list(map(columns.label_of, success if isinstance(success, list | tuple) else [success]))
    known = dict.fromkeys(label for item in items for label in item.axis.labels)
    if unknown := [label for label in named if label not in known]:
        raise DataError(f"success names {unknown[0]!r}, but the items hold {listing(known)}.")
    return named


def _success(item: Factor, pairs: set[tuple[str, ...]], named: list[str]) -> str:
    """Return the label of a success: one that the user names, a word that says so, or the higher score."""
    labels = item.axis.labels
    fitting = [pair for pair in pairs if labels[0] in pair]
    if len(labels) == 1 and len(fitting) == 1:
        # Everyone gave the same answer, so the other items must tell which it is.
        labels = fitting[0]
    if len(chosen := [label for label in labels if label in named]) == 1:
        return chosen[0]
    plain = words.yes_among(list(labels), (*words.NO_AND_YES, *words.WRONG_AND_RIGHT))
    if len(labels) == 1 and (plain is None or fitting):
        raise DataError(f"The item {item.name!r} has only {labels[0]!r}. Code it as 0 or 1.")
    if plain is not None and not chosen:
        return plain
    if all(as_number(label) is not None for label in labels) and not named:
        return max(labels, key=float)
    raise DataError(
        f"The item {item.name!r} does not say which of its labels is the success. Name either "
        f"{labels[0]!r} or {labels[1]!r} in success=."
    )
