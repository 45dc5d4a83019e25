"""Which combinations of the coefficients a default prior treats as exchangeable."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag, helmert

from bih_pymc.data.columns import Mask, Numeric
from bih_pymc.data.design import INTERCEPT, Block, kronecker, subsets
from bih_pymc.errors import DataError
from bih_pymc.hypotheses.expressions import Array

type Subset = tuple[str, ...]

_MOST_INFLATION = 10.0
"""Of a column's sum of squares, over what the terms below it leave of that."""


@dataclass(frozen=True)
class Layout:
    """The coefficients are `m0 * constant + basis @ z`, with independent, centred z.

    Each z has the prior SD of a mean, or where `is_slope` that of a standardised slope.
    """

    basis: Array
    constant: Array
    """The coefficients that predict 1 for everyone."""
    is_slope: Mask
    means: Array
    """Rows that turn the coefficients into group means, whose average is that at the covariate means."""
    slopes: Array
    """Rows that turn the coefficients into slopes per SD of their covariates."""
    tested: Mask
    """The coefficients that a prior's plain `mean` and `sd` refer to."""

    @property
    def is_seen(self) -> Mask:
        """The coefficients on which there are data."""
        return np.vstack([self.means, self.slopes]).any(axis=0)


def group_layout(observed: Mask, covariates: Sequence[Numeric] = ()) -> Layout:
    """Describe cell means, of which some are observed, and slopes of centred covariates."""
    size, unit = len(observed), np.eye(len(observed))
    own = term_layout([Block((INTERCEPT,)), *(Block((n.name,), number=n) for n in covariates)])
    is_slope = np.arange(size + len(covariates)) >= size
    return Layout(
        block_diag(unit, own.basis[1:, 1:]),
        np.where(is_slope, 0.0, 1.0),
        is_slope,
        np.pad(unit[observed], ((0, 0), (0, len(covariates)))),
        np.pad(own.slopes[:, 1:], ((0, 0), (size, 0))),
        ~is_slope,
    )


def require_varying(number: Numeric) -> None:
    """Refuse a constant predictor."""
    if np.ptp(number.values) <= 1e-14 * abs(number.values[0]):
        raise DataError(f"{number.name!r} is constant, so it can have no slope.")


def _spread_of(number: Numeric) -> float:
    require_varying(number)
    return float(number.values.std(ddof=1))


def term_layout(blocks: Sequence[Block]) -> Layout:
    """Describe the coefficients of a regression, whatever the coding of its factors.

    The level of the outcome, and the slope of each covariate, is a table over the factors' cells.
    Its grand mean, main effects and interactions get the prior that exchangeable cells imply.
    The grand mean is taken at the covariate means. Other effects are taken at zero, so that they
    lean on no slope, unless zero is so far from the data that they would be extrapolations.
    """
    ends = np.cumsum([0, *(len(block.labels) for block in blocks)])
    size = int(ends[-1])
    tables: dict[str, _Table] = {}
    for block, start in zip(blocks, ends, strict=False):
        key = block.number.name if block.number else ""
        tables.setdefault(key, _Table(block.number, size)).add(block, int(start))
    level = tables.get("")
    coordinates, constant, is_slope = np.zeros((size, size)), np.zeros(size), np.ones(size, bool)
    ranked = sorted(tables.values(), key=lambda table: table.rank)
    for k, table in enumerate(ranked):
        table.part_from([lower for lower in ranked[:k] if table.builds_on(lower)])
    for table in tables.values():
        if level and table.number:
            level.effects[()] += table.number.values.mean() * table.effects[()]
    slopes = [np.empty((0, size))]
    for table in tables.values():
        scale = _spread_of(table.number) if table.number else 1.0
        coordinates[table.places] = scale * table.coordinates()
        slopes += [scale * table.cells()] if table.number else []
    basis = np.linalg.inv(coordinates)
    if level:
        is_slope[level.places] = False
        constant = basis[:, level.places[0]] * math.sqrt(level.cell_count(()))
    tested = np.array([label != INTERCEPT for block in blocks for label in block.labels])
    means = level.cells() if level else np.empty((0, size))
    tested = tested if tested.any() else ~tested
    return Layout(_tidy(basis), constant.round(12), is_slope, means, np.vstack(slopes), tested)


