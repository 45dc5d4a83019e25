"""Which combinations of the coefficients a default prior treats as exchangeable.

A default prior is stated for cells: the group means, and the slopes per SD of their covariates. A
`Layout` maps those to a model's coefficients, so that the prior does not depend on the coding of a
factor, or on the unit and origin of a covariate. Shapes below count p coefficients and c cells.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.linalg import block_diag, helmert

from bih_pymc.data.coding import require_varying
from bih_pymc.data.columns import Factor, Mask, Numeric
from bih_pymc.data.design import INTERCEPT, Block, cells_of, kronecker, subsets
from bih_pymc.hypotheses import Array
from bih_pymc.priors.cholesky import DEPENDENCE

type Subset = tuple[str, ...]

_MOST_INFLATION = 10.0
"""The variance inflation factor past which a column counts as determined by the terms below it. Ten is
the usual rule of thumb for collinearity."""


@dataclass(frozen=True, eq=False)
class Layout:
    """The coefficients are `m0 * constant + basis @ z`, with independent, centred z.

    Each z has the prior SD of a mean, where `is_slope` that of a standardised slope, and where
    `is_deviation` that of a measure around its person's level. A cell is one of the group means or
    standardised slopes that the prior treats alike. Vectors "for each cell" have the shape (c,), and
    all others (p,).
    """

    basis: Array
    """Shape (p, p)."""
    constant: Array
    """The coefficients that predict 1 for everyone."""
    is_slope: Mask
    is_deviation: Mask
    means: Array
    """Rows that turn the coefficients into group means, whose average is that at the covariate means."""
    slopes: Array
    """Rows that turn the coefficients into slopes per SD of their covariates."""
    tested: Mask
    """The coefficients that a prior's plain `mean` and `sd` refer to."""
    terms: NDArray[np.intp]
    """The number of each coefficient's term in the formula."""
    tables: NDArray[np.intp]
    """For each coefficient, 0 if it belongs to the means, and else the number of its covariate."""
    cell_tables: NDArray[np.intp]
    """For each cell, 0 if it is a mean, and else the number of its covariate."""
    profiles: NDArray[np.intp]
    """A label for each cell, which is the same for cells that the same people supply."""
    sizes: Array
    """For each cell, the number of rows that inform it."""
    clusters: Array
    """For each cell, the number of clusters that inform it; without clusters, the number of rows."""
    keeps_slopes_apart: bool = False
    """Whether the PyMC model holds means and slopes in two variables, which must be independent."""

    def worth(self, design_effects: Array) -> "Layout":
        """Return the layout in which so many rows of each cell count as one."""
        return replace(self, sizes=self.sizes / design_effects)

    @cached_property
    def cells(self) -> Array:
        """Rows that turn the coefficients into the means and then the slopes, shape (c, p)."""
        return np.vstack([self.means, self.slopes])

    @cached_property
    def cell_weights(self) -> Array:
        """Rows that turn the cells back into the coefficients, with the least weights, shape (p, c)."""
        cells = self.cells
        if np.count_nonzero(cells) == len(cells) == np.count_nonzero(cells.any(axis=0)):
            return np.divide(1, cells.T, out=np.zeros(cells.T.shape), where=cells.T != 0)
        return np.asarray(self.basis @ np.linalg.pinv(cells @ self.basis, DEPENDENCE))

    @property
    def is_seen(self) -> Mask:
        """The coefficients on which there are data."""
        return self.cells.any(axis=0)


def group_layout(counts: NDArray[np.intp] | Array, covariates: Sequence[Numeric] = ()) -> Layout:
    """Describe the means of cells with some numbers of rows, and slopes of centred covariates."""
    size, unit, observed = len(counts), np.eye(len(counts)), counts > 0
    blocks = [Block((INTERCEPT,)), *(Block((n.name,), number=n) for n in covariates)]
    slopes = term_layout(blocks, round(counts.sum()))
    is_slope = np.arange(size + len(covariates)) >= size
    tables = np.append(np.zeros(size, dtype=np.intp), slopes.tables[1:])
    sizes = np.append(counts[observed], slopes.sizes[1:]).astype(float)
    return Layout(
        basis=block_diag(unit, slopes.basis[1:, 1:]),
        constant=np.where(is_slope, 0.0, 1.0),
        is_slope=is_slope,
        is_deviation=np.zeros(len(is_slope), dtype=bool),
        means=np.pad(unit[observed], ((0, 0), (0, len(covariates)))),
        slopes=np.pad(slopes.slopes[:, 1:], ((0, 0), (size, 0))),
        tested=~is_slope,
        terms=tables,
        tables=tables,
        cell_tables=np.append(tables[:size][observed], tables[size:]),
        profiles=np.arange(len(sizes)),
        sizes=sizes,
        clusters=sizes,
        keeps_slopes_apart=True,
    )


