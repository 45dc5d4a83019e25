"""Serial correlation along a predictor that is each row's time.

1. A numeric predictor is a time if its name says so, or its values are calendar years. Any other is one
   if its values are mostly one step apart, and no two rows of a series share one.
2. The residuals are split into their mean at each time, and the deviations from that. The means are one
   series. The deviations are a series for each cell of the factors, if a cell has one row at each time.
3. The tests are on the first autocorrelation of each part, and on whether the rows of one time are alike.
4. An autoregression of order 2 gives each part's correlation matrix R. With X its whitened design, the
   sandwich is `X.T @ R @ X`. That is a parametric long-run variance (den Haan & Levin, 1997). Unlike a
   kernel estimate it is not far too small for a short series with a long memory.
5. A smooth curve around a line looks like a memory longer than any. So no trend is taken to be less sure
   than that of a random walk, whose steps are those of the residuals.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy.special import fdtrc, ndtr

from bih_pymc.assumptions.checks import least_of
from bih_pymc.assumptions.sandwich import Sandwich
from bih_pymc.data import words
from bih_pymc.data.columns import Factor, Numeric
from bih_pymc.data.design import Block, cells_of
from bih_pymc.hypotheses import Array

_SHORTEST = 10
"""A series with fewer times can show no correlation, and is more likely a ladder of doses."""
_STEP_TOLERANCE, _REGULAR_SHARE = 0.12, 0.6
"""Months differ by 11% in days. Trading days, or a series with a fifth missing, have 80% single steps."""
_YEARS = 1700, 2100
"""Few other quantities keep to whole numbers in this range."""
_MOST_MOMENTUM = 1 / 3
"""The random walk's steps may be correlated so far, which doubles its variance."""


class Timing(NamedTuple):
    """When each row was observed."""

    name: str
    places: NDArray[np.intp]
    """The rank of each row's time among the distinct ones."""
    series: Sequence[NDArray[np.intp]]
    """The rows of each cell in the order of time, if there are several series side by side."""


@dataclass(frozen=True, eq=False)
class Autoregression:
    """Some residuals in one or several series."""

    residuals: Array
    rows: Sequence[NDArray[np.intp]]
    """The rows of each series, in the order of time."""

    def _products(self, order: int) -> list[float]:
        """Sum the products at the lags 0, 1 and 2, of the residuals or of their steps."""
        parts = [np.diff(self.residuals[rows], order) for rows in self.rows]
        return [float(sum(x[lag:] @ x[: len(x) - lag] for x in parts)) for lag in range(3)]

    @cached_property
    def _autocorrelations(self) -> tuple[float, float]:
        """Those at the lags 1 and 2."""
        zero, one, two = self._products(0)
        return (one / zero, two / zero) if zero else (0.0, 0.0)

    @property
    def _fitted(self) -> int:
        """The levels and the trend, each of which lowers an autocorrelation by about 1 / n."""
        return len(self.rows) + 1

    @property
    def p_value(self) -> float:
        n, count = len(self.residuals), len(self.rows)
        free = (
            n if count == 1 else n * (count - 1) / count
        )  # Deviations add up to zero at each time.
        return float(2 * ndtr(-abs(self._autocorrelations[0] + self._fitted / n) * math.sqrt(free)))

    @cached_property
    def partial_autocorrelations(self) -> tuple[float, float]:
        """Those at the lags 1 and 2, less their bias to first order (Shaman & Stine, 1988)."""
        (one, two), n, fitted = self._autocorrelations, len(self.residuals), self._fitted
        second = (two - one**2) / (1 - one**2)
        first = one + (fitted * (1 + one) + 3 * len(self.rows) * one) / n
        second += (fitted + 1 + 3 * second) / n
        most = 1 - len(self.rows) / n  # A longer memory cannot be told from a random walk.
        return float(np.clip(first, -most, most)), float(np.clip(second, -most, most))

    def long_run(self, design: Array) -> tuple[Array, float]:
        """Return `X.T @ R @ X` for this part of the whitened design, and its degrees of freedom."""
        (first, second), n = self.partial_autocorrelations, len(design)
        lagged, plain, parts = (
            first * (1 - second),
            design.T @ design,
            [design[x] for x in self.rows],
        )

        def correlated(part: Array) -> Array:
            # This filter sums the earlier rows, each times its autocorrelation.
            sums = part.T @ scipy.signal.lfilter(
                [1, first - lagged], [1, -lagged, -second], part, 0
            )
            return sums + sums.T - part.T @ part

        ratio = np.sum([correlated(x) for x in parts], axis=0)
        # The fit has taken up the slow part of the errors, and so has left too small a variance.
        inflation = max(n - np.trace(plain), 1) / max(n - np.trace(ratio), 1)
        df = max(n * (1 - lagged - second) / (4 * (1 + second)), 1)  # By the delta method.
        centred = [x - x.mean(axis=0) for x in parts]
        trends = sum(np.trace(correlated(x)) for x in centred)
        (squares, *_), (steps, neighbours, _) = self._products(0), self._products(1)
        if first <= 0 or not steps or trends < 1e-9:
            return inflation * ratio, df
        momentum = np.clip(neighbours / steps, 0, _MOST_MOMENTUM)
        of_walk = (
            steps
            / squares
            * (1 + momentum)
            / (1 - momentum)
            * sum((x.cumsum(axis=0) ** 2).sum() for x in centred)
        )
        reached = float(inflation * trends / of_walk)
        # Near that bound, the error can hardly be larger than it seems.
        df = min(df / max(1 - reached, 1e-3) ** 2, max(df, n / 3))
        return plain + (inflation * ratio - plain) / max(reached, 1), df


