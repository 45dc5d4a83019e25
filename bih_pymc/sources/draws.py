"""Draws without their model, which can only be counted."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from bih_pymc.data.labels import axis_of
from bih_pymc.errors import ModelError, listing
from bih_pymc.graphs.chains import Sampler, aligned, require_draws, stored_values
from bih_pymc.graphs.diagnostics import Diagnostics
from bih_pymc.graphs.stamps import require_unconstrained
from bih_pymc.graphs.view import View, labelled
from bih_pymc.hypotheses import Hypothesis, Parameters, Values
from bih_pymc.hypotheses.several import named_positions
from bih_pymc.models.base import Description
from bih_pymc.priors.prior import CHAIN_PRECISION, Prior, Resolution, Update
from bih_pymc.probability.draws import Sampled
from bih_pymc.probability.estimate import Route
from bih_pymc.sources.bambi import possible_intercepts
from bih_pymc.sources.base import ModelPrior, Source, named_parameters
from bih_pymc.sources.hidden_constraints import (
    Restrictions,
    require_no_hard_boundary,
    require_no_hidden_constraint,
    rises,
)
from bih_pymc.sources.observations import observed_sizes


@dataclass(frozen=True)
class DrawsSource(Source):
    """A tree with prior and posterior draws."""

    tree: xr.DataTree

    @property
    def _posterior(self) -> xr.DataTree:
        require_draws(self.tree)
        return self.tree.children["posterior"]

    @property
    def _is_from_bambi(self) -> bool:
        return bool(self._posterior.attrs.get("modeling_interface") == "bambi")

    @cached_property
    def parameters(self) -> Parameters:
        """The variables of the posterior."""
        variables = []
        for name, stored in self._posterior.data_vars.items():
            dims = [dim for dim in stored.dims if dim not in ("chain", "draw")]
            if stored.size:
                # Bambi sorts its labels, so their order is nobody's choice.
                labels = (stored[dim].to_numpy() for dim in dims)
                axes = (axis_of(x, len(x), not self._is_from_bambi) for x in labels)
                variables.append(labelled(str(name), axes))
        return Parameters(variables)

    @cached_property
    def _prior(self) -> xr.DataTree:
        """The prior draws, with their dimensions in the posterior's order."""
        require_draws(self.tree, "prior")
        posterior, arrays = self._posterior, {}
        for name, values in self.tree.children["prior"].data_vars.items():
            dims = posterior[str(name)].dims if name in posterior else values.dims
            arrays[name] = values.transpose(*dims) if set(dims) == set(values.dims) else values
        return xr.DataTree(xr.Dataset(arrays), name="prior")

    @cached_property
    def _orders(self) -> Restrictions:
        """For each variable that increases in all posterior draws, the prior draws in which it does."""
        found: dict[str, NDArray[np.bool_]] = {}
        for name, stored in self._posterior.data_vars.items():
            after = stored.transpose("chain", "draw", ...).to_numpy()
            axes = [k for k in range(2, after.ndim) if rises(after, k).all()]
            if axes and name in self._prior.data_vars:
                before = aligned(self._prior.data_vars[name], self.parameters)
                found |= {f"an increasing {name!r}": rises(before, k) for k in axes}
        return found

    def _restrictions(self, hypothesis: Hypothesis, prior: Values) -> Restrictions:
        """Return the orders and signs that all posterior draws keep to, as under a transform."""
        found = dict(self._orders)
        places = self.parameters.locate(hypothesis.parameters)
        positive = {name for name in places if (self._posterior[name] > 0).all()}
        chosen = [k for k in hypothesis.parameters if self.parameters.locate([k]).keys() & positive]
        if chosen:
            are_positive = np.all([prior[k] > 0 for k in chosen], axis=0)
            found[f"a positive {listing(sorted(positive))}"] = are_positive
        return found

    def describe(self, hypotheses: Sequence[Hypothesis]) -> Description:
        """Give the sizes of the observed variables, if the tree has them."""
        observed = self.tree.children.get("observed_data", xr.DataTree()).data_vars
        sizes = {str(name): values.size for name, values in observed.items()}
        return Description(observed_sizes(sizes), named_parameters(self.parameters, hypotheses))

    def resolve(self, hypotheses: Sequence[Hypothesis]) -> Resolution:
        """Return the prior that the prior draws stand for."""
        if self.idata is not None or self.prior is not None or self.potentials:
            raise ModelError("idata=, prior= and potentials= need a model as the first argument.")
        return Resolution(ModelPrior("that of the prior draws"))

    def view(self, prior: Prior) -> View:
        """Refuse, since draws do not hold their model."""
        raise ModelError("This needs the model itself, not its draws. Pass that instead.")

    def used_model(self, prior: Prior) -> xr.DataTree:
        return self.tree

    def with_chains(self, idata: xr.DataTree | None) -> Self:
        """Return the source as it is, since its chains are its tree."""
        return self

    def condition(self, prior: Prior, hypotheses: Sequence[Hypothesis], sampler: Sampler) -> Update:
        """Check the draws as far as can be done without the model."""
        idata, positions = self.tree, named_positions(hypotheses)
        require_unconstrained(None, idata)
        named = list(self.parameters.locate(positions))
        if lacking := [name for name in named if name not in idata.children.get("prior", ())]:
            raise ModelError(
                f"There are no prior draws of {lacking[0]!r}, and complexity needs them. Pass the "
                "model with idata=, or add them: idata.update(pm.sample_prior_predictive(10_000))."
            )
        if self._is_from_bambi and named and (shifted := possible_intercepts(idata) & set(named)):
            raise ModelError(
                "Bambi's prior and posterior draws of an intercept mean different things, and "
                f"{listing(sorted(shifted))} is one, or may be under an alias. Pass the Bambi "
                "model, with these draws as idata=."
            )
        diagnostics = Diagnostics.of(idata, list(self.parameters.variables))
        diagnostics.require_convergence()
        before = stored_values(self._prior, self.parameters, positions)
        after = stored_values(self._posterior, self.parameters, positions)
        for hypothesis in hypotheses:
            require_no_hard_boundary(hypothesis, before, after)
            if not self.trust_prior_draws:
                restrictions = self._restrictions(hypothesis, before)
                require_no_hidden_constraint(hypothesis, before, after, restrictions)
        note = "PyMC's prior draws ignore Potentials and transforms. If the model has any, pass it."
        sides = Sampled(before, route=Route.DRAWS), Sampled(after)
        notes = str(diagnostics), note
        return Update(*sides, precision=CHAIN_PRECISION, notes=notes, idata=idata)
