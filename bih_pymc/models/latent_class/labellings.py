"""A hypothesis on classes that have no labels of their own: some labelling must satisfy it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations

import numpy as np
from numpy.typing import NDArray

from bih_pymc.errors import HypothesisError
from bih_pymc.hypotheses.expressions import (
    Array,
    Expression,
    Values,
    matrix_form,
    parameter,
    solutions,
)
from bih_pymc.hypotheses.hypothesis import Hypothesis, Region
from bih_pymc.hypotheses.polyhedra import conflict

MOST_LABELLINGS = 5_040


@dataclass(frozen=True)
class Labellings:
    """The versions of a hypothesis under all labellings; row k of `classes` holds class k's places."""

    hypothesis: Hypothesis
    classes: NDArray[np.intp]

    @cached_property
    def _moves(self) -> list[dict[int, int]]:
        """For each labelling, where the parameters of the named classes go."""
        hypothesis, count = self.hypothesis, len(self.classes)
        named = [
            k for k in range(count) if set(self.classes[k].tolist()) & set(hypothesis.parameters)
        ]
        if math.perm(count, len(named)) > MOST_LABELLINGS:
            limit = f"the limit of {MOST_LABELLINGS:,} labellings, or 7 classes"
            raise HypothesisError(f"{hypothesis.name} names classes past {limit}.")
        places = self.classes[named].ravel().tolist()
        moved = (
            self.classes[list(own)].ravel().tolist()
            for own in permutations(range(count), len(named))
        )
        # The labels as written come first.
        ordered = sorted(moved, key=lambda own: own != places)
        return [dict(zip(places, own, strict=True)) for own in ordered]

    @cached_property
    def _versions(self) -> list[Hypothesis]:
        return [
            self.hypothesis.substituted({old: parameter(new) for old, new in move.items()})
            for move in self._moves
        ]

    def nearest(self, values: Values) -> Values:
        """Relabel each draw of all parameters so that it misses the hypothesis least."""
        best = np.argmin([_miss(version, values) for version in self._versions], axis=0)
        table = np.array([values[position] for position in range(self.classes.size)])
        return {
            position: table[
                np.array([move[position] for move in self._moves])[best], range(len(best))
            ]
            for position in self.hypothesis.parameters
        }

    @cached_property
    def _alike(self) -> list[Hypothesis]:
        """The versions that have the same equalities as the one that was written."""
        return [
            own for own in self._versions if _same_ties(own, self.hypothesis, self.classes.size)
        ]

    @property
    def places(self) -> int:
        """The number of distinct sets of equalities."""
        return len(self._versions) // len(self._alike)

    @cached_property
    def joined(self) -> Hypothesis:
        """The hypothesis that the equalities hold as written, and the rest under some labelling."""
        solved = solutions(self.hypothesis.equalities)
        regions = (region for own in self._alike for region in own.regions)
        distinct = {_key(r): r for r in (_substituted(region, solved) for region in regions)}
        return replace(self.hypothesis, regions=tuple(distinct.values()))

    @cached_property
    def are_disjoint(self) -> bool:
        """Whether no point satisfies two different versions."""
        first, *others = self.joined.regions
        alone = len(self.hypothesis.regions) == 1
        return alone and all(conflict([*first.linear, *other.linear]) for other in others)

    def excess(self, values: Values) -> NDArray[np.float64]:
        """Count for each draw the different versions of the inequalities that it satisfies."""
        distinct = {frozenset(map(_key, own.regions)): own for own in self._alike}
        return np.asarray(sum(1.0 * own.holds(values) for own in distinct.values()))


def _miss(hypothesis: Hypothesis, values: Values) -> Array:
    none = 0 * values[0]
    ties = hypothesis.ties
    regions = [
        sum((np.fmax(-row.evaluate(values), 0) for row in (*own.linear, *own.nonlinear)), none)
        for own in hypothesis.regions
    ]
    return sum((np.abs(tie.evaluate(values)) for tie in ties), np.min(regions, axis=0))


def _key(region: Region) -> frozenset[Expression]:
    return frozenset((*map(Expression.normalized, region.linear), *region.nonlinear))


def _substituted(region: Region, solved: dict[int, Expression]) -> Region:
    return Region(
        *(tuple(r.substitute(solved) for r in rows) for rows in (region.linear, region.nonlinear))
    )


def _same_ties(one: Hypothesis, other: Hypothesis, size: int) -> bool:
    if not one.equalities or set(one.nonlinear_equalities) != set(other.nonlinear_equalities):
        return set(one.nonlinear_equalities) == set(other.nonlinear_equalities)
    both = np.column_stack(matrix_form([*one.equalities, *other.equalities], range(size)))
    return int(np.linalg.matrix_rank(both)) == len(one.equalities)
