"""The marginal likelihood of a latent class model."""

import math
from functools import partial

import numpy as np
from scipy.special import log_expit, log_softmax, logit

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array
from bih_pymc.models.latent_class.chains import separating_score
from bih_pymc.models.latent_class.density import ClassDensity
from bih_pymc.models.latent_class.likelihood import LatentClasses
from bih_pymc.models.latent_class.posterior import ClassPosterior
from bih_pymc.probability.estimate import Effort, Estimate
from bih_pymc.probability.sampling.bridge import bridged_integral
from bih_pymc.probability.smc.tempering import tempered_evidence

_MOST_ROUNDS = 4


def class_evidence(model: LatentClasses, effort: Effort) -> Estimate:
    """Bridge from the chains if they mix, and else temper the likelihood, which needs no chains."""
    return _from_chains(model, effort) or tempered_evidence(ClassDensity(model, []), effort)


def _from_chains(model: LatentClasses, effort: Effort) -> Estimate | None:
    """Integrate over the one labelling in which the classes' scores rise, and multiply by their number."""
    posterior, rng, rates = ClassPosterior(model), effort.rng, model.places[:, :-1]
    # An early result must be well within the precision, or lucky low errors would be favoured.
    for wanted in effort.precision * np.linspace(0.5, 1, _MOST_ROUNDS):
        try:
            if posterior.has_separate_modes(rng):
                return None
        except ModelError:
            return None
        draws = posterior.drawn(rng)
        score = separating_score(draws[..., rates], rng) if model.classes > 1 else 0.0 * rates[0]
        draws = model.relabelled(draws, (draws[..., rates] @ score).argsort(axis=-1))
        with np.errstate(all="ignore"):
            weights = np.log(draws[..., rates.size : -1] / draws[..., -1:])
            points = np.dstack([logit(draws[..., : rates.size]), weights])
        if not np.isfinite(points).all():
            return None
        estimate = bridged_integral(points, partial(_log_density, model, score), rng)
        if estimate and estimate.mcse <= wanted:
            return estimate * Estimate(math.lgamma(model.classes + 1))
        if not posterior.lengthen(rng, draws.shape[1]):
            break
    return None


def _log_density(model: LatentClasses, score: Array, points: Array) -> Array:
    """Return prior times likelihood, at logits of the rates and logs of the weights over the last."""
    points = np.column_stack([points, np.zeros(len(points))])
    values, log_likelihood, _ = model.at(points)
    (logits, weights), alpha, count = (
        np.hsplit(points, [-model.classes]),
        model.alpha,
        model.classes,
    )
    log_prior = model.rate_prior.at(log_expit(-logits), log_expit(logits))[0]
    log_prior += alpha * log_softmax(weights, axis=1).sum(axis=1)
    log_prior += math.lgamma(count * alpha) - count * math.lgamma(alpha)
    is_sorted = (np.diff(values[:, model.places[:, :-1]] @ score) >= 0).all(axis=1)
    return np.where(is_sorted, log_prior + log_likelihood, -np.inf)
