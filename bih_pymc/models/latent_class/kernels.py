"""A chain of the latent class model: Gibbs sweeps, and HMC that reflects at boundaries (Neal, 2011)."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bih_pymc.probability.kernels.compiling import chained, compiled
from bih_pymc.probability.kernels.truncated import BETA, GAMMA, Floats, room, to_line, truncated

type Integers = NDArray[np.int64]

_MOST_BOUNCES = 20
# Sums may be taken in any order, so that the processor can take several patterns at once.
_summing = compiled(fastmath={"reassoc", "contract"})


class Posterior(NamedTuple):
    """The response patterns with their counts, the number of classes, and the prior."""

    answers: Floats
    """`answers[j, 0]` and `answers[j, 1]` mark the patterns that fail and that pass item j."""
    counts: Floats
    classes: int
    alpha: float
    """The Dirichlet shape of each weight."""
    shapes: Floats
    log_normalisers: Floats
    """These two are those of a `RatePrior`."""


class LinearConstraints(NamedTuple):
    """Ties, and `state @ columns + constants > 0`. Those on weights have no constant and no rate."""

    leaders: Integers
    """For each parameter the one that leads its tie and alone has a column, or -1 if it is fixed."""
    columns: Floats
    constants: Floats


class ReflectiveHMC(NamedTuple):
    """A move within `barriers @ state + heights > 0`, after sorting by a `score` if there is one."""

    score: Floats
    barriers: Floats
    heights: Floats
    moves: Floats
    effects: Floats
    """Row d of `moves` is a direction, and row d of `effects` what that adds to the slacks."""
    step_size: float
    steps: int


@_summing
def _shares(answers: Floats, state: Floats, shares: Floats, logs: Floats) -> None:
    """Write each class's probability given each pattern; if `logs` has room, the pattern's too."""
    (classes, size), items = shares.shape, len(answers)
    totals = np.empty(size)
    logs.fill(0.0)
    for q in range(classes):
        for k in range(size):
            shares[q, k] = state[classes * items + q]
    # A long product would underflow, so the shares are normalised after every 16 items.
    for first in range(0, items, 16):
        totals.fill(1e-300)
        for q in range(classes):
            for j in range(first, min(first + 16, items)):
                rate = state[q * items + j]
                for k in range(size):
                    failed = 1 - rate if answers[j, 0, k] else 1.0
                    shares[q, k] *= rate if answers[j, 1, k] else failed
            for k in range(size):
                totals[k] += shares[q, k]
        for q in range(classes):
            for k in range(size):
                shares[q, k] /= totals[k]
        for k in range(len(logs)):
            logs[k] += math.log(totals[k])


@_summing
def _expected_counts(
    answers: Floats, counts: Floats, shares: Floats, sums: Floats, sizes: Floats
) -> None:
    """Write the failures and successes by item and class, and the size of each class."""
    for q in range(len(shares)):
        size = 0.0
        for k in range(len(counts)):
            size += counts[k] * shares[q, k]
        sizes[q] = size
        for j in range(len(answers)):
            failures = successes = 0.0
            for k in range(len(counts)):
                failures += counts[k] * shares[q, k] * answers[j, 0, k]
                successes += counts[k] * shares[q, k] * answers[j, 1, k]
            sums[j, 0, q], sums[j, 1, q] = failures, successes


@_summing
def _log_betas(state: Floats, shapes: Floats) -> float:
    """Return the log density of the rates under some Beta shapes, without its normaliser."""
    total = 0.0
    for i in range(shapes.shape[1]):
        total += (shapes[0, i] - 1) * math.log(1 - state[i])
        total += (shapes[1, i] - 1) * math.log(state[i])
    return total


@_summing
def _drift(
    state: Floats, momentum: Floats, time: float, moves: Floats, effects: Floats, slacks: Floats
) -> bool:
    """Move in a straight line and reflect at the boundaries; return False if that takes too long."""
    rates = np.empty(len(slacks))
    for _ in range(_MOST_BOUNCES):
        rates.fill(0.0)
        for d in range(len(momentum)):
            for r in range(len(slacks)):
                rates[r] += momentum[d] * effects[d, r]
        free, hit = time, -1
        for r in range(len(slacks)):
            if rates[r] < 0 and slacks[r] + free * rates[r] < 0:
                free, hit = max(-slacks[r] / rates[r], 0.0), r
        for r in range(len(slacks)):
            slacks[r] += free * rates[r]
        for d in range(len(momentum)):
            for i in range(len(state)):
                state[i] += free * momentum[d] * moves[d, i]
        if hit < 0:
            return True
        time, square = time - free, 0.0
        for d in range(len(momentum)):
            square += effects[d, hit] ** 2
        for d in range(len(momentum)):
            momentum[d] -= 2 * rates[hit] / square * effects[d, hit]
    return False


@_summing
def _reflective_hmc(
    state: Floats,
    slacks: Floats,
    step_size: float,
    posterior: Posterior,
    shapes: Floats,
    hmc: ReflectiveHMC,
    rng: np.random.Generator,
) -> bool:
    """Make a Hamiltonian move that reflects at the boundaries, and return whether it was accepted.

    People's classes are summed out, so a large sample does not slow it as it does the Gibbs sweep.
    """
    answers, counts, classes, alpha, _, _ = posterior
    moves, steps = hmc.moves, hmc.steps
    items, rates = len(answers), classes * len(answers)
    shares, logs = np.empty((classes, len(counts))), np.empty(len(counts))
    sums, sizes = np.empty((items, 2, classes)), np.empty(classes)
    there, gradient = state.copy(), np.empty(len(state))
    momentum, gain = np.empty(len(moves)), 0.0
    for d in range(len(moves)):
        momentum[d] = rng.standard_normal()
        gain += momentum[d] ** 2 / 2
    for t in range(steps + 1):
        is_end, height = t == 0 or t == steps, 0.0
        _shares(answers, there, shares, logs if is_end else logs[:0])
        _expected_counts(answers, counts, shares, sums, sizes)
        for q in range(classes):
            gradient[rates + q] = (sizes[q] + alpha - 1) / there[rates + q]
            for j in range(items):
                i = q * items + j
                rise, fall = sums[j, 1, q] + shapes[1, i] - 1, sums[j, 0, q] + shapes[0, i] - 1
                gradient[i] = rise / there[i] - fall / (1 - there[i])
        if is_end:
            for k in range(len(logs)):
                height += counts[k] * logs[k]
            height += _log_betas(there, shapes)
            for i in range(rates, len(there)):
                height += (alpha - 1) * math.log(there[i])
            gain += height if t else -height
        for d in range(len(moves)):
            force = 0.0
            for i in range(len(there)):
                force += moves[d, i] * gradient[i]
            momentum[d] += force * step_size / (1 + is_end)
        if t < steps and not _drift(there, momentum, step_size, moves, hmc.effects, slacks):
            return False
    for d in range(len(moves)):
        gain -= momentum[d] ** 2 / 2
    accepted = gain > -rng.standard_exponential()
    if accepted:
        for i in range(len(state)):
            state[i] = there[i]
    return accepted


@chained
def _split(counts: Floats, shares: Floats, rng: np.random.Generator) -> None:
    """Replace each pattern's shares by a random division of its people over the classes."""
    for k in range(len(counts)):
        left, rest = int(counts[k]), 1.0
        for q in range(len(shares) - 1):
            chance, taken = min(shares[q, k] / rest, 1.0) if rest > 0 else 1.0, 0
            if left > 4:
                taken = rng.binomial(left, chance)
            else:
                for _ in range(left):
                    taken += rng.random() < chance
            left, rest = left - taken, rest - shares[q, k]
            shares[q, k] = taken
        shares[-1, k] = left


