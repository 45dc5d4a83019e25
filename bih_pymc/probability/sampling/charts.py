"""Coordinates around a constrained mode, in which the equalities hold: step 3 of `integrator.py`.

The coordinates are those of the tangent plane at the mode. `points` carries them onto the surface of the
equalities, along its normals at the mode, and `locate` goes back. Densities on the surface are by the
measure of the coarea formula, which makes an integral the density of the equalities' slacks at zero.
A density q(u) of the coordinates becomes `q(u) * |det(J @ N)| / |det(frame)|` there. J holds the gradients
of the equalities as they are written, N their normals at the mode, and the frame the tangents beside N.
Each inequality is approximated by a plane, to which a normal proposal can be truncated.

Without equalities the coordinates are just the whitened distance from the mode.
"""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import null_space

from bih_pymc.hypotheses import Array
from bih_pymc.probability.density import Density, UnsuitedError
from bih_pymc.probability.resampling import Weighted
from bih_pymc.probability.sampling.constraints import Constraints
from bih_pymc.probability.sampling.modes import Mode

_NEWTON_STEPS = 30
"""A linear constraint takes one step, and a smooth one a few. A point that takes more has no root near."""
_ON_SURFACE, _ON_BOUNDARY = 1e-7, 1e-6
"""The distances, in SDs, that count as zero: far below any that would change a density, above rounding."""


