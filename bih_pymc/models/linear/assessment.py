"""The checks of a linear model with normal errors."""

from dataclasses import replace
from functools import partial

import numpy as np

from bih_pymc.assumptions.adjustment import Assessment
from bih_pymc.assumptions.rows import assessed
from bih_pymc.assumptions.variances import Kurtosis, kurtosis_of
from bih_pymc.assumptions.working import WorkingRegression
from bih_pymc.hypotheses import Array
from bih_pymc.models.linear.group_variances import GroupVariances, LinearData
from bih_pymc.models.regression.least_squares import residuals_of
from bih_pymc.models.regression.spec import RegressionSpec
from bih_pymc.models.regression.working import working_regression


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
    eta = likelihood.y - residuals_of(spec.blocks, likelihood.y, fit.estimates)
    rows = working_regression(
        spec.blocks, likelihood, likelihood.multipliers, fit.estimates, eta, variances
    )
    return assessed(replace(rows, known_factor=fit.errors, df=pooled.df), request)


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
        return kurtosis_of(residuals, counts)
    multipliers = counts if likelihood.multipliers is None else likelihood.multipliers
    scores = multipliers * (residuals**2 / np.average(residuals**2, weights=multipliers) - 1)
    squares = (
        np.bincount(request.clusters.codes, scores) ** 2 if request.clusters else scores**2 / counts
    )
    return Kurtosis(float(squares.sum() / counts.sum() - 2), 0.0)
