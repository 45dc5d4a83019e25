"""The posterior of a normal two-level model, with the random effects integrated out."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, log_expit, logit

from bih_pymc.hypotheses import Array, Values
from bih_pymc.models.multilevel.clusters import CrossProducts
from bih_pymc.models.multilevel.fit import TwoLevelFit
from bih_pymc.models.regression.parameter_priors import ParameterPrior
from bih_pymc.probability.normal.batches import LOG_TWO_PI
from bih_pymc.probability.normal.hierarchy import Hierarchy


@dataclass(frozen=True)
class TwoLevelPosterior(Hierarchy):
    """A point holds the logs of sigma2 and of the q SDs, and the logits of `V_partials`."""

    has_chain = False

    fit: TwoLevelFit
    other_priors: tuple[ParameterPrior, ...]

    @cached_property
    def _products(self) -> CrossProducts:
        """The cross-products of z's predictors, and of the outcome less the prediction at z = 0."""
        pooled, prior = self.fit.pooled, self.prior
        both = pooled.r_factor @ np.column_stack([prior.basis, pooled.estimates - prior.origin])
        return self.fit.products.combined(np.vstack([both, np.eye(both.shape[1])[-1]]))

    @property
    def _scales(self) -> int:
        """The number of coordinates that are logarithms."""
        return 1 + len(self.fit.products.by_cluster)

    def _values(self, points: Array) -> Array:
        logs, logits = np.hsplit(points, [self._scales])
        return np.hstack([np.exp(logs.clip(-300, 300)), expit(logits)])

    def variances(self, points: Array) -> Values:
        return self.fit.spec.variance_values(self._values(points))

    @cached_property
    def central(self) -> Array:
        """The REML estimates, moved off any boundary: at least a tenth of sigma, and r within 0.9."""
        sigma2, sds, partials = np.split(self.fit.other_estimates, [1, self._scales])
        least = np.sqrt(sigma2) / 10 / self.fit.spec.random_effects[0].predictor_sds
        return np.hstack(
            [np.log(sigma2), np.log(np.hypot(sds, least)), logit(0.05 + 0.9 * partials)]
        )

    @property
    def starts(self) -> Array:
        """The central point, and any further peak that lies along sigma2 or an SD.

        Where the prior of a coefficient conflicts with the data, a far larger variance can explain that.
        """
        rays = (
            self.central + np.eye(len(self.central))[: self._scales, None] * np.arange(12)[:, None]
        )
        rises = (
            np.diff(self.log_density(np.concatenate(rays)).clip(-1e300).reshape(len(rays), -1)) > 0
        )
        is_peak = rises[:, 1:-1] & ~rises[:, 2:]
        return np.vstack([self.central, rays[:, 2:-1][is_peak]])

    def _relative_factors(self, values: Array) -> Array:
        (factors,), _ = self.fit.spec.covariances(self.fit.spec.by_variable(values))
        return np.asarray(factors / np.sqrt(values[:, :1, None]))

    def quadratic(self, points: Array) -> tuple[Array, Array]:
        values, (logs, logits) = self._values(points), np.hsplit(points, [self._scales])
        pairs = zip(self.other_priors, self.fit.spec.by_variable(values).values(), strict=True)
        log_prior = sum(prior.log_density(each).sum(axis=1) for prior, each in pairs)
        log_jacobian = logs.sum(axis=1) + (log_expit(logits) + log_expit(-logits)).sum(axis=1)
        products, log_determinants = self._products.marginal(self._relative_factors(values))
        log_normaliser = (log_determinants + self.fit.pooled.count * (logs[:, 0] + LOG_TWO_PI)) / 2
        return products / values[:, :1, None], log_prior + log_jacobian - log_normaliser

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
        uncentred = spec.random_effects[0].uncentred(factors * sigma[..., None], np)
        parameters = np.column_stack([coefficients, *spec.variance_values(values).values()])
        return spec.parameters.split(parameters) | {
            "u_offset": offsets,
            "u": offsets @ uncentred.mT,
        }
