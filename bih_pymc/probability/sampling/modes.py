"""The modes of a density under constraints, from many starting points at once."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from bih_pymc.hypotheses import Array
from bih_pymc.probability.sampling.constraints import Constraints
from bih_pymc.probability.sampling.integrand import Integrand
from bih_pymc.probability.sampling.searches import FEASIBLE, Marks, Rows, Searches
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


@dataclass(eq=False)
class Mode:
    """Where a search within one piece ended. Vectors but `point` are in whitened coordinates."""

    piece: int
    columns: NDArray[np.intp]
    """The slacks that must be positive, after those that must be zero."""
    ties: int
    point: Array
    slacks: Array
    jacobian: Array
    log_density: float
    gradient: Array
    precision: Array
    arrivals: int
    """How many starts have come this way."""


def find_modes(
    integrand: Integrand, constraints: Constraints, starts: Sequence[Array]
) -> list[Mode]:
    """Climb from each piece's starts, and return the distinct points that were reached."""
    searches = _begun(integrand, constraints, starts)
    is_done = np.zeros(len(searches.points), dtype=bool)
    return distinct(integrand, _climbed(integrand, constraints, searches, is_done))


def newton_modes(integrand: Integrand, constraints: Constraints, peak: Array) -> list[Mode]:
    """Climb to the one mode of each piece, from the `peak` at which the integrand is whitened.

    The curvature is known there, so the first step nearly arrives, and a few updates do the rest.
    """
    pieces = np.arange(len(constraints.pieces))
    searches = _placed(constraints, pieces, peak[None], 0 * pieces)
    searches.log_densities[:] = integrand.log_density(peak[None])
    return _climbed(integrand, constraints, searches, searches.are_feasible(pieces))


def _placed(constraints: Constraints, pieces: Rows, points: Array, which: Rows) -> Searches:
    """Start a search in each of some pieces, at the one of the points that `which` names."""
    searches, rows = Searches(constraints, pieces, points[which]), np.arange(len(pieces))
    searches.slacks = searches.of_piece(rows, constraints.slacks(points)[which], 1.0)
    searches.jacobians = searches.of_piece(rows, constraints.jacobian(points)[which], 0.0)
    return searches


def _begun(integrand: Integrand, constraints: Constraints, starts: Sequence[Array]) -> Searches:
    """Measure the curvature at each start, so that no first step jumps out of a narrow mode."""
    pieces = np.repeat(np.arange(len(starts)), [len(points) for points in starts])
    points, which = np.unique(np.concatenate(starts), axis=0, return_inverse=True)
    searches = _placed(constraints, pieces, points, which)
    heights, gradients = integrand.log_density(points), integrand.gradient(points)
    searches.log_densities, searches.gradients = heights[which], gradients[which]
    directions = np.nan_to_num(gradients / np.linalg.norm(gradients, axis=1)[:, None])
    probes = directions * integrand.resolution
    further = integrand.gradient(points + probes @ integrand.chol.T)
    rows = np.arange(len(pieces))
    searches.learn(rows, probes[which], further[which], searches.jacobians, (1, np.inf))
    return searches


def _climbed(
    integrand: Integrand, constraints: Constraints, searches: Searches, is_done: Marks
) -> list[Mode]:
    arrivals, alive = np.ones(len(is_done), dtype=np.intp), np.arange(len(is_done))
    alive = alive[searches.are_finite(alive)]
    for _ in tracked(range(_MOST_STEPS), "Finding the modes"):
        if not len(active := alive[~is_done[alive]]):
            break
        moves = np.full(searches.points.shape, np.nan)
        moves[active], is_done[active] = _line_search(integrand, constraints, searches, active)
        alive = _merged(searches, alive, active, is_done, arrivals, integrand.chol)
        if len(moved := alive[np.isfinite(moves[alive, 0])]):
            gradients = integrand.gradient(points := searches.points[moved])
            jacobians = searches.of_piece(moved, constraints.jacobian(points), 0.0)
            searches.learn(moved, moves[moved], gradients, jacobians, (0.2, 1))
            searches.gradients[moved], searches.jacobians[moved] = gradients, jacobians
        alive = alive[searches.are_finite(alive)]
    return [
        _mode(constraints, searches, k, arrivals[k]) for k in alive[searches.are_feasible(alive)]
    ]


