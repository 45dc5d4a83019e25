"""A whole Gibbs chain for several scores of each person, under linear constraints on the coefficients.

Each iteration draws in turn:

1. the missing scores, each given the person's others (data augmentation; Tanner & Wong, 1987);
2. the covariance, from its inverse Wishart distribution given the completed residuals;
3. the whitened coefficients z, by one sweep through their truncated normal distribution.

The g predictors are orthonormal, and residuals are those from the estimates of the coefficients.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bih_pymc.probability.kernels.compiling import chained
from bih_pymc.probability.kernels.matrices import inverse_wishart
from bih_pymc.probability.kernels.truncated import Floats, sweep_normal
from bih_pymc.probability.normal.hierarchy import Moves

_SWEEPS = 3
"""The sweeps over a person's missing scores in each iteration, since those are often highly correlated."""


class AugmentedData(NamedTuple):
    """Sums over the people who have every score, and the rows of the others."""

    sums: Floats
    """The former's predictors times their residuals, shape (g, m)."""
    squares: Floats
    """The cross-products of their residuals, plus the prior's scale, shape (m, m)."""
    predictors: Floats
    """Of the others, shape (people, g)."""
    residuals: Floats
    """Of the others, shape (people, m). The chain overwrites those that are missing."""
    is_missing: NDArray[np.bool_]


@chained
def _impute(
    data: AugmentedData, means: Floats, precision: Floats, rng: np.random.Generator
) -> None:
    """Draw each missing residual given the person's others, which have some `means`."""
    for person, row in enumerate(data.residuals):
        for _ in range(_SWEEPS):
            for i in range(len(row)):
                if data.is_missing[person, i]:
                    slope, own = 0.0, precision[i, i]
                    for j in range(len(row)):
                        slope += precision[i, j] * (row[j] - means[person, j])
                    row[i] += rng.standard_normal() / np.sqrt(own) - slope / own


@chained
def _least_squares(data: AugmentedData) -> tuple[Floats, Floats]:
    """Regress everyone's completed residuals on the predictors; return the slopes and the squares left."""
    slopes = data.sums + data.predictors.T @ data.residuals
    return slopes, data.squares + data.residuals.T @ data.residuals - slopes.T @ slopes


@chained
def run_chain(
    z: Floats,
    basis: Floats,
    offsets: Floats,
    data: AugmentedData,
    df: float,
    prior_precision: Floats,
    moves: Moves,
    rng: np.random.Generator,
    out: Floats,
    covs: Floats,
) -> None:
    """Write z into each row of `out`, and the covariance into `covs`, shape (draws, m, m).

    The coefficients lie `basis @ z - offsets` from their estimates, with `offsets` of shape (g, m).
    """
    directions, effects, rows, constants = moves
    (slopes, squares), precision = _least_squares(data), np.empty(data.squares.shape)
    for draw in range(len(out)):
        shifts = (basis.reshape(offsets.size, len(z)) @ z).reshape(offsets.shape) - offsets
        if draw and len(data.residuals):
            _impute(data, data.predictors @ shifts, precision, rng)
            slopes, squares = _least_squares(data)
        deviations = slopes - shifts
        inverse_wishart(squares + deviations.T @ deviations, df, rng, covs[draw], precision)
        z_precision, linear_term = np.diag(prior_precision), np.zeros(len(z))
        for g in range(len(basis)):
            weighted = basis[g].T @ precision
            z_precision += weighted @ basis[g]
            linear_term += weighted @ (slopes[g] + offsets[g])
        curvatures = directions @ z_precision
        sweep_normal(z, linear_term, curvatures, directions, effects, rows, constants, rng)
        for k in range(len(z)):  # numba takes seconds to compile an assignment to a slice.
            out[draw, k] = z[k]
