"""A multivariate Student-t proposal, and two ways to fit it to an integrand."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import gammaln, softmax

from bih_pymc.hypotheses import Array
from bih_pymc.probability.normal.batches import log_determinant

_POINTS_PER_TERM = 3
_REACH = 6.0
"""The longest step of the mean, in SDs."""
_GROWTH = 2.0
"""The most that one step multiplies or divides a variance by."""
_DAMPINGS = np.append(0, np.geomspace(0.01, 1e12, 200))


@dataclass(frozen=True)
class Proposal:
    """A multivariate Student-t distribution with the scale matrix `cov`."""

    mean: Array
    cov: Array

    @cached_property
    def _root(self) -> Array:
        return np.linalg.cholesky(self.cov)

    @property
    def _df(self) -> int:
        return max(6, 2 * len(self.mean))

    def _log_density(self, z: Array) -> Array:
        df, size = self._df, len(self.mean)
        log_constant = gammaln((df + size) / 2) - gammaln(df / 2) - size * np.log(df * np.pi) / 2
        kernel = -(df + size) / 2 * np.log1p((z**2).sum(axis=1) / df)
        return np.asarray(log_constant + kernel - log_determinant(self._root))

    def draw(self, rng: np.random.Generator, size: int) -> tuple[Array, Array]:
        """Return points, and their log densities."""
        z = rng.standard_normal((size, len(self.mean)))
        z /= np.sqrt(rng.chisquare(self._df, (size, 1)) / self._df)
        return self.mean + z @ self._root.T, self._log_density(z)

    def refitted(self, points: Array, log_weights: Array) -> "Proposal":
        """Follow weighted points, as far as their effective number can be trusted."""
        weights = softmax(log_weights)
        mean, size = weights @ points, 1 / (weights @ weights)
        cov = np.cov(points.T, aweights=weights, ddof=0)
        trust = size / (size + len(mean) ** 2 / 2 + 10)
        return Proposal(mean, trust * cov + (1 - trust) * self.cov)

    def regressed(self, points: Array, log_weights: Array) -> "Proposal":
        """Step towards the normal whose log density best fits the integrand's at some own draws.

        This is efficient importance sampling (Richard & Zhang, 2007). Unlike a weighted mean, it learns
        from every point, however far off the peak is. With too few points for all curvatures, it fits
        only that along the gradient.
        """
        usable = np.isfinite(log_weights)
        z = solve_triangular(self._root, (points[usable] - self.mean).T, lower=True).T
        squares, size = (z**2).sum(axis=1), len(self.mean)
        excess = log_weights[usable] + self._log_density(z) + squares / 2
        plane = np.eye(size)
        if len(z) < _POINTS_PER_TERM * size * (size + 3) / 2:
            plane = np.linalg.qr(_quadratic_fit(z, excess, plane[:, :0])[0][:, None])[0]
        gradient, hessian = _quadratic_fit(z, excess, plane)
        precisions, axes = np.linalg.eigh(np.eye(size) - hessian)
        slopes, precisions = axes.T @ gradient, precisions.clip(1 / _GROWTH)
        # Levenberg's damping turns a long step towards the gradient, and so out of a bent valley.
        steps = slopes / (precisions + _DAMPINGS[:, None])
        step = axes @ steps[np.argmax(np.linalg.norm(steps, axis=1) <= _REACH)]
        root = self._root @ axes / np.sqrt(precisions.clip(1 / _GROWTH, _GROWTH))
        return Proposal(self.mean + self._root @ step, root @ root.T)


def _quadratic_fit(z: Array, values: Array, plane: Array) -> tuple[Array, Array]:
    """Return a least-squares gradient at zero, and a Hessian within some orthonormal columns."""
    size, along, (rows, columns) = z.shape[1], z @ plane, np.tril_indices(plane.shape[1])
    design = np.column_stack([np.ones(len(z)), z, along[:, rows] * along[:, columns]])
    damping = 1 / (1 + (z**2).mean(axis=1)) ** 2  # A quadratic does not hold far out.
    fit = np.linalg.lstsq(design * damping[:, None], (values - values.max()) * damping)[0]
    half = (plane[:, rows] * fit[1 + size :]) @ plane[:, columns].T
    return fit[1 : 1 + size], half + half.T


def effective_size(log_weights: Array) -> float:
    """Return the effective number of weighted points."""
    return float(1 / (softmax(log_weights) ** 2).sum()) if np.isfinite(log_weights).any() else 0.0


def tempered(log_weights: Array) -> Array:
    """Temper weights until a fifth of the points count."""
    power, usable = 1.0, np.isfinite(log_weights)
    while effective_size(power * log_weights) < usable.sum() / 5:
        power *= 0.8
    return np.asarray(power * log_weights)
