"""Least squares on any number of rows: the triangular factor, the residuals, and collinearity."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import solve_triangular

from bih_pymc.data.design import Block, chunks
from bih_pymc.errors import DataError, listing
from bih_pymc.hypotheses import Array

COLLINEARITY = 1e-7
"""A column is collinear if the earlier ones leave less than this share of its length, as in R's `lm`."""
ROUNDING = 1e-13
"""A length of this relative size can be what the rounding of sums over many rows leaves of zero."""
_NUMBERS_PER_STEP = 2**18
"""The numbers that one step decomposes. At 2 MB they stay in a processor's outer cache."""


def triangle_of(blocks: Sequence[Block], outcome: Array, weights: Array | None = None) -> Array:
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
        if weights is not None:
            stacked[width:] *= np.sqrt(weights[chunk, None])
        triangle = np.linalg.qr(stacked, mode="r")
    return triangle


def least_squares(triangle: Array, labels: Sequence[str]) -> tuple[Array, Array, float]:
    """Return the design's triangular factor, the estimates and the residual sum of squares.

    `triangle` is what `triangle_of` returns. Collinear terms are refused.
    """
    r_factor = triangle[:-1, :-1]
    lengths, pivots = np.linalg.norm(r_factor, axis=0), np.abs(np.diagonal(r_factor))
    # Measured after the first column, the intercept, a large origin does not look like a tie.
    varying = np.linalg.norm(r_factor[1:], axis=0)
    if (is_tied := pivots <= np.maximum(COLLINEARITY * varying, ROUNDING * lengths)).any():
        k = int(is_tied.argmax())
        if not lengths[k]:
            raise DataError(f"No row has data on {labels[k]!r}. Leave that term out.")
        # The message names the earlier columns that supply more than a millionth of this one.
        weights = np.abs(solve_triangular(r_factor[:k, :k], r_factor[:k, k])) * lengths[:k]
        others = [labels[j] for j in np.flatnonzero(weights > 1e-6 * lengths[k]).tolist()]
        raise DataError(
            f"The terms are collinear: {labels[k]!r} can be computed from {listing(others)}, so "
            "their effects cannot be told apart. Leave one out, or collect more rows."
        )
    return r_factor, solve_triangular(r_factor, triangle[:-1, -1]), float(triangle[-1, -1] ** 2)


def residuals_of(blocks: Sequence[Block], outcome: Array, coefficients: Array) -> Array:
    """Return the outcome less its prediction by some coefficients."""
    ends = np.cumsum([len(block.labels) for block in blocks], dtype=int)
    terms = zip(blocks, np.split(coefficients, ends[:-1]), strict=False)
    return outcome - sum(block.times(weights) for block, weights in terms)


def collinear(correlations: Array, names: Sequence[str]) -> list[str]:
    """Return the variables of a combination without positive variance; none if there is no such."""
    values, vectors = np.linalg.eigh(correlations)
    if values[0] < 1e-12:  # This is the rounding error of an eigenvalue of zero.
        return [names[k] for k in np.flatnonzero(np.abs(vectors[:, 0]) > 1e-3).tolist()]
    return []
