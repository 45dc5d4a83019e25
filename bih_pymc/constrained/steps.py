"""Step methods that keep some variables of an unconstrained model within a hypothesis."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import LogOddsTransform, LogTransform
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pymc.pytensorf import rewrite_pregrad
from pymc.step_methods.compound import BlockedStep, StepMethodState
from pymc.util import get_random_generator, get_value_vars_from_user_vars
from pytensor.graph import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from scipy.special import expit, logit

from bih_pymc.constrained.conjugate import conjugate_update
from bih_pymc.constrained.geometry import Geometry
from bih_pymc.constrained.models import passing_draws
from bih_pymc.constrained.polytope import directions, effects_of, interior
from bih_pymc.errors import ModelError, listing
from bih_pymc.graphs.batches import Batched
from bih_pymc.graphs.stamps import CONSTRAINED, OTHER_STEP, STAMP
from bih_pymc.graphs.supports import support_of
from bih_pymc.graphs.view import View, shape_of
from bih_pymc.hypotheses.expressions import Array
from bih_pymc.hypotheses.reader import read_one
from bih_pymc.kernels import truncated as kernel

type Point = dict[str, Array]
type Function = Callable[..., Array]
"""Takes the joined variables of a step, and then the values of all others."""

_MAPS: dict[type, tuple[Callable[..., Any], Callable[..., Any]]] = {
    type(None): (np.asarray, np.asarray),
    LogTransform: (np.log, np.exp),
    LogOddsTransform: (logit, expit),
}


class TruncatedStep(BlockedStep):
    """Moves the joined variables, on their own scale, within a polytope."""

    default_blocked = True
    _state_class = StepMethodState

    def __init__(
        self,
        vars: Sequence[TensorVariable] | TensorVariable,
        hypothesis: str | None = None,
        *,
        delta: float | None = None,
        define: Mapping[str, str] | None = None,
        model: pm.Model | None = None,
        blocked: bool = True,
        rng: Any = None,
        initial_point: Point | None = None,
        compile_kwargs: dict[str, Any] | None = None,
    ) -> None:
        model = pm.modelcontext(model)
        self.vars = get_value_vars_from_user_vars(vars, model)
        variables = [model.values_to_rvs[value] for value in self.vars]
        view = View.of(model, f"{hypothesis} {define}")
        read = read_one(hypothesis, view.parameters, delta, define)
        # Chains with this statistic are refused as unconstrained ones.
        self.stats_dtypes_shapes: dict[str, Any] = {
            CONSTRAINED if read.parameters else OTHER_STEP: (bool, [])
        }
        self.stats_dtypes = [dict.fromkeys(self.stats_dtypes_shapes, bool)]
        if len(read.regions) > 1:
            raise ModelError("A step cannot cross between alternatives. Use sample() for 'or'.")
        self.geometry = Geometry(view, variables, read)
        self.polytope = self.geometry.polytope
        self.rng, self.tune, self._steps = get_random_generator(rng), True, 0
        self._v, self._last = np.empty(0), dict[str, Array]()
        self._maps = [_maps(model, variable) for variable in variables]
        others = [own for own in model.free_RVs if own not in variables]
        self._others = [model.rvs_to_values[own].name for own in others]
        self._function = self._shortcut(model, variables) or self._compiled(others, compile_kwargs)
        self._check(initial_point or _some_point(view, others))

    def _shortcut(self, model: pm.Model, variables: list[TensorVariable]) -> Function | None:
        return None

    def _compiled(self, others: list[TensorVariable], settings: dict[str, Any] | None) -> Function:
        x = pt.tensor("x", shape=(self.geometry.size,))
        inputs = [x, *(self.geometry.view.model.rvs_to_values[own] for own in others)]
        options = {"on_unused_input": "ignore", "trust_input": True, **(settings or {})}
        logp, named = _conditional(self.geometry, x)
        return pm.compile(inputs, self._output(logp, named, x), **options)

    @abstractmethod
    def _output(
        self, logp: TensorVariable, named: TensorVariable, x: TensorVariable
    ) -> TensorVariable:
        """Return what the update needs to know of the model."""

    @abstractmethod
    def _check(self, point: Point) -> None:
        """Refuse a model that the update does not suit."""

    @abstractmethod
    def _update(self, v: Array, function: Callable[[Array], Array]) -> Array:
        """Return the next free coordinates. At the first step they may be infeasible."""

    def _given(self, point: Point) -> Callable[[Array], Array]:
        others = [np.asarray(point[name]) for name in self._others]
        return lambda x: self._function(x, *others)

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        """Start a chain afresh."""
        super().setup_chain(rng, tune, draws)
        self._steps = 0

    def step(self, point: Point) -> tuple[Point, list[dict[str, bool]]]:
        """Update the variables, given the others."""
        unmoved = self._steps and all(point[name] is own for name, own in self._last.items())
        v = self._update(self._v.copy() if unmoved else self._position(point), self._given(point))
        self._steps, self._v = self._steps + 1, v
        new, x = dict(point), self.polytope.lifted(v)
        for value, (forth, _), (span, shape) in zip(
            self.vars, self._maps, self.geometry.spans, strict=True
        ):
            new[value.name] = self._last[value.name] = np.asarray(forth(x[span].reshape(shape)))
        return new, [dict.fromkeys(self.stats_dtypes_shapes, True)]

    def _position(self, point: Point) -> Array:
        pairs = zip(self.vars, self._maps, strict=True)
        x = np.concatenate([back(point[value.name]) for value, (_, back) in pairs], axis=None)
        return x[self.polytope.free]


def _conditional(geometry: Geometry, x: TensorVariable) -> list[TensorVariable]:
    """Return the log density and the named parameters, in x and the other variables' values."""
    model, own = geometry.view.model, geometry.variables
    plain = {variable: variable.type() for variable in own}
    values = model.rvs_to_values | plain
    transforms = model.rvs_to_transforms | dict.fromkeys(own)
    involved = [
        v
        for v in model.basic_RVs
        if set(own) & set(ancestors([v], [w for w in model.basic_RVs if w is not v]))
    ]
    terms = transformed_conditional_logp(
        involved, rvs_to_values=values, rvs_to_transforms=transforms
    )
    named, *potentials = replace_rvs_by_values(
        [geometry.named, *model.potentials], rvs_to_values=values, rvs_to_transforms=transforms
    )
    logp = rewrite_pregrad(pt.add(0.0, *(term.sum() for term in (*terms, *potentials))))
    pieces = zip(plain.values(), geometry.split(x), strict=True)
    return graph_replace(
        [logp, named], {v: v.type.filter_variable(p) for v, p in pieces}, strict=False
    )


