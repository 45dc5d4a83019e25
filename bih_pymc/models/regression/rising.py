"""The rising factorial, which is all that overdispersion adds to a Poisson or a binomial density."""

import math

import numpy as np

from bih_pymc.hypotheses import Array
from bih_pymc.probability.kernels.compiling import compiled

_MOST_FACTORS, _LEAST_ALPHA = 50, 1e-4
"""A product of so many factors is quicker than two log gammas, and above this alpha it cannot overflow."""
_LARGE_ALPHA = 1e3
"""The log gammas cancel from here on, where the first omitted term of Stirling's series is below 3e-12."""


def log_rising(alpha: Array, counts: Array) -> Array:
    """Return the log of `(1 + 1/alpha) * ... * (1 + (count - 1)/alpha)`, for counts on the last axis."""
    alphas = np.empty(np.broadcast_shapes(alpha.shape, counts.shape))
    alphas[...] = alpha
    _replace_by_logs(alphas.reshape(-1, len(counts)), np.ascontiguousarray(counts, float))
    return alphas


@compiled()
def _replace_by_logs(alphas: Array, counts: Array) -> None:
    for i in range(len(alphas)):
        for j, count in enumerate(counts):
            alpha = alphas[i, j]
            if count <= _MOST_FACTORS and alpha > _LEAST_ALPHA:
                product, step = 1.0, 1 / alpha
                for k in range(1, int(count)):
                    product *= 1 + k * step
                alphas[i, j] = math.log(product) if count > 1 else 0.0
            elif alpha < _LARGE_ALPHA:
                alphas[i, j] = (
                    math.lgamma(count + alpha) - math.lgamma(alpha) - count * np.log(alpha)
                )
            else:
                ratio = count / alpha
                alphas[i, j] = (
                    (count + alpha - 0.5) * np.log1p(ratio) - count - ratio / (count + alpha) / 12
                )
