"""A builder's PyMC model: its family's shortcut where that still applies, and else its graph."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import pymc as pm
import xarray as xr

from bih_pymc.errors import ModelError
from bih_pymc.graphs.chains import Chains, Sampler, require_draws, stored_values
from bih_pymc.graphs.editing import with_priors
from bih_pymc.graphs.provenance import require_provenance
from bih_pymc.graphs.redundancy import without_implied_equalities
from bih_pymc.graphs.stamps import require_unconstrained
from bih_pymc.graphs.trees import completed, dataset, with_data
from bih_pymc.graphs.view import View
from bih_pymc.graphs.widening import reweighted
from bih_pymc.hypotheses import Array, Hypothesis, Parameters, Values, Variable, unconstrained
from bih_pymc.hypotheses.several import named_positions
from bih_pymc.models.base import Criteria, Predictive, Stamp
from bih_pymc.priors.prior import Prior, Resolution, Update
from bih_pymc.probability.draws import Once, Sampled
from bih_pymc.probability.estimate import Distribution, Effort, Route
from bih_pymc.probability.sampling.densities import (
    LogDensity,
    integral_of,
    integrator_of,
    resampled_draws,
)
from bih_pymc.probability.sampling.integrand import UnsuitedError
from bih_pymc.sources.conditioning import converged, graph_prior
from bih_pymc.sources.criteria import Parts
from bih_pymc.sources.evidence import ModelEvidence, refined
from bih_pymc.sources.family import UNUSED, FamilySource
from bih_pymc.sources.observations import Observations, model_sizes

_PRIOR = "bih_prior"
"""The attribute of a posterior that marks the prior under which it was drawn."""
_REWEIGHTED = "The chains were reweighted from the builder's prior to that of these hypotheses."


@dataclass(frozen=True)
class BuilderSource(FamilySource):
    """A family or a variant of it, and its model with all that the user has added."""

    model: pm.Model
    stamp: Stamp

    @cached_property
    def _is_current(self) -> bool:
        return self.stamp.is_current(self.model)

    @cached_property
    def _added(self) -> list[Variable]:
        """The variables of the model that are not parameters of the family."""
        known, derived = self.family.parameters.variables, self.family.parameters.derived
        names = {*known, derived.variable.name} if derived else set(known)
        if all(rv.name in names for rv in (*self.model.free_RVs, *self.model.deterministics)):
            return []
        variables = View.of(self.model, list(known.values())).parameters.variables
        return [variable for name, variable in variables.items() if name not in names]

    @cached_property
    def parameters(self) -> Parameters:
        """The family's parameters, and after them the model's other variables."""
        known = self.family.parameters
        return known.extended(self._added) if self._added else known

    @property
    def sample_size(self) -> str:
        """The number of people, and what an extended model observes."""
        if self._is_current:
            return super().sample_size
        return f"{super().sample_size}, in a model that was extended to {model_sizes(self.model)}"

    @property
    def caveats(self) -> tuple[str, ...]:
        """How the data contradict the family, unless the user has extended it."""
        return super().caveats if self._is_current else ()

    def has_shortcut(self, hypotheses: Sequence[Hypothesis]) -> bool:
        """Return whether the density is as it was built, and the family answers some hypotheses."""
        return self._is_current and super().has_shortcut(hypotheses)

    @property
    def _may_switch(self) -> bool:
        return self.stamp.is_as_built(self.model)

    def reduced(self, hypothesis: Hypothesis) -> Hypothesis:
        """Drop redundant equalities, where they name more than the family knows."""
        if self.family.covers(hypothesis):
            return self.family.reduced(hypothesis)
        return without_implied_equalities(self._view_of(self.model), hypothesis)

    def resolve(self, hypotheses: Sequence[Hypothesis]) -> Resolution:
        """Fix the prior for some hypotheses, as they read in the family's parameters."""
        known = self.family.parameters
        added = [k for k in named_positions(hypotheses) if k >= len(known.names)]
        if added and known.score_variances:
            moves = self._view_of(self.model).in_terms_of(known, added)
            hypotheses = [hypothesis.rewritten(moves) for hypothesis in hypotheses]
        return super().resolve(hypotheses)

    def condition(self, prior: Prior, hypotheses: Sequence[Hypothesis], sampler: Sampler) -> Update:
        """Take the family's posterior, else its density, and else chains."""
        update, idata = self.family.condition(prior), self.idata
        notes = self.family.notes(hypotheses)
        is_split = not update.is_ratio and any(each.has_equality for each in hypotheses)
        if idata is not None:
            require_draws(idata)
            require_unconstrained(None, idata)
            idata = None if is_split else self._reused(idata, prior, sampler)
            if idata is not self.idata:
                notes.append(UNUSED if idata is None else _REWEIGHTED)
        if idata is None and self.has_shortcut(hypotheses):
            self._require_no_potentials()
            # The PyMC model is of all the data, so its chains cannot serve a prior on a part.
            if self.family.part(prior) is self.family:
                chains = partial(self._sampled, prior, update.prior, hypotheses, None, sampler)
                update = _with_fallback(update, Once(lambda: chains().posterior))
        elif is_split:
            raise ModelError(
                "This prior weighs an equality only in the builder's model as it was built."
            )
        else:
            sampled = self._sampled(prior, update.prior, hypotheses, idata, sampler)
            # A family reaches an equality such as `sd = 0` far better than chains do.
            own = [h for h in hypotheses if h.has_equality and self.has_shortcut([h])]
            if idata is None and own and self.family.part(prior) is self.family:
                update = _with_fallback(update, lambda: sampled.posterior)
                sampled = replace(sampled, without_chains=dict.fromkeys(own, update))
            update = sampled
        return replace(update, notes=(*notes, *update.notes))

    def _sampled(
        self,
        prior: Prior,
        before: Distribution,
        hypotheses: Sequence[Hypothesis],
        idata: xr.DataTree | None,
        sampler: Sampler,
    ) -> Update:
        """Return a posterior that is known by draws. `before` is the family's prior."""
        family, view, potentials = self.family, self.view(prior), self.potentials
        is_covered = all(map(family.covers, hypotheses))
        density = self._density(prior)
        # Chains are still drawn if the user has set their options, or importance sampling fails.
        may_weigh = is_covered and idata is None and not sampler.options
        weighed = density and may_weigh and self._weighed(density, view, prior, before, sampler)
        if weighed:
            return weighed
        drawn = None
        if idata is None and self.has_shortcut([]):
            idata = drawn = self._drawn(prior, unconstrained(), sampler)
        # The family's prior does not hold once a variable was given a value.
        holds = is_covered and self.stamp.blueprint.transforms.keys() <= _free_names(self.model)
        before = graph_prior(view, hypotheses, potentials, sampler, before if holds else None)
        idata, after, notes = converged(view, hypotheses, idata, potentials, sampler, self.symmetry)
        if idata is not self.idata:
            idata["posterior"].attrs[_PRIOR] = _digest(prior)
        if drawn is not None:
            # A family's own sampler covers its modes. A search of the graph would cost minutes, and
            # can take the funnel of a small SD for a mode that the draws have missed.
            further = partial(self._further_draws, prior, view, hypotheses, sampler)
            after = replace(after, may_have_modes=False, further=further)
        if density:  # It is quicker than the graph's.
            values = stored_values(idata.children["posterior"], self.parameters, density.positions)
            draws = np.column_stack([chains.ravel() for chains in values.values()])
            integrator = Once(lambda: integrator_of(density, draws, sampler.rng))
            after = replace(after, integrator=integrator)
        sides = self.symmetry.distribution(before), self.symmetry.distribution(after)
        return Update.of_draws(*sides, idata, *notes)

    def _further_draws(
        self, prior: Prior, view: View, hypotheses: Sequence[Hypothesis], sampler: Sampler
    ) -> Values | None:
        """Run the family's sampler once more, and return what some hypotheses name."""
        if (arrays := self.family.draws(prior, unconstrained(), sampler)) is None:
            return None
        known = {name: values for name, values in arrays.items() if name in view.quantities}
        return _marked(view, known, prior).values(named_positions(hypotheses))

    def _density(self, prior: Prior) -> LogDensity | None:
        """Return the family's log density, if it has one and the model is as it was built."""
        is_as_built = self.stamp.is_as_built(self.model) and not self.potentials
        return self.family.density(prior) if is_as_built else None

    def evidence(self, prior: Prior, sampler: Sampler, effort: Effort) -> ModelEvidence:
        """Integrate the family's log density if it has one, which needs no chains."""
        if density := self._density(prior):
            with suppress(UnsuitedError):
                return ModelEvidence(integral_of(density, refined(effort)), self.idata)
        return super().evidence(prior, sampler, effort)

    def _weighed(
        self, density: LogDensity, view: View, prior: Prior, before: Distribution, sampler: Sampler
    ) -> Update | None:
        """Resample weighted points of the family's density, in place of chains."""
        if (
            weighed := resampled_draws(density, sampler.rng, sampler.chains * sampler.draws)
        ) is None:
            return None
        draws, integrator = weighed[0].reshape(sampler.chains, sampler.draws, -1), weighed[1]
        idata = with_data(_marked(view, self.family.parameters.split(draws), prior), lambda _: ())
        values = dict(enumerate(np.moveaxis(draws, -1, 0)))
        return Update.of_draws(before, Sampled(values, lambda: integrator, Route.DRAWS), idata)

    def _reused(self, idata: xr.DataTree, prior: Prior, sampler: Sampler) -> xr.DataTree | None:
        """Return the user's chains, reweighted if they are of another prior; None if that fails."""
        built, mark = self.stamp.prior, idata["posterior"].attrs.get(_PRIOR)
        if self.family.part(prior) is not self.family:
            return None
        if mark == _digest(prior) or (mark is None and built == prior):
            return idata
        model = self.used_model(prior)
        if model is None or type(built) is not type(prior) or mark not in (None, _digest(built)):
            return None
        if _free_names(model) != _free_names(self.model):
            return None
        chains = Chains.of_posterior(self._view_of(self.model), idata)
        try:
            require_provenance(chains)
        except ModelError:
            return idata  # They may be those of `result.model`, and are checked against that.
        return reweighted(chains, model, sampler.rng)

    def draws(self, prior: Prior, hypothesis: Hypothesis, sampler: Sampler) -> xr.DataTree:
        """Let a family that has only a density draw too, in its model as it was built."""
        family, drawn = self.family, None
        if not family.has_posterior and self._may_switch and family.covers(hypothesis):
            drawn = self._drawn(prior, hypothesis, sampler)
        return super().draws(prior, hypothesis, sampler) if drawn is None else drawn

    def _tree(self, prior: Prior, arrays: dict[str, Array], sampler: Sampler) -> xr.DataTree:
        view = self.view(prior)
        arrays = {name: values for name, values in arrays.items() if name in view.quantities}
        if view.quantities.keys() - arrays.keys():
            flat = {name: x.reshape(-1, *x.shape[2:]) for name, x in arrays.items()}
            arrays = completed(view, view.free_draws(flat), (sampler.chains, sampler.draws))
        return with_data(_marked(view, arrays, prior), partial(self.family.log_likelihood, prior))

    def view(self, prior: Prior) -> View:
        """Return the model under a resolved prior, with all that the user has added."""
        return self._view_of(self._under(prior))

    def _view_of(self, model: pm.Model) -> View:
        # An edited model may list its variables in another order than the hypotheses were read in.
        return View.of(model, list(self.parameters.variables.values()))

    def used_model(self, prior: Prior) -> pm.Model | None:
        """Return the model under a resolved prior; None if no PyMC model can hold that."""
        if (part := self.family.part(prior)) is not self.family:
            return part.model()
        try:
            return self._under(prior)
        except ModelError:
            return None

    def _under(self, prior: Prior) -> pm.Model:
        if self.stamp.prior == prior:
            return self.model
        rebuilt = replace(self.family, prior=prior).model()
        if self.stamp.is_as_built(self.model):
            return rebuilt
        if _free_names(rebuilt) != self.stamp.blueprint.transforms.keys():
            raise ModelError("That prior has other variables. Pass it to the builder instead.")
        return with_priors(self.model, rebuilt.free_RVs)

    def observations(self, prior: Prior) -> Observations:
        """Return the moments of the raw data, and what is taken as given."""
        moments = self.family.moments if self.has_shortcut([]) else None
        return Observations(moments or Observations.of(self.model).moments, self.family.given)

    def for_prediction(self) -> Self:
        """Take the variant of the family that has exact criteria under the default prior."""
        if self.prior is None and isinstance(self.family, Predictive):
            return replace(self, family=self.family.for_prediction())
        return self

    def criteria(self, hypotheses: Sequence[Hypothesis], sampler: Sampler) -> Iterator[Criteria]:
        """Return the family's exact criteria if it has them, and else those of draws."""
        family, exact = self.family, None
        if isinstance(family, Predictive) and self.has_shortcut(hypotheses):
            exact = family.exact_criteria(self.prior, hypotheses, sampler)
        elif isinstance(family, Predictive) and family.moments and not self.has_shortcut([]):
            raise ModelError("An extended model needs its raw scores for predictive criteria.")
        return exact or super().criteria(hypotheses, sampler)

    def _parts(self, prior: Prior) -> Parts:
        if isinstance(self.family, Predictive) and self.has_shortcut([]):
            return partial(self.family.drawn_criteria, prior)
        return super()._parts(prior)


def _with_fallback(update: Update, fallback: Callable[[], Distribution]) -> Update:
    """Give a family's posterior another route for where its own fails, if it can take one."""
    if not hasattr(update.posterior, "fallback"):
        return update
    return replace(update, posterior=replace(update.posterior, fallback=fallback))  # type: ignore[type-var]


def _marked(view: View, arrays: dict[str, Array], prior: Prior) -> Chains:
    posterior = dataset(view.model, arrays).assign_attrs({_PRIOR: _digest(prior)})
    return Chains.of_posterior(view, xr.DataTree.from_dict({"posterior": posterior}))


def _free_names(model: pm.Model) -> set[str]:
    return {variable.name for variable in model.free_RVs}


def _digest(prior: Prior) -> str:
    """Return a mark that tells the chains of one fixed prior from those of another."""
    numbers = (
        x.astype(np.float32).tobytes() for x in vars(prior).values() if isinstance(x, np.ndarray)
    )
    return hashlib.sha256(repr(prior).encode() + b"".join(numbers)).hexdigest()[:16]
