"""The posterior of a regression of several scores with one covariance, as a `Hierarchy`.

Given Sigma the log likelihood is quadratic in the coefficients. That quadratic has two parts:

1. The people who have every score are reduced, once, to one row for each predictor and the
   cross-products that those rows leave.
2. The others are summed over their patterns of missing scores; see `patterns.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import multigammaln
from scipy.stats import wishart

from bih_pymc.assumptions.adjustment import Adjustment
from bih_pymc.data.columns import Mask
from bih_pymc.data.design import chunks
from bih_pymc.hypotheses import Array, Values
from bih_pymc.models.linear.vectors.fit import MultivariateFit
from bih_pymc.models.linear.vectors.kernels import AugmentedData, run_chain
from bih_pymc.models.linear.vectors.observed import ScatterDiscount, unexplained
from bih_pymc.models.linear.vectors.patterns import Patterns
from bih_pymc.models.linear.vectors.transposed import MatrixT
from bih_pymc.probability.constants import BATCH_SIZE
from bih_pymc.probability.density import Density
from bih_pymc.probability.normal.batches import LOG_TWO_PI, log_determinant
from bih_pymc.probability.normal.hierarchy import (
    Hierarchy,
    JointDensity,
    Moves,
    as_points,
    log_wishart,
    lower_triangles,
)
from bih_pymc.probability.resampling import Weighted

_WARM_UP = 300
"""The iterations that a chain discards. It starts at the estimates, so it has little to forget."""
_THINNING = 8
"""The iterations between the points that count as independent. Missing scores slow the chain."""
_EMPTY = 1e-10
"""The singular value below which predictors of unit length have no rows among some people."""


@dataclass(frozen=True)
class OneCovariance(Hierarchy):
    """Multivariate normal residuals around a `fit`, with `Sigma ~ InverseWishart(df, scale)`.

    A point is the Cholesky factor of Sigma's inverse, relative to a rough estimate.
    Its elements are then nearly independent and normal (Bartlett, 1933).
    """

    fit: MultivariateFit
    scale: Array
    df: float
    adjustment: Adjustment | None = None
    discount: ScatterDiscount | None = None

    @cached_property
    def residuals(self) -> Array:
        """Those of the complete people are shrunk, until their cross-products lack any `discount`."""
        residuals = self.fit.residuals
        if self.discount:
            is_complete = np.isfinite(residuals).all(axis=1)
            rest, rank = unexplained(residuals[is_complete], self.fit.predictors[is_complete])
            residuals[is_complete] -= rest * (
                1 - np.sqrt(1 - self.discount.df / (len(rest) - rank))
            )
        return residuals

    @property
    def _discounted_df(self) -> float:
        return self.discount.df if self.discount else 0.0

    @cached_property
    def _is_complete(self) -> Mask:
        return ~np.isnan(self.residuals).any(axis=1)

    @cached_property
    def _affine(self) -> Array:
        """The matrix that takes `[-z, 1]` to the estimates minus the coefficients, shape (k m, len(z) + 1)."""
        deviations = self.fit.coefficients.ravel() - self.prior.origin
        affine = np.column_stack([self.prior.basis, deviations])
        return self.adjustment.matrix @ affine if self.adjustment else affine

    def _orthonormal(self, rows: Mask) -> tuple[Array, Array]:
        """Return orthonormal combinations of some people's predictors, and `_affine` under those."""
        sizes = np.linalg.norm(self.fit.predictors, axis=0).clip(1e-300)
        left, lengths, right = np.linalg.svd(self.fit.predictors[rows] / sizes, full_matrices=False)
        is_kept, affine = lengths > _EMPTY, self._affine.reshape(*self.fit.coefficients.shape, -1)
        return left[:, is_kept], np.tensordot(
            (lengths[:, None] * right * sizes)[is_kept], affine, 1
        )

    @cached_property
    def _complete(self) -> tuple[Array, Array]:
        """The people who have every score, as a design and the cross-products of what that leaves.

        The design takes `[-z, 1]` to their residuals along each orthonormal predictor. Its shape is
        (predictors, m, len(z) + 1).
        """
        axes, design = self._orthonormal(self._is_complete)
        residuals = self.residuals[self._is_complete]
        design[..., -1] += axes.T @ residuals
        rest = residuals - axes @ (axes.T @ residuals)
        return design, rest.T @ rest

    @cached_property
    def _incomplete(self) -> Patterns:
        """The people who lack a score."""
        rows = ~self._is_complete
        return Patterns.of(self.fit.predictors[rows], self.residuals[rows])

    @property
    def _posterior_df(self) -> float:
        return float(self.df + len(self.residuals) - self._discounted_df)

    @cached_property
    def _reference(self) -> Array:
        """A factor of the rough estimate of Sigma.

        With it, each column of a point's factor regresses one measure on those that more people have.
        Under dropout the likelihood is the product of those regressions (Anderson, 1957).
        """
        rough = (self._residual_df * self.fit.covs[0] + self.scale) / self._posterior_df
        order = np.isnan(self.residuals).sum(axis=0).argsort(kind="stable")
        return np.linalg.cholesky(rough[np.ix_(order, order)])[order.argsort(), ::-1]

    @property
    def blocks(self) -> NDArray[np.intp]:
        """The column of the factor in which each element of a point stands."""
        return np.tril_indices(len(self.scale))[1]

    @property
    def _residual_df(self) -> float:
        return (
            len(self.residuals) - int(self.fit.predictors.any(axis=0).sum()) - self._discounted_df
        )

    @property
    def central(self) -> Array:
        return as_points(np.eye(len(self.scale))[None])[0]

    def variances(self, points: Array) -> Values:
        factors = self._reference @ np.linalg.inv(lower_triangles(points, len(self.scale))).mT
        elements = (factors @ factors.mT).reshape(len(points), -1).T
        return dict(enumerate(elements, self.fit.coefficients.size))

    def quadratic(self, points: Array) -> tuple[Array, Array]:
        size, df = len(self.scale), self.df
        factors = lower_triangles(points, size)
        inverse = factors.mT @ np.linalg.inv(self._reference)
        design, squares = self._complete
        whitened = (inverse[:, None] @ design).reshape(len(points), -1, design.shape[2])
        log_reference = np.linalg.slogdet(self._reference)[1]
        log_scale = np.linalg.slogdet(self.scale)[1] / 2
        log_prior = log_wishart(factors, df) + df * (log_scale - log_reference)
        log_volume = (self._is_complete.sum() - self._discounted_df) * (
            log_reference - log_determinant(factors)
        )
        trace = ((inverse @ (squares + self.scale)) * inverse).sum(axis=(1, 2))
        log_volume += (
            (np.isfinite(self.residuals).sum() - self._discounted_df * size) * LOG_TWO_PI / 2
        )
        constant = log_prior - log_volume - trace / 2
        joint = whitened.mT @ whitened
        if not self._is_complete.all():
            for rows in chunks(len(points), BATCH_SIZE // (len(self._incomplete.counts) * size**2)):
                information, score, rest = self._incomplete.sums(inverse[rows].mT @ inverse[rows])
                joint[rows] += self._affine.T @ information @ self._affine
                joint[rows, -1] += score @ self._affine
                joint[rows, :, -1] += score @ self._affine
                constant[rows] -= rest / 2
        return joint, constant

    @property
    def collapsed(self) -> MatrixT | None:
        """The same posterior with Sigma integrated out, if there are fewer predictors than measures."""
        size, df = len(self.scale), self._posterior_df
        if self.scaling or not self._is_complete.all() or not 0 < len(self._complete[0]) < size:
            return None
        design, squares = self._complete
        chol = np.linalg.cholesky(squares + self.scale)
        log_gammas = multigammaln(df / 2, size) - multigammaln(self.df / 2, size)
        log_scales = self.df * np.linalg.slogdet(self.scale)[1] / 2 - df * log_determinant(chol)
        log_constant = log_gammas + log_scales - (df - self.df) * size * np.log(np.pi) / 2
        return MatrixT(self.prior, np.linalg.solve(chol, design), df, float(log_constant))

    def target(self, positions: Sequence[int], points: Array) -> Density | None:
        """Return the joint density of z and a point, given posterior draws of the points."""
        names_variance = max(positions) >= self.fit.coefficients.size
        if self.scaling or names_variance or not self._is_complete.all():
            return None
        design = np.linalg.inv(self._reference) @ self._complete[0]
        return _JointDensity(self, positions, points, design, self._posterior_df)

    def rough_draws(self, rng: np.random.Generator, size: int = 2000) -> Array:
        """Draw Sigma as under a flat prior on the coefficients or, if scores are missing, by a chain.

        The number of draws grows with the number of elements whose covariances a proposal must learn.
        """
        m = len(self.scale)
        if not self._is_complete.all():
            return self._chain_points(rng, size + 700 + 20 * m**2, 1)
        count, df = min(size + 100 * m**2, 10 * size), self.df + self._residual_df
        drawn = wishart.rvs(df, np.eye(m) / self._posterior_df, count, rng)
        return as_points(np.reshape(drawn, (count, m, m)))

    def _chain_points(self, rng: np.random.Generator, count: int, step: int) -> Array:
        covs = self.free_chain(_WARM_UP + count * step, rng)["cov"][_WARM_UP::step]
        return as_points(self._reference.T @ np.linalg.inv(covs) @ self._reference)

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
        complete, scale = self._is_complete, self.scale
        axes, design = self._orthonormal(np.ones(len(complete), dtype=bool))
        known, rest = self.residuals[complete], self.residuals[~complete].copy()
        sums = axes[complete].T @ known, known.T @ known + scale
        data = AugmentedData(*sums, axes[~complete].copy(), np.nan_to_num(rest), np.isnan(rest))
        basis, offsets = design[..., :-1].copy(), design[..., -1].copy()  # numba needs C order.
        out, covs = np.empty((draws, len(z))), np.empty((draws, *scale.shape))
        priors = self._posterior_df, self.prior_precision
        run_chain(z, basis, offsets, data, *priors, moves, rng, out, covs)
        return {"z": out, "cov": covs}


class _JointDensity(JointDensity[OneCovariance]):
    """The joint posterior of z and a point, for complete scores and a prior that no SD scales."""

    def __init__(
        self,
        model: OneCovariance,
        positions: Sequence[int],
        points: Array,
        design: Array,
        df: float,
    ) -> None:
        """`design` is that of the complete people, with the scores whitened by the rough estimate of Sigma."""
        super().__init__(model, positions, points)
        self.design, self.df = design, df

    @property
    def work(self) -> float:  # type: ignore[override]
        return 40.0 * self.points.shape[1] + self.design.size / 2

    def values(self, points: Array) -> Array:
        prior, named = self.model.prior, list(self.positions)
        return prior.origin[named] + points[:, : self.model.dimension] @ prior.basis[named].T

    def log_density_and_gradient(self, points: Array, cotangent: Array) -> tuple[Array, Array]:
        (z, rest), size = np.hsplit(points, [self.model.dimension]), self.design.shape[1]
        factors, (rows, columns) = lower_triangles(rest, size), np.tril_indices(size)
        diagonal, precision = rows == columns, self.model.prior_precision
        basis = self.design[..., :-1].reshape(-1, z.shape[1])
        residuals = self.design[..., -1] - (z @ basis.T).reshape(len(z), -1, size)
        scaled, powers = residuals @ factors, self.df - np.arange(size)
        trace = (scaled**2).sum(axis=(1, 2)) + self.df * (factors**2).sum(axis=(1, 2))
        log_density = rest[:, diagonal] @ powers - (trace + z**2 @ precision) / 2
        by_factor = -(residuals.mT @ scaled + self.df * factors)[:, rows, columns]
        by_factor[:, diagonal] = by_factor[:, diagonal] * np.exp(rest[:, diagonal]) + powers
        by_z = (scaled @ factors.mT).reshape(len(z), -1) @ basis - z * precision
        by_z += cotangent @ self.model.prior.basis[list(self.positions)]
        return log_density, np.hstack([by_z, by_factor])
