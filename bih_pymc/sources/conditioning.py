"""The prior of a PyMC model from its graph, and its posterior from chains that were checked."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import xarray as xr

from bih_pymc.errors import ModelError
from bih_pymc.graphs.batches import RandomGraphError
from bih_pymc.graphs.chains import Chains, Sampler, require_draws
from bih_pymc.graphs.diagnostics import Diagnostics
from bih_pymc.graphs.noncentred import without_funnel
from bih_pymc.graphs.prior import GraphPrior, PriorDraws, prior_potentials
from bih_pymc.graphs.provenance import (
    recorded_density,
    require_balance,
    require_same_data,
    require_same_density,
)
from bih_pymc.graphs.stamps import require_unconstrained
from bih_pymc.graphs.view import View
from bih_pymc.hypotheses import Hypothesis
from bih_pymc.hypotheses.relations import range_edges
from bih_pymc.hypotheses.several import each_apart, named_positions
from bih_pymc.models.base import Symmetry
from bih_pymc.probability.draws import Sampled
from bih_pymc.probability.estimate import Distribution

type Potentials = Mapping[str, str] | None


def graph_prior(
    view: View,
    hypotheses: Sequence[Hypothesis],
    potentials: Potentials,
    sampler: Sampler,
    known: Distribution | None = None,
) -> Distribution:
    """Audit a model's prior. A builder's `known` prior stands, unless a Potential has changed it."""
    require_unconstrained(view.model, None)
    of_prior = prior_potentials(view, potentials)
    if not view.model.observed_RVs and len(of_prior) == len(view.model.potentials):
        raise ModelError("The model has no observed variable, so there are no data to weigh.")
    if known and not of_prior:
        return known
    prior = GraphPrior(view, hypotheses, of_prior, sampler)
    each_apart(hypotheses, prior.part)  # If no prior will do, say so before sampling.
    return prior


def posterior_chains(forward: PriorDraws, idata: xr.DataTree | None, sampler: Sampler) -> Chains:
    """Return the user's chains if they are of this model's data, or else new ones.

    `forward` draws what the prior's Potentials bear on, and so gives starts within their boundaries.
    """
    view = forward.view
    if idata is not None:
        require_draws(idata)
        require_unconstrained(None, idata)
        require_same_data(chains := Chains.of_posterior(view, idata))
        return chains
    starts = None
    if sampler.has_hard_boundary and forward.acceptance:
        drawn = forward.draw(sampler.rng, sampler.chains).items()
        starts = [{rv.name: x[k] for rv, x in drawn} for k in range(sampler.chains)]
    return Chains.of_posterior(view, view.as_stored(sampler.run(view.model, starts)))


def stored_free(view: View, idata: xr.DataTree) -> set[str]:
    """Return the names of the free variables that some chains hold."""
    return {rv.name for rv in view.model.free_RVs if rv.name in idata["posterior"]}


class Converged(NamedTuple):
    """Chains that can be counted, the distribution that they stand for, and notes on both."""

    idata: xr.DataTree
    posterior: Sampled
    notes: list[str]


def converged(
    view: View,
    hypotheses: Sequence[Hypothesis],
    idata: xr.DataTree | None,
    potentials: Potentials,
    sampler: Sampler,
    symmetry: Symmetry,
) -> Converged:
    """Sample a model, or take the user's chains if they follow its density."""
    of_prior, positions = prior_potentials(view, potentials), named_positions(hypotheses)
    forward = PriorDraws(view, of_prior, of_prior)
    sampler = replace(sampler, has_hard_boundary=forward.has_hard_boundary)
    chains = posterior_chains(forward, idata, sampler)
    named = view.parameters.locate(positions).keys() & chains.idata["posterior"].keys()
    names = sorted(named | stored_free(view, chains.idata))
    diagnostics = Diagnostics.of(symmetry.aligned(chains.idata), names, forward.has_hard_boundary)
    if diagnostics.faults and idata is None:
        chains = without_funnel(chains, sampler)
        diagnostics = Diagnostics.of(
            symmetry.aligned(chains.idata), names, forward.has_hard_boundary
        )
    diagnostics.require_convergence()
    posterior = chains.sampled(positions, sampler.rng)
    if idata is not None:
        with suppress(RandomGraphError):  # A simulated likelihood leaves nothing to check against.
            if (recorded := recorded_density(chains)) is not None:
                require_same_density(chains, recorded)
            elif symmetry.is_trivial:  # Draws with sorted labels would be out of balance.
                require_balance(chains)
                posterior = replace(posterior, is_verified=False)
    narrow = [each for each in hypotheses if each.has_equality or range_edges(each)]
    notes = [str(diagnostics), *view.chosen_priors(named_positions(narrow))]
    return Converged(chains.idata, posterior, notes)
