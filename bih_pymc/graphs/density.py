"""A model's log density on unconstrained points, as a target for SMC and importance sampling."""

from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property
from itertools import pairwise

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.mixture import MixtureRV
from pymc.pytensorf import rewrite_pregrad
from pytensor.gradient import NullTypeGradError
from pytensor.graph import graph_replace, vectorize_graph
from pytensor.graph.traversal import ancestors, graph_inputs, toposort
from pytensor.scalar.math import GammaLn
from pytensor.tensor import TensorVariable
from pytensor.tensor.sharedvar import TensorSharedVariable

from bih_pymc.errors import ModelError
from bih_pymc.graphs.batches import Batched, Draws, RandomGraphError, Tensors, Variables
from bih_pymc.graphs.centring import DrawFunction, Reparameterisation
from bih_pymc.graphs.forms import does
from bih_pymc.graphs.forward import Forward
from bih_pymc.graphs.layout import Layout, effects_among
from bih_pymc.graphs.row_function import RowFunction
from bih_pymc.graphs.supports import has_point_masses
from bih_pymc.graphs.view import View
from bih_pymc.hypotheses import Array
from bih_pymc.probability.density import N_TYPICAL, Density, Structure, UnsuitedError
from bih_pymc.probability.effects.events import EffectsSampler
from bih_pymc.probability.effects.marginal import MarginalDensity
from bih_pymc.probability.sampling.integrator import Integrator
from bih_pymc.probability.smc.jumps import Jumps

_STEP = 1e-3
"""Of the differences that stand in for a missing gradient, in SDs. It is long enough for a solver's noise."""
_PRIOR_DRAWS = 4000
"""The draws behind the histogram of `Jumps`, which leaves about 30 in each bin."""


def _jumps(view: View, variables: Tensors, ends: Sequence[int]) -> Jumps | None:
    """Propose from its prior each variable that is a mixture, whose components may be modes."""
    places = [k for k, variable in enumerate(variables) if isinstance(variable.owner.op, MixtureRV)]
    if not (mixtures := [variables[k] for k in places]):
        return None
    try:
        draws = Forward(view, view.sources(mixtures)).draw(np.random.default_rng(0), _PRIOR_DRAWS)
    except ModelError:  # An improper prior has no draws, and gives no Bayes factor.
        return None
    held = view.to_sampler_scale(mixtures)(draws, _PRIOR_DRAWS)
    return Jumps(np.concatenate([np.arange(ends[k], ends[k + 1]) for k in places]), _flat(held))


def _flat(parts: list[Array]) -> Array:
    # A draw that was rounded onto its bound lies infinitely far out.
    return np.nan_to_num(np.hstack([x.reshape(len(x), -1) for x in parts]), posinf=36, neginf=-700)


