"""The density of any hierarchical model's few other parameters, with its many effects integrated out.

Only the model's gradient is needed. Its changes show which effects are linked, and so which
`IntegrationRule` serves.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bih_pymc.hypotheses import Array, Expression
from bih_pymc.probability.constants import BATCH_SIZE, CACHED_BATCH_SIZE
from bih_pymc.probability.density import Density, UnsuitedError, robust_cholesky
from bih_pymc.probability.effects.annealing import AnnealingRule
from bih_pymc.probability.effects.blocks import NonlinearError
from bih_pymc.probability.effects.conditional import ConditionalEffects, Evaluation, Subset
from bih_pymc.probability.effects.grids import GridRule
from bih_pymc.probability.effects.integrator import EffectsIntegrator, IntegrationRule
from bih_pymc.probability.effects.laplace import LaplaceApproximation, ModeFinder
from bih_pymc.probability.effects.links import IDENTITY, Link, linked_row, links_of
from bih_pymc.probability.effects.named import Function, NamedEffects
from bih_pymc.probability.effects.normal import NormalRule, is_normal
from bih_pymc.probability.effects.sparsity import SparsityPattern, coupled
from bih_pymc.probability.newton import Indices
from bih_pymc.probability.resampling import Weighted
from bih_pymc.probability.sampling.constraints import moving_coordinates

_MOST_OUTER = 60
"""A Hessian by d parameters takes d * d / 2 searches for the effects, which soon outlast the chains."""
_FEW_NAMED, _FEW_OUTER = 4, 10
"""So few effects that hypotheses depend on are as quick to keep, beside so few other parameters.

