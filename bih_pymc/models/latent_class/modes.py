"""The modes of a latent class posterior, by EM (Dempster, Laird & Rubin, 1977).

1. Start from many prior draws at once.
2. Add the prior's shapes to the expected counts, and take the shares of those. The fixed points are
   the modes in the logits of the rates and the logs of the weights.
3. Keep one of each set of results that predict the data alike, since they differ only in their labels.
"""

from collections.abc import Callable

import numpy as np

from bih_pymc.hypotheses import Array
from bih_pymc.models.latent_class.likelihood import LatentClasses

SETTLED = 1e-4
"""EM stops at this change in the log likelihood, which no p value would show."""
_STARTS, _FEWEST_STARTS = 48, 12
"""With 48 starts, a mode that attracts a tenth of them is missed less than once in a hundred."""
_STEPS = 120
"""The steps of the search. Its results only start chains and optimisers, so they may be rough."""
_MOST_WORK = 2e8
"""The operations, a fraction of a second's worth, past which large data get fewer starts."""
_APART = 20.0
"""Two results are distinct modes if the chi-square distance of their predictions exceeds this plus one
for each parameter, which is more than separates typical draws of one mode from its top."""


def run_em(
    model: LatentClasses,
    draws: Array,
    steps: int,
    fit_rates: Callable[[Array], Array] = lambda counts: counts[:, 1] / counts.sum(axis=1),
) -> Array:
    """Run EM from each row of parameters, and return the results from the highest likelihood down.

    `fit_rates` is the M step. It maps failures and successes, (n, 2, rates), to rates, (n, rates).
    """
    expected, before = model.at(draws), np.full(len(draws), np.inf)
    for _ in range(steps):
        rates, sizes = draws[:, : -model.classes], expected.sizes + model.alpha
        shapes = model.rate_prior.at(np.log1p(-rates), np.log(rates))[1]
        draws = np.hstack([fit_rates(expected.counts + shapes), sizes / sizes.sum(axis=1)[:, None]])
        expected = model.at(draws)
        if np.abs(expected.log_likelihood - before).max() < SETTLED:
            break
        before = expected.log_likelihood
    return draws[np.argsort(-expected.log_likelihood)]


def class_modes(model: LatentClasses, rng: np.random.Generator) -> Array:
    """Return one labelling of each mode, as rows of parameters from the highest likelihood down."""
    work = _STEPS * model.classes * model.patterns.size
    starts = model.prior_draws(rng, int(np.clip(_MOST_WORK / work, _FEWEST_STARTS, _STARTS)))
    found, kept = run_em(model, starts, _STEPS), list[int]()
    predicted = model.predictions(found)
    for k, own in enumerate(predicted):
        if (((predicted[kept] - own) ** 2).sum(axis=1) > _APART + found.shape[1]).all():
            kept.append(k)
    return found[kept]
