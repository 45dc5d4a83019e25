"""The priors of a table, and their posteriors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy.special import gammaln

from bih_pymc.errors import ModelError, listed
from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.hypotheses.relations import range_edges
from bih_pymc.models.contingency.centring import centred_tree, sample_parents
from bih_pymc.models.contingency.comparisons import Comparison, comparisons
from bih_pymc.models.contingency.summary import TableSummary
from bih_pymc.priors.dirichlet import Dirichlet
from bih_pymc.priors.many_contrasts import FULL_PRICE
from bih_pymc.priors.prior import Prior, PriorRule, PriorRules, Resolution, Update
from bih_pymc.probability.dirichlet.tree import DirichletTree
from bih_pymc.probability.estimate import Estimate

_WIDTH = "The Bayes factor of an equality or a range depends on the prior's alpha."


@dataclass(frozen=True)
class TableDefault(Prior):
    """The default prior of a table, which a call's hypotheses resolve."""

    reference: ClassVar[str] = Dirichlet.reference
    scope: ClassVar[str] = "is for contingency_table"
    has_defaults: ClassVar[bool] = False


@dataclass(frozen=True, eq=False, repr=False)
class CentredDirichlet(Prior):
    """The default prior with all its numbers, where ties or ranges compare rows or cells."""

    reference: ClassVar[str] = Dirichlet.reference
    scope: ClassVar[str] = TableDefault.scope
    has_defaults: ClassVar[bool] = False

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

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CentredDirichlet) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def _key(self) -> tuple[object, ...]:
        return self.shapes.tobytes(), self.parents.tobytes(), self.names

    @property
    def tree(self) -> DirichletTree:
        """The distribution."""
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
        """Return the prior with about a multiple of its spread in the log odds."""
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
    return DirichletTree(np.full(size, float(prior.alpha)), sample_parents(table), size)


def table_posterior(prior: TablePrior, table: TableSummary) -> DirichletTree:
    """Add the counts to the prior's shapes."""
    return tree_of(prior, table).updated(table.counts.ravel().astype(float))


def _resolved(
    prior: TablePrior, table: TableSummary, hypotheses: Sequence[Hypothesis]
) -> Resolution:
    if isinstance(prior, CentredDirichlet) and prior.names != tuple(table.parameters.names):
        raise ModelError("This prior is for a table with other cells. Leave prior= out.")
    is_narrow = any(each.has_equality or range_edges(each) for each in hypotheses)
    return Resolution(prior, (_WIDTH,) if is_narrow else ())


def _default(_: TableDefault, table: TableSummary, hypotheses: Sequence[Hypothesis]) -> Resolution:
    found = comparisons(table, hypotheses)
    prior = _centred(table, found)
    contrasts = sum(max(each.contrasts.values()) for each in found)
    if isinstance(prior, CentredDirichlet) and contrasts > FULL_PRICE:
        rows = (each for each in found if len(each.pools) > 1)
        usual = [replace(x, contrasts=dict.fromkeys(x.contrasts, 0), parts=()) for x in rows]
        prior = replace(prior, for_estimates=_centred(table, usual))
    return _resolved(prior, table, hypotheses)


def _centred(table: TableSummary, found: Sequence[Comparison]) -> TablePrior:
    if found:
        tree = centred_tree(table, found)
        if not tree.is_flat or (tree.shapes != 1).any():
            return CentredDirichlet(tree.shapes, tree.parents, tuple(table.parameters.names))
    return Dirichlet()


def _conditioned(prior: TablePrior, table: TableSummary) -> Update:
    counts, before = table.counts.ravel(), tree_of(prior, table)
    after = table_posterior(prior, table)
    log_orders = gammaln(counts[table.samples].sum(axis=1) + 1).sum() - gammaln(counts + 1).sum()
    evidence = Estimate(float(log_orders + after.log_normaliser - before.log_normaliser))
    return Update(before, after, lambda _: evidence)


TABLE_RULES: PriorRules = {
    TableDefault: PriorRule(_default),
    Dirichlet: PriorRule(_resolved, _conditioned),
    CentredDirichlet: PriorRule(_resolved, _conditioned),
}
