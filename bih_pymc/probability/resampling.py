"""Choose among draws, and average the estimates of independent runs."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp, softmax

from bih_pymc.hypotheses import Array
from bih_pymc.probability.estimate import Estimate, Route


class Weighted(NamedTuple):
    """Points (n, d) with their log weights (n,)."""

    points: Array
    log_weights: Array


def averaged(log_values: Array, route: Route) -> Estimate:
    """Return the mean of independent, unbiased estimates."""
    ratios = softmax(log_values) * len(log_values)
    error = float(ratios.std(ddof=1)) / math.sqrt(len(log_values))
    # Estimates that differ by factors mostly fall short, and their spread does not show it.
    spread = float(log_values[np.isfinite(log_values)].std())
    log_value = float(logsumexp(log_values)) - math.log(len(log_values))
    return Estimate(log_value, max(error, spread**2 / 8 if spread > 1 else 0), frozenset({route}))


def spaced_indices(count: int, size: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """Choose indices spread evenly over some draws, so that distant ones are independent."""
    return ((np.arange(size) + rng.random()) * count / size).astype(np.intp)


def systematic_resample(
    log_weights: Array, rng: np.random.Generator, count: int = 0
) -> NDArray[np.intp]:
    """Resample each run of log weights (runs, size), to a count or to its size; return flat indices."""
    runs, size = log_weights.shape
    ends = softmax(np.maximum(log_weights, -1e300), axis=1).cumsum(axis=1)
    marks = (np.arange(count or size) + rng.random((runs, 1))) / (count or size)
    chosen = [np.searchsorted(row, at * row[-1]) for row, at in zip(ends, marks, strict=True)]
    return (np.array(chosen) + size * np.arange(runs)[:, None]).ravel()
