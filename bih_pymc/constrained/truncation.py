"""The joint distribution of some variables, cut down to a hypothesis, as one PyMC variable.

Its log density is the sum of theirs within the constraints, and its transform is a `Chart`. It is
drawn forwards by the first way that works:

1. A short round of rejection sampling.
2. For an order on independent copies, sorting.
3. For a normal, gamma or beta prior, a Gibbs chain that is long enough to forget its start.
4. A long round of rejection sampling.
"""

import warnings
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import graph_replace
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors, truncated_graph_inputs
from pytensor.tensor import TensorType, TensorVariable
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from bih_pymc.constrained.conjugate import Conditional, Gradient, NormalUpdate, conjugate_update
from bih_pymc.constrained.geometry import Geometry
from bih_pymc.constrained.polytope import interior
from bih_pymc.constrained.transforms import chart_of, over_batch
from bih_pymc.errors import ModelError, listing
from bih_pymc.graphs.batches import Batched, Draws, Tensors, is_draw
from bih_pymc.graphs.internals import register_distribution
from bih_pymc.graphs.recognition import is_independent_copies
from bih_pymc.graphs.stamps import CONSTRAINED
from bih_pymc.hypotheses import Array
from bih_pymc.probability.kernels import truncated as kernel

MASS_PRECISION = 0.002
"""The standard error of a simulated `log_mass`. It is a fifth of what an exact Bayes factor may have."""
_FIRST_TRIES = (32, 512)
"""The batches of the short round. They reach a mass of about 1/500, at the cost of one Gibbs chain."""
_LAST_TRIES = (2**14,) * 100
"""Those of the long round, which reach a mass of about one in a million."""
_KINDS = (kernel.NORMAL, kernel.GAMMA, kernel.INVERSE_GAMMA, kernel.BETA)


def is_random(variable: TensorVariable) -> bool:
    """Return whether a tensor depends on a random variable."""
    return any(is_draw(ancestor.owner) for ancestor in ancestors([variable]))


