"""A hypothesis, reduced to the regions of parameter space that it allows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

import numpy as np
from numpy.typing import NDArray

from bih_pymc.errors import HypothesisError
from bih_pymc.hypotheses.expressions import Expression, Values, parameter, parameters_of
from bih_pymc.hypotheses.polyhedra import conflict, implies, irredundant

UNCONSTRAINED, COMPLEMENT = "Hu", "Hc"

_MOST_COMPARISONS = 20_000
"""Above this many pairs of rows, looking for a region inside another costs more than it saves."""
_FEW_REGIONS = 4
"""With more regions, one matrix product tests a small batch of draws sooner than a loop over them."""
_MOST_PRODUCTS = 2**20
"""The most draws times regions in that product, which then takes 4 MB."""


@dataclass(frozen=True)
class Region:
    """Where all of some expressions are positive."""

    linear: tuple[Expression, ...] = ()
    nonlinear: tuple[Expression, ...] = ()

    @classmethod
    def of(cls, rows: Sequence[Expression]) -> "Region":
        """Sort some expressions into linear and nonlinear ones."""
        return cls(tuple(r for r in rows if not r.calls), tuple(r for r in rows if r.calls))

    @property
    def rows(self) -> tuple[Expression, ...]:
        """All expressions, the linear ones first."""
        return (*self.linear, *self.nonlinear)

    @cached_property
    def parameters(self) -> list[int]:
        """The positions of the parameters that are constrained."""
        return parameters_of(self.rows)

    @cached_property
    def opposites(self) -> frozenset[Expression]:
        """The linear rows, each negated."""
        return frozenset(-row for row in self.linear)

    def holds(self, values: Values) -> NDArray[np.bool_]:
        """Test each draw. A constraint fails where its expression is undefined."""
        tests = (slack.evaluate(values) > 0 for slack in self.rows)
        return reduce(np.logical_and, tests, np.asarray(True))

    def lies_within(self, other: "Region") -> bool:
        """Return whether this region can be shown to lie inside another."""
        return (
            set(other.parameters) <= set(self.parameters)
            and set(other.nonlinear) <= set(self.nonlinear)
            and implies(self.linear, other.linear)
        )


class RegionUnion:
    """Tests draws against many regions, and evaluates a row that they share only once."""

    def __init__(self, regions: Sequence[Region]) -> None:
        places: dict[Expression, int] = {}
        self._regions = [
            [places.setdefault(row, len(places)) for row in region.rows] for region in regions
        ]
        self._rows = list(places)

    @cached_property
    def _incidence(self) -> NDArray[np.float32]:
        matrix = np.zeros((len(self._rows), len(self._regions)), dtype=np.float32)
        for k, places in enumerate(self._regions):
            matrix[places, k] = 1.0
        return matrix

    def hold(self, values: Values) -> NDArray[np.bool_]:
        """Test whether each draw lies in some region."""
        if not self._rows:
            return np.asarray(bool(self._regions))
        tests = np.broadcast_arrays(*(row.evaluate(values) > 0 for row in self._rows))
        if _FEW_REGIONS < len(self._regions) <= _MOST_PRODUCTS / max(tests[0].size, 1):
            return np.asarray((~np.stack(tests, axis=-1) @ self._incidence).min(axis=-1) == 0)
        true = np.asarray(True)
        held = (reduce(np.logical_and, (tests[k] for k in rows), true) for rows in self._regions)
        return reduce(np.logical_or, held)


@dataclass(frozen=True)
class Hypothesis:
    """Equalities that all hold, and regions of which at least one does.

    The linear equalities are independent, and each has been used to eliminate one parameter
    from everything else.
    """

    name: str
    text: str
    regions: tuple[Region, ...]
    equalities: tuple[Expression, ...] = ()
    nonlinear_equalities: tuple[Expression, ...] = ()
    notes: tuple[str, ...] = ()
    has_tolerance: bool = False
    """Whether it was written with `~`."""
    spellings: Mapping[Expression, str] = field(default_factory=dict, compare=False, repr=False)
    """The short names of the long expressions that its terms stand for."""

    @property
    def has_equality(self) -> bool:
        """Whether the hypothesis has a density in place of a probability."""
        return bool(self.equalities or self.nonlinear_equalities)

    @property
    def has_atom(self) -> bool:
        """Whether one of its constraints stands for an equality that has a probability."""
        return any(call.function == "is_zero" for row in self.nonlinear for call, _ in row.calls)

    @property
    def ties(self) -> tuple[Expression, ...]:
        """All equalities, the linear ones first."""
        return (*self.equalities, *self.nonlinear_equalities)

    @property
    def nonlinear(self) -> list[Expression]:
        inequalities = [slack for region in self.regions for slack in region.nonlinear]
        return [*self.nonlinear_equalities, *inequalities]

    @property
    def constraints(self) -> list[Expression]:
        """All equalities and inequalities, linear or not."""
        linear = [row for region in self.regions for row in region.linear]
        return [*self.equalities, *linear, *self.nonlinear]

    @cached_property
    def parameters(self) -> list[int]:
        """The positions of the parameters that are constrained."""
        return parameters_of(self.constraints)

    @property
    def is_order(self) -> bool:
        """Whether it only says which parameters exceed which."""
        rows = [row for region in self.regions for row in region.linear]
        return not (self.has_equality or self.nonlinear) and all(r.is_difference for r in rows)

    @property
    def is_cone(self) -> bool:
        """Whether it has only linear inequalities without constants."""
        has_constant = any(row.constant for row in self.constraints)
        return not (self.has_equality or self.nonlinear or has_constant)

    def renumbered(self, positions: Sequence[int]) -> "Hypothesis":
        """Return the hypothesis on a vector that holds only some parameters, in their order."""
        return self.substituted({position: parameter(k) for k, position in enumerate(positions)})

    def substituted(self, moves: Mapping[int, Expression]) -> "Hypothesis":
        """Return the hypothesis with expressions in place of its parameters."""

        def moved(rows: Sequence[Expression]) -> tuple[Expression, ...]:
            return tuple(row.substitute(moves) for row in rows)

        return replace(
            self,
            regions=tuple(Region(moved(r.linear), moved(r.nonlinear)) for r in self.regions),
            equalities=moved(self.equalities),
            nonlinear_equalities=moved(self.nonlinear_equalities),
        )

    def rewritten(self, moves: Mapping[int, Expression]) -> "Hypothesis":
        """Substitute, sort the constraints into linear and nonlinear anew, and drop constant ones."""

        def moved(rows: Sequence[Expression]) -> Region:
            return Region.of([r for row in rows if not (r := row.substitute(moves)).is_constant])

        ties = moved(self.ties)
        regions = tuple(moved(region.rows) for region in self.regions)
        return replace(
            self, regions=regions, equalities=ties.linear, nonlinear_equalities=ties.nonlinear
        )

    def holds(self, values: Values) -> NDArray[np.bool_]:
        """Test the inequalities on each draw. Without any inequality, each draw passes."""
        hits = self._union.hold(values)
        if hits.ndim:
            return hits
        return np.full(np.broadcast_shapes(*map(np.shape, values.values())), hits)

    @cached_property
    def _union(self) -> RegionUnion:
        return RegionUnion(self.regions)


def contradiction(hypothesis: Hypothesis) -> HypothesisError:
    """Return the error for constraints that turn out to conflict once they are rewritten."""
    return HypothesisError(
        f"{hypothesis.name} is impossible: its constraints contradict each other."
    )


def feasible_regions(
    hypothesis: Hypothesis, groups: Iterable[Sequence[Expression]]
) -> tuple[Region, ...]:
    """Return a region for each group of a hypothesis's rewritten rows that can hold; refuse if none can."""
    feasible = [region for region in map(Region.of, groups) if not conflict(region.linear)]
    if not feasible:
        raise contradiction(hypothesis)
    return tuple(Region(tuple(irredundant(each.linear)), each.nonlinear) for each in feasible)


