"""The marginal likelihood of any PyMC model."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pytensor.tensor import TensorVariable

from bih_pymc.errors import ModelError
from bih_pymc.evaluation.analysis import Request
from bih_pymc.evaluation.general import General
from bih_pymc.graphs.chains import require_whole_data
from bih_pymc.graphs.density import Density, differentiable
from bih_pymc.graphs.prior import PriorDraws, prior_potentials
from bih_pymc.graphs.view import View
from bih_pymc.mass.estimate import Effort, Estimate
from bih_pymc.mass.tempering import tempered
from bih_pymc.probability.sampling.integrand import UnsuitedError
from bih_pymc.probability.sampling.integrator import Integrator

_LEAST_ACCEPTED = 1e-3
_AIM = 0.02


def model_evidence(view: View, request: Request, effort: Effort) -> tuple[Estimate, Any]:
    """Integrate around the posterior's modes, or else temper. Also return the chains, if any."""
    model, potentials = view.model, prior_potentials(view, request.potentials)
    require_whole_data(model)
    source = PriorDraws(view, model.free_RVs, potentials)
    if source.acceptance < _LEAST_ACCEPTED:
        raise ModelError("A Potential or a transform leaves too few prior draws to start from.")
    source.draw(effort.rng, 1)  # This refuses an improper prior.
    if model.discrete_value_vars:
        raise _without_gradient()
    chains = General(view, model).chains(request, PriorDraws(view, potentials, potentials))
    fine = replace(effort.scaled(1 / math.sqrt(2)), refinement=min(_AIM / effort.precision, 1))
    if posterior := chains.integrator([], effort.rng):
        with suppress(UnsuitedError):
            evidence = posterior.evidence(fine)
            if not _is_normalised(source):
                prior = _prior(source, potentials)
                evidence /= Integrator(prior, effort.rng, prior.layout).evidence(fine)
            return evidence, chains.idata
    data = [*model.observed_RVs, *(each for each in model.potentials if each not in potentials)]
    return tempered(_prior(source, potentials, model.logp(data)[None]), effort), chains.idata


def _is_normalised(source: PriorDraws) -> bool:
    """Return whether the prior's log density is known to have the right constant.

    That of a joint distribution, whose transform may drop a dimension, is not relied on.
    """
    return source.is_plain and all(each.owner.op.ndim_supp == 0 for each in source.variables)


def _prior(
    source: PriorDraws, potentials: Sequence[TensorVariable], watched: TensorVariable | None = None
) -> Density:
    terms = [*source.variables, *potentials]
    if density := differentiable(source.view, source.variables, terms, source.draw, [], watched):
        return density
    raise _without_gradient()


def _without_gradient() -> ModelError:
    return ModelError("A marginal likelihood needs continuous parameters, and a gradient.")
