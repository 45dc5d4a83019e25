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
from bih_pymc.models.generalized.laws import HalfT, Law, Scales
from bih_pymc.models.generalized.likelihoods import Likelihood, Tensors, sd_variable
from bih_pymc.models.generalized.links import Slopes
from bih_pymc.models.naming import free_name

_LARGE_ALPHA = 1e3


@dataclass(frozen=True, eq=False)
class Poisson(Likelihood):
    """Counts, with the log of their exposure `beside` them."""

    @property
    def shown(self) -> Array:
        """The counts per unit of exposure."""
        return self.y / np.exp(self.beside)

    scale = "the log rate of"
    remedy_for_overdispersion = "Use family='negativebinomial'."

    @property
    def level(self) -> float:
        """The log of the overall rate."""
        return math.log((self.y.sum() + 0.5) / np.exp(self.beside).sum())

    @cached_property
    def _log_factorials(self) -> Array:
        return gammaln(self.y + 1)

    def terms(self, eta: Array, extra: Array) -> Array:
        """Return the log probability of each row, times the factorial of its count."""
        logs = eta + self.beside
        return self.y * logs - np.exp(logs)

    def constants(self, extra: Array) -> Array:
        """Return minus the log factorials."""
        return -self._log_factorials

    def slopes(self, eta: Array, extra: Array) -> Slopes:
        """Return the derivatives of the log probability by each row's log rate."""
        means = np.exp(eta + self.beside)
        return Slopes(self.y - means, means)

    def observe(self, name: str, eta: TensorVariable, extra: Tensors) -> None:
        """Add the outcome to a PyMC model."""
        pm.Poisson(name, pt.exp(eta + self.beside), observed=self.y.astype(int))


@dataclass(frozen=True, eq=False)
class NegativeBinomial(Poisson):
    """Poisson counts whose rates vary, with `dispersion` as their coefficient of variation."""

    remedy_for_overdispersion = ""

    @cached_property
    def _distinct(self) -> tuple[Array, NDArray[np.intp]]:
        return np.unique(self.y, return_inverse=True)

    def terms(self, eta: Array, extra: Array) -> Array:
        """Return the part of each row's log probability that depends on its rate."""
        logs, alpha = eta + self.beside, extra**-2
        return self.y * logs - (self.y + alpha) * np.log1p(np.exp(logs) / alpha)

    def constants(self, extra: Array) -> Array:
        """Return the rest of each row's log probability, which tends to that of a Poisson count."""
        (counts, places), alpha = self._distinct, extra**-2
        logs = gammaln(counts + alpha) - gammaln(alpha) - counts * np.log(alpha)
        # Those terms cancel for a large alpha, where Stirling's series is exact.
        ratios = counts / alpha
        series = (counts + alpha - 0.5) * np.log1p(ratios) - counts - ratios / (counts + alpha) / 12
        logs = np.where(alpha < _LARGE_ALPHA, logs, series) - gammaln(counts + 1)
        return logs.take(places, axis=-1)

    def slopes(self, eta: Array, extra: Array) -> Slopes:
        """Return the derivatives of the log probability by each row's log rate."""
        means = np.exp(eta + self.beside)
        shares = 1 / (1 + means * extra**2)
        return Slopes((self.y - means) * shares, means * (1 + self.y * extra**2) * shares**2)

    def observe(self, name: str, eta: TensorVariable, extra: Tensors) -> None:
        """Add the outcome to a PyMC model, and `alpha` as PyMC and Bambi define it."""
        alpha = pm.Deterministic(free_name(pm.modelcontext(None), "alpha"), extra[0] ** -2)
        means = pt.exp(eta + self.beside)
        pm.NegativeBinomial(name, mu=means, alpha=alpha, observed=self.y.astype(int))

    def laws(self, scales: Scales) -> list[Law]:
        """Return the prior of the dispersion, which is that of a random effect's SD."""
        return [HalfT(sd_variable("dispersion"), scales.effect_scale, scales.effect_df)]
