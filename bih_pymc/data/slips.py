"""Labels that would make a group of their own, but look like a slip of the keyboard."""

import html
import re
import unicodedata
from collections.abc import Sequence
from itertools import permutations
from os.path import commonprefix

import numpy as np
from numpy.typing import NDArray

from bih_pymc.data.columns import Factor, possible_code, way_out
from bih_pymc.data.outliers import is_code
from bih_pymc.errors import DataError, listing
from bih_pymc.hypotheses.names import as_number

_MOST_COMPARED = 30
"""Among more labels than this, such as names of places, some are one letter apart by chance."""
_RARITY = 5
"""A slip is at least so many times rarer than the label that was meant."""
_PUNCTUATION = re.compile(
    r"""(?<!\d)[.,;:_]|[.,;:_](?!\d)|(?<=[^\W\d])-(?=[^\W\d])|(?<=[^\W\d]{3})[?!*'"`]+$|^['"`*]+|\s"""
)
_TAG = re.compile(r"</?[a-z]+>")
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|.")


def require_no_slips(
    factor: Factor, people: NDArray[np.int64] | None = None, table: Sequence[Factor] = ()
) -> None:
    """Refuse a mistyped label, or a missing-value code among numbered groups.

    `people` has the number of people in each row. `table` has all factors, if a row is a cell.
    """
    sizes = factor.sizes(people)
    labels = {label: k for k, label in enumerate(factor.axis.labels) if sizes[k]}
    numbers = [number for label in labels if (number := as_number(label)) is not None]
    if len(numbers) == len(labels):
        _require_no_code(factor.name, numbers)
        return
    spellings: dict[str, list[str]] = {}
    for label in labels:
        spellings.setdefault(_letters(label), []).append(label)
    for letters, variants in spellings.items():
        # Labels that differ in case alone have been accepted as genotypes.
        if letters and len({label.casefold() for label in variants}) > 1:
            raise DataError(
                f"{factor.name!r} has the labels {listing(variants)}, which differ only in "
                f"punctuation, accents or formatting. {spelling_remedy(factor.name)}"
            )
    if len(labels) > _MOST_COMPARED:
        return
    pairs = [(a, b) for a, b in permutations(labels, 2) if _is_mistyped(a, b)]
    for odd, usual in pairs:
        is_series = sum(odd == first for first, _ in pairs) > 1
        few, many = sizes[labels[odd]], sizes[labels[usual]]
        is_rare = few * _RARITY <= many and few <= max(2, many / 50)
        if not is_series and (is_rare or _fills_gap(factor, labels[odd], labels[usual], table)):
            raise DataError(
                f"{factor.name!r} has the label {odd!r} ({few:,}) beside {usual!r} ({many:,}), "
                f"which looks like a typing error. {spelling_remedy(factor.name)}"
            )


def spelling_remedy(name: str) -> str:
    """Say what to do about labels that may be spellings of one group."""
    return f"Spell one group one way. {way_out(name, 'they are distinct groups')}"


def _letters(label: str) -> str:
    """Return the first line of a label without markup, idle punctuation, accents and case."""
    line = re.split(r"[\t\r\n]", label)[0]
    text = unicodedata.normalize("NFKD", html.unescape(_TAG.sub("", line)))
    # In scripts other than Latin, such marks make other words.
    text = re.sub(r"(?<=[a-zA-Z])[\u0300-\u036f]+", "", text)
    return _PUNCTUATION.sub("", text).casefold()


def _is_mistyped(odd: str, usual: str) -> bool:
    """Return whether one letter of one word is added, lost, changed or swapped with the next."""
    first, second = _WORDS.findall(odd), _WORDS.findall(usual)
    if len(first) != len(second):
        return False
    changed = [(a.lower(), b.lower()) for a, b in zip(first, second, strict=True) if a != b]
    changed = [(a, b) for a, b in changed if a != b]
    if len(changed) != 1 or all(set(word) <= set("ivx") for word in changed[0]):
        return False
    short, long = sorted(changed[0], key=len)
    at = len(commonprefix([short, long]))  # noqa: RUF071
    if len(short) < len(long):
        is_negation = at == 0 and long.startswith("a")
        return len(long) > 3 and short[at:] == long[at + 1 :] and not is_negation
    is_swap = short[at : at + 2] == long[at : at + 2][::-1] and short[at + 2 :] == long[at + 2 :]
    return (is_swap and len(long) > 2) or (len(long) > 4 and short[at + 1 :] == long[at + 1 :])


def _fills_gap(factor: Factor, odd: int, usual: int, table: Sequence[Factor]) -> bool:
    """Return whether a label has a single cell of a table, and it is one that another label lacks."""
    others = [each.codes for each in table if each is not factor]
    if not others or np.count_nonzero(factor.codes == odd) != 1:
        return False
    places = np.column_stack(others)
    return not (places[factor.codes == usual] == places[factor.codes == odd]).all(axis=1).any()


def _require_no_code(name: str, numbers: list[float]) -> None:
    codes = [x for x in numbers if (x >= 97 or x <= -7) and is_code(np.array([x]))[0]]
    rest = [x for x in numbers if x not in codes]
    if not rest or min(rest) < 0:
        return
    if far := [x for x in codes if x < 0 or x > 4 * max(rest)]:
        raise possible_code(name, f"{far[0]:g}", min(rest), max(rest), "it is a group")
