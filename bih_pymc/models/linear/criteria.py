"""Predictive criteria of the normal linear model under the conjugate prior, without draws.

Every moment of the truncated posterior is a ratio of two masses, or the slope of a log mass.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special, stats

from bih_pymc.graphs.chains import Chains
from bih_pymc.hypotheses.expressions import Array
from bih_pymc.models.linear.priors.splitting import Subspace
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.priors.conjugate import Conjugate
from bih_pymc.probability.estimate import Effort
from bih_pymc.probability.normal.mixture import NormalMixture
from bih_pymc.probability.normal.unions import union_inside
from bih_pymc.progress import tracked

_STEP = 0.05
_PRECISION = 0.002


@dataclass(frozen=True)
class Moments:
    """The posterior under a hypothesis, in coordinates c that are orthonormal in the design."""

    prior: Conjugate
    space: Subspace
    seed: int

    @property
    def _weight(self) -> float:
        return 1 + (self.prior.a0 or 0.0)

    def _log_mass(self, mean: Array, root: Array, shape: float, rate: float) -> float:
        """Return the log mass of the inequalities, always on the same random points."""
        space = self.space
        if not space.hypothesis.regions[0].parameters:
            return 0.0
        mixture = NormalMixture.scaled(space.basis @ mean, space.basis @ root, shape, rate)
        return union_inside(
            mixture, space.hypothesis.regions, Effort(_PRECISION, np.random.default_rng(self.seed))
        ).log_value

    def _shifted(self, shape: float = 0.0, mean: Array | float = 0.0) -> float:
        own, rate = self.prior.variance(self.space)
        root = np.eye(self.space.size) / self._weight**0.5
        return self._log_mass(self.space.along / self._weight + mean, root, own + shape, rate)

    @cached_property
    def _log_fit(self) -> float:
        return self._shifted()

    def criteria(self) -> dict[str, float]:
        """Return the parts of the L measure, and the deviance information criterion."""
        space, weight, (shape, rate) = self.space, self._weight, self.prior.variance(self.space)
        count, size, centre = space.summary.count, space.size, space.along / weight
        variance = rate / (shape - 1) * math.exp(self._shifted(-1) - self._log_fit)
        precision = shape / rate * math.exp(self._shifted(1) - self._log_fit)
        log_variance = (
            math.log(rate)
            - special.digamma(shape)
            - (self._shifted(0.25) - self._shifted(-0.25)) / 0.5
        )
        steps = _STEP * math.sqrt(variance) * np.eye(size)
        slopes = [
            (self._shifted(-1, step) - self._shifted(-1, -step)) / (2 * step.sum())
            for step in steps
        ]
        shift = variance / weight * np.array(slopes)
        # Given c the variance is inverse gamma, which ties these to its moments.
        distance = 2 * ((shape + size / 2 - 1) * variance - rate) / weight
        scaled = 2 * (shape + size / 2 - rate * precision) / weight
        # Stretching c keeps it in the cone, so the mean of c * (c - centre) / sigma2 is known.
        cross, miss = size / weight - scaled, centre - space.along
        deviance = (space.residual + miss @ miss) * precision + scaled + 2 * (1 - weight) * cross
        squares = space.residual + (miss + shift) @ (miss + shift)
        plugged = count * math.log(2 * math.pi * variance) + squares / variance
        p_d = count * (math.log(2 * math.pi) + log_variance) + deviance - plugged
        parts = {
            "l_noise": count * variance,
            "l_uncertainty": distance - shift @ shift,
            "l_misfit": squares,
        }
        return {
            name: float(value)
            for name, value in (parts | {"dic": plugged + 2 * p_d, "p_d": p_d}).items()
        }

    def log_ordinates(self, design: Array, outcome: Array) -> Array:
        """Return the log density of each observation given the others."""
        space, weight, (shape, rate) = self.space, self._weight, self.prior.variance(self.space)
        rows, back = np.unique(
            np.column_stack([design @ space.basis, outcome - design @ space.centre]),
            axis=0,
            return_inverse=True,
        )
        logs = []
        for *z, y in tracked(rows, "Leaving each out"):
            left = np.array(z) / weight**0.5
            kept, miss = 1 - left @ left, y - np.dot(z, space.along) / weight
            if kept < 1e-12:
                logs.append(-math.inf)  # Nothing else tells about this person's group.
                continue
            own_rate = rate - miss**2 / kept / 2
            mean = (space.along - np.array(z) * miss / kept) / weight
            root = (np.eye(len(left)) + np.outer(left, left) / (kept + kept**0.5)) / weight**0.5
            density = stats.t.logpdf(
                miss / kept, 2 * shape - 1, 0, math.sqrt(own_rate / (shape - 0.5) / kept)
            )
            logs.append(density + self._log_fit - self._log_mass(mean, root, shape - 0.5, own_rate))
        return np.array(logs)[back]


def linear_criteria(summary: LinearSummary, chains: Chains, known: Any) -> dict[str, float]:
    """Use the sufficient statistics, which give the criteria of the raw scores."""
    draws = {own.name: x.reshape(len(x), -1) for own, x in chains.draws.items()}
    coefficients = np.hstack([draws[variable.name] for variable in summary.coefficients])
    misses = (coefficients - summary.estimates) @ summary.root.T
    sigma2 = draws["sigma2"].ravel() if "sigma2" in draws else np.array([known])

    def deviance(squares: Any, variance: Any) -> float:
        return float(np.mean(summary.count * np.log(2 * np.pi * variance) + squares / variance))

    misfit = summary.residual + (misses.mean(axis=0) ** 2).sum()
    plugged = deviance(misfit, sigma2.mean())
    p_d = deviance(summary.residual + (misses**2).sum(axis=1), sigma2) - plugged
    parts = {"l_noise": summary.count * sigma2.mean(), "l_uncertainty": misses.var(axis=0).sum()}
    return parts | {"l_misfit": misfit, "dic": plugged + 2 * p_d, "p_d": p_d}
