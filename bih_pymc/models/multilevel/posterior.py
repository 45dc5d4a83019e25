"""The posterior of a normal two-level model, with the random effects integrated out."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri

from bih_pymc.assumptions.adjustment import Adjustment
from bih_pymc.hypotheses import Array, Values
from bih_pymc.models.multilevel.clusters import CrossProducts
from bih_pymc.models.multilevel.fit import TwoLevelFit
from bih_pymc.models.regression.parameter_priors import ParameterPrior
from bih_pymc.probability.normal.batches import LOG_TWO_PI
from bih_pymc.probability.normal.hierarchy import Hierarchy

_RAY_STEPS = 12
"""The factors of e through which a second mode is sought. Past 60,000 times an estimate no prior reaches."""


@dataclass(frozen=True)
class TwoLevelPosterior(Hierarchy):
    """A point holds the log of sigma2, and then the probits of `sd / (sd + unit)` and of `V_partials`.

    The data seldom rule out an SD of zero or a perfect correlation. On the scale of logs and logits
    those edges would be exponential tails, which a proposal misses. On this one they are normal tails.
    """

    has_chain = False

    fit: TwoLevelFit
    other_priors: tuple[ParameterPrior, ...]
    adjustment: Adjustment | None = None

    @cached_property
    def _products(self) -> CrossProducts:
        """The cross-products of z's predictors, and of the outcome less the prediction at z = 0."""
        pooled, prior = self.fit.pooled, self.prior
        basis, origin = prior.basis, prior.origin
        if self.adjustment:
            basis, origin = self.adjustment.matrix @ basis, self.adjustment.stated(origin)
        both = pooled.r_factor @ np.column_stack([basis, pooled.estimates - origin])
        return self.fit.products.combined(np.vstack([both, np.eye(both.shape[1])[-1]]))

    @cached_property
    def _units(self) -> Array:
        """The SD at which each effect adds as much variance as the errors do."""
        sigma = math.sqrt(self.fit.other_estimates[0])
        return sigma / np.array(self.fit.spec.random_effects[0].predictor_sds)

    def _split(self, array: Array) -> list[Array]:
        """Cut points, or values, into the parts for sigma2, for the SDs and for the partial correlations."""
        return np.hsplit(array, [1, 1 + len(self._units)])

    def _values(self, points: Array) -> Array:
        log_variance, sds, partials = self._split(points.clip(-300, 300))
        log_odds = (log_ndtr(sds) - log_ndtr(-sds)).clip(-300, 300)
        return np.hstack([np.exp(log_variance), self._units * np.exp(log_odds), ndtr(partials)])

    def _points(self, values: Array) -> Array:
        sigma2, sds, partials = self._split(values)
        return np.hstack(
            [np.log(sigma2), -ndtri(self._units / (sds + self._units)), ndtri(partials)]
        )

    def variances(self, points: Array) -> Values:
        return self.fit.spec.variance_values(self._values(points))

    @cached_property
    def central(self) -> Array:
        """The REML estimates, moved off any boundary: at least a tenth of sigma, and r within 0.9."""
        sigma2, sds, partials = self._split(self.fit.other_estimates)
        return self._points(
            np.hstack([sigma2, np.hypot(sds, self._units / 10), 0.05 + 0.9 * partials])
        )

    @property
    def starts(self) -> Array:
        """The central point, and any further peak that lies along sigma2 or an SD.

        Where the prior of a coefficient conflicts with the data, a far larger variance can explain that.
        """
        axes = np.eye(len(self.central))[: 1 + len(self._units), None]
        values = self._values(self.central) * np.exp(axes * np.arange(_RAY_STEPS)[:, None])
        rays = self._points(np.concatenate(values)).reshape(values.shape)
        logs = self.log_density(np.concatenate(rays)).clip(-1e300)
        rises = np.diff(logs.reshape(len(rays), -1)) > 0
        is_peak = rises[:, 1:-1] & ~rises[:, 2:]
        return np.vstack([self.central, rays[:, 2:-1][is_peak]])

    def _relative_factors(self, values: Array) -> Array:
        (factors,), _ = self.fit.spec.covariances(self.fit.spec.by_variable(values))
        return np.asarray(factors / np.sqrt(values[:, :1, None]))

    def quadratic(self, points: Array) -> tuple[Array, Array]:
        values, (log_variance, sds, _) = self._values(points), self._split(points)
        pairs = zip(self.other_priors, self.fit.spec.by_variable(values).values(), strict=True)
        log_prior = sum(prior.log_density(each).sum(axis=1) for prior, each in pairs)
        log_jacobian = log_variance[:, 0] - (points[:, 1:] ** 2 + LOG_TWO_PI).sum(axis=1) / 2
        log_jacobian += (np.log(self._units) - 2 * log_ndtr(-sds)).sum(axis=1)
        products, log_determinants = self._products.marginal(self._relative_factors(values))
        log_determinants += (
            self.fit.pooled.count * (log_variance[:, 0] + LOG_TWO_PI) + self.fit.log_ratios
        )
        return products / values[:, :1, None], log_prior + log_jacobian - log_determinants / 2

    def with_effects(
        self, coefficients: Array, points: Array, rng: np.random.Generator
    ) -> dict[str, Array]:
        """Return all variables of the PyMC model, given n draws of the coefficients and of the points."""
        spec, pooled, values = self.fit.spec, self.fit.pooled, self._values(points)
        factors, sigma = self._relative_factors(values), np.sqrt(values[:, :1])
        weights = np.column_stack(
            [(pooled.estimates - coefficients) @ pooled.r_factor.T, np.ones(len(sigma))]
        )
        offsets = self.fit.products.draw_effects(factors, weights / sigma, rng)
        u, clusters = (
            spec.random_effects[0].deviations(offsets, factors * sigma[..., None]),
            spec.cluster_coefficients,
        )
        assert clusters is not None
        parameters = np.column_stack([coefficients, *spec.variance_values(values).values()])
        own = clusters.at(coefficients, [u])
        return spec.parameters.split(parameters) | {"u_offset": offsets, "u": u} | own
