"""Rewrite a hypothesis on Dirichlet shares as one on independent quantities, for quadrature.

Dirichlet shares are independent gamma variables over their total, which gives two such forms:

1. Constraints without constants on disjoint sums in one simplex hold for the gamma variables too.
2. Nested sets of cells form a tree, whose splits are independent Dirichlets. Rates, odds and odds
   ratios that use different splits, or different children of a split, are then independent.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import scipy

from bih_pymc.hypotheses import Expression, Hypothesis, combine, number, parameter
from bih_pymc.hypotheses.expressions import eliminate
from bih_pymc.hypotheses.hypothesis import feasible_regions
from bih_pymc.probability.dirichlet.odds import LogOdds, OddsRatio
from bih_pymc.probability.dirichlet.products import Cells, Monomial, UnfitError, weights_of
from bih_pymc.probability.estimate import Estimate
from bih_pymc.probability.independent.marginals import Marginal

type Shape = Callable[[Cells], float]
"""Adds up the Dirichlet shapes of some cells."""
type IndependentForm = tuple[Hypothesis, dict[int, Marginal], Estimate | None]
"""A hypothesis on independent quantities, their distributions, and any factor that turns the
density of equalities on the quantities into that on the shares."""


def independent_forms(
    hypothesis: Hypothesis, simplexes: list[Cells], shape: Shape
) -> Iterator[IndependentForm]:
    """Yield each form that a hypothesis has on the cells of some simplexes."""
    for form, ratios in ((_as_gammas, False), (_as_splits, False), (_as_splits, True)):
        with suppress(UnfitError):
            yield form(*_rewritten(hypothesis, ratios), simplexes, shape)


def _as_ratio(terms: dict[Monomial, float]) -> tuple[dict[Monomial, float], float]:
    """Turn `a*d - b*c > 0` into `a*d / (b*c) - 1 > 0`."""
    (low, less), (high, more) = sorted(terms.items(), key=lambda item: item[1])
    if not less < 0 < more or low.is_log or high.is_log:
        raise UnfitError("The constraint does not compare two products.")
    powers = Counter(dict(high.powers))
    powers.subtract(dict(low.powers))
    return {Monomial.of(powers): more}, less


def _rewritten(hypothesis: Hypothesis, ratios: bool) -> tuple[Hypothesis, list[Monomial]]:
    """Return the hypothesis on its quantities, with comparisons of products as ratios if asked."""
    indices: dict[Monomial, int] = {}

    def linear(row: Expression, is_tie: bool = False) -> Expression:
        terms, constant = weights_of(row), row.constant
        if ratios and len(terms) == 2 and not (constant or is_tie):
            terms, constant = _as_ratio(terms)
        parts = [(parameter(indices.setdefault(q, len(indices))), w) for q, w in terms.items()]
        return combine([*parts, (number(constant), 1.0)])

    ties = tuple(linear(tie, is_tie=True) for tie in hypothesis.ties)
    solved, remainders = eliminate(ties)
    if remainders:
        raise UnfitError("An equality follows from the others.")
    groups = [[linear(r).substitute(solved) for r in region.rows] for region in hypothesis.regions]
    regions = feasible_regions(hypothesis, groups)
    result = replace(hypothesis, regions=regions, equalities=ties, nonlinear_equalities=())
    return result, list(indices)


class _Nesting:
    """The nesting of some sets of cells within their simplexes."""

    def __init__(self, quantities: Iterable[Monomial], simplexes: Iterable[Cells]) -> None:
        named = {cells for quantity in quantities for cells, _ in quantity.powers}
        self._parents: dict[Cells, Cells] = {}
        self._roots = {root for root in simplexes if any(root & cells for cells in named)}
        for root in self._roots:
            self._split(root, {cells for cells in named if cells < root})
        if named - self._parents.keys() - self._roots:
            raise UnfitError("A sum crosses simplexes.")

    def _split(self, node: Cells, inner: set[Cells]) -> None:
        children = [cells for cells in inner if not any(cells < other for other in inner)]
        if sum(map(len, children)) > len(frozenset().union(*children)):
            raise UnfitError("Two sums overlap, and neither holds the other.")
        # Single cells beside a named sum are split off later, so that the sum stands alone.
        sums = [cells for cells in children if len(cells) > 1]
        rest = node.difference(*sums)
        for child in [*sums, rest] if sums and rest else children:
            self._parents[child] = node
            self._split(child, {cells for cells in inner if cells < child})

    def splits(self, quantity: Monomial) -> dict[Cells, dict[Cells, int]]:
        """Write a quantity as a product of shares: for each node, the power of each child's share."""
        powers: Counter[Cells] = Counter()
        for cells, power in quantity.powers:
            while cells in self._parents:
                powers[cells] += power
                cells = self._parents[cells]
        splits: dict[Cells, dict[Cells, int]] = {}
        for child, power in powers.items():
            if power:
                splits.setdefault(self._parents[child], {})[child] = power
        return splits


