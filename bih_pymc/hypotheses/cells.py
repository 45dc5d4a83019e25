"""Cut unions and complements of regions into cells that do not overlap."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from bih_pymc.hypotheses.expressions import Expression, Values
from bih_pymc.hypotheses.hypothesis import Region
from bih_pymc.hypotheses.polyhedra import conflict, irredundant

# Feasibility checks after which a search for cells gives up.
_MOST_STEPS = 5_000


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
        result = Region((), self.region.nonlinear).holds(values)
        for other in self.excluded:
            result = result & ~other.holds(values)
        return result


def overlapping(region: Region, others: Sequence[Region]) -> tuple[Region, ...]:
    """Return those of the others that may share a point with a region."""
    return tuple(other for other in others if not conflict([*region.linear, *other.linear]))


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
    if conflict([*rows, *other.linear]):
        yield cell
        return
    for row in other.linear:
        if row not in rows and not conflict([*rows, -row]):
            yield Cell(Region((*rows, -row)), cell.excluded)
            rows = (*rows, row)
    if other.nonlinear:
        yield Cell(Region(rows), (*cell.excluded, Region((), other.nonlinear)))
