"""Gibbs draws under a hypothesis, where the coefficients are normal given several variances."""

from dataclasses import replace

import numpy as np

from bih_pymc.constrained.polytope import tied
from bih_pymc.graphs.chains import BURN_IN, Sampler
from bih_pymc.hypotheses import Array, Hypothesis, unconstrained
from bih_pymc.hypotheses.hypothesis import naming
from bih_pymc.hypotheses.standardized import without_divisors
from bih_pymc.models.linear.sampler import chain_starts
from bih_pymc.probability.choice import best_draws
from bih_pymc.probability.counting import rejection_draws
from bih_pymc.probability.normal.averaging import Averaged
from bih_pymc.probability.normal.hierarchy import Hierarchy, Trace
from bih_pymc.probability.normal.variances import OverVariances, Variances

_MOST_ROUNDS = 30
_RAREST = 0.02
"""A rarer hypothesis holds at variances of which the weighted points have too few."""


def hierarchy_draws(model: Hierarchy, hypothesis: Hypothesis, sampler: Sampler) -> Trace | None:
    """Return what the Gibbs sampler draws, by chain and draw, with "coefficients" in place of z.

    It keeps to the linear constraints, and draws that break others are left out. It returns None
    if most do, and for a prior or a hypothesis in which the variances bear on the coefficients.
    """
    names_variance = max(hypothesis.parameters, default=0) >= len(model.prior.origin)
    if model.scaling or names_variance or hypothesis.nonlinear_equalities:
        return None
    if hypothesis.equalities:
        model = replace(model, prior=model.prior.restricted(hypothesis.equalities))
    (first, *others), prior, rng = hypothesis.regions, model.prior, sampler.rng
    rows = () if others else first.linear
    central, chains = model.z_normals(model.central[None]), []
    for z, moves in chain_starts(prior, rows, central.mean[0], central.cov_factor[0], sampler):
        parts = []
        for _ in range(_MOST_ROUNDS):
            swept = model.chain(z, moves, BURN_IN + sampler.draws, rng)
            found = {name: x[BURN_IN:] for name, x in swept.items()}
            values = tied(prior.origin + found.pop("z") @ prior.basis.T, hypothesis)
            found["coefficients"] = values
            if others or first.nonlinear:
                kept = hypothesis.holds(dict(enumerate(values.T)))
                found = {name: x[kept] for name, x in found.items()}
            parts.append(found)
            if sum(len(part["coefficients"]) for part in parts) >= sampler.draws:
                break
        else:
            return None
        chains.append({name: np.concatenate([part[name] for part in parts]) for name in found})
    return {name: np.stack([chain[name][: sampler.draws] for chain in chains]) for name in found}


def variance_draws(model: Variances, hypothesis: Hypothesis, sampler: Sampler) -> Array | None:
    """Return the coefficients and then the variances, by chain and draw; None if no way serves."""
    if found := hierarchy_draws(model, hypothesis, sampler):
        return np.dstack([found["coefficients"], found["sigma2"]])
    size = sampler.chains * sampler.draws
    posterior, count = OverVariances(model), len(model.prior.origin)
    variances = set(model.variances(model.central[None]))
    ties = without_divisors(hypothesis, variances)
    if (values := posterior.constrained_draws(hypothesis, sampler.rng, size)) is None:
        # On a curved equality or in a rare region, weighted points are resampled.
        if (integrator := posterior.integrator(range(count + len(variances)), sampler.rng)) is None:
            return None
        points = best_draws(integrator, ties, sampler.rng, sampler.chains, sampler.draws)
        values = integrator.target.values(np.concatenate(points))
    return tied(values, ties).reshape(sampler.chains, sampler.draws, -1)


def resampled_draws(model: Hierarchy, hypothesis: Hypothesis, sampler: Sampler) -> Array | None:
    """Return the coefficients and then the variances from weighted points; None if too few fit."""
    size, rng = len(model.prior.origin), sampler.rng
    on_variance = any(max(tie.parameters) >= size for tie in hypothesis.equalities)
    if hypothesis.nonlinear_equalities or on_variance or (hypothesis.equalities and model.scaling):
        return None
    if hypothesis.equalities:
        model = replace(model, prior=model.prior.restricted(hypothesis.equalities))
    positions, posterior = range(size + len(model.variances(model.central[None]))), Averaged(model)
    drawer = posterior.drawer(naming(unconstrained(), positions), rng)

    def draw(count: int) -> Array:
        values = drawer(count)
        return np.column_stack([values[position] for position in positions])

    values = rejection_draws(draw, hypothesis, sampler.chains * sampler.draws, _RAREST)
    return (
        None
        if values is None
        else tied(values, hypothesis).reshape(sampler.chains, sampler.draws, -1)
    )
