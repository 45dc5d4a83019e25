"""The posterior given incomplete data, as the mixture of those of some completed data sets."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtri_exp, stdtrit

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array, Hypothesis, Values
from bih_pymc.probability.estimate import Bound, Distribution, Effort, Estimate, Mass, Route

_REPLICATES = 4000
"""The simulated limits of endless imputations. They give a 95% quantile to about 2%."""
_N_DRAWS = 2000
"""The draws behind the covariance of the equalities, which only scales an error."""


@dataclass(frozen=True)
class Imputed:
    """Equally weighted posteriors, which are a sample of all that could have been imputed."""

    parts: Sequence[Distribution]

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Average the masses, each computed by its best route."""
        return self._averaged([part.mass(hypothesis, effort) for part in self.parts], hypothesis)

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Average the shares of draws."""
        return self._averaged([part.count(hypothesis, effort) for part in self.parts], hypothesis)

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        """Draw equally often from each posterior, one after another."""
        drawn = [part.draw(hypothesis, rng, -(-size // len(self.parts))) for part in self.parts]
        count = min(len(values) for each in drawn for values in each.values())
        return {k: np.concatenate([each[k][:count] for each in drawn]) for k in drawn[0]}

    def _averaged(self, masses: Sequence[Mass], hypothesis: Hypothesis) -> Mass:
        if hypothesis.has_equality:
            densities = [mass.inside for mass in masses]
            peak = max(self._log_peak(hypothesis), *(each.log_value for each in densities))
            return Mass(_mean(densities, lambda logs: _density_limits(logs - peak) + peak))
        if any(mass.outside is None for mass in masses):
            return masses[0]  # The hypothesis leaves nothing out.
        inside = _mean([mass.inside for mass in masses], _probability_limits)
        outside = _mean([mass.outside for mass in masses if mass.outside], _probability_limits)
        return Mass(inside, outside)

    def _log_peak(self, hypothesis: Hypothesis) -> float:
        """Return about the highest density that the equalities could have, from a normal of their spread."""
        values = self.parts[0].draw(hypothesis, np.random.default_rng(0), _N_DRAWS)
        cov = np.atleast_2d(np.cov([tie.evaluate(values) for tie in hypothesis.ties]))
        log_peak = float(np.linalg.slogdet(2 * math.pi * np.nan_to_num(cov))[1] / -2)
        return log_peak if math.isfinite(log_peak) else -math.inf


def _mean(parts: Sequence[Estimate], limits: Callable[[Array], Array]) -> Estimate:
    """Average some masses. `limits` draws the log of what endless imputations might give.

    In a tail the mean rests on rare imputations, and the spread of those at hand understates its error.
    """
    logs, count = np.array([part.log_value for part in parts]), len(parts)
    routes = frozenset({Route.IMPUTATIONS}).union(*(part.routes for part in parts))
    log_value = float(logsumexp(logs) - math.log(count))
    if log_value == -math.inf:
        return Estimate(log_value, 0.0, routes)
    shares = np.exp(logs - log_value) / count
    bounds = {part.bound for part, share in zip(parts, shares, strict=True) if share > 0.01 / count}
    if len(bounds - {Bound.NONE}) > 1:
        raise ModelError("Some imputations bound a mass from above, and others from below.")
    if bounded := bounds - {Bound.NONE}:
        return Estimate(log_value, math.inf, routes, bounded.pop())
    within = math.hypot(*(x.mcse * w for x, w in zip(parts, shares, strict=True) if not x.bound))
    # Two errors should cover the truth 95 times in 100, with few imputations too.
    between = float(shares.std(ddof=1)) * count**0.5 * stdtrit(count - 1, 0.975) / 2
    misses = np.abs(limits(logs.clip(logs[np.isfinite(logs)].min())) - log_value)
    between = max(between, float(np.quantile(misses, 0.95)) / 2)
    # Imputations with errors of their own differ by those too, so the two do not add.
    return Estimate(log_value, max(between, within), routes)


def _normal_parameters(scores: Array) -> tuple[Array, Array]:
    """Draw the mean and the variance of the normal that some scores come from, under Jeffreys's prior."""
    rng, count = np.random.default_rng(0), len(scores)
    variances = scores.var() * count / rng.chisquare(count - 1, _REPLICATES)
    return rng.normal(scores.mean(), np.sqrt(variances / count)), variances


def _probability_limits(logs: Array) -> Array:
    """Draw the log of the mean of probabilities whose probits are normal."""
    means, variances = _normal_parameters(ndtri_exp(logs.clip(None, -1e-300)))
    return log_ndtr(means / np.sqrt(1 + variances))


def _density_limits(logs: Array) -> Array:
    """Draw the log of the mean of normal densities, relative to their peak, at normal distances from it."""
    means, variances = _normal_parameters(np.sqrt(-2 * logs))
    return -(means**2 / (1 + variances) + np.log1p(variances)) / 2
