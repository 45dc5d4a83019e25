"""Estimation under a hypothesis."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bih_pymc.constrained.models import geometry_of, truncated_model
from bih_pymc.errors import ModelError
from bih_pymc.graphs.batches import Draws
from bih_pymc.graphs.chains import Chains, Sampler
from bih_pymc.graphs.diagnostics import Diagnostics
from bih_pymc.graphs.layout import is_log_concave
from bih_pymc.graphs.stamps import CONSTRAINED
from bih_pymc.graphs.trees import completed, dataset, graph_log_likelihood, with_data
from bih_pymc.graphs.view import View
from bih_pymc.hypotheses.hypothesis import Hypothesis, unconstrained
from bih_pymc.hypotheses.relations import lies_on_bound
from bih_pymc.hypotheses.standardized import without_divisors
from bih_pymc.priors.prior import Prior
from bih_pymc.probability.choice import best_draws
from bih_pymc.probability.edges import moved_inside
from bih_pymc.probability.sampling.integrand import UnsuitedError
from bih_pymc.sources.builder import Built
from bih_pymc.sources.dispatch import model_and_hypothesis, view_under
from bih_pymc.sources.pymc_model import General

_WORTH_REJECTING = 0.2
"""The share of unconstrained draws above which it is best to keep just those that fit."""


def sample(
    model: Any,
    hypothesis: str | None = None,
    *,
    draws: int = 1000,
    chains: int = 4,
    prior: Prior | None = None,
    delta: float | None = None,
    define: Mapping[str, str] | None = None,
    random_seed: int | np.random.Generator | None = None,
    progressbar: bool = True,
    sample_kwargs: Mapping[str, Any] | None = None,
) -> xr.DataTree:
    """Draw from the posterior under a hypothesis, with the best sampler for the model.

    Parameters
    ----------
    model
        A builder's model, any PyMC or Bambi model, or the result of `from_estimates`.
    hypothesis : str, optional
        One hypothesis. Without it the draws are those of the unconstrained model.
    draws, chains : int
        The number of draws in each chain, and the number of chains.
    prior, delta, define, random_seed, progressbar, sample_kwargs : optional
        As in `evaluate`.

    Returns
    -------
    xarray.DataTree
        The posterior, the observed data and their pointwise log likelihood. The last is left out
        for summaries, and past 50 million values.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> model = bih.anova_from_stats(bih.load_dataset("did"))
    >>> mu = bih.sample(model, "pat > amn", random_seed=1).posterior["mu"]
    >>> bool((mu.sel(group="pat") > mu.sel(group="amn")).all())
    True
    """
    rng = np.random.default_rng(random_seed)
    sampler = Sampler.of(rng, progressbar, sample_kwargs, draws=draws, chains=chains)
    subject, read = model_and_hypothesis(model, hypothesis, delta, define, prior)
    idata = sampled(subject, read, prior, sampler)
    if read.parameters:
        idata.posterior.attrs[CONSTRAINED] = read.text
    return idata


def constrain(
    model: Any,
    hypothesis: str,
    *,
    prior: Prior | None = None,
    delta: float | None = None,
    define: Mapping[str, str] | None = None,
) -> pm.Model:
    """Return a new model whose joint prior is truncated to a hypothesis.

    Equalities merge parameters, under the product of their prior densities. Prior draws of the
    new model keep to the hypothesis, or raise where that takes a sampler.

    Parameters
    ----------
    model
        A builder's model, or any PyMC or Bambi model. It is left as it is.
    hypothesis : str
        One hypothesis.
    prior, delta, define : optional
        As in `evaluate`.

    Returns
    -------
    pymc.Model
        With the same names. Variables that are merged or joined become Deterministics.

    Examples
    --------
    >>> import pymc as pm
    >>> import bih_pymc as bih
    >>> model = bih.anova_from_stats(bih.load_dataset("did"))
    >>> feigning = bih.constrain(model, "con > amn > pat = sim")
    >>> pat, con, sim, amn = pm.draw(feigning["mu"], random_seed=1, mode="FAST_COMPILE")
    >>> bool(con > amn > pat == sim)
    True
    """
    subject, read = model_and_hypothesis(model, hypothesis, delta, define, prior)
    if lies_on_bound(read, subject.parameters):
        raise ModelError(
            f"{read.text} puts a parameter on its bound, where the model may have no density. "
            "Write the model without that parameter, or call sample()."
        )
    return truncated_model(view_under(subject, read, prior), _truncating(subject, read))


def sampled(
    subject: Built | General, hypothesis: Hypothesis, prior: Prior | None, sampler: Sampler
) -> Any:
    """Run the family's own sampler if it applies, and else a general one."""
    if isinstance(subject, Built) and subject.has_shortcut([hypothesis]):
        idata = subject.tree(subject.update([hypothesis], prior), hypothesis, sampler)
        if idata is not None:
            return idata
    view = view_under(subject, hypothesis, prior)
    idata = view.as_stored(_general(view, _truncating(subject, hypothesis), sampler))
    return with_data(Chains.of_posterior(view, idata), graph_log_likelihood)


