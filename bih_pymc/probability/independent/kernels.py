"""Integrate a partial order on independent variables by composite Gauss-Legendre quadrature.

For a down-set S (see `downsets.py`), let `F_S(x)` be the probability that its elements are rightly
ordered and all below x. The derivative of `F_S` has a term for each maximal element of S: that
element's density, times the `F` of each connected part of the rest.

1. Cut the axis into intervals, the panels, each with `POINTS` nodes.
2. Go through the panels in order. In each, compute every down-set's derivative at the nodes, and
   integrate the polynomial through those values to get its `F` at the nodes.
3. After the last panel, the `F` of the whole set is the mass of the order.

An order may be cut into a lower part, which is integrated upwards, and an upper part, which is
integrated downwards. That can leave far fewer down-sets.
"""

import math

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import NDArray

from bih_pymc.probability.kernels.compiling import compiled
from bih_pymc.probability.kernels.truncated import Floats

POINTS = 8
"""Nodes in a panel. The polynomial through them has degree 7, so the error falls as width**8."""
NODES, _WEIGHTS = legendre.leggauss(POINTS)
_LAGRANGE = np.linalg.inv(legendre.legvander(NODES, POINTS - 1))
# Row i integrates the polynomial through the nodes from the panel's start to node i.
_PARTIAL = np.ascontiguousarray(legendre.legval(NODES, legendre.legint(_LAGRANGE, lbnd=-1)).T)
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)

MEAN, SD, FROM, TO, FINE_FROM, FINE_TO = range(6)
"""The columns of `variables`, which has a row for each normal variable. Its density counts between
FROM and TO, and panels are kept narrow for it between FINE_FROM and FINE_TO."""
_PANEL_WIDTH = 2.5
"""In SDs, for the first and coarsest pass, which then has about three nodes to an SD."""

type Code = NDArray[np.int64]
"""A `Program.code`."""


@compiled()
def lay_panels(variables: Floats, edges: Floats) -> int:
    """Write each coarsest panel's two ends in a row of `edges`; return how many, or 0 if too many."""
    x, count = -np.inf, 0
    while True:
        end, covered = np.inf, False
        for v in range(len(variables)):
            start, stop = variables[v, FINE_FROM], variables[v, FINE_TO]
            step = _PANEL_WIDTH * variables[v, SD]
            if start <= x < stop:
                end, covered = min(end, x + step), True
            elif x < start:
                end = min(end, start + step)
        if end == np.inf:
            return count
        for v in range(len(variables)):
            start, stop = variables[v, FINE_FROM], variables[v, FINE_TO]
            # A bound cuts a density off, so it must fall on an edge.
            if x < start and (start == variables[v, FROM] or not covered):
                end = min(end, start)
            if x < stop and stop == variables[v, TO]:
                end = min(end, stop)
        if covered:
            if count == len(edges):
                return 0
            edges[count, 0], edges[count, 1] = x, end
            count += 1
        x = end


