"""Where to start the search for the modes within an event, and when to stop it."""

import math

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


def constrained_modes(survey: Survey, constraints: Constraints) -> list[Mode]:
    """Return the modes of each piece. A constraint that is not linear may have many branches."""
    integrand, draws = survey.integrand, survey.integrand.draws
    slacks = constraints.slacks(np.vstack([draws, survey.scattered]))
    if (slacks[:, : constraints.ties] == 0).any():
        raise UnsuitedError  # An equality holds with positive probability, and has no density.
    orders, ties = [], constraints.ties
    for columns in constraints.pieces:
        misses = np.hstack([slacks[:, :ties], slacks[:, columns[ties:]].clip(max=0)])
        orders.append(np.argsort((misses[: len(draws)] ** 2).sum(axis=1)))

    spacing = math.ceil(len(orders) / _FULL_PIECES)

    def climbed(shared: Array, far: Array, nearest: slice) -> list[Mode]:
        starts = [np.vstack([shared, draws[order[nearest]], far[::spacing]]) for order in orders]
        if survey.is_nested:
            starts = [projected(integrand, constraints, *piece) for piece in enumerate(starts)]
        return find_modes(integrand, constraints, starts)

    far, count = survey.scattered, 0 if survey.is_nested else 2
    if _may_branch(constraints, draws):
        far = np.vstack([far, survey.far_points()])
        count = _NEAREST // (4 if survey.is_nested else min(spacing, 4))
    modes = climbed(survey.peaks[:_MOST_PEAKS], far, slice(count))
    for multiple in (2, 4):
        if may_be_more(modes):
            nearest = slice(count * multiple // 2, count * multiple)
            more = climbed(draws[:0], survey.far_points(multiple), nearest)
            modes = distinct(integrand, modes + more)
    if len({mode.piece for mode in modes}) < len(orders):
        raise UnsuitedError
    return modes


def _may_branch(constraints: Constraints, draws: Array) -> bool:
    """Return whether a slack rises in different directions, near the draws or ten times as far out."""
    some, centre = draws[:: len(draws) // _NEAREST], np.median(draws, axis=0)
    jacobians = constraints.jacobian(np.vstack([some, centre + 10 * (some - centre)]))
    directions = jacobians / np.linalg.norm(jacobians, axis=2, keepdims=True)
    return not np.allclose(directions, directions[0], 0, 1e-3)
