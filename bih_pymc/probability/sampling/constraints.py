"""An event as constraints on a density's points.

An event is a hypothesis or its complement. It is a union of *pieces*, which may overlap. In a piece all
equalities hold, and some inequalities do: those of one side of an `or`, or, for a complement, the
reverse of one inequality from each side. An inequality also fails where it is undefined, as `sqrt(a) > b`
does for a negative `a`, so that is a piece of the complement too.

Each constraint is measured by its *slack* (`slacks.py`), which is zero where an equality holds, and
positive where an inequality does.
"""

import math
from collections.abc import Callable, Sequence
from copy import copy
from itertools import product

import numpy as np
from numpy.typing import NDArray

from bih_pymc.hypotheses import Array, Expression, Hypothesis
from bih_pymc.hypotheses.expressions import matrix_form
from bih_pymc.hypotheses.polyhedra import conflict
from bih_pymc.probability.density import Density, UnsuitedError
from bih_pymc.probability.slacks import Slacks

_MOST_PIECES = 64
"""Each piece has a search and normals of its own. Past this number sequential Monte Carlo takes over."""


class Constraints:
    """The s constraints of an event, as functions of a density's points.

    The hypothesis numbers its parameters as the density's values do, or as other `values` do.
    """

    is_unimodal = False
    """Whether each piece is known to hold one mode."""
    ceilings: Sequence[tuple[int, float]] = ()
    """Further slacks, each of which keeps a coordinate below a value."""

    def __init__(
        self,
        density: Density,
        hypothesis: Hypothesis,
        is_complement: bool,
        values: Callable[[Array], Array] | None = None,
    ) -> None:
        self._density, self._hypothesis = density, hypothesis
        self._is_complement, self._values = is_complement, values or density.values
        regions = [region.rows for region in hypothesis.regions]
        pieces = regions
        if is_complement:
            pieces = _complement_pieces([(*rows, *self._domain(rows)) for rows in regions])
        if not 0 < len(pieces) <= _MOST_PIECES:
            raise UnsuitedError(f"The event falls into {len(pieces)} pieces.")
        rows = list(dict.fromkeys(row for piece in pieces for row in piece))
        self.n_equalities = count = len(hypothesis.ties)
        """The number of equalities, whose slacks come first."""
        columns = ([*range(count), *(count + rows.index(row) for row in x)] for x in pieces)
        self.pieces = [np.array(piece, int) for piece in columns]
        """For each piece, the columns of the slacks that it has: the equalities, then its inequalities."""
        self._measure([*hypothesis.ties, *rows])

    def _domain(self, rows: Sequence[Expression]) -> list[Expression]:
        """Return what must be positive for some rows to be defined, as far as the density allows otherwise.

        That is judged at the typical points, moved 30 times as far from their centre. It leaves out
        a variance under a root, for which no search could find a negative value.
        """
        if not (needed := [each for row in rows for each in row.domain]):
            return []
        centre = np.median(self._density.typical_points, axis=0)
        far = dict(enumerate(self._values(centre + 30 * (self._density.typical_points - centre)).T))
        return [each for each in needed if (each.evaluate(far) < 0).any()]

    def _measure(self, rows: list[Expression]) -> None:
        """Find the units of some slacks, and the coordinates that move them."""
        density = self._density
        self._slacks = Slacks(rows, self._values(density.typical_points))
        self.log_unit = float(np.log(self._slacks.scales[: self.n_equalities]).sum())
        """The log of the volume that a unit cube of the equalities' slacks has as they are written."""
        self._sds = np.linalg.norm(density.chol, axis=1)
        self.constrained = np.empty(0, dtype=np.intp)
        """The coordinates on which a slack depends."""
        if rows:
            self.constrained = moving_coordinates(self.slacks, density.typical_points)

    def slacks(self, points: Array) -> Array:
        """Return the slacks (n, s) in units of their SDs; NaN where they are undefined."""
        slacks = self._slacks(self._values(points), np.nan)
        below = [(ceiling - points[:, k]) / self._sds[k] for k, ceiling in self.ceilings]
        return np.column_stack([slacks, *below]) if below else slacks

    def with_ceilings(self, parts: Sequence[tuple[int, int, float]]) -> "Constraints":
        """Return the same event with more pieces, each a (piece, coordinate, ceiling) that it stays below."""
        wider, first = copy(self), len(self._slacks.scales)
        wider.ceilings = [(coordinate, ceiling) for _, coordinate, ceiling in parts]
        more = [np.append(self.pieces[piece], first + k) for k, (piece, _, _) in enumerate(parts)]
        wider.pieces = [*self.pieces, *more]
        wider.constrained = np.union1d(self.constrained, [k for k, _ in wider.ceilings])
        return wider

    def squared_violations(self, slacks: Array) -> Array:
        """Turn slacks (..., s) into about the squared distance from each piece, of shape (pieces, ...)."""
        is_equality = np.arange(slacks.shape[-1]) < self.n_equalities
        squares = np.where(is_equality, slacks, slacks.clip(max=0)) ** 2
        return np.array([squares[..., columns].sum(axis=-1) for columns in self.pieces])

    def jacobian(self, points: Array) -> Array:
        """Return the derivative of each slack by each whitened coordinate, of shape (n, s, d)."""
        count, size = points.shape
        if not len(self.constrained):
            return np.zeros((count, len(self._slacks.scales), size))
        lengths = 1e-5 * self._sds[self.constrained]  # The step of a central difference.
        steps = np.eye(size)[self.constrained] * lengths[:, None]
        around = points[:, None] + np.vstack([steps, -steps])
        slacks = self.slacks(around.reshape(-1, size)).reshape(count, 2 * len(steps), -1)
        above, below = np.split(slacks, 2, axis=1)
        return (above - below).mT / (2 * lengths) @ self._density.chol[self.constrained]

    def equality_jacobian(self, points: Array) -> Array:
        """Return the rows of `jacobian` that belong to the equalities."""
        if not self.n_equalities:
            return np.empty((len(points), 0, points.shape[1]))
        return self.jacobian(points)[:, : self.n_equalities]

    def holds(self, points: Array) -> NDArray[np.bool_]:
        """Return whether the inequalities hold or, for a complement, fail."""
        values = self._values(points) if self._hypothesis.parameters else points
        return self._hypothesis.holds(dict(enumerate(values.T))) != self._is_complement