class GraphDensity(Density):
    """The sum of some terms of a model, as a function of some of its free variables."""

    are_draws_independent = retains_named = False

    def __init__(
        self,
        view: View,
        variables: Tensors,
        terms: Tensors,
        source: DrawFunction,
        positions: Sequence[int],
        watched: TensorVariable | None = None,
        states: Draws | None = None,
    ) -> None:
        """`source` draws the variables: from this density or, once `has_draws` is False, from the prior.

        `watched`, a vector in the model's value variables, replaces the named parameters as the values.
        The density is summed over the `states` of any discrete variables, and the values are at the first.
        """
        self.variables, self.positions, self._source = variables, positions, source
        self._view, self._terms, self._states = view, terms, states or {}
        self._layout = Layout(view, terms)
        # Tempering starts from the prior's draws, which say nothing of the likelihood.
        moved = [v for v in variables if self._states.keys().isdisjoint(view.sources([v]))]
        coordinates = Reparameterisation(
            view, moved if watched is None else [], self._layout.scales(), source
        )
        self._forward = view.batched([coordinates.forward(variable) for variable in variables])
        sample = self._forward(source(np.random.default_rng(0), 1), 1)
        self._ends = np.cumsum([0, *(part.size for part in sample)]).tolist()
        self.jumps = _jumps(view, variables, self._ends)
        self._point = pt.tensor("point", shape=(self._ends[-1],))
        logp, named, *free = self._graphs(coordinates, sample, watched)
        first, self._draws = {self._point: _flat(sample)}, Batched([self._point], free)
        self._values, self._logp = RowFunction(first, [named]), logp
        cotangent = pt.tensor("cotangent", shape=self._values.shapes[0])
        try:
            gradient = pt.grad(
                logp + (named * cotangent).sum(), self._point, disconnected_inputs="ignore"
            )
        except (NotImplementedError, NullTypeGradError):
            self._density, self._is_black_box = RowFunction(first, [logp]), True
            self._steps = _STEP * _flat(
                self._forward(source(np.random.default_rng(0), 50), 50)
            ).std(axis=0)
            self.resolution = _STEP**0.5
        else:
            first[cotangent] = np.zeros((1, *cotangent.type.shape))
            self._density, self._is_black_box = RowFunction(first, [logp, gradient]), False
        self.work = self._values.work + self._density.work
        if self._is_black_box:
            self.work *= 2 * self._ends[-1] + 1

    def _graphs(
        self, coordinates: Reparameterisation, sample: list[Array], watched: TensorVariable | None
    ) -> list[TensorVariable]:
        """Return the log density, the watched vector and each variable, as graphs of the point."""
        model, values = self._view.model, {}
        for variable, part, span in zip(self.variables, sample, pairwise(self._ends), strict=True):
            value, piece = model.rvs_to_values[variable], self._point[slice(*span)]
            shaped = piece.reshape(part.shape[1:]).astype(value.dtype)
            values[value] = value.type.filter_variable(shaped)
        log_jacobian = coordinates.backward(values)
        vector = self._view.vector(self.positions)
        named, *free = model.replace_rvs_by_values([vector, *self.variables])
        logp = rewrite_pregrad(model.logp(self._terms))
        watched = named if watched is None else rewrite_pregrad(watched)
        if self._states:
            every = {model.rvs_to_values[v]: pt.constant(x) for v, x in self._states.items()}
            logp = rewrite_pregrad(pt.logsumexp(vectorize_graph(logp, every)))
            values |= {value: value.type.filter_variable(x[0]) for value, x in every.items()}
        outputs = graph_replace([logp, watched, *free], values, strict=False)
        outputs[0] += log_jacobian
        shared = (leaf for leaf in graph_inputs(outputs) if isinstance(leaf, TensorSharedVariable))
        data = {leaf: leaf.type.make_constant(leaf.get_value()) for leaf in shared}
        return graph_replace(outputs, data, strict=False)

    def integrator(
        self, rng: np.random.Generator, are_draws_independent: bool = False
    ) -> Integrator:
        """Return importance sampling under this density."""
        self.are_draws_independent = are_draws_independent
        return EffectsSampler(self, rng)

    @cached_property
    def _effects(self) -> Variables:
        named = self._view.vector(self.positions)
        return effects_among(self._view, self.variables, [*self._terms, named])

    @property
    def structure(self) -> Structure:
        layout = self._layout
        return Structure(
            may_have_modes=layout.may_have_modes(),
            scales=self._columns(layout.scales().difference(self._effects)).tolist(),
            has_effects=bool(self._effects),
            prior_points=self._prior_points,
            mirrors=[self._columns(pair).tolist() for pair in layout.mirrored()],
            are_draws_independent=self.are_draws_independent,
        )

    def whitened(self, rng: np.random.Generator) -> Density:
        """Integrate any effects out. Without draws, go from the prior's shape to that at a mode."""
        points = self._source_points(rng, N_TYPICAL)
        density = self._marginal(points) or self.whitened_by(points)
        if not self.has_draws:
            density.mode, prior_chol = np.median(density.typical_points, axis=0), density.chol
            if density.find_mode(tolerance=0.3).is_whitened:
                del density.typical_points  # Those of the normal at the mode take their place.
            else:  # The Hessian is no guide, as at a kink, so the search starts from the prior.
                density.chol = prior_chol
        return density

    def retaining_named_effects(self) -> Density:
        retaining = copy(self)
        retaining.retains_named = True
        return retaining

    def _marginal(self, points: Array) -> Density | None:
        """Return the density with the effects integrated out, if there are any and that can be done."""
        if self._effects:
            with suppress(UnsuitedError):
                effects = self._columns(self._effects)
                return MarginalDensity(
                    self, points, effects, self.structure.may_have_modes, self.retains_named
                )
        return None

    def _columns(self, chosen: Variables) -> NDArray[np.intp]:
        return np.flatnonzero(np.repeat([v in chosen for v in self.variables], np.diff(self._ends)))

    @cached_property
    def _prior(self) -> Forward:
        return Forward(self._view, self.variables)

    def _prior_points(self, rng: np.random.Generator, size: int) -> Array:
        """Draw from the prior as its forward draws have it; nothing if it has none."""
        try:
            draws = self._prior.draw(rng, size)
        except ModelError:
            return np.empty((0, self._ends[-1]))
        return self.points_at(draws, size)

    def _source_points(self, rng: np.random.Generator, size: int) -> Array:
        return self.points_at(self._source(rng, size), size)

    def points_at(self, draws: Draws, size: int) -> Array:
        """Invert `draws`."""
        return _flat(self._forward(draws, size))

    def graph_at(self, point: TensorVariable) -> TensorVariable:
        """Return the log density as a graph of another vector of coordinates."""
        return graph_replace(self._logp, {self._point: point}, strict=False)

    def draw_points(self, rng: np.random.Generator, size: int) -> Array:
        return self._source_points(rng, size) if self.has_draws else super().draw_points(rng, size)

    def values(self, points: Array) -> Array:
        return self._values(points)[0]

    def draws(self, points: Array) -> Draws:
        """Return the free variables at some points."""
        values = self._draws({self._point: points}, len(points))
        return dict(zip(self.variables, values, strict=True))

    def log_density_and_gradient(self, points: Array, cotangent: Array) -> tuple[Array, Array]:
        if not self._is_black_box:
            logp, gradient = self._density(points, cotangent)
            return logp, gradient
        steps = np.diag(self._steps)
        around = np.concatenate(points[:, None] + np.vstack([0 * self._steps, steps, -steps]))
        logs = self._density(around)[0].reshape(len(points), -1)
        totals = logs + np.matvec(self.values(around).reshape(*logs.shape, -1), cotangent)
        above, below = np.hsplit(totals[:, 1:], 2)
        return logs[:, 0], (above - below) / (2 * self._steps)

    @cached_property
    def _rounding(self) -> Batched | None:
        """The first-order error that the log gamma functions bring, which are the terms that cancel."""
        outputs = [node.outputs[0] for node in toposort([self._logp]) if does(node, GammaLn)]
        if self._is_black_box or not (
            terms := [x for x in outputs if self._point in ancestors([x])]
        ):
            return None
        slopes = pt.grad(self._logp, terms, disconnected_inputs="ignore")
        sizes = (
            pt.switch(pt.eq(s, 0), 0, pt.abs(s * x)).sum()
            for s, x in zip(slopes, terms, strict=True)
        )
        return Batched([self._point], [np.finfo(float).eps * sum(sizes)])

    def rounding_error(self, points: Array) -> Array:
        if self._rounding is None:
            return super().rounding_error(points)
        return self._rounding({self._point: points}, len(points))[0]

    def log_density(self, points: Array) -> Array:
        if not self._is_black_box:
            return super().log_density(points)
        self.spent += len(points) / (2 * points.shape[1] + 1)
        return np.nan_to_num(self._density(points)[0], nan=-np.inf, posinf=-np.inf, neginf=-np.inf)


def density_of(
    view: View,
    variables: Tensors,
    terms: Tensors,
    source: DrawFunction,
    positions: Sequence[int],
    watched: TensorVariable | None = None,
    states: Draws | None = None,
) -> GraphDensity | None:
    """Return the density, or None if a variable has point masses or the likelihood is simulated."""
    if any(has_point_masses(view.model, variable) for variable in variables):
        return None
    try:
        return GraphDensity(view, variables, terms, source, positions, watched, states)
    except (NotImplementedError, RandomGraphError):
        return None
    except (TypeError, ValueError):
        if states:  # The graph cannot take all states at once, as where one of them cuts a slice.
            return None
        raise


def posterior_density(
    view: View, prior: DrawFunction, positions: Sequence[int]
) -> GraphDensity | None:
    """Return a model's posterior for importance sampling without chains; None if it has no density.

    `prior` draws the free variables. It shows only where to start the search for modes.
    """
    model = view.model
    terms = [*model.basic_RVs, *model.potentials]
    if density := density_of(view, model.free_RVs, terms, prior, positions):
        density.has_draws = False
    return density
