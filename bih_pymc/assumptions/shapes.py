"""Whether a conclusion on single clusters rests on the normal shape of their effects.

"Everyone's effect is positive" is a claim on the tail of a distribution, which the model takes to be
normal. A long right tail then implies people below zero whom nobody has seen, and one person with the
opposite effect is shrunk to the side of all others. No standard error mends that. So:

1. The constraints are weighed again under a distribution of any shape (Kiefer & Wolfowitz, 1956). It is a
   histogram, fitted to the clusters' own estimates, once freely and once within the constraints. The
   ratio of the two likelihoods is the most that any shape makes of the constraints' posterior mass.
2. If that does not confirm what the normal shape says, the verdict says so.
3. It names no winner if there is also reason to doubt the model: the estimates fail a test for a normal
   shape (Shapiro & Wilk, 1965) or for an outlier, or their errors are not those of the model. Where
   they are too rough for such a test, a rejection of the constraints is doubted too.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy
from scipy.special import ndtr

from bih_pymc.assumptions.checks import AssumptionCheck, among, least_of
from bih_pymc.hypotheses import Array

_FEWEST_CLUSTERS, _MOST_TESTED = 4, 5_000
"""Fewer clusters have no shape, and the p value of Shapiro and Wilk is known for no more."""
_UNTOLD = 100.0
"""An error of so many times the median one belongs to a cluster whose rows do not tell its effect."""
_DOUBTFUL = 0.05
"""The p value below which a winner must hold under any shape. It costs normal effects 1% of theirs."""
_EVEN_MASS, _THREEFOLD = math.log(0.1), math.log(3)
"""The prior mass of "everyone" is about a tenth, and a verdict needs the posterior mass to differ threefold."""
_BINS = 40
"""Twice as many change a log likelihood ratio near the threshold by about 0.05."""
_MOST_STEPS, _SETTLED = 100, 0.01
"""Newton's method mostly takes under ten steps to bring a log likelihood this near to its maximum."""
_TINY = 1e-300


class ConstrainedEffects(NamedTuple):
    """One random effect of each of c clusters, or a contrast of their effects. Arrays have the shape (c,)."""

    name: str
    """In words, such as "the effects of x"."""
    sd: float
    """Their SD between the clusters, by the model."""
    estimates: Array
    """Each cluster's own, without shrinkage."""
    errors: Array
    """Their standard errors, by the spread of the cluster's own rows."""
    posterior_means: Array
    posterior_sds: Array
    """Those under the model, at its estimates of all shared parameters."""
    is_discrete: bool
    """Whether the outcome is. Its own estimates are then one step from the model's, and look normal anyway."""
    lower: Array
    upper: Array
    """The bounds that a hypothesis puts on each. They may be infinite."""


def shape_check(effects: ConstrainedEffects, has_wrong_errors: bool) -> AssumptionCheck | None:
    """Test the shape, and ask whether the conclusion holds without it."""
    is_told = effects.errors < _UNTOLD * np.median(effects.errors)
    scores = (effects.estimates / np.hypot(effects.sd, effects.errors))[is_told]
    if len(scores) < _FEWEST_CLUSTERS or not np.ptp(scores):
        return None
    name, p_value = effects.name, _normality_p_value(scores)
    check = AssumptionCheck(
        f"a normal shape of {name}", p_value, f"{name} do not look normal", is_mendable=False
    )
    ends = (
        (x - effects.posterior_means) / effects.posterior_sds
        for x in (effects.lower, effects.upper)
    )
    by_model = np.log(_normal_mass(*ends).clip(_TINY)).sum() - _EVEN_MASS
    own = (x[is_told] for x in (effects.estimates, effects.errors, effects.lower, effects.upper))
    if np.sign(by_model) * (log_mass_under_any_shape(*own) - _EVEN_MASS) > _THREEFOLD:
        return check
    claim = "all of them meet" if by_model > 0 else "any of them breaks"
    unconfirmed = replace(
        check, consequence=f"their unshrunken estimates do not confirm that {claim} the constraints"
    )
    if p_value < _DOUBTFUL:
        return replace(unconfirmed, changes_meaning=True)
    if has_wrong_errors:
        finding = f"{name} have other errors than the model gives them"
        return replace(unconfirmed, p_value=math.nan, finding=finding, changes_meaning=True)
    if by_model < 0 and (effects.is_discrete or effects.sd < np.median(effects.errors)):
        finding = f"{name} are measured too roughly to show their shape"
        return replace(unconfirmed, p_value=math.nan, finding=finding, changes_meaning=True)
    if abs(by_model) > _THREEFOLD:
        return replace(unconfirmed, finding=f"{name} are taken to be normal")
    return check


