"""The posterior of a two-level model, under the covariance prior of Huang & Wand (2013)."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bih_pymc.hypotheses import Array, Values
from bih_pymc.models.multilevel.kernels import TAILS, collapse_each, run_chain
from bih_pymc.probability.normal.batches import LOG_TWO_PI, log_determinant
from bih_pymc.probability.normal.hierarchy import Hierarchy, Moves, log_wishart, lower_triangles

_THIN = 2
_STEEPEST = 9.0
"""A correlation within 3e-8 of 1 weighs nothing, and its density would be rounding error."""


class Collapsed(NamedTuple):
    """`[X, y]' inv(C) [X, y]` and `log(det(C))`, for covariances C of the rows over sigma2."""

    products: Array
    log_determinants: Array


@dataclass(frozen=True)
class Products:
    """`Z'Z` and `Z'[X, y]` of each cluster, and `[X, y]'[X, y]` of all rows."""

    within: Array
    between: Array
    total: Array

    def collapsed(self, factors: Array) -> Collapsed:
        """Integrate the cluster effects out, for some Cholesky factors of V over sigma2."""
        inverse = np.linalg.inv(factors)
        joint, logs = np.empty((len(factors), *self.total.shape)), np.empty(len(factors))
        collapse_each(self.within, self.between, self.total, inverse.mT @ inverse, joint, logs)
        return Collapsed(joint, logs + 2 * len(self.within) * log_determinant(factors))


@dataclass(frozen=True)
class Clusters(Hierarchy):
    """A two-level model, whose products are those of `design_factor @ (beta - estimates)`.

    A point is the log of sigma2, and then a lower triangle for V over its scales. The diagonal holds
    log SDs, and the rest the arcsinh of the Cholesky factor's entries over their row's diagonal,
    which is like Fisher's z. In the plain entries, the posterior of a small variance is a funnel.
    """

    products: Products
    design_factor: Array
    estimates: Array
    count: int
    variance: tuple[float, float]
    """The shape and the rate of the inverse gamma prior of sigma2."""
    scales: Array
    start: tuple[float, Array]
    """Estimates of sigma2 and of V."""
    basis: Array
    """Takes the effects of V here to those that the user names."""

    @cached_property
    def _z_products(self) -> Products:
        """The products of z's predictors, and of the outcome less the prediction at z = 0."""
        unrotated = np.column_stack([self.prior.basis, self.estimates - self.prior.origin])
        both = self.design_factor @ unrotated
        change, old = np.vstack([both, np.eye(both.shape[1])[-1]]), self.products
        return Products(old.within, old.between @ change, change.T @ old.total @ change)

    def _points(self, sigma2: Array, covs: Array) -> Array:
        """Return the point for each pair of sigma2 and V."""
        rows, columns = np.tril_indices(covs.shape[1])
        covs = covs / self.scales / self.scales[:, None]
        factors, sds = np.linalg.cholesky(covs), np.sqrt(covs[:, rows, rows])
        ratios = factors[:, rows, columns] / factors[:, rows, rows]
        triangles = np.where(rows == columns, np.log(sds), np.arcsinh(ratios))
        return np.column_stack([np.log(sigma2), triangles])

    def _factors(self, points: Array) -> tuple[Array, Array]:
        """Return Cholesky factors of V over its scales, and the log Jacobian for `log_wishart`."""
        size = len(self.scales)
        entries = lower_triangles(points[:, 1:].clip(-30, 30), size)
        sds, angles = np.diagonal(entries, axis1=1, axis2=2), np.tril(entries, -1)
        ratios = np.sinh(angles.clip(-_STEEPEST, _STEEPEST)) + np.eye(size)
        diagonal = sds / np.linalg.norm(ratios, axis=2)
        log_jacobian = np.log(diagonal) @ np.arange(size) + np.log(np.cosh(angles)).sum(axis=(1, 2))
        log_jacobian[np.abs(angles).max(axis=(1, 2)) > _STEEPEST] = -np.inf
        return diagonal[..., None] * ratios, log_jacobian

    @property
    def central(self) -> Array:
        """The point at the estimates of sigma2 and V."""
        return self._points(np.array([self.start[0]]), self.start[1][None])[0]

    def variances(self, points: Array) -> Values:
        """Return sigma2 and the elements of V at some points, by their positions."""
        factors = self.basis @ (self.scales[:, None] * self._factors(points)[0])
        covs = (factors @ factors.mT).reshape(len(points), -1)
        return dict(enumerate([np.exp(points[:, 0]), *covs.T], len(self.estimates)))

    def quadratic(self, points: Array) -> tuple[Array, Array]:
        """Return Q and c, as `Hierarchy.quadratic` defines them."""
        (shape, rate), size = self.variance, len(self.scales)
        s, (factors, log_jacobian), df = points[:, 0], self._factors(points), TAILS + size - 1
        relative = self.scales[:, None] * factors / np.exp(s / 2)[:, None, None]
        joint, log_volume = self._z_products.collapsed(relative)
        log_prior = shape * (math.log(rate) - s) - math.lgamma(shape) - rate * np.exp(-s)
        # The prior's mixing variables are integrated out.
        log_constant = df / 2 * math.log(2 * TAILS) + math.lgamma((df + 1) / 2) - math.lgamma(0.5)
        precisions = (np.linalg.inv(factors) ** 2).sum(axis=1)
        penalty = (df + 1) / 2 * np.log1p(TAILS * precisions).sum(axis=1)
        log_prior += log_wishart(factors, df, -1) + log_jacobian + size * log_constant - penalty
        log_normaliser = (log_volume + self.count * (s + LOG_TWO_PI)) / 2
        return joint / np.exp(s)[:, None, None], log_prior - log_normaliser

    def rough_draws(self, rng: np.random.Generator) -> Array:
        """Return the points of a chain of the block sampler without constraints."""
        # With few clusters the posterior can have two modes, and a long chain is cheap.
        draws = int(np.clip(2e5 / self.products.within.size, 600, 5000))
        drawn = self.free_chain(draws, rng)
        return self._points(drawn["sigma2"], drawn["cov"])[100:]

    def chain(
        self, z: Array, moves: Moves, draws: int, rng: np.random.Generator
    ) -> dict[str, Array]:
        """Run the block sampler. V moves slowly, so several sweeps make one draw."""
        products, size = self._z_products, len(self.scales)
        out, covs = np.empty((draws, len(z) + 1)), np.empty((draws, size, size))
        mixers, effects = np.empty((draws, size)), np.empty((draws, len(products.within), size))
        precision = np.linalg.inv(self.start[1] + np.diag(self.scales**2) / 100)
        spread = np.exp(rng.normal(0, 0.5, size))
        covs[0] = precision * spread * spread[:, None]
        variance = np.array([self.variance[0] + self.count / 2, self.variance[1], self.start[0]])
        data = products.within, products.between, products.total
        priors = self.prior_precision, variance, self.scales
        run_chain(z, *data, *priors, moves, _THIN, rng, out, covs, mixers, effects)
        z, sigma2 = out[:, :-1], out[:, -1]
        return {"z": z, "sigma2": sigma2, "cov": covs, "mixers": mixers, "effects": effects}
