"""Predictive criteria of the normal linear model under the conjugate prior, mostly without draws.

Every moment of the truncated posterior is a ratio of two masses, or the slope of a log mass. Where
that would take many simulated masses of many dimensions, draws give all moments at once.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy
from scipy import special
from scipy.linalg import orth

from bih_pymc.graphs.chains import Sampler
from bih_pymc.graphs.criteria import Replicated
from bih_pymc.hypotheses import Array, Hypothesis, matrix_form
from bih_pymc.models.base import Criteria
from bih_pymc.models.linear.priors.conjugate import (
    conjugate_posterior,
    variance_posterior,
    with_defaults,
)
from bih_pymc.models.linear.priors.subspace import Subspace
from bih_pymc.models.linear.sampler import restricted_draws
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.models.linear.variables import log_densities
from bih_pymc.priors.linear import Conjugate
from bih_pymc.probability.estimate import Effort, Estimate
from bih_pymc.probability.normal.mixture import NormalMixture
from bih_pymc.probability.normal.unions import union_inside
from bih_pymc.progress import tracked

_NEARLY_FLAT = 1e-4
"""The default of `a0`."""
_MOST_LEFT_OUT = 500
_MOST_SIMULATED = 400
"""The most masses that are simulated for one purpose, each counted once for each of its dimensions."""
_MOST_TERMS = 5e7
_STEP = 0.05
_REPLICATES = 4
_PRECISION = 0.002 * _REPLICATES**0.5
"""Of a simulated mass in one replicate."""


@dataclass(frozen=True)
class _TruncatedMoments:
    """The posterior under a hypothesis, in coordinates c that are orthonormal in the design."""

    prior: Conjugate
    space: Subspace
    seed: int

    @property
    def _weight(self) -> float:
        return 1 + (self.prior.a0 or 0.0)

    @cached_property
    def _directions(self) -> Array:
        """Orthonormal rows that span the directions of c which the inequalities see."""
        rows = [row for region in self.space.hypothesis.regions for row in region.linear]
        if not rows:
            return np.empty((0, self.space.size))
        matrix = matrix_form(rows, range(len(self.space.basis)))[0] @ self.space.basis
        return np.asarray(orth(matrix.T / np.linalg.norm(matrix, axis=1)).T)

    @cached_property
    def replicates(self) -> list["_TruncatedMoments"]:
        """These moments and, if their masses are simulated, the same on other random points."""
        count = _REPLICATES if self._fit.is_simulated else 1
        return [self, *(replace(self, seed=self.seed + k) for k in range(1, count))]

    def affords(self, masses: int) -> bool:
        """Return whether so many more masses are exact, or else few and small enough to simulate."""
        return masses * len(self._directions) <= _MOST_SIMULATED or not self._fit.is_simulated

    @property
    def has_criteria(self) -> bool:
        """Whether the masses that `criteria` needs are affordable."""
        return self.affords(2 * len(self._directions) + 4)

    def _mass(self, mean: Array, root: Array, shape: float, rate: float) -> Estimate:
        """Return the mass of the inequalities, always on the same random points."""
        space = self.space
        if not space.hypothesis.regions[0].parameters:
            return Estimate(0.0)
        mixture = NormalMixture.scaled(space.basis @ mean, space.basis @ root, shape, rate)
        effort = Effort(_PRECISION, np.random.default_rng(self.seed))
        return union_inside(mixture, space.hypothesis.regions, effort)

    def _shifted(self, shape: float = 0.0, mean: Array | float = 0.0) -> Estimate:
        base, rate = variance_posterior(self.prior, self.space)
        root = np.eye(self.space.size) / self._weight**0.5
        return self._mass(self.space.estimates / self._weight + mean, root, base + shape, rate)

    @cached_property
    def _fit(self) -> Estimate:
        return self._shifted()

    def criteria(self) -> dict[str, float]:
        """Return the parts of the L measure, and the deviance information criterion."""
        space, weight = self.space, self._weight
        shape, rate = variance_posterior(self.prior, space)
        count, size, centre = space.summary.count, space.size, space.estimates / weight
        variance = rate / (shape - 1) * math.exp((self._shifted(-1) / self._fit).log_value)
        precision = shape / rate * math.exp((self._shifted(1) / self._fit).log_value)
        by_shape = (self._shifted(0.25) / self._shifted(-0.25)).log_value / 0.5
        log_variance = math.log(rate) - special.digamma(shape) - by_shape
        step = _STEP * math.sqrt(variance)
        rises = [
            (self._shifted(-1, move) / self._shifted(-1, -move)).log_value
            for move in step * self._directions
        ]
        shift = variance / weight * (np.array(rises) / (2 * step)) @ self._directions
        # Given c the variance is inverse gamma, which ties these to its moments.
        distance = 2 * ((shape + size / 2 - 1) * variance - rate) / weight
        scaled = 2 * (shape + size / 2 - rate * precision) / weight
        # Stretching c keeps it in the cone, so the mean of c * (c - centre) / sigma2 is known.
        cross, miss = size / weight - scaled, centre - space.estimates
        deviance = (space.residual + miss @ miss) * precision + scaled + 2 * (1 - weight) * cross
        squares = space.residual + (miss + shift) @ (miss + shift)
        plugged = count * math.log(2 * math.pi * variance) + squares / variance
        p_d = count * (math.log(2 * math.pi) + log_variance) + deviance - plugged
        return _parts(count * variance, distance - shift @ shift, squares, plugged, p_d)

    def log_ordinates(self, design: Array, outcome: Array) -> Array:
        """Return the log density of each observation given the others."""
        space, weight = self.space, self._weight
        shape, rate = variance_posterior(self.prior, space)
        people = np.column_stack([design @ space.basis, outcome - design @ space.centre])
        rows, back = np.unique(people, axis=0, return_inverse=True)
        logs = []
        for *z, y in tracked(rows, "Leaving each out"):
            left = np.array(z) / weight**0.5
            kept, miss = 1 - left @ left, y - np.dot(z, space.estimates) / weight
            if kept < 1e-12:
                logs.append(-math.inf)  # Nothing else tells about this person's group.
                continue
            rate_without = rate - miss**2 / kept / 2
            mean = (space.estimates - np.array(z) * miss / kept) / weight
            root = (np.eye(len(left)) + np.outer(left, left) / (kept + kept**0.5)) / weight**0.5
            scale = math.sqrt(rate_without / (shape - 0.5) / kept)
            log_density = scipy.stats.t.logpdf(miss / kept, 2 * shape - 1, 0, scale)
            fit_without = self._mass(mean, root, shape - 0.5, rate_without)
            logs.append(log_density + (self._fit / fit_without).log_value)
        return np.array(logs)[back]


def conjugate_criteria(
    prior: Conjugate, summary: LinearSummary, hypotheses: Sequence[Hypothesis], sampler: Sampler
) -> Iterator[Criteria]:
    """Refuse unsuited hypotheses at once, and give the criteria of each as they are asked for."""
    prior = replace(prior, a0=_NEARLY_FLAT) if prior.a0 is None else prior
    prior = with_defaults(prior, summary, hypotheses)
    return (_exactly(prior, Subspace(summary, each, prior.mean), sampler) for each in hypotheses)


def _exactly(prior: Conjugate, space: Subspace, sampler: Sampler) -> Criteria:
    moments = _TruncatedMoments(prior, space, int(sampler.rng.integers(2**32)))
    summary = space.summary
    is_too_large = summary.count * sampler.draws * sampler.chains > _MOST_TERMS
    rows = None if is_too_large else summary.design
    if moments.has_criteria and rows is None:
        return Criteria(_averaged(moments), is_too_large=summary.design is not None)
    values = restricted_draws(conjugate_posterior(prior, space), space.hypothesis, sampler)
    coefficients, sigma2 = values[..., :-1], values[..., -1:]
    if moments.has_criteria:
        parts = _averaged(moments)
    else:
        parts = linear_criteria(summary, np.concatenate(coefficients), sigma2)
    if rows is None:
        return Criteria(parts, is_too_large=summary.design is not None)
    design, outcome = rows.matrix, rows.outcome.values
    logs = log_densities(coefficients @ design.T, outcome, sigma2)
    # With many rows no single one moves the posterior, and the draws are accurate.
    if summary.count > _MOST_LEFT_OUT or not moments.affords(summary.count):
        return Criteria(parts, logs)
    ordinates = [each.log_ordinates(design, outcome) for each in moments.replicates]
    return Criteria(parts, logs, np.array(ordinates))


def _averaged(moments: _TruncatedMoments) -> Replicated:
    found = [each.criteria() for each in moments.replicates]
    means = {name: float(np.mean([each[name] for each in found])) for name in found[0]}
    return Replicated(means, found if len(found) > 1 else ())


def linear_criteria(summary: LinearSummary, coefficients: Array, sigma2: Array) -> Replicated:
    """Return the criteria of the raw scores, from draws and the sufficient statistics."""
    misses, sigma2 = (coefficients - summary.estimates) @ summary.root.T, sigma2.ravel()
    sigma2 = np.broadcast_to(sigma2, len(misses))
    return Replicated.of_draws(
        lambda rows: _drawn(summary, misses[rows], sigma2[rows]), len(misses)
    )


def _drawn(summary: LinearSummary, misses: Array, sigma2: Array) -> dict[str, float]:
    def deviance(squares: Array | float, variance: Array | float) -> float:
        return float(np.mean(summary.count * np.log(2 * np.pi * variance) + squares / variance))

    misfit = summary.residual + (misses.mean(axis=0) ** 2).sum()
    plugged = deviance(misfit, sigma2.mean())
    p_d = deviance(summary.residual + (misses**2).sum(axis=1), sigma2) - plugged
    return _parts(summary.count * sigma2.mean(), misses.var(axis=0).sum(), misfit, plugged, p_d)


def _parts(
    noise: float, spread: float, misfit: float, plugged: float, p_d: float
) -> dict[str, float]:
    parts = {"l_noise": noise, "l_uncertainty": spread, "l_misfit": misfit}
    return parts | {"dic": plugged + 2 * p_d, "p_d": p_d}
