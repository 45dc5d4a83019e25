"""The priors of a regression's parameters other than its coefficients, such as variances and SDs.

Each can add its variable to a PyMC model, give its log density, and map standard normal values z to its
quantiles. The GLM solver works on those z, where no posterior has heavier tails than a normal.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import ClassVar, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import scipy
from pytensor.tensor import TensorVariable
from scipy import special

from bih_pymc.hypotheses import Array, Axis, Parameters, Role, Variable
from bih_pymc.priors.wording import distributed, inverse_gamma

type Dims = tuple[str, ...] | None

VARIANCE = Variable("sigma2", bounds=(0.0, math.inf), role=Role.VARIANCE)

_FARTHEST = 37.0
"""Past this z the probability of the tail underflows."""
_FLAT_BELOW = 1e-5
"""Below this probability a half-t density is flat, and its quantile function would lose digits."""


def positive_variable(name: str) -> Variable:
    """Describe a parameter of a likelihood that is never zero."""
    return Variable(name, bounds=(0.0, math.inf), role=Role.NUISANCE)


def sd_variable(name: str, *axes: Axis) -> Variable:
    """Describe some SDs, each of which a hypothesis may set to zero."""
    return Variable(
        name, axes, (0.0, math.inf), lends_labels=False, has_edges=True, role=Role.NUISANCE
    )


@dataclass(frozen=True)
class Hyperparameters:
    """The settings of `Encompassing` from which these priors follow, with all numbers filled in."""

    effect_scale: float = 1.0
    effect_df: float = 1.0
    sigma2_scale: float = 1.0
    sigma2_df: float = 1.0


@dataclass(frozen=True)
class ParameterPrior(ABC):
    """The prior of one variable. Its `str` describes it. Only solvers need `from_normal`.

    The methods take and return arrays of the shape (points, `size`).
    """

    dim: ClassVar[str] = ""
    """The name of the variable's axis in a PyMC model, if it has an axis of its own."""

    variable: Variable

    @property
    def size(self) -> int:
        return math.prod(self.variable.shape)

    def from_normal(self, z: Array) -> Array:
        """Return the values that have the same quantiles as some standard normal values z."""
        raise NotImplementedError

    def to_normal(self, values: Array) -> Array:
        """Return the standard normal values z that have the same quantiles as some values."""
        raise NotImplementedError

    def log_density(self, values: Array) -> Array:
        """Return the log density of each element. Only the conditionally normal solver needs it."""
        raise NotImplementedError

    @abstractmethod
    def add(self, dims: Dims) -> TensorVariable:
        """Add the variable to the open PyMC model."""

    def widened(self, factor: float) -> Self:
        """Return the prior as `sensitivity` varies it."""
        return self

    def pooled(self, others: Sequence[Self]) -> Self:
        """Return one prior for several imputed data sets, given this and those of the others."""
        return self


@dataclass(frozen=True)
class HalfT(ParameterPrior):
    """The prior of an SD (Gelman, 2006). Each element has `scale` over the SD of its predictor."""

    dim = "varying"

    scale: float
    df: float
    predictor_sds: tuple[float, ...] = (1.0,)
    shares: tuple[float, ...] = (1.0,)
    """The part of the `scale` that each element keeps."""

    @property
    def _scales(self) -> Array:
        return self.scale * np.array(self.shares) / np.array(self.predictor_sds)

    def from_normal(self, z: Array) -> Array:
        above, below = special.ndtr(-z.clip(max=20)), special.ndtr(z.clip(-20))
        ratios = -special.stdtrit(self.df, np.minimum(above, 1 - _FLAT_BELOW) / 2)
        return self._scales * ratios * np.minimum(below / _FLAT_BELOW, 1)

    def to_normal(self, values: Array) -> Array:
        return -special.ndtri(2 * special.stdtr(self.df, -(values / self._scales).clip(1e-12)))

    def log_density(self, values: Array) -> Array:
        squares = (values / self._scales) ** 2
        if math.isinf(self.df):
            return np.log(2 / self._scales) - (squares + math.log(2 * math.pi)) / 2
        return np.log(2 / self._scales) + student_log_density(squares, self.df)

    def add(self, dims: Dims) -> TensorVariable:
        name, scales = self.variable.name, self._scales.reshape(self.variable.shape)
        if math.isinf(self.df):
            return pm.HalfNormal(name, scales, dims=dims)
        return pm.HalfStudentT(name, self.df, scales, dims=dims)

    def widened(self, factor: float) -> Self:
        return replace(self, scale=self.scale * factor)

    def pooled(self, others: Sequence[Self]) -> Self:
        scale = float(np.mean([each.scale for each in (self, *others)]))
        kept = np.mean([each.scale * np.array(each.shares) for each in (self, *others)], axis=0)
        return replace(self, scale=scale, shares=tuple((kept / scale).tolist()))

    def __str__(self) -> str:
        name = "HalfNormal(" if math.isinf(self.df) else f"HalfStudentT({self.df:g}, "
        slopes = "" if set(self.predictor_sds) == {1.0} else " on standardised predictors"
        scales = ", ".join(f"{self.scale * share:.3g}" for share in self.shares)
        return f"{self.variable.name} ~ {name}scale {scales}){slopes}"


