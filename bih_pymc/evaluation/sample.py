"""Estimation under a hypothesis."""

from collections.abc import Mapping

import numpy as np
import pymc as pm
import xarray as xr

from bih_pymc.constrained.models import truncated_model
from bih_pymc.errors import ModelError
from bih_pymc.graphs.chains import Sampler, storable, stored_values
from bih_pymc.graphs.stamps import CONSTRAINED
from bih_pymc.hypotheses import Parameters, parameters_of
from bih_pymc.hypotheses.names import Operand
from bih_pymc.hypotheses.reader import read_shorthands
from bih_pymc.hypotheses.relations import lies_on_bound
from bih_pymc.priors.prior import Prior
from bih_pymc.sources.base import AnyModel, constraints_on, read_single
from bih_pymc.sources.dispatch import source_of


def sample(
    model: AnyModel,
    hypothesis: str | None = None,
    *,
    draws: int = 1000,
    chains: int = 4,
    prior: Prior | None = None,
    delta: float | None = None,
    define: Mapping[str, str] | None = None,
    random_seed: int | np.random.Generator | None = None,
    progressbar: bool = True,
    sample_kwargs: Mapping[str, object] | None = None,
) -> xr.DataTree:
    """Draw from the posterior under a hypothesis, with the best sampler for the model.

    Parameters
    ----------
    model
        A builder's model, any PyMC or Bambi model, or the result of `from_estimates` or `pool`.
    hypothesis : str, optional
        One hypothesis. Without it the draws are those of the unconstrained model.
    draws, chains : int
        The number of draws in each chain, and the number of chains.
    prior, delta, define, random_seed, progressbar, sample_kwargs : optional
        As in `evaluate`.

    Returns
    -------
    xarray.DataTree
        The posterior with the terms of `define`, the observed data and their pointwise log
        likelihood. The last is left out for summaries, and past 50 million values.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> model = bih.anova_from_stats(bih.load_dataset("did"))
    >>> mu = bih.sample(model, "pat > amn", random_seed=1).posterior["mu"]
    >>> bool((mu.sel(group="pat") > mu.sel(group="amn")).all())
    True
    """
    rng = np.random.default_rng(random_seed)
    sampler = Sampler.of(rng, progressbar, sample_kwargs, draws=draws, chains=chains)
    source, (read,) = read_single(source_of(model, prior=prior), hypothesis, delta, define)
    shorthands = read_shorthands(source.parameters, define)
    idata = source.draws(source.resolve([read]).prior, read, sampler)
    _add_terms(idata.children["posterior"], source.parameters, shorthands)
    if read.parameters:
        idata["posterior"].attrs[CONSTRAINED] = read.text
    return idata


def _add_terms(
    posterior: xr.DataTree, parameters: Parameters, shorthands: Mapping[str, Operand]
) -> None:
    """Add each shorthand as a variable, under a name that the draws do not use yet."""
    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    for written, operand in shorthands.items():
        name, axes = storable(written), operand.labelled_axes
        while name in posterior.variables:
            name += "_"
        values = stored_values(posterior, parameters, parameters_of(operand.members))
        draws = np.stack([np.broadcast_to(x.evaluate(values), shape) for x in operand.members], -1)
        coords = {f"{name}_dim_{k}": list(axis.labels) for k, axis in enumerate(axes)}
        draws = draws.reshape(*shape, *(len(axis.labels) for axis in axes))
        posterior[name] = xr.DataArray(draws, coords, ("chain", "draw", *coords))


def constrain(
    model: AnyModel,
    hypothesis: str,
    *,
    prior: Prior | None = None,
    delta: float | None = None,
    define: Mapping[str, str] | None = None,
) -> pm.Model:
    """Return a new model whose joint prior is truncated to a hypothesis.

    Equalities merge parameters, under the product of their prior densities. Prior draws of the
    new model keep to the hypothesis, or raise where that takes a sampler.

    Parameters
    ----------
    model
        A builder's model, or any PyMC or Bambi model. It is left as it is.
    hypothesis : str
        One hypothesis.
    prior, delta, define : optional
        As in `evaluate`.

    Returns
    -------
    pymc.Model
        With the same names. Variables that are merged or joined become Deterministics.

    Examples
    --------
    >>> import pymc as pm
    >>> import bih_pymc as bih
    >>> model = bih.anova_from_stats(bih.load_dataset("did"))
    >>> feigning = bih.constrain(model, "con > amn > pat = sim")
    >>> pat, con, sim, amn = pm.draw(feigning["mu"], random_seed=1, mode="FAST_COMPILE")
    >>> bool(con > amn > pat == sim)
    True
    """
    source, (read,) = read_single(source_of(model, prior=prior), hypothesis, delta, define)
    if lies_on_bound(read, source.parameters):
        raise ModelError(
            f"{read.text} puts a parameter on its bound, where the model may have no density. "
            "Write the model without that parameter, or call sample()."
        )
    return truncated_model(source.view(source.resolve([read]).prior), constraints_on(source, read))
