"""Laplace's normal at a constrained mode, truncated to the constraints: step 3 of `integrator.py`."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import null_space

from bih_pymc.hypotheses import Array
from bih_pymc.probability.density import Density, UnsuitedError
from bih_pymc.probability.normal.importance import TruncatedNormal
from bih_pymc.probability.resampling import Weighted
from bih_pymc.probability.sampling.charts import ModeChart

_LEAST_CURVATURE = 1e-3
"""In whitened coordinates. Along a flat direction it makes a proposal 30 times as wide as the draws."""


@dataclass(frozen=True, eq=False)
class ChartNormal:
    """A normal distribution in a chart, which may be truncated to the chart's inequalities."""

    chart: ModeChart
    mean: Array
    """Of shape (d - e,), under e equalities."""
    cov_factor: Array
    """Any square factor of the covariance, triangular or not."""
    is_truncated: bool = True
    margins: Array | float = 0.0
    """By how much the truncation is looser than each of the chart's planes."""

    @cached_property
    def _standard(self) -> TruncatedNormal:
        kept = slice(None if self.is_truncated else 0)
        rows, offsets = self.chart.rows[kept], (self.chart.offsets + self.margins)[kept]
        return TruncatedNormal(rows @ self.cov_factor, -offsets - rows @ self.mean)

    @cached_property
    def log_mass(self) -> float:
        """About the log of the mass that the truncation keeps.

        Its error biases nothing, since `draw` and `log_density` divide by the same number.
        """
        log_weights = self._standard.draw(128, np.random.default_rng(0))[1]
        return float(np.logaddexp.reduce(log_weights)) - math.log(len(log_weights))

    def draw(self, count: int, rng: np.random.Generator) -> Weighted:
        """Return coordinates, and log weights with which they follow `log_density`.

        The truncated normal is itself drawn by importance sampling, so its weights are near one.
        """
        z, log_weights = self._standard.draw(count, rng)
        return Weighted(self.mean + z @ self.cov_factor.T, log_weights - self.log_mass)

    def log_density(self, coordinates: Array) -> Array:
        """Return the log density in the chart."""
        z = (coordinates - self.mean) @ np.linalg.inv(self.cov_factor).T
        logs = -np.einsum("ij,ij->i", z, z) / 2 - _log_volume(self.cov_factor) - self.log_mass
        if self.is_truncated:
            slacks = self.chart.plane_slacks(coordinates) + self.margins
            logs[(slacks < -1e-9).any(axis=1)] = -np.inf
        return logs

    def widened(self, factor: float) -> "ChartNormal":
        """Return this normal, stretched away from the mode."""
        return replace(self, mean=factor * self.mean, cov_factor=factor * self.cov_factor)


def laplace_approximation(density: Density, chart: ModeChart) -> tuple[ChartNormal, float]:
    """Expand the log density to second order at a chart's mode; return the normal and its log integral.

    The gradient is kept, so at a boundary the centre lies outside and the density falls off from
    the boundary as the true one does.
    """
    mode, tangents = chart.mode, chart.tangents
    precision = tangents.T @ density.precision(mode.point) @ tangents
    if not np.isfinite(precision).all():  # The density ends next to the mode.
        precision = np.eye(len(precision))
    # A plane within a tenth of an SD counts as one that the mode lies on.
    precision = _positive_definite(precision, chart.rows[chart.offsets < 0.1])
    cov_factor = np.linalg.inv(np.linalg.cholesky(precision)).T
    if not chart.resolves(cov_factor):
        raise UnsuitedError("A mode is narrower than rounding can resolve.")
    normal = ChartNormal(chart, cov_factor @ cov_factor.T @ tangents.T @ mode.gradient, cov_factor)
    if not math.isfinite(normal.log_mass):
        normal = replace(normal, mean=0 * normal.mean, is_truncated=False)
    centre = np.linalg.solve(cov_factor, normal.mean)
    equalities = mode.jacobian[None, : len(mode.point) - len(precision)]
    log_jacobian = chart.locate(mode.point[None], equalities).log_weights[0]
    # Away from a true mode, a flat expansion would promise any mass. At a true one this is below 0.
    log_truncation = min(float(centre @ centre) / 2 + normal.log_mass, 1.0)
    return normal, mode.log_density + log_truncation + _log_volume(cov_factor) - log_jacobian


def _log_volume(cov_factor: Array) -> float:
    return np.linalg.slogdet(cov_factor)[1] + len(cov_factor) * math.log(2 * math.pi) / 2


def _positive_definite(precision: Array, active: Array) -> Array:
    """Make a precision positive definite, and leave the distribution along the boundary as it is.

    `active` holds the planes that the mode lies on. Across them, a heavy tail curves upwards.
    """

    def repaired(matrix: Array) -> Array:
        values, axes = np.linalg.eigh(matrix)
        return axes * np.maximum(np.abs(values), _LEAST_CURVATURE) @ axes.T

    along = null_space(active, 1e-6) if len(active) else np.eye(len(precision))
    if not 0 < along.shape[1] < len(precision):
        return repaired(precision)
    across = null_space(along.T)
    inner, cross = repaired(along.T @ precision @ along), along.T @ precision @ across
    explained = cross.T @ np.linalg.solve(inner, cross)
    outer = repaired(across.T @ precision @ across - explained) + explained
    frame = np.hstack([along, across])
    return frame @ np.block([[inner, cross], [cross.T, outer]]) @ frame.T
