"""Repeated measures and two-level models: normal coefficients, given covariance parameters."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import multigammaln
from scipy.stats import wishart

from bih_pymc.hypotheses.expressions import Array
from bih_pymc.kernels import clusters, measures
from bih_pymc.mass.mixture import NormalMixture
from bih_pymc.mass.normals import DenseNormals
from bih_pymc.mass.stages import Target

type Moves = tuple[Array, Array, Array, Array]
"""Directions, their effects on the slacks, and the rows and constants that give those."""

_CHUNK = 2**21
_LOG_TWO_PI = math.log(2 * math.pi)
_THIN = 2


def lower_triangles(points: Array, size: int) -> Array:
    """Read each row as a lower triangle, with logarithms on the diagonal."""
    roots, (rows, columns) = np.zeros((len(points), size, size)), np.tril_indices(size)
    roots[:, rows, columns] = np.where(rows == columns, np.exp(points.clip(-30, 30)), points)
    return roots


def _as_points(covs: Array) -> Array:
    rows, columns = np.tril_indices(covs.shape[-1])
    points = np.linalg.cholesky(covs)[:, rows, columns]
    points[:, rows == columns] = np.log(points[:, rows == columns])
    return points


def _log_wishart(roots: Array, df: float, sign: int) -> Array:
    """Return the density of the points of `lower_triangles`, but for the terms with the scale.

    With a `sign` of -1 it is the inverse Wishart's.
    """
    size, logs = roots.shape[-1], np.log(np.diagonal(roots, axis1=1, axis2=2))
    log_jacobian = size * math.log(2) + logs @ np.arange(size + 1, 1, -1)
    log_constant = -df * size / 2 * math.log(2) - multigammaln(df / 2, size)
    return np.asarray(log_jacobian + log_constant + (sign * df - size - 1) * logs.sum(axis=1))


@dataclass(frozen=True)
class Hierarchy(ABC):
    """Coefficients `prior.origin + prior.basis @ z`, and the likelihood of z at each point."""

    prior: NormalMixture

    @abstractmethod
    def quadratic(self, points: Array) -> tuple[Array, Array]:
        """Return Q and c, for which the log of prior times likelihood is `c - [-z, 1] Q [-z, 1] / 2`."""

    def chain(
        self, z: Array, moves: Moves, draws: int, rng: np.random.Generator
    ) -> dict[str, Array]:
        """Run the Gibbs sampler; z is under the key "z"."""
        raise NotImplementedError

    @abstractmethod
    def rough_draws(self, rng: np.random.Generator) -> Array:
        """Return points from about the posterior."""

    @property
    @abstractmethod
    def central(self) -> Array:
        """A point near the centre of the posterior."""

    def target(self, positions: Sequence[int], points: Array) -> Target | None:
        """Return the joint density for staged sampling, if the family has its gradient."""
        return None

    @property
    def own(self) -> Array:
        """The precision of z in the prior."""
        return np.full(self.prior.basis.shape[1], float(not self.prior.flat))

    def _factored(self, points: Array) -> tuple[Array, Array, Array]:
        """Return the Cholesky factor of z's precision, its solve with the pull, and the log density."""
        joint, log_rest = self.quadratic(points)
        # Adding a little of the largest entry keeps absurd points, which weigh nothing, definite.
        square = joint[:, :-1, :-1] + np.diag(self.own)
        square += (
            1e-13
            * np.abs(square).max(axis=(1, 2), keepdims=True, initial=0)
            * np.eye(len(self.own))
        )
        values, lower = np.linalg.slogdet(square), np.empty_like(square)
        usable = (values.sign > 0) & np.isfinite(values.logabsdet)
        lower[usable], lower[~usable] = np.linalg.cholesky(square[usable]), np.eye(len(self.own))
        pulled = np.linalg.solve(lower, joint[:, :-1, -1:])
        logs = log_rest - (joint[:, -1, -1] - (pulled**2).sum(axis=(1, 2)) + values.logabsdet) / 2
        return lower, pulled, np.where(usable, logs, -np.inf)

    def _chunks(self, points: Array) -> list[Array]:
        return np.array_split(points, math.ceil(len(points) * (len(self.own) + 1) ** 2 / _CHUNK))

    def log_density(self, points: Array) -> Array:
        """Return the log of the prior times the likelihood, with the coefficients integrated out."""
        return np.concatenate([self._factored(own)[2] for own in self._chunks(points)])

    def z_normals(self, points: Array) -> DenseNormals:
        """Return the distribution of z at each point."""
        lower, pulled, _ = self._factored(points)
        roots = np.linalg.inv(lower).mT
        return DenseNormals((roots @ pulled)[..., 0], roots)

    def normals(self, points: Array, positions: Sequence[int]) -> DenseNormals:
        """Return the distribution of some coefficients at each point."""
        origin, basis = self.prior.origin[list(positions)], self.prior.basis[list(positions)]
        parts = [
            DenseNormals(origin + z.mean @ basis.T, basis @ z.root)
            for z in map(self.z_normals, self._chunks(points))
        ]
        roots = [own.roots(range(len(positions))) for own in parts]
        return DenseNormals(np.concatenate([own.mean for own in parts]), np.concatenate(roots))


