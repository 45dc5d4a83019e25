"""Integrate a partial order on independent variables, panel by panel.

A program lists down-sets S, each after those that it needs. `F_S(x)` is the probability that S
is rightly ordered and lies below x. Its derivative is a sum of terms, one for each maximal
element: that element's density times the `F` of each connected part of the rest.
"""

import math

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import NDArray

from bih_pymc.probability.kernels.compiling import compiled
from bih_pymc.probability.kernels.truncated import Floats

POINTS = 8
NODES, _WEIGHTS = legendre.leggauss(POINTS)
_LAGRANGE = np.linalg.inv(legendre.legvander(NODES, POINTS - 1))
# Row i integrates the polynomial through the nodes from the panel's start to node i.
_PARTIAL = np.ascontiguousarray(legendre.legval(NODES, legendre.legint(_LAGRANGE, lbnd=-1)).T)
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)

MEAN, SD, FROM, TO, FINE_FROM, FINE_TO = range(6)
"""The columns that describe a variable. Its density counts between FROM and TO, and panels are
kept narrow for it between FINE_FROM and FINE_TO."""
_PANEL_WIDTH = 2.5


@compiled()
def lay_panels(variables: Floats, edges: Floats) -> int:
    """Write the starts and ends of the coarsest panels; return their number, or 0 if too many."""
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
def sweep(
    variables: Floats,
    edges: Floats,
    pieces: int,
    sign: float,
    program: NDArray[np.int64],
    states: int,
    trace: Floats,
    table: Floats,
) -> float:
    """Run a program over the panels, each cut in `pieces`; return the last down-set's log mass.

    With a `sign` of -1 the sweep runs downwards. The program holds, for each down-set, its number
    of terms, and for each term the element, the number of parts and the parts. If `trace` has
    rows, the downward sweep leaves the log of its last derivative there, and the upward sweep
    returns the integral of that derivative times its own last `F`. If `table` has rows, it holds
    the log densities by panel, variable and node, in place of the normal ones.
    """
    count, panels = max(len(variables), table.shape[1]), len(edges) * pieces
    # One log scale for each row and panel: a single one would underflow in far tails.
    values, scales = np.empty((count + states, POINTS)), np.empty(count + states)
    slope, term = np.empty(POINTS), np.empty(POINTS)
    for row in range(count + states):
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
        at = 0
        for row in range(count, count + states):
            top = -np.inf
            for i in range(POINTS):
                slope[i] = 0.0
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
                    slope[i] = old * slope[i] + term[i]
            whole = 0.0
            for i in range(POINTS):
                whole += _WEIGHTS[i] * slope[i]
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
                    part += _PARTIAL[i, j] * slope[j]
                values[row, i] = before + share * min(max(part / whole, 0.0), 1.0)
        if not len(trace):
            continue
        for i in range(POINTS):
            if sign < 0:
                trace[panel, POINTS - 1 - i] = top + math.log(slope[i])
            elif trace[panel, i] + scales[-1] > -np.inf:
                gain = trace[panel, i] + scales[-1] + math.log(half * _WEIGHTS[i] * values[-1, i])
                if gain > -np.inf:
                    joined = max(gain, joined) + math.log1p(math.exp(-abs(gain - joined)))
    return float(joined if len(trace) else scales[-1])


@compiled()
def sweep_both(
    variables: Floats,
    edges: Floats,
    pieces: int,
    table: Floats,
    upward: NDArray[np.int64],
    lower_states: int,
    downward: NDArray[np.int64],
    upper_states: int,
) -> float:
    """Return the log mass of an order whose upper part is swept down, and its lower part up."""
    trace = np.empty((len(edges) * pieces if lower_states and upper_states else 0, POINTS))
    log_mass = np.nan
    if upper_states:
        log_mass = sweep(variables, edges, pieces, -1.0, downward, upper_states, trace, table)
    if lower_states:
        log_mass = sweep(variables, edges, pieces, 1.0, upward, lower_states, trace, table)
    return log_mass


@compiled()
def sweep_each(
    members: Floats,
    edges: Floats,
    pieces: int,
    most_panels: float,
    upward: NDArray[np.int64],
    lower_states: int,
    downward: NDArray[np.int64],
    upper_states: int,
) -> Floats:
    """Return an order's log mass for each set of normal variables; NaN if it takes too many panels.

    `edges` is room to lay the panels in.
    """
    log_masses, table = np.empty(len(members)), np.empty((0, 0, POINTS))
    for k in range(len(members)):
        count, log_masses[k] = lay_panels(members[k], edges), np.nan
        if 0 < count * pieces <= most_panels:
            log_masses[k] = sweep_both(
                members[k],
                edges[:count],
                pieces,
                table,
                upward,
                lower_states,
                downward,
                upper_states,
            )
    return log_masses
