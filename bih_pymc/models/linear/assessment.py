"""The checks of a linear model with normal errors."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from bih_pymc.assumptions.adjustment import Assessment
from bih_pymc.assumptions.rows import assessed, variance_checks, weighted
from bih_pymc.assumptions.serial import time_in
from bih_pymc.assumptions.variances import Kurtosis, kurtosis_of
from bih_pymc.assumptions.working import WorkingRegression
from bih_pymc.data.design import Block
from bih_pymc.hypotheses import Array
from bih_pymc.models.linear.group_variances import GroupVariances, LinearData
from bih_pymc.models.regression.least_squares import residuals_of
from bih_pymc.models.regression.spec import RegressionSpec
from bih_pymc.models.regression.working import working_regression

_TESTED_ROWS = 10_000
"""Of many more rows, so many are tested. A pass over all would take as long as the fit."""
_RARE = 0.02
"""All rows of a smaller share of the data are tested, and so are a number's outer 0.2% on each side."""


def assess_linear(
    spec: RegressionSpec, data: LinearData, groups: GroupVariances | None = None
) -> Assessment:
    """Check a fit. An ANOVA passes its `groups`, which spare a pass over the rows."""
    likelihood, request, pooled = spec.likelihood, spec.request, data.pooled
    if pooled.df < 1 or not pooled.residual > 1e-26 * np.sum(
        (pooled.r_factor @ pooled.estimates) ** 2
    ):
        return Assessment()  # There are no errors to check. Only a known variance allows that.
    has_own_variances = isinstance(data, GroupVariances)
    if groups and not (groups.has_slopes or request.clusters or request.weights):
        return Assessment() if has_own_variances else assessed(_by_group(spec, groups), request)
    fit = data.pilot_estimate()
    variances = data.estimates if isinstance(data, GroupVariances) else np.array([fit.variance])

    def working(rows: NDArray[np.intp] | None) -> WorkingRegression:
        blocks = spec.blocks if rows is None else [block.taking(rows) for block in spec.blocks]
        own = likelihood if rows is None else likelihood.taking(rows)
        eta = own.y - residuals_of(blocks, own.y, fit.estimates)
        found = working_regression(blocks, own, own.multipliers, fit.estimates, eta, variances)
        return replace(found, known_factor=fit.errors, df=pooled.df)

    if len(likelihood.y) <= 2 * _TESTED_ROWS or request.is_demanded or request.weights:
        return assessed(working(None), request)
    part = working(_telling_rows(spec.blocks, len(likelihood.y)))
    checks = [
        weighted(x, request.robust, "rows", request.regressions) for x in variance_checks(part)
    ]
    if any(check.weight for check in checks) or time_in(
        spec.blocks, likelihood.frequencies is None
    ):
        return assessed(working(None), request, part)
    return Assessment(tuple(checks))


def _telling_rows(blocks: Sequence[Block], count: int) -> NDArray[np.intp]:
    """Return an even spread of many rows, and all whose predictors are rare or far out.

    A change of variance that these cannot show would move no standard error by more than a few per cent.
    """
    spread, is_kept = slice(0, count, count // _TESTED_ROWS), np.zeros(count, dtype=bool)
    is_kept[spread] = True
    for block in blocks:
        if block.number:
            values = block.number.values
            low, high = np.quantile(values[spread], [_RARE / 10, 1 - _RARE / 10])
            is_kept |= (values < low) | (values > high)
        if block.factors:
            is_rare = (
                np.bincount(block.cells[spread], minlength=len(block.coding)) < _RARE * _TESTED_ROWS
            )
            is_kept |= is_rare[block.cells] if is_rare.any() else False
    return np.flatnonzero(is_kept)


def _by_group(spec: RegressionSpec, groups: GroupVariances) -> WorkingRegression:
    """Return a row for each group, whose residual is the root of its mean square."""
    pooled, seen = groups.pooled, np.flatnonzero(groups.counts)
    (block,), variance, counts = spec.blocks, pooled.mean_square(), groups.counts[seen]
    codes = np.unravel_index(seen, [len(factor) for factor in block.factors] or [1])
    factors = (replace(x, codes=places) for x, places in zip(block.factors, codes, strict=False))
    scores = np.sqrt(groups.residuals[seen] / counts) / variance
    return WorkingRegression(
        [replace(block, factors=tuple(factors))],
        pooled.estimates,
        scores,
        np.full(len(seen), 1 / variance),
        counts,
        df=pooled.df,
        known_factor=pooled.cov_factor * variance**0.5,
        known_leverages=1 / counts,
        known_kurtosis=partial(_kurtosis_by_group, spec, groups),
    )


def _kurtosis_by_group(spec: RegressionSpec, groups: GroupVariances, variances: Array) -> Kurtosis:
    by_cell = np.ones(len(groups.counts))
    by_cell[groups.counts > 0] = variances
    return kurtosis_in(spec, groups, by_cell)


def kurtosis_in(spec: RegressionSpec, data: LinearData, variances: Array | None = None) -> Kurtosis:
    """Test the tails of a linear model's residuals, given the variance of each group if there are several.

    Summaries have no residuals, and pass. Squares that are alike within clusters, or that have uneven
    weights, are worth as little as heavy tails, so they count as those.
    """
    likelihood, request = spec.likelihood, spec.request
    if data.pooled.design is None:
        return Kurtosis(0.0, 1.0)
    residuals = residuals_of(spec.blocks, likelihood.y, data.pooled.estimates)
    if isinstance(data, GroupVariances):
        residuals /= np.sqrt((data.estimates if variances is None else variances)[spec.cells])
    counts = np.ones(len(residuals)) if likelihood.frequencies is None else likelihood.frequencies
    if not (request.clusters or request.weights):
        sizes = data.counts[spec.cells] if isinstance(data, GroupVariances) else None
        return kurtosis_of(residuals, counts, sizes)
    multipliers = counts if likelihood.multipliers is None else likelihood.multipliers
    scores = multipliers * (residuals**2 / np.average(residuals**2, weights=multipliers) - 1)
    squares = (
        np.bincount(request.clusters.codes, scores) ** 2 if request.clusters else scores**2 / counts
    )
    return Kurtosis(float(squares.sum() / counts.sum() - 2), 0.0)
