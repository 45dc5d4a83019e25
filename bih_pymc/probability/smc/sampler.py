"""Sequential Monte Carlo (SMC) along a path of distributions (Del Moral, Doucet & Jasra, 2006).

A path multiplies a density by a factor that goes from a constant to the wanted one, such as the
indicator of a hypothesis. The mean of that factor is estimated so:

    particles = draws from the density; estimate = 1
    for each tempering step:
        weights = the step's factor over the previous one
        estimate *= mean(weights)
        resample the particles by their weights, and move them by Hamiltonian Monte Carlo

A pilot run chooses the steps and tunes their moves. These are then frozen, because adapting during a
run would bias it, and independent runs give the estimate and its error. Users know the method as
"staged sampling".
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy.special import logsumexp, softmax

from bih_pymc.hypotheses import Array
from bih_pymc.probability.budget import WORK_PER_SECOND
from bih_pymc.probability.constants import BATCH_SIZE
from bih_pymc.probability.density import Density
from bih_pymc.probability.estimate import Effort, Estimate, Route
from bih_pymc.probability.hamiltonian import Dynamics, State, hamiltonian_move
from bih_pymc.probability.resampling import averaged, systematic_resample
from bih_pymc.progress import tracked

N_RUNS = 32
"""The independent runs, whose spread gives the standard error to within about 13%."""
_PILOT = 500
"""The pilot's fewest particles. It takes ten a coordinate for a covariance, up to four times this."""
_FIRST_SIZE, FEWEST_PARTICLES, _MOST_SIZE = 128, 32, 8192
"""The particles of one run. With fewer, resampling leaves too few ancestors; more are worth no wait."""
_KEPT_ESS = 0.7
"""The share of the effective sample size that a step keeps. Less gives fewer steps, but noisier ones."""
_MIXED = 0.25
"""The rank correlation with their starts below which points count as mixed."""
_LEAST_MOVES, _MOST_MOVES = 3, 16
"""The Hamiltonian moves of a step. Three show whether mixing has stalled, and 16 bound the cost."""
MOST_WORK = 20 * WORK_PER_SECOND
"""The budget of one estimate: a wait that is bearable for a last resort."""


class Schedule(NamedTuple):
    """The tempering parameters of one distribution on a path, or increments to them. All start at zero."""

    progress: float = 0.0
    """From zero to one: the power of a likelihood, or how far soft constraints have closed in."""
    inequality_stiffness: float = 0.0
    equality_stiffness: float = 0.0

    def advanced(self, increment: "Schedule", share: float) -> "Schedule":
        """Add a share of an increment."""
        return Schedule(*(now + more * share for now, more in zip(self, increment, strict=True)))


class TemperingPath(Protocol):
    """Factors on the density, which lead from a constant at `Schedule()` to the wanted one."""

    @property
    def work(self) -> float:
        """About how many arithmetic operations the factor of one point takes, as `Density.work`."""

    def log_factor(self, values: Array, schedule: Schedule) -> tuple[Array, Array]:
        """Return the log of the factor (n,) at some values (n, k), and its gradient by them (n, k)."""

    def next_increment(self, values: Array, schedule: Schedule) -> Schedule:
        """Return how far each tempering parameter may go next; all zero at the end of the path."""

    def log_finish(self, values: Array, schedule: Schedule) -> Array:
        """Return the log of the wanted factor over the last one, of shape (n,)."""


@dataclass(frozen=True)
class TemperingStep:
    """One distribution on the path, and the Hamiltonian move that suits it."""

    schedule: Schedule
    cov_factor: Array
    step_size: float
    moves: int = 1
    has_mixed: bool = True
    """Whether the pilot's moves made its points forget their starts."""

    @property
    def n_leapfrog(self) -> int:
        """The number of leapfrog steps in a move, which go about 1.3 SDs together."""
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
    """Each run's log estimate (runs,), the last points (runs * size, d), their log weights (runs, size)."""

    log_values: Array
    points: Array
    log_weights: Array


class SMCEstimate(NamedTuple):
    """An estimate, the logarithm that each independent run gave, and the last particles (n, d)."""

    estimate: Estimate
    runs: Array
    points: Array


