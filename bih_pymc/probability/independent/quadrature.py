"""The mass of a partial order on independent normal variables, by counting or by quadrature."""

import math
from collections.abc import Callable

import numpy as np
from scipy.optimize import isotonic_regression

from bih_pymc.hypotheses import Array
from bih_pymc.hypotheses.polyhedra import least_distance
from bih_pymc.probability.estimate import Estimate, Route
from bih_pymc.probability.independent import kernels as kernel
from bih_pymc.probability.independent.orders import Order
from bih_pymc.probability.normal.masses import Masses

_REACH = 7.5
"""Standard deviations to cover on each side of the constrained mode."""
_TOLERANCE = 1e-6
_GAIN = 16
"""Halving the panels divides the error by hundreds; this is the cautious figure."""
_STEEPEST = 300.0
"""Past this conflict with the data, in SDs, panels get too many and sampling is very precise."""
_MOST_PANELS = 20_000
_MOST_STEPS = 6e7
_MOST_TABULATED = 5e5


def order_mass(order: Order, mean: Array, sd: Array, shares: Array) -> Masses | None:
    """Return the mass for each row of means and SDs, or None where this route would blow up."""
    mean, sd = mean * order.slope + order.offset, sd * np.abs(order.slope)
    origin = mean[:, :1]
    mean, lower, upper = mean - origin, order.lower - origin, order.upper - origin
    alike = (np.abs(mean) + np.abs(sd - sd[:, :1]) <= 1e-10 * sd).all()
    if alike and not order.is_bounded:
        share = order.log_share_of_orderings
        return None if share is None else Masses.exact(np.full(len(mean), share), Route.ORDERINGS)
    if order.programs is None or (windows := _windows(order, mean, sd, lower, upper)) is None:
        return None
    log_value, error = np.empty((2, len(mean)))
    for k in np.argsort(-shares):
        edges = np.empty((_MOST_PANELS // 8, 2))
        edges = edges[: kernel.lay_panels(windows[k], edges)]
        settled = settle(order, edges, windows[k], _TOLERANCE / max(shares[k], 1e-4))
        if settled is None:
            return None
        log_value[k], error[k] = settled.log_value, settled.mcse
    log_value = np.minimum(log_value, 0.0)
    return Masses(log_value, log_value + np.log(error), frozenset({Route.QUADRATURE}))


def _windows(order: Order, mean: Array, sd: Array, lower: Array, upper: Array) -> Array | None:
    """Describe each variable for the kernel, with the stretch that holds its constrained mass."""
    covers = order.poset.covers()
    is_chain = covers == [(k + 1, k) for k in range(mean.shape[1] - 1)]
    # An element is pushed no higher than the highest mean below it, and the other way round.
    high, low = np.maximum(mean, lower).T.copy(), np.minimum(mean, upper).T.copy()
    for greater, lesser in covers:
        np.maximum(high[greater], high[lesser], out=high[greater])
    for greater, lesser in reversed(covers):
        np.minimum(low[lesser], low[greater], out=low[lesser])
    low, high = np.clip(low.T, lower, upper), np.clip(high.T, lower, upper)
    doubt = np.maximum(high, mean) - np.minimum(low, mean)
    for k in np.flatnonzero((doubt > 2 * _REACH * sd).any(axis=1)):
        if is_chain and not order.is_bounded:
            low[k] = high[k] = isotonic_regression(mean[k], weights=sd[k] ** -2).x
        else:
            low[k] = high[k] = _mode(covers, mean[k], sd[k], lower[k], upper[k])
        if np.abs((low[k] - mean[k]) / sd[k]).max() > _STEEPEST:
            return None
    # Many wide variables can push a narrow one further than its own SD would suggest.
    widest = _REACH * sd.max(axis=1, keepdims=True)
    windows = np.empty((*mean.shape, 6))
    windows[..., kernel.MEAN], windows[..., kernel.SD] = mean, sd
    windows[..., kernel.FINE_FROM] = np.maximum(low - _REACH * sd, lower)
    windows[..., kernel.FINE_TO] = np.minimum(high + _REACH * sd, upper)
    windows[..., kernel.FROM] = np.where(low - widest < lower, lower, low - 1.01 * widest)
    windows[..., kernel.TO] = np.where(high + widest > upper, upper, high + 1.01 * widest)
    return windows


def _mode(
    covers: list[tuple[int, int]], mean: Array, sd: Array, lower: Array, upper: Array
) -> Array:
    """Return the most probable ordered point."""
    unit = np.eye(len(mean))
    greater, lesser = np.array(covers).T
    rows = np.vstack([unit[greater] - unit[lesser], unit, -unit])
    needed = np.concatenate([np.zeros(len(covers)), lower, -upper]) - rows @ mean
    finite = np.isfinite(needed)
    return mean + sd * least_distance(rows[finite] * sd, needed[finite])


def settle(
    order: Order,
    edges: Array,
    densities: Array | Callable[[Array], Array],
    tolerance: float = _TOLERANCE,
) -> Estimate | None:
    """Halve the panels until the odds of an order settle; return its mass, or None if they do not.

    `densities` describes normal variables, or gives the log density of each at some points.
    """
    if order.programs is None:
        return None
    upward, downward = order.programs
    most = min(_MOST_PANELS, _MOST_STEPS / (len(upward.code) + len(downward.code)))
    normals, table = np.empty((0, 6)), np.empty((0, 0, kernel.POINTS))
    previous, pieces = math.nan, 1
    while 0 < len(edges) * pieces <= most:
        if not callable(densities):
            normals = densities
        elif len(edges) * pieces * len(order.slope) > _MOST_TABULATED:
            break
        else:
            steps = (np.arange(pieces)[:, None] + (1 + kernel.NODES) / 2).ravel() / pieces
            nodes = (edges[:, :1] + np.diff(edges) * steps).reshape(-1, kernel.POINTS)
            table = np.ascontiguousarray(densities(nodes).swapaxes(0, 1))
        traced = len(edges) * pieces if upward.terms and downward.terms else 0
        trace = np.empty((traced, kernel.POINTS))
        panels = normals, edges, pieces
        for sign, program in ((-1.0, downward), (1.0, upward)):
            if states := len(program.terms):
                value = kernel.sweep(*panels, sign, program.code, states, trace, table)
        error = abs(value - previous) / _GAIN
        # Near 1 the complement needs more digits; a vanishing mass can spare some.
        if error < tolerance * max(min(abs(value), 1.0), -value / 50, 1e-4):
            return Estimate(value, max(error, 1e-12))
        previous, pieces = value, 2 * pieces
    return None
