"""Run a PyTensor graph on a batch of points with NumPy.

Compiling a model's graph takes tens of seconds the first time. On a batch, NumPy is only a few
times slower than the compiled loop, and it starts at once.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.rewriting import inline_ofg_node
from pytensor.graph import FunctionGraph, node_rewriter, vectorize_graph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.rewriting.basic import MergeOptimizer, dfs_rewriter
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from pytensor.tensor.random.op import RNGConsumerOp
from pytensor.tensor.shape import Shape, Shape_i

from bih_pymc.graphs.operations import Step, is_looped, step_of
from bih_pymc.hypotheses.expressions import Array

type Draws = Mapping[Variable, Array]
"""Values of some variables, each with a leading axis of draws."""

_MOST_VALUES = 2**16
"""Larger batches are cut, so that the arrays between steps stay in the processor's cache."""

_LOOP_WORK = 3_000
"""How many values NumPy computes in the time of one call in a Python loop."""


class RandomGraphError(Exception):
    """The outputs depend on random variables other than the inputs."""


@node_rewriter([OpFromGraph])
def _inline(graph: FunctionGraph, node: Apply) -> list[Variable] | None:
    return None if isinstance(node.op, RNGConsumerOp) else inline_ofg_node(node)


class Batched:
    """Some outputs as a function of draws of some variables, which may lie inside the graph."""

    def __init__(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        givens: Mapping[Variable, Variable] | None = None,
    ) -> None:
        self._singles = {variable: variable.type() for variable in inputs}
        memo = {**(givens or {}), **self._singles}
        for node in toposort(outputs, blockers=list(memo)):
            clone = node.clone_with_new_inputs([memo.get(each, each) for each in node.inputs])
            for old, new in zip(node.outputs, clone.outputs, strict=True):
                memo.setdefault(old, new)
        self._graph = FunctionGraph(outputs=[memo.get(each, each) for each in outputs], clone=False)
        while any(map(_is_composite, self._graph.apply_nodes)):
            dfs_rewriter(_inline).rewrite(self._graph)
        dfs_rewriter(local_check_parameter_to_ninf_switch).rewrite(self._graph)
        self._steps: list[tuple[Apply, Step]] = []
        self._widest = 0
        self.work = 0
        """The number of values computed for each draw, known after the first call."""
        self.overhead = 0.0
        """What the steps without a batched form add to each draw, in the same unit."""

    def __call__(self, draws: Draws, size: int) -> list[Array]:
        """Return each output for the first `size` draws."""
        with np.errstate(all="ignore"):
            if not self._widest:
                self._vectorize(draws)
            count = max(_MOST_VALUES // self._widest, 8)
            parts = [self._run(draws, k, min(count, size - k)) for k in range(0, size, count)]
        return [np.concatenate(own) for own in zip(*parts, strict=True)]

    def few(self, draws: Draws, size: int) -> list[Array]:
        """Return the same by a loop, which is quicker for a handful of draws."""
        graph, results = self._graph, []
        steps = [(node, _step(node)) for node in graph.toposort()]
        for k in range(size):
            values = {
                self._singles[v]: np.asarray(x[k], v.dtype)
                for v, x in draws.items()
                if v in self._singles
            }
            with np.errstate(all="ignore"):
                for node, step in steps:
                    inputs = [
                        values[each] if each in values else _data(each) for each in node.inputs
                    ]
                    values.update(zip(node.outputs, step(*inputs), strict=True))
            results.append(
                [values[each] if each in values else _data(each) for each in graph.outputs]
            )
        return [np.array(own) for own in zip(*results, strict=True)]

    def _vectorize(self, draws: Draws) -> None:
        """Run one draw to learn the shapes and all else that is fixed, then batch the rest."""
        graph = self._graph
        used = {own: single for own, single in self._singles.items() if single in graph.inputs}
        values = {single: np.asarray(draws[own][0], own.dtype) for own, single in used.items()}
        self._batches = {
            own: pt.tensor(dtype=own.dtype, shape=(None, *own.type.shape)) for own in used
        }
        replacements = {used[own]: batch for own, batch in self._batches.items()}
        varying, sizes, rows = set(values), [1], 1
        for node in graph.toposort():
            inputs = [values[each] if each in values else _data(each) for each in node.inputs]
            values.update(zip(node.outputs, _step(node)(*inputs), strict=True))
            is_random = isinstance(node.op, RNGConsumerOp)
            if is_random or (varying & {*node.inputs} and not isinstance(node.op, Shape | Shape_i)):
                varying.update(node.outputs)
                sizes.append(np.size(values[node.outputs[-1]]))
                if is_looped(node):
                    rows = max(
                        rows,
                        math.prod(np.shape(values[node.outputs[0]])[: node.op.batch_ndim(node)]),
                    )
            else:
                replacements |= {out: out.type.make_constant(values[out]) for out in node.outputs}
        outputs = graph.outputs
        if any(
            isinstance(node.op, RNGConsumerOp) for node in toposort(outputs, blockers=replacements)
        ):
            raise RandomGraphError
        batched = FunctionGraph(outputs=_vectorized(outputs, replacements), clone=False)
        MergeOptimizer().rewrite(batched)
        self._outputs = [
            (new, new.ndim - old.ndim) for new, old in zip(batched.outputs, outputs, strict=True)
        ]
        self._steps = [(node, _step(node)) for node in batched.toposort()]
        last = {each: node for node, _ in self._steps for each in node.inputs}
        self._spent = [
            {each for each in node.inputs if last[each] is node} - {*batched.outputs}
            for node, _ in self._steps
        ]
        leaves = (each for each in batched.variables if each.owner is None)
        self._fixed = {each: _data(each) for each in leaves if each not in self._batches.values()}
        looped = [node.op.core_op for node, _ in self._steps if is_looped(node)]
        is_nested = any(isinstance(op, Scan) for op in looped)
        self.overhead = math.inf if is_nested else _LOOP_WORK * rows * len(looped)
        self.work, self._widest = sum(sizes), max(sizes)

    def _run(self, draws: Draws, start: int, count: int) -> list[Array]:
        values = dict(self._fixed)
        for own, batch in self._batches.items():
            values[batch] = np.asarray(draws[own][start : start + count], own.dtype)
        for (node, step), spent in zip(self._steps, self._spent, strict=True):
            values.update(
                zip(node.outputs, step(*[values[each] for each in node.inputs]), strict=True)
            )
            for variable in spent:  # Fresh memory would cost more than the arithmetic.
                del values[variable]
        return [
            np.broadcast_to(values[output], (count, *np.shape(values[output])[leading:]))
            for output, leading in self._outputs
        ]


def constant_value(variable: Variable) -> Array:
    """Evaluate a graph that depends on random variables through their shapes at most."""
    return _data(variable) if variable.owner is None else Batched([], [variable])({}, 1)[0][0]


def _is_composite(node: Apply) -> bool:
    return isinstance(node.op, OpFromGraph) and not isinstance(node.op, RNGConsumerOp)


def _vectorized(outputs: list[Variable], replacements: dict[Variable, Variable]) -> list[Variable]:
    pending = [each for each in outputs if each.owner and each not in replacements]
    done = vectorize_graph(pending, replacements) if pending else []
    found = replacements | dict(zip(pending, done, strict=True))
    return [found.get(each, each) for each in outputs]


def _data(leaf: Variable) -> Any:
    return leaf.data if isinstance(leaf, Constant) else leaf.get_value(borrow=True)


def _step(node: Apply) -> Step:
    if isinstance(node.op, RNGConsumerOp) and isinstance(node.op, OpFromGraph):
        raise RandomGraphError
    return step_of(node)
