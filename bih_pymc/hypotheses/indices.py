"""Read what stands between square brackets: labels, ':', ranges of labels, and all labels but some."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from bih_pymc.errors import HypothesisError, listing, suggestion
from bih_pymc.hypotheses.names import Axis, Entry, Selection, Variable
from bih_pymc.hypotheses.passage import Passage

type _Refusal = Callable[[str], HypothesisError]

NO_ROWS = "names {!r}, for which the data hold no usable row."
REFERENCE = (
    "names {!r}, the reference level. The others are differences from it, so write 0 for it."
)
_INDEX_END = re.compile(r"\s*([,\]])\s*")
_QUOTED = re.compile(r"""`([^`]*)`|'([^']*)'|"([^"]*)\"""")
_LABEL = r"""\s*(?:`[^`]*`|'[^']*'|"[^"]*"|[^,\]{}]+)"""
_LISTED = re.compile(_LABEL)
_NOT = re.compile(rf"not(?:\s*\{{([^{{}}]+)\}}|\s+({_LABEL}))\s*([,\]])\s*")
_ROOM = 10
"""For the colon, the spaces and the quotes of a range."""


def read_index(source: Passage, variable: Variable, start: int, at: int) -> tuple[Selection, int]:
    """Read one entry for each axis. Labels may hold commas, colons and brackets themselves."""
    text = source.text
    at, optional = len(text) - len(text[at:].lstrip()), variable.optional_axes
    skipped = optional if optional and _fills(text, at, variable.axes[optional:]) else 0
    index: list[Entry] = [0] * skipped
    for k, axis in enumerate(variable.axes[skipped:], start=skipped):
        closer = "]" if k == len(variable.axes) - 1 else ","
        readings = list(_readings(text, at, 2 * axis.longest + _ROOM))
        known = [(label, end) for label, end in readings if label == ":" or _has(axis, label)]
        known = known or [(label, end) for label, end in readings if _ends(axis, label)]
        if not known and (match := _NOT.match(text, at)) and match[3] == closer:
            index.append(
                _all_but(
                    variable,
                    axis,
                    match[1] or match[2],
                    partial(source.error, start=at, end=match.start(3)),
                )
            )
            at = match.end() if closer == "," else match.end(3)
            continue
        fitting = [(label, end) for label, end in known if end[1] == closer]
        if not fitting and (known or not readings):
            example = variable.spell(axis.labels[0] for axis in variable.axes)
            message = f"needs one label or ':' for each axis of {variable.name}, as in {example}."
            raise source.error(message, start, known[0][1].end(1) if known else at)
        if not fitting:
            label, end = min(readings, key=lambda r: r[0].count("[") != r[0].count("]"))
            raise source.error(_unknown(variable, axis, label), at, end.start())
        label, end = fitting[-1]
        error = partial(source.error, start=at, end=end.start())
        index.append(_entry(variable, axis, label, error))
        at = end.end() if closer == "," else end.end(1)
    return Selection(variable, tuple(index), skipped > 0), at


def _all_but(variable: Variable, axis: Axis, written: str, error: _Refusal) -> tuple[int, ...]:
    """Return the places of all labels but those of a list. A label that holds a comma needs quotes."""
    labels = [
        _QUOTED.sub(lambda quoted: quoted[0][1:-1], x.strip()) for x in _LISTED.findall(written)
    ]
    for label in labels:
        if not _has(axis, label):
            raise error(_unknown(variable, axis, label))
    if not (kept := set(range(len(axis.labels))) - set(map(axis.find, labels))):
        raise error(f"leaves out every label of {variable.name}.")
    return tuple(sorted(kept))


def _fills(text: str, at: int, axes: Sequence[Axis]) -> bool:
    """Return whether the rest of an index holds exactly one entry for each of some axes."""
    axis, *later = axes
    for label, end in _readings(text, at, 2 * axis.longest + _ROOM):
        is_entry = (_has(axis, label) or _ends(axis, label)) and end[1] == ("," if later else "]")
        if is_entry and (not later or _fills(text, end.end(), later)):
            return True
    return False


def _has(axis: Axis, label: str) -> bool:
    return label in axis.absent or axis.find(label) is not None


def _ends(axis: Axis, text: str) -> tuple[str, str] | None:
    """Return the first and the last label of a range such as `2001:2010`, `2001:` or `:2010`."""
    for colon in re.finditer(":", text):
        sides = text[: colon.start()].strip(), text[colon.end() :].strip()
        first, last = (_QUOTED.sub(lambda quoted: quoted[0][1:-1], side) for side in sides)
        first, last = first or axis.labels[0], last or axis.labels[-1]
        if _has(axis, first) and _has(axis, last):
            return first, last
    return None


def _entry(variable: Variable, axis: Axis, label: str, error: _Refusal) -> int | range | None:
    """Return the place of a known label, the places between two known labels, or None for ':'."""
    ends = None if label == ":" or _has(axis, label) else _ends(axis, label)
    for end in ends or [label]:
        if end in axis.absent:
            raise error(NO_ROWS.format(end))
    if ends is None:
        return axis.find(label)
    if not axis.ordered:
        raise error(
            f"names {label!r}, which is not a label of {variable.name}. Nor can it be a range, as you "
            f"did not choose the order of {listing(axis.labels)}. For that, use an ordered categorical."
        )
    first, last = (axis.find(end) or 0 for end in ends)
    if first > last:
        raise error(f"has a range that runs backwards. The labels are {listing(axis.labels)}.")
    return range(first, last + 1)


def _unknown(variable: Variable, axis: Axis, label: str) -> str:
    if label in axis.references:
        return REFERENCE.format(label)
    if axis.ordered and label.count(":") == 1:
        ends = [end.strip() for end in label.split(":")]
        label = next((end for end in ends if end and not _has(axis, end)), label)
    hint = suggestion(label, axis.labels)
    if label.lstrip("-").isdigit():
        hint = f"An index is a label, never a position: {listing(axis.labels)}."
    return f"names {label!r}, which is not a label of {variable.name}. {hint}"


def _readings(text: str, at: int, longest: int) -> Iterator[tuple[str, re.Match[str]]]:
    """Yield each stretch of text that could be an entry, with the comma or bracket after it."""
    quoted = _QUOTED.match(text, at)
    if quoted and (end := _INDEX_END.match(text, quoted.end())):
        yield quoted[0][1:-1], end
    for end in _INDEX_END.finditer(text, at):
        yield text[at : end.start()], end
        if end.start() - at > longest:
            return
