"""The scale on which a model's quantity is linear in its effects, as a probability is on that of its logit."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from scipy.special import logit, ndtri

from bih_pymc.hypotheses import Array, Expression
from bih_pymc.probability.newton import Indices

type Link = Callable[[Array], Array]

IDENTITY: Link = np.positive
_LINKS: tuple[Link, ...] = (IDENTITY, np.log, logit, ndtri)
"""All of them increase, so they keep the direction of an inequality."""
_PROBES = 16
_STRAIGHT = 1e-6
"""The bend, beside the change along a line, that is put down to rounding."""


@np.errstate(all="ignore")
def links_of(
    values: Callable[[Array], Array], positions: Sequence[int], draws: Array, effects: Indices
) -> dict[int, Link] | None:
    """Return the link of each value that depends on some columns of the draws; None if one has no link.

    The effects of a few draws are moved along a line, to those of another draw and as far to the other side.
    """
    probes = draws[:: max(len(draws) // _PROBES, 1)]
    steps = np.zeros_like(probes)
    steps[:, effects] = (np.roll(probes, 1, axis=0) - probes)[:, effects]
    line = np.array([values(probes + multiple * steps) for multiple in (-1, 0, 1)])
    is_left, links = ~np.isclose(line[1], line[2], 1e-11, 0).all(axis=0), dict[int, Link]()
    for link in _LINKS:
        below, at, above = link(line)
        bends, changes = np.abs(below - 2 * at + above), np.abs(above - below)
        # The median passes over draws at which a probability has been rounded to 0 or 1.
        is_linear = is_left & (
            np.nanmedian(np.nan_to_num(bends / changes, nan=1), axis=0) < _STRAIGHT
        )
        if link is IDENTITY:
            is_linear &= (bends <= _STRAIGHT * changes.max(axis=0)).all(axis=0)
        links |= {positions[k]: link for k in np.flatnonzero(is_linear).tolist()}
        is_left &= ~is_linear
    return None if is_left.any() else links


def linked_row(row: Expression, links: Mapping[int, Link], is_equality: bool) -> Expression | None:
    """Return a linear constraint on the scale of its values' links, if it is linear there.

    Under a link, that holds of a bound on one value and of a comparison of two. An equality would
    change its density.
    """
    used = {links.get(position, IDENTITY) for position in row.parameters}
    if used == {IDENTITY}:
        return row
    if is_equality or row.calls or len(used) > 1 or not (row.is_difference or len(row.terms) == 1):
        return None
    if row.is_difference:
        return row
    ((_, weight),) = row.terms
    with np.errstate(all="ignore"):
        bound = float(used.pop()(np.array(-row.constant / weight)))
    return Expression(row.terms, -weight * bound) if np.isfinite(bound) else None
