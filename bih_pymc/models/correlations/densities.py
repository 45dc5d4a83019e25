"""The exact posterior of some groups' covariances, as a density on unbounded points.

A point holds Cholesky factors of the inverse covariances, whose elements are nearly independent and
normal in a sample of any size (Bartlett, 1933). Under equalities it holds those that remain free.
"""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Self

import numpy as np

from bih_pymc.hypotheses import Array, unconstrained
from bih_pymc.models.correlations.likelihood import LOG_SD, Likelihood
from bih_pymc.models.correlations.matrices import (
    by_covariances,
    entries_of,
    inverse_lower,
    log_lkj_constant,
    sds_of,
)
from bih_pymc.models.correlations.ties import Filled, Step, Ties
from bih_pymc.probability.normal.batches import LOG_TWO_PI
from bih_pymc.probability.normal.hierarchy import lower_triangles
from bih_pymc.probability.sampling.densities import Drawless
from bih_pymc.probability.sampling.integrand import precision_from_heights
from bih_pymc.probability.sampling.integrator import Integrator
from bih_pymc.probability.sampling.peaks import Peaked
from bih_pymc.probability.sampling.survey import Structure
from bih_pymc.probability.target import Target

_CHUNK = 2**17
_NEAR = 0.3
"""Within so many SDs of the mode, its curvature serves."""
_MISFIT = 0.1
"""A loss of log likelihood for each person, past which equalities can be met in several ways."""


class Covariances(Peaked):
    """The prior times the likelihood, for independent groups with the same columns."""

    may_have_modes = False

    def __init__(self, likelihoods: Sequence[Likelihood], eta: float) -> None:
        self.likelihoods, self.eta, self.size = likelihoods, eta, len(likelihoods[0].estimate)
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

    def _log_joint(self, whiteners: Array, log_sds: Array) -> Array:
        """Return the log density by the correlations and the log SDs, given inverse Cholesky factors."""
        logs = 2 * np.log(np.diagonal(whiteners, axis1=2, axis2=3)).sum(axis=2)
        precisions = whiteners.mT @ whiteners
        constant = log_lkj_constant(self.size, self.eta) - self.size * (
            LOG_TWO_PI / 2 + math.log(LOG_SD)
        )
        priors = constant - (self.eta - 1) * (logs + 2 * log_sds.sum(axis=2))
        priors -= (log_sds**2).sum(axis=2) / (2 * LOG_SD**2)
        parts = (
            x.log_density(precisions[:, k], logs[:, k]) for k, x in enumerate(self.likelihoods)
        )
        return np.asarray(priors.sum(axis=1) + sum(parts))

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

    def __init__(self, likelihoods: Sequence[Likelihood], eta: float) -> None:
        super().__init__(likelihoods, eta)
        self._lower = rows, columns = np.tril_indices(self.size)
        self._is_log = np.tile(rows == columns, len(likelihoods))
        factors = inverse_lower(np.linalg.cholesky([each.estimate for each in likelihoods]))
        self.mode = factors[:, rows, columns].ravel()
        self.mode[self._is_log] = np.log(self.mode[self._is_log])
        self.chol = np.diag(np.repeat([each.df**-0.5 for each in likelihoods], len(rows)))
        self.climb(_NEAR)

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
        log_sds = np.log((inverse_lower(whiteners) ** 2).sum(axis=3)) / 2
        log_volumes = points[:, self._is_log] @ self._powers - (self.size + 1) * log_sds.sum(
            axis=(1, 2)
        )
        return self._log_joint(whiteners, log_sds) + log_volumes

    def _slopes(self, points: Array, cotangent: Array | None = None) -> Array:
        whiteners, covs = self._whiteners(points), self.covariances(points)
        precisions, sds = whiteners.mT @ whiteners, sds_of(covs)
        by_cov = np.stack([x.slopes(precisions[:, k]) for k, x in enumerate(self.likelihoods)], 1)
        by_log_sd = 1 - 2 * self.eta - self.size - np.log(sds) / LOG_SD**2
        by_cov += np.eye(self.size) * (by_log_sd / (2 * sds**2))[..., None]
        if cotangent is not None:
            by_cov += by_covariances(covs, cotangent)
        slopes = (-2 * whiteners @ covs @ by_cov @ covs)[..., *self._lower].reshape(points.shape)
        slopes[:, self._is_log] *= np.exp(points[:, self._is_log])
        slopes[:, self._is_log] += self._powers - 2 * (self.eta - 1)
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


