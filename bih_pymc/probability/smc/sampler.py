"""Sequential Monte Carlo along a path of distributions (Del Moral, Doucet & Jasra, 2006).

A pilot chooses the stages and tunes a Hamiltonian move for each. These are then frozen, because
adapting during a run would bias it, and independent runs give the estimate and its error.
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy.special import logsumexp, softmax

from bih_pymc.hypotheses import Array
from bih_pymc.probability.density import Density
from bih_pymc.probability.estimate import Effort, Estimate, Route
from bih_pymc.probability.hamiltonian import Dynamics, State, hamiltonian_move
from bih_pymc.probability.resampling import averaged, systematic_resample
from bih_pymc.progress import tracked

RUNS = 32
_PILOT = 500
_FIRST_SIZE, LEAST_SIZE, _MOST_SIZE = 128, 32, 8192
_KEPT = 0.7
"""The share of the effective sample size that a stage keeps."""
_LEAST_MOVES, _MOST_MOVES = 3, 16
_FORGOTTEN = 0.25
_ACCEPTANCE = 0.65
_OVERHEAD = 250
_MOST_WORK = 2e10
"""The bound on one estimate, in nanoseconds of a typical core."""


class Schedule(NamedTuple):
    """The tempering parameters of one stage, or increments to them. All start at zero."""

    progress: float = 0.0
    """From zero to one: the power of a likelihood, or how far soft constraints have closed in."""
    inequality_stiffness: float = 0.0
    equality_stiffness: float = 0.0

    def advanced(self, increment: "Schedule", share: float) -> "Schedule":
        """Add a share of an increment."""
        return Schedule(*(now + more * share for now, more in zip(self, increment, strict=True)))


class Path(Protocol):
    """Factors on the density, which lead from a constant at `Schedule()` to the wanted one."""

    @property
    def work(self) -> float:
        """About how many nanoseconds the factor of one point takes."""

    def log_factor(self, values: Array, schedule: Schedule) -> tuple[Array, Array]:
        """Return the log of the factor, and its gradient by the values."""

    def room(self, values: Array, schedule: Schedule) -> Schedule:
        """Return how far each tempering parameter may go next; all zero at the end of the path."""

    def log_finish(self, values: Array, schedule: Schedule) -> Array:
        """Return the log of the wanted factor over the last one."""


@dataclass(frozen=True)
class Stage:
    """One distribution on the path, and the Hamiltonian move that suits it."""

    schedule: Schedule
    cov_factor: Array
    step_size: float
    moves: int = 1

    @property
    def steps(self) -> int:
        """The number of leapfrog steps in a move."""
        return min(max(round(1.3 / self.step_size), 3), 10)

    def dynamics(self, rng: np.random.Generator, size: int) -> Dynamics:
        """Return straight motion for some points, in the coordinates that `cov_factor` whitens."""
        # A spread of step sizes serves the narrow parts of a distribution as well.
        step_size = self.step_size * np.exp(0.4 - 0.5 * rng.standard_exponential((size, 1)))
        return Dynamics(
            kick=lambda gradient: step_size * (gradient @ self.cov_factor),
            drift=lambda points, p: (points + step_size * (p @ self.cov_factor.T), p),
            log_joint=lambda state, p: state.log_density - (p**2).sum(axis=1) / 2,
        )


class Particles(NamedTuple):
    """The log estimate of each run, the last points of all runs, and their log weights by run."""

    log_values: Array
    points: Array
    log_weights: Array


class Runs(NamedTuple):
    """An estimate, the logarithm that each independent run gave, and the last run's values."""

    estimate: Estimate
    runs: Array
    values: Array