def _mode(constraints: Constraints, searches: Searches, row: int, arrivals: int) -> Mode:
    columns = constraints.pieces[piece := int(searches.pieces[row])]
    return Mode(
        piece,
        columns,
        constraints.ties,
        searches.points[row],
        searches.slacks[row, : len(columns)],
        searches.jacobians[row, : len(columns)].copy(),
        float(searches.log_densities[row]),
        searches.gradients[row],
        searches.precisions[row].copy(),
        int(arrivals),
    )


def _line_search(
    integrand: Integrand, constraints: Constraints, searches: Searches, rows: Rows
) -> tuple[Array, Marks]:
    """Move searches by the best multiples of their steps.

    Returns the moves, which are NaN where none gains, and whether each search has ended.
    """
    steps = searches.steps(rows)
    moves, is_done = np.full(steps.shape, np.nan), np.ones(len(rows), dtype=bool)
    waiting = np.flatnonzero(np.isfinite(steps).all(axis=1))
    for lengths in _LENGTHS:
        if not len(some := rows[waiting]):
            break
        tried = lengths[:, None] * steps[waiting, None]
        points = searches.points[some, None] + tried @ integrand.chol.T
        flat = points.reshape(-1, steps.shape[1])
        heights = integrand.log_density(flat).reshape(len(some), -1)
        whole = constraints.slacks(flat).reshape(*heights.shape, -1)
        slacks = searches.of_piece(some, whole.mT, 1.0).mT
        gains = searches.gains(some, heights, slacks)
        has_gained = gains.max(axis=1) > 0
        best = has_gained, gains.argmax(axis=1)[has_gained]
        some, moved, waiting = some[has_gained], waiting[has_gained], waiting[~has_gained]
        moves[moved], searches.points[some] = tried[best], points[best]
        searches.slacks[some], searches.log_densities[some] = slacks[best], heights[best]
        # A step that had to be lengthened says that the curvature is still too large.
        has_stalled = (gains[best] < _LEAST_GAIN) & (lengths[best[1]] <= 1)
        is_done[moved] = has_stalled & searches.are_feasible(some)
    return moves, is_done


def _merged(
    searches: Searches, alive: Rows, active: Rows, is_done: Marks, arrivals: Rows, chol: Array
) -> Rows:
    """Drop each search that has come within an SD of one that is further along, and count it there."""
    ranks = -searches.log_densities[alive], ~is_done[alive], ~searches.are_feasible(alive)
    alive, is_kept = alive[np.lexsort(ranks)], np.ones(len(is_done), dtype=bool)
    pieces = searches.pieces[alive]
    crowded = np.intersect1d(np.flatnonzero(np.bincount(pieces) > 1), searches.pieces[active])
    for piece in crowded:
        rows = alive[pieces == piece]
        parts = searches.points, searches.log_densities, searches.precisions
        states = (part[rows] for part in (*parts, searches.slacks, searches.jacobians))
        for follower, leader in _followers(chol, *states).items():
            arrivals[rows[leader]] += arrivals[rows[follower]]
            is_kept[rows[follower]] = False
    return alive[is_kept[alive]]


def _followers(
    chol: Array, points: Array, heights: Array, precisions: Array, slacks: Array, jacobians: Array
) -> dict[int, int]:
    """Map each point of one piece that lies within an SD of an earlier one to the first such."""
    is_level = np.tril(abs(heights[:, None] - heights) < 1, -1)
    if not is_level.any():
        return {}
    whitened = np.linalg.solve(chol, points.T).T
    gaps = whitened[:, None] - whitened
    distances = ((gaps @ precisions) * gaps).sum(axis=2)
    pairs = np.argwhere(is_level & (distances + distances.T < 1))
    leaders: dict[int, int] = {}
    if len(pairs):
        is_shared = _share_boundaries(slacks[pairs.T], jacobians[pairs.T], gaps[*pairs.T])
        for later, earlier in pairs[is_shared].tolist():
            if earlier not in leaders:
                leaders.setdefault(later, earlier)
    return leaders


