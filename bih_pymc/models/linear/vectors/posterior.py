"""The posterior of several scores of each person."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import multigammaln
from scipy.stats import wishart

from bih_pymc.data.columns import Mask
from bih_pymc.data.design import chunks
from bih_pymc.hypotheses import Array, Values
from bih_pymc.models.linear.vectors.kernels import Gaps, run_chain
from bih_pymc.models.linear.vectors.patterns import Patterns
from bih_pymc.models.linear.vectors.transposed import Transposed
from bih_pymc.probability.normal.batches import LOG_TWO_PI, log_determinant
from bih_pymc.probability.normal.hierarchy import (
    Hierarchy,
    JointTarget,
    Moves,
    as_points,
    log_wishart,
    lower_triangles,
)
from bih_pymc.probability.resampling import Weighted
from bih_pymc.probability.target import Target

_CHUNK = 2**20
_ROUGH_DRAWS, _WARM_UP, _THINNING = 2700, 300, 8


class Rotated(NamedTuple):
    """Some people's data, turned into one row for each predictor and the squares that those leave."""

    design: Array
    """For each such row and measure, the prior's basis and then the miss at z = 0."""
    squares: Array


@dataclass(frozen=True)
class Measures(Hierarchy):
    """Multivariate normal residuals around some estimates, with `Sigma ~ InverseWishart(df, scale)`.

    A point is the Cholesky factor of Sigma's inverse, relative to a rough estimate.
    Its elements are then nearly independent and normal (Bartlett, 1933).
    """

    predictors: Array
    means: Array
    residuals: Array
    """NaN where a score is missing."""
    pooled: Array
    scale: Array
    df: float

    @cached_property
    def _is_whole(self) -> Mask:
        return ~np.isnan(self.residuals).any(axis=1)

    @cached_property
    def _both(self) -> Array:
        """For each coefficient, the prior's basis and then the estimate's miss at z = 0."""
        return np.column_stack([self.prior.basis, self.means.ravel() - self.prior.origin])

    def _turned(self, rows: Mask) -> tuple[Array, Array]:
        """Return orthonormal combinations of some people's predictors, and `_both` under those."""
        sizes = np.linalg.norm(self.predictors, axis=0).clip(1e-300)
        left, lengths, right = np.linalg.svd(self.predictors[rows] / sizes, full_matrices=False)
        root, kept = lengths[:, None] * right * sizes, lengths > 1e-10
        return left[:, kept], np.tensordot(root[kept], self._both.reshape(*self.means.shape, -1), 1)

    @cached_property
    def _whole(self) -> Rotated:
        """The people who have every measure."""
        (axes, design), residuals = self._turned(self._is_whole), self.residuals[self._is_whole]
        design[..., -1] += axes.T @ residuals
        rest = residuals - axes @ (axes.T @ residuals)
        return Rotated(design, rest.T @ rest)

    @cached_property
    def _others(self) -> Patterns:
        """The people who lack a measure."""
        return Patterns.of(self.predictors[~self._is_whole], self.residuals[~self._is_whole])

    @property
    def _posterior_df(self) -> float:
        return float(self.df + len(self.residuals))

    @cached_property
    def _unit(self) -> Array:
        """A root of the rough estimate of Sigma.

        With it, each column of a point's factor regresses one measure on those that more people have.
        Under dropout the likelihood is the product of those regressions (Anderson, 1957).
        """
        rough = (self._free_rows * self.pooled + self.scale) / self._posterior_df
        order = np.isnan(self.residuals).sum(axis=0).argsort(kind="stable")
        return np.linalg.cholesky(rough[np.ix_(order, order)])[order.argsort(), ::-1]

    @property
    def blocks(self) -> NDArray[np.intp]:
        """The column of the factor in which each element of a point stands."""
        return np.tril_indices(len(self.scale))[1]

    @property
    def _free_rows(self) -> int:
        return len(self.residuals) - int(self.predictors.any(axis=0).sum())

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
        design, squares = self._whole
        whitened = (inverse[:, None] @ design).reshape(len(points), -1, design.shape[2])
        log_unit, log_scale = np.linalg.slogdet(self._unit)[1], np.linalg.slogdet(self.scale)[1] / 2
        log_prior = log_wishart(factors, df, 1) + df * (log_scale - log_unit)
        log_volume = self._is_whole.sum() * (log_unit - log_determinant(factors))
        trace = ((inverse @ (squares + self.scale)) * inverse).sum(axis=(1, 2))
        constant = (
            log_prior - log_volume - trace / 2 - np.isfinite(self.residuals).sum() * LOG_TWO_PI / 2
        )
        joint = whitened.mT @ whitened
        if not self._is_whole.all():
            for rows in chunks(len(points), _CHUNK // (len(self._others.counts) * size**2)):
                information, score, rest = self._others.sums(inverse[rows].mT @ inverse[rows])
                joint[rows] += self._both.T @ information @ self._both
                joint[rows, -1] += score @ self._both
                joint[rows, :, -1] += score @ self._both
                constant[rows] -= rest / 2
        return joint, constant

    @property
    def collapsed(self) -> Transposed | None:
        """The same posterior with Sigma integrated out, if there are fewer predictors than measures."""
        size, df = len(self.scale), self._posterior_df
        if self.scaling or not self._is_whole.all() or not 0 < len(self._whole.design) < size:
            return None
        design, squares = self._whole
        root = np.linalg.cholesky(squares + self.scale)
        log_gammas = multigammaln(df / 2, size) - multigammaln(self.df / 2, size)
        log_scales = self.df * np.linalg.slogdet(self.scale)[1] / 2 - df * log_determinant(root)
        log_constant = log_gammas + log_scales - self.residuals.size * np.log(np.pi) / 2
        return Transposed(self.prior, np.linalg.solve(root, design), df, float(log_constant))

    def target(self, positions: Sequence[int], points: Array) -> Target | None:
        """Return the joint density of z and a point, given posterior draws of the points."""
        if self.scaling or max(positions) >= self.means.size or not self._is_whole.all():
            return None
        design = np.linalg.inv(self._unit) @ self._whole.design
        return _JointMeasures(self, positions, points, design, self._posterior_df)

    def rough_draws(self, rng: np.random.Generator) -> Array:
        """Draw Sigma as under a flat prior on the means or, if scores are missing, by a chain."""
        size = len(self.scale)
        if self._is_whole.all():
            count, df = min(2000 + 100 * size**2, 20_000), self.df + self._free_rows
            drawn = wishart.rvs(df, np.eye(size) / self._posterior_df, count, rng)
            return as_points(np.reshape(drawn, (count, size, size)))
        return self._chain_points(rng, _ROUGH_DRAWS + 20 * size**2, 1)

    def _chain_points(self, rng: np.random.Generator, count: int, step: int) -> Array:
        covs = self.free_chain(_WARM_UP + count * step, rng)["cov"][_WARM_UP::step]
        return as_points(self._unit.T @ np.linalg.inv(covs) @ self._unit)

    def chained(self, rng: np.random.Generator, size: int) -> Weighted:
        """Thin the chain. It knows no prior that grows with an SD, so the weights allow for that."""
        plain = replace(self, scaling=None)
        points = plain._chain_points(rng, size, _THINNING)
        if self.scaling is None:
            return Weighted(points, np.zeros(size))
        return Weighted(points, self.log_density(points) - plain.log_density(points))

    def chain(
        self, z: Array, moves: Moves, draws: int, rng: np.random.Generator
    ) -> dict[str, Array]:
        """Run the Gibbs sampler, which fills in the missing scores (Tanner & Wong, 1987)."""
        (axes, design) = self._turned(np.ones(len(self.residuals), dtype=bool))
        whole = self._is_whole
        residuals, lacking = self.residuals[whole], self.residuals[~whole]
        basis, offsets = map(np.ascontiguousarray, (design[..., :-1], design[..., -1]))
        complete = axes[whole].T @ residuals, residuals.T @ residuals + self.scale
        gaps = Gaps(np.ascontiguousarray(axes[~whole]), np.nan_to_num(lacking), np.isnan(lacking))
        out, covs = np.empty((draws, len(z))), np.empty((draws, *self.scale.shape))
        priors = self._posterior_df, self.prior_precision
        run_chain(z, basis, offsets, *complete, gaps, *priors, moves, rng, out, covs)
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
