"""Sequential quadratic programming from many starts at once (Nocedal & Wright, 2006, ch. 18).

One step of a search:

1. `steps`: maximise a quadratic model of the log density, under the linearised constraints.
2. `move`: take the multiple of that step that most raises the log density less a penalty on violations.
3. `update_derivatives`: refit the model's curvature, by a self-scaling, damped BFGS update.

SciPy's SLSQP runs one start at a time. These advance together, since a batch of points costs little
more than one.
"""

import numpy as np
import scipy
from numpy.typing import NDArray

from bih_pymc.hypotheses import Array
from bih_pymc.probability.constants import BATCH_SIZE
from bih_pymc.probability.density import Density
from bih_pymc.probability.newton import Indices
from bih_pymc.probability.sampling.constraints import Constraints

type Mask = NDArray[np.bool_]

FEASIBLE = 1e-3
"""The violation, in SDs, that counts as none. A mode is only a proposal's centre, and need not be exact."""
_MULTIPLES = [np.array(x) for x in ([1, 3, 0.4], [0.1, 0.02], [3e-3, 3e-4, 3e-5, 1e-6])]
"""The multiples of a step that are tried, a group at a time, until one gains. Mostly the first does."""


class BatchedSQP:
    """The state of n searches in d dimensions, each within one piece. `rows` index some of them.

    `slacks` has the shape (n, s) and `jacobians` (n, s, d). A piece with fewer than s constraints is
    padded with some that always hold. Steps and derivatives are in whitened coordinates.
    """

    def __init__(
        self,
        density: Density,
        constraints: Constraints,
        pieces: Indices,
        starts: Array,
        which: Indices,
    ) -> None:
        """Put search i in `pieces[i]` at `starts[which[i]]`, so that shared starts are evaluated once.

        The model starts as a standard normal there, whose step leads to the piece's nearest point.
        """
        self.density, self.constraints = density, constraints
        self.pieces, self.points = pieces, starts[which]
        (count, size), most = self.points.shape, max(map(len, constraints.pieces))
        padded = [np.pad(x, (0, most - len(x)), constant_values=-1) for x in constraints.pieces]
        self._columns, rows = np.array(padded)[pieces], np.arange(count)
        self._is_equality = np.arange(most) < constraints.n_equalities
        self.slacks = self._of_piece(rows, constraints.slacks(starts)[which], 1.0)
        self.jacobians = self._of_piece(rows, constraints.jacobian(starts)[which], 0.0)
        self.log_densities, self.gradients = np.zeros(count), np.zeros((count, size))
        self.precisions = np.tile(np.eye(size), (count, 1, 1))
        self._multipliers, self.is_done = np.zeros((count, most)), np.zeros(count, dtype=bool)

    def measure_curvature(self, starts: Array, which: Indices) -> None:
        """Evaluate the starts, and probe uphill so that no first step jumps out of a narrow mode."""
        density, rows = self.density, np.arange(len(which))
        log_densities, gradients = density.log_density(starts), density.gradient(starts)
        self.log_densities, self.gradients = log_densities[which], gradients[which]
        directions = np.nan_to_num(gradients / np.linalg.norm(gradients, axis=1)[:, None])
        probes = directions * density.resolution
        changes = gradients - density.gradient(starts + probes @ density.chol.T)
        self._update_precisions(rows, probes[which], changes[which], (1, np.inf))

    def _of_piece(self, rows: Indices, whole: Array, padding: float) -> Array:
        """Keep those entries along the second axis that belong to each row's piece."""
        columns = self._columns[rows]
        kept = whole[np.arange(len(rows))[:, None], columns]
        kept[columns < 0] = padding
        return kept

    def _violations(self, slacks: Array) -> Array:
        return np.where(self._is_equality, abs(slacks), np.maximum(-slacks, 0))

    def are_feasible(self, rows: Indices) -> Mask:
        """Return whether each point lies in its piece, or within `FEASIBLE` of it."""
        lengths = np.linalg.norm(self.jacobians[rows], axis=2)
        return np.asarray((self._violations(self.slacks[rows]) <= FEASIBLE * lengths).all(axis=1))

    def are_finite(self, rows: Indices) -> Mask:
        """Return whether nothing has overflowed. A precision's largest entry is on its diagonal."""
        parts = self.log_densities, self.gradients, self.slacks, self.jacobians
        sizes = (abs(part[rows]) for part in (*parts, self.precisions.diagonal(0, 1, 2)))
        return np.all([(x < 1e100).all(axis=tuple(range(1, x.ndim))) for x in sizes], axis=0)

    def _batches(self, count: int) -> list[Indices]:
        return np.array_split(np.arange(count), 1 + count * self.points.shape[1] ** 2 // BATCH_SIZE)

    def steps(self, rows: Indices) -> Array:
        """Solve each row's quadratic programme; NaN where the linearised constraints cannot hold."""
        return np.concatenate([self._steps(rows[batch]) for batch in self._batches(len(rows))])

    def _steps(self, rows: Indices) -> Array:
        """Solve them as problems of least distance, through their duals (Lawson & Hanson, 1974, ch. 23).

        Where the model is a standard normal, the answer is the feasible point nearest to its mode `z`.
        With a row of `duals` for each constraint, its unit normal and then its deficit, the multipliers
        are the nonnegative least-squares fit of `duals.T` to (0, ..., 0, 1), over its squared residual.
        A residual of zero means that the constraints conflict.
        """
        whiteners = np.linalg.inv(np.linalg.cholesky(self.precisions[rows])).mT
        z, normals = self.gradients[rows, None] @ whiteners, self.jacobians[rows] @ whiteners
        lengths = np.maximum(np.linalg.norm(normals, axis=2), 1e-150)
        deficits = (-(self.slacks[rows] + (normals * z).sum(axis=2)) / lengths).clip(-1e12, 1e12)
        worst, most = self._violations(-deficits).max(axis=1, initial=0.0), len(self._is_equality)
        multipliers, infeasible = np.zeros(deficits.shape), np.flatnonzero(worst > 0)
        duals = np.dstack([normals / lengths[..., None], deficits / worst[:, None]])[infeasible]
        n_equalities, last = self.constraints.n_equalities, np.eye(duals.shape[2])[-1]
        duals = np.hstack([duals, -duals[:, :n_equalities]])  # An equality is two inequalities.
        for k, dual in zip(infeasible, duals, strict=True):
            weights, distance = scipy.optimize.nnls(dual.T, last, maxiter=30 * len(dual))
            weights[:n_equalities] -= weights[most:]
            multipliers[k] = weights[:most] / distance**2 if distance >= 1e-6 else np.nan
        self._multipliers[rows] = multipliers = multipliers * worst[:, None] / lengths
        return np.asarray(((z + multipliers[:, None] @ normals) @ whiteners.mT)[:, 0])

    def move(self, rows: Indices) -> Array:
        """Move some searches by the best multiples of their steps, and mark those that are done.

        Returns the moves of all n searches, which are NaN for those that stayed.
        """
        steps, moves = self.steps(rows), np.full(self.points.shape, np.nan)
        self.is_done[rows], left = True, np.flatnonzero(np.isfinite(steps).all(axis=1))
        for multiples in _MULTIPLES:
            if not len(some := rows[left]):
                break
            tried = multiples[:, None] * steps[left, None]
            points = self.points[some, None] + tried @ self.density.chol.T
            flat = points.reshape(-1, steps.shape[1])
            logs = self.density.log_density(flat).reshape(len(some), -1)
            whole = self.constraints.slacks(flat).reshape(*logs.shape, -1)
            slacks = self._of_piece(some, whole.mT, 1.0).mT
            before = self._merit(some, self.log_densities[some, None], self.slacks[some, None])
            gains = self._merit(some, logs, slacks) - before
            has_gained = gains.max(axis=1) > 0
            best = has_gained, gains.argmax(axis=1)[has_gained]
            moved, left = some[has_gained], left[~has_gained]
            moves[moved], self.points[moved] = tried[best], points[best]
            self.slacks[moved], self.log_densities[moved] = slacks[best], logs[best]
            # So small a gain is a step of under 0.1 SD. But one that had to be lengthened says that
            # the curvature is still too large.
            has_stalled = (gains[best] < 3e-3) & (multiples[best[1]] <= 1)
            self.is_done[moved] = has_stalled & self.are_feasible(moved)
        return moves

    def _merit(self, rows: Indices, log_densities: Array, slacks: Array) -> Array:
        """Return the log density at each row's trial points, less a penalty that outweighs any violation."""
        lengths = np.maximum(np.linalg.norm(self.jacobians[rows], axis=2), 1e-150)
        rates = (2 * abs(self._multipliers[rows]) + 1 / lengths)[:, None]
        penalties = (self._violations(slacks) * rates).sum(axis=2)
        return np.nan_to_num(log_densities - penalties, nan=-np.inf)

    def update_derivatives(self, rows: Indices, moves: Array) -> None:
        """Take the derivatives after some moves, and learn the Lagrangian's curvature from their change."""
        gradients = self.density.gradient(self.points[rows])
        jacobians = self._of_piece(rows, self.constraints.jacobian(self.points[rows]), 0.0)
        bends = (self._multipliers[rows, None] @ (self.jacobians[rows] - jacobians))[:, 0]
        self._update_precisions(rows, moves, self.gradients[rows] - gradients + bends, (0.2, 1))
        self.gradients[rows], self.jacobians[rows] = gradients, jacobians

    def _update_precisions(
        self, rows: Indices, steps: Array, changes: Array, rescaling: tuple[float, float]
    ) -> None:
        """Make the BFGS update from the gradients' fall along some steps, after a bounded rescaling."""
        for batch in self._batches(len(rows)):
            old, step = self.precisions[rows[batch]], steps[batch, :, None]
            change = changes[batch, :, None]
            scale = step.mT @ change / (step.mT @ old @ step)
            new = old * scale.clip(*rescaling)
            expected = new @ step
            # Powell's damping keeps the matrix positive definite where the density is not concave.
            ratio = step.mT @ change / (step.mT @ expected)
            change = np.where(
                ratio < 0.2, expected + 0.8 / (1 - ratio) * (change - expected), change
            )
            new += change * change.mT / (step.mT @ change)
            new -= expected * expected.mT / (step.mT @ expected)
            new += 1e-12 * new.trace(0, 1, 2)[:, None, None] * np.eye(step.shape[1])
            self.precisions[rows[batch]] = np.where(np.isfinite(scale), new, old)
