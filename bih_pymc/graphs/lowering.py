"""Rewrite a model made with `pymc.dims` in plain tensors, which all else here works on."""

from typing import Any

import pymc as pm
from pytensor import shared
from pytensor.graph import clone_replace, graph_replace, rewrite_graph
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable, tensor
from pytensor.tensor.random.op import RNGConsumerOp

from bih_pymc.errors import ModelError
from bih_pymc.graphs.batches import constant_value


def has_named_tensors(model: pm.Model) -> bool:
    """Return whether some variable comes from `pymc.dims`."""
    return any(hasattr(own.type, "dims") for own in model.named_vars.values())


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
        new = _lowered(old, made)
        if old not in model.basic_RVs:
            kind = pm.Potential if old in model.potentials else pm.Deterministic
            made[old] = kind(name, new, dims=dims, model=plain)
            continue
        if not isinstance(new.owner.op, RNGConsumerOp):
            raise ModelError(
                f"Write {name!r} with dims= instead of pymc.dims, which is in the way."
            )
        options: dict[str, Any] = (
            {} if model.rvs_to_transforms[old] else {"default_transform": None}
        )
        if old in model.observed_RVs:
            options = {"observed": constant_value(_lowered(model.rvs_to_values[old], made))}
        made[old] = plain.register_rv(new, name, dims=dims, **options)
    return plain


def _lowered(old: Variable, made: dict[Variable, TensorVariable]) -> TensorVariable:
    """Return a graph on the new model's variables, which stand-ins shield from the rewrites."""
    from pytensor.xtensor import as_xtensor  # Importing it warns that it is experimental.

    stand_ins = {own: tensor(dtype=new.dtype, shape=new.type.shape) for own, new in made.items()}
    inputs = {
        own: as_xtensor(x, own.type.dims) if hasattr(own.type, "dims") else x
        for own, x in stand_ins.items()
    }
    graph = clone_replace(old.values if hasattr(old.type, "dims") else old, inputs)
    graph = rewrite_graph(graph, include=("lower_xtensor",))
    return graph_replace(graph, {stand_ins[own]: made[own] for own in made}, strict=False)
