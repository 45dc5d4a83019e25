"""The marginal likelihood of a latent class model.

1. Sort the classes of each posterior draw by a score that separates them well.
2. Integrate the density over that one labelling by bridge sampling, and multiply by the number of
   labellings. Lengthen the chains until the error is small enough.
3. If the chains do not mix, temper the likelihood by SMC, which needs no chains.
"""

import math
from functools import partial

import numpy as np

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
"""Each round doubles the chains. If eight times their first length is not enough, SMC takes over."""


def class_evidence(model: LatentClasses, effort: Effort) -> Estimate:
    """Return the marginal likelihood of the unconstrained model."""
    return _from_chains(model, effort) or tempered_evidence(ClassDensity(model, []), effort)


def _from_chains(model: LatentClasses, effort: Effort) -> Estimate | None:
    """Return the estimate of bridge sampling; None if the chains cannot give it."""
    posterior, rng, rates = ClassPosterior(model), effort.rng, model.places[:, :-1]
    # An early result must be well within the precision, or lucky low errors would be favoured.
    for wanted in effort.precision * np.linspace(0.5, 1, _MOST_ROUNDS):
        try:
            if posterior.has_separate_modes(rng):
                return None
        except ModelError:
            return None
        draws = posterior.drawn(rng)
        if draws.min() == 0 or draws[..., rates].max() == 1:
            return None  # A parameter has been rounded onto its bound, and its logit is lost.
        score = separating_score(draws[..., rates], rng) if model.classes > 1 else 0.0 * rates[0]
        draws = model.sorted_by(draws, score)
        density = ClassDensity(model, [], np.concatenate(draws))
        points = np.stack([density.points(chain, rng) for chain in draws])
        estimate = bridged_integral(points, partial(_log_density_if_sorted, density, score), rng)
        if estimate and estimate.mcse <= wanted:
            return estimate * Estimate(math.lgamma(model.classes + 1))
        if not posterior.lengthen(rng, draws.shape[1]):
            break
    return None


@np.errstate(all="ignore")
def _log_density_if_sorted(density: ClassDensity, score: Array, points: Array) -> Array:
    scores = density.parameters(points)[:, density.model.places[:, :-1]] @ score
    return np.where((np.diff(scores) >= 0).all(axis=1), density.log_density(points), -np.inf)
