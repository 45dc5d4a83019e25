"""Tests of what a model says of the size of its errors."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtr, chdtrc, fdtr, ndtr

from bih_pymc.assumptions.checks import among, least_of, weight_of
from bih_pymc.data.design import Block, cells_of
from bih_pymc.hypotheses import Array

_FEWEST_ROWS = 4
"""With fewer residual degrees of freedom, the sizes of the residuals say nothing of their pattern."""


class Trend(NamedTuple):
    """The predictor with which the size of the errors changes most clearly."""

    predictor: str
    p_value: float
    """Allowing for all predictors that were tried."""


def variance_trend(
    sizes: Array, weights: Array, count: float, blocks: Sequence[Block], fitted: Array | None
) -> Trend | None:
    """Test whether the `sizes` of some residuals depend on the predictors (Koenker, 1981).

    Each factor is tried, each number and its square, and the `fitted` values. The rows have precision
    `weights`, and are worth `count` independent ones. The test uses the sizes' own variance, so it holds
    for errors that are not normal. Returns None if there is nothing to try.
    """
    if count < _FEWEST_ROWS:
        return None
    total = weights.sum()
    deviations = sizes - weights @ sizes / total
    weighted = weights * deviations
    if not (variance := weighted @ deviations / (count - 1)) > 1e-20 * total / count:
        return None
    tests = []
    for name, values in _numbers(blocks, fitted):
        centred = values - weights @ values / total
        for column in (centred, centred**2):
            mean = weights @ column / total
            # The square of a balanced number with two values is constant but for rounding.
            if (squares := weights @ column**2 - total * mean**2) > 1e-9 * total * mean**2:
                tests.append(Trend(name, chdtrc(1, (weighted @ column) ** 2 / squares / variance)))
            if values.min() == values.max() or _has_two_values(values):
                break
    for name, cells in _groupings(blocks):
        totals, sums = np.bincount(cells, weights), np.bincount(cells, weighted)
        totals, sums = totals[totals > 1e-9], sums[totals > 1e-9]
        if len(totals) > 1:
            joint = chdtrc(len(totals) - 1, sums**2 @ (1 / totals) / variance)
            single = chdtrc(1, sums**2 / totals / (1 - totals / total) / variance)
            tests.append(Trend(name, _joint_or_single(joint, single)))
    if not tests:
        return None
    place, p_value = least_of([each.p_value for each in tests])
    return Trend(tests[place].predictor, p_value)


def _has_two_values(values: Array) -> bool:
    return bool(((values == values.min()) | (values == values.max())).all())


def _numbers(blocks: Sequence[Block], fitted: Array | None) -> Iterator[tuple[str, Array]]:
    numbers = {block.number.name: block.number.values for block in blocks if block.number}
    yield from numbers.items()
    if fitted is not None and len(numbers) + any(block.factors for block in blocks) > 1:
        yield "the fitted values", fitted


def _groupings(blocks: Sequence[Block]) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each factor, and the cells of each term that crosses several."""
    factors = {factor.name: factor.codes for block in blocks for factor in block.factors}
    yield from factors.items()
    crossed = (block.factors for block in blocks if len(block.factors) > 1)
    for name, each in {":".join(x.name for x in each): each for each in crossed}.items():
        yield name, cells_of(each)


def _joint_or_single(joint: float, single: Array) -> float:
    """Combine the test of all groups with those of each against the rest, which find one odd group of many."""
    return (
        float(joint) if len(single) == 2 else least_of([joint, among(single.min(), len(single))])[1]
    )


def equal_variances_p_value(variances: Array, dfs: Array) -> float:
    """Test that some groups have one variance, by Bartlett's (1937) test and by each group's F ratio."""
    total, squares = dfs.sum(), dfs @ variances
    statistic = total * math.log(squares / total) - dfs @ np.log(variances)
    statistic /= 1 + ((1 / dfs).sum() - 1 / total) / (3 * (len(dfs) - 1))
    others = (squares - dfs * variances).clip(1e-300) / (total - dfs)
    below = fdtr(dfs, total - dfs, variances / others)
    return _joint_or_single(
        chdtrc(len(dfs) - 1, max(statistic, 0)), 2 * np.minimum(below, 1 - below)
    )


class Dispersion(NamedTuple):
    """How many times as much as a model allows some counts vary."""

    ratio: float
    p_value: float


def dispersion_of(squares: Array, kurtoses: Array, dfs: Array) -> Dispersion | None:
    """Test that squared Pearson residuals have the mean 1, from either side.

    Each has the variance 2 plus its excess kurtosis, and counts by its precision, so that rows with
    small expected counts do not swamp the others. `dfs` are what the fit leaves of each row.
    """
    precisions = dfs / (2 + kurtoses).clip(1e-9)
    if dfs.sum() < _FEWEST_ROWS:
        return None
    ratio, df = float(precisions @ squares / precisions.sum()), 2 * precisions.sum()
    return Dispersion(ratio, 2 * min(chdtr(df, df * ratio), chdtrc(df, df * ratio)))


class Kurtosis(NamedTuple):
    """What the tails of some errors mean for their variance."""

    excess: float
    p_value: float
    """Of normal tails, against heavier ones."""

    def efficiency(self, robust: bool | None = None) -> float:
        """Return the share of its degrees of freedom that a variance keeps (Browne, 1984), by degrees."""
        return (1 + max(self.excess, 0) / 2) ** -weight_of(self.p_value, robust)


def kurtosis_of(residuals: Array, counts: Array) -> Kurtosis:
    """Test the kurtosis of residuals that have one variance, of which each stands for `counts` rows.

    Its logarithm is nearly normal under normal errors, with the variance that Fisher (1930) gives.
    """
    n, squares = counts.sum(), residuals**2
    if n < 2 * _FEWEST_ROWS or not (second := counts @ squares):
        return Kurtosis(0.0, 1.0)
    ratio = (counts @ squares**2) / second**2 * n * (n + 1) / (3 * (n - 1))
    variance = 24 * n * (n - 2) * (n - 3) / ((n - 1) ** 2 * (n + 3) * (n + 5)) / 9
    sd = math.sqrt(math.log1p(variance))
    return Kurtosis(float(3 * ratio - 3), float(ndtr(-math.log(ratio) / sd - sd / 2)))
