"""The posterior of repeated measures."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.stats import wishart

from bih_pymc.hypotheses import Array, Values
from bih_pymc.models.repeated_measures.kernels import run_chain
from bih_pymc.probability.normal.batches import LOG_TWO_PI, log_determinant
from bih_pymc.probability.normal.hierarchy import (
    Hierarchy,
    JointTarget,
    Moves,
    as_points,
    log_wishart,
    lower_triangles,
)
from bih_pymc.probability.target import Target


@dataclass(frozen=True)
class Measures(Hierarchy):
    """Groups of multivariate normal vectors with `Sigma ~ InverseWishart(df, scale)`.

    A point is the Cholesky factor of Sigma's inverse, relative to a rough estimate.
    Its elements are then nearly independent and normal (Bartlett, 1933).
    """

    counts: Array
    means: Array
    squares: Array
    scale: Array
    df: float

    @cached_property
    def _posterior(self) -> tuple[Array, float]:
        """The scale and the degrees of freedom of Sigma, given means that miss nothing."""
        return self.squares + self.scale, float(self.df + self.counts.sum())

    @cached_property
    def _unit(self) -> Array:
        """The Cholesky factor of the rough estimate of Sigma."""
        return np.linalg.cholesky(self._posterior[0] / self._posterior[1])

    @cached_property
    def _design(self) -> Array:
        """For each group and measure, the basis and then the miss at z = 0, times `sqrt(count)`."""
        both = np.column_stack([self.prior.basis, self.means.ravel() - self.prior.origin])
        return np.asarray(both.reshape(*self.means.shape, -1) * np.sqrt(self.counts)[:, None, None])

    @property
    def central(self) -> Array:
        """The point at the rough estimate of Sigma."""
        return as_points(np.eye(len(self.scale))[None])[0]

    def variances(self, points: Array) -> Values:
        """Return the elements of Sigma at some points, by their positions."""
        factors = self._unit @ np.linalg.inv(lower_triangles(points, len(self.scale))).mT
        return dict(enumerate((factors @ factors.mT).reshape(len(points), -1).T, self.means.size))

    def quadratic(self, points: Array) -> tuple[Array, Array]:
        """Return Q and c, as `Hierarchy.quadratic` defines them."""
        size, df = len(self.scale), self.df
        factors = lower_triangles(points, size)
        inverse = factors.mT @ np.linalg.inv(self._unit)
        whitened = (inverse[:, None] @ self._design).reshape(len(points), self.means.size, -1)
        log_unit, log_scale = log_determinant(self._unit), np.linalg.slogdet(self.scale)[1] / 2
        log_prior = log_wishart(factors, df, 1) + df * (log_scale - log_unit)
        log_volume = log_unit - log_determinant(factors) + size * LOG_TWO_PI / 2
        trace = ((inverse @ self._posterior[0]) * inverse).sum(axis=(1, 2))
        return whitened.mT @ whitened, log_prior - self.counts.sum() * log_volume - trace / 2

    def target(self, positions: Sequence[int], points: Array) -> Target | None:
        """Return the joint density of z and a point, given posterior draws of the points."""
        if self.scaling or max(positions) >= self.means.size:
            return None
        design = np.linalg.inv(self._unit) @ self._design
        return _JointMeasures(self, positions, points, design, self._posterior[1])

    def rough_draws(self, rng: np.random.Generator) -> Array:
        """Draw Sigma as under a flat prior on the means."""
        size, df = len(self.scale), self._posterior[1] - np.count_nonzero(self.counts)
        count = min(2000 + 100 * size**2, 20_000)
        return as_points(wishart.rvs(df, np.eye(size) / self._posterior[1], count, rng))

    def chain(
        self, z: Array, moves: Moves, draws: int, rng: np.random.Generator
    ) -> dict[str, Array]:
        """Run the Gibbs sampler."""
        out, covs = np.empty((draws, len(z))), np.empty((draws, *self.squares.shape))
        basis, misses = map(np.ascontiguousarray, (self._design[..., :-1], self._design[..., -1]))
        run_chain(z, basis, misses, *self._posterior, self.prior_precision, moves, rng, out, covs)
        return {"z": out, "cov": covs}


@dataclass(frozen=True)
class _JointMeasures(JointTarget[Measures]):
    design: Array
    df: float

    @property
    def work(self) -> float:
        return 40.0 * self.points.shape[1] + self.design.size / 2

    def values(self, points: Array) -> Array:
        prior, named = self.model.prior, list(self.positions)
        return prior.origin[named] + points[:, : self.model.dimension] @ prior.basis[named].T

    def density(self, points: Array, cotangent: Array) -> tuple[Array, Array]:
        (z, rest), size = np.hsplit(points, [self.model.dimension]), self.design.shape[1]
        factors, (rows, columns) = lower_triangles(rest, size), np.tril_indices(size)
        diagonal, precision = rows == columns, self.model.prior_precision
        basis = self.design[..., :-1].reshape(-1, z.shape[1])
        misses = self.design[..., -1] - (z @ basis.T).reshape(len(z), -1, size)
        scaled, powers = misses @ factors, self.df - np.arange(size)
        trace = (scaled**2).sum(axis=(1, 2)) + self.df * (factors**2).sum(axis=(1, 2))
        log_density = rest[:, diagonal] @ powers - (trace + z**2 @ precision) / 2
        by_factor = -(misses.mT @ scaled + self.df * factors)[:, rows, columns]
        by_factor[:, diagonal] = by_factor[:, diagonal] * np.exp(rest[:, diagonal]) + powers
        by_z = (scaled @ factors.mT).reshape(len(z), -1) @ basis - z * precision
        by_z += cotangent @ self.model.prior.basis[list(self.positions)]
        return log_density, np.hstack([by_z, by_factor])