@compiled()
def _run_program(
    variables: Floats,
    edges: Floats,
    pieces: int,
    table: Floats,
    program: Code,
    sign: float,
    trace: Floats,
) -> float:
    """Run a program over the panels, and return the log mass of its last down-set.

    With a `sign` of -1 it runs downwards. If `trace` has rows, one for each panel, the downward
    pass leaves the log of its last derivative there. The upward pass then returns the integral of
    that derivative times its own last `F`, which joins the two parts.
    """
    downsets = program[0]
    count, panels = max(len(variables), table.shape[1]), len(edges) * pieces
    # The first `count` rows hold the densities at the nodes, and the others each down-set's F.
    # One log scale for each row and panel: a single one would underflow in far tails.
    values, scales = np.empty((count + downsets, POINTS)), np.empty(count + downsets)
    derivative, term = np.empty(POINTS), np.empty(POINTS)
    for row in range(count + downsets):
        scales[row] = -np.inf
    joined = top = -np.inf
    for step in range(panels):
        panel = step if sign > 0 else panels - 1 - step
        start, end = edges[panel // pieces, 0], edges[panel // pieces, 1]
        half = 0.5 * (end - start) / pieces
        middle = start + half * (2 * (panel % pieces) + 1)
        for v in range(count):
            scales[v] = -np.inf
            if len(table):
                for i in range(POINTS):
                    scales[v] = max(scales[v], table[panel, v, i])
                for i in range(POINTS):
                    node = i if sign > 0 else POINTS - 1 - i
                    values[v, i] = math.exp(table[panel, v, node] - scales[v])
            elif variables[v, FROM] < middle < variables[v, TO]:
                sd = variables[v, SD]
                centre, reach = (middle - variables[v, MEAN]) / sd, sign * half / sd
                nearest = max(abs(centre) - abs(reach), 0.0)
                scales[v] = -0.5 * nearest * nearest - math.log(sd) - _LOG_ROOT_TWO_PI
                for i in range(POINTS):
                    z = centre + reach * NODES[i]
                    values[v, i] = math.exp(0.5 * (nearest - z) * (nearest + z))
        at = 1
        for row in range(count, count + downsets):
            top = -np.inf
            for i in range(POINTS):
                derivative[i] = 0.0
            terms = program[at]
            at += 1
            for _ in range(terms):
                element, first = program[at], at + 2
                at = first + program[at + 1]
                scale = scales[element]
                for k in range(first, at):
                    scale += scales[count + program[k]]
                if scale == -np.inf:
                    continue
                old, new = 1.0, 1.0
                if scale <= top:
                    new = math.exp(scale - top)
                else:
                    old, top = math.exp(top - scale), scale
                for i in range(POINTS):
                    term[i] = new * values[element, i]
                for k in range(first, at):
                    for i in range(POINTS):
                        term[i] *= values[count + program[k], i]
                for i in range(POINTS):
                    derivative[i] = old * derivative[i] + term[i]
            whole = 0.0
            for i in range(POINTS):
                whole += _WEIGHTS[i] * derivative[i]
            if whole < 1e-300:
                for i in range(POINTS):
                    values[row, i] = 1.0
                continue
            gain = top + math.log(half * whole)
            ratio = math.exp(-abs(gain - scales[row]))
            share = (1.0 if gain > scales[row] else ratio) / (1.0 + ratio)
            before = (ratio if gain > scales[row] else 1.0) / (1.0 + ratio)
            scales[row] = max(gain, scales[row]) + math.log1p(ratio)
            for i in range(POINTS):
                part = 0.0
                for j in range(POINTS):
                    part += _PARTIAL[i, j] * derivative[j]
                values[row, i] = before + share * min(max(part / whole, 0.0), 1.0)
        if not len(trace):
            continue
        for i in range(POINTS):
            if sign < 0:
                trace[panel, POINTS - 1 - i] = top + math.log(derivative[i])
            elif trace[panel, i] + scales[-1] > -np.inf:
                gain = trace[panel, i] + scales[-1] + math.log(half * _WEIGHTS[i] * values[-1, i])
                if gain > -np.inf:
                    joined = max(gain, joined) + math.log1p(math.exp(-abs(gain - joined)))
    return float(joined if len(trace) else scales[-1])


@compiled()
def integrate_order(
    variables: Floats, edges: Floats, pieces: int, table: Floats, upward: Code, downward: Code
) -> float:
    """Return the log mass of an order, given the programs of its lower and its upper part.

    `edges` has shape (panels, 2), and each panel is cut in `pieces`. The densities are those of the
    normal `variables`, unless `table` has their logs, in the shape (panels * pieces, variables, POINTS).
    """
    has_lower, has_upper = upward[0] > 0, downward[0] > 0
    trace = np.empty((len(edges) * pieces if has_lower and has_upper else 0, POINTS))
    log_mass = np.nan
    if has_upper:
        log_mass = _run_program(variables, edges, pieces, table, downward, -1.0, trace)
    if has_lower:
        log_mass = _run_program(variables, edges, pieces, table, upward, 1.0, trace)
    return log_mass


@compiled()
def integrate_normals(
    batch: Floats, edges: Floats, pieces: int, most_panels: float, upward: Code, downward: Code
) -> Floats:
    """Return an order's log mass for each set of normal variables; NaN if it takes too many panels.

    `batch` has shape (sets, variables, 6), and `edges` is room to lay the panels in.
    """
    log_masses, table = np.empty(len(batch)), np.empty((0, 0, POINTS))
    for k in range(len(batch)):
        count, log_masses[k] = lay_panels(batch[k], edges), np.nan
        if 0 < count * pieces <= most_panels:
            panels = edges[:count]
            log_masses[k] = integrate_order(batch[k], panels, pieces, table, upward, downward)
    return log_masses
