"""The priors of one group's covariance matrix, as densities on its correlations and log SDs.

Each column is in units of its rough SD. Arrays of matrices are by point.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import multigammaln

from bih_pymc.hypotheses import Array
from bih_pymc.models.correlations.likelihood import LOG_SD, Likelihood
from bih_pymc.models.correlations.matrices import log_lkj_constant, sds_of
from bih_pymc.probability.normal.batches import LOG_TWO_PI


@dataclass(frozen=True)
class LKJLaw:
    """LKJ correlations, and SDs whose logarithms are all but flat."""

    eta: float

    def log_density(self, roots: Array, log_sds: Array) -> Array:
        """Return the log density, given the covariances' Cholesky factors."""
        size = log_sds.shape[-1]
        constant = log_lkj_constant(size, self.eta) - size * (LOG_TWO_PI / 2 + math.log(LOG_SD))
        logs = (self.eta - 1) * (_log_determinants(roots) - 2 * log_sds.sum(axis=1))
        return np.asarray(constant + logs - (log_sds**2).sum(axis=1) / (2 * LOG_SD**2))

    def slopes(self, covs: Array, precisions: Array) -> Array:
        """Return its derivative by each element of the covariances."""
        sds = sds_of(covs)
        by_variance = (1 - self.eta - np.log(sds) / (2 * LOG_SD**2)) / sds**2
        return np.asarray((self.eta - 1) * precisions + np.eye(len(sds.T)) * by_variance[..., None])

    def guess(self, likelihood: Likelihood) -> tuple[Array, float]:
        """Return about the posterior's mode, and the number of people that it is worth."""
        variances = np.diag(np.diagonal(likelihood.estimate))
        return _pooled(likelihood, variances, 2 * (self.eta - 1))


@dataclass(frozen=True, eq=False)
class WishartLaw:
    """The covariances that `df` people would show, if their true ones were `mean`."""

    df: float
    mean: Array

    @cached_property
    def root(self) -> Array:
        """The Cholesky factor of the mean."""
        return np.linalg.cholesky(self.mean)

    @cached_property
    def inverse_root(self) -> Array:
        """Its rows hold the regression of each column on those before it."""
        return np.linalg.inv(self.root)

    def log_density(self, roots: Array, log_sds: Array) -> Array:
        """Return the log density, given the covariances' Cholesky factors."""
        df, size = self.df, len(self.mean)
        constant = df / 2 * (size * math.log(df / 2) - _log_determinants(self.root))
        constant -= multigammaln(df / 2, size)
        traces = ((self.inverse_root @ roots) ** 2).sum(axis=(1, 2))
        log_jacobians = size * math.log(2) + (size + 1) * log_sds.sum(axis=1)
        logs = (df - size - 1) / 2 * _log_determinants(roots) - df / 2 * traces
        return np.asarray(constant + logs + log_jacobians)

    def slopes(self, covs: Array, precisions: Array) -> Array:
        """Return its derivative by each element of the covariances."""
        size, inverse = len(self.mean), self.inverse_root.T @ self.inverse_root
        by_jacobian = np.eye(size) * ((size + 1) / sds_of(covs) ** 2)[..., None]
        return np.asarray((self.df - size - 1) * precisions - self.df * inverse + by_jacobian) / 2

    def guess(self, likelihood: Likelihood) -> tuple[Array, float]:
        """Return about the posterior's mode, and the number of people that it is worth."""
        return _pooled(likelihood, self.mean, self.df)


type Law = LKJLaw | WishartLaw


def _log_determinants(roots: Array) -> Array:
    return np.asarray(2 * np.log(np.diagonal(roots, axis1=-2, axis2=-1)).sum(axis=-1))


def _pooled(likelihood: Likelihood, mean: Array, weight: float) -> tuple[Array, float]:
    total = likelihood.df + weight
    return likelihood.estimate + weight / total * (mean - likelihood.estimate), total
