"""What every check gives: how far its results lie from a calibrated method's, in standard errors."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

LIMIT = 4.0
"""Past this many standard errors a check fails. Each looks at about ten statistics."""


@dataclass(frozen=True)
class Verdict:
    """The worst statistic of the results as they are, and of the same with a fault planted."""

    worst: float
    planted: float
    figures: tuple[str, ...] = ()


@dataclass(frozen=True)
class Check:
    """One simulation, how to judge many of them, and how many to run in full and quickly."""

    name: str
    once: Callable[[np.random.Generator], np.ndarray]
    judge: Callable[[np.ndarray], Verdict]
    full: int
    quick: int

    def run(self, count: int) -> Verdict:
        """Run the first so many of a fixed series of simulations."""
        return self.judge(
            np.array([self.once(np.random.default_rng([1, k])) for k in range(count)])
        )
