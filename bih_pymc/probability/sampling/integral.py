"""One integral by adaptive importance sampling: steps 5 and 6 of `integrator.py`, and their checks.

1. `Integral.estimate` draws and adapts until the weights look reliable and the error is small.
2. `Integral.checked_estimate` then looks for mass that the sample has missed, and adapts to any that it finds.
3. `Integral.resample` turns weighted points into draws (Rubin, 1988).

A sample that has shaped the proposal is thrown away, so that the estimate does not inherit its luck.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bih_pymc.hypotheses import Array
from bih_pymc.probability.density import Density, UnsuitedError
from bih_pymc.probability.estimate import Effort, Estimate, Route
from bih_pymc.probability.newton import Indices
from bih_pymc.probability.resampling import systematic_resample
from bih_pymc.probability.sampling.mixture import MixtureProposal
from bih_pymc.probability.sampling.modes import is_noise
from bih_pymc.probability.sampling.walks import random_walks

_MOST_ADAPTATIONS = 5
"""Each adds components and so slows every later draw. If five do not help, normals do not suit."""
_HEAVIEST_TAIL = 0.6
"""The Pareto shape of the weights' tail. Past 0.5 their variance is infinite, and past 0.7 even smoothed
weights hardly converge (Vehtari et al., 2024). An estimate from few weights is noisy, so this lies between."""
_LARGEST_SHARE = 0.05
"""The share of the sum that one weight may have. With fewer than 20 points that count, no error holds.

Uneven weights need about twice as many points to meet it, so a smaller sample fails at once.
"""
_TOLERABLE_ERROR = 0.12
"""The largest error that is returned when the budget ends: that of about 70 effective points."""
_MOST_POINTS = 400_000
"""The size of a sample, all of which is held in memory. With even weights its error is near 0.002."""
_MOST_TESTED = 200
"""The points above all modes that are tested for rounding noise. So many would be a mode that was missed."""
_ONE = Estimate(0.0)


class SamplingBudget(NamedTuple):
    """What one integral may spend, in evaluations of the model (`Density.spent`).

    An `Effort` names two standard errors: the `precision` that is required, and a smaller `aim` that
    is worth having where it is cheap.
    """

    initial_size: int
    """The number of points in the first sample, and the unit of all later sizes."""
    soft_limit: float
    """The evaluations after which sampling stops, provided that it has the required precision."""
    hard_limit: float
    """The evaluations after which it stops in any case."""


@dataclass(frozen=True)
class ImportanceSample:
    """Those n points of a mixture that fell in the event. The others count as weights of zero."""

    points: Array
    """Of shape (n, d)."""
    log_weights: Array
    """The log of the density over that of the mixture, of shape (n,)."""
    components: Indices
    """The component that each point came from, of shape (n,)."""
    counts: Indices
    """How many points each component gave, in the event or not."""

    def __add__(self, other: "ImportanceSample") -> "ImportanceSample":
        points = np.concatenate([self.points, other.points])
        log_weights = np.concatenate([self.log_weights, other.log_weights])
        components = np.concatenate([self.components, other.components])
        return ImportanceSample(points, log_weights, components, self.counts + other.counts)

    @property
    def size(self) -> int:
        """The number of points that were drawn, in the event or not."""
        return int(self.counts.sum())

    @cached_property
    def _log_total(self) -> float:
        return float(np.logaddexp.reduce(self.log_weights, initial=-np.inf))

    @cached_property
    def normalised_weights(self) -> Array:
        return np.exp(self.log_weights - self._log_total)

    @cached_property
    def estimate(self) -> Estimate:
        """The mean weight, with the error of independent draws, which quasi-random ones do not exceed."""
        # Each component gives a fixed number n of points, so only the variance within them counts:
        # the log estimate has the variance `sum(w**2) - sum(w)**2 / n`, added over the components.
        sums = np.bincount(self.components, self.normalised_weights, len(self.counts))
        squares = np.bincount(self.components, self.normalised_weights**2, len(self.counts))
        variance = (squares - sums**2 * (self.counts > 1) / self.counts).sum()
        # A sample understates the variance of skewed weights, so allow for two more of the largest.
        error = math.sqrt(max(variance, 0) + 2 * self.normalised_weights.max() ** 2)
        return Estimate(self._log_total - math.log(self.size), error, frozenset({Route.MODES}))

    @cached_property
    def is_reliable(self) -> bool:
        """Whether no few weights carry the sum, and their tail is light by Hill's (1975) estimate."""
        if len(self.points) < 2 / _LARGEST_SHARE or self.normalised_weights.max() > _LARGEST_SHARE:
            return False
        # The tail is the largest sqrt(n) weights, which is the usual choice for that estimate.
        tail = np.sort(self.log_weights)[-math.isqrt(len(self.points)) - 1 :]
        return bool(tail[1:].mean() - tail[0] < _HEAVIEST_TAIL)

    @property
    def error(self) -> float:
        """The standard error of the log estimate, or infinity if that cannot be trusted."""
        return self.estimate.mcse if self.is_reliable else math.inf

    def points_to_reach(self, error: float) -> float:
        """Return how many more points would give some standard error, with a tenth to spare."""
        return self.size * (1.1 * (self.error / error) ** 2 - 1)


