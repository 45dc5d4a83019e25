"""The parameters of a model, and the names by which a hypothesis can call them."""

import math
import re
import unicodedata
from bisect import bisect
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from bih_pymc.hypotheses.expressions import Expression, linear_rows

if TYPE_CHECKING:
    from bih_pymc.hypotheses.terms import Terms

type Entry = int | range | tuple[int, ...] | None

NUMBER = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+\N{MINUS SIGN}]?[0-9]+)?")
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,300}")  # Python's int() refuses thousands of digits.


def as_number(label: str) -> float | None:
    """Return the number that a label spells, if it spells one, with either kind of minus."""
    label = label.replace("\N{MINUS SIGN}", "-")
    return float(label) if NUMBER.fullmatch(label.removeprefix("-")) else None


def exact_number(label: str) -> float | None:
    """Return the number that a label spells, with all digits of a whole one, as long ids need."""
    return int(label) if _WHOLE_NUMBER.fullmatch(label) else as_number(label)


def canonical(text: str) -> str:
    """Spell accented letters one way, whichever way the keyboard composed them."""
    return unicodedata.normalize("NFC", text)


@dataclass(frozen=True)
class Axis:
    """The labels along one dimension of a variable."""

    labels: tuple[str, ...]
    ordered: bool = False
    """Whether the user chose the order, so that `increasing` has a meaning."""
    absent: tuple[str, ...] = ()
    """Labels that the data mention but hold no usable row for."""
    name: str = ""
    """The name of the factor, where probabilities can be conditioned on it."""
    references: tuple[str, ...] = ()
    """Levels without a coefficient, from which the others are differences."""

    @cached_property
    def places(self) -> dict[str, int]:
        return {label: place for place, label in enumerate(self.labels)}

    @cached_property
    def longest(self) -> int:
        return max(map(len, (*self.labels, *self.absent)))

    def find(self, label: str) -> int | None:
        """Return the place of a label; `1.0` finds `1`."""
        if label in self.places:
            return self.places[label]
        value = exact_number(label)
        if value is None:
            return None
        return next((i for i, each in enumerate(self.labels) if exact_number(each) == value), None)


class Role(Enum):
    """What a variable is in its model."""

    MEAN = auto()
    """The mean of a group, a cell or a measure."""
    COEFFICIENT = auto()
    """Any other weight of a linear predictor."""
    VARIANCE = auto()
    """A variance, or a matrix of covariances."""
    NUISANCE = auto()
    """An SD or a cutpoint, whose labels do not bear on what the coefficients mean."""
    OTHER = auto()


@dataclass(frozen=True)
class Variable:
    """A scalar, or an array of parameters with labelled axes."""

    name: str
    axes: tuple[Axis, ...] = ()
    bounds: tuple[float, float] = (-math.inf, math.inf)
    sums_over: tuple[int, ...] = ()
    """The axes along which the elements add up to one."""
    empty: frozenset[int] = field(default_factory=frozenset)
    """Cells, counted row by row, that hold no data."""
    lends_labels: bool = True
    """Whether a label alone can stand for its elements."""
    has_edges: bool = False
    """Whether an equality may put an element on a bound, as the limit from the inside."""
    role: Role = Role.OTHER
    yields_labels: bool = False
    """Whether it lends only those labels that are no whole numbers, and mean nothing else."""
    is_correlation: bool = False
    """Whether its last two axes hold a correlation matrix, whose parameters lie below the diagonal."""
    why_empty: str = "for which the data hold no usable row"
    remark: str = ""
    """Why its prior favours some orders of its elements, where that is known."""
    optional_axes: int = 0
    """The first axes, which an index may leave out while a call still chooses whether to pool over them."""
    is_by_cluster: bool = False
    """Whether it holds a builder's effects, with a cluster or a study for each label of its first axis."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.labels) for axis in self.axes)

    def spell(self, labels: Iterable[str]) -> str:
        """Write an index as ArviZ prints it."""
        return f"{self.name}[{', '.join(labels)}]" if self.axes else self.name


@dataclass(frozen=True)
class Selection:
    """A variable, indexed on each axis by a place, a range or a tuple of places, or None for all."""

    variable: Variable
    index: tuple[Entry, ...]
    is_short: bool = False
    """Whether the text left out the variable's `optional_axes`, whose first labels then stand in."""
    is_averaged: bool = False
    """Whether it stands for the mean of its elements, as a level beside other factors does."""

    def __str__(self) -> str:
        def spelled(axis: Axis, entry: Entry) -> str:
            if isinstance(entry, tuple):
                left_out = sorted(set(range(len(axis.labels))).difference(entry))
                return f"not {{{', '.join(axis.labels[k] for k in left_out)}}}"
            if isinstance(entry, range):
                return f"{axis.labels[entry[0]]}:{axis.labels[entry[-1]]}"
            return ":" if entry is None else axis.labels[entry]

        return self.variable.spell(map(spelled, self.variable.axes, self.index))

    def taken(self, array: NDArray[np.intp]) -> NDArray[np.intp]:
        """Return the selected elements of an array of the variable's shape."""
        for axis, entry in reversed(list(enumerate(self.index))):
            array = array if entry is None else array.take(entry, axis=axis)
        return np.asarray(array)

    @property
    def axes(self) -> tuple[Axis, ...]:
        """The axes that are left open, with the labels that are selected."""
        pairs = zip(self.variable.axes, self.index, strict=True)
        return tuple(
            axis if entry is None else replace(axis, labels=tuple(axis.labels[k] for k in entry))
            for axis, entry in pairs
            if not isinstance(entry, int)
        )