class Truncation:
    """The distribution of a polytope's free coordinates, given what its variables depend on."""

    def __init__(self, geometry: Geometry, start: Array, log_mass: float = 0.0) -> None:
        self.geometry, self.polytope, variables = geometry, geometry.polytope, geometry.variables
        self.start, self.log_mass = start, log_mass
        self.is_whole = len(variables) == 1 and len(start) == geometry.size
        """Whether the free coordinates are all elements of one variable."""
        self.shape = geometry.shapes[0] if self.is_whole else start.shape
        self._update: Conditional | None = None
        self.chart = chart_of(self.polytope, self.shape, start)
        self.inputs = self.inputs_of(geometry)
        self._stand_ins = [tensor.type() for tensor in self.inputs]
        self._x = pt.tensor(shape=(geometry.size,))
        parts = geometry.split(self._x)
        pieces = [v.type.filter_variable(x) for v, x in zip(variables, parts, strict=True)]
        known = dict(zip([*self.inputs, *variables], [*self._stand_ins, *pieces], strict=True))
        self._logp = geometry.log_indicator(graph_replace(geometry.named, known, strict=False))
        for variable, piece in zip(variables, pieces, strict=True):
            others = {old: new for old, new in known.items() if old is not variable}
            self._logp += pm.logp(graph_replace(variable, others, strict=False), piece).sum()

    @staticmethod
    def inputs_of(geometry: Geometry) -> list[TensorVariable]:
        """Return the largest parts of the variables' settings that do not depend on each other."""
        variables, named = geometry.variables, geometry.view.model.basic_RVs
        settings = [x for v in variables for x in v.owner.inputs if isinstance(x.type, TensorType)]
        # A mixture's components, and their like, are part of the distribution. Only their settings
        # are inputs.
        composite = [v.owner for v in variables if not isinstance(v.owner.op, RandomVariable)]
        above = (x for node in composite for x in ancestors(node.inputs, blockers=named))
        parts = [x.owner for x in above if is_draw(x.owner) and x not in named]
        seeds = [x for node in parts for x in node.inputs if isinstance(x.type, RandomType)]
        inputs = truncated_graph_inputs([*settings, geometry.named], [*variables, *seeds])
        tensors = (x for x in inputs if isinstance(x.type, TensorType))
        return [x for x in tensors if x not in variables and not isinstance(x, Constant)]

    def variable(self, inputs: Sequence[TensorVariable]) -> TensorVariable:
        """Return a random variable with this distribution."""
        axes = [[f"a{k}_{j}" for j in range(x.ndim)] for k, x in enumerate(inputs)]
        core = [f"d{j}" for j in range(len(self.shape))]
        *ins, out = (f"({','.join(names)})" for names in (*axes, core))
        # The draws are made in Python on purpose, so PyTensor's warning asks nothing of the user.
        warnings.filterwarnings("ignore", "Numba will use object mode to run ConstrainedRV")
        op = ConstrainedRV(truncation=self, signature=f"{','.join(ins)}->{out}")
        return op(*inputs, rng=pt.random.shared_rng(seed=None), return_next_rng=True)[1]

    def lifted(self, value: TensorVariable) -> TensorVariable:
        """Return the joined variables, given the free coordinates."""
        v, polytope = value.ravel(), self.polytope
        are_all_free = len(self.start) == self.geometry.size
        return v if are_all_free else polytope.origin + pt.dot(polytope.basis, v)

    def logp(self, value: TensorVariable, inputs: Sequence[TensorVariable]) -> TensorVariable:
        """Return the log density of one value."""
        known = dict(zip([self._x, *self._stand_ins], [self.lifted(value), *inputs], strict=True))
        known = {old: old.type.filter_variable(new) for old, new in known.items()}
        logp = graph_replace(self._logp, known, strict=False)
        matrix, constants = self.polytope.system
        # The transform keeps to the inside, but a slack that it leaves tiny can round to below 0.
        rounding = 1e-12 * pt.dot(np.abs(matrix), pt.abs(value.ravel()))
        inside = pt.all(pt.dot(matrix, value.ravel()) + constants >= -rounding)
        return pt.switch(inside, logp - self.log_mass - self.polytope.log_volume, -np.inf)

    @property
    def is_sortable(self) -> bool:
        """Whether this is an order on independent copies, whose mass no setting can change."""
        geometry = self.geometry
        variable, *others = geometry.variables
        named = list(geometry.view.parameters.locate(geometry.hypothesis.parameters))
        alone = not others and named == [variable.name]
        return alone and geometry.hypothesis.is_order and is_independent_copies(variable)

    def draw(self, rng: np.random.Generator, inputs: Sequence[Array]) -> Array:
        """Draw once: by rejection if that is quick, else by sorting or by a long Gibbs chain."""
        names = listing(v.name for v in self.geometry.variables)
        if any(map(is_random, self.inputs)) and not self.is_sortable:
            raise ModelError(
                f"The constraint on {names} also changes the prior of their parents, so it cannot "
                "be drawn forwards. Run pm.sample on the model without its observed variables."
            )
        given = {v: np.asarray(x)[None] for v, x in zip(self.inputs, inputs, strict=True)}
        for tries in _FIRST_TRIES:
            if len(accepted := self._accepted(rng, given, tries)):
                return accepted[0]
        if self.is_sortable:
            normals = self._settled(NormalUpdate(self.geometry), lambda x: -x, rng)
            return np.sort(self._proposals(rng, given, 1)[0])[normals.argsort().argsort()]

        def gradient(x: Array) -> Array:
            point = dict(zip([self._x, *self._stand_ins], [x, *inputs], strict=True))
            return self._gradient({v: np.asarray(x)[None] for v, x in point.items()}, 1)[0][0]

        self._update = self._update or conjugate_update(self.geometry, gradient, _KINDS)
        if self._update:
            return self._settled(self._update, gradient, rng)
        for tries in _LAST_TRIES:
            if len(accepted := self._accepted(rng, given, tries)):
                return accepted[0]
        raise ModelError(
            f"The prior of {names} cannot be drawn forwards under this constraint. Run pm.sample "
            "on the model without its observed variables."
        )

    @cached_property
    def _gradient(self) -> Batched:
        return Batched([self._x, *self._stand_ins], [pt.grad(self._logp, self._x)])

    @staticmethod
    def _settled(update: Conditional, gradient: Gradient, rng: np.random.Generator) -> Array:
        v = update.prepare(gradient, rng)
        update.run(v, gradient, rng, 60 + 10 * len(v))
        return v

    @cached_property
    def _settings(self) -> dict[TensorVariable, Batched]:
        variables = self.geometry.variables
        known = [*self.inputs, *variables]
        return {v: Batched(known, v.owner.op.dist_params(v.owner)) for v in variables}

    def _proposals(self, rng: np.random.Generator, given: Draws, size: int) -> Array:
        draws = {tensor: np.broadcast_to(x, (size, *x.shape[1:])) for tensor, x in given.items()}
        for variable, shape in zip(self.geometry.variables, self.geometry.shapes, strict=True):
            op, settings = variable.owner.op, self._settings[variable](draws, size)
            draws[variable] = op.rng_fn(rng, *settings, (size, *shape[: len(shape) - op.ndim_supp]))
        return self.geometry.joined(draws)

    def _accepted(self, rng: np.random.Generator, given: Draws, size: int) -> Array:
        plain = all(isinstance(v.owner.op, RandomVariable) for v in self.geometry.variables)
        if self.geometry.hypothesis.has_equality or not plain:
            return np.empty((0, len(self.start)))
        x = self._proposals(rng, given, size)
        v = x[:, self.polytope.free]
        return v[self.polytope.holds(v) & self.geometry.passes(x)]


