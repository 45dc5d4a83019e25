"""Where to start the search for the modes within an event, and when to stop: step 2 of `integrator.py`.

Each piece of the event is searched from

1. the modes of the whole density, the typical points that lie nearest to the piece, and far points;
2. the best points along each axis, since a heavy tail meets a rare event by one parameter alone;
3. more points, twice over, while a high mode has been reached from only one start;
4. the symmetric images of the modes that were found.
"""

import math
from collections.abc import Sequence

import numpy as np

from bih_pymc.hypotheses import Array
from bih_pymc.probability.density import UnsuitedError
from bih_pymc.probability.sampling.constraints import Constraints
from bih_pymc.probability.sampling.mode_search import ModeSearch
from bih_pymc.probability.sampling.modes import (
    Mode,
    find_modes,
    may_have_more_modes,
    projected,
    single_modes,
)

_NEAREST = 16
"""The typical points that start a search where a constraint may have several branches.

That is enough for each of a few branches to be reached twice, as `may_have_more_modes` asks.
"""


def event_modes(search: ModeSearch, constraints: Constraints) -> list[Mode]:
    """Return the modes of all pieces of an event, of which each piece must have one at least."""
    if constraints.is_unimodal:
        modes = single_modes(search.density, constraints)
    else:
        modes = _searched_widely(search, constraints)
    if len({mode.piece for mode in modes}) < len(constraints.pieces):
        raise UnsuitedError("No point was found in some part of the hypothesis.")
    return _with_images(search, constraints, modes)


def _searched_widely(search: ModeSearch, constraints: Constraints) -> list[Mode]:
    """Take the first three steps. The more a start costs, the fewer there are."""
    density, typical, far = search.density, search.density.typical_points, search.far_starts
    slacks = constraints.slacks(np.vstack([typical, far]))
    if (slacks[:, : constraints.n_equalities] == 0).any():
        raise UnsuitedError("An equality holds with positive probability, so it has no density.")
    # For each piece, the typical points from the nearest on.
    by_distance = np.argsort(constraints.squared_violations(slacks[: len(typical)]))
    # Up to eight pieces each get all far points, and more share them out. Images count for two.
    stride = math.ceil(len(by_distance) * (2 if search.structure.images else 1) / 8)

    def extended(modes: list[Mode], own: Sequence[Array], nearest: slice, far: Array) -> list[Mode]:
        """Search each piece from its `own` starts, its nearest typical points, and its share of far ones."""
        starts = [
            np.vstack([own[k], typical[order[nearest]], far[k % stride :: stride]])
            for k, order in enumerate(by_distance)
        ]
        if density.integrates_effects:
            starts = [projected(density, constraints, *piece) for piece in enumerate(starts)]
        return find_modes(density, constraints, starts, known=modes)

    n_nearest = 0 if density.integrates_effects else 2
    if _may_branch(constraints, typical):
        far = np.vstack([far, search.far_points()])
        n_nearest = _NEAREST // (4 if density.integrates_effects else min(stride, 4))
    # The weightiest 48 modes are two under all labellings of four classes.
    weightiest = np.argsort(-search.proposal.mode_shares)[:48]
    free_modes = np.array([search.proposal.modes[k].point for k in weightiest])
    on_axes = no_starts = [typical[:0]] * len(by_distance)
    if may_have_heavy_tails := not (density.integrates_effects or search.is_log_concave):
        on_axes = _axis_starts(search, constraints, free_modes[0])
    modes = extended([], [np.vstack([free_modes, mine]) for mine in on_axes], slice(n_nearest), far)
    for multiple in (2, 4):
        if may_have_more_modes(modes) or (may_have_heavy_tails and _rests_on_one_start(modes)):
            next_nearest = slice(n_nearest * multiple // 2, n_nearest * multiple)
            modes = extended(modes, no_starts, next_nearest, search.far_points(multiple))
    return modes


def _rests_on_one_start(modes: Sequence[Mode]) -> bool:
    """Return whether the highest mode, which comes first, was reached only once beside lower ones."""
    return any(mode.piece == modes[0].piece for mode in modes[1:]) and modes[0].n_starts == 1


def _axis_starts(search: ModeSearch, constraints: Constraints, origin: Array) -> list[Array]:
    """Return for each piece the best points on the axes through an `origin`, the density's main mode.

    A point is a candidate if it has at least halved the origin's distance from the piece, and if both
    of its neighbours on the axis are further from the piece, or as near and lower. The six highest
    are kept. At most 60 axes are scanned, each at 70 distances from 1 to 1,000 SDs on either side.
    """
    density, reaches = search.density, np.geomspace(1, 1000, 70)
    if not len(moving := constraints.constrained[:60]):
        return [np.empty((0, len(origin)))] * len(constraints.pieces)
    axes = np.diag(np.linalg.norm(density.chol, axis=1))[moving]
    points = origin + np.concatenate([-reaches[::-1], [0], reaches])[:, None, None] * axes
    flat = points.reshape(-1, len(origin))
    logs, starts = density.log_density(flat).reshape(points.shape[:2]), []
    for squares in constraints.squared_violations(
        constraints.slacks(flat).reshape(*logs.shape, -1)
    ):
        is_best = (squares[1:-1] <= squares[len(reaches)] / 4) & np.isfinite(logs[1:-1])
        for side in (slice(None, -2), slice(2, None)):
            is_higher = (squares[1:-1] == squares[side]) & (logs[1:-1] > logs[side])
            is_best &= (squares[1:-1] < squares[side]) | is_higher
        starts.append(points[1:-1][is_best][np.argsort(-logs[1:-1][is_best])[:6]])
    return starts


def _with_images(search: ModeSearch, constraints: Constraints, modes: list[Mode]) -> list[Mode]:
    """Add the symmetric images of the high modes, in those pieces that they lie in."""
    if (images := search.structure.images) is None:
        return modes
    high = [mode for mode in modes if mode.log_density > modes[0].log_density - 8]  # 1 in 3,000.
    # An image is no less well found than its mode, which is all that a second arrival says.
    points = np.vstack([images(x.point).repeat(min(x.n_starts, 2), axis=0) for x in high])
    if not len(points):
        return modes
    is_inside = constraints.squared_violations(constraints.slacks(points)) < 0.1**2  # In SDs.
    if not is_inside.any():
        return modes
    return find_modes(search.density, constraints, [points[x] for x in is_inside], known=modes)


def _may_branch(constraints: Constraints, typical: Array) -> bool:
    """Return whether a slack rises in different directions, at typical points or ten times as far out."""
    some, centre = typical[:: len(typical) // _NEAREST], np.median(typical, axis=0)
    jacobians = constraints.jacobian(np.vstack([some, centre + 10 * (some - centre)]))
    directions = jacobians / np.linalg.norm(jacobians, axis=2, keepdims=True)
    return not np.allclose(directions, directions[0], 0, 1e-3)
