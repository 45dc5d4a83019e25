"""The exact posterior of some groups' covariance matrices, as a density on unbounded points.

A point holds the Cholesky factor of each inverse covariance matrix, with the log of its diagonal. Those
elements are nearly independent and normal in a sample of any size (Bartlett, 1933). With n points and
k columns, arrays of matrices have the shape (n, groups, k, k).
"""

import math
from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from bih_pymc.hypotheses import Array, unconstrained
from bih_pymc.models.correlations.covariances import GroupPrior
from bih_pymc.models.correlations.likelihood import GroupLikelihood
from bih_pymc.models.correlations.matrices import (
    MatrixBlock,
    by_covariances,
    entries_of,
    inverse_lower,
    lower_factors,
    sds_of,
)
from bih_pymc.probability.constants import BATCH_SIZE
from bih_pymc.probability.density import Density, Structure
from bih_pymc.probability.normal.batches import log_determinant
from bih_pymc.probability.sampling.integrator import Integrator

MODE_TOLERANCE = 0.3
"""In SDs. A proposal that is centred so far from the mode loses under a tenth of its efficiency."""


class CovarianceDensity(Density):
    """The prior times the likelihood, for independent groups with the same columns."""

    has_draws = False
    resolution = 0.01

    def __init__(
        self, likelihoods: Sequence[GroupLikelihood], priors: Sequence[GroupPrior]
    ) -> None:
        self.likelihoods, self.priors, self.size = likelihoods, priors, len(likelihoods[0].estimate)
        self.work = 3 * sum(each.work for each in likelihoods)

    @abstractmethod
    def covariances(self, points: Array) -> Array:
        """Return the covariance matrices at some points."""

    @abstractmethod
    def _factors(self, points: Array) -> tuple[Array, Array, Array]:
        """Return the covariances' Cholesky factors, their inverses, and a log Jacobian of shape (n,).

        The Jacobian is that from the points to the correlations and the log SDs.
        """

    def _log_density(self, points: Array) -> Array:
        roots, whiteners, total = self._factors(points)
        log_sds, precisions = np.log(np.vecdot(roots, roots)) / 2, whiteners.mT @ whiteners
        for k, (likelihood, prior) in enumerate(zip(self.likelihoods, self.priors, strict=True)):
            total += likelihood.log_density(precisions[:, k], 2 * log_determinant(whiteners[:, k]))
            total += prior.log_density(roots[:, k], log_sds[:, k])
        return np.where(total < math.inf, total, -math.inf)

    def log_density(self, points: Array) -> Array:
        self.spent += len(points)
        # The matrices of a batch take about eight times the memory of its points.
        batches = np.array_split(points, min(1 + 8 * points.size // BATCH_SIZE, len(points)))
        return np.concatenate([self._log_density(batch) for batch in batches])


class FreeCovariances(CovarianceDensity):
    """The unconstrained posterior of a block. Its values are the correlations."""

    structure = Structure(may_have_modes=False)

    def __init__(
        self, block: MatrixBlock, likelihoods: list[GroupLikelihood], priors: list[GroupPrior]
    ) -> None:
        super().__init__(likelihoods, priors)
        self.positions = block.positions
        self._lower = rows, columns = np.tril_indices(self.size)
        self._is_log = np.tile(rows == columns, len(likelihoods))
        # The Jacobian holds these powers of the factors' diagonals, and the SDs to -(k + 1).
        self._powers = np.tile(np.arange(self.size) - 2.0 * self.size, len(likelihoods))
        guesses, people = [], []
        for likelihood, prior in zip(likelihoods, priors, strict=True):
            cov, weight = prior.as_sample(likelihood.estimate)
            people.append(likelihood.df + weight)
            guesses.append((likelihood.df * likelihood.estimate + weight * cov) / people[-1])
        self.mode = inverse_lower(np.linalg.cholesky(guesses))[:, rows, columns].ravel()
        self.mode[self._is_log] = np.log(self.mode[self._is_log])
        self.chol = np.diag(np.repeat(people, len(rows)) ** -0.5)
        self.find_mode(MODE_TOLERANCE)

    def covariances(self, points: Array) -> Array:
        roots = inverse_lower(lower_factors(points, self.size))
        return roots @ roots.mT

    def values(self, points: Array) -> Array:
        return entries_of(self.covariances(points))

    def _factors(self, points: Array) -> tuple[Array, Array, Array]:
        whiteners = lower_factors(points, self.size)
        roots = inverse_lower(whiteners)
        by_sds = (self.size + 1) / 2 * np.log(np.vecdot(roots, roots)).sum(axis=(1, 2))
        return roots, whiteners, points[:, self._is_log] @ self._powers - by_sds

    def _gradient_by_points(self, points: Array, cotangent: Array | None = None) -> Array:
        whiteners, covs = lower_factors(points, self.size), self.covariances(points)
        precisions = whiteners.mT @ whiteners
        by_cov = -np.eye(self.size) * ((self.size + 1) / (2 * sds_of(covs) ** 2))[..., None]
        for k, (likelihood, prior) in enumerate(zip(self.likelihoods, self.priors, strict=True)):
            by_cov[:, k] += likelihood.gradient(precisions[:, k])
            by_cov[:, k] += prior.gradient(covs[:, k], precisions[:, k])
        if cotangent is not None:
            by_cov += by_covariances(covs, cotangent)
        gradient = (-2 * whiteners @ covs @ by_cov @ covs)[..., *self._lower].reshape(points.shape)
        gradient[:, self._is_log] *= np.exp(points[:, self._is_log])
        gradient[:, self._is_log] += self._powers
        return gradient

    def gradient(self, points: Array) -> Array:
        self.spent += len(points)
        return self._gradient_by_points(points) @ self.chol

    def log_density_and_gradient(self, points: Array, cotangent: Array) -> tuple[Array, Array]:
        return self.log_density(points), self._gradient_by_points(points, cotangent)

    def draw_points(self, rng: np.random.Generator, size: int) -> Array:
        """Draw by importance resampling, for sequential Monte Carlo to start from."""
        return Integrator(self, rng).draws(unconstrained(), rng, size)
