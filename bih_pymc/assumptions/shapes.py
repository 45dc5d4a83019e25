"""Whether a conclusion on single clusters rests on the normal shape of their effects.

"Everyone's effect is positive" is a claim on the tail of a distribution, which the model takes to be
normal. A long right tail then implies people below zero whom nobody has seen, and one person with the
opposite effect is shrunk to the side of all others. No standard error mends that. So:

1. The clusters' own estimates are tested for a normal shape (Shapiro & Wilk, 1965) and for an outlier.
2. If that fails, or if their errors are larger than the model allows, the constraints are weighed again
   under a distribution of any shape (Kiefer & Wolfowitz, 1956). It is a histogram, fitted by EM once
   freely and once within the constraints. The ratio of the two likelihoods is the most that any shape
   makes of the constraints' posterior mass.
3. Unless that mass confirms what the normal shape says, no winner is named.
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
"""The p value below which a conclusion must hold under any shape. It costs normal effects 1% of theirs."""
_EVEN_MASS, _THREEFOLD = math.log(0.1), math.log(3)
"""The prior mass of "everyone" is about a tenth, and a verdict needs the posterior mass to differ threefold."""
_BINS, _EM_STEPS = 40, 300
"""Twice as many of either changed no log likelihood ratio by more than about 0.2 at 100 clusters."""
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
    lower: Array
    upper: Array
    """The bounds that a hypothesis puts on each. They may be infinite."""


def shape_check(effects: ConstrainedEffects, has_wrong_errors: bool) -> AssumptionCheck | None:
    """Test the shape. If it or the model's errors are in doubt, ask for the same conclusion without them."""
    is_told = effects.errors < _UNTOLD * np.median(effects.errors)
    scores = (effects.estimates / np.hypot(effects.sd, effects.errors))[is_told]
    if len(scores) < _FEWEST_CLUSTERS or not np.ptp(scores):
        return None
    p_value = _normality_p_value(scores)
    finding = f"{effects.name} do not look normal"
    check = AssumptionCheck(
        f"a normal shape of {effects.name}", p_value, finding, is_mendable=False
    )
    if p_value >= _DOUBTFUL and not has_wrong_errors:
        return check
    ends = (
        (x - effects.posterior_means) / effects.posterior_sds
        for x in (effects.lower, effects.upper)
    )
    is_accepted = np.log(_normal_mass(*ends).clip(_TINY)).sum() > _EVEN_MASS
    own = (x[is_told] for x in (effects.estimates, effects.errors, effects.lower, effects.upper))
    log_factor = log_mass_under_any_shape(*own) - _EVEN_MASS
    if (log_factor if is_accepted else -log_factor) > _THREEFOLD:
        return check
    if p_value >= _DOUBTFUL:
        finding = f"{effects.name} have larger errors than the model allows"
        check = AssumptionCheck(
            f"the errors of {effects.name}", math.nan, finding, is_mendable=False
        )
    claim = "all of them meet" if is_accepted else "any of them breaks"
    consequence = f"their unshrunken estimates do not confirm that {claim} the constraints"
    return replace(check, changes_meaning=True, consequence=consequence)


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

    The histogram's bins hold equally many estimates. Narrow ones beside the bounds let effects pile up there.
    """
    edges, width = [np.quantile(estimates, np.linspace(0, 1, _BINS))], np.median(errors) / 20
    for bounds in (lower[np.isfinite(lower)], upper[np.isfinite(upper)]):
        if len(bounds):
            edges.append(np.quantile(bounds, [0, 0.5, 1]))
    middles = np.unique(np.concatenate(edges))
    knots = np.unique(middles + width * np.array([[-1], [0], [1]]))

    def greatest(ends: Array) -> float:
        scores = (ends - estimates[:, None]) / errors[:, None]
        likelihoods = (_normal_mass(scores[:, :-1], scores[:, 1:]) / np.diff(knots)).clip(_TINY)
        shares = np.full(len(knots) - 1, 1 / (len(knots) - 1))
        for _ in range(_EM_STEPS):
            shares *= 1 / (likelihoods @ shares) @ likelihoods / len(estimates)
        return float(np.log(likelihoods @ shares).sum())

    return min(greatest(knots.clip(lower[:, None], upper[:, None])) - greatest(knots), 0.0)