@dataclass(frozen=True)
class InverseChiSquare(ParameterPrior):
    """The prior of a residual variance, or of several if `scale` and `df` are tuples."""

    scale: float | tuple[float, ...]
    df: float | tuple[float, ...]

    @property
    def _shapes(self) -> Array:
        return np.divide(self.df, 2)

    @property
    def _rates(self) -> Array:
        return self._shapes * self.scale

    def from_normal(self, z: Array) -> Array:
        return self._rates / _gamma_from_normal(self._shapes, -z).clip(1e-100)

    def to_normal(self, values: Array) -> Array:
        return -_gamma_to_normal(self._shapes, self._rates / values)

    def log_density(self, values: Array) -> Array:
        ratios = self._rates / values
        return (
            self._shapes * np.log(ratios) - ratios - np.log(values) - special.gammaln(self._shapes)
        )

    def add(self, dims: Dims) -> TensorVariable:
        shapes, rates = (x.reshape(self.variable.shape) for x in (self._shapes, self._rates))
        return pm.InverseGamma(self.variable.name, shapes, rates, dims=dims)

    def pooled(self, others: Sequence[Self]) -> Self:
        scale, df = np.mean([(each.scale, each.df) for each in (self, *others)], axis=0).tolist()
        if self.variable.axes:
            scale, df = tuple(scale), tuple(df)
        return replace(self, scale=scale, df=df)

    def __str__(self) -> str:
        each = map(inverse_gamma, np.ravel(self.df), np.ravel(self.scale))
        return distributed(Parameters([self.variable]).names, list(each))


@dataclass(frozen=True)
class Known(ParameterPrior):
    """A parameter that is taken as known, and so is no variable of the PyMC model."""

    value: float

    def from_normal(self, z: Array) -> Array:
        return np.full_like(z, self.value)

    def to_normal(self, values: Array) -> Array:
        return np.zeros_like(values)

    def add(self, dims: Dims) -> TensorVariable:
        return pt.constant(float(self.value), dtype="float64")

    def __str__(self) -> str:
        return f"{self.variable.name} = {self.value:g}"


@dataclass(frozen=True)
class GammaPrior(ParameterPrior):
    """The prior of the degrees of freedom of Student-t errors."""

    shape: float
    rate: float

    def from_normal(self, z: Array) -> Array:
        return _gamma_from_normal(self.shape, z) / self.rate

    def to_normal(self, values: Array) -> Array:
        return _gamma_to_normal(self.shape, values * self.rate)

    def add(self, dims: Dims) -> TensorVariable:
        return pm.Gamma(self.variable.name, self.shape, self.rate)

    def __str__(self) -> str:
        return f"{self.variable.name} ~ Gamma({self.shape:g}, rate {self.rate:g})"


@dataclass(frozen=True)
class LogNormal(ParameterPrior):
    """The prior of a positive parameter that cannot be zero, such as a shape or a gap between cutpoints."""

    dim = "category"

    median: float
    log_sd: float = 1.0

    def from_normal(self, z: Array) -> Array:
        return self.median * np.exp(self.log_sd * z)

    def to_normal(self, values: Array) -> Array:
        return np.log(values / self.median) / self.log_sd

    def add(self, dims: Dims) -> TensorVariable:
        return pm.LogNormal(self.variable.name, math.log(self.median), self.log_sd, dims=dims)

    def __str__(self) -> str:
        return f"{self.variable.name} ~ LogNormal({math.log(self.median):.3g}, {self.log_sd:g})"


