"""The likelihood of the latent class model, and a Markov chain for its posterior, compiled.

A `state` holds the rates, class by class, and then the weights. One iteration of the chain:

1. Draw which class has which Beta shapes, if the prior gives the classes different ones.
2. Make a Hamiltonian move that reflects at the constraints (Neal, 2011). People's classes are summed
   out in it, so a large sample does not slow its mixing as it does that of the next two steps.
3. Divide the people of each response pattern over the classes.
4. Draw each rate and weight from its truncated Beta or gamma distribution, given those classes.

Loops stand in place of array expressions, which take numba much longer to compile.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bih_pymc.probability.kernels.compiling import chained, compiled
from bih_pymc.probability.kernels.truncated import BETA, GAMMA, Floats, room, to_line, truncated

_MOST_BOUNCES = 20
"""A step that reflects more often is caught in a corner, and rejecting it is cheaper than going on."""
_ITEMS_AT_ONCE = 16
"""The items whose probabilities are multiplied before rescaling. Even at 1e-18 each, none underflows."""
# Sums may be taken in any order, so that the processor can take several patterns at once.
_summing = compiled(fastmath={"reassoc", "contract"})


class Posterior(NamedTuple):
    """The response patterns with their counts, the number of classes, and the prior."""

    answers: Floats
    """Of shape (items, 2, patterns): 1 where a pattern fails the item, and 1 where it passes."""
    counts: Floats
    classes: int
    alpha: float
    """The Dirichlet shape of each weight."""
    shapes: Floats
    log_normalisers: Floats
    """These two are those of a `RatePrior`."""


class GibbsConstraints(NamedTuple):
    """Ties, and `state @ columns + constants > 0`. Those on weights have no constant and no rate."""

    leaders: NDArray[np.int64]
    """For each parameter the one that leads its tie and alone has a column, or -1 if it is fixed."""
    columns: Floats
    constants: Floats


class ReflectiveHMC(NamedTuple):
    """The settings of a Hamiltonian move within `state @ columns + constants > 0`."""

    score: Floats
    """Weights of the items by which the classes are sorted before the move; empty for no sorting."""
    columns: Floats
    constants: Floats
    moves: Floats
    """One row for each coordinate of the momentum: the direction in which it moves the state."""
    effects: Floats
    """`moves @ columns`, which is what each direction adds to the constraints' slacks."""
    step_size: float
    steps: int


@_summing
def class_probabilities(answers: Floats, state: Floats, shares: Floats, logs: Floats) -> None:
    """Write each class's probability given each pattern in `shares`, of shape (classes, patterns).

    Unless `logs` is empty, also write the log probability of each pattern there.
    """
    (classes, size), items = shares.shape, len(answers)
    totals = np.empty(size)
    logs.fill(0.0)
    for q in range(classes):
        for k in range(size):
            shares[q, k] = state[classes * items + q]
    for first in range(0, items, _ITEMS_AT_ONCE):
        totals.fill(1e-300)
        for q in range(classes):
            for j in range(first, min(first + _ITEMS_AT_ONCE, items)):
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
    """Write the failures and successes of each rate in `sums`, of shape (2, rates), and the class sizes."""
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
            sums[0, q * len(answers) + j], sums[1, q * len(answers) + j] = failures, successes


@_summing
def expectation_step(
    answers: Floats, counts: Floats, states: Floats, totals: Floats, sums: Floats, sizes: Floats
) -> None:
    """For each row of `states`, write the log likelihood in `totals`, and the `_expected_counts`."""
    shares, logs = np.empty((sizes.shape[1], len(counts))), np.empty(len(counts))
    for n in range(len(states)):
        class_probabilities(answers, states[n], shares, logs)
        _expected_counts(answers, counts, shares, sums[n], sizes[n])
        totals[n] = _dot(counts, logs)


@_summing
def _dot(x: Floats, y: Floats) -> float:
    total = 0.0
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


@_summing
def _add_product(out: Floats, factor: float, vector: Floats, matrix: Floats) -> None:
    """Add `factor * vector @ matrix` to `out`."""
    for i in range(len(vector)):
        for j in range(len(out)):
            out[j] += factor * vector[i] * matrix[i, j]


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
    speeds = np.empty(len(slacks))
    for _ in range(_MOST_BOUNCES):
        speeds.fill(0.0)
        _add_product(speeds, 1.0, momentum, effects)
        free, hit = time, -1
        for r in range(len(slacks)):
            if speeds[r] < 0 and slacks[r] + free * speeds[r] < 0:
                free, hit = max(-slacks[r] / speeds[r], 0.0), r
        for r in range(len(slacks)):
            slacks[r] += free * speeds[r]
        _add_product(state, free, momentum, moves)
        if hit < 0:
            return True
        time, square = time - free, 0.0
        for d in range(len(momentum)):
            square += effects[d, hit] ** 2
        for d in range(len(momentum)):
            momentum[d] -= 2 * speeds[hit] / square * effects[d, hit]
    return False


