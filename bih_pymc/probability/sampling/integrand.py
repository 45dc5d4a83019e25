"""A density as importance sampling needs it: with a rough shape, a gradient and a curvature."""

from typing import Protocol

import numpy as np

from bih_pymc.hypotheses import Array
from bih_pymc.probability.estimate import Estimate
from bih_pymc.probability.resampling import Weighted
from bih_pymc.probability.target import Target

_CHUNK = 2**21
_GRADIENT_STEP, _HESSIAN_STEP = 0.05, 0.4


class UnsuitedError(Exception):
    """Importance sampling cannot be trusted with this integral."""

    def __init__(self, rough: Estimate | None = None) -> None:
        self.rough = rough
        """The mass that it did find, if it got so far. More may lie elsewhere."""


class Integrand(Protocol):
    """An unnormalised density on unconstrained points, one in each row of an array."""

    chol: Array
    """The Cholesky factor of their covariance. Gradients are by the coordinates that it whitens."""
    resolution: float
    """The shortest step, in whitened coordinates, over which gradients can be told apart."""
    spent: int
    """The number of the model's gradients that it has taken."""
    is_nested: bool
    """Whether effects are integrated out, which makes each point costly."""

    @property
    def draws(self) -> Array:
        """Some draws from the density."""

    def values(self, points: Array) -> Array:
        """Return the parameters that hypotheses name."""

    def log_density(self, points: Array) -> Array:
        """Return the log density, or a smooth approximation to it."""

    def gradient(self, points: Array) -> Array:
        """Return the gradient of `log_density`."""

    def precision(self, point: Array) -> Array:
        """Return minus the Hessian of `log_density`."""

    def weigh(self, points: Array, rng: np.random.Generator) -> Weighted:
        """Return the model's whole points, weighted by an unbiased estimate of the density."""


def robust_cholesky(draws: Array) -> Array:
    """Return the Cholesky factor of a covariance that a few far draws do not inflate."""
    low, middle, high = np.quantile(draws, [0.16, 0.5, 0.84], axis=0)
    if not (high > low).all():
        raise UnsuitedError
    spreads, size = (high - low) / 2, draws.shape[1]
    clipped = ((draws - middle) / spreads).clip(-4, 4)
    shrinkage = max(size / len(draws), 1e-4) ** 2
    covariance = np.atleast_2d(np.cov(clipped.T)) + shrinkage * np.eye(size)
    return spreads[:, None] * np.linalg.cholesky(covariance)


def evaluated(target: Target, points: Array) -> tuple[Array, Array]:
    """Return the log density, which is minus infinity where it is undefined, and its gradient."""
    log_density, gradient = target.density(points, np.zeros((len(points), len(target.positions))))
    return np.where(np.isfinite(log_density), log_density, -np.inf), gradient


def precision_from_gradients(integrand: Integrand, point: Array) -> Array:
    """Return minus the Hessian by the whitened coordinates, from central differences of the gradient."""
    steps = integrand.resolution * integrand.chol.T
    below, above = np.split(integrand.gradient(np.vstack([point - steps, point + steps])), 2)
    return (below - above + (below - above).T) / (4 * integrand.resolution)


def gradient_from_heights(integrand: Integrand, points: Array) -> Array:
    """Return the gradient by the whitened coordinates, from forward differences of the log density."""
    steps = _GRADIENT_STEP * np.vstack([0 * integrand.chol[0], integrand.chol.T])
    heights = integrand.log_density(np.concatenate(points[:, None] + steps)).reshape(
        len(points), -1
    )
    return (heights[:, 1:] - heights[:, :1]) / _GRADIENT_STEP


def precision_from_heights(integrand: Integrand, point: Array) -> Array:
    """Return minus the Hessian by the whitened coordinates, from second differences."""
    steps, (i, j) = _HESSIAN_STEP * integrand.chol.T, np.triu_indices(len(point), 1)
    around = np.vstack([0 * point, steps, -steps, steps[i] + steps[j]])
    heights = integrand.log_density(point + around)
    above, below, pairs = np.split(heights[1:] - heights[0], [len(point), 2 * len(point)])
    hessian = np.diag(above + below)
    hessian[i, j] = hessian[j, i] = pairs - above[i] - above[j]
    return -hessian / _HESSIAN_STEP**2


class Joint:
    """The density of all of a model's coordinates."""

    resolution, spent, is_nested = 1e-4, 0, False

    def __init__(self, target: Target, draws: Array) -> None:
        self._target, self.draws, self.chol = target, draws, robust_cholesky(draws)

    def values(self, points: Array) -> Array:
        """Return the parameters that hypotheses name."""
        return self._target.values(points)

    def log_density(self, points: Array) -> Array:
        """Return the log density."""
        self.spent += len(points)
        chunks = np.array_split(points, 1 + points.size // _CHUNK)
        return np.concatenate([evaluated(self._target, chunk)[0] for chunk in chunks])

    def gradient(self, points: Array) -> Array:
        """Return the gradient by the whitened coordinates."""
        self.spent += len(points)
        return evaluated(self._target, points)[1] @ self.chol

    def precision(self, point: Array) -> Array:
        """Return minus the Hessian, from central differences of the gradient."""
        return precision_from_gradients(self, point)

    def weigh(self, points: Array, rng: np.random.Generator) -> Weighted:
        """Return the points, weighted by their density, which is exact."""
        return Weighted(points, self.log_density(points))