class Tied(Covariances):
    """The posterior on the surface of some equalities. Its integral gives their density."""

    resolution = 0.05

    def __init__(self, free: Free, ties: Ties, inner: Array) -> None:
        """Climb from near the unconstrained mode, or else from the `inner` entries, which meet the ties."""
        super().__init__(free.likelihoods, free.eta)
        self._ties, self.work = ties, 2 * self.work
        self._ends = np.cumsum([0, *(len(row.free) + 1 for row in ties.rows)]).tolist()
        (peak,), matrices = free.covariances(free.mode[None]), ties.block.matrices(inner)
        sds = sds_of(peak)[..., None]
        starts = np.array([self._point(covs) for covs in (peak, matrices * sds * sds.mT)])
        with np.errstate(all="ignore"):
            self.mode = starts[self.log_density(starts).argmax()]
        dfs = [self.likelihoods[row.group].df for row in ties.rows]
        self.chol, self._is_whitened = np.diag(np.repeat(dfs, np.diff(self._ends)) ** -0.5), False
        self.climb(_NEAR)
        self._is_whitened, found = True, self.covariances(self.mode[None])[0]
        ratios = np.linalg.eigvals(np.linalg.solve(found, peak)).real
        self.may_have_modes = bool((ratios - 1 - np.log(ratios)).sum(axis=1).max() / 2 > _MISFIT)

    def _point(self, covs: Array) -> Array:
        """Return the point of some covariances if they meet the equalities, and else one near them."""
        whiteners, sds = inverse_lower(np.linalg.cholesky(covs)), sds_of(covs)
        parts = []
        for row in self._ties.rows:
            k, mine = row.column, whiteners[row.group, row.column]
            scales = np.exp(row.free**2 @ np.log(sds[row.group, :k]))
            parts += [row.free @ (-mine[:k] * sds[row.group, :k]) / scales, np.log(mine[k : k + 1])]
        return np.concatenate(parts)

    def _filled(self, points: Array) -> tuple[Filled, Array]:
        """Return the correlations, with the volume of a unit of the points, and the log SDs."""
        parts, gains = iter(np.hsplit(points, self._ends[1:-1])), np.zeros(len(points))
        diagonals = points[:, np.array(self._ends[1:]) - 1].reshape(len(points), -1, self.size)

        def log_sds(factors: Array, group: int | slice, count: int) -> Array:
            rests = np.diagonal(factors[:, group], axis1=-2, axis2=-1)[..., :count]
            return np.asarray(-diagonals[:, group, :count] - np.log(rests))

        def vectors(step: Step, factors: Array) -> Array:
            row = step.row
            logs = log_sds(factors, row.group, row.column) @ (row.free**2).T
            slopes = next(parts)[:, :-1] * np.exp(logs) @ row.free
            gains[:] += logs.sum(axis=1) + step.log_free
            return step.projected(np.einsum("nij,ni->nj", step.above, slopes))

        filled = self._ties.filled(len(points), vectors)
        filled = filled._replace(log_volumes=filled.log_volumes + gains)
        return filled, log_sds(filled.factors, slice(None), self.size)

    def values(self, points: Array) -> Array:
        """Return the correlations."""
        return self._filled(points)[0].entries

    def covariances(self, points: Array) -> Array:
        """Return the covariances by point and group."""
        filled, log_sds = self._filled(points)
        return (roots := filled.factors * np.exp(log_sds)[..., None]) @ roots.mT

    def _log_density(self, points: Array) -> Array:
        filled, log_sds = self._filled(points)
        whiteners = inverse_lower(filled.factors * np.exp(log_sds)[..., None])
        return self._log_joint(whiteners, log_sds) + filled.log_volumes

    def gradient(self, points: Array) -> Array:
        """Return the gradient by the whitened coordinates, from central differences."""
        steps = self.resolution * np.vstack([self.chol.T, -self.chol.T])
        heights = self.log_density(np.concatenate(points[:, None] + steps))
        above, below = np.hsplit(heights.reshape(len(points), -1), 2)
        return (above - below) / (2 * self.resolution)

    def precision(self, point: Array) -> Array:
        """Return minus the Hessian by those coordinates, from second differences."""
        if (
            self._is_whitened
            and np.linalg.norm(np.linalg.solve(self.chol, point - self.mode)) < _NEAR
        ):
            return np.eye(len(point))
        return precision_from_heights(self, point)
