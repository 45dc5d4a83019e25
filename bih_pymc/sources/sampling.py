"""Draws of any PyMC model under a hypothesis."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
import xarray as xr

from bih_pymc.constrained.models import geometry_of, truncated_model
from bih_pymc.errors import ModelError
from bih_pymc.graphs.batches import Draws
from bih_pymc.graphs.chains import Chains, Sampler
from bih_pymc.graphs.diagnostics import Diagnostics
from bih_pymc.graphs.layout import is_log_concave
from bih_pymc.graphs.trees import completed, dataset, graph_log_likelihood, with_data
from bih_pymc.graphs.view import View
from bih_pymc.hypotheses import Hypothesis, unconstrained
from bih_pymc.hypotheses.relations import lies_on_bound
from bih_pymc.probability.choice import best_draws
from bih_pymc.probability.density import UnsuitedError
from bih_pymc.probability.edges import moved_inside

_WORTH_REJECTING = 0.2
"""The share of unconstrained draws above which it is best to keep just those that fit."""


def constrained_draws(view: View, hypothesis: Hypothesis, sampler: Sampler) -> xr.DataTree:
    """Return the posterior, the observed data and their log likelihood."""
    idata = view.as_stored(_posterior(view, hypothesis, sampler))
    return with_data(Chains.of_posterior(view, idata), graph_log_likelihood)


def _posterior(view: View, hypothesis: Hypothesis, sampler: Sampler) -> xr.DataTree:
    """Use NUTS inside a polytope. Other hypotheses are reached from the unconstrained chains."""
    if not hypothesis.parameters:
        return sampler.run(view.model)
    geometry = geometry_of(view, hypothesis)
    suits_nuts = hypothesis.has_equality or geometry.is_polytope
    if lies_on_bound(hypothesis, view.parameters) or not suits_nuts:
        return _tree(view, _from_unconstrained(view, hypothesis, sampler), sampler)
    constrained = View.of(truncated_model(view, hypothesis))
    has_hard_boundary = geometry.hard_boundary is not None
    idata = replace(sampler, has_hard_boundary=has_hard_boundary).run(constrained.model)
    terms = [*view.model.basic_RVs, *view.model.potentials]
    if not has_hard_boundary and not is_log_concave(view, terms):
        idata = _with_all_modes(Chains.of_posterior(constrained, idata), sampler)
    posterior = idata.children["posterior"].to_dataset()
    idata["posterior"] = posterior.drop_vars(posterior.data_vars.keys() - view.quantities.keys())
    return idata


def _tree(view: View, draws: Draws, sampler: Sampler) -> xr.DataTree:
    arrays = completed(view, draws, (sampler.chains, sampler.draws))
    return xr.DataTree.from_dict({"posterior": dataset(view.model, arrays)})


def _with_all_modes(chains: Chains, sampler: Sampler) -> xr.DataTree:
    """Return the chains or, if there are several modes, draws from each as its mass says."""
    density = chains.density([])
    if density and (integrator := density.integrator(sampler.rng)).search.is_multimodal():
        with suppress(UnsuitedError):
            points = integrator.draws(unconstrained(), sampler.rng, sampler.chains * sampler.draws)
            return _tree(chains.view, density.draws(points), sampler)
    return chains.idata


def _from_unconstrained(view: View, hypothesis: Hypothesis, sampler: Sampler) -> Draws:
    """Keep the draws that fit if those are many, and else go on to the hypothesis from them."""
    idata = view.as_stored(replace(sampler, draws=max(sampler.draws, 1000)).run(view.model))
    Diagnostics.of(idata, [each.name for each in view.model.free_RVs]).require_convergence()
    chains = Chains.of_posterior(view, idata)
    values, density = chains.values(hypothesis.parameters), chains.density(hypothesis.parameters)
    hits = np.zeros(chains.shape, bool) if hypothesis.has_equality else hypothesis.holds(values)
    integrator = density.integrator(sampler.rng) if density else None
    many_fit = hits.mean() > _WORTH_REJECTING
    if not (density and integrator) or (many_fit and not integrator.search.is_multimodal()):
        return _kept(view, hypothesis, sampler, hits.mean(axis=1).min())
    if hypothesis.has_equality:
        hypothesis = moved_inside(hypothesis, values)
    points = best_draws(integrator, hypothesis, sampler.rng, sampler.chains, sampler.draws)
    return density.draws(np.concatenate(points))


def _kept(view: View, hypothesis: Hypothesis, sampler: Sampler, share: float) -> Draws:
    """Run longer unconstrained chains, and keep the draws that satisfy the hypothesis."""
    for extra in (1.5, 5):
        if share < 0.01:
            break
        longer = replace(sampler, draws=math.ceil(extra * (sampler.draws + 50) / share))
        chains = Chains.of_posterior(view, view.as_stored(longer.run(view.model)))
        hits = hypothesis.holds(chains.values(hypothesis.parameters))
        if hits.sum(axis=1).min() >= sampler.draws:
            chosen = np.flatnonzero(hits & (hits.cumsum(axis=1) <= sampler.draws))
            return {variable: values[chosen] for variable, values in chains.draws.items()}
    raise ModelError(
        "Too few unconstrained draws satisfy the hypothesis, and the model has no gradient with "
        "which to reach it. Use TruncatedSlice in pm.sample."
    )
