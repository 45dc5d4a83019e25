"""Rewrite a hypothesis on Dirichlet shares as one on independent rates, odds ratios or totals.

Nested sets of cells form a tree, and the splits at its nodes are independent of each other.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import scipy

from bih_pymc.errors import HypothesisError
from bih_pymc.hypotheses import Expression, Hypothesis, Region, combine, number, parameter
from bih_pymc.hypotheses.expressions import Call, with_solution
from bih_pymc.hypotheses.polyhedra import conflict, irredundant
from bih_pymc.probability.dirichlet.odds import LogOdds, OddsRatio
from bih_pymc.probability.estimate import Estimate
from bih_pymc.probability.independent.marginals import Marginal

type Cells = frozenset[int]
type Powers = frozenset[tuple[Cells, int]]
"""A product of sums of cells, each to a power."""
type Shape = Callable[[Cells], float]
"""Adds up the Dirichlet shapes of some cells."""
type IndependentForm = tuple[Hypothesis, dict[int, Marginal], Estimate | None]
"""A hypothesis on independent quantities, their distributions, and any factor that turns the
density of equalities on the quantities into that on the shares."""


class UnfitError(Exception):
    """The hypothesis has another form."""


@dataclass(frozen=True)
class Quantity:
    """A product of powers of sums, or its logarithm."""

    powers: Powers
    is_log: bool = False


def independent_forms(
    hypothesis: Hypothesis, simplexes: list[Cells], shape: Shape
) -> Iterator[IndependentForm]:
    """Yield each form that a hypothesis has on the cells of some simplexes."""
    for form, ratios in ((_as_gammas, False), (_as_splits, False), (_as_splits, True)):
        with suppress(UnfitError):
            yield form(*_rewritten(hypothesis, ratios), simplexes, shape)


def _product(parts: Iterable[tuple[Powers, float]]) -> Powers:
    total: Counter[Cells] = Counter()
    for powers, exponent in parts:
        if exponent % 1:
            raise UnfitError
        total.update({cells: power * int(exponent) for cells, power in powers})
    return frozenset(item for item in total.items() if item[1])


def _powers(expression: Expression) -> Powers:
    (quantity, weight), *others = weights_of(expression).items() or [(Quantity(frozenset()), 0.0)]
    if others or weight != 1 or expression.constant or quantity.is_log:
        raise UnfitError
    return quantity.powers


def _called(call: Call) -> Quantity:
    first, last = call.arguments[0], call.arguments[-1]
    if call.function == "log":
        return Quantity(_powers(first), is_log=True)
    if call.function == "product":
        return Quantity(_product((_powers(factor), 1) for factor in call.arguments))
    if call.function == "power" and last.is_constant:
        return Quantity(_product([(_powers(first), last.constant)]))
    raise UnfitError


def sums_in(expression: Expression) -> dict[Cells, float]:
    """Return the linear terms as sums of the cells that have one weight, with that weight."""
    cells: dict[float, set[int]] = {}
    for position, weight in expression.terms:
        cells.setdefault(weight, set()).add(position)
    return {frozenset(each): weight for weight, each in cells.items()}


def weights_of(expression: Expression) -> dict[Quantity, float]:
    """Return the weight of each quantity; cells of one weight make one sum."""
    sums = sums_in(expression)
    weights = {Quantity(frozenset({(cells, 1)})): weight for cells, weight in sums.items()}
    for call, weight in expression.calls:
        weights[_called(call)] = weights.get(_called(call), 0.0) + weight
    return weights


def _as_ratio(terms: dict[Quantity, float]) -> tuple[dict[Quantity, float], float]:
    """Turn `a*d - b*c > 0` into `a*d / (b*c) - 1 > 0`."""
    (low, less), (high, more) = sorted(terms.items(), key=lambda item: item[1])
    if not less < 0 < more or low.is_log or high.is_log:
        raise UnfitError
    return {Quantity(_product([(high.powers, 1), (low.powers, -1)])): more}, less


def _rewritten(hypothesis: Hypothesis, ratios: bool) -> tuple[Hypothesis, list[Quantity]]:
    """Return the hypothesis on its quantities, with comparisons of products as ratios if asked."""
    indices: dict[Quantity, int] = {}

    def linear(row: Expression, is_tie: bool = False) -> Expression:
        terms, constant = weights_of(row), row.constant
        if ratios and len(terms) == 2 and not (constant or is_tie):
            terms, constant = _as_ratio(terms)
        parts = [(parameter(indices.setdefault(q, len(indices))), w) for q, w in terms.items()]
        return combine([*parts, (number(constant), 1.0)])

    ties, solved = [], dict[int, Expression]()
    for tie in hypothesis.ties:
        ties.append(linear(tie, is_tie=True))
        if (rest := ties[-1].substitute(solved)).is_constant:
            raise UnfitError
        solved = with_solution(solved, rest)
    groups = [[linear(r).substitute(solved) for r in region.rows] for region in hypothesis.regions]
    regions = tuple(Region(tuple(irredundant(rows))) for rows in groups if not conflict(rows))
    if not regions:
        reason = "its constraints contradict each other"
        raise HypothesisError(f"{hypothesis.name} is impossible: {reason}.")
    result = replace(hypothesis, regions=regions, equalities=tuple(ties), nonlinear_equalities=())
    return result, list(indices)


class Tree:
    """The nesting of some sets of cells within their simplexes."""

    def __init__(self, quantities: Iterable[Quantity], simplexes: Iterable[Cells]) -> None:
        named = {cells for quantity in quantities for cells, _ in quantity.powers}
        self._parents: dict[Cells, Cells] = {}
        self._roots = {root for root in simplexes if any(root & cells for cells in named)}
        for root in self._roots:
            self._split(root, {cells for cells in named if cells < root})
        if named - self._parents.keys() - self._roots:
            raise UnfitError

    def _split(self, node: Cells, inner: set[Cells]) -> None:
        children = [cells for cells in inner if not any(cells < other for other in inner)]
        if sum(map(len, children)) > len(frozenset().union(*children)):
            raise UnfitError
        # Single cells beside a named sum are split off later, so that the sum stands alone.
        sums = [cells for cells in children if len(cells) > 1]
        rest = node.difference(*sums)
        for child in [*sums, rest] if sums and rest else children:
            self._parents[child] = node
            self._split(child, {cells for cells in inner if cells < child})

    def splits(self, quantity: Quantity) -> dict[Cells, dict[Cells, int]]:
        """Return the power of each child's share of its node."""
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
    hypothesis: Hypothesis, quantities: list[Quantity], simplexes: list[Cells], shape: Shape
) -> IndependentForm:
    """Treat the quantities as rates, odds or odds ratios of independent splits of the tree."""
    tree, marginals = Tree(quantities, simplexes), {}
    shared, whole, taken = set[Cells](), set[Cells](), set[Cells]()
    for k, quantity in enumerate(quantities):
        splits = tree.splits(quantity)
        powers = {cells: power for split in splits.values() for cells, power in split.items()}
        children = sorted(powers, key=lambda cells: -powers[cells])
        signs, shapes = [powers[cells] for cells in children], list(map(shape, children))
        # Ratios among different children of a node are independent; a share needs it all.
        is_ratio = all(sum(split.values()) == 0 for split in splits.values())
        if whole & splits.keys() or (taken & powers.keys() if is_ratio else shared & splits.keys()):
            raise UnfitError
        (shared if is_ratio else whole).update(splits)
        taken.update(powers)
        if signs == [1, 1, -1, -1] and is_ratio:
            a, d, b, c = shapes
            marginals[k] = Marginal(OddsRatio(quantity.is_log), (a, b, c, d))
        elif signs == [1, -1] and is_ratio and not quantity.is_log:
            marginals[k] = Marginal(scipy.stats.betaprime, tuple(shapes))
        elif signs == [1, -1] and is_ratio:
            marginals[k] = Marginal(LogOdds(), tuple(shapes))
        elif signs == [1] and not quantity.is_log:
            marginals[k] = Marginal(
                scipy.stats.beta, (shapes[0], shape(next(iter(splits))) - shapes[0])
            )
        else:
            raise UnfitError
    return hypothesis, marginals, None


def _as_gammas(
    hypothesis: Hypothesis, quantities: list[Quantity], simplexes: list[Cells], shape: Shape
) -> IndependentForm:
    """Treat disjoint sums within one simplex as the gamma variables that they are shares of.

    That serves if no constraint has a constant.
    """
    if any(q.is_log or [power for _, power in q.powers] != [1] for q in quantities):
        raise UnfitError
    sets = [cells for quantity in quantities for cells, _ in quantity.powers]
    union, ties = frozenset().union(*sets), len(hypothesis.equalities)
    root = next((root for root in simplexes if union <= root), None)
    if root is None or sum(map(len, sets)) > len(union) or ties >= shape(root):
        raise UnfitError
    if any(row.constant for row in hypothesis.constraints):
        raise UnfitError
    marginals = {k: Marginal(scipy.stats.gamma, (shape(cells),)) for k, cells in enumerate(sets)}
    log_factor = math.lgamma(shape(root)) - math.lgamma(shape(root) - ties)
    return hypothesis, marginals, Estimate(log_factor)
