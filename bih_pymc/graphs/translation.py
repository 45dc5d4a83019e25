"""Write a Deterministic as arithmetic on the parameters that it is computed from.

The graph is run once on object arrays that hold the `Expression` of each parameter.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor import scalar
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.basic import Join, MakeVector
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from bih_pymc.graphs.batches import constant_value
from bih_pymc.graphs.operations import perform
from bih_pymc.hypotheses import Expression, combine, number
from bih_pymc.hypotheses.expressions import apply

type Symbolic = NDArray[Any]
"""An array of expressions, or of numbers."""

_ARITHMETIC: dict[type, Any] = {
    scalar.Add: lambda *x: combine((term, 1.0) for term in x),
    scalar.Sub: lambda x, y: x - y,
    scalar.Neg: lambda x: -x,
    scalar.Mul: lambda *x: apply("product", x),
    scalar.TrueDiv: lambda x, y: apply("product", [x, apply("power", [y, number(-1)])]),
    scalar.Pow: lambda *x: apply("power", x),
    scalar.Sqr: lambda x: apply("power", [x, number(2)]),
    scalar.Sqrt: lambda x: apply("sqrt", [x]),
    scalar.Exp: lambda x: apply("exp", [x]),
    scalar.Log: lambda x: apply("log", [x]),
    scalar.Abs: lambda x: apply("max", [x, -x]),
    scalar.Identity: lambda x: x,
    scalar.Cast: lambda x: x,
}
_RESHAPING = DimShuffle | Reshape | SpecifyShape | ViewOp
_INDEXING = Subtensor | AdvancedSubtensor | Join | MakeVector


def as_expressions(
    quantity: Variable, known: Mapping[Variable, Symbolic], others: list[Variable]
) -> Symbolic | None:
    """Return an array of expressions for a quantity, given such arrays for some variables.

    Returns None if it depends on any of the `others`, or on more than arithmetic and indexing.
    """
    if not set(others).isdisjoint(ancestors([quantity], blockers=known)):
        return None
    values = dict(known)
    for node in toposort([quantity], blockers=known):
        if not values.keys().isdisjoint(node.inputs):
            inputs = [values[x] if x in values else constant_value(x) for x in node.inputs]
            if (result := _applied(node, inputs)) is None:
                return None
            values[node.outputs[0]] = result
    return _symbolic(values[quantity]) if quantity in values else None


def _symbolic(values: Symbolic) -> Symbolic:
    return _elementwise(lambda x: x if isinstance(x, Expression) else number(float(x)), values)


def _elementwise(function: Callable[..., Expression], *arrays: Symbolic) -> Symbolic:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), dtype=object)


def _added(rows: Symbolic) -> Symbolic:
    sums = np.empty(rows.shape[:-1], dtype=object)
    for index in np.ndindex(sums.shape):
        sums[index] = _ARITHMETIC[scalar.Add](*rows[index])
    return sums


def _applied(node: Apply, inputs: list[Symbolic]) -> Symbolic | None:
    op = node.op
    is_symbolic = [getattr(x, "dtype", None) == np.dtype(object) for x in inputs]
    if isinstance(op, Shape | Shape_i) or not any(is_symbolic):
        numeric = [np.zeros(x.shape) if s else x for x, s in zip(inputs, is_symbolic, strict=True)]
        return perform(node, *numeric)[0]
    if not getattr(node.outputs[0], "dtype", "").startswith("float"):
        return None  # A cast to integers or booleans cuts a number off, which is no arithmetic.
    if isinstance(op, Sum):
        axes = range(inputs[0].ndim) if op.axis is None else op.axis
        moved = np.moveaxis(inputs[0], axes, range(-len(axes), 0))
        return _added(moved.reshape(*moved.shape[: moved.ndim - len(axes)], -1))
    if isinstance(op, Elemwise) and type(op.scalar_op) in _ARITHMETIC:
        return _elementwise(_ARITHMETIC[type(op.scalar_op)], *map(_symbolic, inputs))
    if isinstance(getattr(op, "core_op", op), Dot):
        left, right = map(_symbolic, inputs)
        rows, columns = left[..., None, :], right.swapaxes(-1, -2)[..., None, :, :]
        return _added(_elementwise(_ARITHMETIC[scalar.Mul], rows, columns))
    if not isinstance(op, _RESHAPING | _INDEXING):
        return None
    # Such an operator moves elements about, so it can be applied to their places in one list.
    members, places = list[Expression](), []
    for variable, x in zip(node.inputs, inputs, strict=True):
        if getattr(variable, "dtype", "").startswith("float"):
            places.append(len(members) + np.arange(x.size, dtype=float).reshape(x.shape))
            members += _symbolic(x).flat
        else:
            places.append(x)
    return _elementwise(lambda place: members[int(place)], perform(node, *places)[0])
