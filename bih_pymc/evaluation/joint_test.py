"""The Wald test of all equalities of a hypothesis at once, from draws of their contrasts.

1. The posterior of the contrasts is taken as normal, with the mean and the covariance of the draws.
2. The prior is divided out of it. A prior that is centred on the equalities pulls the posterior towards
   them, and would otherwise hide the conflict that the test looks for.
3. The statistic is the squared Mahalanobis distance to the nearest values that the hypothesis allows.
   Those are a point for `=` and a box for `~`, where the test errs on the side of the hypothesis.
4. Its p-value is that of Hotelling's T-squared, since the covariance comes from draws. With many draws
   that is the chi-squared distribution, with a degree of freedom for each independent contrast.

`posterior` and `prior` have a row for each contrast and a column for each draw.
"""

from collections.abc import Sequence

import numpy as np
import scipy
from scipy.special import fdtrc

from bih_pymc.hypotheses import Array
from bih_pymc.results.scrutiny import Tie

_MOST_FROM_PRIOR = 0.8
"""If the prior gives more of the precision, dividing all of it out would magnify the draws' noise."""
_DEPENDENT = 1e-10
"""An eigenvalue of the contrasts' correlations below this stands for one that the others imply."""


def without_prior(posterior: Array, prior: Array | None) -> tuple[float, float]:
    """Return the estimate and the standard error that the data alone give one contrast.

    The centres are medians, which a skewed posterior leaves on the right side of an equality.
    """
    centre, sd = float(np.median(posterior)), float(posterior.std())
    if prior is None:
        return centre, sd
    share = min((sd / float(prior.std())) ** 2, _MOST_FROM_PRIOR)
    return (centre - share * float(np.median(prior))) / (1 - share), sd / (1 - share) ** 0.5


def joint_p_value(ties: Sequence[Tie], posterior: Array, prior: Array | None) -> float:
    """Return the p-value of the claim that each contrast lies within the values of its tie."""
    if len(ties) == 1:
        return ties[0].p_value
    sds = posterior.std(axis=1)
    values, axes = np.linalg.eigh(np.corrcoef(posterior))
    is_free = values > _DEPENDENT
    whitening = (axes[:, is_free] / np.sqrt(values[is_free])).T / sds
    centre, share, rank = posterior.mean(axis=1), 0.0, len(whitening)
    # Resampled draws repeat, and count only as so many distinct ones.
    repeats = np.unique(posterior[0], return_counts=True)[1]
    draws = repeats.sum() ** 2 / (repeats @ repeats)
    if draws <= rank + 1:
        return 1.0
    low, high = np.array([(tie.low, tie.high) for tie in ties]).T
    misses = whitening @ (centre - (low + high) / 2)
    if prior is not None:
        axes, shares = _prior_precision(whitening @ prior)
        # The share on a single axis is too noisy to divide by, so all take the average.
        share = float(shares.mean())
        pull = axes @ (shares * (axes.T @ whitening @ (centre - prior.mean(axis=1))))
        misses += pull / (1 - share)
    if (is_box := low < high).any():
        reach = whitening[:, is_box] * (high - low)[is_box] / 2
        misses = scipy.optimize.lsq_linear(reach, misses, (-1, 1), method="bvls").fun
    statistic = (1 - share) * float(misses @ misses)
    return float(fdtrc(rank, draws - rank, statistic * (draws - rank) / (rank * (draws - 1))))


def _prior_precision(draws: Array) -> tuple[Array, Array]:
    """Return the axes of the prior, and its share of the precision on each, given whitened draws of it."""
    rank, count = draws.shape
    axes, lengths, _ = np.linalg.svd(draws - draws.mean(axis=1, keepdims=True), full_matrices=False)
    # This divisor makes the inverse of a sample's covariance unbiased.
    shares = max(count - rank - 2, 0) / lengths.clip(1e-100) ** 2
    return axes, shares.clip(max=_MOST_FROM_PRIOR)
