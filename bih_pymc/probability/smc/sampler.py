"""Sequential Monte Carlo along a path of distributions (Del Moral, Doucet & Jasra, 2006).

A pilot chooses the stages and tunes a Hamiltonian move for each. These are then frozen, because
adapting during a run would bias it, and independent runs give the estimate and its error.
"""

import math
from dataclasses import dataclass, replace
from itertools import count
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp, softmax

from bih_pymc.hypotheses.expressions import Array
from bih_pymc.probability.estimate import Effort, Estimate, Route
from bih_pymc.probability.resampling import averaged, resampled
from bih_pymc.probability.smc.jumps import Jumps
from bih_pymc.probability.target import Target
from bih_pymc.progress import tracked

type _State = tuple[Array, Array, Array]
"""Points, with their log densities and gradients."""

START = np.zeros(3)
RUNS = 32
_PILOT = 500
_FIRST_SIZE, LEAST_SIZE, _MOST_SIZE = 128, 32, 8192
_KEPT = 0.7
"""The share of the effective sample size that a stage keeps."""
_LEAST_MOVES, _MOST_MOVES = 3, 16
_FORGOTTEN = 0.25
_ACCEPTANCE = 0.65
_OWN_WORK = 250
_MOST_WORK = 2e10
"""The bound on one estimate, in nanoseconds of a typical core."""


@runtime_checkable
class Multimodal(Protocol):
    """A target that may know of other modes than those of its draws."""

    jumps: Jumps | None


class Path(Protocol):
    """Factors on the density, which lead from a constant at `START` to the wanted one."""

    @property
    def work(self) -> float:
        """About how many nanoseconds the factor of one point takes."""

    def log_factor(self, values: Array, place: Array) -> tuple[Array, Array]:
        """Return the log of the factor, and its gradient by the values."""

    def room(self, values: Array, place: Array) -> Array:
        """Return how far each coordinate of the place may go next; all zero at the end of the path."""

    def log_finish(self, values: Array, place: Array) -> Array:
        """Return the log of the wanted factor over the last one."""


@dataclass(frozen=True)
class Stage:
    """A place on the path, and the move that suits it."""

    place: Array
    root: Array
    step: float
    moves: int = 1

    @property
    def leaps(self) -> int:
        """The number of leapfrog steps in a move."""
        return min(max(round(1.3 / self.step), 3), 10)


@dataclass(frozen=True)
class Runs:
    """An estimate, the logarithm that each independent run gave, and the last run's values."""

    estimate: Estimate
    runs: Array
    values: Array


