"""The sufficient statistics of a normal two-level model, and its fit by restricted maximum likelihood.

One pass over the rows gives each cluster's cross-products. All later work is on those, so its cost
depends on the number of clusters and not on that of the rows. The fit minimises the profiled REML
deviance over the relative covariance factor, as lme4 does (Bates, Mächler, Bolker & Walker, 2015).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import scipy  # Its optimisers, which are slow to import, load only when they are first used.
from scipy import sparse

from bih_pymc.data.coding import RegressionDesign
from bih_pymc.data.design import chunks, dense
from bih_pymc.errors import DataError
from bih_pymc.hypotheses import Array
from bih_pymc.models.linear.fits import regression_summary
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.models.multilevel.clusters import CrossProducts
from bih_pymc.models.regression.likelihoods import Gaussian
from bih_pymc.models.regression.spec import RegressionSpec
from bih_pymc.priors.cholesky import triangular
from bih_pymc.priors.pilot import PilotEstimate
from bih_pymc.probability.constants import BATCH_SIZE
from bih_pymc.probability.normal.batches import log_determinant
from bih_pymc.probability.normal.hierarchy import lower_triangles

_DIFFERENCE = 6e-6
"""The relative step of a central difference: the cube root of the rounding error, as in SciPy."""


@dataclass(frozen=True, eq=False)
class TwoLevelFit:
    """A two-level model, its least-squares fit as if it had no clusters, and its cross-products."""

    spec: RegressionSpec
    pooled: LinearSummary
    products: CrossProducts
    """To keep their digits, X is made orthonormal and y is the residual, both by the `pooled` fit."""
    log_ratios: float
    """What any known ratios of the rows' variances add to the log determinant of their covariance."""

    @classmethod
    def of(cls, spec: RegressionSpec) -> Self:
        """Pass over the rows."""
        (effects,), design = spec.random_effects, spec.whole.design
        assert isinstance(design, RegressionDesign)
        pooled, (clusters, size) = regression_summary(design), effects.shape
        assert isinstance(spec.likelihood, Gaussian)
        by_cluster, total, ratios = np.zeros(()), np.zeros(()), spec.likelihood.variance_ratios
        for chunk in chunks(len(effects.codes), max(BATCH_SIZE // spec.whole.size, clusters)):
            x, z, codes = dense(spec.blocks, chunk), effects.columns[chunk], effects.codes[chunk]
            residuals = spec.likelihood.y[chunk] - x @ pooled.estimates
            zxy = np.column_stack([z, x @ pooled.cov_factor, residuals])
            if design.weights is not None:
                zxy *= np.sqrt(design.weights[chunk, None])
            if ratios is not None:
                zxy /= np.sqrt(ratios[chunk, None])
            places, xy = (np.arange(len(z)), codes), zxy[:, size:]
            columns = (
                sparse.coo_array((each, places), (len(z), clusters)) for each in zxy.T[:size]
            )
            by_cluster = by_cluster + np.stack([zxy.T @ each for each in columns])
            total = total + xy.T @ xy
        total[-1, -1] += spec.likelihood.added_square * spec.likelihood.cases
        log_ratios = 0.0 if ratios is None else spec.likelihood.total(np.log(ratios))
        return cls(spec, pooled, CrossProducts(np.ascontiguousarray(by_cluster), total), log_ratios)

    @cached_property
    def _reml(self) -> tuple[Array, Array]:
        """The relative covariance factor F, and the Cholesky factor of the marginal products there."""
        df, mean_square = self.pooled.df, self.pooled.mean_square()
        # The search is on the effects of orthonormal predictors, so that no unit bears on it.
        size = len(self.products.by_cluster)
        moments = self.products.by_cluster[:, :size].sum(axis=2) / self.pooled.count
        whitener = triangular(np.linalg.inv(np.linalg.cholesky(moments)).T)

        def fitted(points: Array) -> tuple[Array, Array, Array]:
            factors = whitener @ lower_triangles(points, size)
            products, log_determinants = self.products.marginal(factors)
            lower = np.linalg.cholesky(products)
            log_residual = np.log(lower[:, -1, -1] ** 2 / mean_square / df)
            deviances = (
                log_determinants + 2 * log_determinant(lower[:, :-1, :-1]) + df * log_residual
            )
            return factors, lower, deviances

        def deviance_and_gradient(point: Array) -> tuple[float, Array]:
            steps = _DIFFERENCE * np.maximum(np.abs(point), 1)
            try:
                deviances = fitted(point + np.vstack([0 * point, np.diag(steps), -np.diag(steps)]))[
                    2
                ]
            except np.linalg.LinAlgError:  # Rounding has left nothing, so turn back.
                return fitted(0 * point[None])[2][0] + 1, 0 * point
            above, below = np.split(deviances[1:], 2)
            return deviances[0], (above - below) / (2 * steps)

        # An effect's SD may be from a thousandth of sigma to 20,000 times it, where the digits run out.
        bounds = [(-7, 10) if i == j else (-2e4, 2e4) for i in range(size) for j in range(i + 1)]
        best = scipy.optimize.minimize(
            deviance_and_gradient, np.zeros(len(bounds)), bounds=bounds, jac=True
        )
        (factor,), (lower,), _ = fitted(best.x[None])
        return factor, lower

    @cached_property
    def pilot_estimate(self) -> PilotEstimate:
        """The generalised least-squares fit at the REML estimates of the variances."""
        pooled, lower = self.pooled, self._reml[1]
        sigma = lower[-1, -1] / pooled.df**0.5
        if sigma**2 < 1e-8 * pooled.mean_square():
            raise DataError(f"{pooled.outcome!r} does not vary within the clusters.")
        errors = pooled.cov_factor @ np.linalg.inv(lower[:-1, :-1]).T
        estimates = pooled.estimates + errors @ lower[-1, :-1]
        df = max(self.spec.random_effects[0].shape[0] - 1, 3)
        layout, row_errors = self.spec.whole.layout, pooled.cov_factor * sigma
        return PilotEstimate(estimates, errors * sigma, sigma**2, df, layout, row_errors)

    @cached_property
    def other_estimates(self) -> Array:
        """The REML estimates of sigma2, of the SDs, and of the partial correlations r as `(1 + r) / 2`."""
        sigma2, factor = self.pilot_estimate.variance, self._reml[0]
        # The part of each effect's SD that is left after the effects before each column.
        left = np.sqrt(np.cumsum(factor[:, ::-1] ** 2, axis=1)[:, ::-1])
        below = np.tril_indices(len(factor), -1)
        return np.hstack([sigma2, left[:, 0] * sigma2**0.5, (1 + factor[below] / left[below]) / 2])
