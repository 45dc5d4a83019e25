"""Whether one hypothesis lies within another, or shares a part with it."""

from collections.abc import Iterator
from functools import partial
from itertools import product

from bih_pymc.hypotheses.cells import covers_everything
from bih_pymc.hypotheses.expressions import Call, Expression, combine, eliminate, parameter
from bih_pymc.hypotheses.hypothesis import Hypothesis, Region
from bih_pymc.hypotheses.names import Parameters
from bih_pymc.hypotheses.polyhedra import conflict
from bih_pymc.hypotheses.support import bound_rows, total_rows


def lies_within(inner: Hypothesis, outer: Hypothesis) -> bool:
    """Return whether it can be shown that wherever one hypothesis holds, another does."""
    if not set(outer.parameters) <= set(inner.parameters):
        return False
    outer = outer.substituted(eliminate(inner.equalities)[0]) if inner.equalities else outer
    if not all(tie.is_constant and not tie.constant for tie in outer.equalities):
        return False
    # A tie puts `a = b` on the edge of `a > b`, not inside it.
    around = [region for region in outer.regions if not conflict(region.linear)]
    return set(outer.nonlinear_equalities) <= set(inner.nonlinear_equalities) and all(
        any(map(region.lies_within, around)) for region in inner.regions
    )


def lies_on_bound(hypothesis: Hypothesis, parameters: Parameters) -> bool:
    """Return whether the equalities put a parameter, or a sum of shares, on its bound."""
    solved, named = eliminate(hypothesis.equalities)[0], set(hypothesis.parameters)
    rows = [*bound_rows(parameters, named), *total_rows(parameters, named)]
    return any(row.substitute(solved) == Expression() for row in rows)


def exclude_each_other(one: Hypothesis, other: Hypothesis, parameters: Parameters) -> bool:
    """Return whether two hypotheses can be shown never to hold at once."""
    flat = partial(_flattened, {})
    solved, remainders = eliminate(map(flat, (*one.ties, *other.ties)))
    if any(remainders.values()):
        return True
    named = {*one.parameters, *other.parameters}
    support = [*bound_rows(parameters, named), *total_rows(parameters, named)]
    pairs = (
        (*_with_bands(a), *_with_bands(b), *support) for a, b in product(one.regions, other.regions)
    )
    return all(conflict([flat(row).substitute(solved) for row in rows]) for rows in pairs)


def range_edges(hypothesis: Hypothesis) -> list[Expression]:
    """Return the inequalities that bound one quantity from both sides, or keep it out of a range."""
    places: dict[Call, int] = {}
    rows = (row for region in hypothesis.regions for row in region.rows)
    flat = {row: _flattened(places, row).normalized() for row in rows}
    edges = {Expression(row.terms): row.constant for row in flat.values()}
    return [
        row
        for row, each in flat.items()
        if each.constant + edges.get(-Expression(each.terms), -each.constant)
    ]


def leaves_nothing_out(hypothesis: Hypothesis) -> bool:
    """Return whether nonlinear alternatives, such as `a*b > 1 or a*b < 1`, are shown to cover all."""
    flat = partial(_flattened, {})
    regions = [Region(tuple(map(flat, _with_bands(region)))) for region in hypothesis.regions]
    return all(map(_is_defined, hypothesis.nonlinear)) and covers_everything(regions)


def _with_bands(region: Region) -> Iterator[Expression]:
    """Yield a region's rows, with each equality on an atom as the two edges of its rounding error."""
    for row in region.rows:
        match row.calls:
            case [(Call("is_zero", [tie, rounding]), weight)] if weight > 0:
                yield from (rounding - side for side in (tie, -tie))
            case _:
                yield row


def _is_defined(row: Expression) -> bool:
    """Return whether an expression has a value almost everywhere, as a root or a logarithm has not."""
    for call, _ in row.calls:
        last = call.arguments[-1]
        is_root = call.function == "power" and not (last.is_constant and last.constant % 1 == 0)
        if is_root or call.function in ("log", "sqrt"):
            return False
    return all(map(_is_defined, row.nested))


def _flattened(places: dict[Call, int], row: Expression) -> Expression:
    """Take each nonlinear term as a new parameter, which can hide a conflict but makes none."""
    terms = [(parameter(places.setdefault(call, -1 - len(places))), w) for call, w in row.calls]
    return combine([(Expression(row.terms, row.constant), 1.0), *terms]) if terms else row
