"""A whole Gibbs chain for repeated measures under linear constraints."""

import numpy as np

from bih_pymc.probability.kernels.compiling import chained
from bih_pymc.probability.kernels.matrices import inner, inverse_wishart
from bih_pymc.probability.kernels.truncated import Floats, sweep_normal
from bih_pymc.probability.normal.hierarchy import Moves


@chained
def run_chain(
    z: Floats,
    basis: Floats,
    misses: Floats,
    scale: Floats,
    df: float,
    prior_precision: Floats,
    moves: Moves,
    rng: np.random.Generator,
    out: Floats,
    covs: Floats,
) -> None:
    """Write z into each row of `out`, and the covariance into `covs`.

    Group g's mean is off its data by `misses[g] - basis[g] @ z`, times the square root of its size.
    `scale` and `df` are those of the covariance's inverse Wishart distribution given no miss.
    """
    directions, effects, rows, constants = moves
    groups, size, count = basis.shape
    spread, precision, miss = np.empty((size, size)), np.empty((size, size)), np.empty(size)
    weighted, block = np.empty((size, count)), np.empty((count, count))
    joint, linear_term = np.empty((count, count)), np.empty(count)
    curved, turned = np.empty(directions.shape), np.ascontiguousarray(directions.T)
    for draw in range(len(out)):
        for i in range(size):
            for j in range(size):
                spread[i, j] = scale[i, j]
        for g in range(groups):
            for i in range(size):
                miss[i] = misses[g, i]
                for k in range(count):
                    miss[i] -= basis[g, i, k] * z[k]
                for j in range(i + 1):
                    spread[i, j] += miss[i] * miss[j]
        inverse_wishart(spread, df, rng, covs[draw], precision)
        for k in range(count):
            linear_term[k] = 0.0
            for j in range(count):
                joint[k, j] = prior_precision[k] * (j == k)
        for g in range(groups):
            inner(precision, basis[g], weighted)
            inner(basis[g], weighted, block)
            for k in range(count):
                for i in range(size):
                    linear_term[k] += weighted[i, k] * misses[g, i]
                for j in range(count):
                    joint[k, j] += block[k, j]
        inner(turned, joint, curved)
        sweep_normal(z, linear_term, curved, directions, effects, rows, constants, rng)
        for k in range(count):
            out[draw, k] = z[k]
