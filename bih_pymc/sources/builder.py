"""A builder's model: its shortcut where that still applies, and else the general route."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bih_pymc.errors import ModelError
from bih_pymc.evaluation.analysis import Analysis, Request
from bih_pymc.graphs.chains import Chains, Sampler, require_draws, stored_values
from bih_pymc.graphs.editing import with_priors
from bih_pymc.graphs.provenance import require_provenance
from bih_pymc.graphs.stamps import require_unconstrained
from bih_pymc.graphs.trees import completed, dataset, with_data
from bih_pymc.graphs.view import View
from bih_pymc.graphs.widening import reweighted
from bih_pymc.hypotheses.hypothesis import Hypothesis, unconstrained
from bih_pymc.hypotheses.names import Parameters
from bih_pymc.models.base import Family, Naming, Stamp, stamp_of
from bih_pymc.priors.prior import Prior, Resolution, Update
from bih_pymc.probability.draws import Sampled
from bih_pymc.probability.estimate import Route
from bih_pymc.probability.sampling.densities import LogDensity, integrator_of, weighed_draws
from bih_pymc.sources.pymc_model import General, sampled_update

_PRIOR = "bih_prior"
"""The attribute of a posterior that marks the prior under which it was drawn."""
_UNUSED = "The chains were not used, as they were drawn under another prior."
_REWEIGHTED = "The chains were reweighted from the builder's prior to that of these hypotheses."


@dataclass(frozen=True)
class Built:
    """A family, with its model as the user now has it, if it has one."""

    family: Family
    model: pm.Model | None

    @cached_property
    def _stamp(self) -> Stamp | None:
        return stamp_of(self.model)

    @cached_property
    def parameters(self) -> Parameters:
        """The family's parameters, and after them those that the user has added."""
        named = () if self.model is None else (*self.model.free_RVs, *self.model.deterministics)
        if not any(True for v in named if v.name not in self.family.parameters.variables):
            return self.family.parameters
        known = self.family.parameters
        view = View.of(self.model, list(known.variables.values()))
        return known.extended(list(view.parameters.variables.values())[len(known.variables) :])

    def for_call(self, prior: Prior | None, named: Naming) -> "Built":
        """Return the variant of the family that a call needs. An extended model stays as it is."""
        if self._stamp is None:
            return self
        added = list(self.parameters.variables.values())[len(self.family.parameters.variables) :]
        family = self.family.for_call(
            prior, lambda known: named(known.extended(added)), self._stamp.is_as_built(self.model)
        )
        return self if family is self.family else replace(self, family=family)

    def resolve(self, hypotheses: Sequence[Hypothesis], prior: Prior | None) -> Resolution:
        """Fix the prior for some hypotheses, as they read in the builder's own parameters."""
        known = self.family.parameters
        added = {k for each in hypotheses for k in each.parameters if k >= len(known.names)}
        if added and known.score_variances:
            moves = self.view(self.model).in_terms_of(known, sorted(added))
            hypotheses = [each.rewritten(moves) for each in hypotheses]
        return self.family.resolve(hypotheses, prior)

    def update(self, hypotheses: Sequence[Hypothesis], prior: Prior | None) -> Update:
        """Return that prior and its posterior."""
        return self.resolve(hypotheses, prior).conditioned(self.family.summary)

    def view(self, model: pm.Model) -> View:
        """Return the view of this model, or of the same under another prior."""
        if not isinstance(model, pm.Model):
            raise ModelError("Estimates from other software have no PyMC model.")
        # An edited model may list its variables in another order than the hypotheses were read in.
        return View.of(model, list(self.parameters.variables.values()))

    def has_shortcut(self, hypotheses: Sequence[Hypothesis]) -> bool:
        """Return whether the family's own posterior answers some hypotheses."""
        unchanged = self._stamp is None or self._stamp.is_current(self.model)
        return unchanged and self.family.is_conjugate and all(map(self.family.covers, hypotheses))

    def analyse(self, hypotheses: Sequence[Hypothesis], request: Request) -> Analysis:
        """Set the prior up for the hypotheses, and take the best route under it."""
        update, family = self.update(hypotheses, request.prior), self.family
        split = not update.is_ratio and any(each.has_equality for each in hypotheses)
        notes, idata = family.notes(hypotheses), request.idata
        if idata is not None:
            require_draws(idata)
            require_unconstrained(None, idata)
            idata, told = (
                (None, [_UNUSED]) if split else self._reused(idata, update, request.sampler)
            )
            notes += told
        if idata is None and self.has_shortcut(hypotheses):
            if request.potentials:
                raise ModelError("potentials= was given, but the model has no Potential.")
            used, sample = partial(self._model_if_any, update), family.summary.sample
            return Analysis(update, self.parameters, sample, used, notes, design=family.description)
        if split:
            raise ModelError(
                "This prior weighs an equality only in the builder's model as it was built."
            )
        density = family.density(update.used) if self._is_as_built(request) else None
        if idata is None and (weighed := self._weighed(density, hypotheses, update, request)):
            return replace(weighed, notes=notes)
        model = self.model_under(update.used)
        known = update.prior if all(map(self._knows_prior, hypotheses)) else None
        if idata is None and self.has_shortcut([]):
            idata = self.tree(update, unconstrained(), request.sampler)
        rest = replace(request, idata=idata, prior=None)
        found = General(self.view(model), model).analyse(hypotheses, rest, known, family.comparable)
        if found.idata is not request.idata:
            found.idata.posterior.attrs[_PRIOR] = _digest(update.used)
        prior, posterior = map(family.adapted, (found.update.prior, found.update.posterior))
        if density and isinstance(posterior, Sampled):
            posterior = self._under(density, posterior, found.idata, request.sampler)
        joined = replace(
            found.update, prior=prior, posterior=posterior, used=update.used, notes=update.notes
        )
        sample = family.summary.sample
        if self._stamp and not self._stamp.is_current(self.model):
            sample += f", in a model that was extended to {found.sample}"
        notes += found.notes
        return replace(found, update=joined, sample=sample, notes=notes, design=family.description)

    def _is_as_built(self, request: Request) -> bool:
        return bool(self._stamp and self._stamp.is_as_built(self.model) and not request.potentials)

    def _under(
        self, density: LogDensity, posterior: Sampled, idata: Any, sampler: Sampler
    ) -> Sampled:
        """Go on from some draws with the family's density, which is quicker than the graph's."""
        values = stored_values(idata.posterior, self.parameters, density.positions)
        draws = np.column_stack([chains.ravel() for chains in values.values()])
        integrator = cache(partial(integrator_of, density, draws, sampler.rng))
        return replace(posterior, integrator=integrator)

    def _weighed(
        self,
        density: LogDensity | None,
        hypotheses: Sequence[Hypothesis],
        update: Update,
        request: Request,
    ) -> Analysis | None:
        """Do without chains, unless the user has set their options or importance sampling fails."""
        family, sampler = self.family, request.sampler
        if density is None or sampler.options or not all(map(family.covers, hypotheses)):
            return None
        if (found := weighed_draws(density, sampler.rng, sampler.chains * sampler.draws)) is None:
            return None
        draws, integrator = found[0].reshape(sampler.chains, sampler.draws, -1), found[1]
        model = self.model_under(update.used)
        group = dataset(model, family.parameters.split(draws))
        group.attrs[_PRIOR] = _digest(update.used)
        chains = Chains.of_posterior(self.view(model), xr.DataTree.from_dict({"posterior": group}))
        idata = with_data(chains, lambda _: ())
        values = dict(enumerate(np.moveaxis(draws, -1, 0)))
        posterior = Sampled(values, lambda: integrator, Route.DRAWS)
        update = replace(sampled_update(update.prior, posterior, update.used), notes=update.notes)
        sample, design = family.summary.sample, family.description
        return Analysis(update, self.parameters, sample, lambda: model, idata=idata, design=design)

    def _knows_prior(self, hypothesis: Hypothesis) -> bool:
        """Return whether the family's prior holds, as it does unless a variable was given a value."""
        stamp = self._stamp
        is_free = stamp is None or stamp.blueprint.transforms.keys() <= self._free
        return is_free and self.family.covers(hypothesis)

    @property
    def _free(self) -> set[str]:
        return _free_names(self.model)

    def _reused(self, idata: Any, update: Update, sampler: Sampler) -> tuple[Any, list[str]]:
        """Return chains under the resolved prior from the user's, or None; and a note on that."""
        stamp, mark = self._stamp, idata.posterior.attrs.get(_PRIOR)
        if stamp is None:
            return None, [_UNUSED]
        if mark == _digest(update.used) or (mark is None and stamp.used == update.used):
            return idata, []
        model = self._model_if_any(update)
        is_alike = (
            model and type(stamp.used) is type(update.used) and _free_names(model) == self._free
        )
        if not is_alike or mark not in (None, _digest(stamp.used)):
            return None, [_UNUSED]
        chains = Chains.of_posterior(self.view(self.model), idata)
        try:
            require_provenance(chains)
        except ModelError:
            return idata, []  # They may be those of `result.model`, and are checked against that.
        moved = reweighted(chains, model, sampler.rng)
        return moved, [_UNUSED if moved is None else _REWEIGHTED]

    def tree(self, update: Update, hypothesis: Hypothesis, sampler: Sampler) -> Any:
        """Run the family's own sampler; None if it hands over to a general one."""
        arrays = self.family.draws(update, hypothesis, sampler)
        if arrays is None:
            return None
        if self.model is None:
            return xr.DataTree.from_dict({"posterior": dataset(None, arrays)})
        view = self.view(self.model_under(update.used))
        arrays = {name: values for name, values in arrays.items() if name in view.quantities}
        if view.quantities.keys() - arrays.keys():
            flat = {name: x.reshape(-1, *x.shape[2:]) for name, x in arrays.items()}
            arrays = completed(view, view.free_draws(flat), (sampler.chains, sampler.draws))
        posterior = dataset(view.model, arrays).assign_attrs({_PRIOR: _digest(update.used)})
        chains = Chains.of_posterior(view, xr.DataTree.from_dict({"posterior": posterior}))
        return with_data(chains, partial(self.family.log_likelihood, update.used))

    def _model_if_any(self, update: Update) -> Any:
        """Return the model that was used; None if no PyMC model can hold the prior."""
        try:
            return self.model_under(update.used)
        except ModelError:
            return None

    def model_under(self, used: Any) -> Any:
        """Return the model with a fixed prior, and with all that the user has added."""
        if self._stamp is None:
            return self.family
        if self._stamp.used == used:
            return self.model
        rebuilt = replace(self.family, prior=used).model()
        if self._stamp.is_as_built(self.model):
            return rebuilt
        if _free_names(rebuilt) != self._stamp.blueprint.transforms.keys():
            raise ModelError("That prior has other variables. Pass it to the builder instead.")
        return with_priors(self.model, rebuilt.free_RVs)


def _free_names(model: pm.Model) -> set[str]:
    return {variable.name for variable in model.free_RVs}


def _digest(prior: object) -> str:
    """Return a mark that tells the chains of one fixed prior from those of another."""
    numbers = (
        x.astype(np.float32).tobytes() for x in vars(prior).values() if isinstance(x, np.ndarray)
    )
    return hashlib.sha256(repr(prior).encode() + b"".join(numbers)).hexdigest()[:16]
