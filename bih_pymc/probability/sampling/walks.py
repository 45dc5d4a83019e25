"""A check on importance sampling: random walks, which carry points to mass that the proposal lacks.

They are Metropolis steps in the chart of the main mode. Each proposes a multiple of the difference
between two of the starting points (ter Braak, 2006), and so needs no tuning to the density's shape.
"""

import math

import numpy as np

from bih_pymc.hypotheses import Array
from bih_pymc.probability.density import Density
from bih_pymc.probability.sampling.mixture import MixtureProposal

_STEPS = 16
"""With 256 walks this costs about as much as a few first samples. The walks need not converge."""


def random_walks(
    density: Density, proposal: MixtureProposal, points: Array, rng: np.random.Generator
) -> Array:
    """Return where some draws (n, d) within the event end after a few Metropolis steps each."""
    constraints = proposal.constraints
    chart = proposal.components[int(proposal.proportions.argmax())].chart

    def locate(points: Array) -> tuple[Array, Array]:
        coordinates, log_jacobians = chart.locate(points, constraints.equality_jacobian(points))
        return coordinates, np.where(np.isfinite(log_jacobians), -log_jacobians, -np.inf)

    coordinates, log_volumes = locate(points)
    kept = np.isfinite(log_volumes)
    points, coordinates, count = points[kept], coordinates[kept], int(kept.sum())
    if not coordinates.size:
        return points
    log_densities, pool = density.log_density(points) + log_volumes[kept], coordinates.copy()
    for _ in range(_STEPS):
        first, second = rng.integers(count, size=(2, count))
        # Some steps are up to 30 times shorter than the usual, to enter the neck of a funnel.
        lengths = 2 * 0.03 ** (rng.random((count, 1)) ** 2) / math.sqrt(pool.shape[1])
        tried = coordinates + lengths * (pool[first] - pool[second])
        there = chart.points(tried)
        rows = np.flatnonzero(np.isfinite(there).all(axis=1) & constraints.holds(there))
        if len(rows):
            reached = density.log_density(there[rows]) + locate(there[rows])[1]
            taken = reached - log_densities[rows] > -rng.standard_exponential(len(rows))
            rows = rows[taken]
            points[rows], coordinates[rows] = there[rows], tried[rows]
            log_densities[rows] = reached[taken]
    return points
