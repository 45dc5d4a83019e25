"""A model's log density on unconstrained points, as a target for staged sampling."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.mixture import MixtureRV
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile.builders import OpFromGraph
from pytensor.gradient import NullTypeGradError
from pytensor.graph import graph_replace
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor import TensorVariable
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.sharedvar import TensorSharedVariable

from bih_pymc.errors import ModelError
from bih_pymc.graphs.batches import Batched, Draws
from bih_pymc.graphs.centring import Centring, by_rows, centring, is_centred, is_covariance_factor
from bih_pymc.graphs.forward import Forward
from bih_pymc.graphs.layout import effects_among, may_have_modes, mirrored_among, scales_among
from bih_pymc.graphs.supports import is_angle
from bih_pymc.graphs.view import View
from bih_pymc.hypotheses.expressions import Array
from bih_pymc.probability.sampling.integrator import Integrator
from bih_pymc.probability.sampling.survey import Structure
from bih_pymc.probability.smc.jumps import Jumps

type Source = Callable[[np.random.Generator, int], Draws]

_WORTH_COMPILING = 1_500
"""Values computed for each point."""
_COMPILING = 1.5e9
"""How many values NumPy computes in the time that compiling takes."""
_EXPECTED_POINTS = 10_000
_NANOSECONDS_PER_VALUE = 5.0
_COMPILED_GAIN = 4.0
_CENTRING_DRAWS, _PRIOR_DRAWS = 1000, 4000


def to_sampler_scale(view: View, variables: Sequence[TensorVariable]) -> Batched:
    """Return the map from draws of some free variables to their values as a sampler holds them."""
    return view.batched([_on_sampler_scale(view, own) for own in variables])


def _on_sampler_scale(view: View, variable: TensorVariable) -> TensorVariable:
    transform = view.model.rvs_to_transforms[variable]
    return transform.forward(variable, *variable.owner.inputs) if transform else variable


def _centrings(
    view: View, variables: Sequence[TensorVariable], source: Source
) -> dict[TensorVariable, Centring]:
    factors = {each: by_rows(each) for each in variables if is_covariance_factor(view, each)}
    if not (centred := [own for own in variables if is_centred(view, own)]):
        return factors
    draws = source(np.random.default_rng(0), _CENTRING_DRAWS)
    pairs = zip(centred, to_sampler_scale(view, centred)(draws, _CENTRING_DRAWS), strict=True)
    found = factors | {own: centring(view, own, draws, values) for own, values in pairs}
    return {each: found[each] for each in variables if each in found}


def _mean_angles(view: View, variables: Sequence[TensorVariable], source: Source) -> Draws:
    angles = [each for each in variables if is_angle(view.model, each)]
    draws = source(np.random.default_rng(0), _CENTRING_DRAWS) if angles else {}
    return {each: np.angle(np.exp(1j * draws[each]).mean(axis=0)) for each in angles}


def _jumps(view: View, variables: Sequence[TensorVariable], ends: Sequence[int]) -> Jumps | None:
    """Propose from its prior each variable that is a mixture, whose components may be modes."""
    places = [k for k, own in enumerate(variables) if isinstance(own.owner.op, MixtureRV)]
    if not (mixtures := [variables[k] for k in places]):
        return None
    try:
        draws = Forward(view, view.sources(mixtures)).draw(np.random.default_rng(0), _PRIOR_DRAWS)
    except ModelError:  # An improper prior has no draws, and gives no Bayes factor.
        return None
    held = to_sampler_scale(view, mixtures)(draws, _PRIOR_DRAWS)
    return Jumps(np.concatenate([np.arange(ends[k], ends[k + 1]) for k in places]), _flat(held))


def _flat(parts: list[Array]) -> Array:
    # A draw that was rounded onto its bound lies infinitely far out.
    return np.nan_to_num(np.hstack([x.reshape(len(x), -1) for x in parts]), posinf=36, neginf=-700)


class _Function:
    """Maps rows of vectors to rows of outputs: with NumPy, until compiling would have paid."""

    def __init__(self, first: dict[TensorVariable, Array], outputs: list[TensorVariable]) -> None:
        self._inputs = list(first)
        self._outputs, self._points = outputs, _EXPECTED_POINTS
        self._plain = Batched(list(first), outputs)
        self.shapes = [own.shape[1:] for own in self._plain(first, 1)]
        self._compiles = (cost := self._plain.work + self._plain.overhead) > _WORTH_COMPILING
        self._most_points = _COMPILING / cost if self._compiles else np.inf
        self.work = (
            self._plain.work * _NANOSECONDS_PER_VALUE / (_COMPILED_GAIN if self._compiles else 1)
        )

    def __call__(self, *rows: Array) -> list[Array]:
        self._points += len(rows[0])
        if self._points > self._most_points:
            return self._compiled(*rows)
        return self._plain(dict(zip(self._inputs, rows, strict=True)), len(rows[0]))

    @cached_property
    def _compiled(self) -> Callable[..., list[Array]]:
        outputs = [
            pt.specify_shape(own, shape)
            for own, shape in zip(self._outputs, self.shapes, strict=True)
        ]
        core = OpFromGraph(self._inputs, outputs, on_unused_input="ignore")
        ins = ",".join(f"(i{k})" for k in range(len(self._inputs)))
        outs = ",".join(f"(o{k})" if shape else "()" for k, shape in enumerate(self.shapes))
        rows = [pt.tensor(shape=(None, *own.type.shape)) for own in self._inputs]
        return pm.compile(
            rows, Blockwise(core, signature=f"{ins}->{outs}")(*rows, return_list=True)
        )


class Density:
    """The sum of some terms of a model, as a function of some of its free variables."""

    def __init__(
        self,
        view: View,
        variables: Sequence[TensorVariable],
        terms: Sequence[TensorVariable],
        source: Source,
        positions: Sequence[int],
        watched: TensorVariable | None = None,
    ) -> None:
        """`watched`, a vector in the model's value variables, replaces the named parameters."""
        self.variables, self.positions, self._source = variables, positions, source
        model = view.model
        # Tempering starts from the prior's draws, which say nothing of the likelihood.
        centrings = _centrings(view, variables, source) if watched is None else {}
        held = {own: _on_sampler_scale(view, own) for own in variables}
        held |= {own: (held[own] - its.centre) / its.spread for own, its in centrings.items()}
        angles = _mean_angles(view, variables, source) if watched is None else {}
        held |= {v: mean + (v - mean + np.pi) % (2 * np.pi) - np.pi for v, mean in angles.items()}
        self._forward = view.batched(list(held.values()))
        sample = self._forward(source(np.random.default_rng(0), 1), 1)
        ends = np.cumsum([0, *(own.size for own in sample)])
        self.jumps = _jumps(view, variables, ends.tolist())
        self._view, self._terms, self._ends = view, terms, ends
        self._point = pt.tensor("point", shape=(int(ends[-1]),))
        pieces = {
            value: value.type.filter_variable(
                self._point[a:b].reshape(own.shape[1:]).astype(value.dtype)
            )
            for v, own, a, b in zip(variables, sample, ends, ends[1:], strict=False)
            for value in [model.rvs_to_values[v]]
        }
        log_jacobian = pt.zeros(())
        for variable, its in centrings.items():  # Parents come first.
            value = model.rvs_to_values[variable]
            moves = model.replace_rvs_by_values([its.centre, its.spread])
            centre, spread = graph_replace(moves, pieces, strict=False)
            pieces[value] = value.type.filter_variable(
                (centre + spread * pieces[value]).astype(value.dtype)
            )
            log_jacobian += pt.log(pt.broadcast_to(spread, pieces[value].shape)).sum()
        # An angle's density repeats itself, and one turn is all of it.
        for variable, mean in angles.items():
            is_within = pt.abs(pieces[model.rvs_to_values[variable]] - mean) <= np.pi
            log_jacobian += pt.switch(is_within, 0.0, -np.inf).sum()
        named, *own = model.replace_rvs_by_values([view.vector(positions), *variables])
        outputs = [
            rewrite_pregrad(model.logp(terms)),
            named if watched is None else rewrite_pregrad(watched),
            *own,
        ]
        outputs = graph_replace(outputs, pieces, strict=False)
        outputs[0] += log_jacobian
        shared = (each for each in graph_inputs(outputs) if isinstance(each, TensorSharedVariable))
        data = {each: each.type.make_constant(each.get_value()) for each in shared}
        logp, named, *own = graph_replace(outputs, data, strict=False)
        first, self._draws = _flat(sample), Batched([self._point], own)
        self._values = _Function({self._point: first}, [named])
        pull = pt.tensor("pull", shape=self._values.shapes[0])
        gradient = pt.grad(logp + (named * pull).sum(), self._point)
        self._density = _Function(
            {self._point: first, pull: np.zeros((1, *pull.type.shape))}, [logp, gradient]
        )
        self.work = self._values.work + self._density.work

    def integrator(
        self, rng: np.random.Generator, are_draws_independent: bool = False
    ) -> Integrator:
        """Return importance sampling under this density, with what the graph tells of it."""
        view = self._view
        effects = effects_among(view, self.variables, [*self._terms, view.vector(self.positions)])
        layout = Structure(
            np.flatnonzero(self._columns(effects)),
            self._prior_points,
            may_have_modes(view, self._terms),
            np.flatnonzero(self._columns(scales_among(view, self._terms) - effects)),
            [np.flatnonzero(self._columns(pair)) for pair in mirrored_among(view, self._terms)],
            are_draws_independent,
        )
        return Integrator(self, rng, layout)

    def _columns(self, chosen: Collection[TensorVariable]) -> Array:
        return np.repeat([each in chosen for each in self.variables], np.diff(self._ends))

    def _prior_points(self, rng: np.random.Generator, size: int) -> Array:
        """Draw from the prior as its forward draws have it; nothing if it has none."""
        try:
            draws = Forward(self._view, self.variables).draw(rng, size)
        except ModelError:
            return np.empty((0, self._ends[-1]))
        return _flat(self._forward(draws, size))

    def start(self, rng: np.random.Generator, size: int) -> Array:
        """Return draws, one in each row."""
        return _flat(self._forward(self._source(rng, size), size))

    def values(self, points: Array) -> Array:
        """Return the watched values at some points."""
        return self._values(points)[0]

    def draws(self, points: Array) -> Draws:
        """Return the free variables at some points."""
        return dict(
            zip(self.variables, self._draws({self._point: points}, len(points)), strict=True)
        )

    def density(self, points: Array, pull: Array) -> tuple[Array, Array]:
        """Return the log density, and the gradient of it plus `sum(pull * values)`."""
        logp, gradient = self._density(points, pull)
        return logp, gradient


def differentiable(
    view: View,
    variables: Sequence[TensorVariable],
    terms: Sequence[TensorVariable],
    source: Source,
    positions: Sequence[int],
    watched: TensorVariable | None = None,
) -> Density | None:
    """Return the density, or None if a variable has point masses or the model has no gradient."""
    if any(
        isinstance(v.owner.op, CensoredRV) or not v.dtype.startswith("float") for v in variables
    ):
        return None
    try:
        return Density(view, variables, terms, source, positions, watched)
    except (NotImplementedError, NullTypeGradError):
        return None
