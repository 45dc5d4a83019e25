"""The region that linear constraints leave, in coordinates that meet the equalities.

1. A QR decomposition with pivoting solves the equalities for some parameters. The rest are the free
   coordinates v.
2. The inequalities become rows in v, of which only those that no others imply are kept.

A pair `matrix` (r, m) and `constants` (r,) stands for the r inequalities `matrix @ v + constants > 0`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import qr, solve_triangular

from bih_pymc.errors import HypothesisError
from bih_pymc.hypotheses import Array, Expression, Hypothesis, linked
from bih_pymc.hypotheses.expressions import combine, linear_rows, matrix_form, number, parameter
from bih_pymc.hypotheses.polyhedra import conflict, irredundant, least_distance
from bih_pymc.hypotheses.posets import Poset, members
from bih_pymc.probability.normal.hierarchy import Moves

_ROUNDING = 1e-11
"""A sum that is this small beside its terms is zero, as in `Expression`, whose rows these must match."""


def impossible() -> HypothesisError:
    """Return the error for constraints that the model's own bounds rule out."""
    return HypothesisError("The hypothesis is impossible: no value that the model allows meets it.")


@dataclass(frozen=True)
class Polytope:
    """The points `origin + basis @ v` at which all rows of v are positive; v is `x[free]`."""

    origin: Array
    basis: Array
    """Of shape (parameters, free coordinates)."""
    free: NDArray[np.intp]
    rows: tuple[Expression, ...]
    log_volume: float = 0.0
    """The log of the integral over v of a density, over that of the equalities' density."""

    @classmethod
    def of(
        cls, size: int, equalities: Sequence[Expression], rows: Sequence[Expression]
    ) -> "Polytope":
        """Solve the equalities for some parameters, and keep the rows that matter."""
        matrix, constants = matrix_form(equalities, range(size))
        axes, triangle, order = qr(matrix, pivoting=True)
        pivots = np.abs(np.diagonal(triangle))
        rank = int(np.count_nonzero(pivots > _ROUNDING * pivots.max(initial=0)))
        solved, free = order[:rank], np.sort(order[rank:])
        known = -(axes.T @ np.column_stack([matrix[:, free], constants]))[:rank]
        solution = solve_triangular(triangle[:rank, :rank], known)
        basis, origin = np.eye(size)[:, free], np.zeros(size)
        basis[solved], origin[solved] = solution[:, :-1].round(13), solution[:, -1]
        tolerance = 1e-12 * np.abs(origin).max(initial=0)
        if not np.allclose(matrix @ origin, -constants, 1e-9, tolerance):
            raise impossible()
        matrix, constants = matrix_form(rows, range(size))
        reduced = matrix @ basis
        reduced[np.abs(reduced) < _ROUNDING * (np.abs(matrix) @ np.abs(basis))] = 0.0
        rows = linear_rows(reduced, matrix @ origin + constants)
        if conflict(rows):
            raise impossible()
        log_volume = float(np.log(pivots[:rank]).sum())
        return cls(origin, basis, free, tuple(irredundant(rows)), log_volume)

    @cached_property
    def system(self) -> tuple[Array, Array]:
        """The rows as a matrix and constants."""
        return matrix_form(self.rows, range(len(self.free)))

    @property
    def only_merges(self) -> bool:
        """Whether the equalities do no more than tie parameters together or fix them."""
        alone = self.basis.sum(axis=1) + (self.origin != 0) <= 1
        return bool(np.isin(self.basis, (0, 1)).all() and alone.all())

    def lifted(self, v: Array) -> Array:
        """Return all parameters, given the free ones along the last axis."""
        return v if len(self.free) == len(self.origin) else self.origin + v @ self.basis.T

    def holds(self, v: Array) -> NDArray[np.bool_]:
        """Return whether each point, in free coordinates along the last axis, lies inside."""
        matrix, constants = self.system
        return np.asarray((v @ matrix.T + constants > 0).all(axis=-1))

    @cached_property
    def groups(self) -> NDArray[np.bool_]:
        """Sets of coordinates that the rows may press together, one in each row."""
        rows = self.rows
        blocks = linked(row.parameters for row in rows)
        sets = [frozenset().union(*(rows[k].parameters for k in block)) for block in blocks]
        terms = (sorted(row.terms, key=lambda term: -term[1]) for row in rows if row.is_difference)
        poset = Poset.of((high[0], low[0]) for high, low in terms)
        for k, sides in enumerate(zip(poset.below, poset.above, strict=True)):
            sets += [frozenset(poset.labels[j] for j in members(side | 1 << k)) for side in sides]
        wide = [group for group in dict.fromkeys(sets) if len(group) > 1]
        is_member = [[j in group for j in range(len(self.free))] for group in wide]
        return np.array(is_member, bool).reshape(len(wide), len(self.free))


