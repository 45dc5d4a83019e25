"""A hypothesis on classes whose labels are arbitrary: some labelling must satisfy it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations

import numpy as np
from numpy.typing import NDArray

from bih_pymc.errors import HypothesisError
from bih_pymc.hypotheses import (
    Array,
    Expression,
    Hypothesis,
    Region,
    Values,
    matrix_form,
    parameter,
)
from bih_pymc.hypotheses.expressions import solutions
from bih_pymc.hypotheses.polyhedra import conflict

MOST_LABELLINGS = 5_040


@dataclass(frozen=True)
class Labellings:
    """The versions of a hypothesis under all labellings; row k of `classes` holds class k's positions."""

    hypothesis: Hypothesis
    classes: NDArray[np.intp]

    @cached_property
    def _moves(self) -> list[dict[int, int]]:
        """For each labelling, where the parameters of the named classes go."""
        hypothesis, count = self.hypothesis, len(self.classes)
        named = np.flatnonzero(np.isin(self.classes, hypothesis.parameters).any(axis=1))
        if math.perm(count, len(named)) > MOST_LABELLINGS:
            limit = f"the limit of {MOST_LABELLINGS:,} labellings, or 7 classes"
            raise HypothesisError(f"{hypothesis.name} names classes past {limit}.")
        written = self.classes[named].ravel().tolist()
        orders = permutations(range(count), len(named))
        moved = (self.classes[list(order)].ravel().tolist() for order in orders)
        # The labels as written come first.
        ordered = sorted(moved, key=lambda positions: positions != written)
        return [dict(zip(written, positions, strict=True)) for positions in ordered]

    @cached_property
    def _versions(self) -> list[Hypothesis]:
        return [
            self.hypothesis.substituted({old: parameter(new) for old, new in move.items()})
            for move in self._moves
        ]

    @cached_property
    def sources(self) -> NDArray[np.intp]:
        """For each labelling, the position from which each parameter takes its value."""
        every, sources = self.classes.ravel().tolist(), []
        for move in self._moves:
            # The classes that are not named take the labels that are left.
            left = iter([position for position in every if position not in move.values()])
            sources.append([move[p] if p in move else next(left) for p in every])
        return np.array(sources)[:, np.argsort(every)]

    def nearest(self, values: Values) -> Values:
        """Relabel each draw of all parameters so that it misses the hypothesis least."""
        best = np.argmin([_miss(version, values) for version in self._versions], axis=0)
        table = np.array([values[position] for position in range(self.classes.size)])
        return dict(enumerate(table[self.sources[best].T, range(len(best))]))

    @cached_property
    def _alike(self) -> list[Hypothesis]:
        """The versions that have the same equalities as the one that was written."""
        written, size = self.hypothesis, self.classes.size
        return [version for version in self._versions if _same_ties(version, written, size)]

    @property
    def equality_sets(self) -> int:
        """The number of distinct sets of equalities."""
        return len(self._versions) // len(self._alike)

    @cached_property
    def joined(self) -> Hypothesis:
        """The hypothesis that the equalities hold as written, and the rest under some labelling."""
        regions = tuple(region for version in self._alike for region in version.regions)
        union = replace(self.hypothesis, regions=regions)
        solved = union.substituted(solutions(union.equalities))
        distinct = {_key(region): region for region in solved.regions}
        return replace(self.hypothesis, regions=tuple(distinct.values()))

    @cached_property
    def are_disjoint(self) -> bool:
        """Whether no point satisfies two different versions."""
        first, *others = self.joined.regions
        alone = len(self.hypothesis.regions) == 1
        return alone and all(conflict([*first.linear, *other.linear]) for other in others)

    def excess(self, values: Values) -> NDArray[np.float64]:
        """Count for each draw the different versions of the inequalities that it satisfies."""
        distinct = {frozenset(map(_key, version.regions)): version for version in self._alike}
        return np.asarray(sum(1.0 * version.holds(values) for version in distinct.values()))


def _miss(hypothesis: Hypothesis, values: Values) -> Array:
    groups = (region.rows for region in hypothesis.regions)
    zero = 0 * values[0]
    misses = [sum((np.fmax(-row.evaluate(values), 0) for row in rows), zero) for rows in groups]
    return sum((np.abs(tie.evaluate(values)) for tie in hypothesis.ties), np.min(misses, axis=0))


def _key(region: Region) -> frozenset[Expression]:
    return frozenset((*map(Expression.normalized, region.linear), *region.nonlinear))


def _same_ties(one: Hypothesis, other: Hypothesis, size: int) -> bool:
    if not one.equalities or set(one.nonlinear_equalities) != set(other.nonlinear_equalities):
        return set(one.nonlinear_equalities) == set(other.nonlinear_equalities)
    both = np.column_stack(matrix_form([*one.equalities, *other.equalities], range(size)))
    return int(np.linalg.matrix_rank(both)) == len(one.equalities)