@_summing
def _reflective_hmc(
    state: Floats,
    posterior: Posterior,
    shapes: Floats,
    hmc: ReflectiveHMC,
    rng: np.random.Generator,
) -> bool:
    """Make a Hamiltonian move by leapfrog steps, and return whether it was accepted."""
    answers, counts, classes, alpha, _, _ = posterior
    moves, steps, rates = hmc.moves, hmc.steps, shapes.shape[1]
    # Steps that are often shorter get the chain out of corners, where the usual size is rejected.
    step_size = hmc.step_size * math.exp(0.4 - 0.5 * rng.standard_exponential())
    shares, logs = np.empty((classes, len(counts))), np.empty(len(counts))
    sums, sizes, gradient = np.empty((2, rates)), np.empty(classes), np.empty(len(state))
    proposal, slacks, momentum = state.copy(), hmc.constants.copy(), np.empty(len(moves))
    _add_product(slacks, 1.0, state, hmc.columns)
    for d in range(len(moves)):
        momentum[d] = rng.standard_normal()
    log_ratio = _dot(momentum, momentum) / 2
    for t in range(steps + 1):
        is_end = t == 0 or t == steps
        class_probabilities(answers, proposal, shares, logs if is_end else logs[:0])
        _expected_counts(answers, counts, shares, sums, sizes)
        for i in range(rates):
            rise, fall = sums[1, i] + shapes[1, i] - 1, sums[0, i] + shapes[0, i] - 1
            gradient[i] = rise / proposal[i] - fall / (1 - proposal[i])
        for q in range(classes):
            gradient[rates + q] = (sizes[q] + alpha - 1) / proposal[rates + q]
        if is_end:
            log_density = _dot(counts, logs) + _log_betas(proposal, shapes)
            for i in range(rates, len(state)):
                log_density += (alpha - 1) * math.log(proposal[i])
            log_ratio += log_density if t else -log_density
        for d in range(len(moves)):
            momentum[d] += _dot(moves[d], gradient) * step_size / (1 + is_end)
        if t < steps and not _drift(proposal, momentum, step_size, moves, hmc.effects, slacks):
            return False
    accepted = log_ratio - _dot(momentum, momentum) / 2 > -rng.standard_exponential()
    if accepted:
        for i in range(len(state)):
            state[i] = proposal[i]
    return accepted


@chained
def _draw_classes(counts: Floats, shares: Floats, rng: np.random.Generator) -> None:
    """Replace each pattern's shares by a random division of its people over the classes."""
    for k in range(len(counts)):
        left, rest = int(counts[k]), 1.0
        for q in range(len(shares) - 1):
            chance, taken = min(shares[q, k] / rest, 1.0) if rest > 0 else 1.0, 0
            if left > 4:  # For a few people, a uniform draw each is quicker than a binomial.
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
    constraints: GibbsConstraints,
    hmc: ReflectiveHMC,
    thin: int,
    rng: np.random.Generator,
    out: Floats,
) -> int:
    """Fill each row of `out` with the state after `thin` more iterations; count the accepted moves."""
    answers, counts, classes, alpha, assignments, _ = posterior
    leaders, columns, constants = constraints
    rates, accepted = classes * len(answers), 0
    shares, ones = np.empty((classes, len(counts))), np.ones(len(counts))
    sums, sizes = np.empty((2, rates)), np.empty(classes)
    a, b = np.empty(len(state)), np.empty(len(state))
    for iteration in range(len(out) * thin):
        _sort(state, classes, hmc.score)
        shapes = assignments[_assignment(state, posterior, rng)]
        if hmc.steps:
            accepted += _reflective_hmc(state, posterior, shapes, hmc, rng)
        class_probabilities(answers, state, shares, ones[:0])
        _draw_classes(counts, shares, rng)
        _expected_counts(answers, ones, shares, sums, sizes)

        # Each rate is Beta(a, b), and each weight Gamma(a, b). Tied densities multiply in their leader.
        total_shape = 0.0
        for i in range(len(state)):
            a[i], b[i] = 1.0, 1.0 if i < rates else 0.0
        for i in range(len(state)):
            if i < rates and leaders[i] >= 0:
                a[leaders[i]] += shapes[1, i] - 1 + sums[1, i]
                b[leaders[i]] += shapes[0, i] - 1 + sums[0, i]
            elif i >= rates:
                members = alpha + sizes[i - rates]
                a[leaders[i]] += members - 1
                b[leaders[i]] += 1
                total_shape += members - (leaders[i] != i)
        # The weights are the shares of gamma variables, whose total is independent of them.
        total = rng.standard_gamma(total_shape)
        for i in range(rates, len(state)):
            state[i] *= total

        slacks = constants.copy()
        _add_product(slacks, 1.0, state, columns)
        for i in range(len(state)):
            if leaders[i] == i:
                low, high = room(slacks, columns[i])
                low, high, kind = state[i] + low, state[i] + high, BETA if i < rates else GAMMA
                # An unconstrained draw is cheaper, and is exact if it falls within the bounds.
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

        total = 0.0
        for i in range(len(state)):
            if leaders[i] >= 0:
                state[i] = state[leaders[i]]
            total += state[i] if i >= rates else 0.0
        for i in range(len(state)):
            state[i] /= total if i >= rates else 1.0
            out[iteration // thin, i] = state[i]
    return accepted
