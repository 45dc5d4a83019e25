"""First fits for the default prior where the errors are not alike and normal."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from bih_pymc.data.design import Block
from bih_pymc.hypotheses.expressions import Array
from bih_pymc.summaries.linear import LinearSummary

_MAD_TO_SD = 1.4826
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


def least_variance(rest: Array, cells: NDArray[np.signedinteger]) -> float | None:
    """Return the smallest variance within a cell, which no cell's prior should exceed by much."""
    counts, squares = np.bincount(cells), np.bincount(cells, rest**2)
    usable = (counts > 1) & (squares > 1e-20 * squares.max())
    return float((squares[usable] / (counts[usable] - 1)).min()) if usable.any() else None
