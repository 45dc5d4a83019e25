"""The entry points of sequential Monte Carlo (SMC) for hypotheses: a mass, a density, and draws.

1. Split the hypothesis, or its complement, into pieces, and give each a path (`paths.py`).
2. Run a pilot along each path (`sampler.py`), nearest first, and drop the pieces of negligible mass.
3. Share the effort among the rest by the pilots' estimates, and add up their masses.

One cloud of particles would follow whichever piece is nearest, and never learn that a heavier tail
holds more mass in another. Where pieces overlap, each point is weighted by one over the number
that hold it (Owen, Maximov & Chertkov, 2019).
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
from scipy.special import logsumexp, softmax

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array, Hypothesis, Region
from bih_pymc.hypotheses.cells import covers_everything
from bih_pymc.probability.density import N_TYPICAL, Density
from bih_pymc.probability.estimate import Bound, Effort, Estimate, Route
from bih_pymc.probability.resampling import averaged, systematic_resample
from bih_pymc.probability.singularities import unsettled_error
from bih_pymc.probability.smc.paths import PathInside, PathOutside
from bih_pymc.probability.smc.sampler import FEWEST_PARTICLES, MOST_WORK, SMCSampler

_MOST_PIECES = 32
"""Each piece has a pilot and runs of its own, so past this number neighbours share a path."""
_NEGLIGIBLE = math.log(1e-4)
"""A piece that is bounded by this share of another is given up. All 32 together then hold under 1%."""
_ALL_PIECES = 3.0
"""All pieces together may take so many times the work of one, which is about a minute. The rest get bounds."""
_MOST_STEPS = 150
"""The tempering steps for a mass. They reach some 90 SDs, past which a bound tells a reader enough."""
_MOST_STEPS_WITHOUT_BOUND = 400
"""The same for a density or for draws, which have no bound to fall back on."""
_GRADIENTS_A_STEP = 30
"""Those of a typical tempering step, which has five moves of six leapfrog steps."""
_MOST_DRIFT = 0.1
"""The `PathInside.drift` past which a density has no limit. It is well above its noise in all runs."""


def predicted_error(density: Density, counted: Estimate, effort: Effort) -> float:
    """Return about the least error that SMC can reach within its budget, for a mass of about that of a count.

    A tempering step lowers the log mass by about 0.4, and adds about 1 / particles to the variance.
    """
    steps = 3 - counted.log_value / 0.4
    evaluations = min(MOST_WORK / density.work, effort.budget.for_any_number(density.work))
    particles = evaluations / (_GRADIENTS_A_STEP * steps)
    return math.sqrt(steps / particles) if particles else math.inf


def smc_mass(
    density: Density, hypothesis: Hypothesis, is_complement: bool, effort: Effort
) -> Estimate:
    """Return the mass of a hypothesis or of its complement; a bound if that is out of reach."""
    paths = _paths(density, hypothesis, is_complement, effort.rng)
    pieces = _PieceSamplers(density, paths, effort.rng, _MOST_STEPS, _patience(density, effort))
    if pieces.arrived and math.isfinite((estimate := pieces.estimate(effort)[0]).log_value):
        return estimate
    return Estimate(min(pieces.log_ceiling, -1e-3), math.inf, frozenset({Route.SMC}), Bound.BELOW)


def smc_density(density: Density, hypothesis: Hypothesis, effort: Effort) -> Estimate:
    """Return the joint density of the equalities at zero, times the mass of the inequalities."""
    paths = _paths(density, hypothesis, False, effort.rng)
    pieces = _PieceSamplers(
        density, paths, effort.rng, _MOST_STEPS_WITHOUT_BOUND, _patience(density, effort)
    )
    if pieces.arrived:
        estimate, drift = pieces.estimate(effort)
        if drift < _MOST_DRIFT and math.isfinite(estimate.log_value):
            return estimate
    raise unsettled_error(hypothesis)


def smc_draws(
    density: Density, hypothesis: Hypothesis, rng: np.random.Generator, runs: int, size: int
) -> Array:
    """Return points inside a hypothesis, of shape (runs, size, d). The runs are independent."""
    paths = _paths(density, hypothesis, False, rng)
    pieces = _PieceSamplers(density, paths, rng, _MOST_STEPS_WITHOUT_BOUND)
    if not pieces.arrived or (points := pieces.draws(runs, size)) is None:
        raise ModelError(f"No draw could be found that satisfies {hypothesis.name}. Can it hold?")
    return points


def _patience(density: Density, effort: Effort) -> float:
    """Return the share of SMC's own budget that the call has left for it."""
    return min(effort.budget.for_any_number(density.work) * density.work / MOST_WORK, 1)


