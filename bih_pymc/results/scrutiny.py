"""What a verdict needs to know of a hypothesis beside its Bayes factor.

A Bayes factor says how much a hypothesis gains from the data. A narrow range can gain much and still
be probably false, an equality gains from a wide prior even where the estimates rule it out, and of two
nested hypotheses both can be true.
"""

import math
from dataclasses import dataclass

CLEARLY = 0.005
"""The p-value below which estimates clearly contradict an equality.

Between this and 0.05 a Bayes factor may rightly favour the equality, and the verdict only points to the
interval that excludes it.
"""
CLEARLY_OVER_STUDIES = 0.01
"""The same in a synthesis. It is less strict, since there each study adds its own favour to the equality."""
NARROW_BOUND = 0.25
"""The complexity below which a single bound, such as `p > 0.9`, or a relative margin counts as a range.

Only then can it beat its complement by 3 to 1 while it holds less than half of the posterior.
"""


@dataclass(frozen=True)
class Tie:
    """The estimate of a contrast that `=` holds at one value, or `~` between two."""

    name: str
    estimate: float
    se: float
    low: float
    high: float
    direction: int = 0
    """1 or -1 if another hypothesis of the call expects the contrast to be high or low.

    It is the first such hypothesis by name, so studies that share names agree on what is a positive effect.
    """

    @property
    def p_value(self) -> float:
        """The two-sided p-value of the allowed value that is nearest to the estimate."""
        distance = max(self.low - self.estimate, self.estimate - self.high, 0.0)
        return math.erfc(distance / self.se / math.sqrt(2))


@dataclass(frozen=True)
class Scrutiny:
    """How one hypothesis stands to the estimates and to the other hypotheses."""

    implies: tuple[str, ...] = ()
    """The hypotheses that hold wherever this one does."""
    probability: float = 0.0
    """Its probability under the unconstrained posterior, which is 0 with an equality."""
    range_share: float = 1.0
    """The share of the posterior that its ranges hold, which is 1 if it has none."""
    intervals: tuple[str, ...] = ()
    """The signed intervals of the contrasts that its ranges bound, as "a - b is -59 to 130"."""
    ties: tuple[Tie, ...] = ()
    p_value: float = 1.0
    """That of the joint test of all its `ties`."""
    studies: int = 1
    """In how many studies the hypothesis is to hold."""
    reversed_part: str = ""
    """One of its several comparisons, if that is an inequality which the estimates clearly reverse."""
    is_order_open: bool = False
    """Whether it has equalities, and inequalities that gain next to nothing beside them."""

    @property
    def is_contradicted(self) -> bool:
        """Whether the estimates clearly contradict its equalities."""
        return self.p_value < (CLEARLY if self.studies == 1 else CLEARLY_OVER_STUDIES)

    @property
    def is_improbable_range(self) -> bool:
        """Whether it has a range that is more probably false than true."""
        return self.range_share < 0.5