def _as_splits(
    hypothesis: Hypothesis, quantities: list[Monomial], simplexes: list[Cells], shape: Shape
) -> IndependentForm:
    """Treat the quantities as rates, odds or odds ratios of independent splits of the tree."""
    nesting, marginals = _Nesting(quantities, simplexes), {}
    shared, whole, taken = set[Cells](), set[Cells](), set[Cells]()
    for k, quantity in enumerate(quantities):
        splits = nesting.splits(quantity)
        powers = {cells: power for split in splits.values() for cells, power in split.items()}
        children = sorted(powers, key=lambda cells: -powers[cells])
        signs, shapes = [powers[cells] for cells in children], list(map(shape, children))
        # Ratios among different children of a node are independent; a share needs it all.
        is_ratio = all(sum(split.values()) == 0 for split in splits.values())
        if whole & splits.keys() or (taken & powers.keys() if is_ratio else shared & splits.keys()):
            raise UnfitError("Two quantities depend on the same split.")
        (shared if is_ratio else whole).update(splits)
        taken.update(powers)
        if signs == [1, 1, -1, -1] and is_ratio:
            a, d, b, c = shapes
            marginals[k] = Marginal(OddsRatio(quantity.is_log), (a, b, c, d))
        elif signs == [1, -1] and is_ratio:
            odds = LogOdds() if quantity.is_log else scipy.stats.betaprime
            marginals[k] = Marginal(odds, tuple(shapes))
        elif signs == [1] and not quantity.is_log:
            (node,) = splits
            marginals[k] = Marginal(scipy.stats.beta, (shapes[0], shape(node) - shapes[0]))
        else:
            raise UnfitError("A quantity is no rate, odds or odds ratio.")
    return hypothesis, marginals, None


def _as_gammas(
    hypothesis: Hypothesis, quantities: list[Monomial], simplexes: list[Cells], shape: Shape
) -> IndependentForm:
    """Treat disjoint sums within one simplex as the gamma variables that they are shares of.

    That serves if no constraint has a constant. The density of q ties on the shares is that on the
    gamma variables, over the mean of total**-q.
    """
    if any(q.is_log or [power for _, power in q.powers] != [1] for q in quantities):
        raise UnfitError("A term is not a plain sum of cells.")
    sets = [cells for quantity in quantities for cells, _ in quantity.powers]
    union, ties = frozenset().union(*sets), len(hypothesis.equalities)
    root = next((root for root in simplexes if union <= root), None)
    if root is None or sum(map(len, sets)) > len(union) or ties >= shape(root):
        raise UnfitError("The sums overlap or cross simplexes, or their tie has no density.")
    if any(row.constant for row in hypothesis.constraints):
        raise UnfitError("A constraint has a constant.")
    marginals = {k: Marginal(scipy.stats.gamma, (shape(cells),)) for k, cells in enumerate(sets)}
    log_factor = math.lgamma(shape(root)) - math.lgamma(shape(root) - ties)
    return hypothesis, marginals, Estimate(log_factor)
