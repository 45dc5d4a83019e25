"""Annealed importance sampling (Neal, 2001) from a standard normal to a density that is near it.

A `log_ratio` is the log of that density over the standard normal one; it is another for each row.
"""

import math

import numpy as np

from bih_pymc.probability.hamiltonian import Density, Dynamics, State, hamiltonian_move
from bih_pymc.probability.resampling import Weighted

_VARIANCE = 0.35
"""About the variance that a log weight has from other causes, and the most that this one adds."""
_MOST_STAGES = 200
_PILOT = 12


def weight_variance(log_ratio: Density, shape: tuple[int, ...], rng: np.random.Generator) -> float:
    """Return about the variance of the log weights without annealing."""
    rounds = 1 + math.ceil(_PILOT / shape[0])
    log_weights = [log_ratio(rng.standard_normal(shape))[0] for _ in range(rounds)]
    gaps = np.abs(np.diff(log_weights, axis=0))
    return float(np.median(gaps[np.isfinite(gaps)])) ** 2 / 0.91 if np.isfinite(gaps).any() else 0.0


def annealed(
    log_ratio: Density,
    shape: tuple[int, ...],
    variance: float,
    overhead: float,
    rng: np.random.Generator,
) -> Weighted:
    """Return a point for each row, with a weight whose mean is the normal mean of the ratio.

    Stages divide the `variance`. They are worth more if each row has an `overhead` of many
    gradients.
    """
    steps, least = max(math.ceil(min(variance, 1e3) ** 0.25), 1), variance / _VARIANCE
    stages = round(np.clip(max(least, math.sqrt(least * overhead / steps)), 1, _MOST_STAGES))
    z = rng.standard_normal(shape)
    state = State(z, *log_ratio(z))
    log_weights = state.log_density / stages
    for power in np.arange(1, stages) / stages:
        state = hamiltonian_move(state, log_ratio, _split(math.pi / 2 / steps, power), steps, rng)
        log_weights += state.log_density / stages
    return Weighted(state.points, log_weights)


def _split(angle: float, power: float) -> Dynamics:
    """Solve the normal's part of the motion exactly (Shahbaba, Lan, Johnson & Neal, 2014)."""
    cos, sin = math.cos(angle), math.sin(angle)
    return Dynamics(
        kick=lambda gradient: angle * power * gradient,
        drift=lambda z, p: (cos * z + sin * p, cos * p - sin * z),
        log_joint=lambda at, p: power * at.log_density - (at.points**2 + p**2).sum(axis=1) / 2,
    )