@dataclass(frozen=True, eq=False)
class Series:
    """The residuals of rows that were observed over time, each of which stands for `counts` alike ones."""

    timing: Timing
    residuals: Array
    counts: Array

    @cached_property
    def _sizes(self) -> Array:
        return np.bincount(self.timing.places, self.counts)

    def _split(self, values: Array) -> tuple[Array, Array]:
        """Return the means at each time, scaled to the variance of one row, and the rows' deviations."""
        means = np.bincount(self.timing.places, self.counts * values) / self._sizes
        return means * np.sqrt(self._sizes), (values - means[self.timing.places]) * np.sqrt(
            self.counts
        )

    @cached_property
    def _parts(self) -> tuple[Autoregression, Autoregression]:
        means, deviations = self._split(self.residuals)
        return Autoregression(means, [np.arange(len(means))]), Autoregression(
            deviations, self.timing.series
        )

    def _mean_squares(self, fitted: float) -> tuple[float, float, float]:
        """Return those between and within the times, and the degrees of freedom of the latter."""
        between, within = (float(each.residuals @ each.residuals) for each in self._parts)
        df = float(self._sizes.sum() - len(self._sizes))
        between /= max(len(self._sizes) - fitted, 1)
        return between, within / df if df >= _SHORTEST else between, df

    @cached_property
    def test(self) -> tuple[float, str]:
        """The p value of the clearest sign of dependence, and a clause that names it."""
        name, parts = self.timing.name, [each for each in self._parts if each.rows]
        words = "neighbours in {} have correlated errors (r = {:.2f})".format
        found = [(each.p_value, words(name, each.partial_autocorrelations[0])) for each in parts]
        between, within, df = self._mean_squares(2)
        if df >= _SHORTEST and within:
            found.append(
                (
                    fdtrc(len(self._sizes) - 2, df, between / within),
                    f"rows that share their {name} have alike errors",
                )
            )
        place, p_value = least_of([each for each, _ in found])
        return p_value, found[place][1]

    def sandwich(self, design: Array, cov_factor: Array) -> Sandwich:
        """Return the sandwich for the whitened design (n, p) of the model's `cov_factor`."""
        designs = [np.column_stack(each) for each in zip(*map(self._split, design.T), strict=True)]
        between, within, within_df = self._mean_squares(float((designs[0] ** 2).sum()))
        overall = np.average([between, within], weights=[len(self._sizes), within_df])
        ratio, dfs = np.eye(design.shape[1]), []
        for part, own, variance in zip(self._parts, designs, (between, within), strict=True):
            plain = own.T @ own
            long_run, df = part.long_run(own) if part.rows else (plain, math.inf)
            ratio += variance / overall * long_run - plain
            dfs.append(df)
        return Sandwich(cov_factor, ratio, df=min(dfs))


def series_of(blocks: Sequence[Block], residuals: Array, counts: Array) -> Series | None:
    """Return the series along the first predictor that is a time, if there is one."""
    timing = time_in(blocks, counts.max() == 1)
    return Series(timing, residuals, counts) if timing else None


def time_in(blocks: Sequence[Block], are_single: bool) -> Timing | None:
    """Return the first predictor that is a time. `are_single` says that no row stands for several."""
    factors = list({x.name: x for block in blocks for x in block.factors}.values())
    numbers = {block.number.name: block.number for block in blocks if block.number}
    for number in sorted(numbers.values(), key=lambda x: not _is_called_time(x)):
        values, is_called_time = number.values, _is_called_time(number)
        if not (
            is_called_time or (are_single and _may_be_time(values, math.prod(map(len, factors))))
        ):
            continue
        times, places = np.unique(values, return_inverse=True)
        if len(times) < _SHORTEST:
            continue
        for parts in _partitions(len(values), factors) if are_single else ():
            ordered = [rows[values[rows].argsort()] for rows in parts]
            steps = [np.diff(values[rows]) for rows in ordered]
            is_series = (x.min() > 0 if is_called_time else _is_regular(x) for x in steps)
            if min(map(len, ordered)) >= _SHORTEST and all(is_series):
                return Timing(
                    number.name,
                    places,
                    ordered if len(ordered) > 1 and len(times) < len(values) else [],
                )
        if is_called_time:
            return Timing(number.name, places, [])
    return None


def _is_called_time(number: Numeric) -> bool:
    if len(number.sources) > 1:
        return False
    if any(name in words.TIME for name in number.sources):
        return True
    values, (first, last) = number.values, _YEARS
    return bool(first <= values[0] <= last and np.isin(values, range(first, last + 1)).all())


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
