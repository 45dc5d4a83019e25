"""The modes of a density under constraints, from many starting points at once.

Each start runs sequential quadratic programming with a self-scaling, damped BFGS update (Nocedal &
Wright, 2006, ch. 18). They advance together, because a batch costs little more than one point.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy
from numpy.typing import NDArray

from bih_pymc.hypotheses import Array
from bih_pymc.probability.sampling.constraints import Constraints
from bih_pymc.probability.sampling.integrand import Integrand
from bih_pymc.progress import tracked

_MOST_STEPS = 80
_LENGTHS = [np.array(group) for group in ([1, 3, 0.4], [0.1, 0.02], [3e-3, 3e-4, 3e-5, 1e-6])]
"""Multiples of a step. A group is tried if none of those before it gains."""
_HIGH = 4.0
"""A mode is high if its log density is within this of the highest."""
_ON_THE_WAY = np.append(np.geomspace(1e-3, 0.3, 7), [0.5, 0.7, 0.9])
"""Fractions of the way to a higher mode, dense at first, where a spike would fall off."""
_SHALLOW = 0.03
_LONGEST = 10.0
_LEAST_GAIN = 3e-3
_FEASIBLE = 1e-3
"""In SDs."""


@dataclass(eq=False)
class Search:
    """One start on its way to a mode of one piece. Vectors but `point` are in whitened coordinates."""

    piece: int
    columns: NDArray[np.intp]
    """The slacks that must be positive, after those that must be zero."""
    ties: int
    point: Array
    slacks: Array
    jacobian: Array
    log_density: float = 0.0
    is_done: bool = False
    arrivals: int = 1
    """How many starts have come this way."""

    def __post_init__(self) -> None:
        """Start with a flat density, under which a step leads to the nearest point of the piece."""
        self.gradient, self.precision = np.zeros(len(self.point)), np.eye(len(self.point))
        self.multipliers = np.zeros(len(self.columns))

    def misses(self, slacks: Array) -> Array:
        """Return by how much each constraint is missed."""
        is_tie = np.arange(len(self.columns)) < self.ties
        return np.where(is_tie, abs(slacks), np.maximum(-slacks, 0))

    @property
    def is_feasible(self) -> bool:
        """Whether the point is next to the piece, if not in it."""
        lengths = np.linalg.norm(self.jacobian, axis=1)
        return bool((self.misses(self.slacks) <= _FEASIBLE * lengths).all())

    def shares_boundaries_with(self, other: "Search", gap: Array) -> bool:
        """Return whether the constraints are all but linear in between, as they are not between roots."""
        lengths = np.linalg.norm([self.jacobian, other.jacobian], axis=2)
        allowed = 0.3 * lengths[0] * (np.linalg.norm(gap) + _FEASIBLE)
        misses = [self.slacks - other.slacks - search.jacobian @ gap for search in (self, other)]
        is_parallel = (self.jacobian * other.jacobian).sum(axis=1) >= 0.95 * lengths.prod(axis=0)
        return bool((np.abs(misses) <= allowed).all() and is_parallel.all())

    def step(self) -> Array | None:
        """Solve the quadratic programme as one of least distance (Lawson & Hanson, 1974, ch. 23).

        Returns None if the linearised constraints cannot hold.
        """
        whitener = np.linalg.inv(np.linalg.cholesky(self.precision))
        z, rows = whitener @ self.gradient, self.jacobian @ whitener.T
        lengths = np.maximum(np.linalg.norm(rows, axis=1), 1e-150)
        lacking = (-(self.slacks + rows @ z) / lengths).clip(-1e12, 1e12)
        self.multipliers = np.zeros(len(rows))
        if (size := self.misses(-lacking).max(initial=0.0)) > 0:
            dual = np.column_stack([rows / lengths[:, None], lacking / size])
            dual = np.vstack([dual, -dual[: self.ties]])
            weights, distance = scipy.optimize.nnls(
                dual.T, np.eye(len(z) + 1)[-1], maxiter=30 * len(dual)
            )
            if distance < 1e-6:
                return None
            weights[: self.ties] -= weights[len(rows) :]
            self.multipliers = weights[: len(rows)] * size / distance**2 / lengths
            z = z + self.multipliers @ rows
        return z @ whitener

    def merit(self, log_density: Array, slacks: Array) -> Array:
        """Return the log density less a penalty that outweighs what a miss can gain."""
        lengths = np.maximum(np.linalg.norm(self.jacobian, axis=1), 1e-150)
        penalties = 2 * abs(self.multipliers) + 1 / lengths
        return np.nan_to_num(log_density - self.misses(slacks) @ penalties, nan=-np.inf)

    def learn(self, step: Array, gradient: Array, jacobian: Array, is_first: bool) -> None:
        """Update the curvature of the Lagrangian from the slopes at the end of a step."""
        change = self.gradient - gradient + self.multipliers @ (self.jacobian - jacobian)
        ratio = float(step @ change / (step @ self.precision @ step))
        if not np.isfinite(ratio):
            return
        scaled = self.precision * (max(ratio, 1) if is_first else np.clip(ratio, 0.2, 1))
        expected = scaled @ step
        if (ratio := float(step @ change / (step @ expected))) < 0.2:
            change = expected + 0.8 / (1 - ratio) * (change - expected)
        scaled += np.outer(change, change) / (step @ change)
        scaled -= np.outer(expected, expected) / (step @ expected)
        self.precision = scaled + 1e-12 * np.trace(scaled) * np.eye(len(step))


def find_modes(
    integrand: Integrand, constraints: Constraints, starts: Sequence[Array]
) -> list[Search]:
    """Climb from each piece's starts, and return the distinct points that were reached."""
    return distinct(
        integrand, _climbed(integrand, constraints, _begun(integrand, constraints, starts))
    )


