"""Labels that look like arithmetic, such as `18-25`, `1/2` and `65+`.

A label of the model is never read as arithmetic. Where it stands for one parameter it is a name
(see `Parameters.lone_names`). This module finds the rest, so that they can be refused: labels that
name nothing on their own, and numbers that are joined as in a label which the model does not have.
"""

import re
from collections.abc import Iterable

from bih_pymc.hypotheses.names import Parameters, Selection, as_number

_LEVEL_OF_TERM = re.compile(r"\[(?:[TS]\.)?((?:[^\[\]]|[\[\]](?!:|$))+)\]")
"""The level in the name of a coefficient: `age[18-25]` here, and `age[T.18-25]` in statsmodels."""
_DASHES = "-\N{EN DASH}\N{MINUS SIGN}"
_JOINED_NUMBERS = re.compile(rf"[\d.]+(?: *[{_DASHES}/] *[\d.]+)+")
_WHOLE_RANGE = re.compile(rf"(\d{{1,9}})[{_DASHES}](\d{{1,9}})")


def labels_that_need_an_index(parameters: Parameters) -> dict[str, str]:
    """Return each label that is no word, no number and no name, with a name in which it occurs."""
    variables = list(parameters.variables.values())
    if parameters.derived:
        variables.append(parameters.derived.variable)
    found: dict[str, str] = {}
    terms = list(parameters.variables)
    for variable in variables:
        whole: tuple[int | None, ...] = (None,) * len(variable.axes)
        for k, axis in enumerate(variable.axes):
            terms += [label for label in (*axis.labels, *axis.references) if "[" in label]
            for place, label in enumerate(axis.labels):
                if label not in found and _could_be_misread(label, parameters):
                    found[label] = str(Selection(variable, (*whole[:k], place, *whole[k + 1 :])))
    for term in terms:
        for level in _LEVEL_OF_TERM.findall(term):
            if _could_be_misread(level, parameters):
                found.setdefault(level, term)
    return found


def _could_be_misread(label: str, parameters: Parameters) -> bool:
    is_plain = label.isidentifier() or as_number(label) is not None
    return not is_plain and label not in parameters.lone_names


def number_patterns(labels: Iterable[str]) -> set[str]:
    """Return the ways in which some labels join numbers: `-` for `18-25`, `//` for `1/2/2020`."""
    joined = (_JOINED_NUMBERS.match(label) for label in labels)
    return {_pattern(match[0]) for match in joined if match}


def mistyped_label(text: str, at: int, patterns: set[str]) -> str:
    """Return the joined numbers at a place, if they are more likely a label than arithmetic.

    They are if a label has the same pattern. A rising range without spaces always is, since a fitted
    model does not tell its reference level, and nobody writes -7 as `18-25`.
    """
    match = _JOINED_NUMBERS.match(text, at)
    if not match or text[:at].rstrip().endswith(("*", "/", "^")):
        return ""
    ends = _WHOLE_RANGE.fullmatch(match[0])
    is_range = ends is not None and int(ends[1]) < int(ends[2])
    return match[0] if is_range or _pattern(match[0]) in patterns else ""


def _pattern(numbers: str) -> str:
    return re.sub(f"[{_DASHES}]", "-", re.sub(r"[\d. ]", "", numbers))
