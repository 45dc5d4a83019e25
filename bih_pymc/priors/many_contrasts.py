"""The width of a default prior where many contrasts are tested together.

An equality's Bayes factor gains from each contrast for which the prior is wider than the effects
are. Over 40 groups that gain outweighs a joint test at p = 1e-6. So a set of q contrasts pays only
for three of them:

1. Let m(w) be the marginal likelihood where the contrasts' prior has w times its usual width.
2. Find the maximum of m over 0 <= w <= 1. The penalty of the usual width is log m(best) - log m(1).
3. Take the w between the best and 1 whose penalty is 3 / q of that.

The prior keeps its form, and evidence for a true equality still grows with the sample, as that
for three contrasts does.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from bih_pymc.hypotheses import Array

type LogMarginal = Callable[[float], float]
"""The log marginal likelihood, up to a constant, at a share of the prior's usual width."""

SMALL_TIE = 3
"""The most contrasts of a tie that keeps its usual width. They are those of four groups, as in the first
example of Hoijtink, Klugkist & Boelen (2008), whose published Bayes factors must hold."""
MOST_GAIN = 4.5
"""The factor that a tie may gain from the rest of a call: fivefold, less a margin for the approximation.
That book's ties between amnesia groups gain up to fourfold, and keep their published values."""
_BOOK_CONTRASTS, _DECISIVE = 7, math.log(1 / 30)
"""The book's largest example ties eight groups. Up to there, a width that already gives very strong
evidence against the equality stands, and with it the published Bayes factors of the rivals."""
_FADING = 0.75
"""How quickly the rule sets in above that. Below 1, a larger effect still gives stronger evidence."""
_CLEAR_P, _UNCLEAR_P, _CONTRADICTED = 0.001, 0.05, math.log(1 / 5)
"""At the first p value of the joint test an equality gets at most 1/5, which leaves room for the
error of a normal approximation. That limit fades out towards the second."""
_LEAST_PENALTY = 0.1
"""The log marginal likelihood stays this far below its maximum, which may lie at a width of zero."""
_LOG_WIDTHS = np.linspace(math.log(1e-6), 0.0, 29)
"""The grid that brackets the maximum. The least width is below the standard errors of 1e11 rows."""


def width_factor(log_marginal: LogMarginal, contrasts: int, p_value: float = 1.0) -> float:
    """Return the share of its usual width that the prior of some contrasts keeps.

    `p_value` is that of their joint classical test. It matters where groups differ in size, or few
    of them differ from the rest, since one width then suits them badly.
    """
    if contrasts <= SMALL_TIE:
        return 1.0
    best = _best_width(log_marginal)
    tied, usual = log_marginal(math.exp(_LOG_WIDTHS[0])), log_marginal(1.0)
    wanted = _log_bayes_factor(tied - usual, tied - log_marginal(best), contrasts, p_value)
    return _widest_reaching(log_marginal, tied - float(wanted), best)


@dataclass(frozen=True)
class NormalContrasts:
    """Normal estimates of q contrasts under a normal prior, in the axes where both are independent.

    Each array has the shape (q,), and is in standard errors.
    """

    deviations: Array
    """The estimates minus the prior mean."""
    prior_sds: Array
    offsets: Array
    """The part of the prior mean that shrinks in proportion to the width."""

    @classmethod
    def of(cls, deviations: Array, prior_factor: Array, offsets: Array | None = None) -> Self:
        """Rotate contrasts whose estimates have uncorrelated errors of 1.

        `prior_factor` has the shape (q, at least q). Times its transpose, it is their prior covariance.
        """
        axes, sds, _ = np.linalg.svd(prior_factor, full_matrices=False)
        return cls(deviations @ axes, sds, 0 * sds if offsets is None else offsets @ axes)

    def log_marginal(self, share: float) -> float:
        """Return the estimates' log density, up to a constant, if the prior keeps a share of its width."""
        variances = 1 + (share * self.prior_sds) ** 2
        squares = (self.deviations + (1 - share) * self.offsets) ** 2
        return -float((np.log(variances) + squares / variances).sum()) / 2

    def width_factor(self, contrasts: int | None = None) -> float:
        """Return the `width_factor` under their Wald test, for a tie of all or of so many contrasts."""
        count = len(self.prior_sds)
        p_value = float(scipy.special.chdtrc(count, -2 * self.log_marginal(0.0)))
        return width_factor(self.log_marginal, contrasts or count, p_value)

    @property
    def allowed_log_marginal(self) -> float:
        """The log marginal likelihood at the width that a tie of these contrasts may have."""
        return self.log_marginal(self.width_factor())


