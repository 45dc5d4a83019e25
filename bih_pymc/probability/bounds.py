"""Interval arithmetic on the logarithms of many positive numbers."""

from typing import NamedTuple

import numpy as np

from bih_pymc.hypotheses import Array


class Bounds(NamedTuple):
    """The logarithms between which each number lies."""

    low: Array
    high: Array

    def __truediv__(self, other: "Bounds") -> "Bounds":
        return Bounds(self.low - other.high, self.high - other.low)

    @property
    def odds(self) -> "Bounds":
        """The bounds on the odds, if these are on a probability."""
        with np.errstate(divide="ignore"):
            return Bounds(*(x - np.log(-np.expm1(x.clip(max=0))) for x in self))