def _truncating(subject: Built | General, hypothesis: Hypothesis) -> Hypothesis:
    if not isinstance(subject, Built):
        return hypothesis
    return subject.family.truncating(without_divisors(hypothesis, subject.parameters.positive))


def _general(view: View, hypothesis: Hypothesis, sampler: Sampler) -> Any:
    """Use NUTS inside a polytope. Other hypotheses are reached from the unconstrained chains."""
    if not hypothesis.parameters:
        return sampler.run(view.model)
    geometry = geometry_of(view, hypothesis)
    if lies_on_bound(hypothesis, view.parameters) or not (
        hypothesis.has_equality or geometry.is_polytope
    ):
        return _tree(view, _from_unconstrained(view, hypothesis, sampler), sampler)
    constrained = View.of(truncated_model(view, hypothesis))
    idata = replace(sampler, has_hard_boundary=geometry.wall is not None).run(constrained.model)
    if geometry.wall is None and not is_log_concave(
        view, [*view.model.basic_RVs, *view.model.potentials]
    ):
        idata = _with_all_modes(Chains.of_posterior(constrained, idata), sampler)
    posterior = idata.posterior.to_dataset()
    idata["posterior"] = posterior.drop_vars(posterior.data_vars.keys() - view.quantities.keys())
    return idata


def _tree(view: View, draws: Draws, sampler: Sampler) -> xr.DataTree:
    arrays = completed(view, draws, (sampler.chains, sampler.draws))
    return xr.DataTree.from_dict({"posterior": dataset(view.model, arrays)})


def _with_all_modes(chains: Chains, sampler: Sampler) -> Any:
    """Return the chains or, if there are several modes, draws from each as its mass says."""
    density = chains.density([])
    if density and (integrator := density.integrator(sampler.rng)).has_modes():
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
    hits = hypothesis.holds(values) & np.full(chains.shape, not hypothesis.has_equality)
    integrator = density.integrator(sampler.rng) if density else None
    if not (density and integrator) or (
        hits.mean() > _WORTH_REJECTING and not integrator.has_modes()
    ):
        return _kept(view, hypothesis, sampler, hits.mean(axis=1).min())
    if hypothesis.has_equality:
        hypothesis = moved_inside(hypothesis, values)
    points = best_draws(integrator, hypothesis, sampler.rng, sampler.chains, sampler.draws)
    return density.draws(np.concatenate(points))


def _kept(view: View, hypothesis: Hypothesis, sampler: Sampler, share: float) -> Draws:
    """Run longer unconstrained chains, and keep the draws that satisfy the hypothesis."""
    for extra in (1.5, 5) if share >= 0.01 else ():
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
