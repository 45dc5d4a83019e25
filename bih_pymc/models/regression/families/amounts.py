"""Positive, skewed outcomes, such as costs and response times."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from types import ModuleType
from typing import Self, cast

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.tensor import TensorVariable
from scipy import special

from bih_pymc.assumptions.working import Pearson
from bih_pymc.data.formulas import Outcome
from bih_pymc.data.outcomes import read_positive
from bih_pymc.hypotheses import Array, Expression
from bih_pymc.models.regression.likelihood import OutcomeInput, OutcomeReading, Tensors
from bih_pymc.models.regression.likelihoods import Gaussian, LogLinear, lognormal_mean
from bih_pymc.models.regression.links import Derivatives
from bih_pymc.models.regression.nuisance_slopes import WithNuisanceSlopes
from bih_pymc.models.regression.observation import Observation
from bih_pymc.models.regression.parameter_priors import (
    Hyperparameters,
    LogNormal,
    ParameterPrior,
    positive_variable,
)

_CV_PRIOR = LogNormal(positive_variable("dispersion"), 0.5, 2.0)
"""Its central 95% reach from 0.01, as of a precise measurement, to 25."""


@dataclass(frozen=True, eq=False)
class Lognormal(Gaussian):
    """A linear model of the logarithms `y`. The exponential of a contrast is a ratio of geometric means."""

    links, outcome_kind, mean_needs_nuisance = ("log",), Outcome.SKEWED, True

    amounts: Array

    @classmethod
    def read(cls, given: OutcomeInput) -> OutcomeReading:
        amounts = read_positive(given.series, "lognormal")
        return OutcomeReading(
            cls(np.log(amounts), amounts), f"log({given.series.name})", "the mean of"
        )

    @property
    def log_jacobian(self) -> float:
        return -self.total(self.y)

    def log_normalizer(self, aux_params: Array) -> Array:
        return super().log_normalizer(aux_params) - self.y

    def distribution(self, eta: TensorVariable, aux_params: Tensors) -> Observation:
        return (
            super().distribution(eta, aux_params)._replace(kind=pm.LogNormal, values=self.amounts)
        )

    def mean(
        self, eta: Array, variance: Array | float, aux_params: Array, library: ModuleType
    ) -> Array:
        own = aux_params[..., :1] if self.groups is None else aux_params[..., self.groups]
        return lognormal_mean(eta, variance + own, library)

    def moved_to(self, design: Array, cells: NDArray[np.signedinteger] | None) -> Self:
        return self if self.groups is None else replace(self, groups=cells)

    @property
    def mean_columns(self) -> Sequence[Array]:
        return () if self.groups is None else (self.groups.astype(float),)


@dataclass(frozen=True, eq=False)
class LognormalWithSlopes(WithNuisanceSlopes):
    """The same, but the variance of the logarithms can change with the predictors, as `expected` needs."""

    nuisance = "variance"
    is_log_concave = mean_needs_nuisance = True

    amounts: Array

    @classmethod
    def read(cls, given: OutcomeInput) -> OutcomeReading:
        reading = Lognormal.read(given)
        return reading._replace(likelihood=cls.of(cast("Lognormal", reading.likelihood)))

    @classmethod
    def of(cls, plain: Lognormal) -> Self:
        return cls(plain.y, plain.amounts, frequencies=plain.frequencies, weights=plain.weights)

    @property
    def level(self) -> Array:
        return self.y

    def plain_priors(self, hyper: Hyperparameters) -> list[ParameterPrior]:
        return Gaussian(self.y).aux_priors(hyper)

    def latent_sd(self, aux_params: Array) -> float:
        return float(aux_params[0] ** 0.5)

    def error_variance(self, aux_params: Sequence[Expression]) -> Expression:
        return aux_params[0]

    def _variances(self, aux_params: Array, library: ModuleType = np) -> Array:
        return aux_params[..., :1] * library.exp(self.shifts(aux_params, library))

    def mean(
        self, eta: Array, variance: Array | float, aux_params: Array, library: ModuleType
    ) -> Array:
        return lognormal_mean(eta, variance + self._variances(aux_params, library), library)

    def logp(self, eta: Array, aux_params: Array) -> Array:
        return (self.y - eta) ** 2 / (-2 * self._variances(aux_params))

    def log_normalizer(self, aux_params: Array) -> Array:
        return -np.log(2 * np.pi * self._variances(aux_params)) / 2 - self.y

    def distribution(self, eta: TensorVariable, aux_params: Tensors) -> Observation:
        sds = pt.sqrt(aux_params[0] * pt.exp(self.shift_tensor(aux_params)))
        return Observation(pm.LogNormal, {"mu": eta, "sigma": sds}, self.amounts)


class Gamma(LogLinear):
    """Amounts whose SD is a multiple of their mean, with `dispersion` as that coefficient of variation."""

    title, scale, dispersion = "gamma", "the log mean of", "dispersion"
    is_log_concave = True

    @staticmethod
    def read_values(series: pd.Series) -> Array:
        return read_positive(series, "gamma")

    @cached_property
    def _log_rates(self) -> Array:
        return np.log(self.y) - self.offset

    def aux_priors(self, hyper: Hyperparameters) -> list[ParameterPrior]:
        return [_CV_PRIOR]

    def latent_sd(self, aux_params: Array) -> float:
        """Return the standard error of a log mean from one row."""
        return float(aux_params[0])

    def logp(self, eta: Array, aux_params: Array) -> Array:
        log_ratios = self._log_rates - eta
        return (log_ratios - np.expm1(log_ratios)) / aux_params**2

    def log_normalizer(self, aux_params: Array) -> Array:
        shape = aux_params**-2
        return (
            shape * (np.log(shape) - 1) - special.gammaln(shape) - (self._log_rates + self.offset)
        )

    def score_and_curvature(self, eta: Array, aux_params: Array) -> Derivatives:
        ratios = np.exp(self._log_rates - eta)
        return Derivatives((ratios - 1) / aux_params**2, ratios / aux_params**2)

    def distribution(self, eta: TensorVariable, aux_params: Tensors) -> Observation:
        shape = aux_params[0] ** -2
        return Observation(
            pm.Gamma, {"alpha": shape, "beta": shape * pt.exp(-eta - self.offset)}, self.y
        )

    def pearson(self, eta: Array, aux_params: Array) -> Pearson:
        residuals = np.expm1(self._log_rates - eta) / aux_params
        return Pearson(residuals, np.full(len(eta), 6 * aux_params**2), "amounts")

    def residuals_to_test(self, eta: Array, aux_params: Array) -> Array:
        return self.pearson(eta, aux_params).residuals
