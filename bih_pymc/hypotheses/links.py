"""Inverse links in a hypothesis, and the constraints that say the same without them."""

import math
from dataclasses import replace

from bih_pymc.hypotheses.expressions import (
    TIE_ROUNDING,
    Call,
    Expression,
    ModelFunction,
    apply,
    eliminate,
    number,
)
from bih_pymc.hypotheses.hypothesis import Hypothesis, Region, contradiction, feasible_regions


def logit(chance: Expression) -> Expression:
    """Return the log odds of a probability."""
    return apply("log", [chance]) - apply("log", [number(1.0) - chance])


def invlogit(log_odds: Expression) -> Expression:
    """Return the probability that has some log odds."""
    return apply("power", [apply("exp", [-log_odds]) - number(-1.0), number(-1.0)])


def inverse_link_of(call: Call) -> tuple[object, Expression]:
    """Return an increasing function and its argument, or else None in place of the function.

    That is "exp", "invlogit", or a model's mean outcome with all its other arguments.
    """
    first = call.arguments[0]
    if call.function == "exp":
        return "exp", first
    if isinstance(call.function, ModelFunction):
        return (call.function, call.arguments[1:]) if call.function.is_increasing else None, first
    inner = -first.calls[0][0].arguments[0] if first.calls else first
    return ("invlogit" if first.calls and invlogit(inner).calls == ((call, 1.0),) else None), inner


def unlinked(row: Expression, *, is_tie: bool = False) -> Expression:
    """Return a row with the same sign and the same Bayes factor, free of one inverse link if it can be."""
    calls = [(*inverse_link_of(call), weight) for call, weight in row.calls]
    if row.terms or not calls or not all(name and name == calls[0][0] for name, _, _ in calls):
        return row
    (name, first, weight), *others = calls
    level = -row.constant / weight
    if not others and 0 < level < {"exp": math.inf, "invlogit": 1}.get(name, 0):  # type: ignore[call-overload]
        edge = math.log(level if name == "exp" else level / (1 - level))
        return (first - number(edge)) / math.copysign(1, weight)
    # A tie between two such values weighs each common level by the link's slope, so it stays.
    if len(others) == 1 and not row.constant and not is_tie:
        ratio = -others[0][2] / weight
        if ratio == 1 or (ratio > 0 and name == "exp"):
            return (first - others[0][1] - number(math.log(ratio))) / math.copysign(1, weight)
    return row


def on_link_scale(hypothesis: Hypothesis) -> Hypothesis:
    """Write `exp(a) > 2` as `a > log(2)`, and `invlogit(a) > invlogit(b)` as `a > b`."""
    if not hypothesis.nonlinear:
        return hypothesis
    ties = Region.of([unlinked(tie, is_tie=True) for tie in hypothesis.ties])
    solved, remainders = eliminate(ties.linear)
    if any(abs(remainder) > TIE_ROUNDING for remainder in remainders.values()):
        raise contradiction(hypothesis)
    groups = ([unlinked(row).substitute(solved) for row in x.rows] for x in hypothesis.regions)
    regions = feasible_regions(hypothesis, groups)
    kept = tuple(tie for k, tie in enumerate(ties.linear) if k not in remainders)
    curved = tuple(tie.substitute(solved) for tie in ties.nonlinear)
    return replace(hypothesis, regions=regions, equalities=kept, nonlinear_equalities=curved)


def in_logarithms(row: Expression) -> Expression | None:
    """Write `a*x - b*y` or `a*x - b` of positive parameters as a row of the same sign in their logarithms."""
    weights = [*(weight for _, weight in row.terms), *filter(None, [row.constant])]
    if row.calls or len(weights) != 2 or weights[0] * weights[1] > 0:
        return None
    terms = tuple((position, math.copysign(1, weight)) for position, weight in row.terms)
    return Expression(terms, math.log(max(weights) / -min(weights)))
