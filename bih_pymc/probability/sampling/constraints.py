"""The constraints of an event as functions of unconstrained points, and the pieces of that event."""

import math
from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray

from bih_pymc.hypotheses import Array, Expression, Hypothesis
from bih_pymc.hypotheses.expressions import matrix_form
from bih_pymc.hypotheses.polyhedra import conflict
from bih_pymc.probability.sampling.integrand import Integrand, UnsuitedError
from bih_pymc.probability.smc.paths import Slacks

_MOST_PIECES = 64
_STEP = 1e-5
"""Of a central difference, in SDs."""
_PROBES = 16


class Constraints:
    """Equalities, and pieces in each of which some rows are all positive.

    The hypothesis numbers its parameters as the integrand's values do, or as other `values` do.
    """

    def __init__(
        self,
        integrand: Integrand,
        hypothesis: Hypothesis,
        is_complement: bool,
        values: Callable[[Array], Array] | None = None,
    ) -> None:
        self._integrand, self._hypothesis = integrand, hypothesis
        self._is_complement, self._values = is_complement, values or integrand.values
        regions = [region.rows for region in hypothesis.regions]
        pieces = _failures(regions) if is_complement else regions
        if not 0 < len(pieces) <= _MOST_PIECES:
            raise UnsuitedError
        ties = hypothesis.ties
        rows = list(dict.fromkeys(row for piece in pieces for row in piece))
        self.ties = len(ties)
        """The number of equalities, whose slacks come first."""
        columns = ([*range(self.ties), *(self.ties + rows.index(r) for r in p)] for p in pieces)
        self.pieces = [np.array(piece, int) for piece in columns]
        """The columns of each piece's slacks, after those of the equalities."""
        self._measure([*ties, *rows])

    def _measure(self, rows: list[Expression]) -> None:
        """Find the units of some slacks, and the coordinates that move them."""
        integrand = self._integrand
        self._slacks = Slacks(rows, self._values(integrand.draws))
        self.log_unit = float(np.log(self._slacks.scales[: self.ties]).sum())
        """The log of the volume that a unit cube of the equalities' slacks has as they are written."""
        self._spreads = np.linalg.norm(integrand.chol, axis=1)
        self.moving = np.empty(0, dtype=np.intp)
        if rows:
            self.moving = moving_coordinates(self.slacks, integrand.draws)

    def slacks(self, points: Array) -> Array:
        """Return the slacks in units of their SDs; NaN where they are undefined."""
        return self._slacks(self._values(points), np.nan)

    def jacobian(self, points: Array) -> Array:
        """Return the derivative of each slack by each whitened coordinate, at each point."""
        count, size = points.shape
        if not len(self.moving):
            return np.zeros((count, len(self._slacks.scales), size))
        lengths = _STEP * self._spreads[self.moving]
        steps = np.eye(size)[self.moving] * lengths[:, None]
        around = points[:, None] + np.vstack([steps, -steps])
        slacks = self.slacks(around.reshape(-1, size)).reshape(count, 2 * len(steps), -1)
        above, below = np.split(slacks, 2, axis=1)
        return (above - below).mT / (2 * lengths) @ self._integrand.chol[self.moving]

    def equality_jacobian(self, points: Array) -> Array:
        """Return the rows of `jacobian` that belong to the equalities."""
        if not self.ties:
            return np.empty((len(points), 0, points.shape[1]))
        return self.jacobian(points)[:, : self.ties]

    def holds(self, points: Array) -> NDArray[np.bool_]:
        """Return whether the inequalities hold or, for a complement, fail."""
        values = self._values(points) if self._hypothesis.parameters else points
        return self._hypothesis.holds(dict(enumerate(values.T))) != self._is_complement


class LinearConstraints(Constraints):
    """Linear constraints on values that are themselves `matrix @ point + offsets`."""

    def __init__(
        self,
        integrand: Integrand,
        hypothesis: Hypothesis,
        is_complement: bool,
        linear_values: tuple[Array, Array],
    ) -> None:
        self._matrix, self._offsets = matrix, offsets = linear_values
        super().__init__(integrand, hypothesis, is_complement, lambda x: x @ matrix.T + offsets)

    def _measure(self, rows: list[Expression]) -> None:
        weights, constants = matrix_form(rows, range(len(self._matrix)))
        slopes = weights @ self._matrix
        scales = np.linalg.norm(slopes @ self._integrand.chol, axis=1)
        self._slopes = slopes / scales[:, None]
        self._constants = (weights @ self._offsets + constants) / scales
        self.log_unit = float(np.log(scales[: self.ties]).sum())

    def slacks(self, points: Array) -> Array:
        """Return the slacks in units of their SDs."""
        return points @ self._slopes.T + self._constants

    def jacobian(self, points: Array) -> Array:
        """Return the derivative of each slack by each whitened coordinate, at each point."""
        slopes = self._slopes @ self._integrand.chol
        return np.broadcast_to(slopes, (len(points), *slopes.shape))


def moving_coordinates(function: Callable[[Array], Array], draws: Array) -> NDArray[np.intp]:
    """Return the coordinates on which a function of points depends, by swapping ever fewer of them."""
    probes = draws[:: max(len(draws) // _PROBES, 1)]
    before, other = function(probes), np.roll(probes, 1, axis=0)
    blocks, coordinates = [np.arange(draws.shape[1])], list[int]()
    while blocks:
        mixed = np.tile(probes, (len(blocks), 1, 1))
        for points, block in zip(mixed, blocks, strict=True):
            points[:, block] = other[:, block]
        after = function(np.concatenate(mixed)).reshape(len(blocks), *before.shape)
        same = np.isclose(after, before, 1e-11, 0, equal_nan=True).all(axis=(1, 2))
        moving = [block for block, is_same in zip(blocks, same, strict=True) if not is_same]
        coordinates += [int(block[0]) for block in moving if len(block) == 1]
        blocks = [part for b in moving if len(b) > 1 for part in np.array_split(b, min(len(b), 16))]
    return np.array(sorted(coordinates), dtype=np.intp)


def _failures(regions: Sequence[Sequence[Expression]]) -> list[tuple[Expression, ...]]:
    """Return each way to break one constraint of every region, unless it is plainly empty."""
    if math.prod(map(len, regions)) > 16 * _MOST_PIECES:
        raise UnsuitedError
    ways = {frozenset(rows): tuple(-r for r in dict.fromkeys(rows)) for rows in product(*regions)}
    widest = (way for rows, way in ways.items() if not any(other < rows for other in ways))
    return [way for way in widest if not conflict([row for row in way if not row.calls])]
