"""The modes of a latent class posterior, by EM (Dempster, Laird & Rubin, 1977) from many prior draws."""

from itertools import permutations

import numpy as np
from scipy.special import logsumexp, softmax

from bih_pymc.hypotheses import Array
from bih_pymc.models.latent_class.likelihood import LatentClasses

_STARTS, _FEWEST_STARTS, _STEPS = 48, 12, 120
_MOST_WORK = 2e8
_APART = 20.0
"""The chi-square distance between two modes' predictions, beyond one for each parameter."""


def pattern_logs(model: LatentClasses, draws: Array) -> Array:
    """Return the log of each class's share in each pattern's probability, by draw, class and pattern."""
    rates = draws[:, model.places[:, :-1]].clip(1e-300, 1 - 1e-16)
    logs = np.log(rates) @ (model.patterns == 1).T + np.log1p(-rates) @ (model.patterns == 0).T
    return logs + np.log(draws[:, model.places[:, -1], None].clip(1e-300))


def predictions(model: LatentClasses, draws: Array) -> Array:
    """Return what each draw predicts, whatever its labels, in units of the sampling error."""
    return logsumexp(pattern_logs(model, draws), axis=1) * np.sqrt(model.counts)


def expected_counts(model: LatentClasses, draws: Array) -> tuple[Array, Array]:
    """Return the failures and successes by draw, outcome and rate, and the sizes of the classes."""
    members = softmax(pattern_logs(model, draws), axis=1) * model.counts
    counts = np.stack([members @ (model.patterns == answer) for answer in (0, 1)], axis=1)
    return counts.reshape(len(draws), 2, -1), members.sum(axis=2)


def class_modes(model: LatentClasses, rng: np.random.Generator) -> Array:
    """Return one labelling of each mode, from the highest down."""
    work = _STEPS * model.classes * model.patterns.size
    draws = model.prior_draws(rng, int(np.clip(_MOST_WORK / work, _FEWEST_STARTS, _STARTS)))
    for _ in range(_STEPS):
        before, rates = draws, draws[:, : -model.classes]
        counts, sizes = expected_counts(model, draws)
        counts += model.rate_prior.at(np.log1p(-rates), np.log(rates))[1]
        rates, weights = counts[:, 1] / counts.sum(axis=1), sizes + model.alpha
        draws = np.hstack([rates, weights / weights.sum(axis=1)[:, None]])
        if np.abs(draws - before).max() < 1e-2 / np.sqrt(model.counts.sum()):
            break
    heights, predicted, kept = model.log_likelihood(draws), predictions(model, draws), list[int]()
    for k in np.argsort(-heights):
        if (((predicted[kept] - predicted[k]) ** 2).sum(axis=1) > _APART + draws.shape[1]).all():
            kept.append(k)
    return draws[kept]


def all_labellings(model: LatentClasses, draws: Array) -> Array:
    """Return each draw under each order of its classes."""
    orders = np.array(list(permutations(range(model.classes))))
    return model.relabelled(draws.repeat(len(orders), axis=0), np.tile(orders, (len(draws), 1)))