def unconstrained() -> Hypothesis:
    """Return the hypothesis that allows everything."""
    return Hypothesis(UNCONSTRAINED, "", (Region(),))


def naming(hypothesis: Hypothesis, positions: Iterable[int]) -> Hypothesis:
    """Return a hypothesis that names some more parameters, so that its draws hold them too."""
    others = sorted({*positions} - {*hypothesis.parameters})
    more = [Region(tuple(map(parameter, others)))] if others else []
    return replace(hypothesis, regions=(*hypothesis.regions, *more))


def outermost(regions: Sequence[Region]) -> tuple[Region, ...]:
    """Drop the regions that lie inside another."""
    distinct = list(dict.fromkeys(regions))
    if len(distinct) * sum(len(region.linear) for region in distinct) > _MOST_COMPARISONS:
        return tuple(distinct)
    kept: list[Region] = []
    for region in distinct:
        if not any(map(region.lies_within, kept)):
            kept = [*(other for other in kept if not other.lies_within(region)), region]
    return tuple(kept)


def union(name: str, hypotheses: Iterable[Hypothesis]) -> Hypothesis:
    """Return the hypothesis that at least one of some hypotheses without equalities holds."""
    return Hypothesis(name, "", outermost([r for each in hypotheses for r in each.regions]))