@dataclass(frozen=True)
class Operand:
    """One expression, a slice of them along `axes`, or a set of them."""

    members: Sequence[Expression]
    axes: tuple[Axis, ...] = ()
    is_set: bool = False
    is_probability: bool = False
    partner: str | None = None
    """In a row of a correlation matrix, the column that it belongs to and so leaves out."""
    is_claim: bool = False
    """Whether it stands for the constraints that all its members are zero."""
    names: Sequence[str] = ()
    """What to call each member, where that is not its text with an index."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.labels) for axis in self.axes)

    @property
    def labelled_axes(self) -> tuple[Axis, ...]:
        """The axes of a slice, or one that numbers the members of a set."""
        if math.prod(self.shape) == len(self.members):
            return self.axes
        return (Axis(tuple(map(str, range(len(self.members))))),)

    def selected(self, selection: Selection) -> "Operand":
        """Return some members of a slice, by a selection along its axes."""
        places = selection.taken(np.arange(len(self.members)).reshape(self.shape))
        members = [self.members[place] for place in np.ravel(places).tolist()]
        partner = self.partner if selection.axes else None
        return replace(self, members=members, axes=selection.axes, partner=partner)


@dataclass(frozen=True, eq=False)
class Derived:
    """A variable whose elements are weighted sums of the first parameters, as marginal means are."""

    variable: Variable
    weights: NDArray[np.float64]
    """Of the variable's shape, with one more axis for the parameters."""

    @cached_property
    def elements(self) -> "Parameters":
        """The variable's elements, named and numbered from 0."""
        return Parameters([self.variable])

    def expressions(self, places: Sequence[int]) -> list[Expression]:
        """Write some elements in the parameters."""
        weights = self.weights.reshape(len(self.elements.names), -1)[list(places)]
        return linear_rows(weights, np.zeros(len(places)))


class _Names(Sequence[str]):
    """The name of each parameter, spelled when it is asked for, since a variable may be huge."""

    def __init__(self, variables: Iterable[Variable], aliases: Mapping[int, str]) -> None:
        self._variables, self._aliases = list(variables), aliases
        self._starts = [0, *accumulate(math.prod(each.shape) for each in self._variables)]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, position: int) -> str:  # type: ignore[override]
        number = bisect(self._starts, position) - 1
        variable, rest, labels = self._variables[number], position - self._starts[number], []
        for axis in reversed(variable.axes):
            rest, place = divmod(rest, len(axis.labels))
            labels.append(axis.labels[place])
        return self._aliases.get(position) or variable.spell(reversed(labels))


