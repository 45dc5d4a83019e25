"""The two priors of one group's covariance matrix, as densities on its correlations and log SDs.

Each column is in units of its rough SD. With n matrices of k columns, `covs`, their inverses
`precisions` and their Cholesky factors `roots` have the shape (n, k, k), and `log_sds` (n, k).
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import multigammaln

from bih_pymc.hypotheses import Array
from bih_pymc.models.correlations.matrices import log_lkj_constant, sds_of
from bih_pymc.probability.normal.batches import LOG_TWO_PI, log_determinant

LOG_SD_SCALE = 20.0
"""The prior SD of the log of an SD. It is all but flat, so that the unit plays no part, and yet proper."""


@dataclass(frozen=True)
class LKJCovariance:
    """LKJ correlations, and independent lognormal SDs."""

    eta: float

    def log_density(self, roots: Array, log_sds: Array) -> Array:
        size = log_sds.shape[-1]
        log_lkj = 2 * (self.eta - 1) * (log_determinant(roots) - log_sds.sum(axis=1))
        log_normals = -((log_sds / LOG_SD_SCALE) ** 2 + LOG_TWO_PI) / 2 - math.log(LOG_SD_SCALE)
        return log_lkj_constant(size, self.eta) + log_lkj + log_normals.sum(axis=1)

    def gradient(self, covs: Array, precisions: Array) -> Array:
        """Return the derivative of the log density by each element of the covariances."""
        sds = sds_of(covs)
        by_variance = (1 - self.eta - np.log(sds) / (2 * LOG_SD_SCALE**2)) / sds**2
        return (self.eta - 1) * precisions + np.eye(len(sds.T)) * by_variance[..., None]

    def as_sample(self, estimate: Array) -> tuple[Array, float]:
        """Return the covariance and the size of a sample that would move an estimate as this prior does."""
        return np.diag(np.diagonal(estimate)), 2 * (self.eta - 1)


@dataclass(frozen=True, eq=False)
class WishartCovariance:
    """The covariances that `df` people would show, if their true ones were `mean`."""

    df: float
    mean: Array

    @cached_property
    def _whitener(self) -> Array:
        return np.linalg.inv(np.linalg.cholesky(self.mean))

    def log_density(self, roots: Array, log_sds: Array) -> Array:
        df, size = self.df, len(self.mean)
        constant = df * (size * math.log(df / 2) / 2 + log_determinant(self._whitener))
        traces = ((self._whitener @ roots) ** 2).sum(axis=(1, 2))
        log_kernels = (df - size - 1) * log_determinant(roots) - df / 2 * traces
        log_jacobians = size * math.log(2) + (size + 1) * log_sds.sum(axis=1)
        return constant - multigammaln(df / 2, size) + log_kernels + log_jacobians

    def gradient(self, covs: Array, precisions: Array) -> Array:
        size, inverse = len(self.mean), self._whitener.T @ self._whitener
        by_jacobian = np.eye(size) * ((size + 1) / sds_of(covs) ** 2)[..., None]
        return ((self.df - size - 1) * precisions - self.df * inverse + by_jacobian) / 2

    def as_sample(self, estimate: Array) -> tuple[Array, float]:
        return self.mean, self.df


type GroupPrior = LKJCovariance | WishartCovariance
