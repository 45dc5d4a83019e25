"""Gibbs updates whose conditional distribution is read off the gradient of a log density.

A normal, a gamma and a beta log density each have a gradient that is linear in their parameters. So
the gradient at a few fixed points, the geometry's `probes`, gives those parameters without any algebra
on the model's graph. Each kind of update has the same three methods:

1. `suits` solves for the parameters, and checks that they predict the gradient at further probes.
2. `prepare` returns a random start inside the polytope.
3. `run` reads the parameters anew, since other variables may have moved, and sweeps through the
   truncated distribution (Gelfand, Smith & Lee, 1992).
"""

from collections.abc import Callable

import numpy as np

from bih_pymc.constrained.geometry import Geometry
from bih_pymc.constrained.polytope import Polytope, homogeneous, interior, sweep_moves
from bih_pymc.graphs.batches import Tensors
from bih_pymc.graphs.forms import has_algebraic_density
from bih_pymc.hypotheses import Array
from bih_pymc.hypotheses.expressions import linear_rows
from bih_pymc.probability.kernels import truncated as kernel

type Gradient = Callable[[Array], Array]
"""The gradient of the log density by the joined variables, at one point."""

_AGREES = 1e-6
"""The relative error up to which a gradient is the predicted one. Differencing leaves about ten digits."""


class NormalUpdate:
    """A Gibbs update for a normal, whose log density has the gradient `shift - precision @ x`."""

    def __init__(self, geometry: Geometry) -> None:
        self.polytope, self._probes = geometry.polytope, geometry.probes
        self._steps, self._is_diagonal = self._probes[1] - self._probes[0], False
        # Other values of the other variables can bring cross terms, and an indicator does so at once.
        self._reads, self._checks_every = 0, 1 if geometry.view.model.discrete_value_vars else 8

    def read(self, gradient: Gradient) -> tuple[Array, Array]:
        """Return the shift and the precision; of a diagonal one, only the diagonal."""
        here, there, steps = self._probes[0], self._probes[1], self._steps
        slope = gradient(here)
        if self._is_diagonal:
            precision = (slope - gradient(there)) / steps
            shift, third = slope + precision * here, self._probes[2]
            self._reads += 1
            is_due = self._reads % self._checks_every == 0
            if not is_due or _agree(gradient(third), shift, precision * third):
                return shift, precision
            self._is_diagonal = False
        precision = np.array([slope - gradient(here + step) for step in np.diag(steps)])
        precision /= steps[:, None]
        return slope + precision @ here, precision

    def suits(self, gradient: Gradient) -> bool:
        """Return whether the gradient is a normal's, and learn whether it has cross terms."""
        self._is_diagonal = False
        shift, precision = self.read(gradient)
        slopes = np.array([gradient(point) for point in self._probes[2:8]])
        scale = np.abs(shift) + np.abs(self._probes[2:8]) @ np.abs(precision)
        fits = np.abs(slopes - shift + self._probes[2:8] @ precision) <= _AGREES * scale
        self._is_diagonal = np.count_nonzero(precision) == len(precision)
        return bool(fits.all() and (np.diagonal(precision) > 0).all())

    def _reduced(self, shift: Array, precision: Array) -> tuple[Array, Array]:
        """Return the shift and the precision of the free coordinates."""
        basis = self.polytope.basis
        weighted = basis.T * precision if self._is_diagonal else basis.T @ precision
        return shift @ basis - weighted @ self.polytope.origin, weighted @ basis

    def prepare(self, gradient: Gradient, rng: np.random.Generator) -> Array:
        """Choose the directions for the present conditional, and return a random start."""
        shift, precision = self._reduced(*self.read(gradient))
        mean = np.linalg.solve(precision, shift)
        factor = np.linalg.inv(np.linalg.cholesky(precision)).T
        self._moves = sweep_moves(*self.polytope.system, mean, factor)
        centre = mean + 2 * factor @ rng.normal(size=len(mean))
        return interior(*self.polytope.system, centre, factor)

    def run(self, v: Array, gradient: Gradient, rng: np.random.Generator, sweeps: int = 1) -> None:
        """Update the free coordinates in place."""
        shift, precision = self.read(gradient)
        if self._is_diagonal and len(v) == len(self._steps):
            curved = self._moves[0] * precision
        else:
            shift, precision = self._reduced(shift, precision)
            curved = self._moves[0] @ precision
        for _ in range(sweeps):
            kernel.sweep_normal(v, shift, curved, *self._moves, rng)


def _agree(slope: Array, shift: Array, linear: Array) -> bool:
    tolerance = _AGREES * (np.abs(shift) + np.abs(linear))
    return bool((np.abs(slope - shift + linear) <= tolerance).all())


