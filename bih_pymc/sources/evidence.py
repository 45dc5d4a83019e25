"""The marginal likelihood of any PyMC model.

1. Integrate prior times likelihood by importance sampling around the posterior's modes.
2. If the prior's constant is not known, as under a Potential, divide by the prior's own integral.
3. If a check of either fails, temper from the prior to the posterior by sequential Monte Carlo
   (Del Moral, Doucet & Jasra, 2006).
"""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import xarray as xr

from bih_pymc.errors import ModelError
from bih_pymc.graphs.chains import Sampler, require_whole_data
from bih_pymc.graphs.density import density_of, posterior_density
from bih_pymc.graphs.discrete import MOST_STATES, sampler_of
from bih_pymc.graphs.layout import effects_among, is_log_concave
from bih_pymc.graphs.prior import PriorDraws, prior_potentials
from bih_pymc.graphs.view import View
from bih_pymc.priors.prior import CHAIN_PRECISION, CHAIN_REFINEMENT
from bih_pymc.probability.choice import larger_estimate
from bih_pymc.probability.constants import HALF_VARIANCE
from bih_pymc.probability.density import UnsuitedError
from bih_pymc.probability.estimate import Effort, Estimate
from bih_pymc.probability.sampling.integrator import Integrator
from bih_pymc.probability.smc.tempering import tempered_evidence
from bih_pymc.sources.conditioning import Potentials, posterior_chains

_LEAST_ACCEPTED = 1e-3
"""With fewer, a thousand prior draws would take over a million tries, so chains give them."""
_AIM = CHAIN_PRECISION * CHAIN_REFINEMENT
_WITHOUT_DENSITY = (
    f"A marginal likelihood needs a density, and continuous parameters. Discrete ones may have {MOST_STATES:,} "
    "joint values, if they do not cut a slice of an array."
)


class ModelEvidence(NamedTuple):
    """A marginal likelihood, and the chains that a Bayes factor within the same model may use."""

    estimate: Estimate
    idata: xr.DataTree | None


def _refined(effort: Effort) -> Effort:
    """Let importance sampling, whose precision is cheap, aim beyond what is asked."""
    return replace(effort, refinement=min(_AIM / effort.precision, 1))


def model_evidence(
    view: View, idata: xr.DataTree | None, kinds: Potentials, sampler: Sampler, effort: Effort
) -> ModelEvidence:
    """Integrate around the posterior's modes, or else temper."""
    model, potentials = view.model, prior_potentials(view, kinds)
    require_whole_data(model)
    forward = PriorDraws(view, model.free_RVs, potentials)
    forward.require_proper()
    has_draws = forward.acceptance >= _LEAST_ACCEPTED
    fine = _refined(effort).scaled(HALF_VARIANCE)
    posterior, idata = _posterior(forward, idata, sampler, has_draws)
    found = None
    try:
        evidence = posterior.evidence(fine)
    except UnsuitedError as error:
        found = error.partial_estimate if _is_normalised(forward) else None
    else:
        if _is_normalised(forward):
            return ModelEvidence(evidence, idata)
        with suppress(UnsuitedError):
            prior = _prior_sampler(forward, sampler, has_draws)
            return ModelEvidence(evidence / prior.evidence(fine), idata)
    if model.discrete_value_vars:
        raise ModelError(
            "Importance sampling failed its checks, and nothing else takes discrete parameters."
        )
    data = [*model.observed_RVs, *(each for each in model.potentials if each not in potentials)]
    source = forward.draw if has_draws else forward.chains(sampler).spaced_draws
    terms = [*forward.variables, *potentials]
    tempered = _required(
        density_of(view, forward.variables, terms, source, [], model.logp(data)[None])
    )
    return ModelEvidence(larger_estimate(tempered_evidence(tempered, effort), found), idata)


def _posterior(
    forward: PriorDraws, idata: xr.DataTree | None, sampler: Sampler, has_draws: bool
) -> tuple[Integrator, xr.DataTree | None]:
    """Start from the prior if the model has one mode and no effects, and else from chains."""
    view, model, rng = forward.view, forward.view.model, sampler.rng
    terms = [*model.basic_RVs, *model.potentials]
    is_plain = is_log_concave(view, terms) and not effects_among(view, model.free_RVs, terms)
    if idata is None and is_plain and has_draws and not model.discrete_value_vars:
        return Integrator(_required(posterior_density(view, forward.draw, [])), rng), None
    starts = PriorDraws(view, forward.potentials, forward.potentials)
    chains = posterior_chains(starts, idata, sampler)
    return _required(chains.integrator([], rng)), chains.idata


def _is_normalised(forward: PriorDraws) -> bool:
    """Return whether the prior's log density is known to have the right constant.

    That of a joint distribution, whose transform may drop a dimension, is not relied on.
    """
    return forward.is_plain and all(each.owner.op.ndim_supp == 0 for each in forward.variables)


def _prior_sampler(forward: PriorDraws, sampler: Sampler, has_draws: bool) -> Integrator:
    """Return importance sampling of the prior, from its forward draws or from chains."""
    if not has_draws:
        return _required(forward.chains(sampler).integrator([], sampler.rng))
    parts = forward.variables, forward.potentials, forward.draw
    return _required(sampler_of(forward.view, *parts, [], sampler.rng, are_draws_independent=True))


def _required[T](found: T | None) -> T:
    if found is None:
        raise ModelError(_WITHOUT_DENSITY)
    return found
