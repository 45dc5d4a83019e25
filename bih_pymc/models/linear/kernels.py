"""A whole Gibbs chain for a linear model with a variance for each group."""

import numpy as np
from numpy.typing import NDArray

from bih_pymc.kernels.compiling import chained
from bih_pymc.kernels.truncated import Floats, sweep_normal


@chained
def run_chain(
    z: Floats,
    design: Floats,
    targets: Floats,
    groups: NDArray[np.intp],
    shapes: Floats,
    rates: Floats,
    prior_precision: Floats,
    directions: Floats,
    effects: Floats,
    rows: Floats,
    constants: Floats,
    rng: np.random.Generator,
    out: Floats,
    variances: Floats,
) -> None:
    """Write z into each row of `out`, and the groups' variances into `variances`.

    Row i of the design adds `(targets[i] - design[i] @ z)**2 / 2` to the rate of `groups[i]`.
    """
    along, curved = directions @ design.T, np.empty(directions.shape)
    for draw in range(len(out)):
        misses, given = targets - design @ z, rates.copy()
        for i in range(len(groups)):
            given[groups[i]] += misses[i] ** 2 / 2
        for g in range(len(rates)):
            variances[draw, g] = given[g] / rng.standard_gamma(shapes[g])
        weights = 1 / variances[draw][groups]
        curved[:] = (along * weights) @ design + directions * prior_precision
        pull = (targets * weights) @ design
        sweep_normal(z, pull, curved, directions, effects, rows, constants, rng)
        out[draw] = z
