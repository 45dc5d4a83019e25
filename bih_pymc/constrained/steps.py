"""What the step methods share: variables of an unconstrained model, kept within a hypothesis.

Each step takes PyMC's point back to the variables' own scale, joins them into one vector, updates
its free coordinates (`polytope.py`) given all other variables, and transforms the result again.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import LogOddsTransform, LogTransform
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pymc.step_methods.compound import BlockedStep, StepMethodState
from pymc.util import RandomGenerator, get_random_generator, get_value_vars_from_user_vars
from pytensor.graph import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from scipy.special import expit, logit

from bih_pymc.constrained.geometry import Geometry
from bih_pymc.errors import ModelError
from bih_pymc.graphs.batches import Batched, shape_of
from bih_pymc.graphs.stamps import CONSTRAINED, OTHER_STEP
from bih_pymc.graphs.supports import support_of
from bih_pymc.graphs.view import View
from bih_pymc.hypotheses import Array
from bih_pymc.hypotheses.reader import read_one

type Point = dict[str, Array]
type Function = Callable[..., Array]
"""Takes the joined variables of a step, and then the values of all others."""

_MAPS: dict[type, tuple[Callable[..., Array], Callable[..., Array]]] = {
    type(None): (np.asarray, np.asarray),
    LogTransform: (np.log, np.exp),
    LogOddsTransform: (logit, expit),
}
"""The usual transforms and their inverses in NumPy, which spares each step a pass through a graph."""


class TruncatedStep(BlockedStep):
    """Moves the joined variables, on their own scale, within a polytope."""

    default_blocked = True
    _state_class = StepMethodState
    _takes_gradient = False
    """Whether `_update` is given the gradient of the log density, and not the log density."""

    def __init__(
        self,
        vars: Sequence[TensorVariable] | TensorVariable,
        hypothesis: str | None = None,
        *,
        delta: float | None = None,
        define: Mapping[str, str] | None = None,
        model: pm.Model | None = None,
        blocked: bool = True,
        rng: RandomGenerator = None,
        initial_point: Point | None = None,
        compile_kwargs: dict[str, Any] | None = None,
    ) -> None:
        model = pm.modelcontext(model)
        self.vars = get_value_vars_from_user_vars(vars, model)
        variables = [model.values_to_rvs[value] for value in self.vars]
        view = View.of(model)
        read = read_one(hypothesis, view.parameters, delta, define)
        # Chains with this statistic are refused as unconstrained ones.
        mark = CONSTRAINED if read.parameters else OTHER_STEP
        self.stats_dtypes_shapes: dict[str, tuple[type, list[int]]] = {mark: (bool, [])}
        self.stats_dtypes = [{mark: bool}]
        if len(read.regions) > 1:
            raise ModelError("A step cannot cross between alternatives. Use sample() for 'or'.")
        self.geometry = Geometry(view, variables, read)
        self.polytope = self.geometry.polytope
        self.rng, self.tune, self._steps = get_random_generator(rng), True, 0
        self._v, self._last = np.empty(0), dict[str, Array]()
        self._maps = [_maps(model, variable) for variable in variables]
        others = [variable for variable in model.free_RVs if variable not in variables]
        self._others = [model.rvs_to_values[variable].name for variable in others]
        self._function = self._shortcut(model, variables) or self._compiled(others, compile_kwargs)
        self._check(initial_point or _some_point(view, others))

    def _shortcut(self, model: pm.Model, variables: list[TensorVariable]) -> Function | None:
        """Return the update's function if it is known without compiling the model."""
        return None

    def _compiled(self, others: list[TensorVariable], settings: dict[str, Any] | None) -> Function:
        x = pt.tensor("x", shape=(self.geometry.size,))
        inputs = [x, *(self.geometry.view.model.rvs_to_values[v] for v in others)]
        options = {"on_unused_input": "ignore", "trust_input": True, **(settings or {})}
        logp = _conditional_logp(self.geometry, x)
        return pm.compile(inputs, pt.grad(logp, x) if self._takes_gradient else logp, **options)

    @abstractmethod
    def _check(self, point: Point) -> None:
        """Refuse a model that the update does not suit."""

    @abstractmethod
    def _update(self, v: Array, function: Callable[[Array], Array]) -> Array:
        """Return the next free coordinates. At the first step they may be infeasible."""

    def _given(self, point: Point) -> Callable[[Array], Array]:
        others = [np.asarray(point[name]) for name in self._others]
        return lambda x: self._function(x, *others)

    def setup_chain(self, rng: RandomGenerator, tune: int, draws: int) -> None:
        """Start a chain afresh."""
        super().setup_chain(rng, tune, draws)
        # Beside other steps, nothing else turns tuning on again for the next chain.
        self.tune, self._steps = tune > 0, 0

    def step(self, point: Point) -> tuple[Point, list[dict[str, bool]]]:
        """Update the variables, given the others."""
        unmoved = self._steps and all(point[name] is last for name, last in self._last.items())
        v = self._update(self._v.copy() if unmoved else self._position(point), self._given(point))
        self._steps, self._v = self._steps + 1, v
        new, pieces = dict(point), self.geometry.split(self.polytope.lifted(v))
        for value, (forward, _), piece in zip(self.vars, self._maps, pieces, strict=True):
            new[value.name] = self._last[value.name] = np.asarray(forward(piece))
        return new, [dict.fromkeys(self.stats_dtypes_shapes, True)]

    def _position(self, point: Point) -> Array:
        pairs = zip(self.vars, self._maps, strict=True)
        x = np.concatenate([back(point[value.name]) for value, (_, back) in pairs], axis=None)
        return x[self.polytope.free]