class LinearConstraints(Constraints):
    """Linear constraints on values that are themselves linear; see `Structure.linear_values`."""

    is_unimodal = True

    def __init__(
        self,
        density: Density,
        hypothesis: Hypothesis,
        is_complement: bool,
        linear_values: tuple[Array, Array],
    ) -> None:
        self._matrix, self._offsets = matrix, offsets = linear_values
        super().__init__(density, hypothesis, is_complement, lambda x: x @ matrix.T + offsets)

    def _measure(self, rows: list[Expression]) -> None:
        weights, constants = matrix_form(rows, range(len(self._matrix)))
        slopes = weights @ self._matrix
        scales = np.linalg.norm(slopes @ self._density.chol, axis=1)
        self._slopes = slopes / scales[:, None]
        self._constants = (weights @ self._offsets + constants) / scales
        self.log_unit = float(np.log(scales[: self.n_equalities]).sum())

    def slacks(self, points: Array) -> Array:
        return points @ self._slopes.T + self._constants

    def jacobian(self, points: Array) -> Array:
        slopes = self._slopes @ self._density.chol
        return np.broadcast_to(slopes, (len(points), *slopes.shape))


def moving_coordinates(function: Callable[[Array], Array], draws: Array) -> NDArray[np.intp]:
    """Return the coordinates on which a function of points depends, by swapping ever fewer of them.

    A block of coordinates is swapped between 16 of the draws, and split if that changes the function.
    """
    probes = draws[:: max(len(draws) // 16, 1)]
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


def _complement_pieces(regions: Sequence[Sequence[Expression]]) -> list[tuple[Expression, ...]]:
    """Return each way to break one constraint of every region, unless it is plainly empty."""
    if math.prod(map(len, regions)) > 16 * _MOST_PIECES:
        raise UnsuitedError("The complement falls into too many pieces.")
    ways = {frozenset(rows): tuple(-r for r in dict.fromkeys(rows)) for rows in product(*regions)}
    widest = (way for rows, way in ways.items() if not any(other < rows for other in ways))
    return [way for way in widest if not conflict([row for row in way if not row.calls])]
