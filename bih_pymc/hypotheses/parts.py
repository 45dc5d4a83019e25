"""A hypothesis as the single constraints that its author wrote, in the author's words."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from bih_pymc.errors import HypothesisError
from bih_pymc.hypotheses.expansion import Constraint, Expansion
from bih_pymc.hypotheses.expressions import Expression, number, parameter
from bih_pymc.hypotheses.grammar import parse
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.hypotheses.links import on_link_scale, unlinked
from bih_pymc.hypotheses.names import Parameters
from bih_pymc.hypotheses.reader import tokenized
from bih_pymc.hypotheses.reduction import Reduction

_SIGN = re.compile(r"[-+\N{MINUS SIGN}\N{EN DASH}](?![^\[]*\])")
"""A plus or a minus outside an index, which makes a text need brackets when it is subtracted."""


@dataclass(frozen=True)
class Quantity:
    """An expression, and what to call it."""

    name: str
    value: Expression


@dataclass(frozen=True)
class Part:
    """One comparison of two quantities, such as `a > b` within `a > b > c`."""

    left: Quantity
    relation: str
    right: Quantity
    alone: Hypothesis
    """The hypothesis that says no more than this."""
    delta: float

    @property
    def contrast(self) -> Quantity:
        """The quantity that is held within `interval`."""
        left, right = self.left, self.right
        if left.value.is_constant or right.value.is_constant:
            return right if left.value.is_constant else left
        is_parameter = right.value == parameter(min(right.value.parameters))
        less = f"({right.name})" if not is_parameter and _SIGN.search(right.name) else right.name
        return Quantity(f"{left.name} - {less}", left.value - right.value)

    @property
    def directed_contrast(self) -> Quantity:
        """The `contrast`, with the side first that the hypothesis says is the larger."""
        return (
            replace(self, left=self.right, right=self.left) if self.relation == "<" else self
        ).contrast

    @property
    def interval(self) -> tuple[float, float]:
        """The values of the contrast that meet the comparison."""
        fixed = [side.value.constant for side in (self.left, self.right) if side.value.is_constant]
        edge = sum(fixed)
        if self.relation in "=~":
            reach = self.delta if self.relation == "~" else 0.0
            return edge - reach, edge + reach
        is_above = (self.relation == ">") != self.left.value.is_constant
        return (edge, math.inf) if is_above else (-math.inf, edge)


def parts_of(
    hypothesis: Hypothesis,
    parameters: Parameters,
    delta: float | None,
    define: Mapping[str, str] | None,
    as_written: bool = False,
) -> list[list[Part]]:
    """Return the comparisons of each alternative that can hold and that adds something.

    Unless they are wanted `as_written`, they name only the parameters of the hypothesis. So a comparison
    of risks is put on the link scale where the hypothesis was.
    """
    ((arithmetic, tokens),) = tokenized({hypothesis.name: hypothesis.text}, parameters, define)
    tree = parse(arithmetic.source, tokens)
    written = arithmetic.names_in(tree)
    reduction = Reduction(arithmetic.source, parameters)

    def named(value: Expression) -> Quantity:
        return Quantity(written.get(value) or value.spell(parameters.short_names), value)

    def part(constraints: list[Constraint]) -> Part:
        first = constraints[0]
        left, right = named(first.left), named(first.right)
        alone = reduction.hypothesis(f"{left.name} {first.relation} {right.name}", [constraints])
        whole = Part(left, first.relation, right, alone, delta or 0.0)
        if as_written or first.slack.parameters <= known:
            return whole
        linear = Quantity(
            f"{whole.contrast.name} on the link scale", unlinked(left.value - right.value)
        )
        return replace(whole, left=linear, right=named(number(0.0)), alone=on_link_scale(alone))

    alternatives, known = [], set(hypothesis.parameters)
    for constraints in Expansion(arithmetic, delta).alternatives(tree):
        comparisons: dict[object, list[Constraint]] = {}
        for constraint in constraints:
            left, right = constraint.left, constraint.right
            is_tie = constraint.relation == "="
            if (
                left - right != number(0.0)
                and unlinked(constraint.slack, is_tie=is_tie).parameters <= known
            ):
                comparisons.setdefault((left, constraint.relation, right), []).append(constraint)
        try:
            reduction.hypothesis("", [constraints])
        except HypothesisError:
            continue
        alternatives.append([part(each) for each in comparisons.values()])
    return alternatives