def _paths(
    density: Density, hypothesis: Hypothesis, is_complement: bool, rng: np.random.Generator
) -> list[PathInside]:
    """Return a path into each region or, for a complement, each way to break a constraint of every one."""
    local, most, choices = hypothesis.renumbered(density.positions), _MOST_PIECES, []
    draws = density.values(density.draw_points(rng, N_TYPICAL))
    if not is_complement:
        return [PathInside(replace(local, regions=x), draws) for x in _bundles(local.regions, most)]
    for region in local.regions:
        bundles = _bundles([*region.linear, *region.nonlinear], most)
        most //= len(bundles)
        choices.append([Region.of(rows) for rows in bundles])
    ways = [way for way in product(*choices) if not covers_everything(way)] or [local.regions]
    return [PathOutside(replace(local, regions=way), draws) for way in ways]


def _bundles[T](members: Sequence[T], most: int) -> list[tuple[T, ...]]:
    """Group neighbours, so that there are at most `most` groups."""
    step = math.ceil(len(members) / most)
    return [tuple(members[k : k + step]) for k in range(0, len(members), step)]


class _PieceSamplers:
    """A sampler for each of some pieces that holds more than a trace of their mass."""

    def __init__(
        self,
        density: Density,
        paths: Sequence[PathInside],
        rng: np.random.Generator,
        most_steps: int,
        patience: float = 1.0,
    ) -> None:
        self._rng, floor, left = rng, -math.inf, _ALL_PIECES * patience
        samplers: dict[PathInside, SMCSampler] = {}
        self._log_masses: dict[PathInside, float] = {}
        """Each pilot's estimate of the mass that its last soft constraints let through."""
        for path in sorted(paths, key=lambda path: path.distance):
            lowest = floor - path.log_start - path.log_margin
            samplers[path] = SMCSampler.from_pilot(
                density, path, rng, most_steps, min(patience, left), lowest
            )
            left -= samplers[path].least_share
            self._log_masses[path] = samplers[path].pilot_log_value + path.log_start
            if samplers[path].arrived:
                floor = max(floor, self._log_masses[path] + _NEGLIGIBLE)
        kept = [path for path in samplers if not self._log_masses[path] + path.log_margin < floor]
        for path in kept:
            path.others = [other for other in kept if other is not path]
        self._samplers = {path: samplers[path] for path in kept}
        self.arrived = all(samplers[path].arrived for path in kept)

    @property
    def log_ceiling(self) -> float:
        """What the mass hardly exceeds, with a margin for the pilots' noise."""
        ceilings = [
            self._log_masses[path] + path.log_margin + 1 + len(sampler.steps) / 20
            for path, sampler in self._samplers.items()
        ]
        return float(logsumexp(ceilings))

    @property
    def _shares(self) -> Array:
        """The part of the effort that each piece gets: its share of the mass, but 1% at least."""
        return softmax([self._log_masses[path] for path in self._samplers]).clip(0.01)

    def estimate(self, effort: Effort) -> tuple[Estimate, float]:
        """Return the sum over the pieces, and how far a density still drifts as its kernels narrow."""
        parts, drifts = [], []
        for (path, sampler), share in zip(self._samplers.items(), self._shares, strict=True):
            part = sampler.estimate(replace(effort, precision=effort.precision / share**0.5), share)
            if math.isfinite(part.estimate.log_value):
                parts.append(part)
                drifts.append(_drift(path, sampler, sampler.density.values(part.points)))
        if not parts:
            return Estimate(-math.inf, math.inf), 0.0
        weights = softmax([part.estimate.log_value for part in parts])
        # Each piece's run starts from the same stretch of the chains, so errors may be shared.
        total = averaged(logsumexp([part.runs for part in parts], axis=0), Route.SMC)
        apart = math.hypot(*weights * [part.estimate.mcse for part in parts])
        return replace(total, mcse=max(total.mcse, apart)), float(weights @ drifts)

    def draws(self, runs: int, size: int) -> Array | None:
        """Return points (runs, size, d), in each piece as often as its mass says."""
        points, log_weights = [], []
        for sampler, share in zip(self._samplers.values(), self._shares, strict=True):
            # With four particles for each that is kept, few are kept twice.
            count = max(math.ceil(4 * size * share), FEWEST_PARTICLES)
            log_values, particles, final = sampler.run(runs, count)
            points.append(particles.reshape(runs, count, -1))
            final = np.maximum(final, -1e300)
            log_weights.append(log_values[:, None] + final - logsumexp(final, 1, keepdims=True))
        joined, weights = np.hstack(points), np.hstack(log_weights)
        if not np.isfinite(weights.max(axis=1)).all():
            return None
        chosen = systematic_resample(weights, self._rng).reshape(runs, -1)
        chosen = chosen[:, np.arange(size) * chosen.shape[1] // size]
        return np.concatenate(joined)[self._rng.permuted(chosen, axis=1)]


def _drift(path: PathInside, sampler: SMCSampler, values: Array) -> float:
    """Return the last step's drift. A redundant equality makes the density grow as the stiffness."""
    if not path.has_density(values):
        return 1.0
    return path.drift(values, sampler.steps[-1].schedule) if sampler.steps else 0.0