class Integral:
    """The integral of a density over the event of a proposal, with the present `sample` of it."""

    def __init__(
        self,
        density: Density,
        proposal: MixtureProposal,
        budget: SamplingBudget,
        rng: np.random.Generator,
    ) -> None:
        self._density, self.proposal, self._budget = density, proposal, budget
        self._n_adaptations, self._evaluations = 0, 0.0
        self._last_checked: Estimate | None = None
        self.sample, _ = self._draw(proposal, budget.initial_size, rng)

    def estimate(self, effort: Effort) -> Estimate:
        """Adapt the proposal or enlarge the sample, until the error is at the aim or the budget ends."""
        initial_size = self._budget.initial_size
        budget, work, before = effort.budget, self._density.work, self._evaluations
        shares = before + budget.for_precision(work), before + budget.for_any_number(work)
        while (sample := self._charged(effort)).error > effort.aim:
            n_required, n_in_budget = self._further_sizes(effort, shares)
            if n_in_budget < initial_size / 4:  # So few would hardly change the error.
                if sample.error > max(_TOLERABLE_ERROR, effort.precision):
                    raise UnsuitedError("The weights were still uneven when the budget was spent.")
                break
            # This is the squared coefficient of variation of the weights in the event. Each adaptation
            # raises the bar. The factors below are empirical, and bear on the time alone.
            is_uneven = sample.error**2 * len(sample.points) > 1 + self._n_adaptations
            # An adaptation throws the sample away, which pays only if many more points are required.
            if is_uneven and n_required > 3 * initial_size and self._may_adapt:
                size = min(initial_size * 1.5 ** (self._n_adaptations + 1), n_in_budget)
                self._adapt_to_sample(sample, int(size), effort.rng)
            elif not sample.is_reliable and sample.size > 30 * initial_size:
                raise UnsuitedError("A few weights carry the sum, however many points are drawn.")
            else:  # Grow fourfold at most, since the error behind `n_required` is itself noisy.
                size = min(max(n_required, initial_size / 3), 3 * sample.size, n_in_budget)
                self.sample += self._draw(self.proposal, int(size), effort.rng)[0]
        return sample.estimate

    @property
    def _may_adapt(self) -> bool:
        return self._n_adaptations < _MOST_ADAPTATIONS

    def _charged(self, effort: Effort) -> ImportanceSample:
        """Charge the call for all work on the density so far, the searches included; return the sample."""
        density = self._density
        effort.budget.charge(density.spent - density.charged, density.work)
        density.charged = density.spent
        return self.sample

    def _further_sizes(self, effort: Effort, shares: tuple[float, float]) -> tuple[float, float]:
        """Return how many more points are required, and how many more the budget holds.

        The precision is pursued up to the hard limit, and the aim only up to the soft one. Neither may
        pass its share of the call's budget, of which the second holds until the error is tolerable.
        """
        sample = self.sample
        share = shares[sample.error > max(_TOLERABLE_ERROR, effort.precision)]
        limits = min(self._budget.soft_limit, share), min(self._budget.hard_limit, share)
        soft, hard = ((limit - self._evaluations) / self._evaluations_per_point for limit in limits)
        for_aim, for_precision = map(sample.points_to_reach, (effort.aim, effort.precision))
        n_in_budget = soft if sample.error <= effort.precision else hard
        return max(for_precision, min(for_aim, soft)), min(n_in_budget, _MOST_POINTS - sample.size)

    def checked_estimate(
        self, effort: Effort, reference_draws: Array, needs_walks: bool
    ) -> Estimate:
        """Return the estimate once the proposal covers some draws (m, d) of the density in the event.

        A draw that would weigh over e times the largest weight shows mass that the sample could not see.
        With `needs_walks`, or at a curved boundary, the ends of random walks join those draws.
        """
        needs_walks, rng = needs_walks or self.proposal.is_curved, effort.rng
        for _ in range(_MOST_ADAPTATIONS):
            if (estimate := self.estimate(effort)) == self._last_checked:
                return estimate  # This sample has passed before.
            # So many are enough to show a share of 1%.
            count = min(256, self._budget.initial_size // 3)
            points = self.sample.points[
                systematic_resample(self.sample.log_weights[None], rng, count)
            ]
            if self.proposal.share_uncharted(points) > 0.01:
                raise UnsuitedError("The surface of the equalities bends too far from its modes.")
            draws = reference_draws
            if needs_walks:
                draws = np.vstack([draws, random_walks(self._density, self.proposal, points, rng)])
            excess = self.log_weight_excess(draws, rng) if len(draws) else np.empty(0)
            # The draws follow the density, so the share of uncovered ones is about that of the integral
            # which is missed. It may be a quarter of the error, and one draw may stand out by chance.
            if (excess > 1).sum() <= 1 + len(draws) * effort.aim / 4:
                self._last_checked = estimate
                return estimate
            # The draws follow the density as they are, and the uncovered ones make the variance.
            equal = np.zeros(len(draws))
            self._adapt(draws, equal, excess.clip(max=10), self._budget.initial_size, rng)
        raise UnsuitedError("The proposal does not reach some draws of the density.")

    def log_weight_excess(self, points: Array, rng: np.random.Generator) -> Array:
        """Return the log weight that each of some points would have, less the sample's largest."""
        log_density = self._density.weigh(points, rng).log_weights
        log_weights = log_density - self.proposal.log_density(points, self.proposal.proportions)
        return log_weights - self.sample.log_weights.max()

    def partial_estimate(self, denominator: Estimate = _ONE) -> Estimate | None:
        """Return the estimate after a failed check, over a denominator, with its error widened for that."""
        if not len(self.sample.points):
            return None
        # Unreliable weights give no more than the order of magnitude: a factor of e.
        allowance = _TOLERABLE_ERROR if self.sample.is_reliable else 1
        return self.sample.estimate * Estimate(0.0, allowance) / denominator

    def resample(self, size: int, rng: np.random.Generator) -> Array:
        """Return `size` points with any effects, chosen by weight among so many new ones that few repeat.

        Those that do are neighbours, so an effective sample size allows for them.
        """
        initial_size = max(2 * size, self._budget.initial_size)
        sample, with_effects = self._draw(self.proposal, initial_size, rng)
        while True:
            if not sample.is_reliable and self._may_adapt:
                # So many points show a tail that the few behind the estimate did not reach.
                sample, with_effects = self._adapt_to_sample(sample, initial_size, rng)
            elif 1 / (sample.normalised_weights**2).sum() < size and sample.size < 30 * size:
                # The effective sample size is too small, so double the sample.
                more, further = self._draw(self.proposal, sample.size, rng)
                sample, with_effects = sample + more, np.vstack([with_effects, further])
            else:
                break
        if not sample.is_reliable:
            raise UnsuitedError("A few weights carry the sum, so the draws would repeat.")
        order = rng.permutation(len(with_effects))
        return with_effects[order[systematic_resample(sample.log_weights[None, order], rng, size)]]

    def _adapt_to_sample(
        self, sample: ImportanceSample, size: int, rng: np.random.Generator
    ) -> tuple[ImportanceSample, Array]:
        """Adapt to a sample, in which each point adds to the variance as the square of its weight."""
        return self._adapt(sample.points, sample.log_weights, 2 * sample.log_weights, size, rng)

    def _adapt(
        self,
        points: Array,
        log_weights: Array,
        log_variance_shares: Array,
        size: int,
        rng: np.random.Generator,
    ) -> tuple[ImportanceSample, Array]:
        """Refit the proposal (see `MixtureProposal.adapted`), and replace the sample by a new one."""
        if len(points) < 3:
            raise UnsuitedError("Too few points have any weight to adapt the proposal to.")
        proposal = self.proposal.adapted(points, log_weights, log_variance_shares)
        self.sample, with_effects = self._draw(proposal, size, rng)
        self.proposal, self._n_adaptations = proposal, self._n_adaptations + 1
        return self.sample, with_effects

    def _draw(
        self, proposal: MixtureProposal, size: int, rng: np.random.Generator
    ) -> tuple[ImportanceSample, Array]:
        """Return a sample of about `size` points, and its points again with any m effects: (n, d + m)."""
        counts, before = np.ceil(proposal.proportions * size).astype(np.intp), self._density.spent
        points, log_weights = proposal.draw(counts.tolist(), rng)
        kept = np.flatnonzero(np.isfinite(log_weights) & np.isfinite(points).all(axis=1))
        if not len(kept) or not len(kept := kept[proposal.constraints.holds(points[kept])]):
            raise UnsuitedError("No point of the proposal satisfies the constraints.")
        with_effects, log_density = self._density.weigh(points[kept], rng)
        # With effects, the estimate of a density may well exceed that at the mode.
        if not self._density.integrates_effects:
            is_high = log_density > max(mode.log_density for mode in proposal.modes) + 1
            if len(high := np.flatnonzero(is_high)[:_MOST_TESTED]):
                log_density[high[is_noise(self._density, points[kept[high]])]] = -np.inf
        log_proposal = proposal.log_density(points[kept], counts / counts.sum())
        log_weights = log_weights[kept] + log_density - log_proposal
        self._evaluations_per_point = (self._density.spent - before) / counts.sum()
        self._evaluations += self._density.spent - before
        if (log_weights == np.inf).mean() > 1e-3:  # A rarer one is rounding at a boundary.
            raise UnsuitedError("The proposal gives no density to some of its own points.")
        components, is_finite = np.repeat(np.arange(len(counts)), counts), np.isfinite(log_weights)
        kept = kept[is_finite]
        sample = ImportanceSample(points[kept], log_weights[is_finite], components[kept], counts)
        return sample, with_effects[is_finite]
