"""Compiled Gibbs samplers of the linear model under linear inequalities.

Each draw takes the variances rates_given_z the coefficients, which are inverse gamma, and then sweeps the
coefficients one direction at a time through truncated normals (Gelfand, Smith & Lee, 1992). The
coefficients are held as z, whose prior is independent. With one variance the data are independent
in z too, so a draw of `pooled_chain` needs no product of matrices.
"""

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
    """Write z into `out`, of shape (draws, d), and the variances into `variances`, (draws, groups).

    Row i of the design adds `(targets[i] - design[i] @ z)**2 / 2` to the rate of `groups[i]`.
    """
    directions, effects, rows, constants = moves
    projected, precision_rows = directions @ design.T, np.empty(directions.shape)
    for draw in range(len(out)):
        residuals, rates_given_z = targets - design @ z, rates.copy()
        for i in range(len(groups)):
            rates_given_z[groups[i]] += residuals[i] ** 2 / 2
        for g in range(len(rates)):
            variances[draw, g] = rates_given_z[g] / rng.standard_gamma(shapes[g])
        weights = 1 / variances[draw][groups]
        precision_rows[:] = (projected * weights) @ design + directions * prior_precision
        linear_term = (targets * weights) @ design
        sweep_normal(z, linear_term, precision_rows, directions, effects, rows, constants, rng)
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
    """Write z and the log variance of a `NormalMixture` into `out`, of shape (draws, d + 1).

    `variance` holds the shape, the rate, and the log variance's bounds, equal if it is known.
    """
    directions, effects, rows, constants = moves
    size = len(z)
    linear_term, precision_rows = np.empty(size), np.empty(directions.shape)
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
                precision_rows[k, j] = directions[k, j] * (prior_precision[j] + data)
        sweep_normal(z, linear_term, precision_rows, directions, effects, rows, constants, rng)
        for j in range(size):
            out[draw, j] = z[j]
        out[draw, size] = s
