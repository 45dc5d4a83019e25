"""Masses and densities as ratios of integrals, each by importance sampling around its modes."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

import numpy as np

from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.probability.estimate import Effort, Estimate
from bih_pymc.probability.resampling import Weighted
from bih_pymc.probability.sampling.constraints import Constraints
from bih_pymc.probability.sampling.integrand import UnsuitedError
from bih_pymc.probability.sampling.mixture import around
from bih_pymc.probability.sampling.modes import may_be_more
from bih_pymc.probability.sampling.starts import constrained_modes
from bih_pymc.probability.sampling.survey import Structure, Survey
from bih_pymc.probability.sampling.weighting import GradientBudget, Integral
from bih_pymc.probability.target import Target

_FIT = 100_000
"""About how many gradients NUTS takes for four chains."""
_SECOND = 1e9
_ROUGH = 0.3
_WORTH_A_CHECK = math.log(1e-3)
_UNFORESEEN = 3.0
"""The log of a weight, over the largest that was drawn, at which a point may be in a new mode."""


@contextmanager
def guarded() -> Iterator[None]:
    """Far points overflow and get no weight. A matrix that they spoil ends the attempt."""
    try:
        with np.errstate(all="ignore"):
            yield
    except np.linalg.LinAlgError as error:
        raise UnsuitedError from error


class Integrator:
    """Importance sampling under a target. Its methods raise `UnsuitedError` where a check fails."""

    def __init__(
        self, target: Target, rng: np.random.Generator, structure: Structure | None = None
    ) -> None:
        self.target, self._survey = target, Survey(target, structure or Structure(), rng)
        self._has_failed = False

    @cached_property
    def _budget(self) -> GradientBudget:
        per_second, size = _SECOND / self.target.work, len(self._survey.integrand.chol)
        needed = max(_FIT, 5 * per_second)
        if self._survey.is_nested:
            return GradientBudget(200 + 10 * size, per_second / 8, 2 * needed)
        return GradientBudget(1000 + 50 * size, max(_FIT / 2, per_second), needed)

    @cached_property
    def _whole(self) -> Integral:
        return Integral(self._survey.integrand, self._survey.mixture, self._budget)

    def has_modes(self) -> bool:
        """Return whether a search from prior draws finds more than one mode of some weight."""
        with suppress(UnsuitedError), guarded():
            return self._survey.has_modes()
        return False

    def misses_a_mode(self) -> bool:
        """Return whether a mode of some weight holds none of the target's draws."""
        with suppress(UnsuitedError), guarded():
            return self._survey.misses_a_mode()
        return False

    def evidence(self, effort: Effort) -> Estimate:
        """Return the integral of the whole density."""
        if self._has_failed:
            raise UnsuitedError
        self._has_failed, survey = True, self._survey
        with guarded():
            draws = survey.witnesses
            estimate = self._whole.covering(draws, effort, survey.is_doubtful and not len(draws))
            if not survey.is_exhaustive:
                raise UnsuitedError(self._whole.rough)
        self._has_failed = False
        return estimate

    def weighted(self, effort: Effort) -> Weighted:
        """Return the weighted points that give the `evidence`."""
        self._denominator(effort)
        return self._whole.weighted

    def _denominator(self, effort: Effort) -> Estimate:
        try:
            return self.evidence(effort)
        except UnsuitedError:
            raise UnsuitedError from None  # What it found is no mass.

    def _integral(self, hypothesis: Hypothesis, is_complement: bool) -> Integral:
        survey, integrand = self._survey, self._survey.integrand
        local = hypothesis.renumbered(self.target.positions)
        constraints = Constraints(integrand, local, is_complement)
        modes = constrained_modes(survey, constraints)
        return Integral(integrand, around(integrand, constraints, modes, survey.lean), self._budget)

    def mass(self, hypothesis: Hypothesis, effort: Effort, is_complement: bool = False) -> Estimate:
        """Return the mass of a hypothesis or of its complement, or the density at its equalities."""
        half = effort.scaled(1 / math.sqrt(2))
        try:
            whole = self.evidence(half)
        except UnsuitedError:
            raise UnsuitedError(self._rough_mass(hypothesis, is_complement, effort.rng)) from None
        with guarded():
            integral = self._integral(hypothesis, is_complement)
            rest = math.sqrt(1 - min(whole.mcse, half.aim) ** 2 / effort.aim**2)
            try:
                part = self._part(integral, hypothesis, effort.scaled(rest))
            except UnsuitedError:
                raise UnsuitedError(integral.rough and integral.rough / whole) from None
            is_weighty = part.log_value > whole.log_value + _WORTH_A_CHECK
            if (is_weighty or hypothesis.has_equality) and self._finds_a_mode(integral, effort.rng):
                del self._whole
                whole = self._denominator(half)
        return part / whole

    def _rough_mass(
        self, hypothesis: Hypothesis, is_complement: bool, rng: np.random.Generator
    ) -> Estimate | None:
        """Return the order of a mass if only heavy weights spoil the denominator.

        The modes within the event still count, and sequential Monte Carlo may miss one of them.
        """
        with suppress(UnsuitedError), guarded():
            if self._whole.has_uneven_weights and (whole := self._whole.rough):
                integral = self._integral(hypothesis, is_complement)
                with suppress(UnsuitedError):
                    integral.estimate(Effort(_ROUGH, rng))
                return integral.rough and integral.rough / whole
        return None

    def _part(self, integral: Integral, hypothesis: Hypothesis, effort: Effort) -> Estimate:
        """Return the integral over an event, once it reaches the draws in it and no mode seems missing."""
        hits = self._survey.witnesses[: 0 if hypothesis.has_equality else None]
        hits = hits[integral.mixture.constraints.holds(hits)] if len(hits) else hits
        part = integral.covering(hits, effort, self._survey.is_doubtful)
        if may_be_more([chart.mode for chart in integral.mixture.charts]):
            raise UnsuitedError
        return part

    def _finds_a_mode(self, integral: Integral, rng: np.random.Generator) -> bool:
        points = np.array([chart.mode.point for chart in integral.mixture.charts])
        return self._survey.finds_more_from(points[self._whole.unseen(points, rng) > _UNFORESEEN])

    def draws(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Array:
        """Return the model's points under a hypothesis, by importance resampling."""
        self.evidence(Effort(0.1, rng, 0.3))
        with guarded():
            integral = self._whole
            if hypothesis.parameters:
                integral = self._integral(hypothesis, is_complement=False)
                no_draws = self._survey.witnesses[:0]
                integral.covering(no_draws, Effort(0.1, rng, 0.2), self._survey.is_doubtful)
            return integral.resample(size, rng)
