"""Prior correlations under which no effect gives no evidence.

With no effect, ten estimates that correlate 0.7 are all positive about one time in five. A prior
that takes their signs as independent puts that at one in 1,024, and so rewards `all > 0` on no
evidence at all. So for the effects whose signs one hypothesis counts together:

1. Effects of one term on several outcomes become as correlated as their estimates.
2. Any others, such as slopes or a person's measures, move towards the estimates' correlations, but
   only until the Bayes factor that estimates on the boundary would get is within a limit.
3. The prior is widened if its new shape would shrink the estimates.

Independent groups stay exchangeable, so their orders keep the complexity 1/K!.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import scipy
from scipy.linalg import block_diag, cho_solve, norm

from bih_pymc.hypotheses import Array, Expression, Hypothesis, Region, linked
from bih_pymc.priors.boundaries import ranges_and_signs
from bih_pymc.priors.cholesky import are_independent, orthogonal_factor, triangular, with_marginal
from bih_pymc.priors.compared_effects import ComparedEffects
from bih_pymc.priors.pilot import PilotEstimate
from bih_pymc.probability.constants import RANK_TOLERANCE
from bih_pymc.probability.estimate import Effort
from bih_pymc.probability.normal.gaussian import Gaussian
from bih_pymc.probability.normal.mixture import NormalMixture

_RARE_LIMIT, _EVEN_LIMIT = 2.75, 1.75
"""The most Bayes factor on the boundary, where the signs hold together rarely and half the time.
The first is 3 less a margin. With the second, no effect passes 10 in 15% of studies, as 10 / (85 / 15)."""
_ORDER_ALLOWANCE = math.log(1.5)
"""An order on people's measures keeps the complexity 1/K!, as one on groups does, until it passes
the limit by this. From twice as far on, it is held to the limit."""
_PRECISION = 0.02
"""The relative error of the masses in that Bayes factor. Four such errors are within the margin."""
_HARMLESS_SHRINKAGE = 1 / 3
"""In standard errors. An exchangeable prior shrinks ten estimates by about this much in all."""


def correlated(
    fit: PilotEstimate,
    mean: Array,
    chol: Array,
    parts: Sequence[ComparedEffects],
    hypotheses: Sequence[Hypothesis],
) -> Array:
    """Return the Cholesky factor of a prior covariance in which joint signs are not counted many times."""
    for members in linked(part.linked_set.inequalities for part in parts):
        group = [parts[k] for k in members]
        rows = np.vstack([part.rows for part in group])
        if len(rows) == 1 or not are_independent(rows, chol):
            continue
        numbers = sorted(frozenset[int]().union(*(x.linked_set.inequalities for x in group)))
        cones = [cone for k in numbers if (cone := _cone(hypotheses[k], len(chol)))]
        before = triangular(rows @ chol)
        after = _reshaped(fit, chol, group, cones)
        if not _is_same(before, after):
            deviations, errors = rows @ (fit.estimates - mean), rows @ fit.errors
            # To first order, a prior moves the estimates by so many standard errors.
            old, new = (norm(cho_solve((x, True), deviations) @ errors) for x in (before, after))
            widening = max(new / max(old, _HARMLESS_SHRINKAGE), 1) ** 0.5
            chol = with_marginal(chol, rows, after * widening)
    return chol


def _reshaped(
    fit: PilotEstimate, chol: Array, parts: Sequence[ComparedEffects], cones: Sequence[Hypothesis]
) -> Array:
    """Return the Cholesky factor of the effects' joint prior after steps 1 and 2."""
    rows = np.vstack([part.rows for part in parts])
    start = triangular(rows @ chol)
    # Where the PyMC model needs it, means and slopes stay independent.
    kinds = [part.is_slope and fit.layout.keeps_slopes_apart for part in parts]
    target = _like_estimates(fit, chol, parts, kinds)
    if fit.shares_rows and len({part.term for part in parts}) < len({x.table for x in parts}):
        start = _like_estimates(fit, chol, parts, [part.term for part in parts])
    if _is_same(start, target):
        return start

    def blend(share: float) -> Array:
        return triangular(np.hstack([math.sqrt(1 - share) * start, math.sqrt(share) * target]))

    def prior(share: float) -> Array:
        return with_marginal(chol, rows, blend(share))

    is_one_factor = len(parts) == 1
    shares = [_least_share(x, prior, _ORDER_ALLOWANCE if is_one_factor else 0.0) for x in cones]
    return blend(max(shares, default=0.0))


def _like_estimates(
    fit: PilotEstimate, chol: Array, parts: Sequence[ComparedEffects], labels: Sequence[int]
) -> Array:
    """Return a Cholesky factor under which effects with one label are as correlated as their estimates.

    Each part keeps its own prior. Only measures of the same people take their estimates' shape too.
    """
    marginals = [triangular(part.rows @ chol) for part in parts]
    factors = []
    for part, marginal in zip(parts, marginals, strict=True):
        errors = np.linalg.solve(marginal, part.rows @ fit.errors)
        if part.is_within_people:
            factors.append(errors * len(errors) ** 0.5 / norm(errors))
        else:
            factors.append(orthogonal_factor(errors))
    stacked, by_row = np.vstack(factors), np.repeat(labels, [len(each) for each in factors])
    apart = np.hstack([stacked * (by_row == label)[:, None] for label in set(labels)])
    return triangular(block_diag(*marginals) @ apart)


def _cone(hypothesis: Hypothesis, size: int) -> Hypothesis | None:
    """Return the one-sided linear constraints without their constants, if there are several."""
    regions = tuple(
        Region(tuple(Expression(row.terms) for row in ranges_and_signs(region, size)[1]))
        for region in hypothesis.regions
    )
    if not all(region.linear for region in regions) or sum(len(x.linear) for x in regions) < 2:
        return None
    return replace(hypothesis, regions=regions, equalities=(), nonlinear_equalities=())


def _least_share(cone: Hypothesis, prior: Callable[[float], Array], allowance: float) -> float:
    """Return how far the prior must move towards the estimates' shape, for step 2.

    `prior` gives the Cholesky factor at a share from 0 to 1. At 1 the cone's mass is the fit of
    estimates on its boundary, and at any other share it is the complexity.
    """

    def log_odds(share: float) -> float:
        chol = prior(share)
        # The same points at each share keep the search smooth, and the prior free of the seed.
        effort = Effort(_PRECISION, np.random.default_rng(0))
        odds = Gaussian(NormalMixture.normal(np.zeros(len(chol)), chol)).mass(cone, effort).odds
        return math.inf if odds is None else odds.log_value

    fit = log_odds(1.0)
    limit = np.interp(scipy.special.expit(fit), [0, 0.5], [_RARE_LIMIT, _EVEN_LIMIT])
    complexity = log_odds(0.0)
    excess = fit - complexity - math.log(limit)
    if not excess > allowance:
        return 0.0
    wanted = complexity + min(excess, 2 * (excess - allowance))
    return float(scipy.optimize.brentq(lambda share: log_odds(share) - wanted, 0, 1, xtol=1e-7))


def _is_same(one: Array, other: Array) -> bool:
    return bool(np.abs(np.linalg.solve(one, other) - np.eye(len(one))).max() < RANK_TOLERANCE)
