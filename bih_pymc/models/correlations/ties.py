"""Correlation matrices that meet linear equalities exactly, built row by row of their Cholesky factor.

1. Each equality is solved in the last row of the matrices that it names.
2. Given the rows above it, a row of the factor lies in the unit ball (Ghosh & Henderson, 2003). Its
   equalities fix its part along some axes, which leaves a smaller ball.
3. An unbounded vector v covers that ball, as `radius * v / sqrt(1 + |v|^2)`. The caller supplies v,
   as a random draw or from the coordinates of a density.

All arrays hold n points along their first axis. Row k of a matrix has k entries below the diagonal.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bih_pymc.hypotheses import Array, Expression, matrix_form, parameter
from bih_pymc.models.correlations.matrices import MatrixBlock, inverse_lower
from bih_pymc.probability.constants import RANK_TOLERANCE
from bih_pymc.probability.normal.batches import log_determinant


class RowEqualities(NamedTuple):
    """What the correlations r of one column with those before it obey: `tied @ r = earlier @ x + constants`.

    x holds the values of the chosen entries, and then the entries of all earlier rows.
    """

    group: int
    column: int
    tied: Array
    free: Array
    """Together with `tied`, the rows of an orthonormal basis."""
    earlier: Array
    constants: Array


class RowBall(NamedTuple):
    """The ball in which row k of the factor must lie, given the rows above it."""

    row: RowEqualities
    above: Array
    """The factor of the rows above, of shape (n, k, k)."""
    axes: Array
    """Orthonormal columns, of shape (n, k, equalities), along which the row is fixed."""
    centre: Array
    """The fixed part, of shape (n, k)."""
    squared_radius: Array
    log_volume: Array
    """The log of the volume in correlations that a unit of the free directions has."""

    def projected(self, vectors: Array) -> Array:
        """Return some vectors of shape (n, k) without their parts along the `axes`."""
        along = np.einsum("nit,ni->nt", self.axes, vectors)
        return vectors - np.einsum("nit,nt->ni", self.axes, along)

    def factor_row(self, v: Array) -> tuple[Array, Array]:
        """Return the entries before the diagonal, and the diagonal, for vectors without such parts."""
        diagonal = np.sqrt(self.squared_radius / (1 + np.vecdot(v, v)))
        return self.centre + diagonal[:, None] * v, diagonal


class TiedMatrices:
    """The correlation matrices of a block that meet some linear equalities."""

    def __init__(
        self, block: MatrixBlock, equalities: Sequence[Expression], chosen: Sequence[int] = ()
    ) -> None:
        """The entries at the `chosen` positions are fixed too, at values that each point brings along."""
        matrix, constants = matrix_form([*equalities, *map(parameter, chosen)], block.positions)
        system = np.column_stack([constants, -np.eye(len(matrix))[:, len(equalities) :], matrix])
        self.block, self.chosen, self.rows = block, list(chosen), list[RowEqualities]()
        end, self._log_scale = len(chosen) + len(block.positions), 0.0
        for group, column in reversed(list(np.ndindex(len(block.groups), len(block.columns)))):
            # A rotation parts the equalities that name this row from those on earlier rows alone.
            rotation, lengths, basis = np.linalg.svd(system[:, 1 + end - column : 1 + end])
            rank, end = int((lengths > RANK_TOLERANCE).sum()), end - column
            own, system = np.split(rotation.T @ system[:, : 1 + end], [rank])
            own = -own / lengths[:rank, None]
            self._log_scale -= float(np.log(lengths[:rank]).sum())
            tied, free = np.split(basis if rank else np.eye(column), [rank])
            self.rows.insert(0, RowEqualities(group, column, tied, free, own[:, 1:], own[:, 0]))

    def filled(
        self, chosen: Array, vectors: Callable[[RowBall], Array]
    ) -> tuple[Array, Array, Array]:
        """Build n matrices from the values of the `chosen` entries, and the v that `vectors` gives each row.

        Return their Cholesky factors (n, groups, columns, columns), their entries, and the log Jacobians
        (n,) from v to the entries. Those are minus infinity where the rows above rule an equality out.
        """
        count, size = len(chosen), len(self.block.columns)
        factors = np.zeros((count, len(self.block.groups), size, size))
        entries = np.hstack([chosen, np.empty((count, len(self.block.positions)))])
        log_jacobians = np.full(count, self._log_scale)
        for row in self.rows:
            k, start = row.column, row.earlier.shape[1]
            above = factors[:, row.group, :k, :k]
            log_volume = log_determinant(above)
            axes, centre, room = np.empty((count, k, 0)), np.zeros((count, k)), np.ones(count)
            if len(row.tied):
                axes, triangle = _qr((row.tied @ above).mT)
                wanted = entries[:, :start] @ row.earlier.T + row.constants
                centre = (axes @ inverse_lower(triangle.mT) @ wanted[..., None])[..., 0]
                log_volume -= log_determinant(triangle)
                room = 1 - np.vecdot(centre, centre)
                is_empty = ~(room > 0)
                log_jacobians[is_empty], room[is_empty], centre[is_empty] = -np.inf, 1.0, 0.0
            ball = RowBall(row, above, axes, centre, room, log_volume)
            within, diagonal = ball.factor_row(vectors(ball))
            factors[:, row.group, k, :k], factors[:, row.group, k, k] = within, diagonal
            entries[:, start : start + k] = np.einsum("nij,nj->ni", above, within)
            log_jacobians += log_volume + (len(row.free) + 2) * np.log(diagonal) - np.log(room)
        return factors, entries[:, len(self.chosen) :], log_jacobians


def _qr(columns: Array) -> tuple[Array, Array]:
    """Return a QR decomposition of each matrix. Most have one column, which needs no call to LAPACK."""
    if columns.shape[2] > 1:
        return np.linalg.qr(columns)
    lengths = np.sqrt(columns.mT @ columns)
    return columns / lengths, lengths
