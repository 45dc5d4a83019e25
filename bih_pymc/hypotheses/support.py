"""The linear constraints that a model's parameters meet of their own accord."""

import math

from bih_pymc.hypotheses.expressions import Expression, combine, number, parameter
from bih_pymc.hypotheses.names import Parameters

_THIN = 1e-7
"""Strict inequalities can only hold a sum near one, to within this."""


def bound_rows(parameters: Parameters, named: set[int]) -> list[Expression]:
    """Return the rows that keep some parameters within their bounds."""
    rows = []
    for position in sorted(named & parameters.bounds.keys()):
        low, high = parameters.bounds[position]
        rows += [parameter(position) - number(low), number(high) - parameter(position)]
    return [row for row in rows if math.isfinite(row.constant)]


def total_rows(parameters: Parameters, named: set[int]) -> list[Expression]:
    """Return the rows that follow where parameters are shares of a whole."""
    rows = []
    for simplex in parameters.simplexes:
        if members := named.intersection(simplex):
            total = combine((parameter(position), 1.0) for position in members)
            if len(members) < len(simplex):
                rows.append(number(1.0) - total)
            else:
                rows += [number(1 + _THIN) - total, total - number(1 - _THIN)]
    return rows