@dataclass(frozen=True)
class CentredNormal(ParameterPrior):
    """The prior of some nuisance slopes."""

    dim = "component"

    sd: float

    def from_normal(self, z: Array) -> Array:
        return self.sd * z

    def to_normal(self, values: Array) -> Array:
        return values / self.sd

    def add(self, dims: Dims) -> TensorVariable:
        return pm.Normal(self.variable.name, 0, self.sd, dims=dims)

    def __str__(self) -> str:
        return f"{self.variable.name} ~ Normal(0, sd {self.sd:.3g})"


@dataclass(frozen=True)
class UniformShare(ParameterPrior):
    """The prior of a probability."""

    def from_normal(self, z: Array) -> Array:
        return special.ndtr(z.clip(-_FARTHEST, 8))  # Further up it would round to 1.

    def to_normal(self, values: Array) -> Array:
        return special.ndtri(values)

    def add(self, dims: Dims) -> TensorVariable:
        return pm.Beta(self.variable.name, 1, 1)

    def __str__(self) -> str:
        return f"{self.variable.name} ~ Beta(1, 1)"


@dataclass(frozen=True)
class PartialCorrelations(ParameterPrior):
    """Partial correlations r as `(1 + r) / 2`, with the beta priors that make correlation matrices uniform.

    This is the vine construction of Lewandowski, Kurowicka & Joe (2009).
    """

    dim = "pair"

    shapes: tuple[float, ...]
    of: str = "effects"

    def from_normal(self, z: Array) -> Array:
        # Further out a correlation would round to 1, and the covariance would be singular.
        return special.betaincinv(self.shapes, self.shapes, special.ndtr(z.clip(-5.5, 5.5)))

    def to_normal(self, values: Array) -> Array:
        return special.ndtri(special.betainc(self.shapes, self.shapes, values))

    def log_density(self, values: Array) -> Array:
        shapes = np.array(self.shapes)
        return special.xlogy(shapes - 1, values * (1 - values)) - special.betaln(shapes, shapes)

    def add(self, dims: Dims) -> TensorVariable:
        return pm.Beta(self.variable.name, np.array(self.shapes), np.array(self.shapes), dims=dims)

    def __str__(self) -> str:
        return f"the correlations of {self.of} ~ LKJ(1)"


def student_log_density(squares: Array, df: Array | float) -> Array:
    """Return the log density of a standard t distribution, given the squares of its values."""
    return -(df + 1) / 2 * np.log1p(squares / df) - (special.betaln(df / 2, 0.5) + np.log(df) / 2)


def _gamma_from_normal(shapes: Array | float, z: Array) -> Array:
    """Return the quantiles of standard gamma distributions, with a shape for each column of `z`."""
    z, logs = z.clip(-_FARTHEST, _FARTHEST), np.empty(z.shape)
    for shape in set(np.ravel(shapes).tolist()):
        logs = np.where(shapes == shape, _log_gamma_quantile(shape)(z), logs)
    return np.exp(logs)


@lru_cache(maxsize=256)
def _log_gamma_quantile(shape: float) -> Callable[[Array], Array]:
    """Interpolate the log quantile as a function of z, since SciPy's takes microseconds for each value."""
    z = np.sinh(np.linspace(-1, 1, 301) * np.arcsinh(_FARTHEST))
    # Each comes from its nearer tail. Where it would underflow, the series' first term is exact.
    tails, first = special.ndtr(-np.abs(z)), special.log_ndtr(z) + math.lgamma(shape + 1)
    exact = np.where(z < 0, special.gammaincinv(shape, tails), special.gammainccinv(shape, tails))
    logs = np.where(exact < 1e-100, first / shape, np.log(exact.clip(1e-100)))
    return scipy.interpolate.make_interp_spline(z, logs, k=5)


def _gamma_to_normal(shapes: Array | float, values: Array) -> Array:
    below, above = special.gammainc(shapes, values), special.gammaincc(shapes, values)
    return np.where(below < above, special.ndtri(below), -special.ndtri(above)).clip(
        -_FARTHEST, _FARTHEST
    )
