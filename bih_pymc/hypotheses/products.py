"""Constraints on the sign of a product, such as an indirect effect, as constraints on its factors."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, product

from bih_pymc.hypotheses.expressions import Expression, apply, combine
from bih_pymc.hypotheses.hypothesis import Hypothesis, Region, contradiction, outermost
from bih_pymc.hypotheses.polyhedra import conflict, irredundant

_MOST_CASES = 64


def _factors(row: Expression) -> Iterator[Expression]:
    """Yield factors whose product is a positive multiple of an expression. A shared one is taken out."""
    if row.terms or row.constant or any(call.function != "product" for call, _ in row.calls):
        yield row
        return
    terms = [([x for each in call.arguments for x in _factors(each)], w) for call, w in row.calls]
    (first, weight), *others = terms
    if not others:
        yield from (first[0] / math.copysign(1, weight), *first[1:])
    elif shared := next((x for x in first if all(x in factors for factors, _ in others)), None):
        rests = (
            (apply("product", [*x[: x.index(shared)], *x[x.index(shared) + 1 :]]), w)
            for x, w in terms
        )
        yield from (shared, *_factors(combine(rests)))
    else:
        yield row


def _is_flat(row: Expression) -> bool:
    """Return whether no product within a product has a weight, which `_factors` would drop."""
    inner = [each for each in row.nested if each.calls]
    return all(abs(w) == 1 for each in inner for _, w in each.calls) and all(map(_is_flat, inner))


def factors_of(row: Expression) -> list[Expression]:
    """Return linear factors whose product has the sign of an expression; else the expression alone."""
    factors = list(_factors(row)) if len(row.calls) == 1 or _is_flat(row) else [row]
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
    regions = []
    for region in hypothesis.regions:
        for case in product(*map(_cases, region.nonlinear)):
            split = Region.of([*region.linear, *chain.from_iterable(case)])
            if not conflict(linear := list(dict.fromkeys(split.linear))):
                regions.append(Region(tuple(irredundant(linear)), split.nonlinear))
    if not regions:
        raise contradiction(hypothesis)
    return replace(hypothesis, regions=outermost(regions))
