"""Posterior draws under a hypothesis, where the coefficients are normal given several variances.

1. Impose the linear equalities on the coefficients' prior.
2. Alternate between the variances and sweeps of the coefficients within the linear inequalities
   (Gelfand, Smith & Lee, 1992), and leave out the draws that break any other constraint.
3. Where the constraints involve the variances, or few draws remain, resample weighted points.
"""

from dataclasses import replace

import numpy as np

from bih_pymc.constrained.polytope import tied
from bih_pymc.graphs.chains import BURN_IN, Sampler
from bih_pymc.hypotheses import Array, Hypothesis, Region, unconstrained
from bih_pymc.hypotheses.hypothesis import naming
from bih_pymc.hypotheses.standardized import without_divisors
from bih_pymc.models.linear.sampler import chain_starts
from bih_pymc.probability.choice import best_draws
from bih_pymc.probability.counting import rejection_draws
from bih_pymc.probability.normal.averaging import Averaged
from bih_pymc.probability.normal.hierarchy import Hierarchy, Moves, Trace
from bih_pymc.probability.normal.metropolis import MetropolisChain
from bih_pymc.probability.normal.variances import OverVariances, Variances

_MOST_ROUNDS = 30
"""How many times its length a chain may run where draws are left out. Past that, other samplers are quicker."""
_RAREST = 0.02
"""A rarer hypothesis holds at variances of which the weighted points have too few."""


def hierarchy_draws(model: Hierarchy, hypothesis: Hypothesis, sampler: Sampler) -> Trace | None:
    """Return what the Gibbs sampler draws, by chain and draw, with "coefficients" in place of z.

    It keeps to the linear constraints, and draws that break others are left out. It returns None
    if most do, and for a prior or a hypothesis in which the variances bear on the coefficients.
    """
    if model.scaling or model.names_variance(hypothesis) or hypothesis.nonlinear_equalities:
        return None
    model, (first, *others), rng = _on_ties(model, hypothesis), hypothesis.regions, sampler.rng
    rows, prior = () if others else first.linear, model.prior
    run, central = model.chain, model.central
    if not model.has_chain:
        inequalities = replace(hypothesis, equalities=(), regions=(Region(rows),))
        if (proposal := Averaged(model).proposal_given(inequalities, rng)) is None:
            return None
        run, central = MetropolisChain(model, proposal), proposal.mean

    def kept_draws(z: Array, moves: Moves) -> Trace:
        whole = run(z, moves, BURN_IN + sampler.draws, rng)
        trace = {name: x[BURN_IN:] for name, x in whole.items()}
        values = tied(prior.origin + trace.pop("z") @ prior.basis.T, hypothesis)
        trace["coefficients"] = values
        if not (others or first.nonlinear):
            return trace
        kept = hypothesis.holds(dict(enumerate(values.T)))
        return {name: x[kept] for name, x in trace.items()}

    normal, chains = model.z_normals(central[None]), []
    for z, moves in chain_starts(prior, rows, normal.mean[0], normal.cov_factor[0], sampler):
        parts: list[Trace] = []
        while sum(len(part["coefficients"]) for part in parts) < sampler.draws:
            if len(parts) == _MOST_ROUNDS:
                return None
            parts.append(kept_draws(z, moves))
        chains.append({name: np.concatenate([x[name] for x in parts]) for name in parts[0]})
    return {name: np.stack([x[name][: sampler.draws] for x in chains]) for name in chains[0]}


def _on_ties(model: Hierarchy, hypothesis: Hypothesis) -> Hierarchy:
    """Return the model in which the coefficients meet the linear equalities of a hypothesis."""
    if not hypothesis.equalities:
        return model
    return replace(model, prior=model.prior.restricted(hypothesis.equalities))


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
        values = integrator.density.values(np.concatenate(points))
    return tied(values, ties).reshape(sampler.chains, sampler.draws, -1)


def resampled_draws(model: Hierarchy, hypothesis: Hypothesis, sampler: Sampler) -> Array | None:
    """Return the coefficients and then the variances from weighted points; None if too few fit."""
    size, rng = len(model.prior.origin), sampler.rng
    on_variance = any(max(tie.parameters) >= size for tie in hypothesis.equalities)
    if hypothesis.nonlinear_equalities or on_variance or (hypothesis.equalities and model.scaling):
        return None
    model = _on_ties(model, hypothesis)
    positions, posterior = range(size + len(model.variances(model.central[None]))), Averaged(model)
    drawer = posterior.drawer(naming(unconstrained(), positions), rng)

    def draw(count: int) -> Array:
        values = drawer(count)
        return np.column_stack([values[position] for position in positions])

    values = rejection_draws(draw, hypothesis, sampler.chains * sampler.draws, _RAREST)
    if values is None:
        return None
    return tied(values, hypothesis).reshape(sampler.chains, sampler.draws, -1)
