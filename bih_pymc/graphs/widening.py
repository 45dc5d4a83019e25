"""A model with wider or narrower priors, and its chains from those of the model as it is."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.traversal import ancestors, toposort
from pytensor.scalar import Mul
from pytensor.tensor import TensorVariable
from pytensor.tensor.math import Dot

from bih_pymc.graphs.batches import Batched, core_op
from bih_pymc.graphs.chains import Chains
from bih_pymc.graphs.editing import assembled, taken_apart
from bih_pymc.graphs.forms import distribution_name, does
from bih_pymc.graphs.forward import Forward
from bih_pymc.graphs.view import View
from bih_pymc.probability.resampling import systematic_resample

_POWERS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(["normal", "halfnormal", "lognormal", "cauchy", "laplace", "logistic"], (0, 1)),
    "t": (0, 0, 1),
    "multivariate_normal": (0, 2),
    "exponential": (1,),
    "gamma": (-2, 2),
    "beta": (-2, -2),
    "dirichlet": (-2,),
}
"""The power of the width that multiplies each parameter of a distribution.

All keep their mean or location, but for the priors of a scale.
"""
_PROBES = 100
"""A factor that is positive in so many prior draws is taken for a scale."""
_MOST_K = 0.7
"""The limit on Pareto k that its authors give for reliable importance weights."""
_LEAST_KEPT = 0.3
"""With a smaller share of effective draws, new chains serve better than resampled ones."""


def can_widen(variable: TensorVariable) -> bool:
    """Return whether it is known what a wider version of a variable's prior is."""
    return distribution_name(variable.owner) in _POWERS


def scales_in(view: View, quantity: TensorVariable) -> set[TensorVariable]:
    """Return the variables behind a factor that is never negative, as in `m + tau * z`."""
    stops, scales = view.model.basic_RVs, set[TensorVariable]()
    draws = Forward(view, view.sources([quantity])).draw(np.random.default_rng(0), _PROBES)
    for node in toposort([quantity], blockers=stops):
        if does(node, Mul) or isinstance(core_op(node), Dot):
            signed = [(x < 0).any() for x in view.batched(node.inputs)(draws, _PROBES)]
            sources = [set(ancestors([x], blockers=stops)) & set(stops) for x in node.inputs]
            if offsets := set().union(*compress(sources, signed)):
                scales |= set().union(*sources) - offsets
    return scales


def widened(model: pm.Model, variables: Sequence[TensorVariable], width: float) -> pm.Model:
    """Return the model with the spread of some variables' priors multiplied."""
    graph, marked = taken_apart(model)
    for variable in variables:
        node = marked[variable].owner.inputs[0].owner
        for k, power in enumerate(_POWERS[distribution_name(variable.owner)], start=2):
            graph.change_node_input(node, k, node.inputs[k] * np.float64(width**power), check=False)
    return assembled(model, graph, graph.outputs)


def reweighted(
    chains: Chains, model: pm.Model, rng: np.random.Generator, has_other_likelihood: bool = False
) -> xr.DataTree | None:
    """Resample chains to another prior; None if Pareto k or the effective size forbids it.

    Pareto k is the diagnostic of Vehtari, Simpson, Gelman, Yao & Gabry (2024).
    """
    from arviz_stats.base import array_stats  # Slow to import.

    old, size, shape = chains.view.model, chains.size, chains.shape
    named = {value.name: x for value, x in chains.view.sampler_values(chains.draws, size).items()}
    before, after = (
        Batched(m.value_vars, [m.logp() if has_other_likelihood else m.varlogp])(
            {v: named[v.name] for v in m.value_vars}, size
        )[0]
        for m in (old, model)
    )
    log_ratios = after - before
    weights = np.exp(log_ratios - log_ratios.max())
    effective_size = weights.sum() ** 2 / (weights @ weights)
    if effective_size < _LEAST_KEPT * size or not array_stats.psislw(-log_ratios)[1] < _MOST_K:
        return None
    # Copies stay side by side, so the effective sample size of the new chains accounts for them.
    chosen = systematic_resample(log_ratios.reshape(shape), rng).reshape(shape) % shape[1]
    posterior = chains.idata["posterior"].to_dataset().drop_vars("draw")
    posterior = posterior.isel(draw=xr.DataArray(chosen, dims=("chain", "draw")))
    return xr.DataTree.from_dict({"posterior": posterior})
