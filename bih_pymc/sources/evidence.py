"""The marginal likelihood of any PyMC model."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from pytensor.tensor import TensorVariable

from bih_pymc.errors import ModelError
from bih_pymc.evaluation.analysis import Request
from bih_pymc.graphs.chains import require_whole_data
from bih_pymc.graphs.density import Density, differentiable
from bih_pymc.graphs.layout import effects_among, is_log_concave
from bih_pymc.graphs.prior import PriorDraws, prior_potentials
from bih_pymc.graphs.view import View
from bih_pymc.probability.choice import at_least
from bih_pymc.probability.estimate import Effort, Estimate
from bih_pymc.probability.sampling.integrand import UnsuitedError
from bih_pymc.probability.sampling.integrator import Integrator
from bih_pymc.probability.sampling.survey import Structure
from bih_pymc.probability.smc.tempering import tempered
from bih_pymc.sources.pymc_model import General

_LEAST_ACCEPTED = 1e-3
_AIM = 0.02
_WITHOUT_GRADIENT = "A marginal likelihood needs continuous parameters, and a gradient."


def model_evidence(view: View, request: Request, effort: Effort) -> tuple[Estimate, Any]:
    """Integrate around the posterior's modes, or else temper. Also return the chains, if any."""
    model, potentials = view.model, prior_potentials(view, request.potentials)
    require_whole_data(model)
    source = PriorDraws(view, model.free_RVs, potentials)
    if source.acceptance < _LEAST_ACCEPTED:
        raise ModelError("A Potential or a transform leaves too few prior draws to start from.")
    source.draw(effort.rng, 1)  # This refuses an improper prior.
    if model.discrete_value_vars:
        raise ModelError(_WITHOUT_GRADIENT)
    fine = replace(effort.scaled(1 / math.sqrt(2)), refinement=min(_AIM / effort.precision, 1))
    posterior, idata = _posterior(source, request, effort.rng)
    found = None
    try:
        evidence = posterior.evidence(fine)
    except UnsuitedError as error:
        found = error.found if _is_normalised(source) else None
    else:
        if _is_normalised(source):
            return evidence, idata
        with suppress(UnsuitedError):
            prior = _prior(source, potentials).integrator(effort.rng, are_draws_independent=True)
            return evidence / prior.evidence(fine), idata
    data = [*model.observed_RVs, *(each for each in model.potentials if each not in potentials)]
    return at_least(
        tempered(_prior(source, potentials, model.logp(data)[None]), effort), found
    ), idata


def _posterior(
    source: PriorDraws, request: Request, rng: np.random.Generator
) -> tuple[Integrator, Any]:
    """Start from the prior if the model has one mode and no effects, and else from chains."""
    view, model = source.view, source.view.model
    terms = [*model.basic_RVs, *model.potentials]
    is_plain = is_log_concave(view, terms) and not effects_among(view, model.free_RVs, terms)
    if request.idata is None and is_plain:
        density = _required(differentiable(view, model.free_RVs, terms, source.draw, []))
        return Integrator(density, rng, Structure(may_have_modes=False, has_draws=False)), None
    walled = PriorDraws(view, source.potentials, source.potentials)
    chains = General(view, model).chains(request, walled)
    return _required(chains.integrator([], rng)), chains.idata


def _is_normalised(source: PriorDraws) -> bool:
    """Return whether the prior's log density is known to have the right constant.

    That of a joint distribution, whose transform may drop a dimension, is not relied on.
    """
    return source.is_plain and all(each.owner.op.ndim_supp == 0 for each in source.variables)


def _prior(
    source: PriorDraws, potentials: Sequence[TensorVariable], watched: TensorVariable | None = None
) -> Density:
    terms = [*source.variables, *potentials]
    return _required(differentiable(source.view, source.variables, terms, source.draw, [], watched))


def _required[T](found: T | None) -> T:
    if found is None:
        raise ModelError(_WITHOUT_GRADIENT)
    return found
