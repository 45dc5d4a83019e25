"""The likelihoods of counts with an exposure."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.tensor import TensorVariable
from scipy.special import gammaln

from bih_pymc.hypotheses import Array
from bih_pymc.models.naming import free_name
from bih_pymc.models.regression.likelihoods import Likelihood, Tensors, sd_variable
from bih_pymc.models.regression.links import Derivatives
from bih_pymc.models.regression.parameter_priors import HalfT, Hyperparameters, ParameterPrior

_LARGE_ALPHA = 1e3


@dataclass(frozen=True, eq=False)
class Poisson(Likelihood):
    """Counts, with the log of their exposure as an `offset`."""

    offset: Array

    @property
    def shown(self) -> Array:
        """The counts per unit of exposure."""
        return self.y / np.exp(self.offset)

    scale = "the log rate of"
    remedy_for_overdispersion = "Use family='negativebinomial'."

    @property
    def level(self) -> float:
        """The log of the overall rate."""
        return math.log((self.y.sum() + 0.5) / np.exp(self.offset).sum())

    @cached_property
    def _log_factorials(self) -> Array:
        return gammaln(self.y + 1)

    def logp(self, eta: Array, aux_params: Array) -> Array:
        """Return the log probability of each row, times the factorial of its count."""
        logs = eta + self.offset
        return self.y * logs - np.exp(logs)

    def log_normalizer(self, aux_params: Array) -> Array:
        """Return minus the log factorials."""
        return -self._log_factorials

    def score_and_curvature(self, eta: Array, aux_params: Array) -> Derivatives:
        """Return the derivatives of the log probability by each row's log rate."""
        means = np.exp(eta + self.offset)
        return Derivatives(self.y - means, means)

    def observe(self, name: str, eta: TensorVariable, aux_params: Tensors) -> None:
        """Add the outcome to a PyMC model."""
        pm.Poisson(name, pt.exp(eta + self.offset), observed=self.y.astype(int))


@dataclass(frozen=True, eq=False)
class NegativeBinomial(Poisson):
    """Poisson counts whose rates vary, with `dispersion` as their coefficient of variation."""

    remedy_for_overdispersion = ""

    @cached_property
    def _distinct(self) -> tuple[Array, NDArray[np.intp]]:
        return np.unique(self.y, return_inverse=True)

    def logp(self, eta: Array, aux_params: Array) -> Array:
        """Return the part of each row's log probability that depends on its rate."""
        logs, alpha = eta + self.offset, aux_params**-2
        return self.y * logs - (self.y + alpha) * np.log1p(np.exp(logs) / alpha)

    def log_normalizer(self, aux_params: Array) -> Array:
        """Return the rest of each row's log probability, which tends to that of a Poisson count."""
        (counts, places), alpha = self._distinct, aux_params**-2
        logs = gammaln(counts + alpha) - gammaln(alpha) - counts * np.log(alpha)
        # Those terms cancel for a large alpha, where Stirling's series is exact.
        ratios = counts / alpha
        series = (counts + alpha - 0.5) * np.log1p(ratios) - counts - ratios / (counts + alpha) / 12
        logs = np.where(alpha < _LARGE_ALPHA, logs, series) - gammaln(counts + 1)
        return logs.take(places, axis=-1)

    def score_and_curvature(self, eta: Array, aux_params: Array) -> Derivatives:
        """Return the derivatives of the log probability by each row's log rate."""
        means = np.exp(eta + self.offset)
        shares = 1 / (1 + means * aux_params**2)
        return Derivatives(
            (self.y - means) * shares, means * (1 + self.y * aux_params**2) * shares**2
        )

    def observe(self, name: str, eta: TensorVariable, aux_params: Tensors) -> None:
        """Add the outcome to a PyMC model, and `alpha` as PyMC and Bambi define it."""
        alpha = pm.Deterministic(free_name(pm.modelcontext(None), "alpha"), aux_params[0] ** -2)
        means = pt.exp(eta + self.offset)
        pm.NegativeBinomial(name, mu=means, alpha=alpha, observed=self.y.astype(int))

    def aux_priors(self, scales: Hyperparameters) -> list[ParameterPrior]:
        """Return the prior of the dispersion, which is that of a random effect's SD."""
        return [HalfT(sd_variable("dispersion"), scales.effect_scale, scales.effect_df)]
