"""Whole Gibbs chains for the linear model, with one variance or one for each group."""

import math

import numpy as np
from numpy.typing import NDArray

from bih_pymc.probability.kernels.compiling import chained
from bih_pymc.probability.kernels.truncated import GAMMA, Floats, sweep_normal, truncated
from bih_pymc.probability.normal.hierarchy import Moves


@chained
def grouped_chain(
    z: Floats,
    design: Floats,
    targets: Floats,
    groups: NDArray[np.intp],
    shapes: Floats,
    rates: Floats,
    prior_precision: Floats,
    moves: Moves,
    rng: np.random.Generator,
    out: Floats,
    variances: Floats,
) -> None:
    """Write z into each row of `out`, and the groups' variances into `variances`.

    Row i of the design adds `(targets[i] - design[i] @ z)**2 / 2` to the rate of `groups[i]`.
    """
    directions, effects, rows, constants = moves
    along, curved = directions @ design.T, np.empty(directions.shape)
    for draw in range(len(out)):
        misses, given = targets - design @ z, rates.copy()
        for i in range(len(groups)):
            given[groups[i]] += misses[i] ** 2 / 2
        for g in range(len(rates)):
            variances[draw, g] = given[g] / rng.standard_gamma(shapes[g])
        weights = 1 / variances[draw][groups]
        curved[:] = (along * weights) @ design + directions * prior_precision
        linear_term = (targets * weights) @ design
        sweep_normal(z, linear_term, curved, directions, effects, rows, constants, rng)
        out[draw] = z


@chained
def pooled_chain(
    z: Floats,
    weight: Floats,
    centre: Floats,
    prior_precision: Floats,
    variance: Floats,
    moves: Moves,
    rng: np.random.Generator,
    out: Floats,
) -> None:
    """Write z and the log variance into each row of `out`, for a `NormalMixture`.

    `variance` holds the shape, the rate, and the log variance's bounds, equal if it is known.
    """
    directions, effects, rows, constants = moves
    size = len(z)
    linear_term, curved = np.empty(size), np.empty(directions.shape)
    for draw in range(len(out)):
        rate = variance[1]
        for j in range(size):
            rate += weight[j] * (z[j] - centre[j]) ** 2 / 2
        s = variance[2]
        if variance[2] < variance[3]:
            s = -truncated(GAMMA, variance[0], rate, -variance[3], -variance[2], rng)
        for j in range(size):
            data = math.exp(-s) * weight[j]
            linear_term[j] = data * centre[j]
            for k in range(len(directions)):
                curved[k, j] = directions[k, j] * (prior_precision[j] + data)
        sweep_normal(z, linear_term, curved, directions, effects, rows, constants, rng)
        for j in range(size):
            out[draw, j] = z[j]
        out[draw, size] = s
