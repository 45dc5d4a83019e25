"""Recognise linear constraints as a partial order on rescaled parameters."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from bih_pymc.hypotheses import Array, Expression
from bih_pymc.hypotheses.posets import Poset
from bih_pymc.probability.independent.downsets import Program, count_orderings, plan


@dataclass(frozen=True)
class Order:
    """A partial order and bounds on `slope * x + offset`, for each x in `poset.labels`.

    Each array has one entry for each label.
    """

    poset: Poset
    slope: Array
    offset: Array
    lower: Array
    upper: Array

    @cached_property
    def log_share_of_orderings(self) -> float | None:
        """The log mass if the elements are exchangeable and unbounded; None if too hard."""
        count = count_orderings(self.poset)
        return count and math.log(count) - math.log(math.factorial(len(self.slope)))

    @cached_property
    def programs(self) -> tuple[Program, Program] | None:
        """The recursions that integrate the order; None if they would blow up."""
        return plan(self.poset, self.poset.everything)

    @property
    def is_bounded(self) -> bool:
        """Whether any element is compared with a constant."""
        return bool(np.isfinite(self.lower).any() or np.isfinite(self.upper).any())


@lru_cache(maxsize=256)  # The prior and the posterior ask about the same constraints.
def as_order(rows: tuple[Expression, ...]) -> Order | None:
    """Return feasible inequalities as an order; None unless they link all parameters in pairs.

    `a > 2*b + 1` is an order on `a` and `2*b + 1`, unless another row needs `b` on another scale.
    """
    if any(len(row.terms) > 2 for row in rows):
        return None
    links: dict[int, list[Expression]] = {}
    for row in rows:
        if len(row.terms) == 2:
            for position, _ in row.terms:
                links.setdefault(position, []).append(row)
    waiting = [next(iter(links), rows[0].terms[0][0])]
    maps = {waiting[0]: (1.0, 0.0)}
    pairs = []
    while waiting:
        here = waiting.pop()
        slope, offset = maps[here]
        for row in links.get(here, ()):
            (_, weight), (there, other) = row.terms if row.terms[0][0] == here else row.terms[::-1]
            needed = -other * slope / weight, offset - row.constant * slope / weight
            if there not in maps:
                maps[there] = needed
                waiting.append(there)
            elif maps[there] != needed and not np.allclose(maps[there], needed, 1e-12, 0.0):
                return None
            pairs.append((here, there) if weight * slope > 0 else (there, here))
    if any(position not in maps for row in rows for position, _ in row.terms):
        return None
    poset = Poset.of(pairs) if pairs else Poset.single(here)
    lower, upper = dict.fromkeys(poset.labels, -np.inf), dict.fromkeys(poset.labels, np.inf)
    for row in (row for row in rows if len(row.terms) == 1):
        ((position, weight),) = row.terms
        slope, offset = maps[position]
        bound = offset - slope * row.constant / weight
        if weight * slope > 0:
            lower[position] = max(lower[position], bound)
        else:
            upper[position] = min(upper[position], bound)
    slopes, offsets = np.array([maps[position] for position in poset.labels]).T
    return Order(poset, slopes, offsets, np.array([*lower.values()]), np.array([*upper.values()]))
