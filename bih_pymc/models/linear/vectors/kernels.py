"""A whole Gibbs chain for several scores of each person, under linear constraints."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bih_pymc.probability.kernels.compiling import chained
from bih_pymc.probability.kernels.matrices import inner, inverse_wishart
from bih_pymc.probability.kernels.truncated import Floats, sweep_normal
from bih_pymc.probability.normal.hierarchy import Moves

_FILLS = 3
"""The sweeps over a person's missing scores in each draw, since those are often highly correlated."""


class Gaps(NamedTuple):
    """The people who lack a score: their orthonormal predictors, their residuals, and which are missing."""

    axes: Floats
    residuals: Floats
    is_missing: NDArray[np.bool_]


@chained
def _fill(gaps: Gaps, expected: Floats, precision: Floats, rng: np.random.Generator) -> None:
    """Draw each missing residual given the others, whose means are `gaps.axes @ expected`."""
    size = len(precision)
    means = np.empty(size)
    for person in range(len(gaps.axes)):
        row = gaps.residuals[person]
        for i in range(size):
            means[i] = 0.0
            for g in range(len(expected)):
                means[i] += gaps.axes[person, g] * expected[g, i]
        for _ in range(_FILLS):
            for i in range(size):
                if gaps.is_missing[person, i]:
                    slope = 0.0
                    for j in range(size):
                        slope += precision[i, j] * (row[j] - means[j])
                    row[i] += (
                        rng.standard_normal() / np.sqrt(precision[i, i]) - slope / precision[i, i]
                    )


@chained
def _totals(gaps: Gaps, sums: Floats, squares: Floats, turned: Floats, spread: Floats) -> None:
    """Write everyone's residuals along the predictors into `turned`, and what those leave into `spread`."""
    groups, size = sums.shape
    for i in range(size):
        for g in range(groups):
            turned[g, i] = sums[g, i]
            for person in range(len(gaps.axes)):
                turned[g, i] += gaps.axes[person, g] * gaps.residuals[person, i]
        for j in range(i + 1):
            spread[i, j] = squares[i, j]
            for person in range(len(gaps.axes)):
                spread[i, j] += gaps.residuals[person, i] * gaps.residuals[person, j]
            for g in range(groups):
                spread[i, j] -= turned[g, i] * turned[g, j]


@chained
def run_chain(
    z: Floats,
    basis: Floats,
    offsets: Floats,
    sums: Floats,
    squares: Floats,
    gaps: Gaps,
    df: float,
    prior_precision: Floats,
    moves: Moves,
    rng: np.random.Generator,
    out: Floats,
    covs: Floats,
) -> None:
    """Write z into each row of `out`, and the covariance into `covs`.

    Along predictor g, z puts the means at `basis[g] @ z - offsets[g]` from their estimates. `sums` holds
    the complete people's residuals along the predictors, and `squares` their products plus the prior's scale.
    """
    directions, effects, rows, constants = moves
    groups, size, count = basis.shape
    spread, precision = np.zeros((size, size)), np.empty((size, size))
    misses, expected = np.empty((groups, size)), np.empty((groups, size))
    weighted, block = np.empty((size, count)), np.empty((count, count))
    joint, linear_term = np.empty((count, count)), np.empty(count)
    curved, turned = np.empty(directions.shape), np.ascontiguousarray(directions.T)
    for draw in range(len(out)):
        for g in range(groups):
            for i in range(size):
                expected[g, i] = -offsets[g, i]
                for k in range(count):
                    expected[g, i] += basis[g, i, k] * z[k]
        if draw:
            _fill(gaps, expected, precision, rng)
        _totals(gaps, sums, squares, misses, spread)
        for g in range(groups):
            for i in range(size):
                for j in range(i + 1):
                    spread[i, j] += (misses[g, i] - expected[g, i]) * (
                        misses[g, j] - expected[g, j]
                    )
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
                    linear_term[k] += weighted[i, k] * (misses[g, i] + offsets[g, i])
                for j in range(count):
                    joint[k, j] += block[k, j]
        inner(turned, joint, curved)
        sweep_normal(z, linear_term, curved, directions, effects, rows, constants, rng)
        for k in range(count):
            out[draw, k] = z[k]