@dataclass
class SMCSampler:
    """The tempering steps from a density to the end of a path, or as far as its pilot came."""

    density: Density
    path: TemperingPath
    rng: np.random.Generator
    steps: list[TemperingStep] = field(default_factory=list)
    pilot_log_value: float = 0.0
    arrived: bool = False

    @classmethod
    @np.errstate(all="ignore")
    def from_pilot(
        cls,
        density: Density,
        path: TemperingPath,
        rng: np.random.Generator,
        most_steps: int = 400,
        patience: float = 1.0,
        floor: float = -math.inf,
    ) -> Self:
        """Choose the steps by a pilot run, which gives up once its log estimate is below the `floor`.

        `patience` multiplies the work that the fewest particles may take.
        """
        smc, points = cls(density, path, rng), density.draw_points(rng, _PILOT)
        if (size := min(10 * points.shape[1], 4 * _PILOT)) > _PILOT:
            points = density.draw_points(rng, size)
        schedule, step_size = Schedule(), 1.0 / points.shape[1] ** 0.25
        for _ in tracked(count(), "Finding the stages"):
            values = density.values(points)
            increment = path.next_increment(values, schedule)
            smc.arrived = not any(increment)
            too_costly = smc.least_share > patience
            too_long = len(smc.steps) >= most_steps
            if smc.arrived or too_costly or too_long or smc.pilot_log_value < floor:
                break
            schedule, log_weights = smc._advance(values, schedule, increment)
            smc.pilot_log_value += logsumexp(log_weights) - math.log(len(points))
            cov_factor = _covariance_factor(points, softmax(log_weights))
            step = TemperingStep(schedule, cov_factor, step_size)
            points, step = smc._tuned(points[systematic_resample(log_weights[None], rng)], step)
            step_size = step.step_size
            smc.steps.append(step)
        return smc

    def _tuned(self, points: Array, step: TemperingStep) -> tuple[Array, TemperingStep]:
        """Adapt the step size, and move until the points have mixed.

        Where a scale must grow with the tail, too few moves leave the points lagging, and the
        estimate falls short by more than its error shows.
        """
        before, correlations = self._ranks(points), [1.0]
        for moves in range(1, _MOST_MOVES + 1):
            points, _, _, acceptance = self._moved(points, replace(step, moves=1))
            # The best acceptance rate is about 0.65 (Beskos et al., 2013).
            change = math.exp(2 * (acceptance - 0.65) / max(moves - 2, 1) ** 0.5)
            step = replace(step, step_size=min(step.step_size * change, 1.2), moves=moves)
            correlations.append(float((before * self._ranks(points)).mean(axis=0).max()))
            # Points in separate modes never mix, so a correlation that has stopped falling will do.
            has_stalled = moves >= _LEAST_MOVES and correlations[-1] > 0.95 * correlations[-3]
            if has_stalled or (moves >= _LEAST_MOVES and correlations[-1] < _MIXED):
                break
        return points, replace(step, has_mixed=correlations[-1] < _MIXED)

    def _ranks(self, points: Array) -> Array:
        """Return the standardised ranks of the points' coordinates and densities."""
        cotangent = 0 * self.density.values(points)
        log_densities, _ = self.density.log_density_and_gradient(points, cotangent)
        ranks = np.column_stack([points, log_densities]).argsort(axis=0).argsort(axis=0)
        return (ranks - ranks.mean()) / ranks.std()

    @property
    def least_share(self) -> float:
        """The share of `MOST_WORK` that the fewest particles take through these steps."""
        return self._cost * FEWEST_PARTICLES / MOST_WORK

    @property
    def _cost(self) -> float:
        """The work of all runs, for each particle in one."""
        rounds = self.density.jumps.rounds if self.density.jumps else 0
        moves = sum(step.moves * (step.n_leapfrog + rounds) + 2 for step in self.steps) + 1
        overhead = 250  # The bookkeeping of a move, which even the cheapest density pays.
        # A leapfrog step has two products with the covariance's factor, at about 16 entries to a unit of work.
        whitening = self.steps[0].cov_factor.size / 8 if self.steps else 0
        return N_RUNS * moves * (overhead + whitening + self.density.work + self.path.work)

    def _advance(
        self, values: Array, schedule: Schedule, increment: Schedule
    ) -> tuple[Schedule, Array]:
        """Go as far as the weights allow, by bisection on the logarithm of the distance."""
        before, _ = self.path.log_factor(values, schedule)
        low, high, power = -60.0, 0.0, 0.0
        for _ in range(14):
            further = schedule.advanced(increment, 2**power)
            log_weights = self.path.log_factor(values, further)[0] - before
            if 1 / (softmax(log_weights) ** 2).sum() < _KEPT_ESS * np.isfinite(log_weights).sum():
                high = power
            elif (low := power) == 0:
                break
            power = (low + high) / 2
        further = schedule.advanced(increment, 2**low)
        return further, self.path.log_factor(values, further)[0] - before

    def _tempered(self, points: Array, schedule: Schedule) -> tuple[Array, Array]:
        log_factor, cotangent = self.path.log_factor(self.density.values(points), schedule)
        log_density, gradient = self.density.log_density_and_gradient(points, cotangent)
        return log_density + log_factor, gradient

    def _moved(self, points: Array, step: TemperingStep) -> State:
        """Make a step's Hamiltonian moves, each after any independence proposals."""
        tempered = partial(self._tempered, schedule=step.schedule)
        state = State(points, *tempered(points))
        for _ in range(step.moves):
            if self.density.jumps:
                state = self.density.jumps.move(state, tempered, self.rng)
            dynamics = step.dynamics(self.rng, len(points))
            state = hamiltonian_move(state, tempered, dynamics, step.n_leapfrog, self.rng)
        return state

    @np.errstate(all="ignore")
    def run(self, runs: int, size: int) -> Particles:
        """Take independent runs of `size` particles through the steps."""
        points, schedule = self.density.draw_points(self.rng, runs * size), Schedule()
        log_values = np.zeros(runs)
        for step in tracked(self.steps, "Sampling in stages"):
            values = self.density.values(points)
            after, before = (self.path.log_factor(values, s)[0] for s in (step.schedule, schedule))
            log_weights = np.nan_to_num(after - before, nan=-np.inf).reshape(runs, size)
            log_values += logsumexp(log_weights, axis=1) - math.log(size)
            points = self._moved(points[systematic_resample(log_weights, self.rng)], step).points
            schedule = step.schedule
        final = self.path.log_finish(self.density.values(points), schedule).reshape(runs, size)
        return Particles(log_values + logsumexp(final, axis=1) - math.log(size), points, final)

    def estimate(self, effort: Effort, share: float = 1.0) -> SMCEstimate:
        """Average runs until they have the precision, or have taken their share of the work."""
        work = min(MOST_WORK, effort.budget.for_precision(self.density.work) * self.density.work)
        most = max(share * min(work / self._cost, _MOST_SIZE), FEWEST_PARTICLES)
        size = int(min(max(share * _FIRST_SIZE, FEWEST_PARTICLES), most))
        spent, totals = 0, np.full(N_RUNS, -np.inf)
        while True:
            log_values, points, _ = self.run(N_RUNS, size)
            totals, spent = np.logaddexp(totals, log_values + math.log(size)), spent + size
            effort.budget.charge(size * self._cost / self.density.work, self.density.work)
            if not np.isfinite(totals).any():
                return SMCEstimate(Estimate(-math.inf, math.inf), totals, points)
            estimate = averaged(totals - math.log(spent), Route.SMC)
            if any(step.moves > _MOST_MOVES / 2 or not step.has_mixed for step in self.steps):
                # Where points mix slowly, or stay in their modes, rare runs carry much of the mean.
                estimate = replace(estimate, mcse=2 * estimate.mcse)
            n_required = spent * ((estimate.mcse / (0.85 * effort.precision)) ** 2 - 1)
            n_in_memory = 4 * BATCH_SIZE / points.size * size
            size = int(min(max(n_required, FEWEST_PARTICLES), most - spent, n_in_memory))
            if estimate.mcse <= effort.precision or size < FEWEST_PARTICLES:
                return SMCEstimate(estimate, totals - math.log(spent), points)


def _covariance_factor(points: Array, weights: Array) -> Array:
    """Return a factor of the weighted covariance, nearer diagonal if points are too few."""
    centred = (points - weights @ points) * np.sqrt(weights)[:, None]
    sds = np.maximum(np.linalg.norm(centred, axis=0), 1e-150)
    shrink = 1e-14 if len(points) >= 10 * len(sds) else len(sds) / (len(points) + len(sds))
    stacked = np.vstack([centred * (1 - shrink) ** 0.5, np.diag(sds) * shrink**0.5])
    return np.linalg.qr(stacked, mode="r").T