class Parameters:
    """All variables of a model, flattened so that each parameter has one position."""

    def __init__(
        self,
        variables: Sequence[Variable],
        score_variances: Mapping[int, Expression] | None = None,
        derived: Derived | None = None,
    ) -> None:
        self.derived = derived
        """A further variable, whose name and labels count where they mean nothing else."""
        self.score_variances = score_variances or {}
        """For each coefficient of a normal model, the variance of a single score."""
        self.are_logarithms = False
        """Whether the coefficients are on the scale of log odds, log rates or log hazards."""
        self.summaries: Mapping[str, Expression] = {}
        """Arrays whose name alone stands for one quantity, and not for all their elements."""
        self.terms: Terms | None = None
        """What a hypothesis can say of a formula's terms by their names."""
        self.variables = {variable.name: variable for variable in variables}
        self._positions: dict[str, NDArray[np.intp]] = {}
        self.names: Sequence[str] = _Names(variables, {})
        self.bounds: dict[int, tuple[float, float]] = {}
        self.edged: set[int] = set()
        self.simplexes: list[list[int]] = []
        self.empty: set[int] = set()
        start = 0
        for variable in variables:
            size = math.prod(variable.shape)
            self._positions[variable.name] = np.arange(start, start + size).reshape(variable.shape)
            if variable.is_correlation:
                block = self._positions[variable.name]
                self._positions[variable.name] = np.maximum(block, block.mT)
            if any(map(math.isfinite, variable.bounds)):
                self.bounds |= dict.fromkeys(range(start, start + size), variable.bounds)
            if variable.has_edges:
                self.edged.update(range(start, start + size))
            if axes := variable.sums_over:
                last = np.moveaxis(self._positions[variable.name], axes, range(-len(axes), 0))
                self.simplexes += last.reshape(-1, math.prod(last.shape[-len(axes) :])).tolist()
            self.empty.update(start + cell for cell in variable.empty)
            start += size

    def extended(self, variables: Sequence[Variable]) -> "Parameters":
        """Return these parameters, and after them those of some more variables."""
        variables = [*self.variables.values(), *variables]
        more = Parameters(variables, self.score_variances, self.derived)
        more.bounds, more.summaries = more.bounds | self.bounds, self.summaries
        more.are_logarithms, more.terms = self.are_logarithms, self.terms
        return more

    def with_terms(self, terms: "Terms") -> "Parameters":
        """Return a copy that knows the terms of its formula."""
        known = copy(self)
        known.terms = terms
        return known

    def positions(self, selection: Selection) -> NDArray[np.intp]:
        """Return the positions of the selected parameters, in the shape of the selection."""
        return selection.taken(self._positions[selection.variable.name])

    def with_role(self, *roles: Role) -> list[int]:
        """Return the positions of the parameters that have one of some roles."""
        chosen = (name for name, variable in self.variables.items() if variable.role in roles)
        return [position for name in chosen for position in self._positions[name].ravel().tolist()]

    @cached_property
    def coefficients(self) -> frozenset[int]:
        """The positions of the means and the other weights of a linear predictor."""
        return frozenset(self.with_role(Role.MEAN, Role.COEFFICIENT))

    def split(self, values: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
        """Cut arrays along their last axis into the variables."""
        return {name: values[..., block] for name, block in self._positions.items()}

    def has_any_by_cluster(self, positions: Sequence[int]) -> bool:
        """Return whether some parameters include an effect of a single cluster or study."""
        return any(self.variables[name].is_by_cluster for name in self.locate(positions))

    def locate(self, positions: Sequence[int]) -> dict[str, list[int]]:
        """Return the variables that hold some sorted positions, with the flat index of each."""
        found = {}
        for name, block in self._positions.items():
            first, last = int(block.flat[0]), int(block.flat[-1])
            if inside := [
                int(position - first) for position in positions if first <= position <= last
            ]:
                found[name] = inside
        return found

    @cached_property
    def positive(self) -> frozenset[int]:
        """The positions of the parameters that cannot be negative."""
        return frozenset(position for position, (low, _) in self.bounds.items() if low >= 0)

    @cached_property
    def meanings(self) -> Mapping[str, list[Selection]]:
        """All that each variable name or lone label could mean; nothing for an absent label."""
        found: dict[str, list[Selection]] = {}
        for variable in sorted(self.variables.values(), key=lambda each: each.yields_labels):
            whole: tuple[int | None, ...] = (None,) * len(variable.axes)
            if not (variable.axes and variable.role == Role.NUISANCE):
                found.setdefault(variable.name, []).append(Selection(variable, whole))
            if not variable.lends_labels:
                continue
            for k, axis in enumerate(variable.axes):
                for place, label in enumerate(axis.labels):
                    if variable.yields_labels and (label.isdigit() or label in found):
                        continue
                    index = (*whole[:k], place, *whole[k + 1 :])
                    found.setdefault(label, []).append(Selection(variable, index))
                for label in axis.absent:
                    found.setdefault(label, [])
        return found

    @cached_property
    def lone_names(self) -> Mapping[str, list[Selection]]:
        """The `meanings`, and for other names those of the derived variable, or else an array of SDs.

        So a column or a level that is called `sd` keeps that name, and `sd[...]` names the SDs.
        """
        arrays = {x.name: [Selection(x, (None,) * len(x.axes))] for x in self.variables.values()}
        derived = self.derived.elements.meanings if self.derived else {}
        # The first mapping sets the order in which a message lists the choices.
        return {**self.meanings, **arrays, **derived, **self.meanings}

    @cached_property
    def short_names(self) -> Sequence[str]:
        """For each parameter its lone label where that is clear, or else its full name."""
        aliases = {
            int(self.positions(meanings[0])): label
            for label, meanings in self.meanings.items()
            if len(meanings) == 1 and label.isidentifier() and not meanings[0].axes
        }
        return _Names(self.variables.values(), aliases)
