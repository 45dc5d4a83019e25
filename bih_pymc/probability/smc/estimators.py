"""Masses that draws cannot resolve: rare events, rare failures, and equalities."""

import math

import numpy as np

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.probability.density import Density
from bih_pymc.probability.estimate import Bound, Effort, Estimate, Route
from bih_pymc.probability.singularities import require_no_drift, unsettled_error
from bih_pymc.probability.smc.pieces import Pieces, inside, outside
from bih_pymc.probability.target import as_density  # TRANSITIONAL

_MOST_STAGES = 150
"""They reach some 90 SDs. Beyond that, a bound on a mass says all that a reader needs."""
_MOST_NEEDED_STAGES = 400
"""For a density or for draws, which have no bound to fall back on."""


def smc_mass(
    target: Density, hypothesis: Hypothesis, is_complement: bool, effort: Effort
) -> Estimate:
    """Return the mass of a hypothesis or of its complement; a bound if that is out of reach."""
    target = as_density(target)  # TRANSITIONAL
    paths = (outside if is_complement else inside)(target, hypothesis, effort.rng)
    pieces = Pieces(target, paths, effort.rng, _MOST_STAGES)
    if pieces.arrived and math.isfinite((estimate := pieces.estimate(effort)[0]).log_value):
        return estimate
    log_bound = min(pieces.log_ceiling, -1e-3)
    return Estimate(log_bound, math.inf, frozenset({Route.SMC}), Bound.BELOW)


def smc_density(target: Density, hypothesis: Hypothesis, effort: Effort) -> Estimate:
    """Return the joint density of the equalities at zero, times the mass of the inequalities."""
    target = as_density(target)  # TRANSITIONAL
    pieces = Pieces(target, inside(target, hypothesis, effort.rng), effort.rng, _MOST_NEEDED_STAGES)
    if not pieces.arrived:
        raise unsettled_error(hypothesis)
    estimate, drift = pieces.estimate(effort)
    require_no_drift(hypothesis, estimate, drift)
    return estimate


def smc_draws(
    target: Density, hypothesis: Hypothesis, rng: np.random.Generator, runs: int, size: int
) -> Array:
    """Return points inside a hypothesis, by independent run."""
    target = as_density(target)  # TRANSITIONAL
    pieces = Pieces(target, inside(target, hypothesis, rng), rng, _MOST_NEEDED_STAGES)
    if not pieces.arrived or (points := pieces.draws(runs, size)) is None:
        raise ModelError(f"No draw could be found that satisfies {hypothesis.name}. Can it hold?")
    return points
