"""Estimation under a hypothesis."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bih_pymc.constrained.models import geometry_of, truncated_model
from bih_pymc.errors import ModelError
from bih_pymc.evaluation.built import Built
from bih_pymc.evaluation.general import General
from bih_pymc.evaluation.subjects import model_and_hypothesis, view_under
from bih_pymc.graphs.batches import Draws
from bih_pymc.graphs.chains import Chains, Sampler
from bih_pymc.graphs.diagnostics import Diagnostics
from bih_pymc.graphs.stamps import CONSTRAINED
from bih_pymc.graphs.trees import completed, dataset, graph_log_likelihood, with_data
from bih_pymc.graphs.view import View
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.hypotheses.standardized import without_divisors
from bih_pymc.mass.rare import staged_draws
from bih_pymc.priors.prior import Prior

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
    if hypothesis.has_equality or geometry.is_polytope:
        constrained = truncated_model(view, hypothesis)
        idata = replace(sampler, has_walls=geometry.wall is not None).run(constrained)
        posterior = idata.posterior.to_dataset()
        idata["posterior"] = posterior.drop_vars(
            posterior.data_vars.keys() - view.quantities.keys()
        )
        return idata
    chains = Chains.of_posterior(
        view, view.as_stored(replace(sampler, draws=max(sampler.draws, 1000)).run(view.model))
    )
    Diagnostics.of(chains.idata, [own.name for own in view.model.free_RVs]).require_convergence()
    hits = hypothesis.holds(chains.values(hypothesis.parameters))
    target = None if hits.mean() > _WORTH_REJECTING else chains.density(hypothesis.parameters)
    if target:
        points = staged_draws(target, hypothesis, sampler.rng, sampler.chains, sampler.draws)
        draws = target.draws(np.concatenate(points))
    else:
        draws = _kept(view, hypothesis, sampler, hits.mean(axis=1).min())
    return xr.DataTree.from_dict(
        {"posterior": dataset(view.model, completed(view, draws, (sampler.chains, sampler.draws)))}
    )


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
