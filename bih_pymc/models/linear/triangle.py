"""Least squares on any number of rows: the triangular factor, the residuals, and collinearity."""

from collections.abc import Sequence

import numpy as np

from bih_pymc.data.design import Block, chunks
from bih_pymc.hypotheses import Array

_NUMBERS_PER_STEP = 2**18
"""The numbers that one step decomposes. At 2 MB they stay in a processor's outer cache."""


def triangle_of(blocks: Sequence[Block], outcome: Array) -> Array:
    """Return R of the QR decomposition of `[X, y]`, of shape (p + 1, p + 1), in one pass over the rows.

    Each step decomposes the last R together with the next rows, so X is never held whole.
    """
    width = sum(len(block.labels) for block in blocks) + 1
    triangle, step = np.zeros((width, width)), max(_NUMBERS_PER_STEP // width, 4 * width)
    for chunk in chunks(len(outcome), step):
        stacked, at = np.empty((width + len(outcome[chunk]), width), order="F"), 0
        stacked[:width], stacked[width:, -1] = triangle, outcome[chunk]
        for block in blocks:
            stacked[width:, at : (at := at + len(block.labels))] = block.rows(chunk)
        triangle = np.linalg.qr(stacked, mode="r")
    return triangle


def residuals_of(blocks: Sequence[Block], outcome: Array, coefficients: Array) -> Array:
    """Return the outcome less its prediction by some coefficients."""
    ends = np.cumsum([len(block.labels) for block in blocks], dtype=int)
    terms = zip(blocks, np.split(coefficients, ends[:-1]), strict=False)
    return outcome - sum(block.times(weights) for block, weights in terms)


def collinear(correlations: Array, names: Sequence[str]) -> list[str]:
    """Return the variables of a combination without positive variance; none if there is no such."""
    values, vectors = np.linalg.eigh(correlations)
    if values[0] < 1e-12:
        return [names[k] for k in np.flatnonzero(np.abs(vectors[:, 0]) > 1e-3).tolist()]
    return []