def _some_point(view: View, variables: Sequence[TensorVariable]) -> Point:
    """Return valid values of some variables; on their transformed scale, zero usually is."""
    model = view.model
    if all(
        own.dtype.startswith("float")
        and type(model.rvs_to_transforms[own]) in _MAPS
        and support_of(own)
        for own in variables
    ):
        return {model.rvs_to_values[own].name: np.zeros(shape_of(own)) for own in variables}
    return model.initial_point()


def _maps(model: pm.Model, variable: TensorVariable) -> tuple[Callable[..., Any], ...]:
    """Return the maps to and from the scale on which a point holds a variable."""
    transform, value = model.rvs_to_transforms[variable], model.rvs_to_values[variable]
    if type(transform) in _MAPS:
        return _MAPS[type(transform)]
    pairs = ((variable.type(), transform.forward), (value.type(), transform.backward))
    return tuple(
        partial(_once, x, Batched([x], [way(x, *variable.owner.inputs)])) for x, way in pairs
    )


def _once(variable: TensorVariable, function: Batched, value: Array) -> Array:
    return function({variable: value[None]}, 1)[0][0]


class _Gibbs(TruncatedStep):
    default_tune_steps = 50
    _kinds: ClassVar[tuple[int, ...]]
    _form: ClassVar[str]

    def _shortcut(self, model: pm.Model, variables: list[TensorVariable]) -> Function | None:
        """Take the gradient from a builder's sufficient statistics, which spares the compiler."""
        _ = self.geometry.named  # This refuses a hypothesis that names another step's variables.
        known = vars(model).get(STAMP)
        return known.gradient(model, [own.name for own in variables]) if known else None

    def _output(
        self, logp: TensorVariable, named: TensorVariable, x: TensorVariable
    ) -> TensorVariable:
        return pt.grad(logp, x)

    def _check(self, point: Point) -> None:
        # Away from the start, where a zero can hide a term of the density.
        moved = {
            name: value + np.random.default_rng(0).uniform(0.1, 0.6, np.shape(value))
            if np.asarray(value).dtype.kind == "f"
            else value
            for name, value in point.items()
        }
        update = conjugate_update(self.geometry, self._given(moved), self._kinds)
        if update is None:
            raise ModelError(
                f"Given the other variables, {listing(own.name for own in self.geometry.variables)} "
                f"must be {self._form}, and the hypothesis linear. Use TruncatedSlice otherwise."
            )
        self._conjugate = update

    def _update(self, v: Array, function: Callable[[Array], Array]) -> Array:
        if not self._steps or (self.tune and self._steps in (5, 25)):
            start = self._conjugate.prepare(function, self.rng)
            v = v if self._steps else start
        self._conjugate.run(v, function, self.rng)
        return v


