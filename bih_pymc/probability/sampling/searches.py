"""Many starts on their way to the modes of a density under constraints, as rows of arrays.

Each runs sequential quadratic programming with a self-scaling, damped BFGS update (Nocedal & Wright,
2006, ch. 18). They advance together, because a batch costs little more than one point.
"""

import numpy as np
import scipy
from numpy.typing import NDArray

from bih_pymc.hypotheses import Array
from bih_pymc.probability.sampling.constraints import Constraints

type Rows = NDArray[np.intp]
type Marks = NDArray[np.bool_]

FEASIBLE = 1e-3
"""In SDs."""
_CHUNK = 2**20


class Searches:
    """Points that each keep to one piece. Vectors but `points` are in whitened coordinates.

    Pieces with fewer constraints than the most are filled up with some that always hold.
    """

    def __init__(self, constraints: Constraints, pieces: Rows, points: Array) -> None:
        """Start with a flat density, under which a step leads to the nearest point of the piece."""
        (count, size), most = points.shape, max(map(len, constraints.pieces))
        columns = [np.pad(x, (0, most - len(x)), constant_values=-1) for x in constraints.pieces]
        self.pieces, self.points, self._columns = pieces, points.copy(), np.array(columns)[pieces]
        self._ties, self._is_tie = constraints.ties, np.arange(most) < constraints.ties
        self.log_densities, self.gradients = np.zeros(count), np.zeros((count, size))
        self.slacks, self.jacobians = np.zeros((count, most)), np.zeros((count, most, size))
        self.precisions = np.tile(np.eye(size), (count, 1, 1))
        self._multipliers = np.zeros((count, most))

    def of_piece(self, rows: Rows, whole: Array, filler: float) -> Array:
        """Keep those entries along the second axis that belong to each row's piece."""
        columns = self._columns[rows]
        kept = whole[np.arange(len(rows))[:, None], columns]
        kept[columns < 0] = filler
        return kept

    def _misses(self, slacks: Array) -> Array:
        return np.where(self._is_tie, abs(slacks), np.maximum(-slacks, 0))

    def are_feasible(self, rows: Rows) -> Marks:
        """Return whether each point is next to its piece, if not in it."""
        lengths = np.linalg.norm(self.jacobians[rows], axis=2)
        return np.asarray((self._misses(self.slacks[rows]) <= FEASIBLE * lengths).all(axis=1))

    def are_finite(self, rows: Rows) -> Marks:
        """Return whether nothing has overflowed. A precision's largest entry is on its diagonal."""
        parts = self.log_densities, self.gradients, self.slacks, self.jacobians
        sizes = (abs(part[rows]) for part in (*parts, self.precisions.diagonal(0, 1, 2)))
        return np.all([(x < 1e100).all(axis=tuple(range(1, x.ndim))) for x in sizes], axis=0)

    def _chunks(self, count: int) -> list[slice]:
        length = max(_CHUNK // self.points.shape[1] ** 2, 1)
        return [slice(start, start + length) for start in range(0, count, length)]

    def steps(self, rows: Rows) -> Array:
        """Solve each quadratic programme; NaN where the linearised constraints cannot hold."""
        steps = np.empty((len(rows), self.points.shape[1]))
        for chunk in self._chunks(len(rows)):
            steps[chunk] = self._steps(rows[chunk])
        return steps

    def _steps(self, rows: Rows) -> Array:
        """Solve them as problems of least distance (Lawson & Hanson, 1974, ch. 23)."""
        whiteners = np.linalg.inv(np.linalg.cholesky(self.precisions[rows])).mT
        z, normals = self.gradients[rows, None] @ whiteners, self.jacobians[rows] @ whiteners
        lengths = np.maximum(np.linalg.norm(normals, axis=2), 1e-150)
        lacking = (-(self.slacks[rows] + (normals * z).sum(axis=2)) / lengths).clip(-1e12, 1e12)
        sizes, most = self._misses(-lacking).max(axis=1, initial=0.0), len(self._is_tie)
        multipliers, bound = np.zeros(lacking.shape), np.flatnonzero(sizes > 0)
        duals = np.dstack([normals / lengths[..., None], lacking / sizes[:, None]])[bound]
        duals, last = np.hstack([duals, -duals[:, : self._ties]]), np.eye(duals.shape[2])[-1]
        for k, dual in zip(bound, duals, strict=True):
            weights, distance = scipy.optimize.nnls(dual.T, last, maxiter=30 * len(dual))
            weights[: self._ties] -= weights[most:]
            multipliers[k] = weights[:most] / distance**2 if distance >= 1e-6 else np.nan
        self._multipliers[rows] = multipliers = multipliers * sizes[:, None] / lengths
        return np.asarray(((z + multipliers[:, None] @ normals) @ whiteners.mT)[:, 0])

    def gains(self, rows: Rows, log_densities: Array, slacks: Array) -> Array:
        """Return the rise at some trial points of each row, less a penalty that outweighs any miss."""
        lengths = np.maximum(np.linalg.norm(self.jacobians[rows], axis=2), 1e-150)
        penalties = (2 * abs(self._multipliers[rows]) + 1 / lengths)[:, None]
        before = self.log_densities[rows, None], self.slacks[rows, None]
        here, there = (
            np.nan_to_num(height - (self._misses(slack) * penalties).sum(axis=2), nan=-np.inf)
            for height, slack in (before, (log_densities, slacks))
        )
        return np.asarray(there - here)

    def learn(
        self,
        rows: Rows,
        steps: Array,
        gradients: Array,
        jacobians: Array,
        limits: tuple[float, float],
    ) -> None:
        """Update the Lagrangian's curvature from the slopes at the ends of steps.

        It is first rescaled by a factor within `limits`.
        """
        bends = (self._multipliers[rows, None] @ (self.jacobians[rows] - jacobians))[:, 0]
        changes = self.gradients[rows] - gradients + bends
        for chunk in self._chunks(len(rows)):
            some = rows[chunk]
            self.precisions[some] = _bfgs(
                self.precisions[some], steps[chunk], changes[chunk], limits
            )


def _bfgs(precisions: Array, steps: Array, changes: Array, limits: tuple[float, float]) -> Array:
    step, change = steps[..., None], changes[..., None]
    first = step.mT @ change / (step.mT @ precisions @ step)
    scaled = precisions * first.clip(*limits)
    expected = scaled @ step
    ratio = step.mT @ change / (step.mT @ expected)
    change = np.where(ratio < 0.2, expected + 0.8 / (1 - ratio) * (change - expected), change)
    scaled += change * change.mT / (step.mT @ change) - expected * expected.mT / (
        step.mT @ expected
    )
    scaled += 1e-12 * scaled.trace(0, 1, 2)[:, None, None] * np.eye(step.shape[1])
    return np.where(np.isfinite(first), scaled, precisions)
