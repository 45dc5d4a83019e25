"""Staged sampling into each piece of a union, or of a complement, apart.

One cloud of particles follows whichever piece is nearest, and never learns that a heavier tail
holds more mass in another. Where pieces overlap, each point is weighted by one over the number
that hold it (Owen, Maximov & Chertkov, 2019), so their masses add up.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
from scipy.special import logsumexp, softmax

from bih_pymc.hypotheses.cells import covers_everything
from bih_pymc.hypotheses.expressions import Array
from bih_pymc.hypotheses.hypothesis import Hypothesis, Region
from bih_pymc.probability.estimate import Effort, Estimate, Route
from bih_pymc.probability.resampling import averaged, resampled
from bih_pymc.probability.smc.paths import Inside, Outside
from bih_pymc.probability.smc.sampler import LEAST_SIZE, SMCSampler
from bih_pymc.probability.target import Target

_SCALING_DRAWS = 1000
_MOST_PIECES = 32
"""Past this number, neighbours share a path."""
_NEGLIGIBLE = math.log(1e-4)
"""A piece is given up once it is bounded by this share of one that was reached."""
_LEAST_SHARE = 0.01


def inside(target: Target, hypothesis: Hypothesis, rng: np.random.Generator) -> list[Inside]:
    """Return a path into each region of a hypothesis."""
    local, draws = _scaled(target, hypothesis, rng)
    bundles = _bundles(local.regions, _MOST_PIECES)
    return [Inside(replace(local, regions=own), draws) for own in bundles]


def outside(target: Target, hypothesis: Hypothesis, rng: np.random.Generator) -> list[Inside]:
    """Return a path for each way to break one constraint of every region."""
    (local, draws), room, choices = _scaled(target, hypothesis, rng), _MOST_PIECES, []
    for region in local.regions:
        bundles = _bundles([*region.linear, *region.nonlinear], room)
        room //= len(bundles)
        choices.append([Region.of(rows) for rows in bundles])
    ways = [own for own in product(*choices) if not covers_everything(own)] or [local.regions]
    return [Outside(replace(local, regions=own), draws) for own in ways]


def _scaled(
    target: Target, hypothesis: Hypothesis, rng: np.random.Generator
) -> tuple[Hypothesis, Array]:
    draws = target.values(target.start(rng, _SCALING_DRAWS))
    return hypothesis.renumbered(target.positions), draws


def _bundles[T](members: Sequence[T], most: int) -> list[tuple[T, ...]]:
    step = math.ceil(len(members) / most)
    return [tuple(members[k : k + step]) for k in range(0, len(members), step)]


class Pieces:
    """The stages into those of some pieces that hold more than a trace of their mass."""

    def __init__(
        self, target: Target, paths: Sequence[Inside], rng: np.random.Generator, most_stages: int
    ) -> None:
        self._rng, floor = rng, -math.inf
        tried: list[tuple[Inside, SMCSampler]] = []
        for path in sorted(paths, key=lambda path: path.distance):
            lowest = floor - path.log_start - path.log_slack
            tried.append((path, SMCSampler(target, path, rng, most_stages, floor=lowest)))
            if tried[-1][1].arrived:
                floor = max(floor, _log_soft_mass(*tried[-1]) + _NEGLIGIBLE)
        self._kept = [own for own in tried if not _log_soft_mass(*own) + own[0].log_slack < floor]
        for path, _ in self._kept:
            path.others = [other for other, _ in self._kept if other is not path]
        self.arrived = all(staging.arrived for _, staging in self._kept)

    @property
    def log_ceiling(self) -> float:
        """What the mass hardly exceeds, with a margin for the pilots' noise."""
        return float(
            logsumexp(
                [
                    _log_soft_mass(path, staging) + path.log_slack + 1 + len(staging.stages) / 20
                    for path, staging in self._kept
                ]
            )
        )

    @property
    def _shares(self) -> Array:
        """The part of the effort that each piece gets."""
        return np.maximum(softmax([_log_soft_mass(*own) for own in self._kept]), _LEAST_SHARE)

    def estimate(self, effort: Effort) -> tuple[Estimate, float]:
        """Add up the pieces; also return how far a density still drifts as its kernels narrow."""
        found = [
            staging.estimate(replace(effort, precision=effort.precision / share**0.5), share)
            for (_, staging), share in zip(self._kept, self._shares, strict=True)
        ]
        seen = [
            (own, _drift(path, staging, own.values))
            for own, (path, staging) in zip(found, self._kept, strict=True)
            if math.isfinite(own.estimate.log_value)
        ]
        if not seen:
            return found[0].estimate, 0.0
        weights = softmax([own.estimate.log_value for own, _ in seen])
        # Each piece's run starts from the same stretch of the chains, so errors may be shared.
        total = averaged(logsumexp([own.runs for own, _ in seen], axis=0), Route.SMC)
        apart = math.hypot(*weights * [own.estimate.mcse for own, _ in seen])
        drift = float(weights @ [drift for _, drift in seen])
        return replace(total, mcse=max(total.mcse, apart)), drift

    def draws(self, runs: int, size: int) -> Array | None:
        """Return points by independent run, in each piece as often as its mass says."""
        points, log_weights = [], []
        for (_, staging), share in zip(self._kept, self._shares, strict=True):
            # With four particles for each that is kept, few are kept twice.
            count = max(math.ceil(4 * size * share), LEAST_SIZE)
            log_values, own, final = staging.run(runs, count)
            points.append(own.reshape(runs, count, -1))
            final = np.maximum(final, -1e300)
            log_weights.append(log_values[:, None] + final - logsumexp(final, 1, keepdims=True))
        joined, weights = np.hstack(points), np.hstack(log_weights)
        if not np.isfinite(weights.max(axis=1)).all():
            return None
        chosen = resampled(weights, self._rng).reshape(runs, -1)
        chosen = chosen[:, np.arange(size) * chosen.shape[1] // size]
        return np.concatenate(joined)[self._rng.permuted(chosen, axis=1)]


def _drift(path: Inside, staging: SMCSampler, values: Array) -> float:
    """Each redundant equality makes the density grow in step with the kernels' stiffness."""
    if not path.has_density(values):
        return 1.0
    return abs(path.drift(values, staging.stages[-1].place)) if staging.stages else 0.0


def _log_soft_mass(path: Inside, staging: SMCSampler) -> float:
    """Return the pilot's estimate of the mass that the last soft walls let through."""
    return staging.pilot_log_value + path.log_start
