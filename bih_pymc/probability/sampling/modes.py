"""The distinct modes of a density under constraints, from many starts at once.

1. `BatchedSQP` (in `sqp.py`) advances all starts by sequential quadratic programming.
2. After each step, a search that has come within an SD of a better one is merged into it.
3. At the end, a mode is dropped if its density is rounding noise, or if a higher one can be reached
   from it without a descent.

Each mode counts the starts that arrived at it, which tells whether more modes are likely.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, groupby

import numpy as np

from bih_pymc.hypotheses import Array
from bih_pymc.probability.density import Density
from bih_pymc.probability.newton import Indices
from bih_pymc.probability.sampling.constraints import Constraints
from bih_pymc.probability.sampling.sqp import FEASIBLE, BatchedSQP, Mask
from bih_pymc.progress import tracked

_MOST_STEPS = 80
"""It ends a search along a ridge. An unfinished search still gives a usable centre for a proposal."""
_JITTER, _JITTERS = 1e-12, 6
"""The relative size and the number of the changes that test for noise. They alter the last four digits."""
_ON_THE_WAY = np.append(np.geomspace(1e-3, 0.3, 7), [0.5, 0.7, 0.9])
"""Fractions of the way to a higher mode, dense at first, where a spike would fall off."""


@dataclass(eq=False)
class Mode:
    """Where a search within one piece ended. Derivatives are by the whitened coordinates."""

    piece: int
    point: Array
    log_density: float
    gradient: Array
    """Of shape (d,). It is not zero where a constraint holds the mode back."""
    precision: Array
    """The search's estimate of minus the Hessian, of shape (d, d)."""
    slacks: Array
    """Those of the piece's s constraints, with the equalities first."""
    jacobian: Array
    """The slacks' derivatives, of shape (s, d)."""
    n_starts: int
    """How many starts have ended here."""


def find_modes(
    density: Density, constraints: Constraints, starts: Sequence[Array], known: Sequence[Mode] = ()
) -> list[Mode]:
    """Optimise from the starts (n, d) of each piece; return the distinct modes, highest first.

    The result includes some `known` modes, which gain the arrivals of starts that lead to them.
    """
    pieces = np.repeat(np.arange(len(starts)), [len(points) for points in starts])
    points, which = np.unique(np.concatenate(starts), axis=0, return_inverse=True)
    searches = BatchedSQP(density, constraints, pieces, points, which)
    searches.measure_curvature(points, which)
    found, kept = [*known, *_without_noise(density, _optimised(searches))], list[Mode]()
    found.sort(key=lambda mode: (mode.piece, -mode.log_density))
    for _, group in groupby(found, key=lambda mode: mode.piece):
        kept += _separate_hills(density, _without_duplicates(list(group), density.chol))
    return sorted(kept, key=lambda mode: -mode.log_density)


def single_modes(density: Density, constraints: Constraints) -> list[Mode]:
    """Return the one mode of each piece, starting from the `mode` at which the density is whitened.

    The gradient and the curvature are known there, so the first step nearly arrives.
    """
    pieces, start = np.arange(len(constraints.pieces)), density.mode[None]
    searches = BatchedSQP(density, constraints, pieces, start, 0 * pieces)
    searches.log_densities[:] = density.log_density(start)
    searches.is_done = searches.are_feasible(pieces)
    return _optimised(searches)


