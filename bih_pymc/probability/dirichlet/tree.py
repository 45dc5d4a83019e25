"""The Dirichlet-tree distribution, also called the nested Dirichlet (Dennis, 1991).

Each sample is split into branches, of which some are split again, down to the cells. The splits
have independent Dirichlet distributions, and a cell's probability is the product of the shares on
its path. So the rates within the rows of a table can have a prior of their own, while the sizes of
the rows keep theirs. Multinomial counts update it as they do a Dirichlet.

A hypothesis is weighed by writing it in the shares. The totals then cancel from a conditional
probability or an odds ratio, and all routes of plain Dirichlets apply.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from bih_pymc.hypotheses import Array, Expression, Hypothesis, Values, combine, number, parameter
from bih_pymc.hypotheses.expressions import apply, solutions
from bih_pymc.hypotheses.hypothesis import Region
from bih_pymc.probability.counting import count_draws
from bih_pymc.probability.dirichlet.distribution import Dirichlets, LogGammas
from bih_pymc.probability.dirichlet.products import powers_of, sums_in
from bih_pymc.probability.estimate import Effort, Estimate, Mass


class InShares(NamedTuple):
    """A hypothesis on the shares of a tree, whose mass times `factor` is that on the cells."""

    shares: Dirichlets
    hypothesis: Hypothesis
    factor: Estimate


@dataclass(frozen=True, eq=False)
class DirichletTree:
    """Branches with Dirichlet `shapes`. The first `cells` of them are the cells.

    Both arrays have an entry for each branch. `parents` has the branch that each one is a share of,
    or -1 - k for a share of sample k.
    """

    shapes: Array
    parents: NDArray[np.intp]
    cells: int

    @property
    def is_flat(self) -> bool:
        """Whether each sample is a plain Dirichlet."""
        return len(self.shapes) == self.cells

    @cached_property
    def shares(self) -> Dirichlets:
        """The distribution of each branch's share of its parent."""
        return Dirichlets(self.shapes, np.unique(self.parents, return_inverse=True)[1])

    @cached_property
    def paths(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """All pairs of a cell and a branch that holds it, from the cells up, as two arrays."""
        cells, branches = [np.arange(self.cells)], [np.arange(self.cells)]
        while (is_nested := self.parents[branches[-1]] >= 0).any():
            cells.append(cells[-1][is_nested])
            branches.append(self.parents[branches[-1][is_nested]])
        return np.concatenate(cells), np.concatenate(branches)

    @property
    def log_normaliser(self) -> float:
        """The log of the product of the splits' multivariate beta functions."""
        totals = np.bincount(self.shares.simplex, self.shapes)
        return float(gammaln(self.shapes).sum() - gammaln(totals).sum())

    def updated(self, counts: NDArray[np.int64]) -> Self:
        """Return the posterior, given a count for each cell."""
        cells, branches = self.paths
        return replace(self, shapes=self.shapes + np.bincount(branches, counts[cells]))

    def probabilities(self, shares: Array) -> Array:
        """Return the cells, given the shares of all branches along the last axis."""
        cells, branches = self.paths
        order = cells.argsort()
        starts = np.searchsorted(cells[order], np.arange(self.cells))
        return np.multiply.reduceat(shares[..., branches[order]], starts, axis=-1)

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        shares, rewritten, factor = self.in_shares(hypothesis)
        mass = shares.mass(rewritten, effort)
        return Mass(mass.inside * factor, mass.outside) if factor.log_value else mass

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        return count_draws(self, hypothesis, effort, cost=0.0)

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        paths = {cell: self._path(cell) for cell in hypothesis.parameters}
        branches = sorted({branch for path in paths.values() for branch in path})
        drawn = dict(zip(branches, LogGammas(self.shares, branches).draw(rng, size).T, strict=True))
        return {cell: np.prod([drawn[k] for k in path], axis=0) for cell, path in paths.items()}

    def in_shares(self, hypothesis: Hypothesis) -> InShares:
        """Write a hypothesis in the shares, without the factors that all terms of a row have.

        Such a factor does not change an inequality. The density of `total * x = 0` is that of
        `x = 0` times the mean of 1 / total, which takes one from that branch's shape.
        """
        if self.is_flat:
            return InShares(self.shares, hypothesis, Estimate(0.0))
        shapes, ties = self.shapes.copy(), []
        for tie in map(self._rewritten, hypothesis.ties):
            common = _common_shares(tie)
            if all(shapes[branch] > power for branch, power in common.items()):
                shapes[list(common)] -= list(common.values())
                tie = _divided(tie, common)
            ties.append(tie)
        equalities = Region.of(ties)
        solved, regions = solutions(equalities.linear), []
        for region in hypothesis.regions:
            rows = [_divided(row, _common_shares(row)) for row in map(self._rewritten, region.rows)]
            regions.append(Region.of([row.substitute(solved) for row in rows]))
        rewritten = replace(
            hypothesis,
            regions=tuple(regions),
            equalities=equalities.linear,
            nonlinear_equalities=tuple(tie.substitute(solved) for tie in equalities.nonlinear),
        )
        tilted = replace(self, shapes=shapes)
        factor = Estimate(tilted.log_normaliser - self.log_normaliser)
        return InShares(tilted.shares, rewritten, factor)

    @cached_property
    def _sizes(self) -> NDArray[np.intp]:
        """The number of cells in each branch."""
        return np.bincount(self.paths[1])

    def _path(self, cell: int) -> list[int]:
        """Return the branches from a cell's sample down to the cell."""
        path = [cell]
        while self.parents[path[0]] >= 0:
            path.insert(0, int(self.parents[path[0]]))
        return path

    def _total(self, paths: Sequence[list[int]]) -> Expression:
        """Return the sum of some cells as a share of the branch from which their paths start."""
        below: dict[int, list[list[int]]] = {}
        for branch, *rest in paths:
            below.setdefault(branch, []).append(rest)
        parts = []
        for branch, rests in below.items():
            powers = Counter({parameter(branch): 1})
            if len(rests) < self._sizes[branch]:
                powers.update(powers_of(self._total(rests)))
            parts.append((_product(powers), 1.0))
        return combine(parts)

    def _rewritten(self, row: Expression) -> Expression:
        """Return an expression in the cells as one in the branches' shares."""
        parts = [(number(row.constant), 1.0)]
        for cells, weight in sums_in(row).items():
            parts.append((self._total([self._path(cell) for cell in cells]), weight))
        for call, weight in row.calls:
            called = apply(call.function, [self._rewritten(each) for each in call.arguments])
            parts.append((_product(powers_of(called)), weight))
        return combine(parts)


def _product(powers: Counter[Expression]) -> Expression:
    factors = [apply("power", [base, number(float(k))]) for base, k in powers.items() if k]
    return apply("product", [number(1.0), *factors])


def _terms(row: Expression) -> list[tuple[Expression, float]]:
    """Return the terms of a sum with their weights, but not its constant."""
    calls = [(Expression(calls=((call, 1.0),)), weight) for call, weight in row.calls]
    return [*((parameter(branch), weight) for branch, weight in row.terms), *calls]


def _common_shares(row: Expression) -> dict[int, int]:
    """Return the branches that are factors of all terms of a sum, with their powers."""
    terms = [powers_of(term) for term, _ in _terms(row)]
    if row.constant or len(terms) < 2:
        return {}
    powers = {k: min(factors[parameter(k)] for factors in terms) for k in row.parameters}
    return {branch: power for branch, power in powers.items() if power > 0}


def _divided(row: Expression, common: dict[int, int]) -> Expression:
    """Divide each term of a sum by some powers of shares."""
    if not common:
        return row
    parts = []
    for term, weight in _terms(row):
        powers = powers_of(term)
        powers.subtract({parameter(branch): power for branch, power in common.items()})
        parts.append((_product(powers), weight))
    return combine(parts)
