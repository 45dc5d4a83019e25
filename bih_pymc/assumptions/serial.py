"""Serial correlation along a predictor that is each row's time.

1. A numeric predictor is a time if its values are mostly one step apart, and no two rows of a series
   share one. The rows are one series, or one for each cell of the factors.
2. The first autocorrelation of the residuals in that order gives the test.
3. An autoregression of order 2 gives the errors' correlation matrix R. With X the whitened design, the
   sandwich is `X.T @ R @ X`. That is a parametric long-run variance (den Haan & Levin, 1997). Unlike a
   kernel estimate it is not far too small for a short series with a long memory.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy.special import ndtr

from bih_pymc.assumptions.sandwich import Sandwich
from bih_pymc.data.columns import Factor
from bih_pymc.data.design import Block, cells_of
from bih_pymc.hypotheses import Array

_SHORTEST = 10
"""A series with fewer rows can show no correlation, and is more likely a ladder of doses."""
_STEP_TOLERANCE, _REGULAR_SHARE = 0.12, 0.6
"""Months differ by 11% in days. Trading days, or a series with a fifth missing, have 80% single steps."""


@dataclass(frozen=True, eq=False)
class Series:
    """The residuals of one or several time series."""

    time: str
    rows: Sequence[NDArray[np.intp]]
    """The rows of each series, in the order of time."""
    residuals: Array
    """Of all rows, as the model has them."""

    @cached_property
    def _autocorrelations(self) -> tuple[float, float]:
        """Those at the lags 1 and 2."""
        parts = [self.residuals[rows] for rows in self.rows]
        zero, one, two = (sum(x[lag:] @ x[: len(x) - lag] for x in parts) for lag in range(3))
        return (float(one / zero), float(two / zero)) if zero else (0.0, 0.0)

    @property
    def _fitted(self) -> int:
        """The levels and the trend, each of which lowers an autocorrelation by about 1 / n."""
        return len(self.rows) + 1

    @property
    def p_value(self) -> float:
        n = len(self.residuals)
        return float(2 * ndtr(-abs(self._autocorrelations[0] + self._fitted / n) * math.sqrt(n)))

    @cached_property
    def partial_autocorrelations(self) -> tuple[float, float]:
        """Those at the lags 1 and 2, less their bias to first order (Shaman & Stine, 1988)."""
        (one, two), n, fitted = self._autocorrelations, len(self.residuals), self._fitted
        second = (two - one**2) / (1 - one**2)
        first = one + (fitted * (1 + one) + 3 * len(self.rows) * one) / n
        second += (fitted + 1 + 3 * second) / n
        most = 1 - len(self.rows) / n  # A longer memory cannot be told from a random walk.
        return float(np.clip(first, -most, most)), float(np.clip(second, -most, most))

    def sandwich(self, design: Array, cov_factor: Array) -> Sandwich:
        """Return the sandwich for the whitened design (n, p) of the model's `cov_factor`."""
        (first, second), (n, size) = self.partial_autocorrelations, design.shape
        lagged = first * (1 - second)
        ratio = np.eye(size) - design.T @ design  # This is zero, but for cells without data.
        for part in (design[rows] for rows in self.rows):
            # This filter sums the earlier rows, each times its autocorrelation.
            sums = part.T @ scipy.signal.lfilter(
                [1, first - lagged], [1, -lagged, -second], part, 0
            )
            ratio += sums + sums.T - part.T @ part
        # The fit has taken up the slow part of the errors, and so has left too small a variance.
        ratio *= (n - size) / max(n - np.trace(ratio), 1)
        df = n * (1 - lagged - second) / (4 * (1 + second))  # By the delta method.
        return Sandwich(cov_factor, ratio, df=max(df, 1))


def series_of(blocks: Sequence[Block], residuals: Array) -> Series | None:
    """Return the series along the first predictor that is a time, if there is one."""
    found = time_in(blocks)
    return Series(*found, residuals) if found else None


def time_in(blocks: Sequence[Block]) -> tuple[str, list[NDArray[np.intp]]] | None:
    """Return the name of the first predictor that is a time, and the rows of each series in its order."""
    factors = list({x.name: x for block in blocks for x in block.factors}.values())
    numbers = {block.number.name: block.number.values for block in blocks if block.number}
    for name, values in numbers.items():
        if _may_be_time(values, math.prod(map(len, factors))):
            for parts in _partitions(len(values), factors):
                ordered = [rows[values[rows].argsort()] for rows in parts]
                if all(len(x) >= _SHORTEST and _is_regular(np.diff(values[x])) for x in ordered):
                    return name, ordered
    return None


def _partitions(count: int, factors: Sequence[Factor]) -> Iterator[list[NDArray[np.intp]]]:
    """Yield all rows as one series, and then those of each cell of some factors."""
    yield [np.arange(count)]
    if factors and math.prod(map(len, factors)) * _SHORTEST <= count:
        cells = cells_of(factors)
        sizes = np.bincount(cells)
        yield np.split(cells.argsort(kind="stable"), sizes[sizes > 0].cumsum()[:-1])


def _may_be_time(values: Array, most_series: int) -> bool:
    """Rule a predictor out from a part of its values, since sorting them all would take as long as the fit.

    The part is large enough for hundreds of pairs of continuous values to lie closer than any step could.
    """
    some = values[: 30 * math.isqrt(len(values))]
    distinct = np.unique(some)
    if len(distinct) < 2 or len(distinct) * most_series < len(some):
        return False
    return bool(np.diff(distinct).min() > np.ptp(distinct) / (10 * len(values)))


def _is_regular(steps: Array) -> bool:
    least = steps.min()
    return bool(least > 0 and np.mean(steps < least * (1 + _STEP_TOLERANCE)) >= _REGULAR_SHARE)
