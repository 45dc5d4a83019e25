"""A posterior that a builder knows by its log density, and so can have without a graph or chains."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from bih_pymc.hypotheses.expressions import Array
from bih_pymc.hypotheses.hypothesis import unconstrained
from bih_pymc.mass.stages import Target, evenly
from bih_pymc.probability.sampling.integrand import UnsuitedError
from bih_pymc.probability.sampling.integrator import Integrator
from bih_pymc.probability.sampling.survey import Layout


class LogDensity(Target, Protocol):
    """A target whose values are all parameters, and whose `start` may be a mere guess."""

    def prior_points(self, rng: np.random.Generator, size: int) -> Array:
        """Return points from the prior."""

    def points(self, values: Array) -> Array:
        """Undo `values`."""


def weighed_draws(density: LogDensity, rng: np.random.Generator, size: int) -> Array | None:
    """Return all parameters, resampled from weighted points; None if the weights cannot be trusted."""
    layout = Layout(prior_points=density.prior_points, has_draws=False)
    try:
        return density.values(Integrator(density, rng, layout).draws(unconstrained(), rng, size))
    except UnsuitedError:
        return None


class _FromDraws:
    def __init__(self, density: LogDensity, draws: Array) -> None:
        self.positions, self.work, self._points = (
            density.positions,
            density.work,
            density.points(draws),
        )
        self.values: Callable[[Array], Array] = density.values
        self.density: Callable[[Array, Array], tuple[Array, Array]] = density.density

    def start(self, rng: np.random.Generator, size: int) -> Array:
        return self._points[evenly(len(self._points), size, rng)]


def integrator_of(density: LogDensity, draws: Array, rng: np.random.Generator) -> Integrator:
    """Return importance sampling under a density, guided by draws of its parameters."""
    return Integrator(_FromDraws(density, draws), rng, Layout(prior_points=density.prior_points))
