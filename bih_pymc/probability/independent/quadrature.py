"""The mass of a partial order on independent normal variables, by counting or by quadrature."""

from collections.abc import Callable

import numpy as np
import scipy
from numpy.typing import NDArray

from bih_pymc.hypotheses import Array
from bih_pymc.hypotheses.polyhedra import least_distance
from bih_pymc.probability.estimate import Estimate, Route
from bih_pymc.probability.independent import kernels as kernel
from bih_pymc.probability.independent.orders import Order
from bih_pymc.probability.independent.stars import Star
from bih_pymc.probability.normal.masses import Masses

type Indices = NDArray[np.intp]

_REACH = 7.5
"""Standard deviations to cover on each side of the constrained mode."""
_TOLERANCE = 1e-6
_GAIN = 16
"""Halving the panels divides the error by hundreds; this is the cautious figure."""
_STEEPEST = 300.0
"""Past this conflict with the data, in SDs, panels get too many and sampling is very precise."""
_MOST_STRAIN = 6e4
"""The same for the conflicts of all variables together, times their number."""
_MOST_PANELS = 20_000
_MOST_STEPS = 6e7
_MOST_TABULATED = 5e5


def order_mass(order: Order, mean: Array, sd: Array, shares: Array) -> Masses | None:
    """Return the mass for each row of means and SDs, or None if the order is too hard.

    The mass is NaN for a row on which this route would blow up.
    """
    mean, sd = mean * order.slope + order.offset, sd * np.abs(order.slope)
    origin = mean[:, :1]
    mean, lower, upper = mean - origin, order.lower - origin, order.upper - origin
    alike = (np.abs(mean) + np.abs(sd - sd[:, :1]) <= 1e-10 * sd).all()
    if alike and not order.is_bounded:
        share = order.log_share_of_orderings
        return None if share is None else Masses.exact(np.full(len(mean), share), Route.ORDERINGS)
    if order.programs is None:
        return None
    windows, is_steep = _windows(order, mean, sd, lower, upper)
    codes, most, star = _codes(order), _most_panels(order), Star.of(order, windows)

    def log_masses(rows: Indices, pieces: int) -> Array:
        if star and not is_steep.any():
            return star.log_masses(rows, pieces)
        logs = np.full(len(rows), np.nan)
        edges, mild = np.empty((_MOST_PANELS // 8, 2)), np.flatnonzero(~is_steep[rows])
        logs[mild] = kernel.sweep_each(windows[rows[mild]], edges, pieces, most, *codes)
        return logs

    log_value, error = _halved(log_masses, _TOLERANCE / np.maximum(shares, 1e-4))
    log_value = np.minimum(log_value, 0.0)
    return Masses(log_value, log_value + np.log(error), frozenset({Route.QUADRATURE}))


def _windows(
    order: Order, mean: Array, sd: Array, lower: Array, upper: Array
) -> tuple[Array, NDArray[np.bool_]]:
    """Describe each variable for the kernel, with the stretch that holds its constrained mass.

    Also returns for each row whether it conflicts with the order too steeply.
    """
    covers = order.poset.covers()
    is_chain = covers == [(k + 1, k) for k in range(mean.shape[1] - 1)]
    # An element is pushed no higher than the highest mean below it, and the other way round.
    high, low = np.maximum(mean, lower).T.copy(), np.minimum(mean, upper).T.copy()
    for greater, lesser in covers:
        np.maximum(high[greater], high[lesser], out=high[greater])
    for greater, lesser in reversed(covers):
        np.minimum(low[lesser], low[greater], out=low[lesser])
    low, high = np.clip(low.T, lower, upper), np.clip(high.T, lower, upper)
    is_steep = np.zeros(len(mean), dtype=bool)
    doubt = (np.maximum(high, mean) - np.minimum(low, mean)) / sd
    for k in np.flatnonzero((doubt > 2 * _REACH).any(axis=1) | _is_strained(doubt)):
        if is_chain and not order.is_bounded:
            low[k] = high[k] = scipy.optimize.isotonic_regression(mean[k], weights=sd[k] ** -2).x
        else:
            low[k] = high[k] = _mode(covers, mean[k], sd[k], lower[k], upper[k])
        conflicts = np.abs(low[k] - mean[k]) / sd[k]
        is_steep[k] = conflicts.max() > _STEEPEST or _is_strained(conflicts)
    # Many wide variables can push a narrow one further than its own SD would suggest.
    widest = _REACH * sd.max(axis=1, keepdims=True)
    windows = np.empty((*mean.shape, 6))
    windows[..., kernel.MEAN], windows[..., kernel.SD] = mean, sd
    windows[..., kernel.FINE_FROM] = np.maximum(low - _REACH * sd, lower)
    windows[..., kernel.FINE_TO] = np.minimum(high + _REACH * sd, upper)
    windows[..., kernel.FROM] = np.where(low - widest < lower, lower, low - 1.01 * widest)
    windows[..., kernel.TO] = np.where(high + widest > upper, upper, high + 1.01 * widest)
    return windows, is_steep


def _is_strained(conflicts: Array) -> NDArray[np.bool_]:
    """Variables that press on each other add up their slopes, and each panel costs work for all."""
    return np.asarray(conflicts.sum(axis=-1) * conflicts.shape[-1] > _MOST_STRAIN)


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


def tabulated_mass(
    order: Order, edges: Array, log_densities: Callable[[Array], Array]
) -> Estimate | None:
    """Return the mass of an order, given each variable's log density at any points; None if too hard."""
    if order.programs is None:
        return None
    most = min(_most_panels(order), _MOST_TABULATED / len(order.slope))

    def log_masses(_: Indices, pieces: int) -> Array:
        if not 0 < len(edges) * pieces <= most:
            return np.full(1, np.nan)
        steps = (np.arange(pieces)[:, None] + (1 + kernel.NODES) / 2).ravel() / pieces
        nodes = (edges[:, :1] + np.diff(edges) * steps).reshape(-1, kernel.POINTS)
        table = np.ascontiguousarray(log_densities(nodes).swapaxes(0, 1))
        return np.full(1, kernel.sweep_both(np.empty((0, 6)), edges, pieces, table, *_codes(order)))

    (log_value,), (error,) = _halved(log_masses, np.full(1, _TOLERANCE))
    return None if np.isnan(log_value) else Estimate(float(log_value), float(error))


def _codes(order: Order) -> tuple[NDArray[np.int64], int, NDArray[np.int64], int]:
    """Return the upward and the downward program, each with its number of down-sets."""
    assert order.programs is not None
    upward, downward = order.programs
    return upward.code, len(upward.terms), downward.code, len(downward.terms)


def _most_panels(order: Order) -> float:
    upward, _, downward, _ = _codes(order)
    return min(float(_MOST_PANELS), _MOST_STEPS / (len(upward) + len(downward)))


def _halved(log_masses: Callable[[Indices, int], Array], tolerances: Array) -> tuple[Array, Array]:
    """Halve the panels of some integrals until their odds settle; return log masses and errors.

    `log_masses` takes the numbers of some integrals and the pieces to cut each panel in. It gives NaN
    where those would be too many, and then so does this.
    """
    values, errors = np.full((2, len(tolerances)), np.nan)
    rows, pieces = np.arange(len(tolerances)), 1
    while len(rows):
        finer = log_masses(rows, pieces)
        with np.errstate(invalid="ignore"):
            error = np.abs(finer - values[rows]) / _GAIN
        # Near 1 the complement needs more digits; a vanishing mass can spare some.
        scale = np.maximum(np.abs(finer).clip(1e-4, 1.0), -finer / 50)
        values[rows], errors[rows] = finer, np.maximum(error, 1e-12)
        rows, pieces = rows[~(np.isnan(finer) | (error < tolerances[rows] * scale))], 2 * pieces
    return values, errors
