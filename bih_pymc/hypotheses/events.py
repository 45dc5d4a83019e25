"""Short forms for a contingency table: `P(cured | dose)`, `odds_ratio(a, b | c)`, `independent(a, b)`."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, pairwise, product

import numpy as np
from numpy.typing import NDArray

from bih_pymc.errors import suggestion
from bih_pymc.hypotheses.expressions import Expression, apply, number
from bih_pymc.hypotheses.names import Axis, Operand, Parameters, Selection, Variable
from bih_pymc.hypotheses.passage import Passage

type Mask = NDArray[np.bool_]
type Event = dict[int, int | None]
"""The place on each axis that is named; None stands for each place in turn."""

_USAGES = {
    "P": "P(a | b, c)",
    "odds_ratio": "odds_ratio(a, b | c)",
    "independent": "independent(a, b | c)",
    "symmetric": "symmetric(before, after | c)",
    "common_odds_ratio": "common_odds_ratio(a, b | c)",
}
QUERIES = tuple(_USAGES)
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
    if len(set(named)) < len(named) or (function != "P" and len(event) != 2):
        message = f"must name each factor once at most, as in {_USAGES[function]}."
        raise source.error(message, start, end)
    cells = parameters.positions(Selection(table, (None,) * len(table.axes)))

    def require_one_sample(masks: Iterable[Mask]) -> None:
        if not all(_is_one_sample(table, mask) for mask in masks):
            fixed = ", ".join(a.name for k, a in enumerate(table.axes) if k not in table.sums_over)
            message = (
                f"needs one label of {fixed} after '|', since the totals of {fixed} are fixed."
            )
            raise source.error(message, start, end)

    if function not in ("P", "odds_ratio"):
        parts = _mirrored if function == "symmetric" else _local_tables
        strata = {}
        for chosen in _combinations(table, given):
            name = ", ".join(table.axes[axis].labels[place] for axis, place in chosen.items())
            strata[name] = dict(parts(table, event, _mask(table, chosen)))
        require_one_sample(x for each in strata.values() for masks in each.values() for x in masks)
        if not (claim := _claim(cells, strata, function != "common_odds_ratio")).members:
            message = f"needs factors with two or more labels that it can pair, as in {_USAGES[function]}."
            raise source.error(message, start, end)
        return claim, end
    both, members = dict(sorted((event | given).items())), []
    sample_cells = math.prod(table.shape[axis] for axis in table.sums_over)
    for chosen in _combinations(table, both):
        within = _mask(table, {axis: chosen[axis] for axis in given})
        if function == "P":
            above, below = [_mask(table, chosen)], [within]
        else:
            a, b = (_mask(table, {axis: chosen[axis]}) for axis in event)
            above, below = [within & a & b, within & ~a & ~b], [within & a & ~b, within & ~a & b]
        require_one_sample([*above, *below])
        whole = function == "P" and within.sum() == sample_cells
        members.append(_ratio(cells, above, [] if whole else below))
    axes = tuple(table.axes[axis] for axis, place in both.items() if place is None)
    return Operand(tuple(members), axes, is_probability=function == "P"), end


def _ratio(cells: NDArray[np.intp], above: Sequence[Mask], below: Sequence[Mask]) -> Expression:
    inverses = [apply("power", [_sum(cells[mask]), number(-1.0)]) for mask in below]
    return apply("product", [*(_sum(cells[mask]) for mask in above), *inverses])


def _combinations(table: Variable, event: Event) -> Iterator[dict[int, int]]:
    """Yield each combination of places, by axis, that an event stands for."""
    options = [range(table.shape[k]) if place is None else [place] for k, place in event.items()]
    return (dict(zip(event, places, strict=True)) for places in product(*options))


def _mask(table: Variable, places: dict[int, int]) -> Mask:
    """Return the cells that lie at some places on some axes."""
    mask = np.zeros(table.shape, bool)
    mask[tuple(places.get(axis, slice(None)) for axis in range(mask.ndim))] = True
    return mask


def _local_tables(table: Variable, event: Event, within: Mask) -> Iterator[tuple[str, list[Mask]]]:
    """Yield each 2 x 2 table of neighbouring labels, with its diagonal first."""
    sides = []
    for axis, place in event.items():
        labels, places = table.axes[axis].labels, np.indices(table.shape)[axis]
        if place is None:
            pairs = enumerate(map("/".join, pairwise(labels)))
            sides.append([(name, places == k, places == k + 1) for k, name in pairs])
        elif len(labels) > 1:
            sides.append([(labels[place], places == place, places != place)])
        else:
            return
    for (rows, a, c), (columns, b, d) in product(*sides):
        yield f"{rows} by {columns}", [within & mask for mask in (a & b, c & d, a & d, c & b)]


def _mirrored(table: Variable, event: Event, within: Mask) -> Iterator[tuple[str, list[Mask]]]:
    """Yield each change from one label to another, and the change back."""
    (before, one), (after, other) = ((axis, table.axes[axis]) for axis in event)
    for a, b in combinations([label for label in one.labels if label in other.places], 2):
        changes = ({before: one.places[x], after: other.places[y]} for x, y in ((a, b), (b, a)))
        yield f"{a} to {b}", [within & _mask(table, change) for change in changes]


def _claim(
    cells: NDArray[np.intp], strata: dict[str, dict[str, list[Mask]]], is_zero: bool
) -> Operand:
    """Return the log ratios of each stratum, or else their changes from one stratum to the next."""

    def log_ratio(masks: list[Mask]) -> Expression:
        return apply("log", [_ratio(cells, masks[: len(masks) // 2], masks[len(masks) // 2 :])])

    logs = {k: {name: log_ratio(x) for name, x in tables.items()} for k, tables in strata.items()}
    if not is_zero:
        pairs = pairwise(logs)
        logs = {f"{b} less {a}": {x: logs[b][x] - logs[a][x] for x in logs[a]} for a, b in pairs}
    named = {f"{name}, {k}".rstrip(", "): logs[k][name] for k in logs for name in logs[k]}
    return Operand(list(named.values()), (Axis(tuple(named)),), is_claim=True)


def _sum(cells: NDArray[np.intp]) -> Expression:
    return Expression(tuple((position, 1.0) for position in cells.tolist()))


def _is_one_sample(table: Variable, mask: Mask) -> bool:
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
