"""A hypothesis as an order diagram, with the constraints that the data strain."""

from collections.abc import Sequence
from graphlib import TopologicalSorter

import numpy as np

from bih_pymc.errors import HypothesisError
from bih_pymc.hypotheses import linked
from bih_pymc.hypotheses.parts import Quantity
from bih_pymc.hypotheses.posets import Poset
from bih_pymc.results.canvas import Axes, Plot, Style, UserAxes, canvas, label
from bih_pymc.results.diagnosis import Check

type Places = dict[Quantity, tuple[float, float]]
type Ends = tuple[Quantity, Quantity]

_MOST_ALTERNATIVES = 4
"""So many panels fit side by side."""
_LINES: dict[bool, Style] = {
    False: {"color": "C0", "linewidth": 1.4},
    True: {"color": "C1", "linewidth": 2.6, "linestyle": (0, (2, 1.2))},
}


def plot_diagram(name: str, alternatives: Sequence[Sequence[Check]], ax: UserAxes) -> Plot:
    """Draw a panel for each alternative, with the larger quantities above the smaller."""
    if len(alternatives) > _MOST_ALTERNATIVES:
        raise HypothesisError(
            f"{name} has {len(alternatives)} alternatives, past the diagram's limit of "
            f"{_MOST_ALTERNATIVES}. diagnose() lists all constraints."
        )
    layouts = [_places(checks) for checks in alternatives]
    spans = np.array([np.ptp([*places.values()], axis=0) + 1 for places in layouts])
    size = max(1.9 * spans[:, 0].sum(), 5.5), 1.3 + 0.85 * spans[:, 1].max()
    collection, axes = canvas(len(alternatives), size, ax)
    for k, (axis, checks, places) in enumerate(zip(axes, alternatives, layouts, strict=True)):
        _draw(axis, checks, places)
        axis.set_title(label("or" if k else name, 50 // len(alternatives), 3), fontsize="medium")
    key = (
        "Larger values stand higher. A number is the posterior probability\n"
        "of a constraint. A dashed line is one that the data strain."
    )
    (axes[0].set_xlabel if ax is not None else axes[0].figure.supxlabel)(key, fontsize="small")
    return collection


def _ends(check: Check) -> Ends:
    """Return the larger side first."""
    part = check.part
    return (part.right, part.left) if part.relation == "<" else (part.left, part.right)


def _places(checks: Sequence[Check]) -> Places:
    """Put tied quantities side by side, each row above all that it exceeds."""
    pairs = [_ends(check) for check in checks]
    nodes = list(dict.fromkeys(side for pair in pairs for side in pair))
    ties = [_ends(check) for check in checks if check.part.relation in "=~"]
    block = {node: nodes.index(tied[0]) for tied in _connected(nodes, ties) for node in tied}
    below: dict[int, set[int]] = {node: set() for node in block.values()}
    for high, low in (_ends(c) for c in checks if c.part.relation in "<>"):
        # `a ~ b & a > b` stays within one row, and no tie may close a circle.
        if block[high] not in _reached(below, block[low]):
            below[block[high]].add(block[low])
    levels: dict[int, int] = {}
    for node in TopologicalSorter(below).static_order():
        levels[node] = 1 + max((levels[other] for other in below[node]), default=-1)
    for node in reversed(list(levels)):
        over = [levels[other] for other in below if node in below[other]]
        levels[node] = min(over, default=levels[node] + 1) - 1
    places: Places = {}
    start = 0.0
    for members in _connected(nodes, pairs):
        centred = _arranged(members, block, levels, pairs)
        width = np.ptp([x for x, _ in centred.values()])
        places |= {node: (start + width / 2 + x, y) for node, (x, y) in centred.items()}
        start += width + 1
    return places


def _connected(nodes: list[Quantity], pairs: list[Ends]) -> list[list[Quantity]]:
    groups = [[k] for k in range(len(nodes))] + [list(map(nodes.index, pair)) for pair in pairs]
    return [[nodes[k] for k in piece if k < len(nodes)] for piece in linked(groups)]


def _reached(below: dict[int, set[int]], start: int) -> set[int]:
    found, waiting = {start}, [start]
    while waiting:
        waiting += (new := below[waiting.pop()] - found)
        found |= new
    return found


def _arranged(
    nodes: list[Quantity], block: dict[Quantity, int], levels: dict[int, int], pairs: list[Ends]
) -> Places:
    """Centre each row, and put each block under the mean place of its neighbours above."""
    places: Places = {}

    def barycentre(node: Quantity) -> tuple[float, int]:
        above = [places[a][0] for a, b in pairs if block.get(b) == block[node] and a in places]
        return float(np.mean(above or [0.0])), block[node]

    for level in sorted({levels[block[node]] for node in nodes}, reverse=True):
        row = sorted((node for node in nodes if levels[block[node]] == level), key=barycentre)
        places |= {node: (k - (len(row) - 1) / 2, level) for k, node in enumerate(row)}
    return places


def _worth_drawing(checks: Sequence[Check]) -> list[Check]:
    """Leave out an order that follows from the others, unless the data strain it."""
    nodes = list(dict.fromkeys(side for check in checks for side in _ends(check)))
    pairs = {c: tuple(map(nodes.index, _ends(c))) for c in checks if c.part.relation in "<>"}
    poset = Poset.of((high, low) for high, low in pairs.values())
    covers = {(poset.labels[high], poset.labels[low]) for high, low in poset.covers()}
    return [c for c in checks if c not in pairs or pairs[c] in covers or c.is_strained]


def _draw(axis: Axes, checks: Sequence[Check], places: Places) -> None:
    centred: Style = {"ha": "center", "va": "center"}
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    for k, check in enumerate(_worth_drawing(checks)):
        start, end = (np.array(places[side]) for side in _ends(check))
        step, is_tie = end - start, check.part.relation in "=~"
        # A line that passes other rows or members bends around them.
        bend = 0.45 * (abs(step[1]) > 1 or (not step[1] and abs(step[0]) > 1))
        t = np.linspace(0, 1, 21)[:, None]
        aside = np.array([1.0, 0.0] if step[1] else [0.0, 1.0])
        line = start + t * step + 4 * bend * t * (1 - t) * aside
        axis.plot(*line.T, zorder=2, **_LINES[check.is_strained])
        crosses = step[0] and step[1] and not bend
        x, y = line[(7 if k % 2 else 13) if crosses else 10]
        caption = f"{check.part.relation}\n{check.caption}".strip() if is_tie else check.caption
        weight = "bold" if check.is_strained else "normal"
        axis.text(x, y, caption, fontsize="x-small", fontweight=weight, bbox=backing, **centred)
    box = {"boxstyle": "round", "facecolor": "white", "edgecolor": "0.3"}
    for node, place in places.items():
        axis.text(*place, label(node.name, 16), fontsize="small", bbox=box, zorder=4, **centred)
    low, high = np.min([*places.values()], axis=0), np.max([*places.values()], axis=0)
    axis.set(xlim=(low[0] - 0.6, high[0] + 0.6), ylim=(low[1] - 0.4, high[1] + 0.55))
    axis.set(xticks=[], yticks=[], frame_on=False)
