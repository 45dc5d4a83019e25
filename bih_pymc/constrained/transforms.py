"""Maps from all of space onto the inside of a polytope, so that NUTS meets no hard boundary.

1. If the rows bound independent contrasts, those contrasts become the coordinates.
2. Fourier-Motzkin elimination gives each coordinate bounds that depend only on earlier ones. It then
   runs between them by an exponential or a sigmoid, as a bounded variable does in PyMC.
3. If the elimination blows up, rays from an inner point are shortened instead. That map has kinks.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.graph import vectorize_graph
from pytensor.tensor import TensorVariable
from scipy.linalg import null_space

from bih_pymc.constrained.polytope import Polytope, box_rows
from bih_pymc.hypotheses import Array, Expression, matrix_form, parameter, parameters_of
from bih_pymc.hypotheses.polyhedra import irredundant
from bih_pymc.probability.normal.importance import Slabs

type Map = Callable[[TensorVariable], TensorVariable]

_MOST_ROWS = 400
"""Eliminating a variable can multiply the rows. Past this many more, the radial map is used."""


def over_batch(function: Map, value: TensorVariable, shape: tuple[int, ...]) -> TensorVariable:
    """Apply a function of one value, whatever leading axes the given one has."""
    value = pt.as_tensor(value)
    if value.ndim == len(shape):
        return function(value)
    single = pt.tensor(dtype=value.dtype, shape=shape)
    return vectorize_graph(function(single), {single: value})


class Chart(Transform):
    """A transform of a whole array, taken as one vector."""

    name = "constrained"

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape, self.ndim_supp = shape, len(shape)

    @abstractmethod
    def inward(self, z: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        """Return the point inside, and the log of the map's Jacobian."""

    @abstractmethod
    def outward(self, x: TensorVariable) -> TensorVariable:
        """Return the unconstrained vector of a point inside."""

    def forward(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        """Map a feasible value to an unconstrained one."""
        return over_batch(lambda x: self.outward(x.ravel()).reshape(self.shape), value, self.shape)

    def backward(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        """Map an unconstrained value to a feasible one."""
        shape = self.shape
        return over_batch(lambda z: self.inward(z.ravel())[0].reshape(shape), value, shape)

    def log_jac_det(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        """Return the log Jacobian of `backward`."""
        return over_batch(lambda z: self.inward(z.ravel())[1], value, self.shape)


@dataclass(frozen=True)
class _Step:
    """Coordinates whose bounds, each the tightest of some rows, depend on earlier ones only."""

    places: list[int]
    lower: list[list[Expression]]
    upper: list[list[Expression]]

    def bounds(self, y: TensorVariable, size: int) -> list[TensorVariable | None]:
        bounds = []
        for options, tightest in ((self.lower, pt.max), (self.upper, pt.min)):
            most = max(map(len, options))
            padded = [rows[min(k, len(rows) - 1)] for rows in options for k in range(most)]
            matrix, constants = matrix_form(padded, range(size))
            values = pt.dot(matrix, y) + constants if matrix.any() else pt.as_tensor(constants)
            bounds.append(tightest(values.reshape((len(options), most)), axis=1) if most else None)
        return bounds


class Sequential(Chart):
    """Each coordinate of `mixing @ x` runs between the bounds that the earlier ones leave it."""

    def __init__(self, shape: tuple[int, ...], mixing: Array, steps: list[_Step]) -> None:
        super().__init__(shape)
        self.mixing, self.steps = mixing, steps

    def inward(self, z: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        y, log_jacobian = z, pt.constant(-np.linalg.slogdet(self.mixing)[1], dtype="float64")
        for step in self.steps:
            free, (low, high) = z[step.places], step.bounds(y, len(self.mixing))
            if low is None or high is None:
                value = high - pt.exp(free) if low is None else low + pt.exp(free)
                log_jacobian += free.sum()
            else:
                value = low + (high - low) * pt.sigmoid(free)
                log_jacobian += (pt.log(high - low) - pt.softplus(free) - pt.softplus(-free)).sum()
            y = y[step.places].set(value)
        return pt.dot(np.linalg.inv(self.mixing), y), log_jacobian

    def outward(self, x: TensorVariable) -> TensorVariable:
        z = y = pt.dot(self.mixing, x)
        for step in self.steps:
            value, (low, high) = y[step.places], step.bounds(y, len(self.mixing))
            above = 0 if low is None else pt.log(value - low)
            below = 0 if high is None else pt.log(high - value)
            z = z[step.places].set(below if low is None else above - below)
        return z


class Radial(Chart):
    """Each ray from an inner point is shortened so that it ends on the boundary."""

    def __init__(self, shape: tuple[int, ...], polytope: Polytope, centre: Array) -> None:
        super().__init__(shape)
        matrix, constants = polytope.system
        self.centre, self.gauge = centre, -matrix / (matrix @ centre + constants)[:, None]
        # A sampler's first steps, of about one unit, should then stay clear of the boundary.
        self.unit = 1 / np.linalg.norm(self.gauge, axis=1).max()

    def _reach(self, offset: TensorVariable) -> TensorVariable:
        return pt.maximum(pt.dot(self.gauge, offset).max(), 1e-12)

    def inward(self, z: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        size, reach = len(self.centre), self._reach(self.unit * z)
        shrink = -pt.expm1(-reach) / reach
        log_jacobian = (size - 1) * pt.log(shrink) - reach + size * np.log(self.unit)
        return self.centre + self.unit * z * shrink, log_jacobian

    def outward(self, x: TensorVariable) -> TensorVariable:
        reach = self._reach(x - self.centre)
        return (x - self.centre) * -pt.log1p(-reach) / reach / self.unit


def chart_of(polytope: Polytope, shape: tuple[int, ...], inside: Array) -> Chart:
    """Return the smoothest map that serves a polytope."""
    size = len(polytope.free)
    mixing, rows = np.eye(size), list(polytope.rows)
    slabs = Slabs.of(rows, range(size))
    if rows and np.linalg.matrix_rank(slabs.matrix) == len(slabs.matrix):
        # Independent contrasts are coordinates of their own, with constant bounds.
        mixing = np.vstack([slabs.matrix, null_space(slabs.matrix).T])
        rows = box_rows(slabs.lower, slabs.upper)
    steps = _steps(rows)
    return Radial(shape, polytope, inside) if steps is None else Sequential(shape, mixing, steps)


def _steps(rows: Sequence[Expression]) -> list[_Step] | None:
    """Eliminate the variables one by one (Fourier-Motzkin), and gather those that can go at once."""
    eliminated, most = [], len(rows) + _MOST_ROWS
    while rows:
        sides: dict[int, tuple[list[Expression], list[Expression]]] = {}
        for row in rows:
            for position, weight in row.terms:
                sides.setdefault(position, ([], []))[weight < 0].append(row)
        chosen = min(sides, key=lambda p: (len(sides[p][0]) * len(sides[p][1]), len(sides[p][1])))
        lower, upper = (
            [parameter(chosen) - row / dict(row.terms)[chosen] for row in side]
            for side in sides[chosen]
        )
        eliminated.append((chosen, lower, upper))
        rows = [row for row in rows if chosen not in row.parameters]
        if len(rows) + len(lower) * len(upper) > most:
            return None
        if lower and upper:
            rows = irredundant([*rows, *(high - low for high, low in product(upper, lower))])
    depths: dict[int, int] = {}
    steps: dict[tuple[int, bool, bool], _Step] = {}
    for chosen, lower, upper in reversed(eliminated):
        earlier = parameters_of(lower + upper)
        depths[chosen] = 1 + max((depths.get(position, 0) for position in earlier), default=0)
        step = steps.setdefault((depths[chosen], bool(lower), bool(upper)), _Step([], [], []))
        step.places.append(chosen)
        step.lower.append(lower)
        step.upper.append(upper)
    return [steps[key] for key in sorted(steps)]
