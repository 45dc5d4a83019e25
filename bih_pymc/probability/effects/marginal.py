"""The density of any hierarchical model's few other parameters, with its many effects integrated out.

Only the model's gradient is needed. Its changes show which effects are linked, and so which
`IntegrationRule` serves.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bih_pymc.hypotheses import Array
from bih_pymc.probability.constants import BATCH_SIZE, CACHED_BATCH_SIZE
from bih_pymc.probability.density import Density, UnsuitedError, robust_cholesky
from bih_pymc.probability.effects.annealing import AnnealingRule
from bih_pymc.probability.effects.conditional import ConditionalEffects, Evaluation, Subset
from bih_pymc.probability.effects.grids import GridRule
from bih_pymc.probability.effects.integrator import EffectsIntegrator, IntegrationRule
from bih_pymc.probability.effects.laplace import ModeFinder
from bih_pymc.probability.effects.sparsity import SparsityPattern, coupled
from bih_pymc.probability.newton import Indices
from bih_pymc.probability.resampling import Weighted
from bih_pymc.probability.sampling.constraints import moving_coordinates

_MOST_OUTER = 60
"""A Hessian by d parameters takes d * d / 2 searches for the effects, which soon outlast the chains."""
_PROBED = 6.0
"""How many SDs out the effects are tested for concavity. Hypotheses in a far tail lead about there."""


class MarginalDensity(Density):
    """A `joint` density with those of its `effects` integrated out on which its values do not depend."""

    resolution, integrates_effects, has_gradient = 0.5, True, False

    def __init__(
        self, joint: Density, draws: Array, effects: Indices, may_have_modes: bool
    ) -> None:
        """`draws` are points of `joint`, and `effects` are some of their columns."""
        self._joint, self._centre = joint, np.median(draws, axis=0)
        self.positions, self.work = joint.positions, joint.work
        self._inner = np.setdiff1d(effects, moving_coordinates(joint.values, draws))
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
        self._effects = self._integrator(sds[self._inner], may_have_modes)

    def _integrator(self, sds: Array, may_have_modes: bool) -> EffectsIntegrator[IntegrationRule]:
        centre, start = self._centre[self.retained], self._centre[self._inner]
        pattern = self._pattern
        probes = centre + _PROBED * np.vstack([0 * centre, self.chol.T, -self.chol.T])
        grids, sets = GridRule(start, sds), pattern.colour_members
        rule: IntegrationRule = AnnealingRule(sds if may_have_modes else None)
        batch_size = 2 * BATCH_SIZE // (pattern.entries + sets.size)
        if may_have_modes and len(sets) == 1 and grids.is_needed(self._given(probes), len(probes)):
            rule, batch_size = grids, CACHED_BATCH_SIZE // (2 * len(sds))  # Each goes both ways.
        finder = ModeFinder(centre, start, pattern.diagonal_factor(1 / sds))
        integrator = EffectsIntegrator(self._given, rule, finder, batch_size)
        if not integrator.recentre(centre, self.chol):
            raise UnsuitedError("The model has no density at the median of its draws.")
        return integrator

    def _given(self, points: Array) -> "_JointEffects":
        return _JointEffects(self, points, self._pattern)

    def _joined(self, points: Array, effects: Array) -> Array:
        joined = np.empty((len(effects), len(self._centre)))
        joined[:, self.retained], joined[:, self._inner] = points, effects
        return joined

    def joint_at(self, points: Array, effects: Array) -> Evaluation:
        """Return the joint log density, and its gradient by the effects."""
        self.spent += len(effects)
        log_density, gradient = self._joint.evaluate(self._joined(points, effects))
        return Evaluation(effects, log_density, gradient[:, self._inner], effects[:, :0])

    def values(self, points: Array) -> Array:
        effects = self._centre[None, self._inner]
        batches = np.array_split(points, 1 + len(points) * effects.size // BATCH_SIZE)
        joined = (self._joined(batch, effects.repeat(len(batch), axis=0)) for batch in batches)
        return np.concatenate([self._joint.values(batch) for batch in joined])

    def log_density(self, points: Array) -> Array:
        return self._effects.log_integrals(points)

    def weigh(self, points: Array, rng: np.random.Generator) -> Weighted:
        """Return points of the joint density, weighted by an unbiased estimate of this one."""
        effects, log_density = self._effects.weigh(points, rng, keeps_effects=True)
        kept, joined = np.isfinite(log_density), self._joined(points, effects)
        values = self._joint.values
        if kept.any() and not np.allclose(values(joined[kept]), self.values(points[kept])):
            raise UnsuitedError("A hypothesis depends on a random effect, behind a branch.")
        return Weighted(joined, log_density)


@dataclass
class _JointEffects(ConditionalEffects):
    marginal: MarginalDensity
    points: Array
    pattern: SparsityPattern

    steps_per_hessian = 6

    def taking(self, subset: Subset) -> Self:
        return replace(self, points=self.points[subset])

    def evaluate(self, effects: Array) -> Evaluation:
        return self.marginal.joint_at(self.points, effects)