class TruncatedNormalGibbs(_Gibbs):
    """Gibbs updates for variables that are jointly normal, given the others.

    The conditional is read from the model. The chain starts inside the hypothesis by itself, and
    also moves along the edges of the constraints, so it mixes when the data contradict them.

    Parameters
    ----------
    vars : list of TensorVariable
        The variables to update. They must include all that the hypothesis depends on.
    hypothesis : str, optional
        Linear inequalities and equalities.
    delta, define : optional
        As in `evaluate`.
    model, blocked, rng, initial_point, compile_kwargs : optional
        As in PyMC's own step methods.

    Examples
    --------
    >>> import bih_pymc as bih
    >>> model = bih.anova_from_stats(bih.load_dataset("did"))
    >>> quick = {"model": model, "compile_kwargs": {"mode": "FAST_COMPILE"}}
    >>> step = bih.TruncatedNormalGibbs([model["mu"]], "con < amn", **quick)
    >>> pat, con, sim, amn = step.step(model.initial_point())[0]["mu"]
    >>> bool(con < amn)
    True
    """

    name = "truncated_normal_gibbs"
    _kinds, _form = (kernel.NORMAL,), "jointly normal"


class TruncatedGammaGibbs(_Gibbs):
    """Gibbs updates for variables that are independent gamma or inverse gamma, given the others.

    It also takes one Dirichlet vector, whose elements are shares of gamma variables. The parameters
    are those of `TruncatedNormalGibbs`. Equalities may merge or fix elements, except a Dirichlet's.

    Examples
    --------
    >>> import pymc as pm
    >>> import bih_pymc as bih
    >>> with pm.Model() as model:
    ...     rate = pm.Gamma("rate", 2, 1, shape=2)
    ...     _ = pm.Poisson("events", rate, observed=[30, 2])
    ...     step = bih.TruncatedGammaGibbs([rate], "increasing(rate)", compile_kwargs={"mode": "FAST_COMPILE"})
    >>> first, second = step.step(model.initial_point())[0]["rate_log__"]
    >>> bool(first < second)
    True
    """

    name = "truncated_gamma_gibbs"
    _kinds = (kernel.GAMMA, kernel.INVERSE_GAMMA)
    _form = "independent gamma or inverse gamma, or one Dirichlet"