def start_near(geometry: Geometry, centre: Array) -> Array:
    """Return free coordinates inside the polytope, near some values of the variables."""
    polytope = geometry.polytope
    if not len(polytope.free):
        raise ModelError("The hypothesis fixes a whole variable, which leaves nothing to sample.")
    return interior(*polytope.system, centre[polytope.free], np.eye(len(polytope.free)))


class ConstrainedRV(RandomVariable):
    """The operator of a constrained variable."""

    __props__ = (*RandomVariable.__props__, "truncation")
    name, dtype = "constrained", "float64"
    _print_name = ("Constrained", r"\operatorname{Constrained}")

    def __init__(self, truncation: Truncation, **settings: Any) -> None:
        super().__init__(**settings)
        self.truncation = truncation
        setattr(self, CONSTRAINED, True)

    def _supp_shape_from_params(
        self, dist_params: Tensors, param_shapes: Sequence[Tensors] | None = None
    ) -> tuple[int, ...]:
        return self.truncation.shape

    def rng_fn(self, rng: np.random.Generator, *arguments: Any) -> Array:
        *inputs, size = arguments
        cores = [x.shape[x.ndim - n :] for x, n in zip(inputs, self.ndims_params, strict=True)]
        batch = tuple(size or ())
        spread = [np.broadcast_to(x, batch + core) for x, core in zip(inputs, cores, strict=True)]
        draws = [self.truncation.draw(rng, [x[k] for x in spread]) for k in np.ndindex(batch)]
        return np.reshape(draws, batch + self.truncation.shape)


def _logp(op: ConstrainedRV, values: Tensors, *inputs: Variable, **_: Any) -> TensorVariable:
    logp = partial(op.truncation.logp, inputs=inputs[2:])
    return over_batch(logp, values[0], op.truncation.shape)


def _start(op: ConstrainedRV, *_: Variable) -> TensorVariable:
    return pt.as_tensor(op.truncation.start.reshape(op.truncation.shape))


register_distribution(ConstrainedRV, _logp, _start, lambda op, variable: op.truncation.chart)
