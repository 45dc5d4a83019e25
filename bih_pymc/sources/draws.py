"""Draws without their model, which can only be counted."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from bih_pymc.errors import ModelError, listing
from bih_pymc.evaluation.analysis import Analysis, Request
from bih_pymc.graphs.chains import aligned, require_draws, stored_values
from bih_pymc.graphs.diagnostics import Diagnostics
from bih_pymc.graphs.stamps import require_unconstrained
from bih_pymc.graphs.view import axis_of, labelled
from bih_pymc.hypotheses.expressions import Values
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.hypotheses.names import Parameters
from bih_pymc.priors.prior import CHAIN_PRECISION, Update
from bih_pymc.probability.draws import Sampled
from bih_pymc.probability.estimate import Route
from bih_pymc.sources.bambi import possible_intercepts
from bih_pymc.sources.hidden_constraints import (
    Restrictions,
    require_no_hidden_constraint,
    require_no_wall,
    rises,
)
from bih_pymc.sources.pymc_model import compared, favoured, observations


@dataclass(frozen=True)
class Stored:
    """A tree with prior and posterior draws."""

    idata: Any
    is_trusted: bool = False
    """Whether the user vouches that the prior draws have ignored no transform or Potential."""

    @property
    def _is_from_bambi(self) -> bool:
        return bool(self.idata.posterior.attrs.get("modeling_interface") == "bambi")

    @cached_property
    def parameters(self) -> Parameters:
        """The variables of the posterior."""
        require_draws(self.idata)
        variables = []
        for name, stored in self.idata.posterior.data_vars.items():
            dims = [dim for dim in stored.dims if dim not in ("chain", "draw")]
            if stored.size:
                # Bambi sorts its labels, so their order is nobody's choice.
                labels = (stored[dim].to_numpy() for dim in dims)
                axes = (axis_of(own, len(own), not self._is_from_bambi) for own in labels)
                variables.append(labelled(name, axes))
        return Parameters(variables)

    @cached_property
    def _prior(self) -> xr.DataTree:
        """The prior draws, with their dimensions in the posterior's order."""
        require_draws(self.idata, "prior")
        posterior, arrays = self.idata.posterior, {}
        for name, values in self.idata.prior.data_vars.items():
            dims = posterior[name].dims if name in posterior else values.dims
            arrays[name] = values.transpose(*dims) if set(dims) == set(values.dims) else values
        return xr.DataTree(xr.Dataset(arrays), name="prior")

    @cached_property
    def _orders(self) -> Restrictions:
        """For each variable that increases in all posterior draws, the prior draws in which it does."""
        found: dict[str, NDArray[np.bool_]] = {}
        for name, stored in self.idata.posterior.data_vars.items():
            after = stored.transpose("chain", "draw", ...).to_numpy()
            axes = [k for k in range(2, after.ndim) if rises(after, k).all()]
            if axes and name in self._prior.data_vars:
                before = aligned(self._prior.data_vars[name], self.parameters)
                found |= {f"an increasing {name!r}": rises(before, k) for k in axes}
        return found

    def _restrictions(self, hypothesis: Hypothesis, prior: Values) -> Restrictions:
        """Return the usual work of transforms, where all posterior draws look like it."""
        found = dict(self._orders)
        places = self.parameters.locate(hypothesis.parameters)
        positive = {name for name in places if (self.idata.posterior[name] > 0).all()}
        chosen = [k for k in hypothesis.parameters if self.parameters.locate([k]).keys() & positive]
        if chosen:
            found[f"a positive {listing(sorted(positive))}"] = np.all(
                [prior[k] > 0 for k in chosen], axis=0
            )
        return found

    def analyse(self, hypotheses: Sequence[Hypothesis], request: Request) -> Analysis:
        """Check the draws as far as can be done without the model."""
        idata = self.idata
        if request.idata is not None or request.prior is not None or request.potentials:
            raise ModelError("idata=, prior= and potentials= need a model as the first argument.")
        require_unconstrained(None, idata)
        positions = sorted({position for each in hypotheses for position in each.parameters})
        named = list(self.parameters.locate(positions))
        for name in (n for n in named if n not in idata.children.get("prior", ())):
            raise ModelError(
                f"There are no prior draws of {name!r}, and complexity needs them. Pass the model "
                "with idata=, or add them: idata.update(pm.sample_prior_predictive(10_000))."
            )
        if self._is_from_bambi and named and (shifted := possible_intercepts(idata) & set(named)):
            raise ModelError(
                "Bambi's prior and posterior draws of an intercept mean different things, and "
                f"{listing(sorted(shifted))} is one, or may be under an alias. Pass the Bambi "
                "model, with these draws as idata=."
            )
        diagnostics = Diagnostics.of(idata, list(self.parameters.variables))
        diagnostics.require_convergence()
        prior = stored_values(self._prior, self.parameters, positions)
        posterior = stored_values(idata.posterior, self.parameters, positions)
        for each in hypotheses:
            require_no_wall(each, prior, posterior)
            if not self.is_trusted:
                restrictions = self._restrictions(each, prior)
                require_no_hidden_constraint(each, prior, posterior, restrictions)
        update = Update(
            Sampled(prior, route=Route.DRAWS),
            Sampled(posterior),
            "that of the prior draws",
            precision=CHAIN_PRECISION,
        )
        note = "PyMC's prior draws ignore Potentials and transforms. If the model has any, pass it."
        observed = idata.children.get("observed_data", {})
        sample = observations(
            {name: observed[name].size for name in getattr(observed, "data_vars", ())}
        )
        notes = [str(diagnostics), note]
        return Analysis(
            update,
            self.parameters,
            sample,
            lambda: idata,
            notes,
            idata,
            favoured,
            compared(self.parameters, positions),
        )
