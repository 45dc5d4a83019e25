"""A builder's model: its shortcut where that still applies, and else the general route."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import pymc as pm
import xarray as xr

from bih_pymc.errors import ModelError
from bih_pymc.evaluation.analysis import Analysis, Request
from bih_pymc.evaluation.general import General
from bih_pymc.families.family import Family, Stamp, stamp_of
from bih_pymc.graphs.chains import Chains, Sampler, require_draws
from bih_pymc.graphs.editing import with_priors
from bih_pymc.graphs.stamps import require_unconstrained
from bih_pymc.graphs.trees import completed, dataset, with_data
from bih_pymc.graphs.view import View
from bih_pymc.hypotheses.hypothesis import Hypothesis, unconstrained
from bih_pymc.hypotheses.names import Parameters
from bih_pymc.priors.prior import Update


@dataclass(frozen=True)
class Built:
    """A family, with its model as the user now has it, if it has one."""

    family: Family
    model: pm.Model | None
    text: str

    @property
    def _stamp(self) -> Stamp | None:
        return stamp_of(self.model)

    @cached_property
    def parameters(self) -> Parameters:
        """The family's parameters, and after them those that the user has added."""
        named = () if self.model is None else (*self.model.free_RVs, *self.model.deterministics)
        if not any(
            v.name in self.text for v in named if v.name not in self.family.parameters.variables
        ):
            return self.family.parameters
        return self.view(self.model).parameters

    def view(self, model: pm.Model) -> View:
        """Return the view of this model, or of the same under another prior."""
        if not isinstance(model, pm.Model):
            raise ModelError("Estimates from other software have no PyMC model.")
        return View.of(model, self.text, list(self.family.parameters.variables.values()))

    def has_shortcut(self, hypotheses: Sequence[Hypothesis]) -> bool:
        """Return whether the family's own posterior answers some hypotheses."""
        unchanged = self._stamp is None or self._stamp.is_current(self.model)
        return unchanged and self.family.is_conjugate and all(map(self.family.covers, hypotheses))

    def analyse(self, hypotheses: Sequence[Hypothesis], request: Request) -> Analysis:
        """Set the prior up for the hypotheses, and take the best route under it."""
        update = self.family.update(hypotheses, request.prior)
        split = not update.is_ratio and any(each.has_equality for each in hypotheses)
        notes, idata = self.family.notes(hypotheses), request.idata
        if idata is not None:
            require_draws(idata)
            require_unconstrained(None, idata)
            if self._stamp is None or self._stamp.used != update.used or split:
                notes.append("The chains were not used, as they were drawn under another prior.")
                idata = None
        if idata is None and self.has_shortcut(hypotheses):
            if request.potentials:
                raise ModelError("potentials= was given, but the model has no Potential.")
            used = partial(self._model_if_any, update)
            return Analysis(update, self.parameters, self.family.summary.sample, used, notes)
        if split:
            raise ModelError(
                "This prior weighs an equality only in the builder's model as it was built."
            )
        model = self.model_under(update)
        known = update.prior if all(map(self.family.covers, hypotheses)) else None
        view, family = self.view(model), self.family
        if idata is None and self.has_shortcut([]):
            idata = self.tree(update, unconstrained(), request.sampler)
        rest = replace(request, idata=idata, prior=None)
        found = General(view, model).analyse(hypotheses, rest, known, family.comparable)
        prior, posterior = map(family.adapted, (found.update.prior, found.update.posterior))
        own = Update(prior, posterior, update.used, update.notes, precision=found.update.precision)
        sample = family.summary.sample
        if self._stamp and not self._stamp.is_current(self.model):
            sample += f", in a model that was extended to {found.sample}"
        return replace(found, update=own, sample=sample, notes=[*notes, *found.notes])

    def tree(self, update: Update, hypothesis: Hypothesis, sampler: Sampler) -> Any:
        """Run the family's own sampler; None if it hands over to a general one."""
        arrays = self.family.draws(update, hypothesis, sampler)
        if arrays is None:
            return None
        if self.model is None:
            return xr.DataTree.from_dict({"posterior": dataset(None, arrays)})
        view = self.view(self.model_under(update))
        arrays = {name: values for name, values in arrays.items() if name in view.quantities}
        if view.quantities.keys() - arrays.keys():
            flat = {name: x.reshape(-1, *x.shape[2:]) for name, x in arrays.items()}
            arrays = completed(view, view.free_draws(flat), (sampler.chains, sampler.draws))
        chains = Chains.of_posterior(
            view, xr.DataTree.from_dict({"posterior": dataset(view.model, arrays)})
        )
        return with_data(chains, partial(self.family.log_likelihood, update.used))

    def _model_if_any(self, update: Update) -> Any:
        """Return the model that was used; None if no PyMC model can hold the prior."""
        try:
            return self.model_under(update)
        except ModelError:
            return None

    def model_under(self, update: Update) -> Any:
        """Return the model with the prior that was used, and with all that the user has added."""
        if self._stamp is None:
            return self.family
        if self._stamp.used == update.used:
            return self.model
        rebuilt = replace(self.family, prior=update.used).model()  # type: ignore[arg-type]
        if self._stamp.is_as_built(self.model):
            return rebuilt
        if [own.name for own in rebuilt.free_RVs] != self._stamp.free:
            raise ModelError("That prior has other variables. Pass it to the builder instead.")
        return with_priors(self.model, {own.name: own for own in rebuilt.free_RVs})
