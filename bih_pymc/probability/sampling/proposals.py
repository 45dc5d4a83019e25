"""Normal distributions around a constrained mode, truncated to the constraints as they are there."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import null_space
from scipy.special import logsumexp

from bih_pymc.hypotheses.expressions import Array
from bih_pymc.mass.importance import TruncatedNormal
from bih_pymc.probability.sampling.constraints import Constraints
from bih_pymc.probability.sampling.integrand import Integrand, UnsuitedError
from bih_pymc.probability.sampling.modes import Search

_NEWTON_STEPS = 30
_ON_SURFACE = 1e-7
_FLATTEST = 1e-3
"""The least curvature, where that of the draws is one."""
_NORMALISING_DRAWS = 128


class Chart:
    """Coordinates on the surface where the equalities hold, with their origin at a mode.

    A point of the tangent plane is carried onto the surface along the normals at the mode.
    Densities are by the surface's measure in the coarea formula, which makes an integral the
    density of the slacks at zero.
    """

    def __init__(self, integrand: Integrand, constraints: Constraints, mode: Search) -> None:
        self._constraints, self._root, self.mode = constraints, integrand.root, mode
        ties, size = constraints.ties, len(mode.point)
        self._lengths = np.linalg.norm(mode.jacobian[:ties], axis=1)
        self._normals = (mode.jacobian[:ties] / self._lengths[:, None]).T
        if not np.isfinite(self._normals).all():
            raise UnsuitedError
        self.tangents = null_space(self._normals.T, 1e-6) if ties else np.eye(size)
        if self.tangents.shape[1] != size - ties:
            raise UnsuitedError
        frame = self._root @ np.hstack([self.tangents, self._normals])
        self._inverse = np.linalg.inv(frame)
        self._log_volume = np.linalg.slogdet(frame)[1] - constraints.log_unit
        rows = mode.jacobian[ties:] @ self.tangents
        lengths = np.linalg.norm(rows, axis=1)
        varies = lengths > 1e-7 * np.linalg.norm(mode.jacobian[ties:], axis=1)
        self.rows = rows[varies] / lengths[varies, None]
        self.offsets = mode.slacks[ties:][varies] / lengths[varies]
        """The inequalities are about `rows @ coordinates + offsets > 0`."""

    def points(self, coordinates: Array) -> Array:
        """Return the points at some coordinates; NaN where Newton's method finds none."""
        points = self.mode.point + coordinates @ (self._root @ self.tangents).T
        ties, waiting = self._constraints.ties, np.arange(len(points))
        for _ in range(_NEWTON_STEPS if ties else 0):
            misses = self._constraints.slacks(points[waiting])[:, :ties] / self._lengths
            is_off = ~(np.abs(misses).max(axis=1) < _ON_SURFACE)
            waiting, misses = waiting[is_off], misses[is_off]
            if not len(waiting):
                return points
            slopes = self._constraints.jacobian(points[waiting])[:, :ties] @ self._normals
            slopes /= self._lengths[:, None]
            slopes[~(np.abs(np.linalg.slogdet(slopes)[1]) < 600)] = np.eye(ties)
            steps = np.linalg.solve(slopes, misses[..., None])[..., 0].clip(-20, 20)
            points[waiting] -= steps @ (self._root @ self._normals).T
        points[waiting if ties else []] = np.nan
        return points

    def located(self, points: Array, jacobians: Array) -> tuple[Array, Array]:
        """Return the coordinates of points on the surface, and the log of what a density gains there.

        `jacobians` are those of the equalities. The gain is nil where the chart holds another point.
        """
        coordinates, heights = np.hsplit(
            (points - self.mode.point) @ self._inverse.T, [self.tangents.shape[1]]
        )
        log_gains = np.linalg.slogdet(jacobians @ self._normals)[1] - self._log_volume
        if (bent := np.flatnonzero(np.abs(heights).max(axis=1, initial=0) > 1e-3)).size:
            gaps = (self.points(coordinates[bent]) - points[bent]) @ self._inverse.T
            log_gains[bent[~(np.abs(gaps).max(axis=1) < 1e-3)]] = -np.inf
        return coordinates, np.nan_to_num(log_gains, nan=-np.inf, neginf=-np.inf)