def _conditional_logp(geometry: Geometry, x: TensorVariable) -> TensorVariable:
    """Return the log density within the hard boundary, in x and the other variables' values."""
    model, variables = geometry.view.model, geometry.variables
    plain = {variable: variable.type() for variable in variables}
    mappings = {
        "rvs_to_values": model.rvs_to_values | plain,
        "rvs_to_transforms": model.rvs_to_transforms | dict.fromkeys(variables),
    }
    drawn = set(model.basic_RVs)
    involved = [v for v in model.basic_RVs if plain.keys() & set(ancestors([v], drawn - {v}))]
    terms = transformed_conditional_logp(involved, **mappings)
    named, *potentials = replace_rvs_by_values([geometry.named, *model.potentials], **mappings)
    logp = pt.add(geometry.log_indicator(named), *(term.sum() for term in (*terms, *potentials)))
    pieces = zip(plain.values(), geometry.split(x), strict=True)
    replacements = {v: v.type.filter_variable(piece) for v, piece in pieces}
    return graph_replace(logp, replacements, strict=False)


def _some_point(view: View, variables: Sequence[TensorVariable]) -> Point:
    """Return valid values of some variables; on their transformed scale, zero usually is."""
    model = view.model
    # A discrete variable has no `support_of`.
    if all(type(model.rvs_to_transforms[v]) in _MAPS and support_of(v) for v in variables):
        return {model.rvs_to_values[v].name: np.zeros(shape_of(v)) for v in variables}
    return model.initial_point()


def _maps(model: pm.Model, variable: TensorVariable) -> tuple[Callable[..., Array], ...]:
    """Return the maps to and from the scale on which a point holds a variable."""
    transform, value = model.rvs_to_transforms[variable], model.rvs_to_values[variable]
    if type(transform) in _MAPS:
        return _MAPS[type(transform)]
    x, z, inputs = variable.type(), value.type(), variable.owner.inputs
    forward = partial(_once, x, Batched([x], [transform.forward(x, *inputs)]))
    return forward, partial(_once, z, Batched([z], [transform.backward(z, *inputs)]))


def _once(variable: TensorVariable, function: Batched, value: Array) -> Array:
    return function({variable: value[None]}, 1)[0][0]
