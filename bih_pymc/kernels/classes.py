"""The latent class model: a Gibbs chain, and the likelihood with its gradient."""

import math

import numpy as np
from numpy.typing import NDArray

from bih_pymc.kernels.compiling import chained
from bih_pymc.kernels.truncated import BETA, GAMMA, Floats, room, to_line, truncated

type Patterns = NDArray[np.int8]
type Integers = NDArray[np.int64]


@chained
def _shares(
    pattern: Patterns, chances: Floats, weights: Floats, shares: Floats
) -> tuple[float, float]:
    """Write the probability of each class given a pattern; return the pattern's, and its log scale.

    `chances[j, answer]` holds the probability of an answer by class; at -1, for none, it is one.
    """
    scale = 0.0
    for q in range(len(weights)):
        shares[q] = weights[q]
    for j in range(len(pattern)):
        for q in range(len(weights)):
            shares[q] *= chances[j, pattern[j], q]
        if j % 16 == 15:  # A long product would underflow.
            top = max(shares.max(), 1e-300)
            scale += math.log(top)
            for q in range(len(weights)):
                shares[q] /= top
    total = 1e-300
    for q in range(len(weights)):
        total += shares[q]
    for q in range(len(weights)):
        shares[q] /= total
    return total, scale


@chained
def likelihood(
    points: Floats,
    patterns: Patterns,
    counts: Integers,
    classes: int,
    logs: Floats,
    gradient: Floats,
) -> None:
    """Write the log likelihood of each point and, if `gradient` has rows, its gradient."""
    items = patterns.shape[1]
    chances, sums = np.ones((items, 3, classes)), np.empty((items, 3, classes))
    weights, shares = np.empty(classes), np.empty(classes)
    for n in range(len(points)):
        total = 0.0
        for q in range(classes):
            weights[q] = math.exp(points[n, classes * items + q])
            total += weights[q]
            for j in range(items):
                odds = math.exp(min(points[n, q * items + j], 700.0))
                chances[j, 0, q], chances[j, 1, q] = 1 / (1 + odds), odds / (1 + odds)
                sums[j, 0, q] = sums[j, 1, q] = sums[j, 2, q] = 0.0
        for q in range(classes):
            weights[q] /= total
        logs[n], people = 0.0, 0
        for k in range(len(patterns)):
            chance, scale = _shares(patterns[k], chances, weights, shares)
            logs[n] += counts[k] * (math.log(chance) + scale)
            people += counts[k]
            for j in range(items if len(gradient) else 0):
                for q in range(classes):
                    sums[j, patterns[k, j], q] += counts[k] * shares[q]
        for q in range(classes if len(gradient) else 0):
            members = sums[0, 0, q] + sums[0, 1, q] + sums[0, 2, q]
            gradient[n, classes * items + q] = members - people * weights[q]
            for j in range(items):
                gradient[n, q * items + j] = (
                    sums[j, 1, q] * chances[j, 0, q] - sums[j, 0, q] * chances[j, 1, q]
                )


@chained
def run_chain(
    state: Floats,
    patterns: Patterns,
    counts: Integers,
    classes: int,
    alpha: float,
    leaders: Integers,
    columns: Floats,
    constants: Floats,
    thin: int,
    rng: np.random.Generator,
    out: Floats,
) -> None:
    """Split the people over the classes and draw the parameters, `thin` times for each row of `out`.

    The constraints are `state @ columns + constants > 0`. Those on the weights have no constant,
    and involve no rate. Only a leader has a column; the others that are tied to it copy it.
    """
    items, rates = patterns.shape[1], classes * patterns.shape[1]
    chances, sums = np.ones((items, 3, classes)), np.empty((items, 3, classes))
    shares, slacks = np.empty(classes), np.empty(len(constants))
    a, b = np.empty(len(state)), np.empty(len(state))
    for sweep in range(len(out) * thin):
        for q in range(classes):
            for j in range(items):
                chances[j, 0, q], chances[j, 1, q] = 1 - state[q * items + j], state[q * items + j]
                sums[j, 0, q] = sums[j, 1, q] = sums[j, 2, q] = 0.0
        for k in range(len(patterns)):
            _shares(patterns[k], chances, state[rates:], shares)
            left, rest = counts[k], 1.0
            for q in range(classes):
                chance, taken = min(shares[q] / rest, 1.0) if rest > 0 else 1.0, left
                if q < classes - 1 and left > 4:
                    taken = rng.binomial(left, chance)
                elif q < classes - 1:
                    taken = 0
                    for _ in range(left):
                        taken += rng.random() < chance
                for j in range(items if taken else 0):
                    sums[j, patterns[k, j], q] += taken
                left, rest = left - taken, rest - shares[q]
        total = 0.0
        for i in range(len(state)):
            a[i], b[i] = 1.0, 1.0 * (i < rates)
        for i in range(len(state)):
            if i < rates and leaders[i] >= 0:
                a[leaders[i]] += alpha - 1 + sums[i % items, 1, i // items]
                b[leaders[i]] += alpha - 1 + sums[i % items, 0, i // items]
            elif i >= rates:
                members = (
                    alpha + sums[0, 0, i - rates] + sums[0, 1, i - rates] + sums[0, 2, i - rates]
                )
                a[leaders[i]] += members - 1
                b[leaders[i]] += 1
                total += members - (leaders[i] != i)
        # The weights are drawn as gamma variables, whose total is independent of them.
        total = rng.standard_gamma(total)
        for i in range(rates, len(state)):
            state[i] *= total
        for r in range(len(constants)):
            slacks[r] = constants[r]
        for i in range(len(state)):
            for r in range(len(constants)):
                slacks[r] += state[i] * columns[i, r]
        total = 0.0
        for i in range(len(state)):
            if leaders[i] == i:
                low, high = room(slacks, columns[i])
                low, high, kind = state[i] + low, state[i] + high, BETA if i < rates else GAMMA
                new = rng.standard_gamma(a[i])
                new /= new + rng.standard_gamma(b[i]) if i < rates else b[i]
                if not low < new < high:
                    new = math.exp(
                        truncated(kind, a[i], b[i], to_line(kind, low), to_line(kind, high), rng)
                    )
                    new /= 1 + new if i < rates else 1.0
                if max(low, 0.0) < new < min(high, 1.0 if i < rates else np.inf):
                    for r in range(len(constants)):
                        slacks[r] += (new - state[i]) * columns[i, r]
                    state[i] = new
        for i in range(len(state)):
            if leaders[i] >= 0:
                state[i] = state[leaders[i]]
            total += state[i] * (i >= rates)
        for i in range(len(state)):
            state[i] /= total if i >= rates else 1.0
            out[sweep // thin, i] = state[i]
