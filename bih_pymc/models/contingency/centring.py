"""The default prior of a table whose hypotheses have ties or ranges, as a Dirichlet tree.

Each row of a comparison is a branch, which splits into its pools with the shapes of `shapes.py`.
Where cells are compared by differences, their total is centred on the data. All other splits have
the shapes that `Dirichlet(1)` implies, so what is not compared keeps that prior.
"""

from collections.abc import Sequence

import numpy as np

from bih_pymc.hypotheses import Array
from bih_pymc.models.contingency.comparisons import TableComparison
from bih_pymc.models.contingency.gains import limited_shapes
from bih_pymc.models.contingency.shapes import LEAST_SHAPE
from bih_pymc.models.contingency.summary import TableSummary
from bih_pymc.probability.dirichlet.products import Cells
from bih_pymc.probability.dirichlet.tree import DirichletTree


def centred_tree(table: TableSummary, comparisons: Sequence[TableComparison]) -> DirichletTree:
    """Return the prior of a table in which some comparisons are made."""
    shapes = limited_shapes(comparisons)
    tree = _TreeBuilder(table)
    # One comparison may lie within a pool of another, so the large ones come first.
    sizes = [sum(len(pool) for row in each.pools for pool in row) for each in comparisons]
    for k in np.argsort(sizes, stable=True)[::-1].tolist():
        tree.add(comparisons[k], shapes[k])
    return tree.finished()


class _TreeBuilder:
    """Starts from `Dirichlet(1)`, and gathers cells into branches with shapes of their own."""

    def __init__(self, table: TableSummary) -> None:
        self._counts = table.counts.ravel()
        self._parents = (-1 - table.sample_of).tolist()
        self._shapes = [1.0] * len(self._counts)
        self._taken: set[int] = set()
        """The cells that have a shape of their own."""
        self._totals: dict[int, dict[int, int]] = {}
        """For a parent, its branches whose totals are to be centred, with their contrasts."""
        self._cells = {-1 - k: frozenset(row.tolist()) for k, row in enumerate(table.samples)}
        """The cells of each sample, and of each branch that is not a cell."""

    def add(self, comparison: TableComparison, shapes: Array) -> None:
        """Give each row a branch that splits into its pools, unless that would cross others."""
        rows = [frozenset().union(*pools) for pools in comparison.pools]
        for row in rows:
            if row & self._taken or len({self._parents[cell] for cell in row}) > 1:
                return
        is_uniform = (shapes == [len(pool) for pool in comparison.pools[0]]).all()
        if is_uniform and len(rows) == 1 and not comparison.is_by_total:
            return
        for row, pools, row_shapes in zip(rows, comparison.pools, shapes.tolist(), strict=True):
            parent = self._parents[min(row)]
            if row != self._cells[parent]:
                branch = self._branch(row, len(row))
                if comparison.is_by_total:
                    contrasts = max(*comparison.contrasts.values(), 1)
                    self._totals.setdefault(parent, {})[branch] = contrasts
            for pool, shape in zip(pools, row_shapes, strict=True):
                if len(pool) > 1:
                    self._branch(pool, shape)
                else:
                    self._shapes[min(pool)] = shape
                    self._taken |= pool

    def _branch(self, cells: Cells, shape: float) -> int:
        """Put a new branch between some cells and their parent, and return its number."""
        branch = len(self._shapes)
        self._parents.append(self._parents[min(cells)])
        self._shapes.append(shape)
        self._cells[branch] = cells
        for cell in cells:
            self._parents[cell] = branch
        return branch

    def _centre_totals(self, parent: int, contrasts: dict[int, int]) -> None:
        """Centre the totals of some branches on the data, against the rest of their parent.

        The density of q differences has the factor total**-q. Its mean must be the same under
        prior and posterior, or rare cells would seem tied. That takes shapes well above q, of
        which q / 2 make up for the skew.
        """
        others = [k for k, x in enumerate(self._parents) if x == parent and k not in contrasts]
        if len(others) > 1:
            rest = len(self._shapes)
            self._parents = [rest if k in others else x for k, x in enumerate(self._parents)]
            self._parents.append(parent)
            self._shapes.append(1.0)
            others = [rest]
        counts = np.array([self._counts[list(self._cells[branch])].sum() for branch in contrasts])
        tested = np.array([*contrasts.values()])
        if others:
            rest = self._counts[list(self._cells[parent])].sum() - counts.sum()
            counts, tested = np.append(counts, rest), np.append(tested, 0)
        margin = (counts + 0.5) / (counts + 0.5).sum()
        weight = (tested.sum() * (tested + 1) / margin)[tested > 0].max()
        shapes = np.maximum(weight * margin + tested / 2, LEAST_SHAPE)
        for branch, shape in zip([*contrasts, *others], shapes.tolist(), strict=True):
            self._shapes[branch] = shape

    def finished(self) -> DirichletTree:
        """Centre the totals that need it, and return the tree."""
        for parent, contrasts in self._totals.items():
            self._centre_totals(parent, contrasts)
        return DirichletTree(np.array(self._shapes), np.array(self._parents), len(self._counts))