class TruncatedBetaGibbs(_Gibbs):
    """Gibbs updates for variables that are independent beta, given the others.

    The parameters are those of `TruncatedNormalGibbs`. Equalities may merge or fix elements.

    Examples
    --------
    >>> import pymc as pm
    >>> import bih_pymc as bih
    >>> with pm.Model() as model:
    ...     p = pm.Beta("p", 1, 1, shape=2)
    ...     _ = pm.Binomial("cured", 40, p, observed=[30, 2])
    ...     step = bih.TruncatedBetaGibbs([p], "increasing(p)", compile_kwargs={"mode": "FAST_COMPILE"})
    >>> first, second = step.step(model.initial_point())[0]["p_logodds__"]
    >>> bool(first < second)
    True
    """

    name = "truncated_beta_gibbs"
    _kinds, _form = (kernel.BETA,), "independent beta"


class TruncatedSlice(TruncatedStep):
    """Slice updates for any likelihood, under linear or nonlinear constraints.

    The parameters are those of `TruncatedNormalGibbs`. A chain stays in the connected piece of the
    hypothesis in which it starts, so use `sample` for one such as ``a*b > 1``.

    Examples
    --------
    >>> import pymc as pm
    >>> import bih_pymc as bih
    >>> with pm.Model() as model:
    ...     b = pm.StudentT("b", nu=3, shape=2)
    ...     step = bih.TruncatedSlice([b], "b[0]**2 < b[1]", compile_kwargs={"mode": "FAST_COMPILE"})
    >>> first, second = step.step(model.initial_point())[0]["b"]
    >>> bool(first**2 < second)
    True
    """

    name = "truncated_slice"
    _MOST_STEPS_OUT = 20

    def _output(
        self, logp: TensorVariable, named: TensorVariable, x: TensorVariable
    ) -> TensorVariable:
        return logp + self.geometry.log_wall(named)

    def _check(self, point: Point) -> None:
        self._starts = passing_draws(self.geometry, self.rng)[:100] if self.geometry.wall else None

    def _begin(self, v: Array, height: Callable[[Array], float]) -> Array:
        system, unit = self.polytope.system, np.eye(len(v))
        self._moves = directions(*system, v, unit)
        self._effects, self._widths = effects_of(self._moves, system[0]), np.ones(len(self._moves))
        for scale in 0.8 ** np.arange(100):
            start = interior(*system, v + scale * self.rng.uniform(-1, 1, len(v)), unit)
            start = start if self._starts is None else self.rng.choice(self._starts)
            if np.isfinite(height(start)):
                return start
        raise ModelError("No starting point inside the hypothesis has a finite log density.")

    def _update(self, v: Array, function: Callable[[Array], Array]) -> Array:
        def height(at: Array) -> float:
            return float(function(self.polytope.lifted(at)))

        v = v if self._steps else self._begin(v, height)
        (matrix, constants), current = self.polytope.system, height(v)
        for k, move in enumerate(self._moves):
            least, most = kernel.room(matrix @ v + constants, self._effects[k])
            level, width = current - self.rng.exponential(), self._widths[k]
            low = -width * self.rng.random()
            high, leftward = low + width, int(self.rng.integers(self._MOST_STEPS_OUT))
            for _ in range(leftward):
                if low <= least or not height(v + low * move) > level:
                    break
                low -= width
            for _ in range(self._MOST_STEPS_OUT - 1 - leftward):
                if high >= most or not height(v + high * move) > level:
                    break
                high += width
            low, high = max(low, least), min(high, most)
            for _ in range(100):
                step = self.rng.uniform(low, high)
                if (reached := height(v + step * move)) > level:
                    v, current = v + step * move, reached
                    if self.tune:
                        self._widths[k] = 0.9 * width + 0.1 * 4 * abs(step)
                    break
                low, high = (step, high) if step < 0 else (low, step)
        return v
