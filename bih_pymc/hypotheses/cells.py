"""Cut unions and complements of regions into cells that do not overlap, so that their masses add up.

A region A less a region B with the rows b1, b2, ... is the disjoint union of `A & not b1`,
`A & b1 & not b2`, and so on. `carve` repeats that for each further region, and drops empty pieces.
Nonlinear rows cannot be cut along, so a cell keeps them as a test for its draws.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice, permutations

import numpy as np
from numpy.typing import NDArray

from bih_pymc.hypotheses.expressions import Expression, Values
from bih_pymc.hypotheses.hypothesis import Region, RegionUnion
from bih_pymc.hypotheses.polyhedra import conflict, irredundant

_MOST_STEPS = 5_000
"""The pieces after which a search for cells gives up. Each takes a feasibility check, so this is seconds."""
_MOST_PAIRS = 2_000
"""Past so many pairs of regions, those that do not plainly exclude each other are taken to meet.

That only leaves more tests for the draws.
"""


@dataclass(frozen=True)
class Cell:
    """A region, less some others."""

    region: Region
    excluded: tuple[Region, ...] = ()

    @cached_property
    def tested(self) -> list[int]:
        """The parameters on which the cell depends other than through its linear rows."""
        others = (Region((), self.region.nonlinear), *self.excluded)
        return sorted({position for other in others for position in other.parameters})

    def passes(self, values: Values) -> NDArray[np.bool_]:
        """Test draws that are known to satisfy the linear rows."""
        return Region((), self.region.nonlinear).holds(values) & ~self._others.hold(values)

    @cached_property
    def _others(self) -> RegionUnion:
        return RegionUnion(self.excluded)


@lru_cache(maxsize=4)  # The prior and the posterior ask about the same regions.
def overlaps(regions: tuple[Region, ...]) -> NDArray[np.bool_]:
    """Return for each pair of regions whether they may share a point."""
    rows = list(dict.fromkeys(row for region in regions for row in region.linear))
    by_contrast: dict[object, list[int]] = {}
    for k, row in enumerate(rows):
        by_contrast.setdefault((row / row.terms[0][1]).terms, []).append(k)
    holders = {row: np.zeros(len(regions), dtype=bool) for row in rows}
    for k, region in enumerate(regions):
        for row in region.linear:
            holders[row][k] = True
    # Most alternatives exclude each other by two bounds on one contrast.
    may_meet = ~np.eye(len(regions), dtype=bool)
    for places in by_contrast.values():
        for one, other in permutations((rows[k] for k in places), 2):
            is_opposed = one.terms[0][1] * other.terms[0][1] < 0
            if is_opposed and sum(row.constant / abs(row.terms[0][1]) for row in (one, other)) <= 0:
                may_meet[np.ix_(holders[one], holders[other])] = False
    if len(pairs := np.argwhere(np.triu(may_meet))) <= _MOST_PAIRS:
        for j, k in pairs:
            may_meet[j, k] = may_meet[k, j] = not conflict([*regions[j].linear, *regions[k].linear])
    return may_meet


def in_turn(regions: Sequence[Region], order: Sequence[int] | None = None) -> list[Cell]:
    """Return each region less those before it that it may meet, in the given order or as they come."""
    may_meet, order = overlaps(tuple(regions)), order or range(len(regions))
    return [
        Cell(regions[k], tuple(regions[j] for j in order[:place] if may_meet[j, k]))
        for place, k in enumerate(order)
    ]


def carve(region: Region, others: Sequence[Region], most: int) -> list[Cell] | None:
    """Cut a region less some others along their linear rows; None if it takes over `most` cells."""
    found = list(islice(_cells(region, others), most + 1))
    cells = [cell for cell in found if cell is not None]
    return cells if len(found) == len(cells) <= most else None


def covers_everything(regions: Sequence[Region]) -> bool:
    """Return whether the regions can be shown to leave nothing out."""
    return carve(Region(), regions, 0) is not None


def _cells(region: Region, others: Sequence[Region]) -> Iterator[Cell | None]:
    """Yield the cells depth first, and None on giving up."""
    stack = [(iter([Cell(region)]), 0)]
    for _ in range(_MOST_STEPS):
        while (cell := next(stack[-1][0], None)) is None:
            stack.pop()
            if not stack:
                return
        done = stack[-1][1]
        if done < len(others):
            stack.append((_without(cell, others[done]), done + 1))
        else:
            rows = tuple(irredundant(cell.region.linear))
            yield Cell(Region(rows, region.nonlinear), cell.excluded)
    yield None


def _without(cell: Cell, other: Region) -> Iterator[Cell]:
    """Yield the pieces in which the other's first k - 1 rows hold and the k-th fails."""
    rows: tuple[Expression, ...] = cell.region.linear
    if not other.opposites.isdisjoint(rows) or conflict([*rows, *other.linear]):
        yield cell
        return
    for row in other.linear:
        if row not in rows and not conflict([*rows, -row]):
            yield Cell(Region((*rows, -row)), cell.excluded)
            rows = (*rows, row)
    if other.nonlinear:
        yield Cell(Region(rows), (*cell.excluded, Region((), other.nonlinear)))
