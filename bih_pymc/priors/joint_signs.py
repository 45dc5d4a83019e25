"""Prior correlations under which no effect gives no evidence.

With no effect, ten estimates that correlate 0.7 are all positive about one time in five. A prior
that takes their signs as independent puts that at one in 1,024, and so rewards `all > 0` on no
evidence at all. So for the parts whose signs one hypothesis counts together:

1. Effects of one term on several outcomes become as correlated as their estimates.
2. Any others, such as slopes or a person's measures, move towards the estimates' correlations, but
   only until the Bayes factor that estimates on the boundary would get is within a limit.
3. The prior is widened if its new shape would pull the estimates.

Independent groups stay exchangeable, so their orders keep the complexity 1/K!.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import scipy
from scipy.linalg import block_diag, cho_solve

from bih_pymc.hypotheses import Array, Expression, Hypothesis, linked
from bih_pymc.hypotheses.hypothesis import Region
from bih_pymc.priors.boundaries import ranges_and_signs
from bih_pymc.priors.builder_prior import triangular, with_marginal
from bih_pymc.priors.layout import FirstFit
from bih_pymc.priors.parts import Part, are_independent
from bih_pymc.probability.estimate import Effort
from bih_pymc.probability.normal.gaussian import Gaussian
from bih_pymc.probability.normal.mixture import NormalMixture

_RARE_LIMIT, _EVEN_LIMIT = 2.75, 1.75
"""The Bayes factor on the boundary, where the signs hold together rarely and half the time. The
first is 3 less a margin. With the second, no effect passes 10 in 15% of studies, as 10 / (85 / 15)."""
_ORDER_ALLOWANCE = math.log(1.5)
"""An order on people's measures keeps the complexity 1/K!, as one on groups does, until it passes
the limit by this. From twice as far on, it is held to the limit."""
_PRECISION = 0.02
"""Of the masses in that Bayes factor. Four such errors are within the margin."""
_HARMLESS_PULL = 1 / 3
"""In standard errors. An exchangeable prior pulls ten estimates by about this much in all."""


def orthogonal_factor(errors: Array) -> Array:
    """Whiten some estimates' errors, in the way that keeps their correlations with any others."""
    left, _, right = np.linalg.svd(errors, full_matrices=False)
    return np.asarray(left @ right)


def correlated(
    fit: FirstFit, mean: Array, root: Array, parts: Sequence[Part], hypotheses: Sequence[Hypothesis]
) -> Array:
    """Return a root of the prior covariance in which joint signs are not counted many times."""
    for members in linked(part.comparison.inequalities for part in parts):
        mine = [parts[k] for k in members]
        rows = np.vstack([part.rows for part in mine])
        if len(rows) == 1 or not are_independent(rows, root):
            continue
        numbers = sorted(frozenset[int]().union(*(x.comparison.inequalities for x in mine)))
        cones = [cone for k in numbers if (cone := _cone(hypotheses[k], len(root)))]
        before = triangular(rows @ root)
        after = _reshaped(fit, root, mine, cones)
        if not _is_same(before, after):
            misses, errors = rows @ (fit.estimates - mean), rows @ fit.errors
            old, new = (
                float(np.linalg.norm(cho_solve((each, True), misses) @ errors))
                for each in (before, after)
            )
            root = with_marginal(root, rows, after * max(new / max(old, _HARMLESS_PULL), 1) ** 0.5)
    return root


def _reshaped(
    fit: FirstFit, root: Array, parts: Sequence[Part], cones: Sequence[Hypothesis]
) -> Array:
    """Return the root of the parts' joint prior after steps 1 and 2."""
    rows = np.vstack([part.rows for part in parts])
    start = triangular(rows @ root)
    # Where the PyMC model needs it, means and slopes stay independent.
    kinds = [part.is_slope and fit.layout.keeps_slopes_apart for part in parts]
    target = _like_estimates(fit, root, parts, kinds)
    if fit.shares_rows and len({part.term for part in parts}) < len({x.table for x in parts}):
        start = _like_estimates(fit, root, parts, [part.term for part in parts])
    if _is_same(start, target):
        return start

    def blend(share: float) -> Array:
        return triangular(np.hstack([math.sqrt(1 - share) * start, math.sqrt(share) * target]))

    def prior(share: float) -> Array:
        return with_marginal(root, rows, blend(share))

    is_one_factor = len(parts) == 1
    shares = [_least_share(x, prior, _ORDER_ALLOWANCE if is_one_factor else 0.0) for x in cones]
    return blend(max(shares, default=0.0))


def _like_estimates(
    fit: FirstFit, root: Array, parts: Sequence[Part], labels: Sequence[int]
) -> Array:
    """Return a joint root in which parts with one label are as correlated as their estimates.

    Each part keeps its own prior. Only measures of the same people take their estimates' shape too.
    """
    spreads = [triangular(part.rows @ root) for part in parts]
    factors = []
    for part, spread in zip(parts, spreads, strict=True):
        errors = np.linalg.solve(spread, part.rows @ fit.errors)
        if part.is_within_people:
            factors.append(errors * len(errors) ** 0.5 / np.linalg.norm(errors))
        else:
            factors.append(orthogonal_factor(errors))
    stacked, by_row = np.vstack(factors), np.repeat(labels, [len(each) for each in factors])
    apart = np.hstack([stacked * (by_row == label)[:, None] for label in set(labels)])
    return triangular(block_diag(*spreads) @ apart)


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
    """Return how far the `prior` must move towards the estimates' shape, which it has at 1."""

    def log_odds(share: float) -> float:
        root = prior(share)
        # The same points at each share keep the search smooth, and the prior free of the seed.
        effort = Effort(_PRECISION, np.random.default_rng(0))
        odds = Gaussian(NormalMixture.normal(np.zeros(len(root)), root)).mass(cone, effort).odds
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
    return bool(np.abs(np.linalg.solve(one, other) - np.eye(len(one))).max() < 1e-9)
