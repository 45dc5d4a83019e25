"""The two-level linear model: its likelihood without the cluster effects, and the block sampler.

The data are `within[j] = Z_j'Z_j`, `between[j] = Z_j'[X_j, y_j]` and `total = [X, y]'[X, y]`.
"""

import math

import numpy as np

from bih_pymc.probability.kernels.compiling import chained
from bih_pymc.probability.kernels.matrices import inner, inverse_wishart
from bih_pymc.probability.kernels.truncated import Floats, sweep_normal
from bih_pymc.probability.normal.hierarchy import Moves

TAILS = 2.0
"""The degrees of freedom of the covariance prior (Huang & Wand, 2013)."""


@chained
def collapse(
    within: Floats,
    between: Floats,
    total: Floats,
    ratio: Floats,
    factors: Floats,
    parts: Floats,
    out: Floats,
) -> float:
    """Write the cross-products with the cluster effects integrated out, in units of sigma2.

    `ratio` is `sigma2 * inv(V)`. Each cluster's Cholesky factor of `within + ratio` is left in
    `factors`, and its solve with `between` in `parts`. Returns the sum of their log determinants.
    """
    clusters, size, width = between.shape
    log_volume = 0.0
    for j in range(clusters):
        volume = 1.0
        for r in range(size):
            for c in range(r + 1):
                rest = within[j, r, c] + ratio[r, c]
                for k in range(c):
                    rest -= factors[j, r, k] * factors[j, c, k]
                entry = math.sqrt(max(rest, 1e-300)) if c == r else rest / factors[j, c, c]
                factors[j, r, c] = entry
            scale = 1 / factors[j, r, r]
            for c in range(width):
                rest = between[j, r, c]
                for k in range(r):
                    rest -= factors[j, r, k] * parts[j * size + k, c]
                parts[j * size + r, c] = rest * scale
            volume *= factors[j, r, r]
        log_volume += 2 * math.log(volume)
    explained = parts.T @ parts
    for r in range(width):
        for c in range(width):
            out[r, c] = total[r, c] - explained[r, c]
    return log_volume


@chained
def collapse_each(
    within: Floats, between: Floats, total: Floats, ratios: Floats, outs: Floats, logs: Floats
) -> None:
    """Run `collapse` for each of `ratios`, with its results in `outs` and `logs`."""
    clusters, size, width = between.shape
    factors, parts = np.empty(within.shape), np.empty((clusters * size, width))
    for n in range(len(ratios)):
        logs[n] = collapse(within, between, total, ratios[n], factors, parts, outs[n])


@chained
def run_chain(
    z: Floats,
    within: Floats,
    between: Floats,
    total: Floats,
    prior_precision: Floats,
    variance: Floats,
    scales: Floats,
    moves: Moves,
    thin: int,
    rng: np.random.Generator,
    out: Floats,
    covs: Floats,
    mixers: Floats,
    clusters: Floats,
) -> None:
    """Write z and sigma2 into `out`, V into `covs`, and likewise its mixing variables and effects.

    `variance` holds the shape and the prior rate of sigma2, and its starting value. `covs[0]` holds
    the inverse of a starting V.
    """
    directions, effects, rows, constants = moves
    count, size, width = between.shape
    factors, parts = np.empty(within.shape), np.empty((count * size, width))
    joint = np.empty((width, width))
    precision, ratio, spread = covs[0].copy(), np.empty((size, size)), np.empty((size, size))
    square, linear_term = np.empty((width - 1, width - 1)), np.empty(width - 1)
    curved = np.empty(directions.shape)
    turned, signs, sigma2 = np.ascontiguousarray(directions.T), np.ones(width), variance[2]
    gram, fits = np.empty((size, size)), np.empty(size)
    for sweep in range(len(out) * thin):
        draw = sweep // thin
        u = clusters[draw]
        for r in range(size):
            for c in range(size):
                ratio[r, c] = sigma2 * precision[r, c]
                spread[r, c] = 0.0
                gram[r, c] = 0.0
                fits[r] = 0.0
        collapse(within, between, total, ratio, factors, parts, joint)
        for r in range(width - 1):
            linear_term[r] = joint[r, width - 1] / sigma2
            for c in range(width - 1):
                square[r, c] = joint[r, c] / sigma2 + prior_precision[r] * (r == c)
        inner(turned, square, curved)
        sweep_normal(z, linear_term, curved, directions, effects, rows, constants, rng)
        for r in range(width - 1):
            signs[r], out[draw, r] = -z[r], z[r]
        squares, sd = 0.0, math.sqrt(sigma2)
        for r in range(width):
            for c in range(width):
                squares += signs[r] * total[r, c] * signs[c]
        for j in range(count):
            for r in range(size - 1, -1, -1):
                value, cross = sd * rng.standard_normal(), 0.0
                for c in range(width):
                    value += parts[j * size + r, c] * signs[c]
                    cross += between[j, r, c] * signs[c]
                for k in range(r + 1, size):
                    value -= factors[j, k, r] * u[j, k]
                u[j, r] = value / factors[j, r, r]
                fits[r] += u[j, r] * cross
                for k in range(r, size):
                    spread[k, r] += u[j, r] * u[j, k]
                    gram[k, r] = gram[r, k] = gram[r, k] + u[j, r] * within[j, r, k] * u[j, k]
        for r in range(size):
            rate = TAILS * precision[r, r] + scales[r] ** -2
            mixers[draw, r] = rate / rng.standard_gamma((TAILS + size) / 2)
            spread[r, r] += 2 * TAILS / mixers[draw, r]
        inverse_wishart(spread, TAILS + size - 1 + count, rng, covs[draw], precision)
        # A small variance and its effects hold each other in place, so rescale them together.
        for r in range(size):
            others = fits[r]
            for k in range(size):
                others -= gram[r, k] * (k != r)
            firmness = gram[r, r] / sigma2 + 2 / (mixers[draw, r] * scales[r] ** 2)
            factor = others / sigma2 / firmness + rng.standard_normal() / math.sqrt(firmness)
            fits[r], mixers[draw, r] = fits[r] * factor, mixers[draw, r] / factor**2
            for j in range(count):
                u[j, r] *= factor
            for k in range(size):
                both = factor**2 if k == r else factor
                gram[r, k] = gram[k, r] = gram[r, k] * both
                covs[draw, r, k] = covs[draw, k, r] = covs[draw, r, k] * both
                precision[r, k] = precision[k, r] = precision[r, k] / both
        for r in range(size):
            squares -= 2 * fits[r]
            for k in range(size):
                squares += gram[r, k]
        sigma2 = (variance[1] + squares / 2) / rng.standard_gamma(variance[0])
        out[draw, width - 1] = sigma2
