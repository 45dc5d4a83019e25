"""Any PyMC model: complexity from its graph, and fit from its chains."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pymc as pm
import xarray as xr

from bih_pymc.constrained.geometry import direct_sources
from bih_pymc.errors import ModelError, listing
from bih_pymc.graphs.atoms import with_atoms
from bih_pymc.graphs.chains import Chains, Sampler
from bih_pymc.graphs.lowering import in_plain_tensors
from bih_pymc.graphs.redundancy import without_implied_equalities
from bih_pymc.graphs.view import View
from bih_pymc.graphs.widening import can_widen, reweighted, scales_in, widened
from bih_pymc.hypotheses import Hypothesis, Parameters
from bih_pymc.models.base import Description, Observed, Symmetry
from bih_pymc.priors.prior import Prior, Resolution, Update
from bih_pymc.sources.base import AnyModel, ModelPrior, Source, Widening, named_parameters
from bih_pymc.sources.conditioning import converged, graph_prior
from bih_pymc.sources.observations import model_moments, model_sizes


@dataclass(frozen=True)
class PyMCSource(Source):
    """A model as the user passed it, and as hypotheses see it."""

    given: AnyModel
    graph: View

    @classmethod
    def of(cls, model: pm.Model) -> Self:
        """Name the variables of a model."""
        return cls(model, View.of(in_plain_tensors(model)))

    def around(self, edited: pm.Model) -> Self:
        """Return the same kind of source around an edited copy of its PyMC model."""
        return self.of(edited)

    @property
    def parameters(self) -> Parameters:
        """The free variables and the Deterministics."""
        return self.graph.parameters

    def describe(self, hypotheses: Sequence[Hypothesis]) -> Description:
        design = named_parameters(self.parameters, hypotheses)
        return Description(model_sizes(self.graph.model), design)

    def observed(self) -> Observed:
        return Observed(moments=model_moments(self.graph.model))

    def reduced(self, hypothesis: Hypothesis) -> Hypothesis:
        return without_implied_equalities(self.graph, with_atoms(self.graph, hypothesis))

    def resolve(self, hypotheses: Sequence[Hypothesis]) -> Resolution:
        """Return the model's prior, which no hypothesis moves."""
        if self.prior is not None:
            raise ModelError("prior= is for the builders' models. This one has its own prior.")
        return Resolution(ModelPrior(self.graph.prior_text))

    def condition(self, prior: Prior, hypotheses: Sequence[Hypothesis], sampler: Sampler) -> Update:
        """Audit the prior, and then sample or check the chains."""
        before = graph_prior(self.graph, hypotheses, self.potentials, sampler)
        chains = converged(self.graph, hypotheses, self.idata, self.potentials, sampler, Symmetry())
        return Update.of_draws(before, chains.posterior, chains.idata, *chains.notes)

    def view(self, prior: Prior) -> View:
        return self.graph

    def used_model(self, prior: Prior) -> AnyModel:
        return self.given

    def widening(
        self,
        prior: Prior,
        hypotheses: Sequence[Hypothesis],
        idata: xr.DataTree | None,
        rng: np.random.Generator,
    ) -> Widening:
        """Widen the priors of the named variables, and reweight the chains where that will do."""
        view, notes = self.graph, []
        # Widening a scale as well as what it multiplies would square the width.
        scales = {rv for each in hypotheses for rv in scales_in(view, view.vector(each.parameters))}
        sources = dict.fromkeys(rv for each in hypotheses for rv in direct_sources(view, each))
        named = [rv for rv in sources if rv not in scales]
        if fixed := [rv.name for rv in named if not can_widen(rv)]:
            notes.append(f"The prior of {listing(fixed)} has no known width, so it stays.")
        assert idata is not None
        variables, chains = list(filter(can_widen, named)), Chains.of_posterior(view, idata)

        def at(width: float) -> Source:
            wider = widened(view.model, variables, width)
            return self.around(wider).with_chains(reweighted(chains, wider, rng))

        return Widening(at if variables else None, notes)