@dataclass(frozen=True)
class Measures(Hierarchy):
    """Groups of multivariate normal vectors with `Sigma ~ InverseWishart(T + 1, diag(scales))`.

    A point is the lower triangle of the root of Sigma's inverse, relative to a rough estimate.
    Its elements are then nearly independent and normal (Bartlett).
    """

    counts: Array
    means: Array
    squares: Array
    scales: Array

    @cached_property
    def _posterior(self) -> tuple[Array, float]:
        """The scale and the degrees of freedom of Sigma, given means that miss nothing."""
        return self.squares + np.diag(self.scales), float(len(self.scales) + 1 + self.counts.sum())

    @cached_property
    def _unit(self) -> Array:
        return np.linalg.cholesky(self._posterior[0] / self._posterior[1])

    @cached_property
    def _design(self) -> Array:
        """For each group and measure, the basis and then the miss at z = 0, times the size's root."""
        both = np.column_stack([self.prior.basis, self.means.ravel() - self.prior.origin])
        return np.asarray(both.reshape(*self.means.shape, -1) * np.sqrt(self.counts)[:, None, None])

    @property
    def central(self) -> Array:
        """The rough estimate itself."""
        return _as_points(np.eye(len(self.scales))[None])[0]

    def quadratic(self, points: Array) -> tuple[Array, Array]:
        """Return Q and c, as the base class defines them."""
        size, df = len(self.scales), len(self.scales) + 1
        roots = lower_triangles(points, size)
        inverse = roots.mT @ np.linalg.inv(self._unit)
        whitened = (inverse[:, None] @ self._design).reshape(len(points), self.means.size, -1)
        log_unit = np.log(np.diagonal(self._unit)).sum()
        log_prior = _log_wishart(roots, df, 1) + df * (np.log(self.scales).sum() / 2 - log_unit)
        log_volume = log_unit - np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1)
        trace = ((inverse @ self._posterior[0]) * inverse).sum(axis=(1, 2))
        return whitened.mT @ whitened, log_prior - self.counts.sum() * (
            log_volume + size * _LOG_TWO_PI / 2
        ) - trace / 2

    def target(self, positions: Sequence[int], points: Array) -> Target:
        """Return the joint density of z and a point, given posterior draws of the points."""
        design = np.linalg.inv(self._unit) @ self._design
        return _JointMeasures(self, positions, points, design, self._posterior[1])

    def rough_draws(self, rng: np.random.Generator) -> Array:
        """Draw Sigma as under a flat prior on the means."""
        size, df = len(self.scales), self._posterior[1] - np.count_nonzero(self.counts)
        count = min(2000 + 100 * size**2, 20_000)
        return _as_points(wishart.rvs(df, np.eye(size) / self._posterior[1], count, rng))

    def chain(
        self, z: Array, moves: Moves, draws: int, rng: np.random.Generator
    ) -> dict[str, Array]:
        """Run the Gibbs sampler."""
        out, covs = np.empty((draws, len(z))), np.empty((draws, *self.squares.shape))
        basis, misses = (
            np.ascontiguousarray(x) for x in (self._design[..., :-1], self._design[..., -1])
        )
        measures.run_chain(z, basis, misses, *self._posterior, self.own, *moves, rng, out, covs)
        return {"z": out, "cov": covs}


@dataclass(frozen=True)
class _JointMeasures:
    model: Measures
    positions: Sequence[int]
    points: Array
    design: Array
    df: float

    @property
    def work(self) -> float:
        return 40.0 * self.points.shape[1] + self.design.size / 2

    def start(self, rng: np.random.Generator, size: int) -> Array:
        points = self.points[
            ((np.arange(size) + rng.random()) * len(self.points) / size).astype(int)
        ]
        z = self.model.z_normals(points)
        return np.hstack(
            [z.mean + (z.root @ rng.standard_normal((*z.mean.shape, 1)))[..., 0], points]
        )

    def values(self, points: Array) -> Array:
        prior, named = self.model.prior, list(self.positions)
        return np.asarray(
            prior.origin[named] + points[:, : len(self.model.own)] @ prior.basis[named].T
        )

    def density(self, points: Array, pull: Array) -> tuple[Array, Array]:
        (z, rest), size = np.hsplit(points, [len(self.model.own)]), self.design.shape[1]
        roots, (rows, columns) = lower_triangles(rest, size), np.tril_indices(size)
        basis = self.design[..., :-1].reshape(-1, z.shape[1])
        misses = self.design[..., -1] - (z @ basis.T).reshape(len(z), -1, size)
        scaled, powers = misses @ roots, self.df - np.arange(size)
        squares = (
            (scaled**2).sum(axis=(1, 2))
            + self.df * (roots**2).sum(axis=(1, 2))
            + z**2 @ self.model.own
        )
        by_root = -(misses.mT @ scaled + self.df * roots)[:, rows, columns]
        by_root[:, rows == columns] = (
            by_root[:, rows == columns] * np.exp(rest[:, rows == columns]) + powers
        )
        by_z = (scaled @ roots.mT).reshape(len(z), -1) @ basis - z * self.model.own
        by_z += pull @ self.model.prior.basis[list(self.positions)]
        return rest[:, rows == columns] @ powers - squares / 2, np.hstack([by_z, by_root])


