"""Coefficients that are normal given some variances or covariances."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import multigammaln

from bih_pymc.hypotheses.expressions import Array
from bih_pymc.mass.mixture import NormalMixture
from bih_pymc.mass.normals import DenseNormals
from bih_pymc.mass.stages import Target

type Moves = tuple[Array, Array, Array, Array]
"""Directions, their effects on the slacks, and the rows and constants that give those."""

_CHUNK = 2**21
LOG_TWO_PI = math.log(2 * math.pi)


def lower_triangles(points: Array, size: int) -> Array:
    """Read each row as a lower triangle, with logarithms on the diagonal."""
    roots, (rows, columns) = np.zeros((len(points), size, size)), np.tril_indices(size)
    roots[:, rows, columns] = np.where(rows == columns, np.exp(points.clip(-30, 30)), points)
    return roots


def as_points(covs: Array) -> Array:
    """Return the rows that `lower_triangles` reads as the roots of some covariances."""
    rows, columns = np.tril_indices(covs.shape[-1])
    points = np.linalg.cholesky(covs)[:, rows, columns]
    points[:, rows == columns] = np.log(points[:, rows == columns])
    return points


def log_wishart(roots: Array, df: float, sign: int) -> Array:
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

    @abstractmethod
    def chain(
        self, z: Array, moves: Moves, draws: int, rng: np.random.Generator
    ) -> dict[str, Array]:
        """Run the Gibbs sampler; z is under the key "z"."""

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
        usable = np.isfinite(square).all(axis=(1, 2))
        square[~usable] = np.eye(len(self.own))
        try:
            lower = np.linalg.cholesky(square)
        except np.linalg.LinAlgError:
            values = np.linalg.eigvalsh(square)
            usable &= values[:, 0] > 1e-14 * values[:, -1]
            square[~usable] = np.eye(len(self.own))
            lower = np.linalg.cholesky(square)
        pulled = np.linalg.solve(lower, joint[:, :-1, -1:])
        log_root = np.log(np.diagonal(lower, axis1=1, axis2=2)).sum(axis=1)
        logs = log_rest - (joint[:, -1, -1] - (pulled**2).sum(axis=(1, 2))) / 2 - log_root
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
