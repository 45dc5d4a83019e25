"""Constraints that mix coefficients with variances, such as a standardised effect.

`coefficients` holds their positions. Any other parameter counts as a variance.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from dataclasses import replace

from bih_pymc.hypotheses.expressions import Call, Expression, apply, combine, number
from bih_pymc.hypotheses.hypothesis import Hypothesis


def cohens_d(
    difference: Expression, named: Iterable[int], score_variances: Mapping[int, Expression]
) -> Expression:
    """Divide a difference by the SD of a score, pooled over the coefficients that it compares.

    What cancels in the difference, as the intercept of two marginal means does, is not compared.
    """
    compared = sorted(difference.parameters or named)
    variances = dict.fromkeys(score_variances[position] for position in compared)
    sd = apply("sqrt", [combine((each, 1 / len(variances)) for each in variances)])
    return apply("product", [difference, apply("power", [sd, number(-1)])])


def names_coefficient(row: Expression, coefficients: Collection[int]) -> bool:
    """Return whether any coefficient occurs in an expression."""
    return any(position in coefficients for position in row.parameters)


def names_variance(row: Expression, coefficients: Collection[int]) -> bool:
    """Return whether any variance occurs in an expression."""
    return any(position not in coefficients for position in row.parameters)


def is_linear_given_variances(row: Expression, coefficients: Collection[int]) -> bool:
    """Return whether an expression is linear in the coefficients once the variances are fixed."""
    for call, _ in row.calls:
        moving = [each for each in call.arguments if names_coefficient(each, coefficients)]
        is_multiple = call.function == "product" and len(moving) == 1
        if moving and not (is_multiple and is_linear_given_variances(moving[0], coefficients)):
            return False
    return True


def is_conditionally_normal(hypothesis: Hypothesis, coefficients: Collection[int]) -> bool:
    """Return whether given variances leave a hypothesis on coefficients with linear equalities."""
    mixed = (row for row in hypothesis.constraints if names_variance(row, coefficients))
    return all(
        names_coefficient(row, coefficients) and is_linear_given_variances(row, coefficients)
        for row in (*mixed, *hypothesis.nonlinear_equalities)
    )


def standardizers(rows: Iterable[Expression], coefficients: Collection[int]) -> list[Expression]:
    """Return the variances whose square roots stand in one constraint with a coefficient."""
    mixed = (row for row in rows if names_coefficient(row, coefficients))
    return list(dict.fromkeys(found for row in mixed for found in _under_roots(row, coefficients)))


def _under_roots(row: Expression, coefficients: Collection[int]) -> Iterator[Expression]:
    for call, _ in row.calls:
        base = call.arguments[0]
        if _is_root(call) and not names_coefficient(base, coefficients):
            yield from _linear_parts(base)
        else:
            for argument in call.arguments:
                yield from _under_roots(argument, coefficients)


def _linear_parts(row: Expression) -> Iterator[Expression]:
    if row.terms:
        yield Expression(row.terms)
    for argument in row.nested:
        yield from _linear_parts(argument)


def _is_root(call: Call) -> bool:
    exponent = call.arguments[-1]
    is_half = call.function == "power" and exponent.is_constant and abs(exponent.constant) == 0.5
    return is_half or call.function == "sqrt"


def _radicand(factor: Expression) -> Expression | None:
    """Return what stands under the root, if a factor is a square root or a power of one."""
    if factor.terms or factor.constant or len(factor.calls) != 1 or factor.calls[0][1] < 0:
        return None
    call = factor.calls[0][0]
    if _is_root(call):
        return call.arguments[0]
    return _radicand(call.arguments[0]) if call.function == "power" else None


def _is_positive(radicand: Expression | None, variances: Set[int]) -> bool:
    if radicand is None or radicand.calls or radicand.constant < 0:
        return False
    return all(position in variances and weight > 0 for position, weight in radicand.terms)


def simplified(slack: Expression, variances: Set[int]) -> Expression:
    """Return an expression with the same sign that is linear in more cases.

    `(a - b) / sd` becomes `a - b`, and in `abs(a - b) / sd - 1` the `abs` moves outside.
    """
    split = []
    for call, weight in slack.calls:
        factors = call.arguments if call.function == "product" else ()
        roots = tuple(each for each in factors if _radicand(each))
        rest = [each for each in factors if each not in roots]
        if not roots or len(rest) != 1:
            return slack
        split.append((rest[0], roots, weight))
    (_, first, _), *others = split
    is_common = not (slack.terms or slack.constant) and all(each[1] == first for each in others)
    if is_common and all(_is_positive(_radicand(root), variances) for root in first):
        return combine((numerator, weight) for numerator, _, weight in split)
    parts = [(_distributed(numerator, roots), weight) for numerator, roots, weight in split]
    return combine([(Expression(slack.terms, slack.constant), 1.0), *parts])


def _distributed(numerator: Expression, positive: tuple[Expression, ...]) -> Expression:
    is_maximum = [call.function for call, _ in numerator.calls] == ["max"]
    if not is_maximum or numerator.terms or numerator.constant:
        return apply("product", [numerator, *positive])
    ((call, weight),) = numerator.calls
    options = [apply("product", [option, *positive]) for option in call.arguments]
    return combine([(apply("max", options), weight)])


def without_divisors(hypothesis: Hypothesis, variances: Set[int]) -> Hypothesis:
    """Write an equality such as `(a - b) / sd = 0` as the tie `a = b`, which draws can meet."""
    ties = tuple(simplified(tie, variances) for tie in hypothesis.nonlinear_equalities)
    return replace(hypothesis, nonlinear_equalities=ties).rewritten({})


def at_variances(hypothesis: Hypothesis, variances: Mapping[int, float]) -> Hypothesis:
    """Return the constraints on the coefficients that remain once the variances have values."""
    if variances.keys().isdisjoint(hypothesis.parameters):
        return hypothesis
    return hypothesis.rewritten({position: number(x) for position, x in variances.items()})