def _share_boundaries(slacks: Array, jacobians: Array, gaps: Array) -> Marks:
    """Return whether the constraints are all but linear between two points, as they are not between roots.

    The first axis of `slacks` and `jacobians` holds the two points, and the next the pairs.
    """
    lengths = np.linalg.norm(jacobians, axis=-1)
    allowed = 0.3 * lengths[0] * (np.linalg.norm(gaps, axis=-1, keepdims=True) + FEASIBLE)
    misses = slacks[0] - slacks[1] - (jacobians @ gaps[..., None])[..., 0]
    is_parallel = jacobians.prod(axis=0).sum(axis=-1) >= 0.95 * lengths.prod(axis=0)
    return np.asarray(((abs(misses) <= allowed).all(axis=0) & is_parallel).all(axis=-1))


def distinct(integrand: Integrand, modes: list[Mode]) -> list[Mode]:
    """Keep one of the modes of a piece that lie within an SD, or are joined without a descent."""
    kept: list[Mode] = []
    ranked = sorted(modes, key=lambda mode: (mode.piece, -mode.log_density))
    for _, group in groupby(ranked, key=lambda mode: mode.piece):
        kept += _hills(integrand, _apart(list(group), integrand.chol))
    return sorted(kept, key=lambda mode: -mode.log_density)


def _apart(modes: list[Mode], chol: Array) -> list[Mode]:
    states = [(x.point, x.log_density, x.precision, x.slacks, x.jacobian) for x in modes]
    leaders = _followers(chol, *map(np.array, zip(*states, strict=True)))
    for follower, leader in leaders.items():
        modes[leader].arrivals += modes[follower].arrivals
    return [mode for k, mode in enumerate(modes) if k not in leaders]


def _hills(integrand: Integrand, modes: list[Mode]) -> list[Mode]:
    """Drop each mode from which a higher one is reached without a descent (Ursem, 1999)."""

    def faces(mode: Mode, other: Mode, gap: Array) -> bool:
        slacks, jacobians = np.array([mode.slacks, other.slacks]), [mode.jacobian, other.jacobian]
        return bool(_share_boundaries(slacks, np.array(jacobians), gap))

    kept: list[Mode] = []
    for mode in modes:
        gaps = {other: np.linalg.solve(integrand.chol, mode.point - other.point) for other in kept}
        near = sorted(gaps, key=lambda other: float(np.linalg.norm(gaps[other])))[:2]
        if near := [other for other in near if faces(mode, other, gaps[other])]:
            ways = [mode.point + np.outer(_ON_THE_WAY, other.point - mode.point) for other in near]
            lowest = integrand.log_density(np.concatenate(ways)).reshape(len(near), -1).min(axis=1)
            if lowest.max() > mode.log_density - _SHALLOW:
                near[int(lowest.argmax())].arrivals += mode.arrivals
                continue
        kept.append(mode)
    return kept


def projected(integrand: Integrand, constraints: Constraints, piece: int, starts: Array) -> Array:
    """Move starts to the nearest points of a piece, which takes no costly density until the end."""
    points, rows = starts.copy(), np.arange(len(starts))
    for _ in range(_MOST_STEPS // 2):
        searches = _placed(constraints, np.full(len(rows), piece), points, rows)
        outside = rows[searches.are_finite(rows) & ~searches.are_feasible(rows)]
        steps = searches.steps(outside)
        if not (is_possible := np.isfinite(steps).all(axis=1)).any():
            break
        # A linear step up an exponential overshoots by far.
        steps *= np.minimum(1, _LONGEST / np.linalg.norm(steps, axis=1, keepdims=True))
        points[outside[is_possible]] += steps[is_possible] @ integrand.chol.T
    return np.where(np.isfinite(integrand.log_density(points))[:, None], points, starts)


def may_be_more(modes: Sequence[Mode]) -> bool:
    """Return whether one of several high modes was reached only once, a sign of more (Good, 1953)."""
    lowest = max((mode.log_density for mode in modes), default=0) - _HIGH
    high = [mode for mode in modes if mode.log_density > lowest]
    counts = Counter(mode.piece for mode in high)
    return any(mode.arrivals == 1 and counts[mode.piece] > 1 for mode in high)
