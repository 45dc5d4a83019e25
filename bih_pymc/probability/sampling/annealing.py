"""Annealed importance sampling (Neal, 2001) from a standard normal to a density that is near it."""

import math
from collections.abc import Callable

import numpy as np

from bih_pymc.hypotheses.expressions import Array

_VARIANCE = 0.35
"""About the variance that a log weight has from other causes, and the most that this one adds."""
_MOST_STAGES = 200
_PILOT = 12

type LogRatio = Callable[[Array], tuple[Array, Array]]
"""The log of a density over the standard normal one, and its gradient; another for each row."""


def weight_variance(log_ratio: LogRatio, shape: tuple[int, ...], rng: np.random.Generator) -> float:
    """Return about the variance of the log weights without annealing."""
    rounds = 1 + math.ceil(_PILOT / shape[0])
    gaps = np.abs(
        np.diff([log_ratio(rng.standard_normal(shape))[0] for _ in range(rounds)], axis=0)
    )
    return float(np.median(gaps[np.isfinite(gaps)])) ** 2 / 0.91 if np.isfinite(gaps).any() else 0.0


def annealed(
    log_ratio: LogRatio,
    shape: tuple[int, ...],
    variance: float,
    overhead: float,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Return a log weight and a point for each row; the weight's mean is the normal mean of a ratio.

    Stages divide the `variance`. They are worth more if each row has an `overhead` of many
    gradients. The moves are Hamiltonian, with the normal's part of the motion solved exactly
    (Shahbaba, Lan, Johnson & Neal, 2014).
    """
    leaps, least = max(math.ceil(min(variance, 1e3) ** 0.25), 1), variance / _VARIANCE
    stages = round(np.clip(max(least, math.sqrt(least * overhead / leaps)), 1, _MOST_STAGES))
    z = rng.standard_normal(shape)
    heights, slopes = log_ratio(z)
    log_weights = heights / stages
    for power in np.arange(1, stages) / stages:
        angle, momentum = math.pi / 2 / leaps, rng.standard_normal(shape)
        before = power * heights - (z**2 + momentum**2).sum(axis=1) / 2
        there, pull = z, slopes
        for leap in range(leaps):
            momentum = momentum + (angle if leap else angle / 2) * power * pull
            there, momentum = (
                math.cos(angle) * there + math.sin(angle) * momentum,
                math.cos(angle) * momentum - math.sin(angle) * there,
            )
            reached, pull = log_ratio(there)
        momentum += angle / 2 * power * pull
        gain = power * reached - (there**2 + momentum**2).sum(axis=1) / 2 - before
        taken = gain > -rng.standard_exponential(len(gain))
        z[taken], heights[taken], slopes[taken] = there[taken], reached[taken], pull[taken]
        log_weights += heights / stages
    return log_weights, z
