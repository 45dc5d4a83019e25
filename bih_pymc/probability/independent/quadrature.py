"""The mass of a partial order on independent variables, by counting or by quadrature.

1. If the variables are identically distributed and unbounded, count the order's linear extensions.
2. Otherwise find, for each normal variable, the window that holds its mass given the order. Where
   the means contradict the order, that lies around the constrained mode and not around the mean.
3. Integrate over those windows (`stars.py` or `kernels.py`), and halve the panels until the result
   settles. The last change gives the error.

Variables that are not normal bring their own panels, and take only the last step.
"""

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
from bih_pymc.probability.newton import Indices
from bih_pymc.probability.normal.masses import Masses

_REACH = 7.5
"""SDs to cover on each side of the constrained mode. A normal has 6e-14 of its mass beyond them."""
_TOLERANCE = 1e-6
"""The error of a log mass at which halving stops. It lies below the digits that any table shows."""
_ERROR_REDUCTION = 16
"""What halving the panels is taken to divide the error by. In the limit it is hundreds."""
_MOST_CONFLICT = 300.0
"""Past this distance from a mean to the constrained mode, in SDs, the panels get too many. Importance
sampling is very precise there."""
_MOST_JOINT_CONFLICT = 6e4
"""The same limit for the sum of those distances times the number of variables."""
_MOST_PANELS, _MOST_STEPS = 20_000, 6e7
"""Limits on the panels, and on panels times the program's length, which keep a pass to seconds."""
_MOST_TABULATED = 5e5
"""The most panels times variables in a table of densities, which then takes 32 MB."""


def order_mass(order: Order, mean: Array, sd: Array, shares: Array) -> Masses | None:
    """Return the mass for each row of means and SDs, or None if the order is too hard.

    `mean` and `sd` have shape (rows, variables). `shares` has each row's weight in the sum that the
    caller wants, so that a row of little weight can be rougher. The mass is NaN for a row on which
    quadrature would cost too much.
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
    codes = [program.code for program in order.programs]
    windows, is_steep = _windows(order, mean, sd, lower, upper)
    most, star = _most_panels(codes), Star.of(order, windows)

    def log_masses(rows: Indices, pieces: int) -> Array:
        if star and not is_steep.any():
            return star.log_masses(rows, pieces)
        logs = np.full(len(rows), np.nan)
        edges, mild = np.empty((_MOST_PANELS // 8, 2)), np.flatnonzero(~is_steep[rows])
        logs[mild] = kernel.integrate_normals(windows[rows[mild]], edges, pieces, most, *codes)
        return logs

    log_value, error = _refine(log_masses, _TOLERANCE / np.maximum(shares, 1e-4))
    log_value = np.minimum(log_value, 0.0)
    return Masses(log_value, log_value + np.log(error), frozenset({Route.QUADRATURE}))


def _windows(
    order: Order, mean: Array, sd: Array, lower: Array, upper: Array
) -> tuple[Array, NDArray[np.bool_]]:
    """Return the kernels' `variables` for each row, in the shape (rows, variables, 6).

    Also returns for each row whether its means contradict the order by too much for quadrature.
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
    displacements = (np.maximum(high, mean) - np.minimum(low, mean)) / sd
    is_far = (displacements > 2 * _REACH).any(axis=1) | _conflict_jointly(displacements)
    for k in np.flatnonzero(is_far):
        if is_chain and not order.is_bounded:
            low[k] = high[k] = scipy.optimize.isotonic_regression(mean[k], weights=sd[k] ** -2).x
        else:
            low[k] = high[k] = _mode(covers, mean[k], sd[k], lower[k], upper[k])
        conflicts = np.abs(low[k] - mean[k]) / sd[k]
        is_steep[k] = conflicts.max() > _MOST_CONFLICT or _conflict_jointly(conflicts)
    # Many wide variables can push a narrow one further than its own SD would suggest.
    widest = _REACH * sd.max(axis=1, keepdims=True)
    windows = np.empty((*mean.shape, 6))
    windows[..., kernel.MEAN], windows[..., kernel.SD] = mean, sd
    windows[..., kernel.FINE_FROM] = np.maximum(low - _REACH * sd, lower)
    windows[..., kernel.FINE_TO] = np.minimum(high + _REACH * sd, upper)
    windows[..., kernel.FROM] = np.where(low - widest < lower, lower, low - 1.01 * widest)
    windows[..., kernel.TO] = np.where(high + widest > upper, upper, high + 1.01 * widest)
    return windows, is_steep


def _conflict_jointly(conflicts: Array) -> NDArray[np.bool_]:
    """Return whether the distances to the constrained mode are too large together.

    The slopes of variables that press on each other add up, and each panel costs work for all.
    """
    return np.asarray(conflicts.sum(axis=-1) * conflicts.shape[-1] > _MOST_JOINT_CONFLICT)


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
    """Return the mass of an order on variables of any distribution; None if it is too hard.

    `edges` has the two ends of each panel in a row. `log_densities` maps points of any shape to the
    variables' log densities there, along a new first axis.
    """
    if order.programs is None:
        return None
    codes = [program.code for program in order.programs]
    most = min(_most_panels(codes), _MOST_TABULATED / len(order.slope))

    def log_masses(_: Indices, pieces: int) -> Array:
        if not 0 < len(edges) * pieces <= most:
            return np.full(1, np.nan)
        steps = (np.arange(pieces)[:, None] + (1 + kernel.NODES) / 2).ravel() / pieces
        nodes = (edges[:, :1] + np.diff(edges) * steps).reshape(-1, kernel.POINTS)
        table = np.ascontiguousarray(log_densities(nodes).swapaxes(0, 1))
        return np.full(1, kernel.integrate_order(np.empty((0, 6)), edges, pieces, table, *codes))

    (log_value,), (error,) = _refine(log_masses, np.full(1, _TOLERANCE))
    return None if np.isnan(log_value) else Estimate(float(log_value), float(error))


def _most_panels(codes: list[kernel.Code]) -> float:
    return min(float(_MOST_PANELS), _MOST_STEPS / sum(map(len, codes)))


def _refine(log_masses: Callable[[Indices, int], Array], tolerances: Array) -> tuple[Array, Array]:
    """Halve the panels of some integrals until their odds settle; return log masses and errors.

    `log_masses` takes the numbers of some integrals and the pieces to cut each panel in. It gives NaN
    where those would be too many, and then so does this.
    """
    values, errors = np.full((2, len(tolerances)), np.nan)
    rows, pieces = np.arange(len(tolerances)), 1
    while len(rows):
        finer = log_masses(rows, pieces)
        with np.errstate(invalid="ignore"):
            error = np.abs(finer - values[rows]) / _ERROR_REDUCTION
        # Near 1 the complement needs more digits; a vanishing mass can spare some.
        scale = np.maximum(np.abs(finer).clip(1e-4, 1.0), -finer / 50)
        values[rows], errors[rows] = finer, np.maximum(error, 1e-12)
        rows, pieces = rows[~(np.isnan(finer) | (error < tolerances[rows] * scale))], 2 * pieces
    return values, errors
