"""The linked sets of a call's constraints, each with the group means and slopes that it compares.

The default prior gives each linked set a width of its own, so that a rival hypothesis about other
parameters does not change a Bayes factor. A cell is a group mean or a standardised slope; see `Layout`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import orth

from bih_pymc.hypotheses import (
    Array,
    Expression,
    Hypothesis,
    linked,
    matrix_form,
    parameter,
    parameters_of,
)
from bih_pymc.hypotheses.expressions import ModelFunction, solutions
from bih_pymc.priors.boundaries import Boundary, boundaries, nearest
from bih_pymc.priors.layout import Layout
from bih_pymc.probability.constants import RANK_TOLERANCE


@dataclass(frozen=True, eq=False)
class LinkedSet:
    """Constraints that are linked, with the group means and standardised slopes that they use."""

    layout: Layout
    rows: tuple[Expression, ...]
    """The combinations of the coefficients that are constrained."""
    cells: NDArray[np.intp]
    """The indices, among the layout's, of the cells that those combinations depend on."""
    boundaries: list[Boundary]
    equalities: frozenset[int]
    """The indices of the hypotheses that have an equality in this set."""
    inequalities: frozenset[int]
    """The indices of those that have an inequality or a nonlinear constraint."""
    is_nonlinear: bool

    @cached_property
    def coefficients(self) -> list[int]:
        """The positions of the coefficients that are named."""
        return parameters_of(self.rows)

    @cached_property
    def tested(self) -> Array:
        """Orthonormal rows that span all that is constrained, as weights of the set's cells."""
        weights = _weights(self.layout, self.rows)[:, self.cells]
        return np.asarray(orth(weights.T / np.linalg.norm(weights, axis=1), RANK_TOLERANCE).T)

    @property
    def tested_rows(self) -> Array:
        """The `tested` rows as weights of the coefficients."""
        return self.tested @ self.layout.cells[self.cells]

    @cached_property
    def profiles(self) -> Array:
        """Indicators, with a column for each set of the cells that the same people supply."""
        labels = self.layout.profiles[self.cells]
        return np.asarray(labels[:, None] == np.unique(labels), dtype=float)

    @cached_property
    def compares_levels(self) -> bool:
        """Whether a constraint would change if a constant were added to a person's measures."""
        return bool(np.abs(self.tested @ self.profiles).max() > RANK_TOLERANCE)

    @cached_property
    def compares_within(self) -> bool:
        """Whether a constraint depends on the differences between a person's measures."""
        averages = self.profiles @ (self.profiles / self.profiles.sum(axis=0)).T
        return bool(np.abs(self.tested - self.tested @ averages).max() > RANK_TOLERANCE)

    @cached_property
    def depends_on_width(self) -> bool:
        """Whether the prior's width sets a complexity, as it does for an equality or a range."""
        if self.equalities or self.is_nonlinear:
            return True
        has_profiles = self.profiles.shape[1] < len(self.cells)
        if has_profiles and self.compares_levels and self.compares_within:
            return True
        edges = [each.at(edge) for each in self.boundaries for edge in set(each.edges)]
        return not nearest(np.zeros(len(self.layout.basis)), self.layout.basis, edges)[1]


def solved(hypothesis: Hypothesis) -> Hypothesis:
    """Solve each equality for one parameter, so that `a = b = 0` reads as `a = 0 & b = 0` does."""
    known = solutions(hypothesis.equalities)
    return replace(hypothesis, equalities=tuple(parameter(k) - value for k, value in known.items()))


@lru_cache(maxsize=8)  # A plan asks the same of thousands of studies, also for each tie alone.
def linked_sets(layout: Layout, hypotheses: tuple[Hypothesis, ...]) -> tuple[LinkedSet, ...]:
    """Gather the constraints of some solved hypotheses on the coefficients into linked sets.

    Constraints are linked if they share a coefficient, or a cell within one hypothesis or one
    term. So a factor's contrasts are linked as its levels are, whichever is the reference.
    """
    found = [
        (number, *constraint)
        for number, hypothesis in enumerate(hypotheses)
        for constraint in _constraints(hypothesis, len(layout.basis))
    ]
    links, cells = [], []
    for number, rows, kind in found:
        named, used = parameters_of(rows), _used_cells(layout, rows)
        # An intercept depends on every slope, but only a joint equality makes that a comparison.
        direct = used[np.isin(layout.cell_tables[used], layout.tables[named])].tolist()
        shared = [*named, *(("term", t, k) for t in set(layout.terms[named]) for k in direct)]
        shared += [("hypothesis", number, k) for k in direct]
        if kind == "=":
            shared += [("equality", number, k) for k in used.tolist()]
        links.append(shared)
        cells.append(used)
    edges = boundaries(hypotheses, len(layout.basis))
    sets = []
    for members in linked(links):
        together = tuple(dict.fromkeys(row for k in members for row in found[k][1]))
        named_here = set(parameters_of(together))
        used = np.unique(np.concatenate([cells[k] for k in members]))
        on_edges = [each for each in edges if each.contrast.parameters <= named_here]
        tied = frozenset(found[k][0] for k in members if found[k][2] == "=")
        bounded = frozenset(found[k][0] for k in members if found[k][2] != "=")
        is_nonlinear = any(found[k][2] == "nonlinear" for k in members)
        sets.append(LinkedSet(layout, together, used, on_edges, tied, bounded, is_nonlinear))
    return tuple(sets)


def _constraints(hypothesis: Hypothesis, size: int) -> Iterator[tuple[list[Expression], str]]:
    """Yield what each constraint on the coefficients restricts, and its kind: "=", ">" or "nonlinear"."""
    inequalities = dict.fromkeys(row for region in hypothesis.regions for row in region.linear)
    for rows, kind in ((hypothesis.equalities, "="), (tuple(inequalities), ">")):
        yield from (([Expression(row.terms)], kind) for row in rows if row.terms[-1][0] < size)
    for row in hypothesis.nonlinear:
        if named := list(dict.fromkeys(_restricted(row, size))):
            yield named, "nonlinear"


def _restricted(row: Expression, size: int) -> Iterator[Expression]:
    """Yield each coefficient of an expression, but under an inverse link their sum, such as a marginal mean."""
    yield from (parameter(position) for position, _ in row.terms if position < size)
    for call, _ in row.calls:
        if isinstance(call.function, ModelFunction):
            tested = (each.terms for each in call.arguments[: call.function.n_tested] if each.terms)
            yield from (Expression(terms) / terms[0][1] for terms in tested)
            continue
        for argument in call.arguments:
            if call.function == "exp" and not argument.calls and argument.terms[-1][0] < size:
                yield Expression(argument.terms) / argument.terms[0][1]
            else:
                yield from _restricted(argument, size)


def _weights(layout: Layout, rows: Sequence[Expression]) -> Array:
    """Write some combinations of the coefficients as combinations of the cells."""
    named = parameters_of(rows)
    return np.asarray(matrix_form(rows, named)[0] @ layout.cell_weights[named])


def _used_cells(layout: Layout, rows: Sequence[Expression]) -> NDArray[np.intp]:
    sizes = np.abs(_weights(layout, rows))
    return np.flatnonzero((sizes > RANK_TOLERANCE * sizes.max(axis=1, keepdims=True)).any(axis=0))