A prior keeps none, since their probability is then a plain average over its draws.
"""
_VALUES_SHARE = 0.2
"""The values take about this share of the work of a gradient."""
_PROBED = 6.0
"""How many SDs out the effects are tested for concavity. Hypotheses in a far tail lead about there."""


class MarginalDensity(Density):
    """A `joint` density with its `effects` integrated out."""

    resolution, integrates_effects, has_gradient = 0.5, True, False

    def __init__(
        self,
        joint: Density,
        draws: Array,
        effects: Indices,
        may_have_modes: bool,
        retains_named: bool,
    ) -> None:
        """`draws` are points of `joint`, and `effects` are some of their columns.

        Effects on which the values depend are integrated out too if they are many, if the values are
        linear in them, and if not `retains_named`.
        """
        self._joint, self._centre = joint, np.median(draws, axis=0)
        self.positions, self.work = joint.positions, joint.work
        links = None if retains_named else links_of(joint.values, joint.positions, draws, effects)
        self._links, self._inner = links, effects
        is_small = draws.shape[1] - len(effects) <= _FEW_OUTER
        few = _FEW_NAMED if is_small and not joint.structure.are_draws_independent else 0
        if len(links or ()) <= few:
            named = np.intersect1d(effects, moving_coordinates(joint.values, draws))
            if not links or len(named) <= few:
                self._links, self._inner = None, np.setdiff1d(effects, named)
        self.retained = np.setdiff1d(np.arange(draws.shape[1]), self._inner)
        """The coordinates of `joint` that are kept."""
        if not (len(self._inner) and 0 < len(self.retained) <= _MOST_OUTER):
            raise UnsuitedError(
                "The model has no effects, or too few or too many other parameters."
            )
        self.typical_points = draws[:, self.retained]
        self.chol, sds = robust_cholesky(self.typical_points), draws.std(axis=0)
        first, start = self.typical_points[:1], draws[0, self._inner]
        nonzero = coupled(lambda x: self.joint_at(first, x).gradient, start, sds[self._inner])
        order = np.diff(nonzero.indptr).argsort(kind="stable")
        self._inner, self._pattern = self._inner[order], SparsityPattern(nonzero[order][:, order])
        self.evaluations_per_point = 4 + len(self._pattern.colour_members)
        self.effects = self._integrator(sds[self._inner], may_have_modes)

    def _integrator(self, sds: Array, may_have_modes: bool) -> EffectsIntegrator[IntegrationRule]:
        centre, start = self._centre[self.retained], self._centre[self._inner]
        pattern = self._pattern
        probes = centre + _PROBED * np.vstack([0 * centre, self.chol.T, -self.chol.T])
        grids, sets = GridRule(start, sds), pattern.colour_members
        rule: IntegrationRule = AnnealingRule(sds if may_have_modes else None)
        batch_size = 2 * BATCH_SIZE // (pattern.entries + sets.size)
        guess = centre, start, pattern.diagonal_factor(1 / sds)
        some = self.typical_points[:: len(self.typical_points) // 3]
        self.has_normal_effects = True  # So the search below takes a single step.
        if is_normal(ModeFinder(*guess).approximate(some, self._given(some), np.inf)):
            rule = NormalRule()
        else:
            self.has_normal_effects = False
            if (
                may_have_modes
                and len(sets) == 1
                and grids.is_needed(self._given(probes), len(probes))
            ):
                # Each grid goes both ways.
                rule, batch_size = grids, CACHED_BATCH_SIZE // (2 * len(sds))
        integrator = EffectsIntegrator(self._given, rule, ModeFinder(*guess), batch_size)
        if not integrator.recentre(centre, self.chol):
            raise UnsuitedError("The model has no density at the median of its draws.")
        return integrator

    @cached_property
    def named_effects(self) -> NamedEffects | None:
        return _JointValues(self, self._links, self.effects.batch_size) if self._links else None

    def joint_values(self, points: Array, effects: Array) -> Array:
        """Return the values at some points and effects."""
        self.spent += len(points) * _VALUES_SHARE
        return self._joint.values(self.joined(points, effects))

    def _given(self, points: Array) -> "_JointEffects":
        return _JointEffects(self, points, self._pattern, self.has_normal_effects)

    def joined(self, points: Array, effects: Array) -> Array:
        joined = np.empty((len(effects), len(self._centre)))
        joined[:, self.retained], joined[:, self._inner] = points, effects
        return joined

    def joint_at(self, points: Array, effects: Array) -> Evaluation:
        """Return the joint log density, and its gradient by the effects."""
        self.spent += len(effects)
        log_density, gradient = self._joint.evaluate(self.joined(points, effects))
        return Evaluation(effects, log_density, gradient[:, self._inner], effects[:, :0])

    def values(self, points: Array) -> Array:
        effects = self._centre[None, self._inner]
        batches = np.array_split(points, 1 + len(points) * effects.size // BATCH_SIZE)
        joined = (self.joined(batch, effects.repeat(len(batch), axis=0)) for batch in batches)
        return np.concatenate([self._joint.values(batch) for batch in joined])

    def log_density(self, points: Array) -> Array:
        return self.effects.log_integrals(points)

    def rounding_error(self, points: Array) -> Array:
        effects = np.tile(self._centre[self._inner], (len(points), 1))
        return self._joint.rounding_error(self.joined(points, effects))

    def weigh(self, points: Array, rng: np.random.Generator) -> Weighted:
        """Return points of the joint density, weighted by an unbiased estimate of this one."""
        effects, log_density = self.effects.weigh(points, rng, keeps_effects=True)
        kept, joined = np.isfinite(log_density), self.joined(points, effects)
        is_shared = [k not in (self._links or ()) for k in self.positions]
        if kept.any() and any(is_shared):
            drawn, central = self._joint.values(joined[kept]), self.values(points[kept])
            if not np.allclose(drawn[:, is_shared], central[:, is_shared]):
                raise UnsuitedError("A hypothesis depends on a random effect, behind a branch.")
        return Weighted(joined, log_density)


@dataclass
class _JointEffects(ConditionalEffects):
    marginal: MarginalDensity
    points: Array
    pattern: SparsityPattern
    is_normal: bool

    steps_per_hessian = 6

    def taking(self, subset: Subset) -> Self:
        return replace(self, points=self.points[subset])

    def evaluate(self, effects: Array) -> Evaluation:
        return self.marginal.joint_at(self.points, effects)


@dataclass
class _JointValues(NamedEffects):
    marginal: MarginalDensity
    links: Mapping[int, Link]
    batch_size: int

    def __post_init__(self) -> None:
        self.positions = self.links.keys()

    def laplace(self, points: Array) -> LaplaceApproximation:
        if isinstance(self.marginal.effects.rule, GridRule):
            raise NonlinearError("An effect may have several modes, which no normal covers.")
        return self.marginal.effects.laplace(points)

    def weigh(self, points: Array, rng: np.random.Generator) -> Weighted:
        return self.marginal.effects.weigh(points, rng, keeps_effects=True)

    def log_rest(self, points: Array) -> Array:
        return np.zeros(len(points))

    def values_of(self, positions: Sequence[int]) -> Function:
        columns = np.searchsorted(self.marginal.positions, positions)
        return lambda points, effects: self.marginal.joint_values(points, effects)[:, columns]

    def linear_values_of(self, positions: Sequence[int]) -> Function:
        plain, links = self.values_of(positions), [self.links.get(k, IDENTITY) for k in positions]
        columns = {link: np.array([x is link for x in links]) for link in set(links) - {IDENTITY}}

        def linked(points: Array, effects: Array) -> Array:
            values = plain(points, effects)
            for link, chosen in columns.items():
                values[:, chosen] = link(values[:, chosen])
            return values

        return linked

    def linear_row(self, row: Expression, is_equality: bool) -> Expression | None:
        return linked_row(row, self.links, is_equality)

    def joined(self, points: Array, effects: Array) -> Array:
        return self.marginal.joined(points, effects)
