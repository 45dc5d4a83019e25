"""The priors that a table takes, and how a call's hypotheses resolve them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from bih_pymc.errors import ModelError, listed
from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.hypotheses.relations import range_edges
from bih_pymc.models.contingency.centring import centred_tree
from bih_pymc.models.contingency.comparisons import TableComparison, comparisons
from bih_pymc.models.contingency.summary import TableSummary
from bih_pymc.priors.dirichlet import CentredPrior, Dirichlet
from bih_pymc.priors.many_contrasts import SMALL_TIE
from bih_pymc.priors.prior import Prior, PriorRule, PriorRules, Resolution
from bih_pymc.priors.unresolved import UnresolvedDefault
from bih_pymc.probability.dirichlet.tree import DirichletTree

_WIDTH = "The Bayes factor of an equality or a range depends on the prior's alpha."


@dataclass(frozen=True, eq=False, repr=False)
class CentredDirichlet(CentredPrior):
    """The default prior with all its numbers, where ties or ranges compare rows or cells."""

    scope: ClassVar[str] = "is for contingency_table"

    shapes: Array
    parents: np.ndarray
    """As in `DirichletTree`, whose first branches are the cells."""
    names: tuple[str, ...]
    """Of the cells."""
    for_estimates: "TablePrior | None" = None
    """What takes its place in draws under ties, if it was narrowed for many contrasts.

    A Dirichlet cannot narrow the contrasts without narrowing the common rate, which the data would
    then inform twice. That cancels from a Bayes factor, but not from an interval.
    """

    @property
    def tree(self) -> DirichletTree:
        return DirichletTree(self.shapes, self.parents, len(self.names))

    def __repr__(self) -> str:
        cells, branches = self.tree.paths
        sizes, splits = np.bincount(branches), dict[str, list[str]]()
        firsts = np.full(len(sizes), len(self.names))
        np.minimum.at(firsts, branches, cells)
        for parent in np.unique(self.parents)[::-1]:
            children = np.flatnonzero(self.parents == parent)
            children = children[firsts[children].argsort()]
            if not np.array_equal(self.shapes[children], sizes[children]):
                shapes = listed(f"{shape:.3g}" for shape in self.shapes[children])
                pools = (
                    self.names[firsts[k]] + (f" with {sizes[k] - 1} more" if sizes[k] > 1 else "")
                    for k in children
                )
                splits.setdefault(shapes, []).append(f"({listed(pools)})")
        told = [f"Dirichlet({x}) on the shares of {listed(each, 2)}" for x, each in splits.items()]
        if len(told) > 3:
            told[2:] = [f"{len(told) - 2} more such"]
        return "; ".join([*told, "otherwise uniform"])

    def widened(self, factor: float) -> Self:
        return replace(self, shapes=self.shapes / factor)

    def pooled(self, others: Sequence[Self]) -> Self:
        """Return the geometric mean of the shapes that several imputed data sets give."""
        trees = (x.parents if isinstance(x, CentredDirichlet) else [] for x in others)
        if not all(np.array_equal(parents, self.parents) for parents in trees):
            return super().pooled(others)
        logs = np.log([each.shapes for each in (self, *others)])
        return replace(self, shapes=np.exp(logs.mean(axis=0)))


type TablePrior = Dirichlet | CentredDirichlet


def tree_of(prior: TablePrior, table: TableSummary) -> DirichletTree:
    """Return a resolved prior as a distribution."""
    if isinstance(prior, CentredDirichlet):
        return prior.tree
    size = table.counts.size
    return DirichletTree(np.full(size, float(prior.alpha)), -1 - table.sample_of, size)


def _resolved(
    prior: TablePrior, table: TableSummary, hypotheses: Sequence[Hypothesis]
) -> Resolution:
    if isinstance(prior, CentredDirichlet) and prior.names != tuple(table.parameters.names):
        raise ModelError("This prior is for a table with other cells. Leave prior= out.")
    is_narrow = any(each.has_equality or range_edges(each) for each in hypotheses)
    return Resolution(prior, (_WIDTH,) if is_narrow else ())


def _default(_: Prior, table: TableSummary, hypotheses: Sequence[Hypothesis]) -> Resolution:
    found = comparisons(table, hypotheses)
    prior = _centred(table, found)
    contrasts = sum(max(each.contrasts.values()) for each in found)
    if isinstance(prior, CentredDirichlet) and contrasts > SMALL_TIE:
        rows = (each for each in found if len(each.pools) > 1)
        usual = [replace(x, contrasts=dict.fromkeys(x.contrasts, 0), parts=()) for x in rows]
        prior = replace(prior, for_estimates=_centred(table, usual))
    return _resolved(prior, table, hypotheses)


def _centred(table: TableSummary, found: Sequence[TableComparison]) -> TablePrior:
    """Return the default prior for some comparisons, as the plain uniform one if it comes to that."""
    if found:
        tree = centred_tree(table, found)
        if not tree.is_flat or (tree.shapes != 1).any():
            return CentredDirichlet(tree.shapes, tree.parents, tuple(table.parameters.names))
    return Dirichlet()


TABLE_RULES: PriorRules = {
    UnresolvedDefault: PriorRule(_default),
    Dirichlet: PriorRule(_resolved),
    CentredDirichlet: PriorRule(_resolved),
}