def _climbed(
    integrand: Integrand, constraints: Constraints, searches: list[Search]
) -> list[Search]:
    for _ in tracked(range(_MOST_STEPS), "Finding the modes"):
        steps = {search: search.step() for search in searches if not search.is_done}
        if not steps:
            break
        possible = {search: step for search, step in steps.items() if step is not None}
        moves = _line_search(integrand, constraints, possible)
        for search in steps.keys() - moves.keys():
            search.is_done = True
        searches = _merged(searches, integrand.chol)
        moves = {search: moves[search] for search in searches if search in moves}
        if moves:
            points = np.array([search.point for search in moves])
            slopes = integrand.gradient(points), constraints.jacobian(points)
            for (search, step), gradient, whole in zip(moves.items(), *slopes, strict=True):
                search.learn(step, gradient, whole[search.columns], is_first=False)
                search.gradient, search.jacobian = gradient, whole[search.columns]
        searches = list(filter(_is_finite, searches))
    return [search for search in searches if search.is_feasible]


def newton_modes(integrand: Integrand, constraints: Constraints, peak: Array) -> list[Search]:
    """Climb to the one mode of each piece, from the `peak` at which the integrand is whitened.

    The curvature is known there, so the first step nearly arrives, and a few updates do the rest.
    """
    slacks, jacobian = constraints.slacks(peak[None])[0], constraints.jacobian(peak[None])[0]
    searches = [
        Search(piece, columns, constraints.ties, peak, slacks[columns], jacobian[columns])
        for piece, columns in enumerate(constraints.pieces)
    ]
    height = float(integrand.log_density(peak[None])[0])
    for search in searches:
        search.log_density, search.is_done = height, search.is_feasible
    return _climbed(integrand, constraints, searches)


def distinct(integrand: Integrand, modes: list[Search]) -> list[Search]:
    """Drop each mode from which a higher one of its piece is reached without a descent (Ursem, 1999)."""
    kept: list[Search] = []
    for mode in sorted(_merged(modes, integrand.chol), key=lambda mode: -mode.log_density):
        gaps = {
            other: np.linalg.solve(integrand.chol, mode.point - other.point)
            for other in kept
            if other.piece == mode.piece
        }
        near = sorted(gaps, key=lambda other: float(np.linalg.norm(gaps[other])))[:2]
        if near := [other for other in near if mode.shares_boundaries_with(other, gaps[other])]:
            ways = [mode.point + np.outer(_ON_THE_WAY, other.point - mode.point) for other in near]
            lowest = integrand.log_density(np.concatenate(ways)).reshape(len(near), -1).min(axis=1)
            if lowest.max() > mode.log_density - _SHALLOW:
                near[int(lowest.argmax())].arrivals += mode.arrivals
                continue
        kept.append(mode)
    return kept


