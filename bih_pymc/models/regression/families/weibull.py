"""Weibull times, as an accelerated failure time model (Kalbfleisch & Prentice, 2002, ch. 2)."""

import math
from collections.abc import Sequence
from functools import cached_property
from types import ModuleType

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import scipy
from pytensor.tensor import TensorVariable
from scipy import special

from bih_pymc.assumptions.working import Pearson
from bih_pymc.hypotheses import Array, Expression, number
from bih_pymc.hypotheses.expressions import apply
from bih_pymc.models.regression.families.times import Timed
from bih_pymc.models.regression.likelihood import Tensors
from bih_pymc.models.regression.likelihoods import (
    lognormal_mean,
)
from bih_pymc.models.regression.links import Derivatives
from bih_pymc.models.regression.observation import Observation
from bih_pymc.models.regression.parameter_priors import (
    Hyperparameters,
    LogNormal,
    ParameterPrior,
    positive_variable,
)

_SHAPE_PRIOR = LogNormal(positive_variable("shape"), 1.0, 1.5)
"""Its central 95% reach from 0.05 to 19. Human lifetimes have a shape near 10."""


class Weibull(Timed):
    """`eta` is the log of the time by which 63% have had the event, so a larger one means a longer life."""

    scale = "the log time scale of"

    @cached_property
    def _log_times(self) -> Array:
        return np.log(self.y)

    def _at_risk(self, shape: Array, library: ModuleType = np) -> Array | float:
        """Return the share of each row's cumulative hazard that comes after its entry."""
        if self.entries is None:
            return 1.0
        return -library.expm1(shape * np.log((self.entries / self.y).clip(1e-300)))

    @cached_property
    def level(self) -> float:
        """The estimate without predictors. Given the shape it has a closed form."""
        top, events = self._log_times.max(), self.cases

        def log_hazards(shape: Array) -> float:
            return math.log(
                self.total(np.exp(shape * (self._log_times - top)) * self._at_risk(shape)) / events
            )

        def loss(z: float) -> float:
            shape = _SHAPE_PRIOR.from_normal(np.array(z))
            own = shape * self.total(self.is_event * (self._log_times - top))
            return float(z**2 / 2 - own - events * (np.log(shape) - log_hazards(shape)))

        shape = _SHAPE_PRIOR.from_normal(scipy.optimize.fminbound(loss, -3, 4, xtol=1e-6))
        return float(top + log_hazards(shape) / shape)

    def aux_priors(self, hyper: Hyperparameters) -> list[ParameterPrior]:
        return [_SHAPE_PRIOR]

    def log_hazard_ratio(self, aux_params: Array) -> float:
        return -float(aux_params[0])

    def error_variance(self, aux_params: Sequence[Expression]) -> Expression:
        return apply("power", [aux_params[0], number(-2)]) / (6 / math.pi**2)

    def mean(
        self, eta: Array, variance: Array | float, aux_params: Array, library: ModuleType
    ) -> Array:
        gammaln = special.gammaln if library is np else library.gammaln
        return lognormal_mean(eta + gammaln(1 + 1 / aux_params), variance, library)

    def _hazards(self, eta: Array, shape: Array) -> tuple[Array, Array]:
        """Return the log of the cumulative hazard up to each time, and that hazard since the entry."""
        logs = shape * (self._log_times - eta)
        return logs, np.exp(logs) * self._at_risk(shape)

    def logp(self, eta: Array, aux_params: Array) -> Array:
        logs, hazards = self._hazards(eta, aux_params)
        return self.is_event * logs - hazards

    def log_normalizer(self, aux_params: Array) -> Array:
        return self.is_event * (np.log(aux_params) - self._log_times)

    def score_and_curvature(self, eta: Array, aux_params: Array) -> Derivatives:
        _, hazards = self._hazards(eta, aux_params)
        return Derivatives(aux_params * (hazards - self.is_event), aux_params**2 * hazards)

    def distribution(self, eta: TensorVariable, aux_params: Tensors) -> Observation:
        """Return the uncensored times. The addend allows for the censoring and for any delayed entry."""
        shape = aux_params[0]
        logs = shape * (self._log_times - eta)
        addend = (self.is_event - 1) * (logs + pt.log(shape) - self._log_times)
        if self.entries is not None:
            addend += pt.exp(logs) * (1 - self._at_risk(shape, pt))
        return Observation(pm.Weibull, {"alpha": shape, "beta": pt.exp(eta)}, self.y, addend)

    def pearson(self, eta: Array, aux_params: Array) -> Pearson:
        """Return 1 less the cumulative hazards, which are exponential. A censored row has its mean square."""
        _, hazards = self._hazards(eta, aux_params)
        residuals = np.where(self.is_event, 1 - hazards, -np.hypot(1, hazards))
        return Pearson(residuals, np.full(len(eta), 6.0), "times")

    def residuals_to_test(self, eta: Array, aux_params: Array) -> Array:
        """Return the martingale residuals, over their average SD."""
        return (self.is_event - self._hazards(eta, aux_params)[1]) / self.is_event.mean() ** 0.5
