"""The compiled Gibbs sampler of the linear model under linear inequalities.

Each draw takes the variances given the coefficients, which are inverse gamma, and then sweeps the
coefficients one direction at a time through truncated normals (Gelfand, Smith & Lee, 1992). The
coefficients are held as z, whose prior is independent.
"""

import math

import numpy as np
from numpy.typing import NDArray

from bih_pymc.probability.kernels.compiling import chained
from bih_pymc.probability.kernels.truncated import GAMMA, Floats, sweep_normal, truncated
from bih_pymc.probability.normal.hierarchy import Moves


@chained
def gibbs_chain(
    z: Floats,
    squares: tuple[Floats, Floats, NDArray[np.intp]],
    inverse_gammas: tuple[Floats, Floats, float, float],
    prior_precision: Floats,
    moves: Moves,
    rng: np.random.Generator,
    out: Floats,
) -> None:
    """Write z and then the variances into `out`, of shape (draws, d + variances).

    `squares` holds a design (rows, d), its targets and its groups: row i adds
    `(targets[i] - design[i] @ z)**2 / 2` to the rate of the variance `groups[i]`. `inverse_gammas` holds
    the shapes, the rates without those terms, and the bounds of a log variance, equal if it is known.
    """
    (design, targets, groups), (shapes, rates, low, high) = squares, inverse_gammas
    directions, effects, rows, constants = moves
    projected, of_prior = directions @ design.T, directions * prior_precision
    of_data, precision_rows = projected @ design, np.empty(directions.shape)
    for draw in out:
        variances, residuals, common = draw[len(z) :], targets - design @ z, 1.0
        variances[:] = rates
        for i in range(len(design)):
            variances[groups[i]] += residuals[i] ** 2 / 2
        for g, rate in enumerate(variances):
            s = -truncated(GAMMA, shapes[g], rate, -high, -low, rng) if low < high else low
            variances[g] = math.exp(s)
        weights = 1 / variances[groups]
        if len(rates) == 1:  # This spares a product of matrices.
            common = 1 / variances[0]
        else:
            of_data = (projected * weights) @ design
        for k in range(len(directions)):
            for j in range(len(z)):
                precision_rows[k, j] = of_prior[k, j] + common * of_data[k, j]
        linear_term = (targets * weights) @ design
        sweep_normal(z, linear_term, precision_rows, directions, effects, rows, constants, rng)
        draw[: len(z)] = z
