"""Coordinates around a constrained mode, in which equalities hold and inequalities are planes."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import null_space

from bih_pymc.hypotheses import Array
from bih_pymc.probability.resampling import Weighted
from bih_pymc.probability.sampling.constraints import Constraints
from bih_pymc.probability.sampling.integrand import Integrand, UnsuitedError
from bih_pymc.probability.sampling.modes import Mode

_NEWTON_STEPS = 30
_ON_SURFACE, _ON_BOUNDARY = 1e-7, 1e-6
_FAR = 1e4
_DEPTHS = np.geomspace(1e-4, 30, 16)
"""All in SDs of the draws."""


class Chart:
    """Coordinates on the surface where the equalities hold, with their origin at a mode.

    A point of the tangent plane is carried onto the surface along the normals at the mode.
    Densities are by the surface's measure in the coarea formula, which makes an integral the
    density of the slacks at zero.
    """

    def __init__(self, integrand: Integrand, constraints: Constraints, mode: Mode) -> None:
        self._constraints, self._chol, self.mode = constraints, integrand.chol, mode
        ties, size = constraints.ties, len(mode.point)
        self._lengths = np.linalg.norm(mode.jacobian[:ties], axis=1)
        self._normals = (mode.jacobian[:ties] / self._lengths[:, None]).T
        if not np.isfinite(self._normals).all():
            raise UnsuitedError
        self.tangents = null_space(self._normals.T, 1e-6) if ties else np.eye(size)
        if self.tangents.shape[1] != size - ties:
            raise UnsuitedError
        frame = self._chol @ np.hstack([self.tangents, self._normals])
        self._inverse = np.linalg.inv(frame)
        self._log_volume = np.linalg.slogdet(frame)[1] - constraints.log_unit
        self.rows, self.offsets, self._columns = self._boundaries()
        """The inequalities are about `rows @ coordinates + offsets > 0`."""

    def _boundaries(self) -> tuple[Array, Array, NDArray[np.intp]]:
        """Return the tangent plane of each boundary where it is nearest to the mode, and its column.

        That is exact for `exp(a) > exp(b)`, where the expansion at the mode itself would not be.
        """
        mode = self.mode
        columns = mode.columns[mode.ties :]
        slacks, slopes = mode.slacks[mode.ties :], mode.jacobian[mode.ties :]
        feet = np.zeros((len(columns), self.tangents.shape[1]))
        for left in reversed(range(_NEWTON_STEPS)):
            rows = slopes @ self.tangents
            lengths = np.linalg.norm(rows, axis=1)
            gaps, rows = slacks / lengths, rows / lengths[:, None]
            offsets = gaps - (rows * feet).sum(axis=1)
            kept = (lengths > 1e-7 * np.linalg.norm(slopes, axis=1)) & (np.abs(offsets) < _FAR)
            if not left or (np.abs(gaps[kept]) < _ON_BOUNDARY).all():
                break
            columns, feet = columns[kept], (feet - gaps[:, None] * rows)[kept]
            points, index = self.points(feet), np.arange(len(feet))
            slacks = self._constraints.slacks(points)[index, columns]
            slopes = self._constraints.jacobian(points)[index, columns]
        kept &= np.abs(gaps) < _ON_BOUNDARY
        return rows[kept], offsets[kept], columns[kept]

    def margins(self, coordinates: Array) -> Array:
        """Return how far the inequalities hold beyond their planes, next to some coordinates."""
        if not len(self.rows):
            return np.zeros(0)
        gaps, depths = coordinates @ self.rows.T + self.offsets, np.append(0, _DEPTHS)
        margins, waiting = np.zeros(len(self.rows)), np.arange(len(self.rows))
        for before, depth in pairwise(depths):
            beyond = coordinates[:, None] - (gaps[:, waiting, None] + depth) * self.rows[waiting]
            slacks = self._constraints.slacks(self.points(np.concatenate(beyond)))
            slacks = slacks.reshape(*beyond.shape[:2], -1)
            slacks = slacks[:, np.arange(len(waiting)), self._columns[waiting]]
            margins[waiting] = depth * (before > 0)
            if not len(waiting := waiting[(slacks > 0).any(axis=0)]):
                break
        return margins

    def points(self, coordinates: Array) -> Array:
        """Return the points at some coordinates; NaN where Newton's method finds none."""
        points = self.mode.point + coordinates @ (self._chol @ self.tangents).T
        ties, waiting = self._constraints.ties, np.arange(len(points))
        if not ties:
            return points
        for _ in range(_NEWTON_STEPS):
            misses = self._constraints.slacks(points[waiting])[:, :ties] / self._lengths
            # At a mode next to a pole, every miss would look small beside the gradient.
            is_off = ~((np.abs(misses) * self._lengths.clip(1)).max(axis=1) < _ON_SURFACE)
            waiting, misses = waiting[is_off], misses[is_off]
            if not len(waiting):
                return points
            slopes = self._constraints.jacobian(points[waiting])[:, :ties] @ self._normals
            slopes /= self._lengths[:, None]
            slopes[~(np.abs(np.linalg.slogdet(slopes)[1]) < 600)] = np.eye(ties)
            steps = np.linalg.solve(slopes, misses[..., None])[..., 0].clip(-20, 20)
            points[waiting] -= steps @ (self._chol @ self._normals).T
        points[waiting] = np.nan
        return points

    def resolves(self, cov_factor: Array) -> bool:
        """Return whether steps along a normal's axes outlast rounding when added to the mode.

        If not, all its points coincide in some direction. Their weights are then even, and no check
        on those can see the mass that lies to either side.
        """
        point, size = self.mode.point, len(cov_factor)
        steps = (point + (self._chol @ self.tangents @ cov_factor).T) - point
        found = np.linalg.solve(cov_factor, self._inverse[:size] @ steps.T)
        return bool(np.abs(found - np.eye(size)).max(initial=0) < 0.5)

    def faces(self, jacobians: Array) -> NDArray[np.bool_]:
        """Return whether the surface has turned by less than 60 degrees at some of its points."""
        cosines = np.linalg.qr(jacobians.mT)[0].mT @ np.linalg.qr(self._normals)[0]
        return np.linalg.svdvals(cosines).min(axis=1) > 0.5

    def located(self, points: Array, jacobians: Array) -> Weighted:
        """Return the coordinates of points on the surface, weighted by what a density gains there.

        `jacobians` are those of the equalities. The gain is nil where the chart holds another point.
        """
        framed = (points - self.mode.point) @ self._inverse.T
        coordinates, heights = np.hsplit(framed, [self.tangents.shape[1]])
        log_gains = np.linalg.slogdet(jacobians @ self._normals)[1] - self._log_volume
        if (bent := np.flatnonzero(np.abs(heights).max(axis=1, initial=0) > 1e-3)).size:
            gaps = (self.points(coordinates[bent]) - points[bent]) @ self._inverse.T
            log_gains[bent[~(np.abs(gaps).max(axis=1) < 1e-3)]] = -np.inf
        return Weighted(coordinates, np.nan_to_num(log_gains, nan=-np.inf, neginf=-np.inf))
