"""Masses and densities as ratios of integrals, each by importance sampling around its own modes."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from bih_pymc.hypotheses.expressions import Array
from bih_pymc.hypotheses.hypothesis import Hypothesis, unconstrained
from bih_pymc.mass.estimate import Effort, Estimate
from bih_pymc.mass.stages import Target, resampled
from bih_pymc.probability.sampling.constraints import Constraints
from bih_pymc.probability.sampling.integrand import Integrand, Joint, UnsuitedError
from bih_pymc.probability.sampling.marginal import Marginal
from bih_pymc.probability.sampling.mixture import Mixture, around
from bih_pymc.probability.sampling.modes import Search, find_modes, merged
from bih_pymc.probability.sampling.weighting import Budget, Integral

_GUIDES = 1000
_MOST_JOINT = 300
"""Coordinates. Past this number a dense Hessian costs too much, and is no guide."""
_FIT = 100_000
"""About how many gradients NUTS takes for four chains."""
_SECOND = 1e9
_LEAST_LEAN = 0.15
"""In SDs. Less may be the noise of the draws."""
_HIGH = 4.0
"""A mode is high if its log density is within this of the highest."""
_WORTH_A_CHECK = math.log(1e-3)
_TRACE, _UNVISITED = 0.002, 0.01
"""Shares of the mass: of further modes that call for a check, and of missed ones that rule a count out."""


@dataclass(frozen=True)
class Layout:
    """What a model's structure tells of its density."""

    effects: NDArray[np.intp] = field(default_factory=lambda: np.empty(0, dtype=np.intp))
    """The coordinates of a hierarchy's effects."""
    prior_points: Callable[[np.random.Generator, int], Array] | None = None
    """Draws points from the prior."""
    may_have_modes: bool = True
    """False if the density is that of a generalised linear model."""
    has_draws: bool = True
    """False if the target's starting points are not draws from it, but only a guess."""
    known_modes: Array | None = None
    """Points next to all modes, which spare a search from further away."""
    has_countless_modes: bool = False
    """Whether there are known to be too many to go through."""


@contextmanager
def _guarded() -> Iterator[None]:
    """Far points overflow and get no weight. A matrix that they spoil ends the attempt."""
    try:
        with np.errstate(all="ignore"):
            yield
    except np.linalg.LinAlgError as error:
        raise UnsuitedError from error


