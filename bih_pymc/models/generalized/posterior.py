"""A regression's prior times its likelihood, on the points of `density.py`, with any effects integrated out."""

from abc import ABC
from dataclasses import replace
from typing import Self

import numpy as np

from bih_pymc.data.design import chunks
from bih_pymc.hypotheses import Array
from bih_pymc.models.generalized.density import PriorDensity
from bih_pymc.models.generalized.effects import RowEffects
from bih_pymc.models.generalized.rows import ModelRows
from bih_pymc.models.regression.prior import JointPrior
from bih_pymc.probability.constants import CACHED_BATCH_SIZE
from bih_pymc.probability.density import Density, Structure
from bih_pymc.probability.effects.integrator import EffectsIntegrator
from bih_pymc.probability.effects.laplace import ModeFinder
from bih_pymc.probability.effects.lattice import LatticeRule
from bih_pymc.probability.resampling import Weighted


class PosteriorDensity(PriorDensity, ABC):
    """The prior times the likelihood, with all constants. It is ready once its mode has been found."""

    def __init__(
        self, rows: ModelRows, prior: JointPrior, zeros: frozenset[int] = frozenset()
    ) -> None:
        super().__init__(rows.spec, prior, zeros)
        self.rows, self._batch_size = rows, CACHED_BATCH_SIZE // len(rows.counts)

    @property
    def sigma_points(self) -> Array:
        """The values at the mode, then one SD above it along each axis, then one below: (1 + 2d, k)."""
        return self.values(self.mode + np.vstack([0 * self.mode, self.chol.T, -self.chol.T]))

    def started_from(self, sigma_points: Array) -> Self:
        """Find the mode, given the `sigma_points` of the posterior under a weaker prior.

        They stand in for a normal likelihood, which the coefficients' prior updates to a first guess.
        """
        points, size = self.points(sigma_points), len(self.mode)
        axes = np.subtract(*np.split(points[1:], 2)) / 2
        precision = np.linalg.inv(axes.T @ axes + 1e-14 * np.eye(size))
        covariance = np.linalg.inv(precision + np.diag(np.arange(size) < self.n_coefficients))
        self.mode, self.chol = covariance @ precision @ points[0], np.linalg.cholesky(covariance)
        return self.find_mode(0.3)

    def at_zero(self, positions: frozenset[int]) -> Self:
        return type(self)(self.rows, self.prior, positions).started_from(self.sigma_points)

    def _with_prior(self, points: Array, aux_params: Array, log_kernels: Array) -> Array:
        """Add the log prior and the likelihood's `log_normalizer` to the rest of its logarithm."""
        logs, rows = PriorDensity.log_density(self, points) + log_kernels, self.rows
        # Without auxiliary parameters the normaliser is the same at every point.
        batch_size = self._batch_size if aux_params.size else len(points)
        for batch in chunks(len(points), batch_size):
            logs[batch] += (rows.likelihood.log_normalizer(aux_params[batch]) * rows.counts).sum(-1)
        return np.where(logs < np.inf, logs, -np.inf)


