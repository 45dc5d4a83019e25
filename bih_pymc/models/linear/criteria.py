"""Predictive criteria of the normal linear model under the conjugate prior, mostly without draws.

Under inequalities the posterior is a truncated normal-inverse-gamma distribution. Each of its moments
follows from the masses of the inequalities under nearby distributions of that kind:

1. The mean of the variance, or of its inverse, is a ratio of masses at shapes that differ by one.
2. The mean of the log variance takes the derivative of the log mass by the shape.
3. The mean of the coefficients takes the gradient of the log mass by their centre.
4. The density of a person given the others is a Student-t density times a ratio of two masses.

Where that would take many simulated masses of many dimensions, draws give all moments at once.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy
from scipy import special
from scipy.linalg import orth

from bih_pymc.data.design import chunks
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
from bih_pymc.models.regression.likelihoods import Gaussian
from bih_pymc.priors.linear import Conjugate
from bih_pymc.probability.constants import CACHED_BATCH_SIZE
from bih_pymc.probability.estimate import Effort, Estimate
from bih_pymc.probability.normal.mixture import NormalMixture
from bih_pymc.probability.normal.unions import union_inside
from bih_pymc.progress import tracked

_NEARLY_FLAT = 1e-4
"""The default of `a0`. Predictions need no proper prior, and this one shrinks them by 0.01%."""
_MOST_LEFT_OUT = 500
"""With more rows no single one moves the posterior, so draws give accurate leave-one-out densities."""
_MOST_SIMULATED = 400
"""The most simulated masses for one purpose, times their dimensions. Beyond it, draws are cheaper."""
_MOST_TERMS = 5e7
"""The most pointwise log likelihoods that are kept, which take 400 MB."""
_STEP = 0.05
"""Of a central difference, in residual SDs. Its relative error is of the order of its square."""
_REPLICATES = 4
"""Of simulated masses. Their spread gives the Monte Carlo error of the criteria."""
_PRECISION = 0.002 * _REPLICATES**0.5
"""Of a simulated mass in one replicate, so that the mean over all has an error of 0.2%."""


@dataclass(frozen=True)
class _TruncatedMoments:
    """The posterior under a hypothesis, in coordinates c that are orthonormal in the design."""

    prior: Conjugate
    space: Subspace
    seed: int

    @property
    def _weight(self) -> float:
        """The posterior precision of c, over that of the data."""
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

    def averaged_criteria(self) -> Replicated | None:
        """Return the mean of the `criteria` over the replicates; None if that takes too many masses."""
        if not self.affords(2 * len(self._directions) + 4):
            return None
        found = [each.criteria() for each in self.replicates]
        means = {name: float(np.mean([each[name] for each in found])) for name in found[0]}
        return Replicated(means, found if len(found) > 1 else ())

    def _mass(self, mean: Array, cov_factor: Array, shape: float, rate: float) -> Estimate:
        """Return the mass of the inequalities, always on the same random points."""
        space = self.space
        if not space.hypothesis.regions[0].parameters:
            return Estimate(0.0)
        mixture = NormalMixture.scaled(space.basis @ mean, space.basis @ cov_factor, shape, rate)
        effort = Effort(_PRECISION, np.random.default_rng(self.seed))
        return union_inside(mixture, space.hypothesis.regions, effort)

    def _shifted(self, shape: float = 0.0, mean: Array | float = 0.0) -> Estimate:
        """Return the mass of the inequalities, with some amounts added to the posterior's shape and mean."""
        base, rate = variance_posterior(self.prior, self.space)
        cov_factor = np.eye(self.space.size) / self._weight**0.5
        return self._mass(
            self.space.estimates / self._weight + mean, cov_factor, base + shape, rate
        )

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
        # The log mass changes little with the shape, so a central difference of 0.5 is accurate.
        by_shape = (self._shifted(0.25) / self._shifted(-0.25)).log_value / 0.5
        log_variance = math.log(rate) - special.digamma(shape) - by_shape
        step = _STEP * math.sqrt(variance)
        differences = [
            (self._shifted(-1, move) / self._shifted(-1, -move)).log_value
            for move in step * self._directions
        ]
        shift = variance / weight * (np.array(differences) / (2 * step)) @ self._directions
        # Given c the variance is inverse gamma, which ties these to its moments.
        distance = 2 * ((shape + size / 2 - 1) * variance - rate) / weight
        scaled = 2 * (shape + size / 2 - rate * precision) / weight
        # Stretching c keeps it in the cone, so the mean of c * (c - centre) / sigma2 is known.
        cross, miss = size / weight - scaled, centre - space.estimates
        deviance = (space.residual + miss @ miss) * precision + scaled + 2 * (1 - weight) * cross
        squares = space.residual + (miss + shift) @ (miss + shift)
        deviance_at_mean = count * math.log(2 * math.pi * variance) + squares / variance
        p_d = count * (math.log(2 * math.pi) + log_variance) + deviance - deviance_at_mean
        return _parts(count * variance, distance - shift @ shift, squares, deviance_at_mean, p_d)

    def log_ordinates(self, design: Array, outcome: Array) -> Array:
        """Return the log density of each of n outcomes given the others. `design` has the shape (n, p)."""
        space, weight = self.space, self._weight
        shape, rate = variance_posterior(self.prior, space)
        people = np.column_stack([design @ space.basis, outcome - design @ space.centre])
        rows, back = np.unique(people, axis=0, return_inverse=True)
        logs = []
        for *z, y in tracked(rows, "Leaving each out"):
            # Without this row the posterior is a rank-one update. `kept` is one less its leverage.
            leverage_row = np.array(z) / weight**0.5
            kept, miss = 1 - leverage_row @ leverage_row, y - np.dot(z, space.estimates) / weight
            if kept < 1e-12:
                logs.append(-math.inf)  # Nothing else tells about this person's group.
                continue
            rate_without = rate - miss**2 / kept / 2
            mean = (space.estimates - np.array(z) * miss / kept) / weight
            widening = np.outer(leverage_row, leverage_row) / (kept + kept**0.5)
            cov_factor = (np.eye(space.size) + widening) / weight**0.5
            scale = math.sqrt(rate_without / (shape - 0.5) / kept)
            log_density = scipy.stats.t.logpdf(miss / kept, 2 * shape - 1, 0, scale)
            fit_without = self._mass(mean, cov_factor, shape - 0.5, rate_without)
            logs.append(log_density + (self._fit / fit_without).log_value)
        return np.array(logs)[back]