def measures_layout(counts: NDArray[np.intp], covariates: Sequence[Numeric] = ()) -> Layout:
    """Describe each group's means of some measures, as a level and exchangeable deviations.

    `counts` is by group and measure. Each covariate has a slope for each measure.
    """
    groups, measures = counts.shape
    names = [(f"{each.name} {k}", each.values) for each in covariates for k in range(measures)]
    plain = group_layout(counts.ravel(), [Numeric(name, x, frozenset([name])) for name, x in names])
    profile = helmert(measures, full=True).T
    profile[:, 0] = 1.0
    slopes = plain.basis[counts.size :, counts.size :]
    is_deviation = np.arange(len(plain.basis)) % measures > 0
    return replace(
        plain,
        basis=block_diag(np.kron(np.eye(groups), profile), slopes),
        is_deviation=is_deviation & ~plain.is_slope,
        profiles=np.append(np.flatnonzero(counts) // measures, groups + np.arange(len(slopes))),
    )


def term_layout(
    blocks: Sequence[Block],
    count: int,
    clusters: Factor | None = None,
    weights: Array | None = None,
) -> Layout:
    """Describe the coefficients of a regression, whatever the coding of its factors.

    The level of the outcome, and the slope of each covariate, is a table over the factors' cells.
    Its grand mean, main effects and interactions get the prior that exchangeable cells imply.
    The grand mean is taken at the covariate means. Other effects are taken at zero, so that they
    depend on no slope, unless zero is so far from the data that they would be extrapolations.
    """
    ends = np.cumsum([0, *(len(block.labels) for block in blocks)])
    size = int(ends[-1])
    tables: dict[str, _EffectTable] = {}
    for block, start in zip(blocks, ends, strict=False):
        key = block.number.name if block.number else ""
        tables.setdefault(key, _EffectTable(block.number, size)).add(block, int(start))
    level = tables.get("")
    coordinates, constant, is_slope = np.zeros((size, size)), np.zeros(size), np.ones(size, bool)
    ranked = sorted(tables.values(), key=lambda table: table.rank)
    for k, table in enumerate(ranked):
        table.residualise([lower for lower in ranked[:k] if table.builds_on(lower)])
    for table in tables.values():
        if level and table.number:
            level.effects[()] += table.number.mean * table.effects[()]
    slopes, owners = [np.empty((0, size))], np.zeros(size, dtype=np.intp)
    cell_tables, counted = list[int](), list[_Counts]()
    means_first = sorted(tables.values(), key=lambda table: table is not level)
    for number, table in enumerate(means_first, start=0 if level else 1):
        scale = 1.0
        if table.number:
            require_varying(table.number)
            scale = table.number.sd
            slopes.append(scale * table.cells())
        coordinates[table.places], owners[table.places] = scale * table.coordinates(), number
        for factors in table.crossings():
            counted.append(_counts(factors, count - bool(table.number), clusters, weights))
            cell_tables += [number] * len(counted[-1].sizes)
    basis = np.linalg.inv(coordinates)
    basis[np.abs(basis) < 1e-15 * np.abs(basis).max(axis=1)[:, None]] = 0.0  # That is rounding.
    if level:
        is_slope[level.places] = False
        constant = basis[:, level.places[0]] * math.sqrt(level.cell_count(()))
    tested = np.array([label != INTERCEPT for block in blocks for label in block.labels])
    starts = np.cumsum([0, *(len(each.sizes) for each in counted[:-1])])
    profiles = [start + each.profiles for start, each in zip(starts, counted, strict=True)]
    return Layout(
        basis=basis,
        constant=constant.round(12),
        is_slope=is_slope,
        is_deviation=np.zeros(size, dtype=bool),
        means=level.cells() if level else np.empty((0, size)),
        slopes=np.vstack(slopes),
        tested=tested if tested.any() else ~tested,
        terms=np.repeat(np.arange(len(blocks)), np.diff(ends)),
        tables=owners,
        cell_tables=np.array(cell_tables),
        profiles=np.concatenate(profiles),
        sizes=np.concatenate([each.sizes for each in counted]),
        clusters=np.concatenate([each.clusters for each in counted]),
    )


class _Counts(NamedTuple):
    """The fields of `Layout` with these names, for the cells of one term."""

    sizes: Array
    clusters: Array
    profiles: NDArray[np.intp]


def _counts(
    factors: Sequence[Factor], count: int, clusters: Factor | None, weights: Array | None
) -> _Counts:
    """Count the rows and the clusters in each cell of some factors; without any, `count` rows."""
    if not factors:
        independent = len(clusters) if clusters else count
        return _Counts(np.array([count], float), np.array([independent], float), np.zeros(1, int))
    shape, cells = tuple(map(len, factors)), cells_of(factors)
    sizes = np.bincount(cells, weights, math.prod(shape)).clip(1).astype(float)
    if clusters is None:
        return _Counts(sizes, sizes, np.arange(len(sizes)))
    pairs = pd.unique(clusters.codes.astype(np.int64) * len(sizes) + cells)
    owners, cells = np.divmod(pairs, len(sizes))
    # A factor that is constant in each cluster separates people, and any other is within them.
    places = np.indices(shape).reshape(len(shape), -1)
    is_between = [
        len(pd.unique(owners * length + place[cells])) == len(clusters)
        for place, length in zip(places, shape, strict=True)
    ]
    profiles = np.ravel_multi_index(tuple(places * np.array(is_between)[:, None]), shape)
    return _Counts(sizes, np.bincount(cells, minlength=len(sizes)).clip(1).astype(float), profiles)


class _EffectTable:
    """The level, or one covariate's slope, split into orthogonal effects of the factors.

    `effects` maps each subset of the factors to the rows that turn the coefficients into its effect.
    """

    def __init__(self, number: Numeric | None, size: int) -> None:
        self.number, self._size = number, size
        self.effects: dict[Subset, Array] = {(): np.zeros((1, size))}
        self._factors: dict[str, Factor] = {}
        self.places: list[int] = []

    def add(self, block: Block, start: int) -> None:
        """Take in a term whose coefficients stand from `start` on."""
        places = list(range(start, start + len(block.labels)))
        self.places += places
        self._factors |= {factor.name: factor for factor in block.factors}
        names = [factor.name for factor in block.factors]
        for subset in subsets(names):
            pairs = zip(names, block.codings, strict=True)
            part = kronecker([self._axes(name, subset).T @ c / len(c) for name, c in pairs])
            self.effects.setdefault(subset, np.zeros((len(part), self._size)))[:, places] = part

    @property
    def rank(self) -> tuple[int, bool]:
        """Sorts the level first, and a column before its powers and products."""
        column = self.number
        return (len(column.sources), column.name not in column.sources) if column else (-1, False)

    def builds_on(self, lower: "_EffectTable") -> bool:
        """Return whether a new origin of some column would move this table's effects to another."""
        sources = self.number.sources if self.number else None
        is_part = not lower.number or (sources is not None and lower.number.sources <= sources)
        return is_part and self.effects.keys() <= lower.effects.keys()

    def residualise(self, lowers: Sequence["_EffectTable"]) -> None:
        """If lower terms all but determine the column, as year does its square, keep only the rest."""
        if not self.number or not (len(self.effects) > 1 or any(lower.number for lower in lowers)):
            return
        values = self.number.values
        roots = 1.0 if self.number.weights is None else np.sqrt(self.number.weights)
        columns = np.ones((len(lowers), len(values)))
        for row, lower in zip(columns, lowers, strict=True):
            row *= lower.number.values if lower.number else 1.0
        lengths = np.linalg.norm(columns, axis=1)
        weights = np.linalg.lstsq((columns * roots).T / lengths, values * roots)[0] / lengths
        rest = values - weights @ columns
        # The mean matters only where it would leak into the contrasts of a factor.
        whole = values if len(self.effects) > 1 else values - self.number.mean
        if ((whole * roots) ** 2).sum() > _MOST_INFLATION * ((rest * roots) ** 2).sum():
            self.number = replace(self.number, values=rest)
            for (lower, weight), subset in product(zip(lowers, weights, strict=True), self.effects):
                lower.effects[subset] += weight * self.effects[subset]

    def _axes(self, name: str, subset: Subset) -> Array:
        """Return a factor's contrasts if it is in the subset, or else its mean."""
        count = len(self._factors[name])
        return np.asarray(helmert(count).T * count**0.5) if name in subset else np.ones((count, 1))

    def _largest(self) -> list[Subset]:
        return [term for term in self.effects if not any(set(term) < set(x) for x in self.effects)]

    def crossings(self) -> list[list[Factor]]:
        """Return the factors of each largest term, in the order of `cells`."""
        return [[self._factors[name] for name in term] for term in self._largest()]

    def cell_count(self, subset: Subset) -> int:
        """Return the fewest cells among the terms that hold an effect."""
        holders = (term for term in self._largest() if set(subset) <= set(term))
        return min(math.prod(len(self._factors[name]) for name in term) for term in holders)

    def coordinates(self) -> Array:
        """Return the effects, scaled to have the variance of one of the exchangeable cells."""
        scaled = [rows * self.cell_count(part) ** 0.5 for part, rows in self.effects.items()]
        return np.vstack(scaled)

    def cells(self) -> Array:
        """Return the cell values of each largest term, averaged over the other factors."""
        tables = []
        for term in self._largest():
            parts = subsets(term)
            axes = (kronecker([self._axes(name, part) for name in term]) for part in parts)
            effects = [x @ self.effects[part] for x, part in zip(axes, parts, strict=True)]
            tables.append(np.sum(effects, axis=0))
        return np.vstack(tables)