class Integrator:
    """Importance sampling under a target. Its methods raise `UnsuitedError` where a check fails."""

    def __init__(
        self, target: Target, rng: np.random.Generator, layout: Layout | None = None
    ) -> None:
        self.target, self._layout, self._rng = target, layout or Layout(), rng
        self._has_failed = False

    @cached_property
    def _integrand(self) -> Integrand:
        if self._layout.has_countless_modes:
            raise UnsuitedError
        draws = self.target.start(self._rng, _GUIDES)
        if len(self._layout.effects):
            with suppress(UnsuitedError):
                return Marginal(self.target, draws, self._layout.effects)
        if draws.shape[1] > _MOST_JOINT:
            raise UnsuitedError
        return Joint(self.target, draws)

    @property
    def _is_nested(self) -> bool:
        return isinstance(self._integrand, Marginal)

    @cached_property
    def _budget(self) -> Budget:
        each_second, size = _SECOND / self.target.work, len(self._integrand.root)
        needed = max(_FIT, 5 * each_second)
        if self._is_nested:
            return Budget(200 + 10 * size, each_second / 8, needed)
        return Budget(1000 + 50 * size, max(_FIT / 2, each_second), needed)

    def _prior_points(self, count: int) -> Array:
        integrand = self._integrand
        if not (count and self._layout.prior_points):
            return integrand.draws[:0]
        drawn = self._layout.prior_points(self._rng, count)
        return drawn[:, integrand.outer] if isinstance(integrand, Marginal) else drawn

    @cached_property
    def _scattered(self) -> Array:
        """Starting points far from the draws: at 3 to 30 SDs on either side, and from the prior."""
        if self._layout.known_modes is not None:
            return self._layout.known_modes
        integrand, count = self._integrand, 1 if self._is_nested else 6
        count *= self._layout.may_have_modes
        steps = self._rng.standard_normal((count, len(integrand.root))) @ integrand.root.T
        steps *= np.geomspace(3, 30, count)[:, None]
        around_draws = np.median(integrand.draws, axis=0) + np.vstack([steps, -steps])
        return np.vstack([around_draws, self._prior_points(4 * count + 2 * bool(count))])

    @cached_property
    def _everything(self) -> Constraints:
        return Constraints(self._integrand, unconstrained(), is_complement=False)

    @cached_property
    def _modes(self) -> list[Search]:
        draws = self._integrand.draws
        near = draws[:: len(draws) // (4 if self._is_nested else 16)][: len(self._scattered)]
        starts = np.vstack([np.median(draws, axis=0), near, self._scattered])
        modes = find_modes(self._integrand, self._everything, [starts])
        # While a high mode was reached only once, others have probably not been (Good, 1953).
        for count in (2, 4, 8):
            lowest = max((mode.log_density for mode in modes), default=0) - _HIGH
            high = [mode for mode in modes if mode.log_density > lowest]
            if (
                len(high) < 2
                or not self._layout.prior_points
                or min(mode.arrivals for mode in high) > 1
            ):
                break
            if len(more := self._prior_points(count * len(self._scattered))):
                modes += find_modes(self._integrand, self._everything, [more])
                modes = merged(modes, self._integrand.root)
        else:
            self._has_failed = True
        return modes

    @property
    def _lean(self) -> Array:
        """How far the draws' mean lies from a single mode. Under constraints it leans alike."""
        integrand = self._integrand
        if len(self._modes) != 1 or not self._layout.has_draws:
            return np.zeros(len(integrand.root))
        gap = np.linalg.solve(integrand.root, integrand.draws.mean(axis=0) - self._modes[0].point)
        return np.where(np.abs(gap) > _LEAST_LEAN, gap, 0.0)

    @cached_property
    def _around_modes(self) -> tuple[Mixture, Array]:
        return around(self._integrand, self._everything, self._modes, self._lean)

    @cached_property
    def _whole(self) -> Integral:
        return Integral(self._integrand, self._around_modes[0], self._budget)

    def has_modes(self) -> bool:
        """Return whether a search from prior draws finds more than one mode of some weight."""
        with suppress(UnsuitedError), _guarded():
            return self._layout.may_have_modes and softmax(self._around_modes[1]).max() < 1 - _TRACE
        return False

    def misses_a_mode(self) -> bool:
        """Return whether one of them holds none of the target's own draws."""
        if not self.has_modes():
            return False
        with _guarded():
            mixture, log_masses = self._around_modes
            owners = mixture.log_densities(self._integrand.draws) + np.log(mixture.shares)
            visited = {mixture.components[k].chart for k in owners.argmax(axis=1)}
            missed = [chart not in visited for chart in mixture.charts]
            return bool(softmax(log_masses) @ missed > _UNVISITED)

    @property
    def _witnesses(self) -> Array:
        draws = self._integrand.draws
        return draws[:: 20 if self._is_nested else 1] if self._layout.has_draws else draws[:0]

    def evidence(self, effort: Effort) -> Estimate:
        """Return the integral of the whole density."""
        try:
            with _guarded():
                whole = self._whole
                if self._has_failed:
                    raise UnsuitedError
                return whole.covering(self._witnesses, effort)
        except UnsuitedError:
            self._has_failed = True
            raise

    def _integral(self, hypothesis: Hypothesis, is_complement: bool) -> Integral:
        integrand, local = self._integrand, hypothesis.renumbered(self.target.positions)
        constraints = Constraints(integrand, local, is_complement)
        mixture, log_masses = self._around_modes
        peaks = np.array([mixture.charts[k].mode.point for k in np.argsort(-log_masses)[:48]])
        slacks, starts = constraints.slacks(integrand.draws), []
        if (
            constraints.slacks(np.vstack([integrand.draws, self._scattered]))[:, : constraints.ties]
            == 0
        ).any():
            raise UnsuitedError  # An equality holds with a mass of its own, and has no density.
        scattered = self._scattered[:: math.ceil(len(constraints.pieces) / 8)]
        for columns in constraints.pieces:
            misses = np.hstack([slacks[:, : constraints.ties], slacks[:, columns].clip(max=0)])
            nearest = integrand.draws[
                np.argsort((misses**2).sum(axis=1))[: 0 if self._is_nested else 2]
            ]
            starts.append(np.vstack([peaks, nearest, scattered]))
        modes = find_modes(integrand, constraints, starts)
        if len({mode.piece for mode in modes}) < len(starts):
            raise UnsuitedError
        return Integral(
            integrand, around(integrand, constraints, modes, self._lean)[0], self._budget
        )

    def mass(self, hypothesis: Hypothesis, effort: Effort, is_complement: bool = False) -> Estimate:
        """Return the mass of a hypothesis or of its complement, or the density at its equalities."""
        half = effort.scaled(1 / math.sqrt(2))
        whole = self.evidence(half)
        with _guarded():
            integral = self._integral(hypothesis, is_complement)
            hits = self._witnesses[: 0 if hypothesis.has_equality else None]
            hits = hits[integral.mixture.constraints.holds(hits)] if len(hits) else hits
            rest = math.sqrt(1 - min(whole.mcse, half.aim) ** 2 / effort.aim**2)
            part = integral.covering(hits, effort.scaled(rest))
            if hypothesis.has_equality or part.log_value > whole.log_value + _WORTH_A_CHECK:
                whole = self._with_modes_near(integral.mixture, half) or whole
        return part / whole

    def _with_modes_near(self, mixture: Mixture, effort: Effort) -> Estimate | None:
        """Integrate the whole anew if an event has led to a mode that was not known."""
        points = np.array([chart.mode.point for chart in mixture.charts])
        if not len(points := points[self._whole.unseen(points, effort.rng) > 3]):
            return None
        known = np.array([mode.point for mode in self._modes])
        modes = find_modes(self._integrand, self._everything, [np.vstack([known, points])])
        if len(modes) <= len(known):
            return None
        self._modes = modes
        del self._around_modes, self._whole
        return self.evidence(effort)

    def draws(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Array:
        """Return the model's points under a hypothesis, chosen from so many that few repeat.

        Those that do are neighbours, so an effective sample size allows for them.
        """
        self.evidence(Effort(0.1, rng, 0.3))
        with _guarded():
            integral = self._integral(hypothesis, False) if hypothesis.parameters else self._whole
            integral.estimate(Effort(0.1, rng, 0.2))
            sample, wholes = integral.drawn(2 * size, rng)
            while (sample.shares**2).sum() * size > 1 and sample.size < 30 * size:
                more, further = integral.drawn(sample.size, rng)
                sample, wholes = sample + more, np.vstack([wholes, further])
            if not sample.is_sound:
                raise UnsuitedError
            order = rng.permutation(len(wholes))
            return np.asarray(wholes[order[resampled(sample.log_weights[None, order], rng, size)]])
