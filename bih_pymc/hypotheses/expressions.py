"""Arithmetic on parameters, kept in a form in which linear expressions are plain to see."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import mul
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.float64]
type Values = Mapping[int, Array]
"""Draws of each parameter, by its position."""

_COEFFICIENT_ROUNDING, _CONSTANT_ROUNDING = 1e-11, 1e-14
"""What is left when terms cancel is rounding, if it is this small beside them. Constants get less room,
since bounds such as 1e12 and 1e12 + 1 are meant to differ."""
TIE_ROUNDING = 1e-12
"""The remainder up to which equalities agree. Thirds miss by less, and rounded decimals by more."""


class ModelFunction(ABC):
    """A function that a model supplies, such as its mean outcome over the rows.

    Its arguments have no unit. Two functions that give the same values must compare equal.
    """

    name: str
    """How a hypothesis spells the whole call."""
    n_tested: int
    """How many of the first arguments a constraint is about, for the default prior. They are linear."""
    is_increasing = False
    """Whether it rises with its first argument."""
    is_share_of_squares = False
    """Whether its odds are a multiple of the summed squares of the tested arguments, as those of R2 are."""
    may_be_zero = True
    """Whether an equality may set it to zero. The density of a product is infinite there."""

    @abstractmethod
    def at(self, points: Array, library: ModuleType) -> Array:
        """Return its values in NumPy or its like, for arguments that stand on the last axis."""

    def slopes(self, points: Array) -> Array:
        """Return the derivatives by central differences, whose step is the cube root of the rounding error."""
        steps = 1e-5 * (np.abs(points) + 1e-3)
        moves = steps[..., None] * np.eye(points.shape[-1])
        above, below = (self.at(points[..., None, :] + x, np) for x in (moves, -moves))
        return (above - below) / (2 * steps)


def _stacked(arguments: Sequence[Any], library: ModuleType = np) -> Array:
    return library.stack(library.broadcast_arrays(*arguments), axis=-1)


def _compute(
    function: str | ModelFunction, arguments: Sequence[Any], library: ModuleType = np
) -> Any:
    if isinstance(function, ModelFunction):
        return function.at(_stacked(arguments, library), library)
    if function in ("product", "max"):
        return reduce(mul if function == "product" else library.maximum, arguments)
    if function == "is_zero":  # To within its second argument.
        return 1.0 * (library.abs(arguments[0]) <= arguments[1])
    return getattr(library, function)(*arguments)


def _slopes(function: str | ModelFunction, x: Sequence[Array]) -> list[Any]:
    """Return the derivative of a function by each of its arguments."""
    if isinstance(function, ModelFunction):
        return list(np.moveaxis(function.slopes(_stacked(x)), -1, 0))
    value = _compute(function, x)
    match function:
        case "product":
            return [math.prod([*x[:k], *x[k + 1 :]]) for k in range(len(x))]
        case "max":
            return [option == value for option in x]
        case "is_zero":
            return [0 * value, 0 * value]
        case "power":
            return [x[1] * x[0] ** (x[1] - 1), value * np.log(x[0])]
    return [{"log": 1 / x[0], "exp": value, "sqrt": 0.5 / value}[function]]


@dataclass(frozen=True)
class Call:
    """A nonlinear function of expressions."""

    function: str | ModelFunction
    arguments: tuple["Expression", ...]

    @property
    def needs_positive(self) -> bool:
        """Whether the call is undefined where its first argument is negative."""
        if self.function == "power":
            return not (self.arguments[1].is_constant and self.arguments[1].constant % 1 == 0)
        return self.function in ("log", "sqrt")

    def spell(self, names: Sequence[str]) -> str:
        """Write the call for a message."""
        if isinstance(self.function, ModelFunction):
            return self.function.name
        words = [argument.spell(names) for argument in self.arguments]
        if joint := {"product": "*", "power": "**"}.get(self.function):
            joined = joint.join(f"({word})" if " " in word else word for word in words)
            last_inverse = r"\*(\w+\([^()]*\))\*\*-1$|\*\((\w+\([^()]*\))\*\*-1\)$"
            return re.sub(last_inverse, r"/\1\2", joined)
        return f"{self.function}({', '.join(words)})"


@dataclass(frozen=True)
class Expression:
    """A constant plus a weighted sum of parameters (by position) and nonlinear calls."""

    terms: tuple[tuple[int, float], ...] = ()
    constant: float = 0.0
    calls: tuple[tuple[Call, float], ...] = ()

    @property
    def is_constant(self) -> bool:
        """Whether no parameter occurs."""
        return not self.terms and not self.calls

    @property
    def is_difference(self) -> bool:
        """Whether this is a multiple of one parameter minus another."""
        terms = self.terms
        return len(terms) == 2 and terms[0][1] == -terms[1][1] and not (self.constant or self.calls)

    @property
    def nested(self) -> list["Expression"]:
        """The arguments of all calls."""
        return [argument for call, _ in self.calls for argument in call.arguments]

    @property
    def domain(self) -> list["Expression"]:
        """What must be positive for this expression to be defined."""
        own = [call.arguments[0] for call, _ in self.calls if call.needs_positive]
        return [*own, *(each for argument in self.nested for each in argument.domain)]

    @cached_property
    def parameters(self) -> frozenset[int]:
        """The positions of the parameters that occur."""
        linear = frozenset([position for position, _ in self.terms])
        return linear.union(*(argument.parameters for argument in self.nested))

    @cached_property
    def size(self) -> int:
        """The number of terms when written out in full."""
        return 1 + len(self.terms) + sum(argument.size for argument in self.nested)

    @cached_property
    def depth(self) -> int:
        """How deeply calls nest."""
        return max((1 + argument.depth for argument in self.nested), default=0)

    def __neg__(self) -> "Expression":
        return self / -1.0

    def __sub__(self, other: "Expression") -> "Expression":
        return combine([(self, 1.0), (other, -1.0)])

    def __truediv__(self, divisor: float) -> "Expression":
        return Expression(
            tuple([(position, weight / divisor) for position, weight in self.terms]),
            self.constant / divisor + 0.0,
            tuple([(call, weight / divisor) for call, weight in self.calls]),
        )

    def normalized(self) -> "Expression":
        """Return the positive multiple whose first weight is 1 or -1."""
        first = abs(self.terms[0][1]) if self.terms else 1.0
        return self if first == 1.0 else self / first

    def evaluate(self, values: Values, library: ModuleType = np) -> Array:
        """Compute the expression for each draw, in NumPy or its like; NaN where it is undefined."""
        total = library.zeros(()) + self.constant
        with np.errstate(all="ignore"):
            for position, weight in self.terms:
                total = total + weight * values[position]
            for call, weight in self.calls:
                arguments = [argument.evaluate(values, library) for argument in call.arguments]
                total = total + weight * _compute(call.function, arguments, library)
        return total

    def add_gradient(self, values: Values, factor: Array, gradient: Array) -> None:
        """Add a multiple of the derivative by each parameter to its row of `gradient`."""
        for position, weight in self.terms:
            gradient[position] += weight * factor
        for call, weight in self.calls:
            slopes = _slopes(call.function, [each.evaluate(values) for each in call.arguments])
            for argument, slope in zip(call.arguments, slopes, strict=True):
                argument.add_gradient(values, weight * factor * slope, gradient)

    def substitute(self, known: Mapping[int, "Expression"]) -> "Expression":
        """Replace parameters by expressions."""
        if not known or not any(position in known for position in self.parameters):
            return self
        parts = [(number(self.constant), 1.0)]
        parts += [(known.get(p) or parameter(p), weight) for p, weight in self.terms]
        for call, weight in self.calls:
            arguments = [argument.substitute(known) for argument in call.arguments]
            parts.append((apply(call.function, arguments), weight))
        return combine(parts)

    def spell(self, names: Sequence[str]) -> str:
        """Write the expression for a message."""
        parts = [(names[position], weight) for position, weight in self.terms]
        parts += [(call.spell(names), weight) for call, weight in self.calls]
        parts.sort(key=lambda part: part[1] < 0)
        scaled = ((x if abs(w) == 1 else f"{abs(w):g}*{x}", w) for x, w in parts)
        words = [f"{'-' if weight < 0 else '+'} {term}" for term, weight in scaled]
        if self.constant or not parts:
            words.append(f"{'-' if self.constant < 0 else '+'} {abs(self.constant):.10g}")
        return re.sub(r"^\+ |(?<=^-) ", "", " ".join(words))


def number(value: float) -> Expression:
    return Expression(constant=value)


def parameter(position: int) -> Expression:
    return Expression(((position, 1.0),))


def combine(parts: Iterable[tuple[Expression, float]]) -> Expression:
    """Return a weighted sum of expressions."""
    terms: dict[int, float] = {}
    calls: dict[Call, float] = {}
    constant = 0.0
    for part, factor in parts:
        constant = _add(constant, factor * part.constant, _CONSTANT_ROUNDING)
        for position, weight in part.terms:
            terms[position] = _add(terms.get(position, 0.0), factor * weight, _COEFFICIENT_ROUNDING)
        for call, weight in part.calls:
            calls[call] = _add(calls.get(call, 0.0), factor * weight, _COEFFICIENT_ROUNDING)
    return Expression(
        tuple(sorted([item for item in terms.items() if item[1]])),
        constant,
        tuple([item for item in calls.items() if item[1]]),
    )


def _add(left: float, right: float, rounding: float) -> float:
    total = left + right
    return 0.0 if abs(total) < rounding * abs(left) else total


def apply(function: str | ModelFunction, arguments: Sequence[Expression]) -> Expression:
    """Return a function of expressions, as a linear one where it is."""
    if all(argument.is_constant for argument in arguments):
        with np.errstate(all="ignore"):
            return number(float(_compute(function, [a.constant for a in arguments])))
    factor = 1.0
    if function == "product":
        factor = math.prod(a.constant for a in arguments if a.is_constant)
        arguments = [a for a in arguments if not a.is_constant]
    if function == "power" and arguments[1] == number(1.0):
        return arguments[0]
    if function in ("product", "max") and len(arguments) == 1:
        return combine([(arguments[0], factor)])
    return combine([(Expression(calls=((Call(function, tuple(arguments)), 1.0),)), factor)])


def eliminate(equalities: Iterable[Expression]) -> tuple[dict[int, Expression], dict[int, float]]:
    """Solve each linear `slack = 0` in turn for its parameter of the largest weight.

    Returns the solutions by position, and a remainder for the index of each equality that the earlier
    ones decide. That is zero if it follows from them, and otherwise it contradicts them.
    """
    solved, remainders = dict[int, Expression](), {}
    for k, tie in enumerate(equalities):
        if (slack := tie.substitute(solved)).is_constant:
            remainders[k] = slack.constant
        else:
            pivot, weight = max(slack.terms, key=lambda term: (abs(term[1]), term[0]))
            solution = {pivot: parameter(pivot) - slack / weight}
            solved = {p: value.substitute(solution) for p, value in solved.items()} | solution
    return solved, remainders


def solutions(equalities: Iterable[Expression]) -> dict[int, Expression]:
    """Return the solutions of `eliminate`, for equalities that are known not to conflict."""
    return eliminate(equalities)[0]


def parameters_of(expressions: Iterable[Expression]) -> list[int]:
    """Return the positions that occur in any of the expressions, in order."""
    return sorted(frozenset().union(*[expression.parameters for expression in expressions]))


def matrix_form(rows: Sequence[Expression], positions: Sequence[int]) -> tuple[Array, Array]:
    """Return `matrix` and `constants` such that the linear rows are `matrix @ x + constants`."""
    column = {position: j for j, position in enumerate(positions)}
    matrix = np.zeros((len(rows), len(positions)))
    for i, row in enumerate(rows):
        for position, weight in row.terms:
            matrix[i, column[position]] = weight
    return matrix, np.array([row.constant for row in rows])


def linear_rows(matrix: Array, constants: Array) -> list[Expression]:
    """Return the rows of `matrix @ x + constants` as expressions."""
    return [
        Expression(tuple((int(j), float(row[j])) for j in np.flatnonzero(row)), float(constant))
        for row, constant in zip(matrix, constants, strict=True)
    ]