@dataclass
class SMCSampler:
    """The stages from a target to the end of a path, or as far as its pilot came."""

    target: Density
    path: Path
    rng: np.random.Generator
    stages: list[Stage] = field(default_factory=list)
    pilot_log_value: float = 0.0
    arrived: bool = False

    @classmethod
    @np.errstate(all="ignore")
    def from_pilot(
        cls,
        target: Density,
        path: Path,
        rng: np.random.Generator,
        most_stages: int = 400,
        patience: float = 1.0,
        floor: float = -math.inf,
    ) -> Self:
        """Choose the stages by a pilot run, which gives up once its log estimate is below the `floor`.

        `patience` multiplies the work that the fewest particles may take.
        """
        smc, points = cls(target, path, rng), target.draw_points(rng, _PILOT)
        if (size := min(10 * points.shape[1], 4 * _PILOT)) > _PILOT:
            points = target.draw_points(rng, size)
        schedule, step_size = Schedule(), 1.0 / points.shape[1] ** 0.25
        for _ in tracked(count(), "Finding the stages"):
            values = target.values(points)
            room = path.room(values, schedule)
            smc.arrived = not any(room)
            too_costly = smc._cost * LEAST_SIZE > patience * _MOST_WORK
            too_long = len(smc.stages) >= most_stages
            if smc.arrived or too_costly or too_long or smc.pilot_log_value < floor:
                break
            schedule, log_weights = smc._advance(values, schedule, room)
            smc.pilot_log_value += logsumexp(log_weights) - math.log(len(points))
            stage = Stage(schedule, _covariance_factor(points, softmax(log_weights)), step_size)
            points, stage = smc._tuned(points[systematic_resample(log_weights[None], rng)], stage)
            step_size = stage.step_size
            smc.stages.append(stage)
        return smc

    def _tuned(self, points: Array, stage: Stage) -> tuple[Array, Stage]:
        """Adapt the step size, and move until the points have forgotten where they were.

        Where a scale must grow with the tail, too few moves leave the points lagging, and the
        estimate falls short by more than its error shows.
        """
        before, memories = self._ranks(points), [1.0]
        for moves in range(1, _MOST_MOVES + 1):
            points, _, _, acceptance = self._moved(points, replace(stage, moves=1))
            change = math.exp(2 * (acceptance - _ACCEPTANCE) / max(moves - 2, 1) ** 0.5)
            stage = replace(stage, step_size=min(stage.step_size * change, 1.2), moves=moves)
            memories.append(float((before * self._ranks(points)).mean(axis=0).max()))
            # Points in separate modes never forget, so a memory that has stopped fading will do.
            has_stalled = moves >= _LEAST_MOVES and memories[-1] > 0.95 * memories[-3]
            if has_stalled or (moves >= _LEAST_MOVES and memories[-1] < _FORGOTTEN):
                break
        return points, stage

    def _ranks(self, points: Array) -> Array:
        """Return the standardised ranks of the points' coordinates and densities."""
        heights, _ = self.target.log_density_and_gradient(points, 0 * self.target.values(points))
        ranks = np.column_stack([points, heights]).argsort(axis=0).argsort(axis=0)
        return (ranks - ranks.mean()) / ranks.std()

    @property
    def _cost(self) -> float:
        """The work of all runs, for each particle in one."""
        rounds = self.target.jumps.rounds if self.target.jumps else 0
        moves = sum(stage.moves * (stage.steps + rounds) + 2 for stage in self.stages) + 1
        return RUNS * moves * (_OVERHEAD + self.target.work + self.path.work)

    def _advance(self, values: Array, schedule: Schedule, room: Schedule) -> tuple[Schedule, Array]:
        """Go as far as the weights allow, by bisection on the logarithm of the distance."""
        before, _ = self.path.log_factor(values, schedule)
        low, high, power = -60.0, 0.0, 0.0
        for _ in range(14):
            further = schedule.advanced(room, 2**power)
            log_weights = self.path.log_factor(values, further)[0] - before
            if 1 / (softmax(log_weights) ** 2).sum() < _KEPT * np.isfinite(log_weights).sum():
                high = power
            elif (low := power) == 0:
                break
            power = (low + high) / 2
        further = schedule.advanced(room, 2**low)
        return further, self.path.log_factor(values, further)[0] - before

    def _density(self, points: Array, schedule: Schedule) -> tuple[Array, Array]:
        log_factor, cotangent = self.path.log_factor(self.target.values(points), schedule)
        log_density, gradient = self.target.log_density_and_gradient(points, cotangent)
        return log_density + log_factor, gradient

    def _moved(self, points: Array, stage: Stage) -> State:
        """Make a stage's Hamiltonian moves, each after any independence proposals."""
        density = partial(self._density, schedule=stage.schedule)
        state = State(points, *density(points))
        for _ in range(stage.moves):
            if self.target.jumps:
                state = self.target.jumps.move(state, density, self.rng)
            dynamics = stage.dynamics(self.rng, len(points))
            state = hamiltonian_move(state, density, dynamics, stage.steps, self.rng)
        return state

    @np.errstate(all="ignore")
    def run(self, runs: int, size: int) -> Particles:
        """Take independent runs of `size` particles through the stages."""
        points, schedule = self.target.draw_points(self.rng, runs * size), Schedule()
        log_values = np.zeros(runs)
        for stage in tracked(self.stages, "Sampling in stages"):
            values = self.target.values(points)
            after, before = (self.path.log_factor(values, s)[0] for s in (stage.schedule, schedule))
            log_weights = np.nan_to_num(after - before, nan=-np.inf).reshape(runs, size)
            log_values += logsumexp(log_weights, axis=1) - math.log(size)
            points = self._moved(points[systematic_resample(log_weights, self.rng)], stage).points
            schedule = stage.schedule
        final = self.path.log_finish(self.target.values(points), schedule).reshape(runs, size)
        return Particles(log_values + logsumexp(final, axis=1) - math.log(size), points, final)

    def estimate(self, effort: Effort, share: float = 1.0) -> Runs:
        """Average runs until they have the precision, or have taken their share of the work."""
        most = max(share * min(_MOST_WORK / self._cost, _MOST_SIZE), LEAST_SIZE)
        size = int(min(max(share * _FIRST_SIZE, LEAST_SIZE), most))
        spent, totals = 0, np.full(RUNS, -np.inf)
        while True:
            log_values, points, _ = self.run(RUNS, size)
            totals, spent = np.logaddexp(totals, log_values + math.log(size)), spent + size
            if not np.isfinite(totals).any():
                return Runs(Estimate(-math.inf, math.inf), totals, self.target.values(points))
            estimate = averaged(totals - math.log(spent), Route.SMC)
            if max((stage.moves for stage in self.stages), default=0) > _MOST_MOVES / 2:
                # Where points mix slowly, rare runs carry much of the mean and are seldom seen.
                estimate = replace(estimate, mcse=2 * estimate.mcse)
            lacking = spent * ((estimate.mcse / (0.85 * effort.precision)) ** 2 - 1)
            size = int(min(max(lacking, LEAST_SIZE), most - spent, 2**22 / points.size * size))
            if estimate.mcse <= effort.precision or size < LEAST_SIZE:
                return Runs(estimate, totals - math.log(spent), self.target.values(points))


def _covariance_factor(points: Array, weights: Array) -> Array:
    """Return a factor of the weighted covariance, nearer diagonal if points are too few."""
    centred = (points - weights @ points) * np.sqrt(weights)[:, None]
    sds = np.maximum(np.linalg.norm(centred, axis=0), 1e-150)
    shrink = 1e-14 if len(points) >= 10 * len(sds) else len(sds) / (len(points) + len(sds))
    stacked = np.vstack([centred * (1 - shrink) ** 0.5, np.diag(sds) * shrink**0.5])
    return np.linalg.qr(stacked, mode="r").T
