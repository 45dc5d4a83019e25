"""Draws without their model, which can only be counted."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bih_pymc.errors import ModelError
from bih_pymc.evaluation.analysis import Analysis, Request
from bih_pymc.evaluation.general import compared, favoured, observations
from bih_pymc.graphs.chains import require_draws, stored_values
from bih_pymc.graphs.diagnostics import Diagnostics
from bih_pymc.graphs.stamps import require_unconstrained
from bih_pymc.graphs.view import axis_of, is_nameable
from bih_pymc.hypotheses.expressions import Values
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.hypotheses.names import Parameters, Variable
from bih_pymc.mass.draws import Sampled
from bih_pymc.mass.estimate import Route
from bih_pymc.priors.prior import CHAIN_PRECISION, Update

_NEAREST = 100
_CROWDED = 25
"""Of the draws nearest to a boundary, a tail puts some 9 in the nearer half, and a wall 35 or more."""


@dataclass(frozen=True)
class Stored:
    """A tree with prior and posterior draws."""

    idata: Any
    text: str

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
            if is_nameable(name, [stored.sizes[dim] for dim in dims], self.text):
                # Bambi sorts its labels, so their order is nobody's choice.
                labels = (stored[dim].to_numpy() for dim in dims)
                axes = (axis_of(own, len(own), not self._is_from_bambi) for own in labels)
                variables.append(Variable(name, tuple(axes)))
        return Parameters(variables)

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
        for name in (n for n in named if self._is_from_bambi and n.endswith("Intercept")):
            raise ModelError(
                f"Bambi's prior and posterior draws of {name!r} mean different things. Pass the "
                "Bambi model, with these draws as idata=."
            )
        diagnostics = Diagnostics.of(idata, list(self.parameters.variables))
        diagnostics.require_convergence()
        prior, posterior = (
            stored_values(idata[g], self.parameters, positions) for g in ("prior", "posterior")
        )
        for each in hypotheses:
            _require_no_wall(each, prior, posterior)
        update = Update(
            Sampled(prior, route=Route.DRAWS),
            Sampled(posterior),
            "that of the prior draws",
            precision=CHAIN_PRECISION,
        )
        note = "PyMC's prior draws ignore Potentials and ordering transforms. If the model has any, pass it."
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


def _require_no_wall(hypothesis: Hypothesis, prior: Values, posterior: Values) -> None:
    """Refuse a posterior that crowds against a boundary which only the prior draws cross."""
    for row in {row for each in hypothesis.regions for row in (*each.linear, *each.nonlinear)}:
        for side in (1, -1):
            slacks = np.unique(side * row.evaluate(posterior))[:_NEAREST]
            crowded = slacks[0] > 0 and np.count_nonzero(slacks < slacks[-1] / 2) >= _CROWDED
            if crowded and len(slacks) == _NEAREST and (side * row.evaluate(prior) < 0).any():
                raise ModelError(
                    f"The posterior draws stop at a boundary of {hypothesis.name} that the prior "
                    "draws cross. The model seems to hold that constraint in a transform or a "
                    "Potential, which prior draws ignore. Sample it without the constraint."
                )
