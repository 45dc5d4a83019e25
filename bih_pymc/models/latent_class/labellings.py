"""A hypothesis on classes whose labels are arbitrary: some labelling must satisfy it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations

import numpy as np
from numpy.typing import NDArray

from bih_pymc.errors import HypothesisError
from bih_pymc.hypotheses import Array, Expression, Hypothesis, Region, Values
from bih_pymc.hypotheses.expressions import matrix_form, parameter, solutions
from bih_pymc.hypotheses.polyhedra import conflict

MOST_LABELLINGS = 5_040
"""Those of seven classes. Each labelling is a region of the hypothesis, and eight would make 40,320."""


@dataclass(frozen=True)
class Labellings:
    """The versions of a hypothesis under all labellings; row k of `classes` holds class k's positions."""

    hypothesis: Hypothesis
    classes: NDArray[np.intp]

    @cached_property
    def sources(self) -> NDArray[np.intp]:
        """For each labelling, the position from which each parameter takes its value.

        Labellings differ in where the named classes go, and the one that was written comes first.
        """
        hypothesis, labels = self.hypothesis, range(len(self.classes))
        named = [k for k in labels if np.isin(self.classes[k], hypothesis.parameters).any()]
        if math.perm(len(labels), len(named)) > MOST_LABELLINGS:
            limit = f"the limit of {MOST_LABELLINGS:,} labellings, or 7 classes"
            raise HypothesisError(f"{hypothesis.name} names classes past {limit}.")
        chosen = dict.fromkeys([tuple(named), *permutations(labels, len(named))])
        # The classes that are not named take the labels that are left.
        orders = [[*each, *(k for k in labels if k not in each)] for each in chosen]
        positions = self.classes[orders].reshape(len(orders), -1)
        return positions[:, positions[0].argsort()]

    @cached_property
    def _versions(self) -> list[Hypothesis]:
        named = np.intersect1d(self.classes, self.hypothesis.parameters).astype(int).tolist()
        moves = ({k: parameter(row[k]) for k in named} for row in self.sources.tolist())
        return [self.hypothesis.substituted(move) for move in moves]

    def nearest(self, values: Values) -> Values:
        """Relabel each draw of all parameters so that it misses the hypothesis least."""
        best = np.argmin([_violation(version, values) for version in self._versions], axis=0)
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

    def multiplicity(self, values: Values) -> NDArray[np.float64]:
        """Count for each draw the different versions of the inequalities that it satisfies."""
        distinct = {frozenset(map(_key, version.regions)): version for version in self._alike}
        return np.asarray(sum(1.0 * version.holds(values) for version in distinct.values()))


def _violation(hypothesis: Hypothesis, values: Values) -> Array:
    """Return for each draw by how much it misses the equalities and the nearest region."""
    groups = (region.rows for region in hypothesis.regions)
    zero = 0 * values[0]
    misses = [sum((np.fmax(-row.evaluate(values), 0) for row in rows), zero) for rows in groups]
    return sum((np.abs(tie.evaluate(values)) for tie in hypothesis.ties), np.min(misses, axis=0))


def _key(region: Region) -> frozenset[Expression]:
    return frozenset((*map(Expression.normalized, region.linear), *region.nonlinear))


def _same_ties(one: Hypothesis, other: Hypothesis, size: int) -> bool:
    """Return whether two versions of a hypothesis have equivalent equalities."""
    if not one.equalities or set(one.nonlinear_equalities) != set(other.nonlinear_equalities):
        return set(one.nonlinear_equalities) == set(other.nonlinear_equalities)
    both = np.column_stack(matrix_form([*one.equalities, *other.equalities], range(size)))
    return int(np.linalg.matrix_rank(both)) == len(one.equalities)
