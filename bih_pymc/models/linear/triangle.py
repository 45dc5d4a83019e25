"""The triangular factor to which least squares reduces any number of rows."""

from collections.abc import Sequence

import numpy as np

from bih_pymc.data.design import Block, chunks
from bih_pymc.hypotheses import Array

_CHUNK = 2**18
"""The numbers that one step decomposes: few enough to stay in a processor's cache."""


def triangle_of(blocks: Sequence[Block], outcome: Array) -> Array:
    """Return R of the QR decomposition of the design and the outcome, in one pass over the rows."""
    width = sum(len(block.labels) for block in blocks) + 1
    triangle, step = np.zeros((width, width)), max(_CHUNK // width, 4 * width)
    for chunk in chunks(len(outcome), step):
        stacked, at = np.empty((width + len(outcome[chunk]), width), order="F"), 0
        stacked[:width], stacked[width:, -1] = triangle, outcome[chunk]
        for block in blocks:
            stacked[width:, at : (at := at + len(block.labels))] = block.rows(chunk)
        triangle = np.linalg.qr(stacked, mode="r")
    return triangle