def balanced_width_factors(squares: Array, widths: Array, contrasts: int) -> Array:
    """Return the `width_factor` of many studies, whose contrasts have uncorrelated errors of 1.

    `squares` has each study's sum of squared estimates, and `widths` its prior SD of a contrast. Both
    have the shape (studies,), as the result does.
    """

    def log_factor(shares: Array | float) -> Array:
        variances = 1 + (shares * widths) ** 2
        return np.asarray(contrasts * np.log(variances) + squares * (1 / variances - 1)) / 2

    low = (np.sqrt((squares / contrasts - 1).clip(0)) / widths).clip(max=1)
    least, p_values = log_factor(low), scipy.special.chdtrc(contrasts, squares)
    wanted = _log_bayes_factor(log_factor(1.0), least, contrasts, p_values)
    wanted, high = np.maximum(wanted, least + _LEAST_PENALTY), np.ones(len(low))
    for _ in range(40):  # Bisection, to twelve digits.
        middle = (low + high) / 2
        low, high = np.where(log_factor(middle) < wanted, [middle, high], [low, middle])
    return high


def _log_bayes_factor(
    usual: Array | float, least: Array | float, contrasts: int, p_value: Array | float
) -> Array:
    """Return the log Bayes factor that a tie should get, from those at the usual and the best width."""
    reduction = (1 - SMALL_TIE / contrasts) * (usual - least)
    if contrasts <= _BOOK_CONTRASTS:
        reduction = np.minimum(reduction, _FADING * np.maximum(usual - _DECISIVE, 0))
    wanted = usual - reduction
    clarity = np.log(_UNCLEAR_P / np.clip(p_value, _CLEAR_P, _UNCLEAR_P))
    wanted -= clarity / math.log(_UNCLEAR_P / _CLEAR_P) * np.maximum(wanted - _CONTRADICTED, 0)
    return np.asarray(wanted)


def width_reaching(log_marginal: LogMarginal, wanted: float) -> float:
    """Return the largest share of the width that has some log marginal likelihood, or else the best."""
    if log_marginal(1.0) >= wanted:
        return 1.0
    return _widest_reaching(log_marginal, wanted, _best_width(log_marginal))


def _best_width(log_marginal: LogMarginal) -> float:
    """Return the share that maximises the marginal likelihood."""
    values = [log_marginal(math.exp(log_width)) for log_width in _LOG_WIDTHS]
    peak = int(np.argmax(values))
    around = _LOG_WIDTHS[max(peak - 1, 0)], _LOG_WIDTHS[min(peak + 1, len(values) - 1)]
    found = scipy.optimize.minimize_scalar(
        lambda log_width: -log_marginal(math.exp(log_width)), bounds=around, method="bounded"
    )
    return math.exp(found.x)


def _widest_reaching(log_marginal: LogMarginal, wanted: float, best: float) -> float:
    """Return the share above the `best` at which the log marginal likelihood falls to some value."""
    wanted = min(wanted, log_marginal(best) - _LEAST_PENALTY)
    if log_marginal(1.0) >= wanted - 1e-9:
        return 1.0
    return float(scipy.optimize.brentq(lambda width: log_marginal(width) - wanted, best, 1.0))
