"""Whether one coefficient can describe an effect: proportional hazards, and proportional odds.

Both tests estimate how much each coefficient changes, over time or over the cutpoints. A term whose
change is both clear and large beside its effect has no one size, and perhaps no one sign. A smaller change
leaves the coefficient a fair average, and every large sample has one.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc

from bih_pymc.assumptions.checks import CLEAR, AssumptionCheck
from bih_pymc.hypotheses import Array

_CROSSING = 2.0
"""A log hazard ratio that changes by twice its mean changes its sign. Many fade, and keep theirs."""
_SPAN = 0.8
"""The change of a hazard ratio is taken from the first tenth of the events to the last."""
_CUTPOINT_SHARES = 1 / 6, 1 / 2, 5 / 6
"""The cutpoints nearest to these shares of the rows are compared. Those further out have few rows beyond."""


HAZARDS = AssumptionCheck(
    "proportional hazards for {}",
    math.nan,
    "the hazard ratio of {} changes over time",
    fuller_model="test each period on its own, with the later times censored or the earlier ones left out",
)
ODDS = AssumptionCheck(
    "proportional odds for {}",
    math.nan,
    "the effect of {} differs between the cutpoints",
    fuller_model="test each cutpoint with family='bernoulli', or use contingency_table()",
)
"""The words of both checks, with `{}` for a term."""


class Changes(NamedTuple):
    """Some k changes of p coefficients, of which the last spans the whole range."""

    estimates: Array
    """Of shape (k, p)."""
    cov: Array
    """Of shape (k, p, k, p)."""
    tolerated: float
    """The multiple of an effect by which it may change, and still be called one effect."""

    def times(self, factor: Array) -> "Changes":
        """Take whitened coefficients back to the model's, given a factor of their covariance."""
        cov = np.einsum("ab,kbjc,dc->kajd", factor, self.cov, factor, optimize=True)
        return Changes(self.estimates @ factor.T, cov, self.tolerated)


def over_time(schoenfeld: Array, times: Array) -> Changes | None:
    """Regress whitened Schoenfeld residuals (events, p) on the rank of time (Grambsch & Therneau, 1994)."""
    _, places, ties = np.unique(times, return_inverse=True, return_counts=True)
    ranks = ((ties.cumsum() - ties / 2) / len(times) - 0.5)[places]
    if not (variance := np.mean(ranks**2)):
        return None
    slopes, cov = ranks @ schoenfeld / variance, np.eye(schoenfeld.shape[1])
    return Changes(_SPAN * slopes[None], _SPAN**2 / variance * cov[None, :, None], _CROSSING)


def compared_cutpoints(categories: Array, weights: Array) -> list[int]:
    """Return the cutpoints at which the odds are compared, numbered by the category below each."""
    below = np.bincount(categories.astype(np.intp), weights).cumsum()[:-1] / weights.sum()
    chosen = sorted({int(np.abs(below - share).argmin()) for share in _CUTPOINT_SHARES})
    return chosen if len(chosen) > 1 else sorted({0, len(below) - 1})


def over_cutpoints(
    design: Array, is_above: NDArray[np.bool_], chances: Array, slopes: Array, weights: Array
) -> Changes:
    """Compare one Newton step of a binary regression at each of some K cutpoints (Brant, 1990).

    The `design` is (rows, p). The others are (K, rows): whether a row lies above the cutpoint, its chance
    of that by the model, and the derivative of that chance by the linear predictor.
    """
    factors = slopes / (chances * (1 - chances)).clip(1e-300)
    count, size = len(chances), design.shape[1]
    cov = np.empty((count, size, count, size))
    for k, j in zip(*np.triu_indices(count), strict=True):
        both = weights * factors[k] * factors[j] * chances[j] * (1 - chances[k])
        cov[k, :, j] = cov[j, :, k] = design.T * both @ design
    inverses = np.linalg.pinv(np.einsum("kakb->kab", cov), hermitian=True)
    steps = np.matvec(inverses, (weights * factors * (is_above - chances)) @ design)
    cov = np.einsum("kab,kbjc,jcd->kajd", inverses, cov, inverses, optimize=True)
    against_first = np.eye(count)[1:] - np.eye(count)[0]
    changes = np.einsum("mk,kajb,nj->manb", against_first, cov, against_first, optimize=True)
    return Changes(against_first @ steps, changes, 1.0)


def varying_effects(
    changes: Changes,
    estimates: Array,
    terms: Mapping[str, Array],
    inflation: Array,
    words: AssumptionCheck,
    tested: Array,
) -> Iterator[AssumptionCheck]:
    """Test the change of the `tested` contrasts within each term, which is given by all its own (q, p).

    `inflation` is the adjusted over the stated variance of each coefficient.
    """
    for name, all_own in terms.items():
        within = tested / np.linalg.norm(tested, axis=1, keepdims=True) @ np.linalg.pinv(all_own)
        _, sizes_within, axes = np.linalg.svd(within, full_matrices=False)
        if not len(contrasts := axes[sizes_within > 1e-12] @ all_own):
            continue
        named = np.flatnonzero(contrasts.any(axis=0))
        own = changes.estimates @ contrasts.T
        cov = np.einsum("qa,majb,rb->mqjr", contrasts, changes.cov, contrasts, optimize=True)
        scales = np.sqrt(np.einsum("mqmq->mq", cov)).clip(1e-300)
        correlations = (cov / np.multiply.outer(scales, scales)).reshape(own.size, -1)
        scores = (own / scales).ravel()
        statistic = scores @ np.linalg.pinv(correlations, hermitian=True) @ scores
        p_value = float(chdtrc(own.size, statistic / max(inflation[named].mean(), 1)))
        metric = np.linalg.pinv(correlations[-len(contrasts) :, -len(contrasts) :], hermitian=True)
        effect, *sizes = (
            x @ metric @ x for x in np.vstack([contrasts @ estimates, own]) / scales[-1]
        )
        yield replace(
            words,
            assumption=words.assumption.format(name),
            p_value=p_value,
            finding=words.finding.format(name),
            changes_meaning=bool(p_value < CLEAR and max(sizes) > changes.tolerated**2 * effect),
            is_mendable=False,
        )