def projected(density: Density, constraints: Constraints, piece: int, starts: Array) -> Array:
    """Move starts to the nearest points of a piece, without evaluating a costly density on the way."""
    points, rows = starts.copy(), np.arange(len(starts))
    for _ in range(_MOST_STEPS // 2):
        searches = BatchedSQP(density, constraints, np.full(len(rows), piece), points, rows)
        outside = rows[searches.are_finite(rows) & ~searches.are_feasible(rows)]
        steps = searches.steps(outside)
        if not (is_possible := np.isfinite(steps).all(axis=1)).any():
            break
        # A linear step up an exponential overshoots by far, so none is longer than 10 SDs.
        steps *= np.minimum(1, 10 / np.linalg.norm(steps, axis=1, keepdims=True))
        points[outside[is_possible]] += steps[is_possible] @ density.chol.T
    return np.where(np.isfinite(density.log_density(points))[:, None], points, starts)


def may_have_more_modes(modes: Sequence[Mode]) -> bool:
    """Return whether one of a piece's several high modes was reached from only one start.

    Modes that were seen once are the Good-Turing sign of modes not yet seen (Good, 1953). A mode is
    high if its density is within e**4, or about 50 times, of the highest.
    """
    lowest = max((mode.log_density for mode in modes), default=0) - 4
    high = [mode for mode in modes if mode.log_density > lowest]
    counts = Counter(mode.piece for mode in high)
    return any(mode.n_starts == 1 and counts[mode.piece] > 1 for mode in high)


def _optimised(searches: BatchedSQP) -> list[Mode]:
    """Step and merge until all searches are done, and return those that satisfy their constraints."""
    alive, n_starts = np.arange(len(searches.points)), np.ones(len(searches.points), dtype=np.intp)
    alive = alive[searches.are_finite(alive)]
    for _ in tracked(range(_MOST_STEPS), "Finding the modes"):
        if not len(active := alive[~searches.is_done[alive]]):
            break
        moves = searches.move(active)
        alive = _merged(searches, alive, active, n_starts)
        if len(moved := alive[np.isfinite(moves[alive, 0])]):
            searches.update_derivatives(moved, moves[moved])
        alive = alive[searches.are_finite(alive)]
    return [_mode(searches, row, n_starts[row]) for row in alive[searches.are_feasible(alive)]]


def is_noise(density: Density, points: Array) -> Mask:
    """Return whether the log density at each point is rounding noise, in which a search may end.

    Far out, a difference of huge terms such as `gammaln(1e26 + n) - gammaln(1e26)` has no digits left.
    The model may know that, and otherwise it shows as a jump when the last digits of the point change.
    """
    jitters = _JITTER * np.random.default_rng(0).standard_normal((_JITTERS, points.shape[1]))
    logs = density.log_density(np.concatenate(points[:, None] * (1 + jitters))).reshape(
        len(points), -1
    )
    # A point at a hard boundary has no density on one side, which is no noise.
    jumps = logs.max(axis=1) - np.where(np.isfinite(logs), logs, np.inf).min(axis=1)
    return np.asarray((jumps > 1) | (density.rounding_error(points) > 1))


def _without_noise(density: Density, modes: list[Mode]) -> list[Mode]:
    if not modes:
        return modes
    return list(compress(modes, ~is_noise(density, np.array([mode.point for mode in modes]))))


def _mode(searches: BatchedSQP, row: int, n_starts: int) -> Mode:
    count = len(searches.constraints.pieces[piece := int(searches.pieces[row])])
    return Mode(
        piece,
        searches.points[row],
        float(searches.log_densities[row]),
        searches.gradients[row],
        searches.precisions[row].copy(),
        searches.slacks[row, :count],
        searches.jacobians[row, :count].copy(),
        int(n_starts),
    )


def _merged(searches: BatchedSQP, alive: Indices, active: Indices, n_starts: Indices) -> Indices:
    """Drop each search that duplicates one that is further along, and add its arrivals to that one."""
    ranks = -searches.log_densities[alive], ~searches.is_done[alive], ~searches.are_feasible(alive)
    alive, is_kept = alive[np.lexsort(ranks)], np.ones(len(n_starts), dtype=bool)
    pieces = searches.pieces[alive]
    for piece in np.intersect1d(np.flatnonzero(np.bincount(pieces) > 1), searches.pieces[active]):
        rows = alive[pieces == piece]
        parts = searches.points, searches.log_densities, searches.precisions
        states = (part[rows] for part in (*parts, searches.slacks, searches.jacobians))
        for duplicate, original in _duplicates(searches.density.chol, *states).items():
            n_starts[rows[original]] += n_starts[rows[duplicate]]
            is_kept[rows[duplicate]] = False
    return alive[is_kept[alive]]


def _without_duplicates(modes: list[Mode], chol: Array) -> list[Mode]:
    """Do the same for the finished modes of one piece, which come highest first."""
    states = [(x.point, x.log_density, x.precision, x.slacks, x.jacobian) for x in modes]
    duplicates = _duplicates(chol, *map(np.array, zip(*states, strict=True)))
    for duplicate, original in duplicates.items():
        modes[original].n_starts += modes[duplicate].n_starts
    return [mode for k, mode in enumerate(modes) if k not in duplicates]


def _duplicates(
    chol: Array, points: Array, logs: Array, precisions: Array, slacks: Array, jacobians: Array
) -> dict[int, int]:
    """Map each point to the first earlier one that lies within an SD, with a like log density."""
    is_level = np.tril(abs(logs[:, None] - logs) < 1, -1)
    if not is_level.any():
        return {}
    whitened = np.linalg.solve(chol, points.T).T
    differences = whitened[:, None] - whitened
    squared_distances = ((differences @ precisions) * differences).sum(axis=2)
    pairs = np.argwhere(is_level & (squared_distances + squared_distances.T < 1))
    is_shared = _share_boundaries(slacks[pairs.T], jacobians[pairs.T], differences[*pairs.T])
    originals: dict[int, int] = {}
    for later, earlier in pairs[is_shared].tolist():
        if earlier not in originals:
            originals.setdefault(later, earlier)
    return originals


def _share_boundaries(slacks: Array, jacobians: Array, differences: Array) -> Mask:
    """Return whether the constraints are all but linear between pairs of points.

    They are not between two roots of an equality, however near. `slacks` has the shape (2, pairs, s),
    `jacobians` (2, pairs, s, d), and `differences`, the whitened differences, (pairs, d).
    """
    lengths = np.linalg.norm(jacobians, axis=-1)
    allowed = 0.3 * lengths[0] * (np.linalg.norm(differences, axis=-1, keepdims=True) + FEASIBLE)
    errors = slacks[0] - slacks[1] - (jacobians @ differences[..., None])[..., 0]
    is_parallel = jacobians.prod(axis=0).sum(axis=-1) >= 0.95 * lengths.prod(axis=0)
    return np.asarray(((abs(errors) <= allowed).all(axis=0) & is_parallel).all(axis=-1))


def _separate_hills(density: Density, modes: list[Mode]) -> list[Mode]:
    """Drop each mode from which one of the two nearest higher ones is reached without a descent.

    This is the hill-valley test (Ursem, 1999). A dip of 3% counts as none.
    """

    def is_on_branch(mode: Mode, other: Mode, difference: Array) -> bool:
        slacks, jacobians = np.array([mode.slacks, other.slacks]), [mode.jacobian, other.jacobian]
        return bool(_share_boundaries(slacks, np.array(jacobians), difference))

    kept: list[Mode] = []
    for mode in modes:
        differences = {
            other: np.linalg.solve(density.chol, mode.point - other.point) for other in kept
        }
        near = sorted(differences, key=lambda other: float(np.linalg.norm(differences[other])))[:2]
        if near := [other for other in near if is_on_branch(mode, other, differences[other])]:
            ways = [mode.point + np.outer(_ON_THE_WAY, other.point - mode.point) for other in near]
            lowest = density.log_density(np.concatenate(ways)).reshape(len(near), -1).min(axis=1)
            if lowest.max() > mode.log_density - 0.03:
                near[int(lowest.argmax())].n_starts += mode.n_starts
                continue
        kept.append(mode)
    return kept
