"""NumPy forms of PyTensor's operations, which take a whole batch at once."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from pytensor import scalar
from pytensor.graph.basic import Apply
from pytensor.tensor.basic import Split
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.linalg import SolveTriangular
from pytensor.tensor.subtensor import AdvancedIncSubtensor, IncSubtensor, Subtensor

from bih_pymc.graphs.internals import core_node
from bih_pymc.hypotheses import Array

type Step = Callable[..., Sequence[Any]]

# PyTensor has no NumPy form of these, and would loop over their elements in Python.
_UFUNCS: dict[type, Callable[..., Any]] = {
    scalar.Softplus: lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    # Each form keeps its digits on one side of log(1/2).
    scalar.Log1mexp: lambda x: np.where(x < -0.693, np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
    scalar.Second: lambda like, value: np.broadcast_to(value, np.broadcast(like, value).shape),
    scalar.Identity: lambda x: x,
    scalar.Clip: np.clip,
}
# On doubles, these spare PyTensor's checks.
_ARITHMETIC: dict[type, Callable[..., Any]] = {
    scalar.Add: lambda *x: reduce(np.add, x),
    scalar.Mul: lambda *x: reduce(np.multiply, x),
    scalar.Sub: np.subtract,
    scalar.TrueDiv: np.divide,
    scalar.Neg: np.negative,
    scalar.Exp: np.exp,
}
# These act on leading axes, so they can carry a batch along as a last one. The number is that of
# their inputs which hold data.
_CARRIERS = {Subtensor: 1, Split: 1, IncSubtensor: 2, AdvancedIncSubtensor: 2}


def step_of(node: Apply) -> Step:
    """Return the function from a node's inputs to its outputs."""
    if quick := _batched_form(node):
        return quick
    if isinstance(node.op, Elemwise | Blockwise):
        node.op.prepare_node(node, None, None, "py")
    return partial(perform, node)


def perform(node: Apply, *inputs: Any) -> list[Any]:
    """Return a node's outputs, by the Python form that PyTensor has of its operation."""
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    node.op.perform(node, inputs, storage)
    return [cell[0] for cell in storage]


def is_looped(node: Apply) -> bool:
    """Return whether a node goes through its batch in Python."""
    op = node.op
    if not isinstance(op, Blockwise) or op.gufunc_spec or getattr(op.core_op, "gufunc_spec", None):
        return False
    return _batched_form(node) is None


def _batched_form(node: Apply) -> Step | None:
    op = node.op
    if isinstance(op, Elemwise):
        are_doubles = all(x.type.dtype == "float64" for x in (*node.inputs, *node.outputs))
        function = (_UFUNCS | _ARITHMETIC if are_doubles else _UFUNCS).get(type(op.scalar_op))
        return partial(_elementwise, function) if function else None
    if not isinstance(op, Blockwise):
        return None
    if isinstance(op.core_op, SolveTriangular):
        return partial(_substituted, op.core_op)
    count = _CARRIERS.get(type(op.core_op), 0)
    is_carrier = count > 0 and op.batch_ndim(node) == 1
    if is_carrier and all(index.type.shape[0] == 1 for index in node.inputs[count:]):
        return partial(_carried, step_of(core_node(node)), count)
    return None


def _elementwise(function: Callable[..., Any], *inputs: Array) -> list[Array]:
    return [np.asarray(function(*inputs))]


def _substituted(op: SolveTriangular, matrix: Array, right: Array) -> list[Array]:
    """Solve all triangular systems together, one unknown at a time."""
    right = right[..., None] if op.b_ndim == 1 else right
    batch, size = np.broadcast_shapes(matrix.shape[:-2], right.shape[:-2]), matrix.shape[-1]
    solved = np.array(np.broadcast_to(right, (*batch, *right.shape[-2:])), dtype=float)
    for k in range(size) if op.lower else reversed(range(size)):
        known = slice(k) if op.lower else slice(k + 1, size)
        row = matrix[..., k, known]
        solved[..., k, :] -= np.einsum("...j,...jm->...m", row, solved[..., known, :])
        if not op.unit_diagonal:
            solved[..., k, :] /= matrix[..., k, k, None]
    return [solved[..., 0] if op.b_ndim == 1 else solved]


def _carried(core: Step, count: int, *inputs: Array) -> list[Array]:
    """Index a whole batch at once, where PyTensor would loop over its draws."""
    size = max(len(x) for x in inputs[:count])
    data = [np.moveaxis(np.broadcast_to(x, (size, *x.shape[1:])), 0, -1) for x in inputs[:count]]
    return [np.moveaxis(x, -1, 0) for x in core(*data, *(index[0] for index in inputs[count:]))]
