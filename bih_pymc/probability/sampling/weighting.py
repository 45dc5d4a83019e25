"""One integral by importance sampling, with checks on whether its weights can be trusted."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bih_pymc.hypotheses import Array
from bih_pymc.probability.estimate import Effort, Estimate, Route
from bih_pymc.probability.resampling import Weighted, systematic_resample
from bih_pymc.probability.sampling.integrand import Integrand, UnsuitedError
from bih_pymc.probability.sampling.mixture import Proposal
from bih_pymc.probability.sampling.walks import walked

_MOST_LESSONS = 5
_HEAVIEST = 0.6
"""The shape of the weights' tail. Past 0.7 their mean hardly converges (Vehtari et al., 2024)."""
_LARGEST = 0.05
"""The share of the sum that one weight may have."""
_ROUGHEST = 0.12
_MOST_PROBES, _UNCHARTED = 256, 0.01
_MOST_POINTS = 400_000


@dataclass(frozen=True)
class GradientBudget:
    """Numbers of points and of the model's gradients."""

    first: int
    """The points of a first sample."""
    wanted: float
    """The gradients that may go into the precision."""
    needed: float
    """The gradients that may go into an error that is merely tolerable."""


@dataclass(frozen=True)
class Sample:
    """The points of a mixture that fell in the event, with their weights and components."""

    points: Array
    log_weights: Array
    sources: NDArray[np.intp]
    counts: NDArray[np.intp]
    """How many points each component gave, in the event or not."""

    def __add__(self, other: "Sample") -> "Sample":
        points = np.concatenate([self.points, other.points])
        log_weights = np.concatenate([self.log_weights, other.log_weights])
        sources = np.concatenate([self.sources, other.sources])
        return Sample(points, log_weights, sources, self.counts + other.counts)

    @property
    def size(self) -> int:
        """The number of points that were drawn."""
        return int(self.counts.sum())

    @cached_property
    def _log_total(self) -> float:
        return float(np.logaddexp.reduce(self.log_weights, initial=-np.inf))

    @cached_property
    def shares(self) -> Array:
        """Each point's share of the sum of weights."""
        return np.exp(self.log_weights - self._log_total)

    @cached_property
    def estimate(self) -> Estimate:
        """The mean weight, with the error of independent draws, which quasi-random ones do not exceed."""
        shares = self.shares
        sums = np.bincount(self.sources, shares, len(self.counts))
        squares = np.bincount(self.sources, shares**2, len(self.counts))
        variance = (squares - sums**2 * (self.counts > 1) / self.counts).sum()
        # Allow for a larger weight than any that was seen.
        error = math.sqrt(max(variance, 0) + 2 * shares.max() ** 2)
        log_value = self._log_total - math.log(self.size)
        return Estimate(log_value, error, frozenset({Route.MODES}))

    @property
    def is_sound(self) -> bool:
        """Whether no few weights carry the sum, and their tail is light by Hill's (1975) estimate."""
        if len(self.points) < 2 / _LARGEST or self.shares.max() > _LARGEST:
            return False
        tail = np.sort(self.log_weights)[-math.isqrt(len(self.points)) - 1 :]
        return bool(tail[1:].mean() - tail[0] < _HEAVIEST)


