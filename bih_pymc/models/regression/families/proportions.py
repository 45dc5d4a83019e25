"""Proportions: continuous ones (Ferrari & Cribari-Neto, 2004), and successes with overdispersion."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import scipy
from pytensor.tensor import TensorVariable
from scipy import special

from bih_pymc.assumptions.working import Pearson
from bih_pymc.data.outcomes import read_proportions
from bih_pymc.errors import DataError
from bih_pymc.hypotheses import Array, Expression, number
from bih_pymc.hypotheses.expressions import apply
from bih_pymc.hypotheses.links import invlogit
from bih_pymc.models.regression.likelihood import Likelihood, OutcomeInput, OutcomeReading, Tensors
from bih_pymc.models.regression.likelihoods import Binomial
from bih_pymc.models.regression.links import LINKS, Derivatives, Link
from bih_pymc.models.regression.nuisance_slopes import WithNuisanceSlopes
from bih_pymc.models.regression.observation import Observation
from bih_pymc.models.regression.parameter_priors import (
    HalfT,
    Hyperparameters,
    LogNormal,
    ParameterPrior,
    positive_variable,
    sd_variable,
)
from bih_pymc.models.regression.rising import log_rising

_PRECISION_PRIOR = LogNormal(positive_variable("precision"), 10.0, 3.0)
"""Its central 95% reach from 0.03, where nearly all values are at the ends, to 3,500."""
_MOST_PRECISE = 1e10
"""Past this precision PyMC's beta-binomial density loses its digits, and has false peaks."""


def _shares(link: Link, eta: Array) -> tuple[Array, Array]:
    """Return the mean proportion and its complement. Neither rounds to zero."""
    if link is LINKS["probit"]:
        return special.ndtr(eta.clip(-30)), special.ndtr(-eta.clip(max=30))
    odds = np.exp(eta.clip(-300, 300))
    rest = 1 / (1 + odds)
    return odds * rest, rest


def _shapes(
    link: Link, eta: TensorVariable, precision: TensorVariable
) -> dict[str, TensorVariable]:
    inverse = pm.math.invprobit if link is LINKS["probit"] else pm.math.invlogit
    return {"alpha": inverse(eta) * precision, "beta": inverse(-eta) * precision}


@dataclass(frozen=True, eq=False)
class Beta(WithNuisanceSlopes):
    """Proportions between 0 and 1, whose variance is `mean * (1 - mean) / (1 + precision)`."""

    links, nuisance = ("logit",), "precision"
    is_log_concave = has_risks = True

    @classmethod
    def read(cls, given: OutcomeInput) -> OutcomeReading:
        name = f"{given.series.name} (beta)"
        return OutcomeReading(cls(read_proportions(given.series)), name, "the logit of the mean of")

    @cached_property
    def _average(self) -> float:
        return self.total(self.y) / self.cases

    @cached_property
    def _logs(self) -> tuple[Array, Array]:
        return np.log(self.y), np.log1p(-self.y)

    @property
    def level(self) -> float:
        return float(special.logit(self._average))

    def plain_priors(self, hyper: Hyperparameters) -> list[ParameterPrior]:
        return [_PRECISION_PRIOR]

    def latent_sd(self, aux_params: Array) -> float:
        """Return the standard error of the logit of the average proportion, from one row."""
        shapes = aux_params[0] * np.array([self._average, 1 - self._average])
        return float(aux_params[0] / shapes.prod() / special.polygamma(1, shapes).sum() ** 0.5)

    def error_variance(self, aux_params: Sequence[Expression]) -> Expression:
        """Return the variance of a logit, by the delta method."""
        return apply("power", [aux_params[0] - number(-1.0), number(-1)]) / (
            self._average * (1 - self._average)
        )

    def mean(
        self, eta: Array, variance: Array | float, aux_params: Array, library: ModuleType
    ) -> Array:
        return LINKS["logit"].chance(eta, variance, library)

    def inverse_link(self, eta: Expression) -> Expression:
        return invlogit(eta)

    def _shapes_at(self, eta: Array, aux_params: Array) -> tuple[Array, Array, Array]:
        precision = aux_params[..., :1] * np.exp(self.shifts(aux_params))
        share, rest = _shares(LINKS["logit"], eta)
        return share * precision, rest * precision, precision

    def logp(self, eta: Array, aux_params: Array) -> Array:
        (a, b, precision), (of_y, of_rest) = self._shapes_at(eta, aux_params), self._logs
        return (
            a * of_y
            + b * of_rest
            + (special.gammaln(precision) - special.gammaln(a) - special.gammaln(b))
        )

    def log_normalizer(self, aux_params: Array) -> Array:
        return -np.add(*self._logs)

    def distribution(self, eta: TensorVariable, aux_params: Tensors) -> Observation:
        precision = aux_params[0] * pt.exp(self.shift_tensor(aux_params))
        return Observation(pm.Beta, _shapes(LINKS["logit"], eta, precision), self.y)

    def pearson(self, eta: Array, aux_params: Array) -> Pearson:
        """Return those of the logits, to which the scores are proportional."""
        a, b, _ = self._shapes_at(eta, aux_params)
        variances, fourths = (special.polygamma(k, a) + special.polygamma(k, b) for k in (1, 3))
        deviations = np.subtract(*self._logs) - special.digamma(a) + special.digamma(b)
        return Pearson(deviations / np.sqrt(variances), fourths / variances**2, "proportions")

    def residuals_to_test(self, eta: Array, aux_params: Array) -> Array:
        return self.pearson(eta, aux_params).residuals


