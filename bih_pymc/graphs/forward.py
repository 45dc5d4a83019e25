"""Draws from a model's prior by ancestral sampling, a whole batch at a time.

Each variable takes the quickest way that is safe for it: NumPy's generator on a batch of its
parameters; PyMC's own graph, resized; the same for each of its parts; or else a loop over single draws.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.distribution import PartialObservedRV
from pymc.distributions.multivariate import CARRV, ICARRV
from pymc.distributions.shape_utils import change_dist_size, rv_size_is_none
from pytensor.graph import graph_replace
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import CategoricalRV
from pytensor.tensor.random.op import RandomVariable
from scipy import sparse

from bih_pymc.errors import ModelError
from bih_pymc.graphs.batches import (
    Batched,
    Draws,
    Replacements,
    constant_value,
    is_draw,
    shape_of,
    with_draws_inlined,
)
from bih_pymc.graphs.internals import lacks_generator
from bih_pymc.graphs.view import View
from bih_pymc.hypotheses import Array

type Drawer = Callable[[np.random.Generator, Draws, int], Array]

_LOOP_COST = 500
"""What one draw in a Python loop costs, in numbers drawn at once."""


def require_whole(variable: TensorVariable) -> None:
    """Refuse the missing part of a joint variable, which has no density or draws of its own."""
    if isinstance(variable.owner.op, PartialObservedRV):
        raise ModelError(
            f"{variable.name!r} is imputed jointly with observed values, so it has no prior of "
            "its own. Give each pattern of missing values its own observed variable."
        )


def improper_error(variable: TensorVariable) -> ModelError:
    return ModelError(
        f"The prior of {variable.name!r} is improper or cannot be drawn from, so a "
        "hypothesis has no prior mass to compare with. Give it a proper prior, such as "
        "a wide pm.Normal, or give its custom distribution a random= function."
    )


def has_no_draws(variable: TensorVariable) -> bool:
    """Return whether a variable has a density but no generator, as `pm.ICAR` and `pm.Flat` have."""
    op = variable.owner.op
    if isinstance(op, CustomDistRV):
        return lacks_generator(op)
    return isinstance(op, FlatRV | HalfFlatRV | ICARRV)


def _categories(rng: np.random.Generator, p: Array, size: tuple[int, ...]) -> Array:
    """Draw categories all at once; PyTensor would loop over them in Python."""
    return np.asarray((p[..., :-1].cumsum(axis=-1) < rng.random((*size, 1))).sum(axis=-1))


def _generator(op: RandomVariable) -> Callable[..., Array]:
    return _categories if isinstance(op, CategoricalRV) else op.rng_fn


class Forward:
    """Draws some free variables, each given its parents' draws."""

    def __init__(self, view: View, variables: Sequence[TensorVariable]) -> None:
        self.view, self.variables = view, variables
        self.shapes = {variable: shape_of(variable) for variable in variables}
        self.cost = float(sum(np.prod(shape) for shape in self.shapes.values()))
        self._dist_params: dict[TensorVariable, Batched] = {}
        self._drawers: dict[TensorVariable, Drawer] = {}

    def dist_params(self, variable: TensorVariable, draws: Draws, size: int) -> list[Array]:
        """Return the parameters of a variable's distribution, for each draw of its parents."""
        node = variable.owner
        if variable not in self._dist_params:
            self._dist_params[variable] = self.view.batched(node.op.dist_params(node))
        return self._dist_params[variable](draws, size if self.parents(variable) else 1)

    def parents(self, variable: TensorVariable) -> list[TensorVariable]:
        """Return the free variables on which a variable's prior depends."""
        return self.view.sources(variable.owner.inputs)

    def draw(self, rng: np.random.Generator, size: int, fixed: Draws | None = None) -> Draws:
        """Draw all the variables, each in the shape (size, ...), but for those that are held `fixed`."""
        draws = dict(fixed or {})
        for variable in (v for v in self.variables if v not in draws):
            try:
                if variable not in self._drawers:
                    self._drawers[variable] = self._drawer(variable, draws)
                with np.errstate(all="ignore"):  # The callers refuse draws that overflow.
                    draws[variable] = self._drawn(variable, rng, draws, size)
            except NotImplementedError:
                raise improper_error(variable) from None
        return draws

    def _drawn(
        self, variable: TensorVariable, rng: np.random.Generator, draws: Draws, size: int
    ) -> Array:
        with suppress(ValueError):
            return self._drawers[variable](rng, draws, size)
        self._drawers[variable] = self._loop(variable)  # Not all of PyMC's draws take a batch.
        try:
            return self._drawers[variable](rng, draws, size)
        except ValueError as error:
            raise ModelError(
                f"The prior of {variable.name!r} cannot be drawn from. Can its parents give it "
                "impossible parameters, such as a lower bound above the upper?"
            ) from error

    def _drawer(self, variable: TensorVariable, draws: Draws) -> Drawer:
        require_whole(variable)
        op, shape = variable.owner.op, self.shapes[variable]
        batch = shape[: len(shape) - (op.ndim_supp or 0)]
        try:
            if isinstance(op, CARRV):
                return self._autoregressive(variable)
            if isinstance(op, RandomVariable):
                self.dist_params(variable, draws, 1)
                if isinstance(op, CustomDistRV):
                    return self._singly(variable, batch)
                sample = _generator(op)
                return lambda rng, draws, size: sample(
                    rng, *self.dist_params(variable, draws, size), (size, *batch)
                )
            # Resized, all draws would share their parents' values, and a user's graph might take
            # the axis of the draws for one of its own.
            parts = toposort([variable], blockers=self.view.model.observed_RVs)
            is_custom = any(isinstance(node.op, CustomSymbolicDistRV) for node in parts)
            if not (is_custom or self.parents(variable)):
                given = self._given(variable, {})
                return lambda rng, _, size: pm.draw(
                    change_dist_size(given, (size, *batch)), random_seed=rng, mode="FAST_COMPILE"
                )
            drawer = self._by_parts(variable)
            drawer(np.random.default_rng(0), draws, 1)
        except (ModelError, NotImplementedError, ValueError):
            return self._loop(variable)
        return drawer

    def _by_parts(self, variable: TensorVariable) -> Drawer:
        """Draw each plain random variable within a compound one, such as the steps of a random walk."""
        parents = {
            v: pt.tensor(dtype=v.dtype, shape=self.shapes[v]) for v in self.parents(variable)
        }
        inputs = {v: v.type.filter_variable(stand_in) for v, stand_in in parents.items()}
        output, known = with_draws_inlined(self._given(variable, inputs)), list(parents.values())
        parts = []
        for node in filter(is_draw, toposort([output])):
            if not isinstance(node.op, RandomVariable) or isinstance(node.op, CustomDistRV | CARRV):
                raise NotImplementedError
            own = node.default_output()
            parts.append(
                (own, _generator(node.op), Batched(known, node.op.dist_params(node)), shape_of(own))
            )
            known = [*known, own]
        whole = Batched(known, [output])

        def draw(rng: np.random.Generator, draws: Draws, size: int) -> Array:
            values = {stand_in: draws[v] for v, stand_in in parents.items()}
            for own, generate, dist_params, shape in parts:
                batch = shape[: len(shape) - own.owner.op.ndim_supp]
                values[own] = generate(rng, *dist_params(values, size), (size, *batch))
            return whole(values, size)[0]

        return draw

    def _autoregressive(self, variable: TensorVariable) -> Drawer:
        """Draw a `pm.CAR` along the eigenvectors of its graph.

        PyMC's own generator factors a sparse matrix for each draw, and its draws do not follow its density.
        """
        mu, adjacency, alpha, tau, *_ = variable.owner.op.dist_params(variable.owner)
        weights: Any = constant_value(adjacency)
        weights = (
            weights.toarray() if sparse.issparse(weights) else weights.reshape(weights.shape[-2:])
        )
        roots = np.sqrt(weights.sum(axis=0))
        eigenvalues, axes = np.linalg.eigh(weights / np.outer(roots, roots))
        parameters = self.view.batched([mu, pt.shape_padright(alpha), pt.shape_padright(tau)])

        def draw(rng: np.random.Generator, draws: Draws, size: int) -> Array:
            means, alphas, taus = parameters(draws, size)
            z = rng.standard_normal((size, *self.shapes[variable])) / np.sqrt(
                taus * (1 - alphas * eigenvalues)
            )
            return np.asarray(means + z @ axes.T / roots)

        return draw

    def _given(self, variable: TensorVariable, inputs: Replacements) -> TensorVariable:
        """Return a variable with its parents replaced, the observed ones by their values."""
        model = self.view.model
        seen = {v: v.type.filter_variable(model.rvs_to_values[v]) for v in model.observed_RVs}
        return graph_replace(variable, {**inputs, **seen}, strict=False)

    def _singly(self, variable: TensorVariable, batch: tuple[int, ...]) -> Drawer:
        """Call a user's own function once for each draw, since it may not handle a batch."""
        op = variable.owner.op
        wanted = None if rv_size_is_none(op.size_param(variable.owner)) else batch
        self.cost += _LOOP_COST

        def draw(rng: np.random.Generator, draws: Draws, size: int) -> Array:
            dist_params = self.dist_params(variable, draws, size)
            rows = ([x[k % len(x)] for x in dist_params] for k in range(size))
            return np.array([op.rng_fn(rng, *row, wanted) for row in rows])

        return draw

    def _loop(self, variable: TensorVariable) -> Drawer:
        """Draw one at a time, with the variable's own graph."""
        inputs = {parent: parent.type() for parent in self.parents(variable)}
        output = self._given(variable, inputs)
        self.cost += _LOOP_COST

        def draw(rng: np.random.Generator, draws: Draws, size: int) -> Array:
            seed = int(rng.integers(2**62))
            one = pm.compile([*inputs.values()], output, seed, on_unused_input="ignore")
            return np.array([one(*(draws[parent][k] for parent in inputs)) for k in range(size)])

        return draw
