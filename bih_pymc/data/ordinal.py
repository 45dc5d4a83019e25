"""Ordered categories, whose order must be stated and must make sense."""

import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from bih_pymc.data import words
from bih_pymc.data.columns import AsIs, Factor, way_out
from bih_pymc.data.outcomes import require_no_missing_code, used_labels
from bih_pymc.data.slips import require_no_slips
from bih_pymc.errors import DataError, listing
from bih_pymc.hypotheses import Axis

MOST_CATEGORIES = 30
"""Each category adds a parameter. An outcome with more is better taken as a number."""
_RANK = re.compile(
    r"[(\[]?(?P<first>[-+]?\d+)(?:\.0)?(?:[)\]].*|\s*[-\u2013\u2014=:.]\s*\D.*|\s+(?P<rest>[^\W\d].*))?"
    r"|\D+[(\[](?P<last>[-+]?\d+)[)\]]"
)
"""`1 - Poor`, `1=Poor`, `(1) Poor`, `1 Poor` or `Poor (1)`, but not a range such as `1-2`."""
_HOW = "pandas.Categorical(..., categories=[...], ordered=True)"


def read_ordinal(series: pd.Series, meant: AsIs) -> Factor:
    """Read categories whose order is stated by numbers, also within labels, or by a categorical."""
    factor = used_labels(series, meant)
    if not 2 <= len(factor) <= MOST_CATEGORIES:
        raise DataError(
            f"{series.name!r} must use 2 to {MOST_CATEGORIES} categories, but it uses {len(factor):,}."
        )
    ranks = _stated_ranks(factor.axis.labels)
    if not factor.axis.ordered:
        if not ranks:
            raise DataError(
                f"{series.name!r} holds {listing(factor.axis.labels)} in no stated order. Make it an "
                f"ordered categorical, with {_HOW}."
            )
        factor, ranks = _sorted(factor, ranks), sorted(ranks)
    if series.name not in meant:
        _require_answers(factor)
        require_no_missing_code(factor, ranks)
        require_no_slips(factor)
        _require_sensible_order(factor, ranks)
    return factor


def _stated_ranks(labels: tuple[str, ...]) -> list[float]:
    """Return the number that each label carries; none unless all have one of their own."""
    matches = [match for label in labels if (match := _RANK.fullmatch(label))]
    ranks = [float(match["first"] or match["last"]) for match in matches]
    if len(set(ranks)) < len(labels):
        return []
    # After a bare space the number may be an amount, as in `3 days`, `2 weeks` and `1 month`.
    rests = [match["rest"] for match in matches if match["rest"]]
    is_amount = any(rest.split()[0] in words.UNIT for rest in rests)
    return [] if rests and (is_amount or np.median(np.diff(sorted(ranks))) > 1) else ranks


def _sorted(factor: Factor, ranks: list[float]) -> Factor:
    order = np.argsort(ranks)
    labels = tuple(factor.axis.labels[k] for k in order)
    axis = Axis(labels, ordered=True, absent=factor.axis.absent)
    return replace(factor, codes=order.argsort()[factor.codes], axis=axis)


def _require_answers(factor: Factor) -> None:
    """Refuse `Don't know` and the like, unless it is the middle of the scale."""
    for place, label in enumerate(factor.axis.labels):
        is_no_answer = label in words.NO_ANSWER or label in words.UNKNOWN
        if is_no_answer and 2 * place != len(factor) - 1:
            raise DataError(
                f"{factor.name!r} has {label!r} as category {place + 1} of {len(factor)}, but that "
                "seems to be no point on the scale. If so, replace it by NaN. "
                + way_out(factor.name, "it has its place in the order")
            )


def _require_sensible_order(factor: Factor, ranks: list[float]) -> None:
    """Refuse an order that the labels contradict, or that only the alphabet seems to have set.

    pandas sorts the categories unless they are listed. One true order of three words in six is
    alphabetical too, so such an order stands only if the labels' numbers or meanings confirm it.
    """
    labels = list(factor.axis.labels)
    is_alphabetical = labels in (sorted(labels), sorted(labels, key=str.casefold))
    if ranks:
        is_doubtful = ranks not in (sorted(ranks), sorted(ranks, reverse=True))
    elif not is_alphabetical:
        is_doubtful = any(
            known not in (sorted(known), sorted(known, reverse=True)) for known in _meanings(labels)
        )
    elif any(known != sorted(known) for known in _meanings(labels)):
        is_doubtful = True
    else:
        is_known = any(len(known) == len(labels) for known in _meanings(labels))
        is_doubtful = len(labels) > 2 and not (is_known or _is_rising_series(labels))
    if is_doubtful:
        kind = "is alphabetical" if is_alphabetical else "goes against the labels"
        raise DataError(
            f"The order of {factor.name!r} {kind}: {' < '.join(labels)}. List the categories from the "
            f"lowest to the highest, in {_HOW}. {way_out(factor.name, 'that is their order')}"
        )


def _meanings(labels: list[str]) -> list[list[int]]:
    """For each common scale, return the ranks on it of those labels that it has."""
    found = []
    for scale in words.SCALES:
        steps = enumerate(scale.split(", "))
        ranks = {word: rank for rank, step in steps for word in step.split("|")}
        found.append([ranks[word] for word in map(words.words_of, labels) if word in ranks])
    return found


def _is_rising_series(labels: list[str]) -> bool:
    """Return whether labels rise in a number, a letter or a numeral, as `grade A` to `grade C` do."""
    numbers = [re.search(r"\d+(?:\.\d+)?", label) for label in labels]
    units = {word.rstrip("s") for label in labels for word in label.split() if word in words.UNIT}
    if all(numbers) and len(units) <= 1:
        return all(a <= b for a, b in pairwise(float(each[0]) for each in numbers if each))
    # The alphabet sorts the Roman numerals rightly up to VIII.
    marks = r"\b(?:\w|[iv]{1,4}[abc]?)\b"
    return len({re.sub(marks, "", words.words_of(label)) for label in labels}) == 1
