"""The predictive criteria of any PyMC model, from its draws under a hypothesis."""

from collections.abc import Callable

import numpy as np
import xarray as xr

from bih_pymc.errors import ModelError
from bih_pymc.graphs.chains import Chains
from bih_pymc.graphs.criteria import deviance_criterion, l_measure_parts
from bih_pymc.graphs.diagnostics import Diagnostics
from bih_pymc.graphs.view import View
from bih_pymc.models.base import Criteria, Solver
from bih_pymc.priors.prior import Prior
from bih_pymc.sources.conditioning import stored_free


def drawn_criteria(
    view: View,
    draw: Callable[[], xr.DataTree],
    rng: np.random.Generator,
    solver: Solver | None,
    prior: Prior,
) -> Criteria:
    """Check that a model has such criteria, and only then sample it."""
    model = view.model
    if model.potentials or not model.observed_RVs or model.discrete_value_vars:
        raise ModelError(
            "Predictive criteria need observed variables, continuous parameters and no Potential."
        )
    chains = Chains.of_posterior(view, idata := draw())
    Diagnostics.of(idata, stored_free(view, idata)).require_convergence()
    values = solver.drawn_criteria(prior, chains) if solver else None
    values = values or l_measure_parts(chains, rng).beside(deviance_criterion(chains))
    if "log_likelihood" not in idata.children:
        return Criteria(values)
    terms = idata.children["log_likelihood"].data_vars.values()
    logs = [term.to_numpy().reshape(*chains.shape, -1) for term in terms]
    return Criteria(values, np.concatenate(logs, axis=-1))
