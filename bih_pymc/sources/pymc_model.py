"""The general route: complexity from the model's graph, and fit from its chains."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bih_pymc.errors import ModelError, listed
from bih_pymc.evaluation.analysis import Analysis, Request, each_apart
from bih_pymc.graphs.chains import Chains, require_draws
from bih_pymc.graphs.diagnostics import Diagnostics
from bih_pymc.graphs.prior import GraphPrior, PriorDraws, prior_potentials
from bih_pymc.graphs.provenance import (
    recorded_density,
    require_balance,
    require_same_data,
    require_same_density,
)
from bih_pymc.graphs.stamps import require_unconstrained
from bih_pymc.graphs.view import View, shape_of
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.hypotheses.names import Parameters
from bih_pymc.hypotheses.relations import range_edges
from bih_pymc.priors.prior import CHAIN_PRECISION, CHAIN_REFINEMENT, Update
from bih_pymc.probability.estimate import Distribution, Effort
from bih_pymc.probability.evidence import Evidence
from bih_pymc.probability.normal.gaussian import exchangeable_mass
from bih_pymc.results import numbers

_UNEVEN = 0.05
"""An order is favoured if its prior mass differs by this much from that of a fair prior."""


@dataclass(frozen=True)
class General:
    """Any PyMC model, and what the user passed for it."""

    view: View
    given: Any

    @property
    def parameters(self) -> Parameters:
        """The free variables and the Deterministics."""
        return self.view.parameters

    def analyse(
        self,
        hypotheses: Sequence[Hypothesis],
        request: Request,
        known: Distribution | None = None,
        comparable: Callable[[Any], Any] = lambda idata: idata,
    ) -> Analysis:
        """Audit the prior, unless it is `known` already, and then sample or check the chains."""
        view, sampler = self.view, request.sampler
        if request.prior is not None:
            raise ModelError("prior= is for the builders' models. This one has its own prior.")
        require_unconstrained(view.model, None)
        potentials = prior_potentials(view, request.potentials)
        if not view.model.observed_RVs and len(potentials) == len(view.model.potentials):
            raise ModelError("The model has no observed variable, so there are no data to weigh.")
        prior = (
            known if known and not potentials else GraphPrior(view, hypotheses, potentials, sampler)
        )
        if isinstance(prior, GraphPrior):
            each_apart(hypotheses, prior.part)  # If no prior will do, say so before sampling.
        walled = PriorDraws(view, potentials, potentials)
        chains = self.chains(
            replace(request, sampler=replace(sampler, has_hard_boundary=walled.has_hard_boundary)),
            walled,
        )
        positions = sorted({position for each in hypotheses for position in each.parameters})
        named = self.parameters.locate(positions).keys() & chains.idata.posterior.data_vars.keys()
        free = {own.name for own in view.model.free_RVs} & chains.idata.posterior.data_vars.keys()
        relabelled = comparable(chains.idata)
        diagnostics = Diagnostics.of(relabelled, sorted(named | free), walled.has_hard_boundary)
        diagnostics.require_convergence()
        if request.idata is not None:
            if (recorded := recorded_density(chains)) is not None:
                require_same_density(chains, recorded)
            elif relabelled is chains.idata:  # Draws with sorted labels would be out of balance.
                require_balance(chains)
        posterior = chains.sampled(positions, sampler.rng)
        update = sampled_update(prior, posterior, view.prior_text)
        narrow = (each for each in hypotheses if each.has_equality or range_edges(each))
        widths = view.chosen_priors(sorted({k for each in narrow for k in each.parameters}))
        notes = [str(diagnostics), *widths]
        sample = observations(
            {own.name: math.prod(shape_of(own)) for own in view.model.observed_RVs}
        )
        return Analysis(
            update,
            self.parameters,
            sample,
            lambda: self.given,
            notes,
            chains.idata,
            self._remarks,
            compared(self.parameters, positions),
        )

    def chains(self, request: Request, walled: PriorDraws) -> Chains:
        """Return the user's chains if they are of this model's data, or else new ones."""
        view, sampler = self.view, request.sampler
        if request.idata is not None:
            require_draws(request.idata)
            require_unconstrained(None, request.idata)
            chains = Chains.of_posterior(view, request.idata)
            require_same_data(chains)
            return chains
        starts = None
        if sampler.has_hard_boundary and walled.acceptance:
            drawn = walled.draw(sampler.rng, sampler.chains).items()
            starts = [{own.name: x[k] for own, x in drawn} for k in range(sampler.chains)]
        return Chains.of_posterior(view, view.as_stored(sampler.run(view.model, starts)))

    def _remarks(self, hypothesis: Hypothesis, evidence: Evidence) -> list[str]:
        places = self.parameters.locate(hypothesis.parameters).items()
        own = [self.view.remarks.get(name, "") for name, indices in places if len(indices) > 1]
        return [remark for remark in own if remark] or favoured(hypothesis, evidence)


def sampled_update(prior: Distribution, posterior: Distribution, used: object) -> Update:
    """Pair a prior with a posterior that is known by draws, and give that its default precision."""
    return Update(prior, posterior, used, precision=CHAIN_PRECISION, refinement=CHAIN_REFINEMENT)


def favoured(hypothesis: Hypothesis, evidence: Evidence) -> list[str]:
    """Say so if a prior gives an order another mass than one that treats its parameters alike."""
    own = evidence.complexity.inside
    if not hypothesis.is_order or not hypothesis.parameters or own.bound:
        return []
    fair = exchangeable_mass(hypothesis, Effort(0.01, np.random.default_rng(0))).inside
    if abs(own.log_value - fair.log_value) < _UNEVEN + 3 * math.hypot(own.mcse, fair.mcse):
        return []
    return [
        f"This prior favours some orders: it gives {hypothesis.name} a mass of "
        f"{numbers.value(own, 3)}, where one that treats its parameters alike gives "
        f"{numbers.value(fair, 3)}."
    ]


def compared(parameters: Parameters, positions: Sequence[int]) -> str:
    """Describe what is compared in a model that no builder made."""
    return f"the parameters {listed(parameters.names[k] for k in positions)}" if positions else ""


def observations(sizes: Mapping[str, int]) -> str:
    """Describe the sample size of a model that no builder made."""
    told = (f"{size:,} observed value{'s' * (size != 1)} of {name}" for name, size in sizes.items())
    return " and ".join(told) or "not recorded in the model"
