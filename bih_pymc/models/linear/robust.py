"""Fits that resist outliers, which set the default prior under Student-t errors.

The coefficients are Huber's (1964) M-estimates, found by repeated least squares on clipped
residuals. Each SD comes from the median absolute residual.
"""

from dataclasses import replace

import numpy as np

from bih_pymc.data.coding import Design
from bih_pymc.hypotheses import Array
from bih_pymc.models.linear.group_variances import GroupVariances
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.models.regression.least_squares import residuals_of

_MAD_TO_SD = 1.4826
"""A normal distribution's SD over its median absolute deviation."""
MAD_EFFICIENCY = 0.37
"""The share of a normal sample's information on its SD that the median absolute residual uses."""
_CLIP = 2.0
"""In SDs. It leaves 95% of normal residuals as they are."""
_COOLING = 0.7
"""The share of the limit that a step keeps. It comes down slowly, as it bounds the step's move."""
_FURTHER_STEPS = 15
"""The steps at the final limit. The fit only places a wide prior, so it need not converge fully."""


def resistant(summary: LinearSummary, design: Design) -> LinearSummary:
    """Refit with clipped residuals (Huber, 1964), so that an outlier cannot set the prior's scale."""
    summary.mean_square()  # This refuses data without any variance.
    estimates, cov_factor = summary.estimates, summary.cov_factor
    residuals = residuals_of(design.blocks, design.outcome.values, estimates)
    limit, steps = float(np.abs(residuals).max()), 0
    while steps < _FURTHER_STEPS:
        sd = (
            _MAD_TO_SD
            * _median(np.abs(residuals), design.weights)
            * (summary.count / summary.df) ** 0.5
        )
        if sd**2 < 1e-20 * summary.mean_square():
            return summary  # Most values tie, so their median says nothing of the spread.
        limit, steps = max(_COOLING * limit, _CLIP * sd), steps + (_COOLING * limit < _CLIP * sd)
        clipped = residuals.clip(-limit, limit) * (1 if design.weights is None else design.weights)
        score = np.concatenate([block.summed(clipped) for block in design.blocks])
        estimates = estimates + cov_factor @ (cov_factor.T @ score)
        residuals = residuals_of(design.blocks, design.outcome.values, estimates)
    return replace(summary, estimates=estimates, residual=float(sd**2 * summary.df))


def resistant_groups(groups: GroupVariances, design: Design) -> GroupVariances:
    """Refit an ANOVA, with each group's sum of squares as its median absolute residual suggests it."""
    pooled, counts = resistant(groups.pooled, design), groups.counts
    residuals = residuals_of(design.blocks, design.outcome.values, pooled.estimates)
    variances = np.zeros(len(counts))
    by_cell = np.split(design.cells.argsort(), np.bincount(design.cells).cumsum()[:-1])
    for cell, rows in ((cell, rows) for cell, rows in enumerate(by_cell) if len(rows)):
        sizes, weights = np.abs(residuals[rows]), design.outcome.taking(rows).weights
        sd, mean = _MAD_TO_SD * _median(sizes, weights), np.average(sizes, weights=weights)
        # Where most values tie, their median says nothing of the spread.
        variances[cell] = sd**2 if sd > 1e-6 * mean else mean**2 * np.pi / 2
    return GroupVariances(pooled, counts, variances * counts)


def _median(values: Array, weights: Array | None) -> float:
    """Return the median of some values, each of which occurs as often as its weight says."""
    if weights is None:
        return float(np.median(values))
    low, high = (
        np.quantile(x, 0.5, weights=weights, method="inverted_cdf") for x in (values, -values)
    )
    return float(low - high) / 2