@dataclass(frozen=True)
class Products:
    """`Z'Z` and `Z'[X, y]` of each cluster, and `[X, y]'[X, y]` of all rows."""

    within: Array
    between: Array
    total: Array

    def collapsed(self, roots: Array) -> tuple[Array, Array]:
        """Integrate the cluster effects out, for some roots of V over sigma2.

        Returns the products and the log determinant of the rows' covariance, in units of sigma2.
        """
        inverse = np.linalg.inv(roots)
        joint, logs = np.empty((len(roots), *self.total.shape)), np.empty(len(roots))
        clusters.collapse_each(
            self.within, self.between, self.total, inverse.mT @ inverse, joint, logs
        )
        return joint, logs + 2 * len(self.within) * np.log(
            np.diagonal(roots, axis1=1, axis2=2)
        ).sum(axis=1)


@dataclass(frozen=True)
class Clusters(Hierarchy):
    """A two-level model, whose products are those of `root @ (beta - estimates)`.

    A point is the log of sigma2, and then the lower triangle of V's root over its scales.
    """

    products: Products
    root: Array
    estimates: Array
    count: int
    variance: tuple[float, float]
    """The shape and the rate of the inverse gamma prior of sigma2."""
    scales: Array
    start: tuple[float, Array]
    """Estimates of sigma2 and of V."""

    @cached_property
    def _own_products(self) -> Products:
        """The products of z's predictors, and of the outcome less the prediction at z = 0."""
        both = self.root @ np.column_stack([self.prior.basis, self.estimates - self.prior.origin])
        change, old = np.vstack([both, np.eye(both.shape[1])[-1]]), self.products
        return Products(old.within, old.between @ change, change.T @ old.total @ change)

    def _points(self, sigma2: Array, covs: Array) -> Array:
        return np.column_stack(
            [np.log(sigma2), _as_points(covs / self.scales / self.scales[:, None])]
        )

    @property
    def central(self) -> Array:
        """The estimates."""
        return self._points(np.array([self.start[0]]), self.start[1][None])[0]

    def quadratic(self, points: Array) -> tuple[Array, Array]:
        """Return Q and c, as the base class defines them."""
        (shape, rate), size, tails = self.variance, len(self.scales), clusters.TAILS
        s, roots, df = points[:, 0], lower_triangles(points[:, 1:], size), tails + size - 1
        joint, log_volume = self._own_products.collapsed(
            self.scales[:, None] * roots / np.exp(s / 2)[:, None, None]
        )
        log_prior = shape * (math.log(rate) - s) - math.lgamma(shape) - rate * np.exp(-s)
        # The prior's mixing variables are integrated out.
        each = df / 2 * math.log(2 * tails) + math.lgamma((df + 1) / 2) - math.lgamma(0.5)
        precisions = (np.linalg.inv(roots) ** 2).sum(axis=1)
        log_prior += (
            _log_wishart(roots, df, -1)
            + size * each
            - (df + 1) / 2 * np.log1p(tails * precisions).sum(axis=1)
        )
        return joint / np.exp(s)[:, None, None], log_prior - (
            log_volume + self.count * (s + _LOG_TWO_PI)
        ) / 2

    def rough_draws(self, rng: np.random.Generator) -> Array:
        """Run the block sampler."""
        central, size = self.z_normals(self.central[None]), len(self.own)
        moves = (
            np.ascontiguousarray(central.root[0].T),
            np.empty((size, 0)),
            np.empty((0, size)),
            np.empty(0),
        )
        found = self.chain(central.mean[0], moves, 600, rng)
        return self._points(found["sigma2"], found["cov"])[100:]

    def chain(
        self, z: Array, moves: Moves, draws: int, rng: np.random.Generator
    ) -> dict[str, Array]:
        """Run the block sampler. V moves slowly, so several sweeps make one draw."""
        own, size = self._own_products, len(self.scales)
        out, covs = np.empty((draws, len(z) + 1)), np.empty((draws, size, size))
        mixers, effects = np.empty((draws, size)), np.empty((draws, len(own.within), size))
        spread = np.exp(rng.normal(0, 0.5, size))
        covs[0] = (
            np.linalg.inv(self.start[1] + np.diag(self.scales**2) / 100) * spread * spread[:, None]
        )
        variance = np.array([self.variance[0] + self.count / 2, self.variance[1], self.start[0]])
        settings = self.own, variance, self.scales, *moves, _THIN, rng
        clusters.run_chain(
            z, own.within, own.between, own.total, *settings, out, covs, mixers, effects
        )
        return {
            "z": out[:, :-1],
            "sigma2": out[:, -1],
            "cov": covs,
            "mixers": mixers,
            "effects": effects,
        }