@chained
def _assignment(state: Floats, posterior: Posterior, rng: np.random.Generator) -> int:
    """Draw which class has which Beta shapes, given the rates, as the winner of an exponential race."""
    winner, best = 0, -np.inf
    if len(posterior.shapes) > 1:
        for k in range(len(posterior.shapes)):
            score = _log_betas(state, posterior.shapes[k]) - posterior.log_normalisers[k]
            score -= math.log(rng.standard_exponential())
            if score > best:
                winner, best = k, score
    return winner


@chained
def _sort(state: Floats, classes: int, score: Floats) -> None:
    """Put the classes in the order of a weighted sum of their rates."""
    items = len(score)
    for last in range(classes - 1, 0, -1):
        for q in range(last):
            gap = 0.0
            for j in range(items):
                gap += score[j] * (state[(q + 1) * items + j] - state[q * items + j])
            if gap < 0:
                for j in range(items + 1):
                    i, stride = (q * items + j, items) if j < items else (classes * items + q, 1)
                    state[i], state[i + stride] = state[i + stride], state[i]


@chained
def run_chain(
    state: Floats,
    posterior: Posterior,
    constraints: LinearConstraints,
    hmc: ReflectiveHMC,
    thin: int,
    rng: np.random.Generator,
    out: Floats,
) -> int:
    """Make an HMC move and a Gibbs sweep `thin` times for each row of `out`; count accepted moves."""
    answers, counts, classes, alpha, assignments, _ = posterior
    leaders, columns, constants = constraints
    items, rates = len(answers), classes * len(answers)
    shares, ones = np.empty((classes, len(counts))), np.ones(len(counts))
    sums, sizes, slacks = np.empty((items, 2, classes)), np.empty(classes), np.empty(len(constants))
    a, b = np.empty(len(state)), np.empty(len(state))
    gaps, accepted = np.empty(len(hmc.heights)), 0
    for sweep in range(len(out) * thin):
        _sort(state, classes, hmc.score)
        shapes = assignments[_assignment(state, posterior, rng)]
        if hmc.steps:
            for r in range(len(gaps)):
                gaps[r] = hmc.heights[r]
                for i in range(len(state)):
                    gaps[r] += hmc.barriers[r, i] * state[i]
            step_size = hmc.step_size * math.exp(0.4 - 0.5 * rng.standard_exponential())
            accepted += _reflective_hmc(state, gaps, step_size, posterior, shapes, hmc, rng)
        _shares(answers, state, shares, ones[:0])
        _split(counts, shares, rng)
        _expected_counts(answers, ones, shares, sums, sizes)
        total = 0.0
        for i in range(len(state)):
            a[i], b[i] = 1.0, 1.0 * (i < rates)
        for i in range(len(state)):
            if i < rates and leaders[i] >= 0:
                a[leaders[i]] += shapes[1, i] - 1 + sums[i % items, 1, i // items]
                b[leaders[i]] += shapes[0, i] - 1 + sums[i % items, 0, i // items]
            elif i >= rates:
                members = alpha + sizes[i - rates]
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
                    ends = to_line(kind, low), to_line(kind, high)
                    new = math.exp(truncated(kind, a[i], b[i], ends[0], ends[1], rng))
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
    return accepted