@dataclass(frozen=True, eq=False)
class Component:
    """A normal distribution in a chart, which may be truncated to the chart's inequalities."""

    chart: Chart
    mean: Array
    root: Array
    is_truncated: bool = True

    @cached_property
    def _standard(self) -> TruncatedNormal:
        kept = slice(None if self.is_truncated else 0)
        rows = self.chart.rows[kept]
        return TruncatedNormal(rows @ self.root, -self.chart.offsets[kept] - rows @ self.mean)

    @cached_property
    def log_mass(self) -> float:
        """About the log of the mass that the truncation keeps. Its error biases nothing."""
        log_weights = self._standard.draw(_NORMALISING_DRAWS, np.random.default_rng(0))[1]
        return float(logsumexp(log_weights)) - math.log(_NORMALISING_DRAWS)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return coordinates, and log weights with which they follow `log_density`."""
        z, log_weights = self._standard.draw(count, rng)
        return self.mean + z @ self.root.T, log_weights - self.log_mass

    def log_density(self, coordinates: Array) -> Array:
        """Return the log density in the chart."""
        z = (coordinates - self.mean) @ np.linalg.inv(self.root).T
        constant = np.linalg.slogdet(self.root)[1] + len(self.mean) * math.log(2 * math.pi) / 2
        logs = -np.einsum("ij,ij->i", z, z) / 2 - constant - self.log_mass
        if self.is_truncated:
            logs[
                (coordinates @ self.chart.rows.T + self.chart.offsets < -1e-9).any(axis=1)
            ] = -np.inf
        return np.asarray(logs)

    def widened(self, factor: float) -> "Component":
        """Return the same, stretched away from the mode."""
        return replace(self, mean=factor * self.mean, root=factor * self.root)


def laplace(integrand: Integrand, chart: Chart) -> tuple[Component, float]:
    """Expand the log density at a mode; return that normal, and the log mass that it foresees.

    The gradient is kept, so at a boundary the centre lies outside and the density falls off from
    the boundary as the true one does.
    """
    mode, tangents = chart.mode, chart.tangents
    precision = tangents.T @ integrand.precision(mode.point) @ tangents
    if not np.isfinite(precision).all():  # The density ends next to the mode.
        precision = np.eye(len(precision))
    precision = _definite(precision, chart.rows[chart.offsets < 0.1])
    root = np.linalg.inv(np.linalg.cholesky(precision)).T
    component = Component(chart, root @ root.T @ tangents.T @ mode.gradient, root)
    if not math.isfinite(component.log_mass):
        component = replace(component, mean=0 * component.mean, is_truncated=False)
    centre = np.linalg.solve(root, component.mean)
    log_volume = np.linalg.slogdet(root)[1] + len(root) * math.log(2 * math.pi) / 2
    log_gain = chart.located(mode.point[None], mode.jacobian[None, : mode.ties])[1][0]
    return (
        component,
        mode.log_density + centre @ centre / 2 + component.log_mass + log_volume - log_gain,
    )


def _definite(precision: Array, active: Array) -> Array:
    """Make a precision positive definite, and leave the distribution along the boundary as it is.

    Across the boundary, the log density of a heavy tail curves upwards.
    """

    def repaired(matrix: Array) -> Array:
        values, axes = np.linalg.eigh(matrix)
        return np.asarray(axes * np.maximum(np.abs(values), _FLATTEST) @ axes.T)

    along = null_space(active, 1e-6) if len(active) else np.eye(len(precision))
    if not 0 < along.shape[1] < len(precision):
        return repaired(precision)
    across = null_space(along.T)
    inner, cross = repaired(along.T @ precision @ along), along.T @ precision @ across
    explained = cross.T @ np.linalg.solve(inner, cross)
    outer = repaired(across.T @ precision @ across - explained) + explained
    frame = np.hstack([along, across])
    return np.asarray(frame @ np.block([[inner, cross], [cross.T, outer]]) @ frame.T)
