"""First fits for the default prior where the errors are not normal."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bih_pymc.data.design import Block
from bih_pymc.hypotheses.expressions import Array
from bih_pymc.models.linear.summary import LinearSummary

_MAD_TO_SD = 1.4826
MAD_EFFICIENCY = 0.37
"""The share of a normal sample's information on its SD that the median absolute residual uses."""
_CLIP = 2.0
_FURTHER_STEPS = 15


def residuals(blocks: Sequence[Block], outcome: Array, estimates: Array) -> Array:
    """Return the outcome less its prediction."""
    ends = np.cumsum([len(block.labels) for block in blocks])
    parts = np.split(estimates, ends[:-1])
    return outcome - sum(block.times(own) for block, own in zip(blocks, parts, strict=True))


def resistant(summary: LinearSummary, blocks: Sequence[Block], outcome: Array) -> LinearSummary:
    """Refit with clipped residuals (Huber, 1964), so that an outlier cannot set the prior's scale."""
    summary.mean_square()
    estimates, inverse = summary.estimates, summary.inverse_root
    rest = residuals(blocks, outcome, estimates)
    # The limit comes down slowly, since a step moves the fit by no more than the limit.
    limit, steps = float(np.abs(rest).max()), 0
    while steps < _FURTHER_STEPS:
        sd = _MAD_TO_SD * np.median(np.abs(rest)) * (summary.count / summary.df) ** 0.5
        if sd**2 < 1e-20 * summary.mean_square():
            return summary  # Most values tie, so their median says nothing of the spread.
        limit, steps = max(0.7 * limit, _CLIP * sd), steps + (0.7 * limit < _CLIP * sd)
        pull = np.concatenate([block.summed(rest.clip(-limit, limit)) for block in blocks])
        estimates = estimates + inverse @ (inverse.T @ pull)
        rest = residuals(blocks, outcome, estimates)
    return replace(summary, estimates=estimates, residual=float(sd**2 * summary.df))


def resistant_squares(rest: Array, cells: NDArray[np.signedinteger], counts: Array) -> Array:
    """Return each cell's sum of squares as its median absolute residual suggests it."""
    sizes = pd.Series(np.abs(rest)).groupby(cells)
    sds = _MAD_TO_SD * sizes.median()
    # Where most values tie, their median says nothing of the spread.
    sds = sds.where(sds > 1e-6 * sizes.mean(), sizes.mean() * (np.pi / 2) ** 0.5)
    return np.asarray(sds.reindex(range(len(counts)), fill_value=0).to_numpy() ** 2 * counts)