class FixedDensity(PosteriorDensity):
    """The posterior of a model without random effects."""

    @property
    def work(self) -> float:  # type: ignore[override]
        return 500 + len(self.rows.counts) * (8 + self.n_coefficients / 4)

    @property
    def structure(self) -> Structure:
        """One mode if the likelihood is log-concave, or is normal with its one SD held at zero."""
        prior, likelihood = self.prior, self.rows.likelihood
        if prior.scaling or not (
            likelihood.is_log_concave or (likelihood.is_normal and self.zeros)
        ):
            return super().structure
        linear = prior.cov_factor @ np.eye(self.n_coefficients, len(self.mode)), prior.centre
        return replace(super().structure, may_have_modes=False, linear_values=linear)

    def log_density(self, points: Array) -> Array:
        (coefficients, _, aux_params, _), rows = self.at(points), self.rows
        log_kernels = [
            rows.total(rows.likelihood.logp(coefficients[batch] @ rows.matrix, aux_params[batch]))
            for batch in chunks(len(points), self._batch_size)
        ]
        return self._with_prior(points, aux_params, np.concatenate(log_kernels))

    def gradient(self, points: Array) -> Array:
        """Use the rows' scores for the coefficients, and central differences for the other coordinates."""
        (coefficients, _, aux_params, _), rows, gradient = self.at(points), self.rows, -points
        exact = 0 if self.prior.scaling else self.n_coefficients
        for batch in chunks(len(points), self._batch_size):
            eta = coefficients[batch] @ rows.matrix
            scores = rows.likelihood.score_and_curvature(eta, aux_params[batch]).score * rows.counts
            gradient[batch, :exact] += scores @ rows.matrix.T @ self.prior.cov_factor[:, :exact]
        if points.shape[1] > exact:
            lengths = self.resolution * np.linalg.norm(self.chol[exact:], axis=1)
            steps = np.eye(points.shape[1])[exact:] * lengths[:, None]
            logs = self.log_density(np.concatenate(points[:, None] + np.vstack([steps, -steps])))
            above, below = np.hsplit(logs.reshape(len(points), -1), 2)
            gradient[:, exact:] = (above - below) / (2 * lengths)
        self.spent += len(points)
        return gradient @ self.chol


class MixedDensity(PosteriorDensity):
    """The posterior of the coefficients and the SDs, with the random effects integrated out."""

    resolution, is_nested, has_gradient = 0.5, True, False
    gradient = Density.gradient  # By differences, and not the prior's.
    keeps_effects = False
    """Whether `weigh` appends a draw of the effects to each point."""

    def __init__(
        self, rows: ModelRows, prior: JointPrior, zeros: frozenset[int] = frozenset()
    ) -> None:
        super().__init__(rows, prior, zeros)
        assert rows.effects is not None
        self.design = design = rows.effects
        guess = np.zeros(design.size), design.pattern.diagonal_factor(np.ones(design.size))
        rule, finder = LatticeRule(design.clusters), ModeFinder(self.mode, *guess)
        self.effects = EffectsIntegrator(self.effects_given, rule, finder, self._batch_size)

    @property
    def work(self) -> float:  # type: ignore[override]
        # Finding the effects' mode takes about as long as 15 passes over the rows.
        passes = 15 + self.effects.rule.nodes * self.effects.rule.repeats
        return 2e4 + 4 * passes * len(self.rows.counts) + 3 * self.design.pattern.work

    @property
    def structure(self) -> Structure:
        """Given the SDs, a log-concave likelihood leaves one mode."""
        return replace(super().structure, may_have_modes=not self.rows.likelihood.is_log_concave)

    def effects_given(self, points: Array) -> RowEffects:
        """Return the density of the random effects given some points."""
        (coefficients, _, aux_params, factors), rows = self.at(points), self.rows
        whiteners = [np.linalg.inv(factor) for factor in factors]
        return RowEffects(
            self.design, rows.likelihood, rows.matrix, coefficients, aux_params, whiteners
        )

    def gradient_at_mode(self) -> Array:
        """Tune the integrator, and take central differences, so that the mode leans to neither side."""
        self.effects.recentre(self.mode, self.chol)
        steps = self.resolution / 4 * self.chol.T
        above, below = np.split(self.log_density(self.mode + np.vstack([steps, -steps])), 2)
        return (above - below) * 2 / self.resolution

    def log_density(self, points: Array) -> Array:
        log_integrals = self.effects.log_integrals(points)
        return self._with_prior(points, self.at(points).aux_params, log_integrals)

    def weigh(self, points: Array, rng: np.random.Generator) -> Weighted:
        effects, logs = self.effects.weigh(points, rng, self.keeps_effects)
        logs = self._with_prior(points, self.at(points).aux_params, logs)
        return Weighted(np.hstack([points, effects]), logs)
