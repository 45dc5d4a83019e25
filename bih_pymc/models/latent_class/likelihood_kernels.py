"""The latent class likelihood at many points, laid out so that the processor takes several at once."""

import math

import numpy as np
from numpy.typing import NDArray

from bih_pymc.models.latent_class.kernels import Integers
from bih_pymc.probability.kernels.compiling import chained
from bih_pymc.probability.kernels.truncated import Floats

type Patterns = NDArray[np.int8]

_BLOCK = 64


@chained
def _add_patterns(
    patterns: Patterns,
    counts: Integers,
    chances: Floats,
    weights: Floats,
    logs: Floats,
    sums: Floats,
) -> None:
    """Add up the log likelihood and the expected counts, with a point in each last index."""
    classes, size = weights.shape
    shares, totals = np.empty((classes, size)), np.empty(size)
    for k in range(len(patterns)):
        for q in range(classes):
            for b in range(size):
                shares[q, b] = weights[q, b]
        # A long product would underflow, so the shares are normalised after every 16 items.
        for first in range(0, len(chances), 16):
            for j in range(first, min(first + 16, len(chances))):
                chance = chances[j, patterns[k, j]]
                for q in range(classes):
                    for b in range(size):
                        shares[q, b] *= chance[q, b]
            totals.fill(1e-300)
            for q in range(classes):
                for b in range(size):
                    totals[b] += shares[q, b]
            for q in range(classes):
                for b in range(size):
                    shares[q, b] /= totals[b]
            for b in range(size):
                logs[b] += counts[k] * math.log(totals[b])
        count = float(counts[k])
        for j in range(len(chances)):
            expected = sums[j, patterns[k, j]]
            for q in range(classes):
                for b in range(size):
                    expected[q, b] += count * shares[q, b]


@chained
def likelihood(
    points: Floats,
    patterns: Patterns,
    counts: Integers,
    classes: int,
    values: Floats,
    logs: Floats,
    gradient: Floats,
) -> None:
    """Write the parameters, the log likelihood and its gradient at each point.

    A point holds the logits of the rates, and then the logs of multiples of the weights.
    """
    items, people = patterns.shape[1], counts.sum()
    rates = classes * items
    chances, sums = np.ones((items, 3, classes, _BLOCK)), np.empty((items, 3, classes, _BLOCK))
    weights, block_logs = np.ones((classes, _BLOCK)), np.empty(_BLOCK)
    for start in range(0, len(points), _BLOCK):
        size = min(_BLOCK, len(points) - start)
        for b in range(size):
            n, total = start + b, 0.0
            for q in range(classes):
                weights[q, b] = math.exp(points[n, rates + q])
                total += weights[q, b]
                for j in range(items):
                    odds = math.exp(min(points[n, q * items + j], 700.0))
                    chances[j, 0, q, b] = 1 / (1 + odds)
                    chances[j, 1, q, b] = values[n, q * items + j] = odds * chances[j, 0, q, b]
            for q in range(classes):
                weights[q, b] = values[n, rates + q] = weights[q, b] / total
        sums.fill(0.0)
        block_logs.fill(0.0)
        _add_patterns(patterns, counts, chances, weights, block_logs, sums)
        for b in range(size):
            logs[start + b] = block_logs[b]
            for q in range(classes):
                members = sums[0, 0, q, b] + sums[0, 1, q, b] + sums[0, 2, q, b]
                gradient[start + b, rates + q] = members - people * weights[q, b]
                for j in range(items):
                    rise = sums[j, 1, q, b] * chances[j, 0, q, b]
                    fall = sums[j, 0, q, b] * chances[j, 1, q, b]
                    gradient[start + b, q * items + j] = rise - fall