class SMCSampler:
    """The stages from a target to the end of a path."""

    def __init__(
        self,
        target: Target,
        path: Path,
        rng: np.random.Generator,
        most_stages: int = 400,
        patience: float = 1.0,
        floor: float = -math.inf,
    ) -> None:
        """`patience` multiplies the work that the fewest particles may take.

        The pilot gives up once its logarithm is below the `floor`.
        """
        self.target, self.path, self.rng = target, path, rng
        self._jumps = target.jumps if isinstance(target, Multimodal) else None
        self.stages: list[Stage] = []
        self.pilot_log_value, self.arrived = 0.0, False
        with np.errstate(all="ignore"):
            self._plan(most_stages, patience * _MOST_WORK, floor)

    def _plan(self, most_stages: int, most_work: float, floor: float) -> None:
        points = self.target.start(self.rng, _PILOT)
        if (size := min(10 * points.shape[1], 4 * _PILOT)) > _PILOT:
            points = self.target.start(self.rng, size)
        place, step = START, 1.0 / points.shape[1] ** 0.25
        for _ in tracked(count(), "Finding the stages"):
            values = self.target.values(points)
            room = self.path.room(values, place)
            self.arrived = not room.any()
            too_long = len(self.stages) >= most_stages or self._cost * LEAST_SIZE > most_work
            if self.arrived or too_long or self.pilot_log_value < floor:
                return
            place, log_weights = self._advance(values, place, room)
            self.pilot_log_value += logsumexp(log_weights) - math.log(len(points))
            stage = Stage(place, _root(points, softmax(log_weights)), step)
            points = points[resampled(log_weights[None], self.rng)]
            points, stage = self._tuned(points, stage)
            step = stage.step
            self.stages.append(stage)

    def _tuned(self, points: Array, stage: Stage) -> tuple[Array, Stage]:
        """Adapt the step size, and move until the points have forgotten where they were.

        Where a scale must grow with the tail, too few moves leave the points lagging, and the
        estimate falls short by more than its error shows.
        """
        before, memories = self._marks(points), [1.0]
        for moves in range(1, _MOST_MOVES + 1):
            points, acceptance = self.move(points, replace(stage, moves=1))
            step = stage.step * math.exp(2 * (acceptance - _ACCEPTANCE) / max(moves - 2, 1) ** 0.5)
            stage = replace(stage, step=min(step, 1.2), moves=moves)
            memories.append(float((before * self._marks(points)).mean(axis=0).max()))
            # Points in separate modes never forget, so a memory that has stopped fading will do.
            if moves >= _LEAST_MOVES and (
                memories[-1] < _FORGOTTEN or memories[-1] > 0.95 * memories[-3]
            ):
                break
        return points, stage

    def _marks(self, points: Array) -> Array:
        """Return the standardised ranks of the points' coordinates and densities."""
        heights, _ = self.target.density(points, 0 * self.target.values(points))
        ranks = np.column_stack([points, heights]).argsort(axis=0).argsort(axis=0)
        return np.asarray((ranks - ranks.mean()) / ranks.std())

    @property
    def _cost(self) -> float:
        """The work of all runs, for each particle in one."""
        rounds = self._jumps.rounds if self._jumps else 0
        moves = sum(stage.moves * (stage.leaps + rounds) + 2 for stage in self.stages) + 1
        return RUNS * moves * (_OWN_WORK + self.target.work + self.path.work)

    def _advance(self, values: Array, place: Array, room: Array) -> tuple[Array, Array]:
        """Go as far as the weights allow, by bisection on the logarithm of the distance."""
        before, _ = self.path.log_factor(values, place)
        low, high, power = -60.0, 0.0, 0.0
        for _ in range(14):
            log_weights = self.path.log_factor(values, place + room * 2**power)[0] - before
            if 1 / (softmax(log_weights) ** 2).sum() < _KEPT * np.isfinite(log_weights).sum():
                high = power
            elif (low := power) == 0:
                break
            power = (low + high) / 2
        further = place + room * 2**low
        return further, self.path.log_factor(values, further)[0] - before

    def _energy(self, points: Array, place: Array) -> tuple[Array, Array]:
        log_factor, pull = self.path.log_factor(self.target.values(points), place)
        log_density, gradient = self.target.density(points, pull)
        return log_density + log_factor, gradient

    def move(self, points: Array, stage: Stage) -> tuple[Array, float]:
        """Make Hamiltonian moves; also return the share of the last that was accepted."""
        height, gradient = self._energy(points, stage.place)
        for _ in range(stage.moves):
            if self._jumps:
                points, height, gradient = self._jumped(
                    self._jumps, (points, height, gradient), stage
                )
            # A spread of step sizes serves the narrow places of a distribution as well.
            step = stage.step * np.exp(0.4 - 0.5 * self.rng.standard_exponential((len(points), 1)))
            momentum = self.rng.standard_normal(points.shape)
            before = height - (momentum**2).sum(axis=1) / 2
            there, slope = points, gradient
            for leap in range(stage.leaps):
                momentum += (step if leap else step / 2) * (slope @ stage.root)
                there = there + step * (momentum @ stage.root.T)
                there = np.where(np.isfinite(there), there, points)
                reached, slope = self._energy(there, stage.place)
            momentum += step / 2 * (slope @ stage.root)
            gain = reached - (momentum**2).sum(axis=1) / 2 - before
            (points, height, gradient), taken = self._accepted(
                (points, height, gradient), (there, reached, slope), gain
            )
        return points, float(taken.mean())

    def _jumped(self, jumps: Jumps, state: _State, stage: Stage) -> _State:
        for _ in range(jumps.rounds):
            there, log_ratio = jumps.propose(state[0], self.rng)
            reached, slope = self._energy(there, stage.place)
            state, _ = self._accepted(
                state, (there, reached, slope), reached - state[1] + log_ratio
            )
        return state

    def _accepted(self, old: _State, new: _State, gain: Array) -> tuple[_State, NDArray[np.bool_]]:
        """Apply Metropolis's rule."""
        taken = (gain > -self.rng.standard_exponential(len(gain))) & np.isfinite(new[1])
        points, gradient = (np.where(taken[:, None], new[k], old[k]) for k in (0, 2))
        return (points, np.where(taken, new[1], old[1]), gradient), taken

    def run(self, runs: int, size: int) -> tuple[Array, Array, Array]:
        """Return the log estimate of each run, its last points and their final log weights."""
        points, place = self.target.start(self.rng, runs * size), START
        log_values = np.zeros(runs)
        with np.errstate(all="ignore"):
            for stage in tracked(self.stages, "Sampling in stages"):
                values = self.target.values(points)
                after, before = (self.path.log_factor(values, s)[0] for s in (stage.place, place))
                log_weights = np.nan_to_num(after - before, nan=-np.inf).reshape(runs, size)
                log_values += logsumexp(log_weights, axis=1) - math.log(size)
                points, _ = self.move(points[resampled(log_weights, self.rng)], stage)
                place = stage.place
            final = self.path.log_finish(self.target.values(points), place).reshape(runs, size)
            return log_values + logsumexp(final, axis=1) - math.log(size), points, final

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


def _root(points: Array, weights: Array) -> Array:
    """Return a square root of the weighted covariance, nearer diagonal if points are too few."""
    centred = (points - weights @ points) * np.sqrt(weights)[:, None]
    sds = np.maximum(np.linalg.norm(centred, axis=0), 1e-150)
    shrink = 1e-14 if len(points) >= 10 * len(sds) else len(sds) / (len(points) + len(sds))
    stacked = np.vstack([centred * (1 - shrink) ** 0.5, np.diag(sds) * shrink**0.5])
    return np.linalg.qr(stacked, mode="r").T
