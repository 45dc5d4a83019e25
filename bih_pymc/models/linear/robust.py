"""First fits for the default prior where the errors are not normal."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bih_pymc.data.coding import Design
from bih_pymc.hypotheses import Array
from bih_pymc.models.linear.summary import LinearSummary

_MAD_TO_SD = 1.4826
MAD_EFFICIENCY = 0.37
"""The share of a normal sample's information on its SD that the median absolute residual uses."""
_CLIP = 2.0
_FURTHER_STEPS = 15


def residuals(design: Design, estimates: Array) -> Array:
    """Return the outcome less its prediction."""
    ends = np.cumsum([len(block.labels) for block in design.blocks])
    terms = zip(design.blocks, np.split(estimates, ends[:-1]), strict=True)
    return design.outcome.values - sum(block.times(weights) for block, weights in terms)


def resistant(summary: LinearSummary, design: Design) -> LinearSummary:
    """Refit with clipped residuals (Huber, 1964), so that an outlier cannot set the prior's scale."""
    summary.mean_square()
    estimates, inverse = summary.estimates, summary.inverse_root
    rest = residuals(design, estimates)
    # The limit comes down slowly, since a step moves the fit by no more than the limit.
    limit, steps = float(np.abs(rest).max()), 0
    while steps < _FURTHER_STEPS:
        sd = _MAD_TO_SD * np.median(np.abs(rest)) * (summary.count / summary.df) ** 0.5
        if sd**2 < 1e-20 * summary.mean_square():
            return summary  # Most values tie, so their median says nothing of the spread.
        limit, steps = max(0.7 * limit, _CLIP * sd), steps + (0.7 * limit < _CLIP * sd)
        score = np.concatenate([block.summed(rest.clip(-limit, limit)) for block in design.blocks])
        estimates = estimates + inverse @ (inverse.T @ score)
        rest = residuals(design, estimates)
    return replace(summary, estimates=estimates, residual=float(sd**2 * summary.df))


def resistant_squares(rest: Array, cells: NDArray[np.signedinteger], counts: Array) -> Array:
    """Return each cell's sum of squares as its median absolute residual suggests it."""
    sizes = pd.Series(np.abs(rest)).groupby(cells)
    sds = _MAD_TO_SD * sizes.median()
    # Where most values tie, their median says nothing of the spread.
    sds = sds.where(sds > 1e-6 * sizes.mean(), sizes.mean() * (np.pi / 2) ** 0.5)
    return np.asarray(sds.reindex(range(len(counts)), fill_value=0).to_numpy() ** 2 * counts)
