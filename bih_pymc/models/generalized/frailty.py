"""A Cox model with normal random effects (Ripatti & Palmgren, 2000).

The partial likelihood links all clusters, so their effects cannot be integrated out one by one. Under a
known baseline hazard they can, and the likelihood is then that of Poisson counts. So:

1. The baseline hazard is Breslow's estimate at the pilot fit, times a free factor in each of a few periods.
   The logs of those factors join the parameters, and the effects are integrated out as in any mixed model.
2. Given the predictors, the factors integrate out of that Poisson likelihood in closed form.
3. Each point, with its draw of the effects, is weighted by the partial likelihood over that integral.

The result is exact for the partial likelihood. A poor baseline would only make the weights uneven.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from bih_pymc.assumptions.adjustment import CoefficientMap
from bih_pymc.data.design import chunks
from bih_pymc.errors import DataError
from bih_pymc.hypotheses import Array, Axis, Variable
from bih_pymc.models.generalized.effects import RowEffects
from bih_pymc.models.generalized.posterior import GlmmPosterior, PosteriorDensity
from bih_pymc.models.generalized.rows import ModelRows
from bih_pymc.models.regression.families.cox import Cox
from bih_pymc.models.regression.links import Derivatives
from bih_pymc.models.regression.parameter_priors import CentredNormal
from bih_pymc.models.regression.prior import JointPrior
from bih_pymc.probability.resampling import Weighted

MOST_STRATA = 30
"""Each stratum has a period at least, and each period is a dimension of the importance sampler."""
_PERIODS, _LEAST_EVENTS = 5, 15
"""The periods in all, and the events in each. With fewer events a log factor is far from normal."""
_FACTOR_SD = 10.0
"""Of the normal that stands in for a flat prior on a log factor. The weights take it out again."""


@dataclass(frozen=True)
class _KnownBaseline:
    """The Poisson likelihood of step 1, with as much of `Likelihood` as `RowEffects` needs."""

    is_normal = False

    is_event: Array
    hazards: Array
    """Each row's cumulative baseline hazard in each period, of shape (periods, rows)."""
    events: Array
    """The number in each period."""
    centre: Array
    """The mean of each column of the design. With those taken out, the factors depend little on the slopes."""

    @classmethod
    def at(cls, rows: ModelRows, eta: Array, coefficients: Array) -> Self:
        cox = rows.likelihood
        assert isinstance(cox, Cox)
        periods, weights = _periods(cox), cox.is_event * rows.counts
        centre = rows.matrix @ weights / weights.sum()
        hazards = cox.baseline_by_period(eta - coefficients @ centre, periods)
        return cls(cox.is_event, hazards, np.bincount(periods, weights, len(hazards)), centre)

    def logp(self, eta: Array, log_factors: Array) -> Array:
        return self.is_event * eta - np.exp(eta) * (np.exp(log_factors) @ self.hazards)

    def score_and_curvature(self, eta: Array, log_factors: Array) -> Derivatives:
        expected = np.exp(eta) * (np.exp(log_factors) @ self.hazards)
        return Derivatives(self.is_event - expected, expected)

    def log_integral(self, eta: Array, counts: Array) -> Array:
        """Return step 2."""
        sums = np.exp(eta) @ (self.hazards * counts).T
        return (
            eta @ (self.is_event * counts) + gammaln(self.events).sum() - np.log(sums) @ self.events
        )


