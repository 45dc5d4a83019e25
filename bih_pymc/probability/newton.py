"""Damped Newton ascent to the modes of smooth, unconstrained log densities, many searches at once.

Each search repeats three steps (Nocedal & Wright, 2006, ch. 3):

1. The caller solves for the Newton step, with whatever dense or sparse Hessian it has.
2. A step shorter than the tolerance is taken whole, and ends the search.
3. A longer step is scaled by a line search. If no multiple of it gains, the search ends too.

For modes under constraints, see `sampling/modes.py`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bih_pymc.hypotheses import Array
from bih_pymc.progress import tracked

type Indices = NDArray[np.intp]

_MULTIPLES = [np.array(group) for group in ([1.0], [2, 0.5, 0.2], np.geomspace(0.05, 1e-9, 12))]
"""The multiples of a step that the line search tries, a group at a time, until one gains.

Near a mode the whole step does, so that most steps cost one evaluation.
"""


class NewtonSteps(NamedTuple):
    """The steps of n searches in d dimensions."""

    steps: Array
    """The precision's inverse times the gradient, of shape (n, d)."""
    lengths: Array
    """The length of each step in SDs (the Newton decrement), of shape (n,)."""
    is_reliable: NDArray[np.bool_] | bool = True
    """False keeps a search going, because its Hessian is to be measured again."""


def newton_ascent(
    starts: Array,
    newton_steps: Callable[[Indices, Array], NewtonSteps],
    log_density: Callable[[Indices, Array], Array] | None,
    tolerance: float,
    most_steps: int = 100,
) -> Array:
    """Return where the searches from `starts`, of shape (n, d), end. `tolerance` is in SDs.

    Each search may have a density of its own, so both functions take the indices of some searches
    and a point for each index. Without `log_density` there is no line search, and `newton_steps`
    must damp its own steps. `most_steps` stops a search that has no mode to find.
    """
    points, active = starts.copy(), np.arange(len(starts))
    for _ in tracked(range(most_steps), "Finding the mode"):
        steps, lengths, is_reliable = newton_steps(active, points[active])
        is_moving = lengths >= tolerance
        if log_density and is_moving.any():
            far = active[is_moving]
            steps[is_moving] = _line_search(log_density, far, points[far], steps[is_moving])
            is_moving &= steps.any(axis=1)
        points[active] += steps
        active = active[is_moving | np.logical_not(is_reliable)]
        if not len(active):
            break
    return points


def _line_search(
    log_density: Callable[[Indices, Array], Array], searches: Indices, points: Array, steps: Array
) -> Array:
    """Return the best multiple of each step, which is zero if none raises the log density."""
    before, best, left = log_density(searches, points), np.zeros_like(steps), np.arange(len(steps))
    for multiples in _MULTIPLES:
        tried = multiples[:, None] * steps[left, None]
        ends = np.concatenate(points[left, None] + tried)
        after = log_density(searches[left].repeat(len(multiples)), ends).reshape(len(left), -1)
        gains = after.max(axis=1) > before[left]
        best[left[gains]] = tried[gains, after[gains].argmax(axis=1)]
        if not len(left := left[~gains]):
            break
    return best
