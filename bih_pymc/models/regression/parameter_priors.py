"""The priors of SDs and other parameters beside the coefficients, as maps from a standard normal.

In those coordinates every prior is standard normal, so no posterior has a heavier tail than that.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable
from scipy import special, stats

from bih_pymc.hypotheses import Array, Variable
from bih_pymc.priors.wording import inverse_gamma

type Dims = tuple[str, ...] | None

_SMALL = 1e-5
"""Below this probability a half-t density is flat, and its quantile function would lose digits."""


@dataclass(frozen=True)
class ParameterPrior(ABC):
    """The prior of one variable, whose elements are independent. Its `str` describes it."""

    variable: Variable

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.variable.shape)

    @abstractmethod
    def from_normal(self, scores: Array) -> Array:
        """Return the quantiles of this prior at those of some standard normal scores."""

    @abstractmethod
    def to_normal(self, values: Array) -> Array:
        """Return the standard normal scores of some values."""

    @abstractmethod
    def add(self, dims: Dims) -> TensorVariable:
        """Add the variable to a PyMC model."""

    def widened(self, factor: float) -> Self:
        """Return the prior as `sensitivity` varies it."""
        return self


@dataclass(frozen=True)
class HalfT(ParameterPrior):
    """The prior of an SD (Gelman, 2006). Each element has `scale` over the SD of its predictor."""

    scale: float
    df: float
    predictor_sds: tuple[float, ...] = (1.0,)
    shares: tuple[float, ...] = (1.0,)
    """The part of the `scale` that each element keeps."""

    @property
    def _scales(self) -> Array:
        return self.scale * np.array(self.shares) / np.array(self.predictor_sds)

    def from_normal(self, scores: Array) -> Array:
        """Return the SDs at some standard normal scores."""
        above, below = special.ndtr(-scores.clip(max=20)), special.ndtr(scores.clip(-20))
        ratios = -special.stdtrit(self.df, np.minimum(above, 1 - _SMALL) / 2)
        return self._scales * ratios * np.minimum(below / _SMALL, 1)

    def to_normal(self, values: Array) -> Array:
        """Return the standard normal scores of some SDs."""
        return -special.ndtri(2 * special.stdtr(self.df, -(values / self._scales).clip(1e-12)))

    def log_densities(self, values: Array) -> Array:
        """Return the log density of each element at some values."""
        return stats.t.logpdf(values / self._scales, self.df) + np.log(2 / self._scales)

    def add(self, dims: Dims) -> TensorVariable:
        """Add the SDs to a PyMC model."""
        name, scales = self.variable.name, self._scales.reshape(self.variable.shape)
        if math.isinf(self.df):
            return pm.HalfNormal(name, scales, dims=dims)
        return pm.HalfStudentT(name, self.df, scales, dims=dims)

    def widened(self, factor: float) -> Self:
        """Multiply the scale."""
        return replace(self, scale=self.scale * factor)

    def __str__(self) -> str:
        name = "HalfNormal(" if math.isinf(self.df) else f"HalfStudentT({self.df:g}, "
        slopes = "" if set(self.predictor_sds) == {1.0} else " on standardised predictors"
        scales = ", ".join(f"{self.scale * share:.3g}" for share in self.shares)
        return f"{self.variable.name} ~ {name}scale {scales}){slopes}"


@dataclass(frozen=True)
class InverseChiSquare(ParameterPrior):
    """The prior of a residual variance."""

    scale: float
    df: float

    def from_normal(self, scores: Array) -> Array:
        """Return the variances at some standard normal scores."""
        return self.df * self.scale / special.chdtri(self.df, special.ndtr(scores.clip(-30, 8)))

    def to_normal(self, values: Array) -> Array:
        """Return the standard normal scores of some variances."""
        return special.ndtri(special.chdtrc(self.df, self.df * self.scale / values)).clip(-30, 8)

    def add(self, dims: Dims) -> TensorVariable:
        """Add the variance to a PyMC model."""
        return pm.InverseGamma(self.variable.name, self.df / 2, self.df * self.scale / 2)

    def __str__(self) -> str:
        return f"{self.variable.name} ~ {inverse_gamma(self.df, self.scale)}"


@dataclass(frozen=True)
class LogNormal(ParameterPrior):
    """The prior of the gaps between cutpoints. Their logarithms have an SD of 1."""

    median: float

    def from_normal(self, scores: Array) -> Array:
        """Return the gaps at some standard normal scores."""
        return self.median * np.exp(scores)

    def to_normal(self, values: Array) -> Array:
        """Return the standard normal scores of some gaps."""
        return np.log(values / self.median)

    def add(self, dims: Dims) -> TensorVariable:
        """Add the gaps to a PyMC model."""
        return pm.LogNormal(self.variable.name, math.log(self.median), 1, dims=dims)

    def __str__(self) -> str:
        return f"{self.variable.name} ~ LogNormal({math.log(self.median):.3g}, 1)"


@dataclass(frozen=True)
class PartialCorrelations(ParameterPrior):
    """Partial correlations r as `(1 + r) / 2`, under which correlation matrices are uniform.

    See Lewandowski, Kurowicka & Joe (2009).
    """

    shapes: tuple[float, ...]

    def from_normal(self, scores: Array) -> Array:
        """Return the fractions at some standard normal scores."""
        return special.betaincinv(self.shapes, self.shapes, special.ndtr(scores.clip(-5.5, 5.5)))

    def to_normal(self, values: Array) -> Array:
        """Return the standard normal scores of some fractions."""
        return special.ndtri(special.betainc(self.shapes, self.shapes, values))

    def add(self, dims: Dims) -> TensorVariable:
        """Add the fractions to a PyMC model."""
        return pm.Beta(self.variable.name, np.array(self.shapes), np.array(self.shapes), dims=dims)

    def __str__(self) -> str:
        return "the correlations of effects ~ LKJ(1)"


@dataclass(frozen=True)
class Hyperparameters:
    """The numbers from which a model's priors beside the coefficients follow."""

    effect_scale: float
    effect_df: float
    sigma2_scale: float
    sigma2_df: float
