"""Rewrite a model made with `pymc.dims` in plain tensors, which all else here works on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.distributions import transforms
from pymc.logprob.transforms import Transform
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor import shared
from pytensor.graph import clone_replace, graph_replace, rewrite_graph
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable, as_tensor, tensor
from pytensor.tensor.random.op import RNGConsumerOp

from bih_pymc.errors import ModelError
from bih_pymc.graphs.batches import constant_value, shape_of


def has_named_tensors(model: pm.Model) -> bool:
    """Return whether some variable comes from `pymc.dims`."""
    return any(hasattr(variable.type, "dims") for variable in model.named_vars.values())


def in_plain_tensors(model: pm.Model) -> pm.Model:
    """Return the model itself, or else the same model with `dims=` in place of `pymc.dims`."""
    if not has_named_tensors(model):
        return model
    plain, made = pm.Model(model=None), dict[Variable, TensorVariable]()
    for dim, length in model.dim_lengths.items():
        plain.add_coord(dim, model.coords[dim], length=int(constant_value(length)))
    for name, old in model.named_vars.items():
        dims = model.named_vars_to_dims.get(name)
        if old in model.data_vars:
            made[old] = shared(constant_value(old), name, shape=old.type.shape)
            plain.register_data_var(made[old], dims=dims)
            continue
        if old in model.basic_RVs:
            made[old] = _registered(old, model, plain, made)
        else:
            kind = pm.Potential if old in model.potentials else pm.Deterministic
            made[old] = kind(name, _lowered(old, made), dims=dims, model=plain)
    return plain


def _registered(
    old: Variable, model: pm.Model, plain: pm.Model, made: dict[Variable, TensorVariable]
) -> TensorVariable:
    """Add a random variable to the plain model, with all that the old one was registered with."""
    distribution, options = old, dict[str, Any]()
    if isinstance(old.owner.op, MinibatchRandomVariable):
        distribution, *sizes = old.owner.inputs
        options["total_size"] = [None if size.data is None else int(size.data) for size in sizes]
    new = _lowered_distribution(distribution, made)
    if not isinstance(new.owner.op, RNGConsumerOp):
        raise _in_the_way(old)
    if old in model.observed_RVs:
        options["observed"] = constant_value(_lowered(model.rvs_to_values[old], made))
    else:
        start = model.rvs_to_initial_values[old]
        options["initval"] = _lowered(start, made) if isinstance(start, Variable) else start
        options["default_transform"] = _plain_transform(model.rvs_to_transforms[old], old, new)
    return plain.register_rv(new, old.name, dims=model.named_vars_to_dims.get(old.name), **options)


def _lowered_distribution(old: Variable, made: dict[Variable, TensorVariable]) -> TensorVariable:
    """Return a random variable in plain tensors. PyMC's rewrites leave a censored one as it is."""
    from pymc.dims.distributions.censored import DimCensoredRV

    if not isinstance(old.owner.op, DimCensoredRV):
        return _lowered(old, made)
    dims, (inner, *bounds, _) = old.type.dims, old.owner.inputs
    aligned = (
        x.expand_dims([d for d in dims if d not in x.type.dims]).transpose(*dims) for x in bounds
    )
    return pm.Censored.dist(
        _lowered_distribution(inner, made), *(_lowered(x, made) for x in aligned)
    )


def _plain_transform(
    transform: Transform | None, variable: Variable, plain: TensorVariable
) -> Transform | None:
    """Return the transform that does to a plain tensor what one does to a variable."""
    from pymc.dims.distributions import transforms as named  # Importing it warns, as below.

    if transform is None or not hasattr(variable.type, "dims"):
        return transform
    kind, dims = type(transform), variable.type.dims
    if kind is named.IntervalTransform:
        ends = _bound(transform.lower, dims), _bound(transform.upper, dims)
        return transforms.Interval(bounds_fn=lambda *inputs: ends)
    if kind is named.SimplexTransform and transform.core_dim == dims[-1]:
        return transforms.simplex
    if kind is named.ZeroSumTransform:
        return transforms.ZeroSumTransform([dims.index(dim) - len(dims) for dim in transform.dims])
    if kind is named.CholeskyCorrTransform and transform.dims == dims[-2:]:
        return transforms.CholeskyCorrTransform(shape_of(plain)[-1])
    elementwise = {
        named.LogTransform: transforms.log,
        named.LogOddsTransform: transforms.logodds,
        named.CircularTransform: transforms.circular,
    }
    if kind not in elementwise:
        raise _in_the_way(variable)
    return elementwise[kind]


def _bound(end: Variable, dims: Sequence[str]) -> TensorVariable | None:
    """Return a constant with named axes as one that broadcasts against some others; None if infinite."""
    if np.isinf(end.data).all():
        return None
    labelled = xr.DataArray(end.data, dims=end.type.dims)
    lacking = [dim for dim in dims if dim not in labelled.dims]
    return as_tensor(labelled.expand_dims(lacking).transpose(*dims).to_numpy().astype(float))


def _in_the_way(variable: Variable) -> ModelError:
    name = variable.name
    return ModelError(f"Write {name!r} with dims= instead of pymc.dims, which is in the way.")


def _lowered(old: Variable, made: dict[Variable, TensorVariable]) -> TensorVariable:
    """Return a graph on the new model's variables, which stand-ins shield from the rewrites."""
    from pytensor.xtensor import as_xtensor  # Importing it warns that it is experimental.

    stand_ins = {v: tensor(dtype=new.dtype, shape=new.type.shape) for v, new in made.items()}
    inputs = {
        v: as_xtensor(x, v.type.dims) if hasattr(v.type, "dims") else x
        for v, x in stand_ins.items()
    }
    graph = clone_replace(old.values if hasattr(old.type, "dims") else old, inputs)
    graph = rewrite_graph(graph, include=("lower_xtensor",))
    return graph_replace(graph, {stand_ins[v]: made[v] for v in made}, strict=False)
