"""Read the terms of a constraint as products of powers of sums of cells.

Rates, odds and odds ratios are all such products, however a hypothesis spells them.
"""

from collections import Counter
from dataclasses import dataclass

from bih_pymc.hypotheses import Expression

type Cells = frozenset[int]


class UnfitError(Exception):
    """A hypothesis does not have the form that a closed form or a quadrature needs."""


@dataclass(frozen=True)
class Monomial:
    """A product of powers of sums of cells, or its logarithm."""

    powers: frozenset[tuple[Cells, int]]
    is_log: bool = False

    @classmethod
    def of(cls, powers: Counter[Cells], is_log: bool = False) -> "Monomial":
        """Return the product of some powers, without those that have cancelled."""
        return cls(frozenset(item for item in powers.items() if item[1]), is_log)


def sums_in(expression: Expression) -> dict[Cells, float]:
    """Return the linear terms as sums of the cells that have one weight, with that weight."""
    cells: dict[float, set[int]] = {}
    for position, weight in expression.terms:
        cells.setdefault(weight, set()).add(position)
    return {frozenset(each): weight for weight, each in cells.items()}


def powers_of(row: Expression) -> Counter[Expression]:
    """Return the factors of a product with their whole powers. Anything else is one factor."""
    if row.terms or row.constant or [weight for _, weight in row.calls] != [1.0]:
        return Counter({row: 1})
    ((call, _),) = row.calls
    first, last, powers = call.arguments[0], call.arguments[-1], Counter[Expression]()
    if call.function == "product":
        for factor in call.arguments:
            powers.update(powers_of(factor))
    elif call.function == "power" and last.is_constant and last.constant % 1 == 0:
        powers.update({base: int(last.constant) * k for base, k in powers_of(first).items()})
    else:
        powers[row] = 1
    return powers


def weights_of(expression: Expression) -> dict[Monomial, float]:
    """Write an expression, but for its constant, as a weighted sum of quantities."""
    sums = sums_in(expression)
    weights = {Monomial(frozenset({(cells, 1)})): weight for cells, weight in sums.items()}
    for call, weight in expression.calls:
        is_log, powers = call.function == "log", Counter[Cells]()
        product = call.arguments[0] if is_log else Expression(calls=((call, 1.0),))
        for base, power in powers_of(product).items():
            if base.calls or base.constant or list(sums_in(base).values()) != [1]:
                raise UnfitError("A factor is not a plain sum of cells.")
            powers[base.parameters] += power
        quantity = Monomial.of(powers, is_log)
        weights[quantity] = weights.get(quantity, 0.0) + weight
    return weights
