"""A weighted average of many Student-t distributions, and its mass in a cone.

A Student-t vector is `mean + cov_factor @ z * sqrt(df) / t`, with t from a chi distribution. It lies in a
cone if `mean * t / sqrt(df) + cov_factor @ z` does, which is linear in t and z. So t is importance sampled
as one more normal coordinate (Genz & Bretz, 2009, Computation of multivariate normal and t
probabilities), whatever the tails.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add

import numpy as np
from scipy.special import logsumexp

from bih_pymc.hypotheses import Array, Hypothesis, Region, Values, parameter
from bih_pymc.hypotheses.cells import Cell, in_turn
from bih_pymc.probability.constants import BATCH_SIZE
from bih_pymc.probability.estimate import Effort, Estimate
from bih_pymc.probability.normal.batches import DenseNormals, Normals, WeightedNormals
from bih_pymc.probability.normal.importance import Slabs, sampled_mass
from bih_pymc.probability.normal.masses import Budget, Masses
from bih_pymc.probability.normal.mixture import FiniteMixture, NormalMixture
from bih_pymc.probability.normal.unions import ConditionalMass, most_points

_FIRST_POINTS = 2**15
"""The simulated points of a first pass. They are shared among hundreds of members."""


@dataclass(frozen=True)
class Students(FiniteMixture):
    """Student-t distributions with the same degrees of freedom, and `members` as their scales."""

    df: float

    def average(self, integrand: ConditionalMass, effort: Effort, most_points: float) -> Estimate:
        """Average over the members at each node of a quadrature over the scale that they share."""
        members, logs = self.members, self.log_shares
        step = max(BATCH_SIZE // members.cov_factor.size, 1)

        def summed(scales: Normals, budget: Budget) -> Masses:
            means = np.tile(members.mean, (len(scales), 1))
            factors = scales.sd([0])[..., None, None] * members.cov_factor
            normals = DenseNormals(means, factors.reshape(-1, *members.cov_factor.shape[1:]))
            shares = np.outer(budget.shares, np.exp(logs)).ravel()
            masses = integrand(normals, replace(budget, shares=shares))
            values = masses.log_value.reshape(-1, len(members)) + logs
            variances = 2 * (masses.log_error.reshape(-1, len(members)) + logs)
            return Masses(logsumexp(values, 1), logsumexp(variances, 1) / 2, masses.routes)

        def in_chunks(scales: Normals, budget: Budget) -> Masses:
            parts = (slice(first, first + step) for first in range(0, len(scales), step))
            sums = (summed(scales[k], replace(budget, shares=budget.shares[k])) for k in parts)
            return reduce(Masses.followed_by, sums)

        scale = NormalMixture.student(np.zeros(1), np.eye(1), self.df)
        return scale.average(in_chunks, effort, most_points)

    def cone_mass(self, hypothesis: Hypothesis, effort: Effort) -> Estimate:
        """Estimate the mass of a hypothesis's inequalities, which are linear and have no constants."""
        positions = sorted({k for region in hypothesis.regions for k in region.parameters})
        regions = replace(hypothesis, equalities=()).renumbered(positions).regions
        named = self.members.marginal(positions)
        cells = in_turn(regions)
        joints = [self._joint(named, self._centres(named, each, effort.rng)) for each in regions]

        def integrand(_: Normals, budget: Budget) -> Masses:
            parts = (
                _integrals(joint, cell, self._density_ratio, budget) * Masses.exact(log_factors)
                for cell, (joint, log_factors) in zip(cells, joints, strict=True)
            )
            return reduce(add, parts)

        most = most_points(regions, len(regions))
        return self.weighted_mean(integrand, effort, _FIRST_POINTS, most)

    def _centres(self, named: DenseNormals, region: Region, rng: np.random.Generator) -> Array:
        """Return about the mean of each member's t within a region, by fixed-point iteration."""
        centres, moving = np.full(len(named), self.df**0.5), np.ones(len(named), dtype=bool)
        if self.df == 1:  # Then t is half-normal, and any centre is exact.
            return centres
        # A poor centre costs precision but gives no bias, so a dozen steps are enough.
        for seed in rng.integers(2**62, size=12):
            joint = self._joint(named[moving], centres[moving]).normals
            # The same few points serve both integrals, so that their errors cancel.
            budget = partial(Budget, np.zeros(len(joint)), 0)
            mass, moment = (
                _integrals(joint, Cell(region), weight, budget(np.random.default_rng(seed)))
                for weight in (np.ones_like, np.abs)
            )
            # The mean of t is about inversely proportional to the centre, so they meet halfway.
            moves = np.nan_to_num(moment.log_value - mass.log_value, posinf=0.0, neginf=0.0) / 2
            centres[moving] *= np.exp(moves)
            moving[moving] = np.abs(moves) > self.df**-0.5
            if not moving.any():
                break
        return centres

    def _joint(self, named: DenseNormals, centres: Array) -> WeightedNormals:
        """Return each member's vector and then `w = t / centre`, with a normal in place of w's distribution.

        That comes from replacing `log(w)` in the log density by its tangent `w - 1`. The weight
        times `_density_ratio` is the true density over the normal one.
        """
        power, (count, _, width) = self.df - 1, named.cov_factor.shape
        along = np.column_stack([named.mean * centres[:, None] / self.df**0.5, np.ones(count)])
        factor = np.hstack([named.cov_factor, np.zeros((count, 1, width))])
        factor = np.dstack([factor, along / centres[:, None]])
        log_chi = self.df * np.log(centres / 2**0.5) + math.log(2) - math.lgamma(self.df / 2)
        log_normal = (np.log(2 * np.pi / centres**2) + (power / centres) ** 2) / 2 - power
        normals = DenseNormals(along * (power / centres**2)[:, None], factor)
        return WeightedNormals(normals, log_chi + log_normal)

    def _density_ratio(self, w: Array) -> Array:
        w = w.clip(1e-300)
        return np.exp((self.df - 1) * (np.log(w) - (w - 1)))


def _integrals(
    joint: Normals, cell: Cell, weight: Callable[[Array], Array], budget: Budget
) -> Masses:
    """Integrate a function of the last coordinate, where that is positive and the others are in a cell."""
    *_, last = positions = range(joint.mean.shape[1])
    slabs = Slabs.of([*cell.region.linear, parameter(last)], positions)

    def weights(values: Values) -> Array:
        return np.asarray(weight(values[last]) * cell.passes(values))

    return sampled_mass(joint, positions, slabs, weights, budget)