def conjugate_criteria(
    prior: Conjugate, summary: LinearSummary, hypotheses: Sequence[Hypothesis], sampler: Sampler
) -> Iterator[Criteria]:
    """Refuse unsuited hypotheses at once, and give the criteria of each as they are asked for."""
    prior = replace(prior, a0=_NEARLY_FLAT) if prior.a0 is None else prior
    prior = with_defaults(prior, summary, hypotheses)
    return (_criteria(prior, Subspace(summary, each, prior.mean), sampler) for each in hypotheses)


def _criteria(prior: Conjugate, space: Subspace, sampler: Sampler) -> Criteria:
    """Return the criteria of one hypothesis. Draws are made only if something needs them."""
    moments = _TruncatedMoments(prior, space, int(sampler.rng.integers(2**32)))
    summary, parts = space.summary, moments.averaged_criteria()
    rows = summary.design if summary.count * sampler.draws * sampler.chains <= _MOST_TERMS else None
    if parts is None or rows is not None:
        values = restricted_draws(conjugate_posterior(prior, space), space.hypothesis, sampler)
        coefficients, sigma2 = values[..., :-1], values[..., -1:]
    if parts is None:
        parts = linear_criteria(summary, np.concatenate(coefficients), sigma2)
    if rows is None:
        return Criteria(parts, is_too_large=summary.design is not None)
    design, outcome = rows.matrix, rows.outcome.values
    logs, likelihood = coefficients @ design.T, Gaussian(outcome)
    for some in chunks(
        sampler.draws, CACHED_BATCH_SIZE // summary.count
    ):  # The array can be large.
        logs[:, some] = likelihood.logp(logs[:, some], sigma2[:, some])
    if summary.count > _MOST_LEFT_OUT or not moments.affords(summary.count):
        return Criteria(parts, logs)
    ordinates = [each.log_ordinates(design, outcome) for each in moments.replicates]
    return Criteria(parts, logs, np.array(ordinates))


def linear_criteria(summary: LinearSummary, coefficients: Array, sigma2: Array) -> Replicated:
    """Return the criteria of the raw scores from draws of the coefficients, of shape (draws, p)."""
    misses, sigma2 = (coefficients - summary.estimates) @ summary.r_factor.T, sigma2.ravel()
    sigma2 = np.broadcast_to(sigma2, len(misses))

    def deviance(squares: Array | float, variance: Array | float) -> float:
        return float(np.mean(summary.count * np.log(2 * np.pi * variance) + squares / variance))

    def criteria(rows: slice) -> dict[str, float]:
        some, variances = misses[rows], sigma2[rows]
        misfit = summary.residual + (some.mean(axis=0) ** 2).sum()
        deviance_at_mean = deviance(misfit, variances.mean())
        p_d = deviance(summary.residual + (some**2).sum(axis=1), variances) - deviance_at_mean
        noise = summary.count * variances.mean()
        return _parts(noise, some.var(axis=0).sum(), misfit, deviance_at_mean, p_d)

    return Replicated.of_draws(criteria, len(misses))


def _parts(
    noise: float, spread: float, misfit: float, deviance_at_mean: float, p_d: float
) -> dict[str, float]:
    parts = {"l_noise": noise, "l_uncertainty": spread, "l_misfit": misfit}
    return parts | {"dic": deviance_at_mean + 2 * p_d, "p_d": p_d}