def _periods(cox: Cox) -> NDArray[np.intp]:
    """Number the periods of each stratum that has events, so that they hold about as many each."""
    strata = np.unique(cox.strata[cox.is_event > 0])
    if len(strata) > MOST_STRATA:
        raise DataError(f"A Cox model with random effects takes {MOST_STRATA} strata at most.")
    periods, first = np.zeros(len(cox.y), np.intp), 0
    for stratum in strata:
        rows = (cox.strata == stratum) & (cox.is_event > 0)
        times = cox.y[rows]
        count = max(min(_PERIODS // len(strata), len(times) // _LEAST_EVENTS), 1)
        cuts = np.quantile(times, np.arange(1, count) / count)
        used, places = np.unique(np.searchsorted(cuts, times), return_inverse=True)
        periods[rows], first = first + places, first + len(used)
    return periods


class FrailtyPosterior(GlmmPosterior):
    """Its points end in the log factors."""

    def __init__(
        self,
        rows: ModelRows,
        prior: JointPrior,
        zeros: frozenset[int] = frozenset(),
        adjusted: CoefficientMap | None = None,
        *,
        baseline: _KnownBaseline,
    ) -> None:
        self.baseline, self._own_prior = baseline, prior
        factors = Variable("log_factors", (Axis(tuple(map(str, range(len(baseline.events))))),))
        extended = replace(prior, others=(*prior.others, CentredNormal(factors, _FACTOR_SD)))
        super().__init__(rows, extended, zeros, adjusted)
        self._matrix, self.log_constant = rows.matrix - baseline.centre[:, None], 0.0

    def under(
        self,
        prior: JointPrior,
        adjusted: CoefficientMap | None,
        zeros: frozenset[int] = frozenset(),
    ) -> Self:
        other = type(self)(self.rows, prior, zeros, adjusted, baseline=self.baseline)
        other.log_constant = self.log_constant
        return other

    def at_zero(self, positions: frozenset[int]) -> Self:
        return self.under(self._own_prior, self.adjusted, positions).started_from(
            self.mode_and_axes
        )

    def _log_factors(self, others: Array) -> Array:
        return others[:, -len(self.baseline.events) :]

    def effects_given(self, points: Array) -> RowEffects:
        log_factors = self._log_factors(self.parameters_at(points)[1])
        given = super().effects_given(points)
        return replace(given, likelihood=self.baseline, matrix=self._matrix, aux_params=log_factors)  # type: ignore[arg-type]

    def completed(self, logs: Array, points: Array, others: Array) -> Array:
        """Add the part that depends on the log factors alone, and take their prior out."""
        log_factors = self._log_factors(others)
        flat = ((log_factors / _FACTOR_SD) ** 2 / 2 + np.log(_FACTOR_SD * (2 * np.pi) ** 0.5)).sum(
            axis=1
        )
        return super().completed(
            logs + log_factors @ self.baseline.events + flat + self.log_constant, points, others
        )

    def log_ratios(self, eta: Array) -> Array:
        """Return step 3, less the constant that `completed` has of it."""
        rows = self.rows
        partial = rows.total(rows.likelihood.logp(eta, eta[:, :0]))
        return partial - self.baseline.log_integral(eta, rows.counts) - self.log_constant

    def weigh(self, points: Array, rng: np.random.Generator) -> Weighted:
        effects, logs = self.effects.weigh(points, rng, keeps_effects=True)
        given = self.effects_given(points)
        for some in chunks(len(points), self._batch_size):
            logs[some] += self.log_ratios(given.taking(some).predictors(effects[some]))
        logs = self.completed(logs, points, self.parameters_at(points)[1])
        return Weighted(np.hstack([points, effects]) if self.keeps_effects else points, logs)


def fitted_frailty(rows: ModelRows, prior: JointPrior, plain: PosteriorDensity) -> FrailtyPosterior:
    """Find the mode with the baseline of the fit without effects, and again with the baseline at that mode."""
    (coefficients,), _ = plain.parameters_at(plain.mode[None])
    baseline = _KnownBaseline.at(rows, coefficients @ rows.matrix, coefficients)
    first = FrailtyPosterior(rows, prior, baseline=baseline)
    first.chol[-len(baseline.events) :] /= _FACTOR_SD * np.sqrt(baseline.events[:, None]) / 10
    first.started_without_effects(plain)
    (coefficients,), _ = first.parameters_at(first.mode[None])
    eta = first.eta_at_mode() + coefficients @ baseline.centre
    second = FrailtyPosterior(rows, prior, baseline=_KnownBaseline.at(rows, eta, coefficients))
    second.mode, second.chol = (
        first.mode * (np.arange(len(first.mode)) < len(first.mode) - len(baseline.events)),
        first.chol,
    )
    second.find_mode(0.1)
    second.log_constant = float(second.log_ratios(second.eta_at_mode()[None])[0])
    return second
