"""Draws as the tree that ArviZ reads."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from bih_pymc.graphs.batches import Batched, Draws, constant_value
from bih_pymc.graphs.chains import Chains
from bih_pymc.graphs.view import View
from bih_pymc.hypotheses import Array

_MOST_LOG_LIKELIHOODS = 5e7
"""Draws times observations. So many take 400 MB, which nobody should get unasked."""
_SAMPLE = ("chain", "draw")


def dataset(
    model: pm.Model | None, arrays: Mapping[str, Array], leading: tuple[str, ...] = _SAMPLE
) -> xr.Dataset:
    """Label arrays with the dimensions and coordinates of a model's variables."""
    from arviz_base import dict_to_dataset  # Slow to import; evaluate does without.

    named_dims, labels = (model.named_vars_to_dims, model.coords) if model else ({}, {})
    dims: dict[Hashable, Sequence[Hashable]] = {
        name: [dim or f"{name}_dim_{k}" for k, dim in enumerate(named_dims.get(name, ()))]
        for name in arrays
    }
    used = {dim for names in dims.values() for dim in names if labels.get(dim) is not None}
    coords = {dim: pd.Index(labels[dim], tupleize_cols=False).to_numpy() for dim in used}
    label = partial(dict_to_dataset, index_origin=0, check_conventions=False)
    data = label(arrays, coords=coords, dims=dims, sample_dims=leading)
    data.attrs = {"inference_library": "bih_pymc"}
    return data


def completed(view: View, draws: Draws, shape: tuple[int, int]) -> dict[str, Array]:
    """Return all variables by chain and draw, given the free ones."""
    variables = [*view.model.free_RVs, *view.model.deterministics]
    values = view.batched(variables)(draws, math.prod(shape))
    return {v.name: x.reshape(*shape, *x.shape[1:]) for v, x in zip(variables, values, strict=True)}


def with_data(chains: Chains, log_likelihood: Callable[[Chains], Sequence[Array]]) -> xr.DataTree:
    """Add the observed data and, unless that is too large, their pointwise log likelihood."""
    model, idata = chains.view.model, chains.idata
    observed = {v.name: constant_value(model.rvs_to_values[v]) for v in model.observed_RVs}
    idata["observed_data"] = xr.DataTree(dataset(model, observed, ()))
    if chains.size * sum(map(np.size, observed.values())) <= _MOST_LOG_LIKELIHOODS:
        logs = (x.reshape(*chains.shape, *x.shape[1:]) for x in log_likelihood(chains))
        if arrays := dict(zip(observed, logs, strict=False)):
            idata["log_likelihood"] = xr.DataTree(dataset(model, arrays))
    return idata


def graph_log_likelihood(chains: Chains) -> Sequence[Array]:
    """Return the terms of each observed variable for each draw, from the model's graph."""
    model, size = chains.view.model, chains.size
    if not model.observed_RVs:
        return []
    terms = Batched(model.value_vars, model.logp(model.observed_RVs, sum=False))
    return terms(chains.view.sampler_values(chains.draws, size), size)