@dataclass(frozen=True, eq=False)
class BetaBinomial(WithNuisanceSlopes, Binomial):
    """Successes whose chance varies between the rows, as a beta of the precision `1 / dispersion**2`."""

    nuisance = "dispersion"
    allows_single_rows, for_overdispersion = False, ""

    @classmethod
    def read(cls, given: OutcomeInput) -> OutcomeReading:
        reading = super().read(given)
        if reading.observations is not None and reading.observations.max() < 2:
            raise DataError(
                "No row has two trials, so there is no dispersion to estimate. Use family='bernoulli'."
            )
        return reading._replace(outcome=f"{reading.outcome} (beta-binomial)")

    def plain_priors(self, hyper: Hyperparameters) -> list[ParameterPrior]:
        """Give the dispersion the prior of a random effect that would vary the chances as much."""
        share = (self.total(self.y) + 0.5) / (self.cases + 1)
        on_link_scale = float(share * (1 - share)) ** -0.5 * self.link.sd / LINKS["logit"].sd
        return [
            HalfT(sd_variable("dispersion"), hyper.effect_scale, hyper.effect_df, (on_link_scale,))
        ]

    def error_variance(self, aux_params: Sequence[Expression]) -> Expression:
        return number(self.link.sd**2)

    def _precisions(self, aux_params: Array) -> Array:
        return aux_params[..., :1] ** -2 * np.exp(self.shifts(aux_params))

    def logp(self, eta: Array, aux_params: Array) -> Array:
        """Return the binomial's log density, plus terms that vanish with the dispersion."""
        precisions, (share, rest) = self._precisions(aux_params), _shares(self.link, eta)
        misses = self.trials - self.y
        hits = self.y * np.log(share) + log_rising(share * precisions, self.y)
        return hits + misses * np.log(rest) + log_rising(rest * precisions, misses)

    def log_normalizer(self, aux_params: Array) -> Array:
        return self._log_choices - log_rising(self._precisions(aux_params), self.trials)

    def score_and_curvature(self, eta: Array, aux_params: Array) -> Derivatives:
        return Likelihood.score_and_curvature(self, eta, aux_params)

    def distribution(self, eta: TensorVariable, aux_params: Tensors) -> Observation:
        inverse = aux_params[0] ** 2 * pt.exp(-self.shift_tensor(aux_params))
        shapes = _shapes(self.link, eta, 1 / (inverse + 1 / _MOST_PRECISE))
        return Observation(
            pm.BetaBinomial, {"n": self.trials.astype(int), **shapes}, self.y.astype(int)
        )

    def pearson(self, eta: Array, aux_params: Array) -> Pearson:
        shapes = np.array(_shares(self.link, eta)) * self._precisions(aux_params)
        means, variances, kurtoses = scipy.stats.betabinom.stats(
            self.trials, *shapes, moments="mvk"
        )
        return Pearson(
            (self.y - means) / np.sqrt(variances), np.where(self.trials > 1, kurtoses, np.inf)
        )

    def residuals_to_test(self, eta: Array, aux_params: Array) -> Array:
        return self.pearson(eta, aux_params).residuals
