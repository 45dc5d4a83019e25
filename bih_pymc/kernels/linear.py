"""A whole Gibbs chain for the normal linear model under linear constraints."""

import math

import numpy as np

from bih_pymc.kernels.compiling import chained
from bih_pymc.kernels.truncated import GAMMA, Floats, sweep_normal, truncated


@chained
def run_chain(
    z: Floats,
    weight: Floats,
    centre: Floats,
    own: Floats,
    variance: Floats,
    directions: Floats,
    effects: Floats,
    rows: Floats,
    constants: Floats,
    rng: np.random.Generator,
    out: Floats,
) -> None:
    """Write z and the log variance into each row of `out`, for a `mass.mixture.NormalMixture`.

    `own` is the prior's precision. `variance` holds the shape, the rate, and the two bounds on the
    log variance, which coincide if it is known.
    """
    size = len(z)
    pull, curved = np.empty(size), np.empty(directions.shape)
    for draw in range(len(out)):
        rate = variance[1]
        for j in range(size):
            rate += weight[j] * (z[j] - centre[j]) ** 2 / 2
        s = variance[2]
        if variance[2] < variance[3]:
            s = -truncated(GAMMA, variance[0], rate, -variance[3], -variance[2], rng)
        for j in range(size):
            data = math.exp(-s) * weight[j]
            pull[j] = data * centre[j]
            for k in range(len(directions)):
                curved[k, j] = directions[k, j] * (own[j] + data)
        sweep_normal(z, pull, curved, directions, effects, rows, constants, rng)
        for j in range(size):
            out[draw, j] = z[j]
        out[draw, size] = s