class Integral:
    """The integral of a density over an event."""

    def __init__(self, integrand: Integrand, mixture: Proposal, budget: GradientBudget) -> None:
        self._integrand, self.mixture, self._budget = integrand, mixture, budget
        self._sample: Sample | None = None
        self._covering: Estimate | None = None
        self._lessons = self._spent = 0

    def estimate(self, effort: Effort) -> Estimate:
        """Draw until the error is small enough. While the weights are uneven, learn and start anew."""
        budget, more = self._budget, self._budget.first
        while True:
            if self._sample is None:
                self._sample = self.drawn(more, effort.rng)[0]
            sample = self._sample
            error = sample.estimate.mcse if sample.is_sound else math.inf
            if error <= effort.aim:
                return sample.estimate
            wanted = (budget.wanted - self._spent) / self._cost
            needed = (budget.needed - self._spent) / self._cost
            for_aim = sample.size * (1.1 * (error / effort.aim) ** 2 - 1)
            for_precision = sample.size * (1.1 * (error / effort.precision) ** 2 - 1)
            lacking = max(min(for_aim, wanted), for_precision)
            allowed = needed if error > effort.precision else wanted
            affordable = min(allowed, _MOST_POINTS - sample.size)
            is_uneven = error**2 * len(sample.points) > 1 + self._lessons
            if affordable < budget.first / 4:
                if error > max(_ROUGHEST, effort.precision):
                    raise UnsuitedError
                return sample.estimate
            if is_uneven and lacking > 3 * budget.first and self._lessons < _MOST_LESSONS:
                self._learn(sample.points, sample.log_weights, 2 * sample.log_weights)
                more = int(min(budget.first * 1.5**self._lessons, affordable))
            elif math.isinf(error) and sample.size > 30 * budget.first:
                raise UnsuitedError
            else:
                more = int(min(max(lacking, budget.first / 3), 3 * sample.size, affordable))
                self._sample = sample + self.drawn(more, effort.rng)[0]

    def covering(self, draws: Array, effort: Effort, is_doubtful: bool = False) -> Estimate:
        """Return the estimate once the mixture reaches some draws from the density within the event.

        A draw that outweighs all of the mixture's points shows mass that those could not have seen.
        If the density `is_doubtful`, or a boundary is curved, random walks add to the draws.
        """
        is_doubtful = is_doubtful or self.mixture.is_curved
        for _ in range(_MOST_LESSONS):
            estimate = self.estimate(effort)
            if estimate == self._covering:
                return estimate
            witnesses = np.vstack([draws, self._probes(is_doubtful, effort.rng)])
            excess = self.unseen(witnesses, effort.rng) if len(witnesses) else np.empty(0)
            if (excess > 1).sum() <= 1 + len(witnesses) * effort.aim / 4:
                self._covering = estimate
                return estimate
            self._learn(witnesses, np.zeros(len(witnesses)), excess.clip(max=10))
        raise UnsuitedError

    def _probes(self, is_doubtful: bool, rng: np.random.Generator) -> Array:
        """Return where walks from the sample end. Give up if a surface bends out of its charts' reach."""
        sample, mixture = self._sample, self.mixture
        assert sample is not None
        count = min(_MOST_PROBES, self._budget.first // 3)
        points = sample.points[systematic_resample(sample.log_weights[None], rng, count)]
        if mixture.uncharted(points) > _UNCHARTED:
            raise UnsuitedError
        return walked(self._integrand, mixture, points, rng) if is_doubtful else points[:0]

    @property
    def weighted(self) -> Weighted:
        """The points of the last estimate, with their weights."""
        assert self._sample is not None
        return Weighted(self._sample.points, self._sample.log_weights)

    @property
    def has_uneven_weights(self) -> bool:
        """Whether the last sample failed the checks on its largest weights."""
        return self._sample is not None and not self._sample.is_sound

    @property
    def rough(self) -> Estimate | None:
        """The last sample's estimate, with an error that allows for a failed check."""
        if self._sample is None or not len(self._sample.points):
            return None
        estimate, doubt = self._sample.estimate, _ROUGHEST if self._sample.is_sound else 1
        return replace(estimate, mcse=math.hypot(estimate.mcse, doubt))

    def _learn(self, points: Array, log_weights: Array, blame: Array) -> None:
        """Fit the mixture to weighted points, and forget those that were drawn from the old one."""
        if len(points) < 3:
            raise UnsuitedError
        self.mixture = self.mixture.learned(points, log_weights, blame)
        self._sample, self._lessons = None, self._lessons + 1

    def resample(self, size: int, rng: np.random.Generator) -> Array:
        """Return the model's whole points, chosen from so many that few repeat.

        Those that do are neighbours, so an effective sample size allows for them.
        """
        first = max(2 * size, self._budget.first)
        sample, wholes = self.drawn(first, rng)
        while True:
            is_short = (sample.shares**2).sum() * size > 1 and sample.size < 30 * size
            if not sample.is_sound and self._lessons < _MOST_LESSONS:
                # So many points show a tail that the few behind the estimate did not reach.
                self._learn(sample.points, sample.log_weights, 2 * sample.log_weights)
                sample, wholes = self.drawn(first, rng)
            elif is_short:
                more, further = self.drawn(sample.size, rng)
                sample, wholes = sample + more, np.vstack([wholes, further])
            else:
                break
        if not sample.is_sound:
            raise UnsuitedError
        order = rng.permutation(len(wholes))
        return wholes[order[systematic_resample(sample.log_weights[None, order], rng, size)]]

    def drawn(self, size: int, rng: np.random.Generator) -> tuple[Sample, Array]:
        """Return about `size` new points, and the model's whole points that go with them."""
        mixture, before = self.mixture, self._integrand.spent
        counts = np.ceil(mixture.shares * size).astype(np.intp)
        points, log_weights = mixture.draw(counts.tolist(), rng)
        kept = np.flatnonzero(np.isfinite(log_weights) & np.isfinite(points).all(axis=1))
        if not len(kept) or not len(kept := kept[mixture.constraints.holds(points[kept])]):
            raise UnsuitedError
        wholes, log_density = self._integrand.weigh(points[kept], rng)
        log_weights = log_weights[kept] + log_density - self._log_proposal(points[kept], counts)
        self._cost = (self._integrand.spent - before) / counts.sum()
        self._spent += self._integrand.spent - before
        sources, has_weight = np.repeat(np.arange(len(counts)), counts), np.isfinite(log_weights)
        if (log_weights == np.inf).mean() > 1e-3:
            raise UnsuitedError
        kept = kept[has_weight]
        sample = Sample(points[kept], log_weights[has_weight], sources[kept], counts)
        return sample, wholes[has_weight]

    def _log_proposal(self, points: Array, counts: Array | NDArray[np.intp]) -> Array:
        logs = self.mixture.log_densities(points)
        top = logs.max(axis=1, initial=-1e300)
        return top + np.log(np.exp(logs - top[:, None]) @ (counts / counts.sum()))

    def unseen(self, points: Array, rng: np.random.Generator) -> Array:
        """Return by how much, in the logarithm, each of some points outweighs all that were drawn."""
        assert self._sample is not None
        log_density = self._integrand.weigh(points, rng).log_weights
        log_weights = log_density - self._log_proposal(points, self.mixture.shares)
        return log_weights - self._sample.log_weights.max()
