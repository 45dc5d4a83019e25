"""The entry points of sequential Monte Carlo for hypotheses: a mass, a density at equalities, and draws."""

import math

import numpy as np

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.probability.density import Density
from bih_pymc.probability.estimate import Bound, Effort, Estimate, Route
from bih_pymc.probability.singularities import require_no_drift, unsettled_error
from bih_pymc.probability.smc.pieces import PieceSamplers, paths_inside, paths_outside

_MOST_STEPS = 150
"""The tempering steps for a mass. They reach some 90 SDs. Beyond that, a bound on a mass says all that a reader needs."""
_MOST_NEEDED_STEPS = 400
"""The same for a density or for draws, which have no bound to fall back on."""


def smc_mass(
    density: Density, hypothesis: Hypothesis, is_complement: bool, effort: Effort
) -> Estimate:
    """Return the mass of a hypothesis or of its complement; a bound if that is out of reach."""
    paths = (paths_outside if is_complement else paths_inside)(density, hypothesis, effort.rng)
    pieces = PieceSamplers(density, paths, effort.rng, _MOST_STEPS)
    if pieces.arrived and math.isfinite((estimate := pieces.estimate(effort)[0]).log_value):
        return estimate
    log_bound = min(pieces.log_ceiling, -1e-3)
    return Estimate(log_bound, math.inf, frozenset({Route.SMC}), Bound.BELOW)


def smc_density(density: Density, hypothesis: Hypothesis, effort: Effort) -> Estimate:
    """Return the joint density of the equalities at zero, times the mass of the inequalities."""
    pieces = PieceSamplers(
        density, paths_inside(density, hypothesis, effort.rng), effort.rng, _MOST_NEEDED_STEPS
    )
    if not pieces.arrived:
        raise unsettled_error(hypothesis)
    estimate, drift = pieces.estimate(effort)
    require_no_drift(hypothesis, estimate, drift)
    return estimate


def smc_draws(
    density: Density, hypothesis: Hypothesis, rng: np.random.Generator, runs: int, size: int
) -> Array:
    """Return points inside a hypothesis, of shape (runs, size, d). The runs are independent."""
    pieces = PieceSamplers(density, paths_inside(density, hypothesis, rng), rng, _MOST_NEEDED_STEPS)
    if not pieces.arrived or (points := pieces.draws(runs, size)) is None:
        raise ModelError(f"No draw could be found that satisfies {hypothesis.name}. Can it hold?")
    return points