class ShapeUpdate:
    """A Gibbs update for elements that are independent gamma, inverse gamma or beta variables."""

    def __init__(self, geometry: Geometry, kind: int) -> None:
        self.geometry, self.polytope, self.kind = geometry, geometry.polytope, kind
        x, basis = geometry.probes, geometry.polytope.basis
        signs = -1 if kind == kernel.INVERSE_GAMMA else 1, 1
        # The gradient is `first * u(x) + second * w(x)` in each element.
        with np.errstate(all="ignore"):
            other = {kernel.GAMMA: -np.ones_like(x), kernel.BETA: 1 / (x - 1)}.get(kind, x**-2)
            self._terms = np.stack([1 / x, other], axis=-1)
            (p, q), (r, s) = np.moveaxis(self._terms[:2], -1, 1)
            self._inverse = tuple(np.array([[s, -r], [-q, p]]) / (p * s - q * r))
            # One product then takes both gradients to both parameters of every free coordinate.
            blocks = [[signs[k] * basis.T * part[k] for part in self._inverse] for k in (0, 1)]
            self._reading = np.block(blocks)
        self._offsets = np.repeat([signs[0], float(kind == kernel.BETA)], basis.shape[1])
        self._pair = x[0], x[1]

    def _shapes(self, gradient: Gradient) -> tuple[Array, Array]:
        """Return the two parameters of each free coordinate; ties multiply their densities."""
        here, there = self._pair
        gradients = np.concatenate([gradient(here), gradient(there)])
        a, b = (self._reading @ gradients + self._offsets).reshape(2, -1)
        return a, b

    def suits(self, gradient: Gradient) -> bool:
        """Return whether the gradient is of this family, and the equalities only merge or fix."""
        lower, upper, totals = self.geometry.supports
        outside = (lower < 0).any() or (self.kind == kernel.BETA and (upper > 1).any())
        if totals or outside or not self.polytope.only_merges:
            return False
        (first, second), (here, there) = self._inverse, self._pair
        parts = self._terms[2:8] * (first * gradient(here) + second * gradient(there)).T
        slopes = np.array([gradient(point) for point in self.geometry.probes[2:8]])
        fits = np.abs(slopes - parts.sum(axis=2)) <= _AGREES * (1 + np.abs(parts).sum(axis=2))
        return bool(fits.all() and (np.array(self._shapes(gradient)) > 1e-9).all())

    def prepare(self, gradient: Gradient, rng: np.random.Generator) -> Array:
        a, b = self._shapes(gradient)
        ratio = a / b * np.exp(np.clip(2 * rng.normal(size=len(a)) * a**-0.5, -2, 2))
        centre = {kernel.GAMMA: ratio, kernel.BETA: ratio / (1 + ratio)}.get(self.kind, 1 / ratio)
        return interior(*self.polytope.system, centre, np.diag(centre / np.sqrt(1 + a)))

    def run(self, v: Array, gradient: Gradient, rng: np.random.Generator, sweeps: int = 1) -> None:
        (a, b), polytope = self._shapes(gradient), self.polytope
        trace = np.empty((sweeps, len(v)))
        kernel.sweep_shapes(self.kind, v, a, b, polytope.groups, *polytope.system, rng, trace)


class SimplexUpdate:
    """A Gibbs update for one Dirichlet vector, whose elements are shares of independent gamma variables."""

    def __init__(self, geometry: Geometry) -> None:
        self.geometry, self.polytope = geometry, geometry.polytope
        matrix, constants = self.polytope.system
        on_shares = linear_rows(matrix @ np.eye(geometry.size)[self.polytope.free], constants)
        on_gammas = [homogeneous(row, range(geometry.size)) for row in on_shares]
        self._cone = Polytope.of(geometry.size, [], on_gammas)

    def _shapes(self, gradient: Gradient, probe: int = 0) -> Array:
        x = self.geometry.probes[probe] / self.geometry.probes[probe].sum()
        return gradient(x) * x + 1

    def suits(self, gradient: Gradient) -> bool:
        """Return whether the gradient is a Dirichlet's, and the total is the only equality."""
        lower, _, totals = self.geometry.supports
        if len(totals) != 1 or lower.any() or len(self.polytope.free) != len(lower) - 1:
            return False
        shapes = self._shapes(gradient)
        return bool((shapes > 0).all() and np.allclose(shapes, self._shapes(gradient, 1), _AGREES))

    def prepare(self, gradient: Gradient, rng: np.random.Generator) -> Array:
        shapes, free = self._shapes(gradient), self.polytope.free
        scales = np.sqrt(shapes[free]) / shapes.sum()
        return interior(*self.polytope.system, rng.dirichlet(shapes)[free], np.diag(scales))

    def run(self, v: Array, gradient: Gradient, rng: np.random.Generator, sweeps: int = 1) -> None:
        a, b, cone = self._shapes(gradient), np.ones(self.geometry.size), self._cone
        gammas = self.polytope.lifted(v) * rng.standard_gamma(a.sum())
        trace = np.empty((sweeps, len(a)))
        kernel.sweep_shapes(kernel.GAMMA, gammas, a, b, cone.groups, *cone.system, rng, trace)
        v[:] = gammas[self.polytope.free] / gammas.sum()


type Conditional = NormalUpdate | ShapeUpdate | SimplexUpdate


def conjugate_update(
    geometry: Geometry, gradient: Gradient, kinds: tuple[int, ...], terms: Tensors = ()
) -> Conditional | None:
    """Return the first kind of update that suits the variables' priors times some other terms."""
    model = geometry.view.model
    if geometry.hard_boundary or not has_algebraic_density(model, geometry.variables, terms):
        return None
    for kind in kinds:
        if kind == kernel.NORMAL:
            update: Conditional = NormalUpdate(geometry)
        elif kind == kernel.GAMMA and geometry.supports.totals:
            update = SimplexUpdate(geometry)
        else:
            update = ShapeUpdate(geometry, kind)
        with np.errstate(all="ignore"):
            if update.suits(gradient):
                return update
    return None
