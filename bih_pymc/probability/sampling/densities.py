"""A posterior that a builder knows by its log density, and so can have without a graph or chains."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from bih_pymc.hypotheses import Array, Hypothesis, unconstrained
from bih_pymc.probability.estimate import Effort, Estimate
from bih_pymc.probability.resampling import spaced_indices
from bih_pymc.probability.sampling.integrand import UnsuitedError
from bih_pymc.probability.sampling.integrator import Integrator
from bih_pymc.probability.sampling.survey import Structure
from bih_pymc.probability.target import Target


class LogDensity(Target, Protocol):
    """Prior times likelihood with all constants, as a target whose `start` may be a mere guess."""

    def prior_points(self, rng: np.random.Generator, size: int) -> Array:
        """Return points from the prior."""

    def points(self, values: Array) -> Array:
        """Return the unconstrained points of some rows of parameters."""


class _Started:
    """A density that starts from draws once it has some."""

    def __init__(self, density: LogDensity, points: Array | None) -> None:
        self.positions, self.work, self.points = density.positions, density.work, points
        self.values: Callable[[Array], Array] = density.values
        self.density: Callable[[Array, Array], tuple[Array, Array]] = density.density
        self._guess = density.start

    def start(self, rng: np.random.Generator, size: int) -> Array:
        if self.points is None:
            return self._guess(rng, size)
        return self.points[spaced_indices(len(self.points), size, rng)]


class Resampled(NamedTuple):
    """Draws of the parameters, and the integrator that weighed them."""

    values: Array
    integrator: Integrator


def _unguided(target: _Started, density: LogDensity, rng: np.random.Generator) -> Integrator:
    return Integrator(target, rng, Structure(prior_points=density.prior_points, has_draws=False))


def integral_of(density: LogDensity, effort: Effort) -> Estimate:
    """Return the marginal likelihood; raise `UnsuitedError` if a check fails."""
    return _unguided(_Started(density, None), density, effort.rng).evidence(effort)


def resampled_draws(density: LogDensity, rng: np.random.Generator, size: int) -> Resampled | None:
    """Draw by importance resampling; None if that cannot be trusted."""
    target = _Started(density, None)
    integrator = _unguided(target, density, rng)
    try:
        target.points = points = integrator.draws(unconstrained(), rng, size)
    except UnsuitedError:
        return None
    return Resampled(density.values(points), integrator)


def draws_within(
    density: LogDensity, hypothesis: Hypothesis, rng: np.random.Generator, size: int
) -> Array | None:
    """Draw the parameters under a hypothesis by importance resampling; None if that cannot be trusted."""
    if (whole := resampled_draws(density, rng, size)) is None or not hypothesis.parameters:
        return whole.values if whole else None
    try:
        return density.values(whole.integrator.draws(hypothesis, rng, size))
    except UnsuitedError:
        return None


def integrator_of(density: LogDensity, draws: Array, rng: np.random.Generator) -> Integrator:
    """Return importance sampling under a density, guided by draws of its parameters."""
    target = _Started(density, density.points(draws))
    return Integrator(target, rng, Structure(prior_points=density.prior_points))


@dataclass(frozen=True)
class Drawless:
    """The target of an integrand that has no draws, from which sequential Monte Carlo could start."""

    positions: Sequence[int]
    work: float
    values: Callable[[Array], Array]

    def start(self, rng: np.random.Generator, size: int) -> Array:
        """Refuse, so that the caller turns to chains."""
        raise UnsuitedError

    def density(self, points: Array, cotangent: Array) -> tuple[Array, Array]:
        """Refuse, so that the caller turns to chains."""
        raise UnsuitedError
