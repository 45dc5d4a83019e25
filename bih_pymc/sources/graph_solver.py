"""The posterior of a family that brings no solver of its own: its PyMC graph, weighed without chains.

The complexity comes from forward draws of the graph, as for any PyMC model. The fit comes from
importance sampling under the graph's log density, whose modes are sought from prior draws. Where one
of that sampler's checks fails, the caller turns to chains.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from bih_pymc.graphs.chains import Sampler
from bih_pymc.graphs.density import GraphDensity, posterior_density
from bih_pymc.graphs.prior import PriorDraws, prior_potentials
from bih_pymc.graphs.view import View
from bih_pymc.hypotheses import Hypothesis
from bih_pymc.hypotheses.relations import lies_on_bound
from bih_pymc.models.base import Solver
from bih_pymc.priors.prior import CHAIN_PRECISION, CHAIN_REFINEMENT, Prior, Update
from bih_pymc.probability.weighted import ByDensity
from bih_pymc.sources.conditioning import Potentials, graph_prior


@dataclass
class GraphSolver(Solver):
    """The model of one call, under its resolved prior."""

    name = "graph without chains"

    build_view: Callable[[], View]
    hypotheses: Sequence[Hypothesis]
    potentials: Potentials
    sampler: Sampler

    @cached_property
    def _view(self) -> View:
        return self.build_view()

    @cached_property
    def _density(self) -> GraphDensity | None:
        view = self._view
        forward = PriorDraws(view, view.model.free_RVs, prior_potentials(view, self.potentials))
        return posterior_density(view, forward.draw, range(len(view.parameters.names)))

    def objection(self, prior: Prior, hypothesis: Hypothesis) -> str | None:
        if self.sampler.options:
            return "sample_kwargs= asks for chains"
        if lies_on_bound(hypothesis, self._view.parameters):
            return f"{hypothesis.name} puts a parameter on its bound"
        if self._view.model.discrete_value_vars or self._density is None:
            return "the model has discrete parameters, or no gradient"
        return None

    def condition(self, prior: Prior) -> Update:
        assert self._density is not None
        before = graph_prior(self._view, self.hypotheses, self.potentials, self.sampler)
        return Update(before, ByDensity(self._density), None, CHAIN_PRECISION, CHAIN_REFINEMENT)
