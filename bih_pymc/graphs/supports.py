"""The values that a random variable can take, as its transform tells them."""

import math
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.distributions.censored import CensoredRV
from pymc.distributions.distribution import DiracDeltaRV
from pymc.logprob.transforms import IntervalTransform, Transform
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorVariable

from bih_pymc.graphs.batches import RandomGraphError, constant_value
from bih_pymc.graphs.internals import default_transform
from bih_pymc.hypotheses import Array


@dataclass(frozen=True)
class Support:
    """Bounds on each element, and what the elements add up to along the last axis, if anything."""

    lower: Array | float = -math.inf
    upper: Array | float = math.inf
    total: float | None = None


def support_of(variable: TensorVariable) -> Support | None:
    """Return the support of a continuous variable; None if it has another form, or is random."""
    transform = default_transform(variable)
    if not variable.dtype.startswith("float"):
        return None
    if isinstance(transform, transforms.ZeroSumTransform):
        return Support(total=0.0) if tuple(transform.zerosum_axes) == (-1,) else None
    if isinstance(transform, IntervalTransform):
        lower, upper = transform.args_fn(*variable.owner.inputs)
        try:
            lower = -np.inf if lower is None else constant_value(pt.as_tensor(lower))
            upper = np.inf if upper is None else constant_value(pt.as_tensor(upper))
        except RandomGraphError:
            return None
        return Support(lower, upper)
    return {
        type(None): Support(),
        transforms.LogTransform: Support(0.0),
        transforms.LogOddsTransform: Support(0.0, 1.0),
        transforms.CircularTransform: Support(-math.pi, math.pi),
        transforms.SimplexTransform: Support(0.0, total=1.0),
    }.get(type(transform))


def is_reached(transform: Transform, variable: TensorVariable) -> TensorVariable:
    """Return whether a variable's value is one that a transform can give."""
    inputs = variable.owner.inputs
    back = transform.backward(transform.forward(variable, *inputs), *inputs)
    return pt.all(pt.abs(back - variable) <= 1e-6 * (1 + pt.abs(variable)))


def may_restrict(model: pm.Model, variable: TensorVariable) -> bool:
    """Return whether a variable's transform may cut off values that its prior draws take."""
    transform = model.rvs_to_transforms[variable]
    unusual = type(transform) is not type(default_transform(variable))
    return transform is not None and (unusual or isinstance(transform, IntervalTransform))


def is_angle(model: pm.Model, variable: TensorVariable) -> bool:
    """Return whether a sampler may take a variable round the circle any number of times."""
    return isinstance(model.rvs_to_transforms[variable], transforms.CircularTransform)


def has_point_masses(model: pm.Model, variable: TensorVariable) -> bool:
    """Return whether a variable has no plain density: it is discrete or censored, or has a hurdle."""
    others = [each for each in model.basic_RVs if each is not variable]
    parts = toposort([variable], blockers=others)
    return not variable.dtype.startswith("float") or any(
        isinstance(x.op, CensoredRV | DiracDeltaRV) for x in parts
    )
