"""Short forms for a contingency table: `P(cured | dose)` and `odds_ratio(cured, treated | site)`."""

import math
import re
from itertools import product

import numpy as np
from numpy.typing import NDArray

from bih_pymc.errors import suggestion
from bih_pymc.hypotheses.expressions import Expression, apply, number
from bih_pymc.hypotheses.names import Operand, Parameters, Selection, Variable
from bih_pymc.hypotheses.passage import Passage

type Event = dict[int, int | None]
"""The place on each axis that is named; None stands for each place in turn."""

QUERIES = ("P", "odds_ratio")
_NEXT = re.compile(r"\s*([,|)])\s*")


def read_query(
    source: Passage, parameters: Parameters, function: str, start: int, at: int
) -> tuple[Operand, int]:
    """Return a short form's value for each label of the factors left open, and where it ends."""
    table = next((v for v in parameters.variables.values() if v.sums_over and v.axes[0].name), None)
    if table is None:
        raise source.error(f"uses {function}, which is for contingency_table().", start, at)
    event, given, end = _read_events(source, table, at)
    named = [axis for side in (event, given) for axis in side]
    if len(set(named)) < len(named) or (function == "odds_ratio" and len(event) != 2):
        usage = "P(a | b, c)" if function == "P" else "odds_ratio(a, b | c)"
        raise source.error(f"must name each factor once at most, as in {usage}.", start, end)
    cells = parameters.positions(Selection(table, (None,) * len(table.axes)))
    opened = sorted(axis for axis, place in (event | given).items() if place is None)
    sample_cells = math.prod(table.shape[axis] for axis in table.sums_over)
    members = []
    for places in product(*(range(table.shape[axis]) for axis in opened)):
        chosen = event | given | dict(zip(opened, places, strict=True))
        masks = {axis: np.indices(table.shape)[axis] == place for axis, place in chosen.items()}
        within = np.logical_and.reduce([np.ones(table.shape, bool), *(masks[k] for k in given)])
        if function == "P":
            above, below = [np.logical_and.reduce(list(masks.values()))], [within]
        else:
            a, b = (masks[axis] for axis in event)
            above, below = [within & a & b, within & ~a & ~b], [within & a & ~b, within & ~a & b]
        if not all(_is_one_sample(table, mask) for mask in (*above, *below)):
            fixed = ", ".join(a.name for k, a in enumerate(table.axes) if k not in table.sums_over)
            message = (
                f"needs one label of {fixed} after '|', since the totals of {fixed} are fixed."
            )
            raise source.error(message, start, end)
        whole = function == "P" and within.sum() == sample_cells
        inverses = [] if whole else [apply("power", [_sum(cells[m]), number(-1.0)]) for m in below]
        members.append(apply("product", [*(_sum(cells[mask]) for mask in above), *inverses]))
    axes = tuple(table.axes[axis] for axis in opened)
    return Operand(tuple(members), axes, is_probability=function == "P"), end


def _sum(cells: NDArray[np.intp]) -> Expression:
    return Expression(tuple((position, 1.0) for position in cells.tolist()))


def _is_one_sample(table: Variable, mask: NDArray[np.bool_]) -> bool:
    return int(np.count_nonzero(mask.any(axis=table.sums_over))) == 1


def _read_events(source: Passage, table: Variable, at: int) -> tuple[Event, Event, int]:
    """Read labels, `factor=label` pairs and factor names, before and after a bar."""
    spellings: dict[str, list[tuple[int, int | None]]] = {}
    for k, axis in enumerate(table.axes):
        spellings.setdefault(axis.name, []).append((k, None))
        for place, label in enumerate(axis.labels):
            for word in (label, f"{axis.name}={label}"):
                spellings.setdefault(word, []).append((k, place))
    spellings = {_tidy(word): meanings for word, meanings in spellings.items()}
    events: list[Event] = [{}]
    text, longest = source.text, max(map(len, spellings))
    while True:
        ends = list(_NEXT.finditer(text, at, at + 2 * longest + 80))
        if not ends:
            raise source.error("leaves a bracket open.", at - 1, at)
        # A label may hold a comma or a bracket itself, so the longest known reading wins.
        end = next((e for e in reversed(ends) if _tidy(text[at : e.start()]) in spellings), ends[0])
        word = _tidy(text[at : end.start()])
        if len(meanings := spellings.get(word, [])) != 1:
            options = [table.axes[k].name + ("" if p is None else f"={word}") for k, p in meanings]
            hint = f"Write {' or '.join(options)}." if options else suggestion(word, spellings)
            raise source.error(f"names {word!r}, which is not one label. {hint}", at, end.start())
        if meanings[0][0] in events[-1] or (end[1] == "|" and len(events) > 1):
            raise source.error("names a factor twice, or has a second '|'.", at, end.end(1))
        events[-1] |= dict(meanings)
        if end[1] == "|":
            events.append({})
        if end[1] == ")":
            return events[0], events[-1] if len(events) > 1 else {}, end.end(1)
        at = end.end()


def _tidy(word: str) -> str:
    return re.sub(r"\s*==?\s*", "=", word.replace("`", "").strip())
