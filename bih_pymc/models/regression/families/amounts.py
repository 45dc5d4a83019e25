"""Positive, skewed outcomes, such as costs and response times."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from types import ModuleType
from typing import Self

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
from bih_pymc.hypotheses import Array
from bih_pymc.models.regression.likelihood import OutcomeInput, OutcomeReading, Tensors
from bih_pymc.models.regression.likelihoods import Gaussian, LogLinear, lognormal_mean
from bih_pymc.models.regression.links import Derivatives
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

    links, outcome_kind = ("log",), Outcome.SKEWED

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

    def in_cells(self, cells: NDArray[np.signedinteger]) -> Self:
        return self if self.groups is None else replace(self, groups=cells)

    @property
    def mean_columns(self) -> Sequence[Array]:
        return () if self.groups is None else (self.groups.astype(float),)


class Gamma(LogLinear):
    """Amounts whose SD is a multiple of their mean, with `dispersion` as that coefficient of variation."""

    title, scale, dispersion = "gamma", "the log mean of", "dispersion"
    is_log_concave = True

    @staticmethod
    def read_values(series: pd.Series) -> Array:
        return read_positive(series, "gamma")

    @cached_property
    def level(self) -> Array:  # type: ignore[override]
        return np.log(self.y) - self.offset

    def aux_priors(self, hyper: Hyperparameters) -> list[ParameterPrior]:
        return [_CV_PRIOR]

    def latent_sd(self, aux_params: Array) -> float:
        """Return the standard error of a log mean from one row."""
        return float(aux_params[0])

    def logp(self, eta: Array, aux_params: Array) -> Array:
        log_ratios = self.level - eta
        return (log_ratios - np.expm1(log_ratios)) / aux_params**2

    def log_normalizer(self, aux_params: Array) -> Array:
        shape = aux_params**-2
        return shape * (np.log(shape) - 1) - special.gammaln(shape) - (self.level + self.offset)

    def score_and_curvature(self, eta: Array, aux_params: Array) -> Derivatives:
        ratios = np.exp(self.level - eta)
        return Derivatives((ratios - 1) / aux_params**2, ratios / aux_params**2)

    def distribution(self, eta: TensorVariable, aux_params: Tensors) -> Observation:
        shape = aux_params[0] ** -2
        return Observation(
            pm.Gamma, {"alpha": shape, "beta": shape * pt.exp(-eta - self.offset)}, self.y
        )

    def pearson(self, eta: Array, aux_params: Array) -> Pearson:
        residuals = np.expm1(self.level - eta) / aux_params
        return Pearson(residuals, np.full(len(eta), 6 * aux_params**2), "amounts")

    def residuals_to_test(self, eta: Array, aux_params: Array) -> Array:
        return self.pearson(eta, aux_params).residuals
