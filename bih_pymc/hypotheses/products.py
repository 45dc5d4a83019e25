"""Constraints on the sign of a product, such as an indirect effect, as constraints on its factors."""

import math
from dataclasses import replace
from itertools import chain, product

from bih_pymc.hypotheses.expressions import Expression, apply, combine
from bih_pymc.hypotheses.hypothesis import Hypothesis, feasible_regions, outermost

_MOST_CASES = 64
"""Each case is a region to integrate. Past this many, simulating the product itself is quicker."""


def _factors(row: Expression) -> tuple[float, list[Expression]]:
    """Return a number and factors whose product is an expression. A shared factor is taken out."""
    if row.terms or row.constant or {call.function for call, _ in row.calls} != {"product"}:
        return 1.0, [row]
    terms = []
    for call, weight in row.calls:
        numbers, factors = zip(*map(_factors, call.arguments), strict=True)
        terms.append((weight * math.prod(numbers), list(chain.from_iterable(factors))))
    if len(terms) == 1:
        return terms[0]
    for shared in terms[0][1]:
        if all(shared in factors for _, factors in terms):
            rests = ((apply("product", _without(x, shared)), number) for number, x in terms)
            number, rest = _factors(combine(rests))
            return number, [shared, *rest]
    return 1.0, [row]


def _without(factors: list[Expression], one: Expression) -> list[Expression]:
    place = factors.index(one)
    return factors[:place] + factors[place + 1 :]


def factors_of(row: Expression) -> list[Expression]:
    """Return linear factors whose product has the sign of an expression; else the expression alone."""
    number, (first, *others) = _factors(row)
    factors = [first / math.copysign(1, number), *others]
    return [row] if any(each.calls or each.is_constant for each in factors) else factors


def _cases(row: Expression) -> list[list[Expression]]:
    factors = factors_of(row)
    signs = (x for x in product((1.0, -1.0), repeat=len(factors)) if math.prod(x) > 0)
    return [[factor / sign for factor, sign in zip(factors, each, strict=True)] for each in signs]


def by_signs(hypothesis: Hypothesis) -> Hypothesis:
    """Write `a*b > 0` as `a > 0 & b > 0 or a < 0 & b < 0`, which exact routes serve."""
    rows = [row for region in hypothesis.regions for row in region.nonlinear]
    splits = sum(len(factors_of(row)) - 1 for row in rows)
    if not splits or len(hypothesis.regions) * 2**splits > _MOST_CASES:
        return hypothesis
    groups = (
        [*region.linear, *chain.from_iterable(case)]
        for region in hypothesis.regions
        for case in product(*map(_cases, region.nonlinear))
    )
    return replace(hypothesis, regions=outermost(feasible_regions(hypothesis, groups)))
