"""The integral of a density that has been sampled, by bridge sampling (Meng & Wong, 1996).

It is no step of `integrator.py`, and gives the marginal likelihood of a latent class model.
Importance sampling needs a proposal that covers the density. A bridge needs only one that overlaps it.

1. Fit a normal to the first third of each chain, and draw from it.
2. Take the log ratio of the density to the normal, at those points and at the rest of the chains.
3. Solve for the integral at which both samples put the same mass into their overlap.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import multivariate_normal

from bih_pymc.hypotheses import Array
from bih_pymc.probability.draws import effective_size
from bih_pymc.probability.estimate import Estimate, Route

_PROPOSALS = 4
"""The normal's points for each draw of the chains. They are cheaper, so there are more of them."""
_FEWEST_SHARED = 100
"""The effective draws of either side that must lie in the overlap, for the error to be trusted."""


def bridged_integral(
    chains: Array, log_density: Callable[[Array], Array], rng: np.random.Generator
) -> Estimate | None:
    """Bridge from a normal that fits the start of some chains to their rest; None if those hardly meet.

    `chains` has the shape (chain, draw, d). The error is that of Frühwirth-Schnatter (2004).
    """
    early, late = (
        np.concatenate(part) for part in np.split(chains, [chains.shape[1] // 3], axis=1)
    )
    normal = multivariate_normal(early.mean(axis=0), np.cov(early.T))
    proposed = normal.rvs(_PROPOSALS * len(late), rng).reshape(-1, chains.shape[2])
    drawn, at_proposals = (
        log_density(points) - normal.logpdf(points) for points in (late, proposed)
    )
    # The balance of the two sides counts effective draws.
    log_odds = math.log(len(at_proposals) / effective_size(drawn.reshape(len(chains), -1), "bulk"))

    def shares(log_value: float) -> tuple[Array, Array]:
        return expit(log_value + log_odds - drawn), expit(at_proposals - log_value - log_odds)

    def imbalance(log_value: float) -> float:
        of_drawn, of_offered = shares(log_value)
        return float(of_drawn.mean() - math.exp(log_odds) * of_offered.mean())

    if not np.isfinite(drawn).all() or not np.isfinite(at_proposals).any():
        return None
    finite = np.append(drawn, at_proposals[np.isfinite(at_proposals)])
    log_value = brentq(imbalance, finite.min() - 50, finite.max() + 50)
    of_drawn, of_offered = shares(log_value)
    sizes = effective_size(of_drawn.reshape(len(chains), -1)), len(at_proposals)
    errors = [
        x.std() / x.mean() / size**0.5 for x, size in zip(shares(log_value), sizes, strict=True)
    ]
    if not min(of_drawn.mean() * sizes[0], of_offered.sum()) > _FEWEST_SHARED:
        return None
    return Estimate(log_value, math.hypot(*errors), frozenset({Route.BRIDGE}))
