"""Whether one hypothesis lies within another, or shares a part with it."""

from bih_pymc.hypotheses.expressions import solutions
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.hypotheses.names import Parameters
from bih_pymc.hypotheses.polyhedra import conflict
from bih_pymc.hypotheses.support import bound_rows, total_rows


def lies_within(inner: Hypothesis, outer: Hypothesis) -> bool:
    """Return whether it can be shown that wherever one hypothesis holds, another does."""
    if not set(outer.parameters) <= set(inner.parameters):
        return False
    outer = outer.substituted(solutions(inner.equalities)) if inner.equalities else outer
    if not all(tie.is_constant and not tie.constant for tie in outer.equalities):
        return False
    # A tie puts `a = b` on the edge of `a > b`, not inside it.
    around = [region for region in outer.regions if not conflict(region.linear)]
    return set(outer.nonlinear_equalities) <= set(inner.nonlinear_equalities) and all(
        any(map(region.lies_within, around)) for region in inner.regions
    )


def overlap(one: Hypothesis, other: Hypothesis, parameters: Parameters) -> bool:
    """Return whether two sets of linear inequalities can hold at once; False for other kinds."""
    if any(each.has_equality or each.nonlinear for each in (one, other)):
        return False
    named = {*one.parameters, *other.parameters}
    support = [*bound_rows(parameters, named), *total_rows(parameters, named)]
    return any(
        not conflict([*a.linear, *b.linear, *support]) for a in one.regions for b in other.regions
    )
