"""Run a PyTensor graph on a batch of points with NumPy.

Compiling a model's graph takes tens of seconds the first time. On a batch, NumPy is only a few
times slower than the compiled loop, and it starts at once.

1. Copy the graph with placeholders for its inputs, and inline its composite operations.
2. Run one draw, to learn every shape, and fold all that no input moves into constants.
3. Vectorise the rest over a leading axis of draws, and interpret it node by node.

Where any of that fails, or a shape depends on the draw, the graph is compiled after all (`looped.py`).
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.rewriting import inline_ofg_node
from pytensor.graph import FunctionGraph, node_rewriter, vectorize_graph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import MergeOptimizer, dfs_rewriter
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from pytensor.tensor.basic import Alloc, ARange, Nonzero, Split
from pytensor.tensor.extra_ops import Repeat, Unique
from pytensor.tensor.random.op import RNGConsumerOp
from pytensor.tensor.rewriting.shape import ShapeFeature
from pytensor.tensor.shape import Reshape, Shape, Shape_i
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from bih_pymc.errors import ModelError
from bih_pymc.graphs.looped import LoopedFunction
from bih_pymc.graphs.operations import Step, is_looped, step_of
from bih_pymc.hypotheses import Array
from bih_pymc.probability.constants import CACHED_BATCH_SIZE

type Draws = Mapping[Variable, Array]
"""Values of some variables, each with a leading axis of draws."""
type Tensors = Sequence[pt.TensorVariable]
type Variables = Collection[Variable]
type Replacements = Mapping[Variable, Variable]

_MOST_VALUES = 2 * CACHED_BATCH_SIZE
"""In the widest array of a batch. The others are smaller, so they stay in the processor's cache."""
_LOOP_WORK = 3_000
"""How many values NumPy computes in the time of one call in a Python loop."""


class RandomGraphError(ModelError):
    """The outputs depend on random variables other than the inputs."""

    def __str__(self) -> str:
        return "A part of this model is simulated, as in pm.Simulator, so it has no density to compute."


class _VaryingShapeError(Exception):
    """The shape of an array depends on the draw, as that of `x[x > 0]` does."""


@node_rewriter([OpFromGraph])
def _inline(graph: FunctionGraph, node: Apply) -> list[Variable] | None:
    return None if is_draw(node) else inline_ofg_node(node)


class _Interpreter:
    """Runs a graph step by step, and frees each value after its last use unless it is `kept`."""

    def __init__(self, graph: FunctionGraph, inputs: Variables, kept: Variables) -> None:
        self.nodes = graph.toposort()
        leaves = (v for v in graph.variables if v.owner is None and v not in inputs)
        self._constants = {leaf: _data(leaf) for leaf in leaves}
        last_use = {variable: node for node in self.nodes for variable in node.inputs}
        self._steps = [
            (node, _step(node), {v for v in node.inputs if last_use[v] is node and v not in kept})
            for node in self.nodes
        ]

    def __call__(self, inputs: dict[Variable, Array]) -> dict[Variable, Array]:
        values = self._constants | inputs
        for node, step, finished in self._steps:
            values.update(zip(node.outputs, step(*[values[v] for v in node.inputs]), strict=True))
            for variable in finished:  # Fresh memory would cost more than the arithmetic.
                del values[variable]
        return values


