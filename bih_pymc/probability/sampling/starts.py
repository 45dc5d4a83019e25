"""Where to start the search for the modes within an event, and when to stop it."""

import math
from collections.abc import Sequence

import numpy as np

from bih_pymc.hypotheses import Array
from bih_pymc.probability.sampling.constraints import Constraints
from bih_pymc.probability.sampling.integrand import UnsuitedError
from bih_pymc.probability.sampling.modes import Mode, distinct, find_modes, may_be_more, projected
from bih_pymc.probability.sampling.survey import Survey

_MOST_PEAKS = 48
_NEAREST = 16
_FULL_PIECES = 8
"""With more pieces than this, each gets a part of the starts."""
_REACHES = np.geomspace(1, 1000, 70)
"""In SDs along an axis."""
_MOST_AXES, _MOST_JUMPS = 60, 6
_WORTH_AN_IMAGE = 8.0
"""How far a mode's log density may lie below the highest."""
_WITHIN = 1e-2


def constrained_modes(survey: Survey, constraints: Constraints) -> list[Mode]:
    """Return the modes of each piece. A constraint that is not linear may have many branches."""
    integrand, draws = survey.integrand, survey.integrand.draws
    slacks = constraints.slacks(np.vstack([draws, survey.scattered]))
    if (slacks[:, : constraints.ties] == 0).any():
        raise UnsuitedError  # An equality holds with positive probability, and has no density.
    orders = [np.argsort(misses) for misses in _misses(constraints, slacks[: len(draws)])]
    # What is found in one piece counts for its images too.
    spacing = math.ceil(len(orders) * (2 if survey.images else 1) / _FULL_PIECES)

    def climbed(shared: Array, far: Array, nearest: slice, jumps: Sequence[Array]) -> list[Mode]:
        starts = [
            np.vstack([shared, draws[order[nearest]], far[k % spacing :: spacing], mine])
            for k, (order, mine) in enumerate(zip(orders, jumps, strict=True))
        ]
        if survey.is_nested:
            starts = [projected(integrand, constraints, *piece) for piece in enumerate(starts)]
        return find_modes(integrand, constraints, starts)

    far, count, none = survey.scattered, 0 if survey.is_nested else 2, [draws[:0]] * len(orders)
    if _may_branch(constraints, draws):
        far = np.vstack([far, survey.far_points()])
        count = _NEAREST // (4 if survey.is_nested else min(spacing, 4))
    has_jumps = not (survey.is_nested or survey.is_log_concave)
    jumps = _jumps(survey, constraints) if has_jumps else none
    modes = climbed(survey.peaks[:_MOST_PEAKS], far, slice(count), jumps)
    for multiple in (2, 4):
        if may_be_more(modes) or (has_jumps and _rests_on_one_start(modes)):
            nearest = slice(count * multiple // 2, count * multiple)
            more = climbed(draws[:0], survey.far_points(multiple), nearest, none)
            modes = distinct(integrand, modes + more)
    if len({mode.piece for mode in modes}) < len(orders):
        raise UnsuitedError
    return _with_images(survey, constraints, modes)


def _misses(constraints: Constraints, slacks: Array) -> Array:
    """Return the squared distance of some points from each piece, with the pieces on the first axis."""
    is_tie = np.arange(slacks.shape[-1]) < constraints.ties
    squares = np.where(is_tie, slacks, slacks.clip(max=0)) ** 2
    return np.array([squares[..., columns].sum(axis=-1) for columns in constraints.pieces])


def _rests_on_one_start(modes: Sequence[Mode]) -> bool:
    """Return whether the highest mode, which comes first, was reached only once beside lower ones."""
    rivals = (mode.piece == modes[0].piece for mode in modes[1:])
    return any(rivals) and modes[0].arrivals == 1


def _jumps(survey: Survey, constraints: Constraints) -> list[Array]:
    """Return for each piece the best points on the axes through the highest mode.

    Under heavy tails a rare event is most often met by one parameter alone that goes far, perhaps to
    a mode at an outlier. A climb from a random point seldom ends there.
    """
    integrand, peak = survey.integrand, survey.peaks[0]
    if not len(moving := constraints.moving[:_MOST_AXES]):
        return [peak[None][:0]] * len(constraints.pieces)
    axes = np.diag(np.linalg.norm(integrand.chol, axis=1))[moving]
    points = peak + np.concatenate([-_REACHES[::-1], [0], _REACHES])[:, None, None] * axes
    flat = points.reshape(-1, len(peak))
    heights = integrand.log_density(flat).reshape(points.shape[:2])
    starts = []
    for misses in _misses(constraints, constraints.slacks(flat).reshape(*heights.shape, -1)):
        inner = misses[1:-1], heights[1:-1]
        is_best = (inner[0] <= misses[len(_REACHES)] / 4) & np.isfinite(inner[1])
        for side in (slice(None, -2), slice(2, None)):
            is_higher = (inner[0] == misses[side]) & (inner[1] > heights[side])
            is_best &= (inner[0] < misses[side]) | is_higher
        starts.append(points[1:-1][is_best][np.argsort(-inner[1][is_best])[:_MOST_JUMPS]])
    return starts


def _with_images(survey: Survey, constraints: Constraints, modes: list[Mode]) -> list[Mode]:
    """Add the images of the high modes, in those pieces that they lie in."""
    if survey.images is None:
        return modes
    high = [mode for mode in modes if mode.log_density > modes[0].log_density - _WORTH_AN_IMAGE]
    # An image is no less well found than its mode, which is all that a second arrival says.
    points = np.vstack(
        [survey.images(mode.point).repeat(min(mode.arrivals, 2), axis=0) for mode in high]
    )
    if not len(points):
        return modes
    starts = [
        points[misses < _WITHIN] for misses in _misses(constraints, constraints.slacks(points))
    ]
    if not any(map(len, starts)):
        return modes
    return distinct(survey.integrand, modes + find_modes(survey.integrand, constraints, starts))


def _may_branch(constraints: Constraints, draws: Array) -> bool:
    """Return whether a slack rises in different directions, near the draws or ten times as far out."""
    some, centre = draws[:: len(draws) // _NEAREST], np.median(draws, axis=0)
    jacobians = constraints.jacobian(np.vstack([some, centre + 10 * (some - centre)]))
    directions = jacobians / np.linalg.norm(jacobians, axis=2, keepdims=True)
    return not np.allclose(directions, directions[0], 0, 1e-3)
