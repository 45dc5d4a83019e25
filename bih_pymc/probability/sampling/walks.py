"""A check on importance sampling: Metropolis steps, which carry points to mass that a proposal lacks."""

import math

import numpy as np

from bih_pymc.hypotheses import Array
from bih_pymc.probability.sampling.integrand import Integrand
from bih_pymc.probability.sampling.mixture import Proposal

_STEPS = 16
_SHORTEST = 0.03


def walked(
    integrand: Integrand, mixture: Proposal, points: Array, rng: np.random.Generator
) -> Array:
    """Move draws within the event, by multiples of the differences between them (ter Braak, 2006)."""
    constraints = mixture.constraints
    chart = mixture.components[int(mixture.shares.argmax())].chart

    def located(points: Array) -> tuple[Array, Array]:
        coordinates, log_gains = chart.located(points, constraints.equality_jacobian(points))
        return coordinates, np.where(np.isfinite(log_gains), -log_gains, -np.inf)

    coordinates, log_volumes = located(points)
    kept = np.isfinite(log_volumes)
    points, coordinates, count = points[kept], coordinates[kept], int(kept.sum())
    if not coordinates.size:
        return points
    heights, pool = integrand.log_density(points) + log_volumes[kept], coordinates.copy()
    for _ in range(_STEPS):
        first, second = rng.integers(count, size=(2, count))
        lengths = _SHORTEST ** rng.random((count, 1)) ** 2 * 2 / math.sqrt(pool.shape[1])
        tried = coordinates + lengths * (pool[first] - pool[second])
        there = chart.points(tried)
        rows = np.flatnonzero(np.isfinite(there).all(axis=1) & constraints.holds(there))
        if len(rows):
            reached = integrand.log_density(there[rows]) + located(there[rows])[1]
            taken = reached - heights[rows] > -rng.standard_exponential(len(rows))
            rows = rows[taken]
            points[rows], coordinates[rows] = there[rows], tried[rows]
            heights[rows] = reached[taken]
    return points