def _normality_p_value(scores: Array) -> float:
    """Join the test of Shapiro and Wilk with that of Grubbs, which finds one outlier among thousands."""
    count = len(scores)
    tested = np.sort(scores)[:: math.ceil(count / _MOST_TESTED)]
    rest = np.delete(scores, farthest := np.abs(scores - scores.mean()).argmax())
    t = abs(scores[farthest] - rest.mean()) / max(
        rest.std(ddof=1) * math.sqrt(count / (count - 1)), _TINY
    )
    outlier = among(2 * scipy.special.stdtr(count - 2, -t), count)
    return least_of([scipy.stats.shapiro(tested).pvalue, outlier])[1]


def _normal_mass(lower: Array, upper: Array) -> Array:
    """Return the standard normal mass between two ends, from the tail in which it has its digits."""
    return np.where(lower > 0, ndtr(-lower) - ndtr(-upper), ndtr(upper) - ndtr(lower)).clip(0)


def log_mass_under_any_shape(estimates: Array, errors: Array, lower: Array, upper: Array) -> float:
    """Return the greatest log likelihood with all effects within their bounds, less that without bounds.

    The histogram's bins hold equally many estimates. Others beside the bounds let effects pile up there, and
    are a quarter as wide as the error of the effects' mean.
    """
    edges = [np.quantile(estimates, np.linspace(0, 1, _BINS))]
    width = np.median(errors) / (4 * len(errors) ** 0.5)
    for bounds in (lower[np.isfinite(lower)], upper[np.isfinite(upper)]):
        if len(bounds):
            edges.append(np.quantile(bounds, [0, 0.5, 1]))
    knots = np.unique(np.concatenate(edges) + width * np.array([[-1], [0], [1]]))
    # A thinner bin would be all rounding.
    knots = knots[np.diff(knots, prepend=-np.inf) > 1e-6 * width]

    def greatest(ends: Array) -> float:
        scores = (ends - estimates[:, None]) / errors[:, None]
        return _greatest_mixture(
            (_normal_mass(scores[:, :-1], scores[:, 1:]) / np.diff(knots)).clip(_TINY)
        )

    return min(greatest(knots.clip(lower[:, None], upper[:, None])) - greatest(knots), 0.0)


def _greatest_mixture(likelihoods: Array) -> float:
    """Maximise the log likelihood over the shares of k components, whose `likelihoods` have the shape (c, k).

    A Newton step under the shares' constraints is a non-negative least-squares problem (Wang, 2007). The best
    of a few shortened steps is taken, which keeps each cluster's likelihood positive.
    """
    count, size = likelihoods.shape
    shares = np.full(size, 1 / size)
    for _ in range(_MOST_STEPS):
        ratios = likelihoods / (likelihoods @ shares)[:, None]
        if ratios.sum(axis=0).max() - count < _SETTLED:  # No shares can gain more than that.
            break
        target = scipy.optimize.nnls(
            np.vstack([ratios - 2, np.ones(size)]), np.append(np.zeros(count), 1)
        )[0]
        steps = shares + np.array([[0.1], [0.5], [0.9], [0.999]]) * (target / target.sum() - shares)
        shares = steps[np.log(ratios @ steps.T).sum(axis=0).argmax()]
    return float(np.log(likelihoods @ shares).sum())