class Batched:
    """Some outputs as a function of draws of some variables, which may lie inside the graph."""

    def __init__(
        self, inputs: Variables, outputs: Variables, givens: Replacements | None = None
    ) -> None:
        """`givens` replaces further variables by fixed graphs, such as observed ones by their data."""
        placeholders = {variable: variable.type() for variable in inputs}
        memo = {**(givens or {}), **placeholders}
        for node in toposort(outputs, blockers=list(memo)):
            clone = node.clone_with_new_inputs([memo.get(v, v) for v in node.inputs])
            for old, new in zip(node.outputs, clone.outputs, strict=True):
                memo.setdefault(old, new)
        self._graph = FunctionGraph(outputs=[memo.get(v, v) for v in outputs], clone=False)
        while any(map(_is_composite, self._graph.apply_nodes)):
            dfs_rewriter(_inline).rewrite(self._graph)
        dfs_rewriter(local_check_parameter_to_ninf_switch).rewrite(self._graph)
        self._singles = {old: new for old, new in placeholders.items() if new in self._graph.inputs}
        self._widest, self.is_compiled = 0, False
        self.work = 0
        """The number of values computed for each draw, known after the first call."""
        self.overhead = 0.0
        """What the steps without a batched form add to each draw, in the unit of `work`."""

    def __call__(self, draws: Draws, size: int) -> list[Array]:
        """Return each output for the first `size` draws, in the shape (size, ...)."""
        return self._attempted(self._batched, draws, size)

    def few(self, draws: Draws, size: int) -> list[Array]:
        """Return each output for the first `size` draws by a loop, which is quicker for a handful."""
        return self._attempted(self._singly, draws, size)

    @np.errstate(all="ignore")
    def _attempted(
        self, interpret: Callable[[Draws, int], list[Array]], draws: Draws, size: int
    ) -> list[Array]:
        given = [np.asarray(draws[old], old.dtype) for old in self._singles]
        if not self.is_compiled:
            try:
                return interpret(draws, size)
            except (RandomGraphError, MemoryError):
                raise
            except Exception:
                # An operation may lack a Python form or a batched one, and fail in any way.
                self._compile()
        return self._looped(given, size)

    def _compile(self) -> None:
        graph = FunctionGraph(
            outputs=self._graph.outputs, features=[ShapeFeature()], copy_inputs=False
        )
        outputs = rewrite_graph(graph, include=("ShapeOpt", "canonicalize")).outputs
        if any(map(is_draw, toposort(outputs))):
            raise RandomGraphError from None
        self.is_compiled, self._looped = True, LoopedFunction(list(self._singles.values()), outputs)
        self.work = max(self.work, _LOOP_WORK)

    def _batched(self, draws: Draws, size: int) -> list[Array]:
        if not self._widest:
            self._vectorize(draws)
        count = max(_MOST_VALUES // self._widest, 8)
        parts = [self._run(draws, k, min(count, size - k)) for k in range(0, size, count)]
        return [np.concatenate(output) for output in zip(*parts, strict=True)]

    def _singly(self, draws: Draws, size: int) -> list[Array]:
        outputs = self._graph.outputs
        interpreter = _Interpreter(self._graph, self._singles.values(), kept=outputs)
        rows = [interpreter(_inputs(self._singles, draws, k)) for k in range(size)]
        return [np.array([row[output] for row in rows]) for output in outputs]

    def _vectorize(self, draws: Draws) -> None:
        """Run one draw to learn the shapes and all else that is fixed, then batch the rest."""
        graph, singles = self._graph, self._singles
        one_draw = _Interpreter(graph, singles.values(), kept=graph.variables)
        values = one_draw(_inputs(singles, draws, 0))
        self._batches = {v: pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in singles}
        replacements = {singles[variable]: batch for variable, batch in self._batches.items()}
        varying, sizes, rows = set(replacements), [1], 1
        of_draws = set[Variable]()
        for node in one_draw.nodes:
            varies = varying & {*node.inputs} and not isinstance(node.op, Shape | Shape_i)
            if varies or is_draw(node):
                if not is_draw(node) and _sets_a_shape(node, varying - of_draws):
                    raise _VaryingShapeError
                varying.update(node.outputs)
                if is_draw(node) or of_draws & {*node.inputs}:
                    of_draws.update(node.outputs)
                sizes.append(np.size(values[node.outputs[-1]]))
                if is_looped(node):
                    batch_shape = np.shape(values[node.outputs[0]])[: node.op.batch_ndim(node)]
                    rows = max(rows, math.prod(batch_shape))
            else:
                replacements |= {out: out.type.make_constant(values[out]) for out in node.outputs}
        if any(map(is_draw, toposort(graph.outputs, blockers=replacements))):
            raise RandomGraphError
        batched = FunctionGraph(outputs=_vectorized(graph.outputs, replacements), clone=False)
        MergeOptimizer().rewrite(batched)
        pairs = zip(batched.outputs, graph.outputs, strict=True)
        self._outputs = [(new, new.ndim - old.ndim) for new, old in pairs]
        self._interpreter = _Interpreter(batched, self._batches.values(), kept=batched.outputs)
        looped = [node.op.core_op for node in self._interpreter.nodes if is_looped(node)]
        is_nested = any(isinstance(op, Scan) for op in looped)
        self.overhead = math.inf if is_nested else _LOOP_WORK * rows * len(looped)
        self.work, self._widest = sum(sizes), max(sizes)

    def _run(self, draws: Draws, start: int, count: int) -> list[Array]:
        values = self._interpreter(_inputs(self._batches, draws, slice(start, start + count)))
        return [
            np.broadcast_to(values[output], (count, *np.shape(values[output])[leading:]))
            for output, leading in self._outputs
        ]


def constant_value(variable: Variable) -> Array:
    """Evaluate a graph that depends on random variables through their shapes at most."""
    return _data(variable) if variable.owner is None else Batched([], [variable])({}, 1)[0][0]


def shape_of(variable: pt.TensorVariable) -> tuple[int, ...]:
    """Return the shape of a variable without drawing it."""
    if None not in variable.type.shape:
        return tuple(variable.type.shape)
    graph = FunctionGraph(outputs=[variable], features=[ShapeFeature()])
    lengths = graph.shape_feature.shape_tuple(graph.outputs[0])
    return tuple(constant_value(pt.stack(lengths)).tolist())


@node_rewriter([OpFromGraph])
def _inline_any(graph: FunctionGraph, node: Apply) -> list[Variable]:
    return inline_ofg_node(node)


def with_draws_inlined(variable: Variable) -> Variable:
    """Return a copy of a random variable's graph in which no draw is made up of others."""
    graph = FunctionGraph(outputs=[variable], copy_inputs=False)
    while any(isinstance(node.op, OpFromGraph) for node in graph.apply_nodes):
        dfs_rewriter(_inline_any).rewrite(graph)
    return graph.outputs[0]


def is_draw(node: Apply | None) -> bool:
    """Return whether an operation draws random numbers."""
    return node is not None and isinstance(node.op, RNGConsumerOp)


def core_op(node: Apply) -> Op:
    """Return a node's operation, or the one that a `Blockwise` applies to each item of its batch."""
    return getattr(node.op, "core_op", node.op)


def _sets_a_shape(node: Apply, varying: set[Variable]) -> bool:
    """Return whether the shape of a node's result depends on the value of one of some variables."""
    op, others = core_op(node), [x for x in node.inputs[1:] if x in varying]
    if isinstance(op, Nonzero | Unique | ARange):
        return not varying.isdisjoint(node.inputs)
    if isinstance(op, AdvancedSubtensor | Subtensor):
        has_slice = any(isinstance(x, slice) and x != slice(None) for x in op.idx_list)
        return any(has_slice or getattr(x, "dtype", "bool") == "bool" for x in others)
    return bool(others) and isinstance(op, Alloc | Repeat | Reshape | Split)


def _inputs(placeholders: Replacements, draws: Draws, chosen: int | slice) -> dict[Variable, Array]:
    return {new: np.asarray(draws[old][chosen], old.dtype) for old, new in placeholders.items()}


def _is_composite(node: Apply) -> bool:
    return isinstance(node.op, OpFromGraph) and not is_draw(node)


def _vectorized(outputs: list[Variable], replacements: dict[Variable, Variable]) -> list[Variable]:
    pending = [output for output in outputs if output.owner and output not in replacements]
    done = vectorize_graph(pending, replacements) if pending else []
    batched = replacements | dict(zip(pending, done, strict=True))
    return [batched.get(output, output) for output in outputs]


def _data(leaf: Variable) -> Array:
    return leaf.data if isinstance(leaf, Constant) else leaf.get_value(borrow=True)


def _step(node: Apply) -> Step:
    if is_draw(node) and isinstance(node.op, OpFromGraph):
        raise RandomGraphError
    return step_of(node)
