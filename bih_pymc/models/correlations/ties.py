"""Correlation matrices that meet linear equalities exactly, built row by row.

Given the rows above it, a row of the Cholesky factor lies in the unit ball (Ghosh & Henderson, 2003).
Equalities cut that to a smaller ball, which an unbounded vector then covers.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bih_pymc.hypotheses import Array, Expression, matrix_form, parameter
from bih_pymc.models.correlations.matrices import Block, inverse_lower

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Row:
    """The correlations r of one column with those before it: `tied @ r = earlier @ entries + constants`."""

    group: int
    column: int
    tied: Array
    free: Array
    """Together with `tied`, an orthonormal basis in rows."""
    earlier: Array
    constants: Array


class Step(NamedTuple):
    """What is known when a row comes to be filled in, for each point."""

    row: Row
    above: Array
    """The Cholesky factor of the rows above."""
    log_free: Array
    """The log of the volume that this factor gives the free directions."""
    axes: Array
    """Orthonormal columns, along which the equalities fix the factor's row."""

    def projected(self, vectors: Array) -> Array:
        """Return some vectors without their parts along the `axes`."""
        return vectors - np.einsum(
            "nit,nt->ni", self.axes, np.einsum("nit,ni->nt", self.axes, vectors)
        )


class Filled(NamedTuple):
    """Cholesky factors by point and group, their entries, and the log volume of a unit of the vectors."""

    factors: Array
    entries: Array
    log_volumes: Array
    """Minus infinity where the rows above leave no room for an equality."""


class Ties:
    """Linear equalities on the entries of a block, each solved in the last row that it names."""

    def __init__(
        self, block: Block, ties: Sequence[Expression], chosen: Sequence[int] = ()
    ) -> None:
        """The entries at the `chosen` positions are tied too, to values that each point brings along."""
        matrix, constants = matrix_form([*ties, *map(parameter, chosen)], block.positions)
        self.chosen, given = list(chosen), -np.eye(len(matrix))[:, len(ties) :]
        system = np.column_stack([constants, given, matrix])
        end = len(chosen) + len(block.positions)
        self.block, self.rows, self._log_unit = block, list[Row](), 0.0
        for group, column in reversed(list(np.ndindex(len(block.groups), len(block.columns)))):
            turn, lengths, basis = np.linalg.svd(system[:, 1 + end - column : 1 + end])
            count, end = int((lengths > _ROUNDING).sum()), end - column
            mine, system = np.split(turn.T @ system[:, : 1 + end], [count])
            mine = -mine / lengths[:count, None]
            self._log_unit -= float(np.log(lengths[:count]).sum())
            basis = basis if count else np.eye(column)
            self.rows.insert(
                0, Row(group, column, basis[:count], basis[count:], mine[:, 1:], mine[:, 0])
            )

    def filled(self, given: Array, vectors: Callable[[Step, Array], Array]) -> Filled:
        """Fill in a point for each row of chosen entries. `vectors` takes each step, and the factors."""
        count, known = given.shape
        size = len(self.block.columns)
        factors = np.zeros((count, len(self.block.groups), size, size))
        entries = np.hstack([given, np.empty((count, len(self.block.positions)))])
        logs = np.full(count, self._log_unit)
        for row in self.rows:
            k, start = row.column, row.earlier.shape[1]
            above = factors[:, row.group, :k, :k]
            log_free = np.log(np.diagonal(above, axis1=1, axis2=2)).sum(axis=1)
            axes, fixed, room = np.empty((count, k, 0)), np.zeros((count, k)), np.ones(count)
            if len(row.tied):
                axes, triangle = _orthonormalised((row.tied @ above).mT)
                wanted = entries[:, :start] @ row.earlier.T + row.constants
                fixed = (axes @ inverse_lower(triangle.mT) @ wanted[..., None])[..., 0]
                log_free -= np.log(np.abs(np.diagonal(triangle, axis1=1, axis2=2))).sum(axis=1)
                is_outside = ~((room := 1 - (fixed**2).sum(axis=1)) > 0)
                logs[is_outside], room[is_outside], fixed[is_outside] = -np.inf, 1.0, 0.0
            v = vectors(Step(row, above, log_free, axes), factors)
            stretch, free = 1 + (v**2).sum(axis=1), len(row.free)
            factors[:, row.group, k, k] = rest = np.sqrt(room / stretch)
            factors[:, row.group, k, :k] = within = fixed + rest[:, None] * v
            entries[:, start : start + k] = np.einsum("nij,nj->ni", above, within)
            logs += log_free + free * np.log(rest) - np.log(stretch)
        return Filled(factors, entries[:, known:], logs)


def _orthonormalised(columns: Array) -> tuple[Array, Array]:
    """Return a QR decomposition of each matrix. Most have one column, which needs no call to LAPACK."""
    if columns.shape[2] > 1:
        return np.linalg.qr(columns)
    lengths = np.sqrt(columns.mT @ columns)
    return columns / lengths, lengths