class ModeChart:
    """Coordinates (n, d - e) on the surface where e equalities hold, with their origin at a mode."""

    def __init__(self, density: Density, constraints: Constraints, mode: Mode) -> None:
        self._constraints, self._chol, self.mode = constraints, density.chol, mode
        n_equalities, size = constraints.n_equalities, len(mode.point)
        self._lengths = np.linalg.norm(mode.jacobian[:n_equalities], axis=1)
        self._normals = (mode.jacobian[:n_equalities] / self._lengths[:, None]).T
        if not np.isfinite(self._normals).all():
            raise UnsuitedError("An equality has no gradient at its mode.")
        self.tangents = null_space(self._normals.T, 1e-6) if n_equalities else np.eye(size)
        """Orthonormal axes of the tangent plane in whitened coordinates, of shape (d, d - e)."""
        if self.tangents.shape[1] != size - n_equalities:
            raise UnsuitedError("The equalities are not independent at their mode.")
        frame = self._chol @ np.hstack([self.tangents, self._normals])
        self._inverse = np.linalg.inv(frame)
        self._log_volume = np.linalg.slogdet(frame)[1] - constraints.log_unit
        self.rows, self.offsets, self._columns = self._boundaries()
        """The inequalities are about `rows @ coordinates + offsets > 0`, for each that has a plane."""

    def plane_slacks(self, coordinates: Array) -> Array:
        """Return how many SDs some coordinates lie inside the plane of each inequality."""
        return coordinates @ self.rows.T + self.offsets

    def _boundaries(self) -> tuple[Array, Array, NDArray[np.intp]]:
        """Return the tangent plane of each boundary where it is nearest to the mode, and its column.

        That is exact for `exp(a) > exp(b)`, where the expansion at the mode itself would not be. Newton's
        method finds each nearest point. A boundary that is parallel to the surface, or over
        10,000 SDs away, or not found, gets no plane. Drawn points are still tested against it.
        """
        mode, first = self.mode, self._constraints.n_equalities
        columns = self._constraints.pieces[mode.piece][first:]
        slacks, slopes = mode.slacks[first:], mode.jacobian[first:]
        nearest = np.zeros((len(columns), self.tangents.shape[1]))
        for left in reversed(range(_NEWTON_STEPS)):
            rows = slopes @ self.tangents
            lengths = np.linalg.norm(rows, axis=1)
            distances, rows = slacks / lengths, rows / lengths[:, None]
            offsets = distances - (rows * nearest).sum(axis=1)
            kept = (lengths > 1e-7 * np.linalg.norm(slopes, axis=1)) & (np.abs(offsets) < 1e4)
            if not left or (np.abs(distances[kept]) < _ON_BOUNDARY).all():
                break
            columns, nearest = columns[kept], (nearest - distances[:, None] * rows)[kept]
            points, index = self.points(nearest), np.arange(len(nearest))
            slacks = self._constraints.slacks(points)[index, columns]
            slopes = self._constraints.jacobian(points)[index, columns]
        kept &= np.abs(distances) < _ON_BOUNDARY
        return rows[kept], offsets[kept], columns[kept]

    def margins(self, coordinates: Array) -> Array:
        """Return how far the inequalities hold beyond their planes, next to some coordinates.

        Each point is moved ever deeper behind each plane, until that inequality fails for all of them.
        The margin is zero for a flat boundary, and at most 30 SDs.
        """
        if not len(self.rows):
            return np.zeros(0)
        distances, depths = self.plane_slacks(coordinates), np.append(0, np.geomspace(1e-4, 30, 16))
        margins, waiting = np.zeros(len(self.rows)), np.arange(len(self.rows))
        for before, depth in pairwise(depths):
            beyond = (
                coordinates[:, None] - (distances[:, waiting, None] + depth) * self.rows[waiting]
            )
            slacks = self._constraints.slacks(self.points(np.concatenate(beyond)))
            slacks = slacks.reshape(*beyond.shape[:2], -1)
            slacks = slacks[:, np.arange(len(waiting)), self._columns[waiting]]
            margins[waiting] = depth * (before > 0)
            if not len(waiting := waiting[(slacks > 0).any(axis=0)]):
                break
        return margins

    def points(self, coordinates: Array) -> Array:
        """Return the points (n, d) at some coordinates; NaN where Newton's method finds no surface."""
        points = self.mode.point + coordinates @ (self._chol @ self.tangents).T
        n_equalities, waiting = self._constraints.n_equalities, np.arange(len(points))
        if not n_equalities:
            return points
        for _ in range(_NEWTON_STEPS):
            violations = self._constraints.slacks(points[waiting])[:, :n_equalities] / self._lengths
            # At a mode next to a pole, every miss would look small beside the gradient.
            is_off = ~((np.abs(violations) * self._lengths.clip(1)).max(axis=1) < _ON_SURFACE)
            waiting, violations = waiting[is_off], violations[is_off]
            if not len(waiting):
                return points
            slopes = self._constraints.jacobian(points[waiting])[:, :n_equalities] @ self._normals
            slopes /= self._lengths[:, None]
            # A determinant past e**600 either way is singular or about to overflow.
            slopes[~(np.abs(np.linalg.slogdet(slopes)[1]) < 600)] = np.eye(n_equalities)
            steps = np.linalg.solve(slopes, violations[..., None])[..., 0].clip(-20, 20)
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

    def is_aligned(self, jacobians: Array) -> NDArray[np.bool_]:
        """Return whether the surface has turned by less than 60 degrees at some of its points."""
        cosines = np.linalg.qr(jacobians.mT)[0].mT @ np.linalg.qr(self._normals)[0]
        return np.linalg.svdvals(cosines).min(axis=1) > 0.5

    def locate(self, points: Array, jacobians: Array) -> Weighted:
        """Return the coordinates of points on the surface, with the log Jacobian of `points` inverted.

        Adding that to a log density of the coordinates gives the log density of the points. It is
        minus infinity where those coordinates lead to another point of the surface. `jacobians` are
        those of the equalities, of shape (n, e, d).
        """
        framed = (points - self.mode.point) @ self._inverse.T
        coordinates, off_plane = np.hsplit(framed, [self.tangents.shape[1]])
        log_jacobians = np.linalg.slogdet(jacobians @ self._normals)[1] - self._log_volume
        if (bent := np.flatnonzero(np.abs(off_plane).max(axis=1, initial=0) > 1e-3)).size:
            distances = (self.points(coordinates[bent]) - points[bent]) @ self._inverse.T
            log_jacobians[bent[~(np.abs(distances).max(axis=1) < 1e-3)]] = -np.inf
        return Weighted(coordinates, np.nan_to_num(log_jacobians, nan=-np.inf, neginf=-np.inf))
