"""Tests of what a model says of the size of its errors."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtr, chdtrc, fdtr, ndtr

from bih_pymc.assumptions.checks import HEAVY_TAILS, AssumptionCheck, among, least_of, weight_of
from bih_pymc.assumptions.predictors import Predictors
from bih_pymc.hypotheses import Array

_FEWEST_ROWS = 4
"""With fewer residual degrees of freedom, the sizes of the residuals say nothing of their pattern."""
_LEAST_DF = 0.25
"""A group with fewer is a single row, which the fit has matched."""


class Trend(NamedTuple):
    """The predictor with which the size of the errors changes most clearly."""

    predictor: str
    p_value: float
    """Allowing for all predictors that were tried."""


def variance_trend(
    residuals: Array,
    dfs: Array,
    predictors: Predictors,
    kurtosis: Callable[[Array], "Kurtosis"] | None,
) -> Trend | None:
    """Test whether the variance of some residuals, each worth `dfs` rows, depends on the predictors.

    Groups get Bartlett's test, on the degrees of freedom that the `kurtosis` of the rows leaves, given
    each row's variance (Box, 1953). Numbers get Koenker's test on the absolute residuals. Returns None
    if there is nothing to try.
    """
    tests, squares = [], dfs * residuals**2
    for name, cells in predictors.groupings.items():
        totals, sums = np.bincount(cells, dfs), np.bincount(cells, squares)
        if (is_used := totals > _LEAST_DF).sum() < 2 or not sums.any():
            continue
        variances = sums / totals.clip(_LEAST_DF)
        # A group without spread counts as one degree of freedom at the least variance.
        variances = np.where(varies := variances > 1e-20 * variances.max(), variances, 0)
        variances[~varies] = variances[varies].min() / totals[~varies].clip(1)
        p_value = equal_variances_p_value(variances[is_used], totals[is_used])
        if kurtosis and weight_of(p_value):  # Heavy tails can only weaken the evidence.
            efficiency = kurtosis(variances[cells]).efficiency()
            p_value = equal_variances_p_value(variances[is_used], efficiency * totals[is_used])
        tests.append(Trend(name, p_value))
    if predictors.numbers:
        tests += _koenker(np.abs(residuals), dfs, dfs.sum(), predictors, {})
    return _clearest(tests)


def count_trend(
    squares: Array, kurtoses: Array, dfs: Array, predictors: Predictors
) -> Trend | None:
    """Test whether squared Pearson residuals depend on the predictors, weighted as in `dispersion_of`."""
    precisions = dfs / (2 + kurtoses).clip(1e-9)
    count = dfs[precisions > 0].sum()
    return _clearest(_koenker(squares, precisions, count, predictors, predictors.groupings))


def _clearest(tests: Sequence[Trend]) -> Trend | None:
    if not tests:
        return None
    place, p_value = least_of([each.p_value for each in tests])
    return Trend(tests[place].predictor, p_value)


def _koenker(
    sizes: Array,
    weights: Array,
    count: float,
    predictors: Predictors,
    groupings: Mapping[str, np.ndarray],
) -> list[Trend]:
    """Regress the `sizes` of residuals on each number, its square, and each grouping (Koenker, 1981).

    The rows have precision `weights`, and are worth `count` independent ones. The test uses the sizes' own
    variance, so it holds for errors that are not normal.
    """
    if count < _FEWEST_ROWS:
        return []
    total = weights.sum()
    deviations = sizes - weights @ sizes / total
    weighted = weights * deviations
    if not (variance := weighted @ deviations / (count - 1)) > 1e-20 * total / count:
        return []
    tests, numbers = [], dict(predictors.numbers)
    if numbers and predictors.fitted is not None and len(numbers) + len(predictors.groupings) > 1:
        numbers["the fitted values"] = predictors.centred(predictors.fitted)
    for name, values in numbers.items():
        squared = values * values
        first, second, fourth = weights @ values, weights @ squared, weights @ (squared * squared)
        for column, spread in (
            (values, second - first**2 / total),
            (squared, fourth - second**2 / total),
        ):
            if spread > 1e-9 * (second if column is values else fourth):
                tests.append(Trend(name, chdtrc(1, (weighted @ column) ** 2 / spread / variance)))
    for name, cells in groupings.items():
        totals, sums = np.bincount(cells, weights), np.bincount(cells, weighted)
        totals, sums = totals[totals > 1e-9 * total], sums[totals > 1e-9 * total]
        if len(totals) > 1:
            joint = chdtrc(len(totals) - 1, sums**2 @ (1 / totals) / variance)
            single = chdtrc(1, sums**2 / totals / (1 - totals / total) / variance)
            tests.append(Trend(name, _joint_or_single(joint, single)))
    return tests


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
    if dfs[precisions > 0].sum() < _FEWEST_ROWS:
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


def kurtosis_of(residuals: Array, counts: Array, sizes: Array | None = None) -> Kurtosis:
    """Test the kurtosis of residuals that have one variance, of which each stands for `counts` rows.

    Its logarithm is nearly normal under normal errors, with the variance that Fisher (1930) gives. Its size
    comes from the jackknife of a log variance (Miller, 1968), since the plain kurtosis of a sample is far
    too small where tails are heavy. `sizes` are those of the rows' groups, if each has its own variance.
    """
    n, squares = counts.sum(), residuals**2
    if n < 2 * _FEWEST_ROWS or not (second := counts @ squares):
        return Kurtosis(0.0, 1.0)
    ratio = (counts @ squares**2) / second**2 * n * (n + 1) / (3 * (n - 1))
    variance = 24 * n * (n - 2) * (n - 3) / ((n - 1) ** 2 * (n + 3) * (n + 5)) / 9
    sd = math.sqrt(math.log1p(variance))
    people = np.maximum(n if sizes is None else sizes, 2)
    changes = people * np.log1p(-(squares * n / second / people).clip(max=1 - 1 / people))
    excess = counts @ (changes - counts @ changes / n) ** 2 / n - 2
    return Kurtosis(float(excess), float(ndtr(-math.log(ratio) / sd - sd / 2)))


class TailsCheck(NamedTuple):
    """The record of a test of the tails, and the share of its degrees of freedom that a variance keeps."""

    check: AssumptionCheck
    efficiency: float


def recorded(found: TailsCheck | None) -> tuple[AssumptionCheck, ...]:
    """Return the record of a test of the tails, if one was made."""
    return (found.check,) if found else ()


def tails_check(kurtosis: Kurtosis, robust: bool | None, what: str) -> TailsCheck:
    """Say what some tails mean for `what` is tested, such as a variance."""
    finding = "the errors have heavy tails"
    check = AssumptionCheck("normal tails", kurtosis.p_value, finding)
    if (efficiency := kurtosis.efficiency(robust)) < 1:
        action = f"a {what} counts as one from {efficiency:.0%} of the sample"
        weight = weight_of(kurtosis.p_value, robust)
        check = replace(check, weight=weight, action=action, references=(HEAVY_TAILS,))
    return TailsCheck(check, efficiency)