def _tidy(matrix: Array) -> Array:
    return np.where(np.abs(matrix) < 1e-15 * np.abs(matrix).max(axis=1)[:, None], 0.0, matrix)


class _Table:
    """The level, or one covariate's slope, split into orthogonal effects of the factors."""

    def __init__(self, number: Numeric | None, size: int) -> None:
        self.number, self._size = number, size
        self.effects: dict[Subset, Array] = {(): np.zeros((1, size))}
        self._levels: dict[str, int] = {}
        self._places: list[int] = []

    @property
    def places(self) -> NDArray[np.intp]:
        return np.array(self._places)

    def add(self, block: Block, start: int) -> None:
        places = list(range(start, start + len(block.labels)))
        self._places += places
        self._levels |= {factor.name: len(factor) for factor in block.factors}
        names = [factor.name for factor in block.factors]
        for subset in subsets(names):
            pairs = zip(names, block.codings, strict=True)
            part = kronecker([self._axes(name, subset).T @ c / len(c) for name, c in pairs])
            self.effects.setdefault(subset, np.zeros((len(part), self._size)))[:, places] = part

    @property
    def rank(self) -> tuple[int, bool]:
        """Sorts the level first, and a column before its powers and products."""
        own = self.number
        return (len(own.sources), own.name not in own.sources) if own else (-1, False)

    def builds_on(self, lower: "_Table") -> bool:
        """Return whether a new origin of some column would move this table's effects to another."""
        is_part = not lower.number or bool(
            self.number and lower.number.sources <= self.number.sources
        )
        return is_part and self.effects.keys() <= lower.effects.keys()

    def part_from(self, lowers: Sequence["_Table"]) -> None:
        """If lower terms all but determine the column, as year does its square, keep only the rest."""
        if not self.number or not (len(self.effects) > 1 or any(own.number for own in lowers)):
            return
        values = self.number.values
        columns = np.ones((len(lowers), len(values)))
        for row, lower in zip(columns, lowers, strict=True):
            row *= lower.number.values if lower.number else 1.0
        lengths = np.linalg.norm(columns, axis=1)
        weights = np.linalg.lstsq(columns.T / lengths, values)[0] / lengths
        rest = values - weights @ columns
        # The mean matters only where it would leak into the contrasts of a factor.
        whole = values if len(self.effects) > 1 else values - values.mean()
        if whole @ whole > _MOST_INFLATION * (rest @ rest):
            self.number = replace(self.number, values=rest)
            for (lower, weight), subset in product(zip(lowers, weights, strict=True), self.effects):
                lower.effects[subset] += weight * self.effects[subset]

    def _axes(self, name: str, subset: Subset) -> Array:
        """Return a factor's contrasts if it is in the subset, or else its mean."""
        count = self._levels[name]
        return np.asarray(helmert(count).T * count**0.5) if name in subset else np.ones((count, 1))

    def _largest(self) -> list[Subset]:
        return [own for own in self.effects if not any(set(own) < set(o) for o in self.effects)]

    def cell_count(self, subset: Subset) -> int:
        """Return the fewest cells among the terms that hold an effect."""
        holders = (term for term in self._largest() if set(subset) <= set(term))
        return min(math.prod(self._levels[name] for name in term) for term in holders)

    def coordinates(self) -> Array:
        return np.vstack([rows * self.cell_count(own) ** 0.5 for own, rows in self.effects.items()])

    def cells(self) -> Array:
        """Return the cell values of each largest term, averaged over the other factors."""
        tables = []
        for term in self._largest():
            axes = {
                own: kronecker([self._axes(name, own) for name in term]) for own in subsets(term)
            }
            tables.append(np.sum([axes[own] @ self.effects[own] for own in axes], axis=0))
        return np.vstack(tables)
