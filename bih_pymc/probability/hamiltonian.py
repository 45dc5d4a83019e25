"""Hamiltonian Monte Carlo (Duane, Kennedy, Pendleton & Roweth, 1987) on many points at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bih_pymc.hypotheses import Array

type LogDensityFunction = Callable[[Array], tuple[Array, Array]]
"""Maps points (n, d) to their log densities (n,) and gradients (n, d)."""


_DIVERGENT = 50.0
"""A move that gains more has diverged, as into rounding noise. Its reverse is never taken, so balance holds."""


class State(NamedTuple):
    """Points (n, d) with their log densities (n,) and gradients (n, d)."""

    points: Array
    log_density: Array
    gradient: Array
    acceptance: float = 1.0
    """The share of the proposals that the last move accepted."""


class Dynamics(NamedTuple):
    """The parts of a leapfrog step, and the log density that they all but preserve."""

    kick: Callable[[Array], Array]
    """Maps a gradient to the momentum that it adds in a whole step."""
    drift: Callable[[Array, Array], tuple[Array, Array]]
    """Maps points and momenta to those a step later."""
    log_joint: Callable[[State, Array], Array]


def metropolis(old: State, new: State, log_ratio: Array, rng: np.random.Generator) -> State:
    """Accept each new point with the probability that a log ratio gives, or else keep the old one."""
    taken = (log_ratio > -rng.standard_exponential(len(log_ratio))) & np.isfinite(new.log_density)
    points = np.where(taken[:, None], new.points, old.points)
    log_density = np.where(taken, new.log_density, old.log_density)
    gradient = np.where(taken[:, None], new.gradient, old.gradient)
    return State(points, log_density, gradient, float(taken.mean()))


def hamiltonian_move(
    start: State,
    density: LogDensityFunction,
    dynamics: Dynamics,
    steps: int,
    rng: np.random.Generator,
) -> State:
    """Draw standard normal momenta, take some leapfrog steps, and accept or reject their ends."""
    state, momentum = start, rng.standard_normal(start.points.shape)
    before = dynamics.log_joint(start, momentum)
    for step in range(steps):
        momentum += dynamics.kick(state.gradient) / (1 if step else 2)
        points, momentum = dynamics.drift(state.points, momentum)
        points = np.where(np.isfinite(points), points, start.points)
        state = State(points, *density(points))
    momentum += dynamics.kick(state.gradient) / 2
    log_ratio = dynamics.log_joint(state, momentum) - before
    return metropolis(start, state, np.where(log_ratio < _DIVERGENT, log_ratio, -np.inf), rng)