def projected(integrand: Integrand, constraints: Constraints, piece: int, starts: Array) -> Array:
    """Move starts to the nearest points of a piece, which takes no costly density until the end."""
    columns, points = constraints.pieces[piece], starts.copy()
    begin = partial(Search, piece, columns, constraints.ties)
    for _ in range(_MOST_STEPS // 2):
        slacks, jacobians = constraints.slacks(points), constraints.jacobian(points)
        searches = map(begin, points, slacks[:, columns], jacobians[:, columns])
        steps = {k: s.step() for k, s in enumerate(searches) if _is_finite(s) and not s.is_feasible}
        if not (moves := {k: step for k, step in steps.items() if step is not None}):
            break
        for k, step in moves.items():
            # A linear step up an exponential overshoots by far.
            points[k] += integrand.chol @ step * min(1, _LONGEST / np.linalg.norm(step))
    return np.where(np.isfinite(integrand.log_density(points))[:, None], points, starts)


def _is_finite(search: Search) -> bool:
    parts = search.log_density, search.gradient, search.slacks, search.jacobian, search.precision
    return all((np.abs(part) < 1e100).all() for part in parts)


def _begun(integrand: Integrand, constraints: Constraints, starts: Sequence[Array]) -> list[Search]:
    """Measure the curvature at each start, so that no first step jumps out of a narrow mode."""
    pieces = np.repeat(np.arange(len(starts)), [len(points) for points in starts])
    points, which = np.unique(np.concatenate(starts), axis=0, return_inverse=True)
    heights, gradients = integrand.log_density(points), integrand.gradient(points)
    slacks, jacobians = constraints.slacks(points), constraints.jacobian(points)
    directions = np.nan_to_num(gradients / np.linalg.norm(gradients, axis=1)[:, None])
    probes = directions * integrand.resolution
    further = integrand.gradient(points + probes @ integrand.chol.T)
    searches = []
    for piece, k in zip(pieces.tolist(), which, strict=True):
        columns, ties = constraints.pieces[piece], constraints.ties
        search = Search(piece, columns, ties, points[k], slacks[k, columns], jacobians[k, columns])
        search.log_density, search.gradient = heights[k], gradients[k]
        search.learn(probes[k], further[k], search.jacobian, is_first=True)
        searches.append(search)
    return list(filter(_is_finite, searches))


def _line_search(
    integrand: Integrand, constraints: Constraints, steps: dict[Search, Array]
) -> dict[Search, Array]:
    """Move each search by the best multiple of its step. Return the moves of those that gained."""
    moves: dict[Search, Array] = {}
    for lengths in _LENGTHS:
        if not (waiting := [search for search in steps if search not in moves]):
            break
        points = np.array([s.point + np.outer(lengths, integrand.chol @ steps[s]) for s in waiting])
        flat = np.concatenate(points)
        heights = integrand.log_density(flat).reshape(len(waiting), -1)
        slacks = constraints.slacks(flat).reshape(*heights.shape, -1)
        for search, tried, height, whole in zip(waiting, points, heights, slacks, strict=True):
            slack = whole[:, search.columns]
            before = search.merit(np.array(search.log_density), search.slacks)
            gains = search.merit(height, slack) - before
            if gains[best := gains.argmax()] > 0:
                moves[search] = lengths[best] * steps[search]
                search.point, search.slacks = tried[best], slack[best]
                search.log_density = height[best]
                # A step that had to be lengthened says that the curvature is still too large.
                has_stalled = gains[best] < _LEAST_GAIN and lengths[best] <= 1
                search.is_done = has_stalled and search.is_feasible
    return moves


def _merged(searches: list[Search], chol: Array) -> list[Search]:
    """Drop each search that has come within an SD of one that is further along."""
    if not searches:
        return []
    kept: dict[int, list[tuple[Search, Array]]] = {}
    searches = sorted(searches, key=lambda s: (not s.is_feasible, not s.is_done, -s.log_density))
    whitened = np.linalg.solve(chol, np.array([search.point for search in searches]).T).T
    for search, z in zip(searches, whitened, strict=True):
        others = kept.setdefault(search.piece, [])
        near = (
            other
            for other, at in others
            if abs(search.log_density - other.log_density) < 1
            and (z - at) @ (search.precision + other.precision) @ (z - at) < 1
            and search.shares_boundaries_with(other, z - at)
        )
        if leader := next(near, None):
            leader.arrivals += search.arrivals
        else:
            others.append((search, z))
    return [search for piece in kept.values() for search, _ in piece]


def may_be_more(modes: Sequence[Search]) -> bool:
    """Return whether one of several high modes was reached only once, a sign of more (Good, 1953)."""
    lowest = max((mode.log_density for mode in modes), default=0) - _HIGH
    high = [mode for mode in modes if mode.log_density > lowest]
    counts = Counter(mode.piece for mode in high)
    return any(mode.arrivals == 1 and counts[mode.piece] > 1 for mode in high)
