"""The exact posterior of some groups' covariances, as a density on unbounded points.

A point holds Cholesky factors of the inverse covariances, whose elements are nearly independent and
normal in a sample of any size (Bartlett, 1933).
"""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Self

import numpy as np

from bih_pymc.hypotheses import Array, unconstrained
from bih_pymc.models.correlations.laws import Law
from bih_pymc.models.correlations.likelihood import Likelihood
from bih_pymc.models.correlations.matrices import (
    by_covariances,
    entries_of,
    inverse_lower,
    sds_of,
)
from bih_pymc.probability.normal.hierarchy import lower_triangles
from bih_pymc.probability.sampling.densities import Drawless
from bih_pymc.probability.sampling.integrator import Integrator
from bih_pymc.probability.sampling.peaks import Peaked
from bih_pymc.probability.sampling.survey import Structure
from bih_pymc.probability.target import Target

_CHUNK = 2**17
NEAR = 0.3
"""Within so many SDs of the mode, its curvature serves."""


class Covariances(Peaked):
    """The prior times the likelihood, for independent groups with the same columns."""

    may_have_modes = False

    def __init__(self, likelihoods: Sequence[Likelihood], laws: Sequence[Law]) -> None:
        self.likelihoods, self.laws, self.size = likelihoods, laws, len(likelihoods[0].estimate)
        self.work = 3 * sum(each.work for each in likelihoods)
        self.positions = range(len(likelihoods) * self.size * (self.size - 1) // 2)

    @abstractmethod
    def covariances(self, points: Array) -> Array:
        """Return the covariances by point and group."""

    @abstractmethod
    def _log_density(self, points: Array) -> Array: ...

    @property
    def _target(self) -> Target:
        return Drawless(self.positions, self.work, self.values)

    def _log_joint(self, roots: Array, whiteners: Array, log_sds: Array) -> Array:
        """Return the log density by the correlations and the log SDs.

        It takes the Cholesky factors of the covariances and their inverses, by point and group.
        """
        logs = 2 * np.log(np.diagonal(whiteners, axis1=2, axis2=3)).sum(axis=2)
        precisions, total = whiteners.mT @ whiteners, np.zeros(len(roots))
        for k, (likelihood, law) in enumerate(zip(self.likelihoods, self.laws, strict=True)):
            total += likelihood.log_density(precisions[:, k], logs[:, k])
            total += law.log_density(roots[:, k], log_sds[:, k])
        return total

    def log_density(self, points: Array) -> Array:
        """Return the log density; minus infinity where it is undefined."""
        self.spent += len(points)
        chunks = np.array_split(points, min(1 + points.size // _CHUNK, len(points)))
        logs = np.concatenate([self._log_density(chunk) for chunk in chunks])
        return np.where(logs < math.inf, logs, -math.inf)

    def values(self, points: Array) -> Array:
        """Return the correlations."""
        return entries_of(self.covariances(points))

    @property
    def edges(self) -> Mapping[int, float]:
        """No correlation has an edge on which an equality may lie."""
        return {}

    def at_zero(self, positions: frozenset[int]) -> Self:
        """Return this density, which has no edges."""
        return self

    def integrator(self, rng: np.random.Generator) -> Integrator:
        """Return importance sampling under this density."""
        structure = Structure(may_have_modes=self.may_have_modes, has_draws=False, integrand=self)
        return Integrator(self._target, rng, structure)


class Free(Covariances):
    """The unconstrained posterior, which is a `Target` too."""

    def __init__(self, likelihoods: Sequence[Likelihood], laws: Sequence[Law]) -> None:
        super().__init__(likelihoods, laws)
        self._lower = rows, columns = np.tril_indices(self.size)
        self._is_log = np.tile(rows == columns, len(likelihoods))
        guesses = [law.guess(each) for law, each in zip(laws, likelihoods, strict=True)]
        factors = inverse_lower(np.linalg.cholesky([cov for cov, _ in guesses]))
        self.mode = factors[:, rows, columns].ravel()
        self.mode[self._is_log] = np.log(self.mode[self._is_log])
        self.chol = np.diag(np.repeat([people**-0.5 for _, people in guesses], len(rows)))
        self.climb(NEAR)

    @property
    def _target(self) -> Target:
        return self

    def _whiteners(self, points: Array) -> Array:
        factors = lower_triangles(points.reshape(-1, len(self._lower[0])), self.size)
        return factors.reshape(len(points), len(self.likelihoods), self.size, self.size)

    def covariances(self, points: Array) -> Array:
        """Return the covariances by point and group."""
        return (roots := inverse_lower(self._whiteners(points))) @ roots.mT

    @cached_property
    def _powers(self) -> Array:
        """Of the factors' diagonals, in the Jacobian."""
        return np.tile(np.arange(self.size) - 2.0 * self.size, len(self.likelihoods))

    def _log_density(self, points: Array) -> Array:
        whiteners = self._whiteners(points)
        roots = inverse_lower(whiteners)
        log_sds = np.log((roots**2).sum(axis=3)) / 2
        log_volumes = points[:, self._is_log] @ self._powers - (self.size + 1) * log_sds.sum(
            axis=(1, 2)
        )
        return self._log_joint(roots, whiteners, log_sds) + log_volumes

    def _slopes(self, points: Array, cotangent: Array | None = None) -> Array:
        whiteners, covs = self._whiteners(points), self.covariances(points)
        precisions, sds = whiteners.mT @ whiteners, sds_of(covs)
        by_cov = np.stack([x.slopes(precisions[:, k]) for k, x in enumerate(self.likelihoods)], 1)
        for k, law in enumerate(self.laws):
            by_cov[:, k] += law.slopes(covs[:, k], precisions[:, k])
        by_cov -= np.eye(self.size) * ((self.size + 1) / (2 * sds**2))[..., None]
        if cotangent is not None:
            by_cov += by_covariances(covs, cotangent)
        slopes = (-2 * whiteners @ covs @ by_cov @ covs)[..., *self._lower].reshape(points.shape)
        slopes[:, self._is_log] *= np.exp(points[:, self._is_log])
        slopes[:, self._is_log] += self._powers
        return np.asarray(slopes)

    def gradient(self, points: Array) -> Array:
        """Return the gradient by the coordinates that `chol` whitens."""
        self.spent += len(points)
        return self._slopes(points) @ self.chol

    def density(self, points: Array, cotangent: Array) -> tuple[Array, Array]:
        """Return the log density, and the gradient of it plus `sum(cotangent * values)`."""
        return self.log_density(points), self._slopes(points, cotangent)

    def start(self, rng: np.random.Generator, size: int) -> Array:
        """Return draws, by importance resampling."""
        return self.integrator(rng).draws(unconstrained(), rng, size)