def box_rows(lower: Iterable[float], upper: Iterable[float]) -> list[Expression]:
    """Return the rows that keep each parameter within those of its bounds that are finite."""
    rows = [parameter(k) - number(low) for k, low in enumerate(lower) if low > -np.inf]
    return rows + [number(high) - parameter(k) for k, high in enumerate(upper) if high < np.inf]


def _whitened(matrix: Array, constants: Array, centre: Array, factor: Array) -> tuple[Array, Array]:
    """Return some rows in the coordinates z of `centre + factor @ z`, scaled to unit length."""
    whitened = matrix @ factor
    lengths = np.linalg.norm(whitened, axis=1)
    return whitened / lengths[:, None], (matrix @ centre + constants) / lengths


def interior(matrix: Array, constants: Array, centre: Array, factor: Array) -> Array:
    """Return a point well inside some rows, and near a centre in the metric of a covariance factor."""
    whitened, slacks = _whitened(matrix, constants, centre, factor)
    # Far outside, the mass crowds the boundary, so the margin must be small too.
    for margin in 0.5 / max(1.0, -slacks.min(initial=0.0)) ** 0.5 * 0.3 ** np.arange(30):
        step = least_distance(whitened, margin - slacks)
        if np.isfinite(step).all() and (whitened @ step + slacks > margin / 2).all():
            return np.asarray(centre + factor @ step)
    raise impossible()


def sweep_moves(matrix: Array, constants: Array, centre: Array, factor: Array) -> Moves:
    """Return directions along which a truncated normal mixes well, with the constraints on them.

    The normal's axes serve where the constraints are slack. Where they bind, it must move along the
    edges of their cone, each of which changes one slack and no other.
    """
    whitened, slacks = _whitened(matrix, constants, centre, factor)
    at_mode = whitened @ least_distance(whitened, -slacks) + slacks
    # Pivoting takes long rows first, so weighting them prefers the constraints that bind.
    discounts = 1 + 100 * np.abs(at_mode)
    _, triangle, order = qr(whitened.T / discounts, pivoting=True)
    pivots = np.abs(np.diagonal(triangle)) * discounts[order[: min(triangle.shape)]]
    chosen = whitened[order[: len(pivots)][pivots > 1e-8]]
    along = np.linalg.svd(chosen)[2][len(chosen) :] if len(chosen) else np.empty((0, len(centre)))
    moves = np.vstack([np.eye(len(centre)), np.linalg.pinv(chosen).T, along])
    directions = np.ascontiguousarray(moves @ factor.T)
    effects = directions @ matrix.T  # What a unit step along each direction adds to each slack.
    effects[np.abs(effects) < _ROUNDING * (np.abs(directions) @ np.abs(matrix.T))] = 0.0
    return directions, effects, matrix, constants


def tied(values: Array, hypothesis: Hypothesis) -> Array:
    """Make draws that meet the equalities up to rounding meet them to the last digit."""
    ties = Polytope.of(values.shape[-1], hypothesis.equalities, [])
    return ties.lifted(values[..., ties.free])


def homogeneous(row: Expression, cells: Sequence[int]) -> Expression:
    """Write a row on shares as one on the gamma variables: a constant is a share of their total."""
    return combine([(Expression(row.terms), 1.0), *((parameter(k), row.constant) for k in cells)])


def within_bounds(
    size: int, rates: int, ties: Sequence[Expression], rows: Sequence[Expression]
) -> Polytope | None:
    """Return the polytope of some rates and then gamma variables; None unless ties merge or fix."""
    polytope = Polytope.of(size, ties, [*rows, *box_rows([0.0] * size, [1.0] * rates)])
    return polytope if polytope.only_merges and not polytope.origin[rates:].any() else None
