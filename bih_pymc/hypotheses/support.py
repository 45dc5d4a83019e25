"""The linear constraints that a model's parameters meet of their own accord."""

import math
from collections.abc import Sequence

from bih_pymc.hypotheses.expressions import Expression, combine, number, parameter
from bih_pymc.hypotheses.names import Parameters

_THIN = 1e-7
"""Strict inequalities can only hold a sum near one. This is wide enough for `conflict` to see room."""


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


def totals_of(parameters: Parameters, named: set[int]) -> list[Expression]:
    """Return the sum less one of each simplex whose cells are all named."""
    return [
        Expression(tuple((position, 1.0) for position in sorted(simplex)), -1.0)
        for simplex in parameters.simplexes
        if named.issuperset(simplex)
    ]


def unchained(ties: Sequence[Expression]) -> list[Expression]:
    """Write `a/b = c/d = 3` as `a/b = 3 & c/d = 3`, which has the same density."""
    slacks = list(ties)
    waiting = [k for k, slack in enumerate(slacks) if len(slack.calls) == 1 and not slack.terms]
    for k in waiting:
        if not slacks[k].calls:
            continue
        ((call, weight),) = slacks[k].calls
        for j, slack in enumerate(slacks):
            if len(slack.calls) == 2 and (multiple := dict(slack.calls).get(call)):
                slacks[j] = combine([(slack, 1.0), (slacks[k], -multiple / weight)])
                if not slack.terms:
                    waiting.append(j)
    return slacks


def as_fraction(slack: Expression) -> tuple[Expression, Expression] | None:
    """Return a linear numerator and denominator, as `a - 3*b` and `b` for `a/b - 3`, if any."""
    if not slack.calls:
        return slack, number(1.0)
    if slack.terms or len(slack.calls) > 1:
        return None
    ((call, weight),) = slack.calls
    factors = call.arguments if call.function == "product" else (Expression(calls=((call, 1.0),)),)
    above = [factor for factor in factors if not factor.calls]
    below = [divisor for factor in factors if (divisor := _divisor(factor))]
    if len(below) != 1 or len(above) > 1 or len(above) + 1 != len(factors):
        return None
    numerator = above[0] if above else number(1.0)
    return combine([(numerator, weight), (below[0], slack.constant)]), below[0]


def _divisor(factor: Expression) -> Expression | None:
    """Return the linear expression of which a factor is the inverse, if it is one."""
    if factor.terms or factor.constant or len(factor.calls) != 1:
        return None
    ((call, weight),) = factor.calls
    base, *exponent = call.arguments
    is_inverse = call.function == "power" and exponent == [number(-1.0)]
    return base / weight if is_inverse and not base.calls else None
