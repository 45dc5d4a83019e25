"""Each likelihood: its log density and derivatives for many points at once, and its PyMC variable.

`eta` holds the linear predictor of each row on its last axis, and `aux_params` the likelihood's further
parameters on its own last axis.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from types import ModuleType
from typing import Any, ClassVar, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.tensor import TensorVariable
from scipy.special import betaln

from bih_pymc.data.coding import Design
from bih_pymc.hypotheses import Array, Axis, Role, Variable
from bih_pymc.models.linear.summary import VARIANCE
from bih_pymc.models.naming import add_axes, free_name
from bih_pymc.models.regression.links import Derivatives, Link
from bih_pymc.models.regression.parameter_priors import (
    HalfT,
    Hyperparameters,
    InverseChiSquare,
    LogNormal,
    ParameterPrior,
)

type Tensors = Sequence[TensorVariable]

_BEYOND = 600.0
"""Stands for the infinite cutpoints at both ends."""


def sd_variable(name: str, *axes: Axis) -> Variable:
    """Describe some SDs, each of which a hypothesis may set to zero."""
    return Variable(
        name, axes, (0.0, math.inf), lends_labels=False, has_edges=True, role=Role.NUISANCE
    )


@dataclass(frozen=True, eq=False)
class Likelihood(ABC):
    """The outcomes `y`, and `beside` each a number such as its trials or its log exposure."""

    is_normal: ClassVar[bool] = False
    has_level: ClassVar[bool] = True
    """Whether the likelihood changes when a constant is added to every row's predictor."""
    remedy_for_overdispersion: ClassVar[str] = ""
    """Empty unless the mean fixes the variance, and the data can contradict that."""

    y: Array

    @property
    @abstractmethod
    def scale(self) -> str:
        """What the linear predictor measures, in words that precede the outcome's name."""

    @property
    @abstractmethod
    def level(self) -> Array | float:
        """The predictor towards which a first fit is shrunk."""

    @abstractmethod
    def logp(self, eta: Array, aux_params: Array) -> Array:
        """Return the log density of each row, less its `log_normalizer`."""

    @abstractmethod
    def score_and_curvature(self, eta: Array, aux_params: Array) -> Derivatives:
        """Return the derivatives of the log density by each row's predictor."""

    @abstractmethod
    def observe(self, name: str, eta: TensorVariable, aux_params: Tensors) -> None:
        """Add the outcome to a PyMC model, given the variables of its `other_priors`."""

    def log_normalizer(self, aux_params: Array) -> Array | float:
        """Return the part of each row's log density that its predictor does not change."""
        return 0.0

    def aux_priors(self, scales: Hyperparameters) -> list[ParameterPrior]:
        """Return the priors of its further parameters."""
        return []

    def latent_sd(self, aux_params: Array) -> float:
        """Return the SD of the latent error, which stands in for a residual SD."""
        return 1.0

    def rough_unit(self, residual_sd: float) -> float:
        """Return a guess at the `unit`, from the residual SD of a least-squares fit to the `level`."""
        return self.latent_sd(np.empty(0))

    def degrees_of_freedom(self, coefficients: int) -> float:
        """Return the degrees of freedom of a first fit with so many coefficients."""
        return math.inf

    @property
    def given(self) -> Hashable:
        """What a partial likelihood takes as given; None for a full one."""
        return None

    def compared_rows(self, design: Design, names: Sequence[str]) -> Array | None:
        """Return the design without the variation that this likelihood ignores; None if it uses all."""
        return None

    def taking(self, rows: NDArray[np.intp]) -> Self:
        """Return the likelihood of some rows."""
        taken: dict[str, Any] = {name: column[rows] for name, column in self.columns.items()}
        return replace(self, **taken)

    @property
    def columns(self) -> dict[str, Array]:
        """The fields that hold a number for each row."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return {name: x for name, x in values.items() if isinstance(x, np.ndarray)}

    @property
    def cases(self) -> float:
        """The sample size of a small-sample correction."""
        return len(self.y)

    @property
    def shown(self) -> Array:
        """The outcomes as a plot shows them."""
        return self.y


@dataclass(frozen=True, eq=False)
class Gaussian(Likelihood):
    """Normal errors with one variance."""

    is_normal = True
    scale = "the mean of"

    @property
    def level(self) -> Array:
        """The outcomes themselves."""
        return self.y

    def _variances(self, aux_params: Array) -> Array:
        return aux_params

    def logp(self, eta: Array, aux_params: Array) -> Array:
        """Return the log density of each row."""
        variances = self._variances(aux_params)
        return (self.y - eta) ** 2 / (-2 * variances) - np.log(2 * math.pi * variances) / 2

    def score_and_curvature(self, eta: Array, aux_params: Array) -> Derivatives:
        """Return the derivatives of the log density by each row's mean."""
        precisions = np.broadcast_to(1 / self._variances(aux_params), eta.shape)
        return Derivatives((self.y - eta) * precisions, precisions)

    def observe(self, name: str, eta: TensorVariable, aux_params: Tensors) -> None:
        """Add the outcome to a PyMC model."""
        pm.Normal(name, eta, pt.sqrt(aux_params[0]), observed=self.y)

    def aux_priors(self, scales: Hyperparameters) -> list[ParameterPrior]:
        """Return the prior of the residual variance."""
        return [InverseChiSquare(VARIANCE, scales.sigma2_scale, scales.sigma2_df)]

    def latent_sd(self, aux_params: Array) -> float:
        """Return the residual SD."""
        return math.sqrt(aux_params[0])

    def rough_unit(self, residual_sd: float) -> float:
        """Return the residual SD of least squares."""
        return residual_sd

    def degrees_of_freedom(self, coefficients: int) -> float:
        """Return the residual degrees of freedom."""
        return max(len(self.y) - coefficients, 1)


@dataclass(frozen=True, eq=False)
class KnownVariances(Gaussian):
    """Effects with known sampling variances `beside` them, and an SD `tau` between the studies."""

    variances: Array

    def _variances(self, aux_params: Array) -> Array:
        return self.variances + aux_params**2

    def observe(self, name: str, eta: TensorVariable, aux_params: Tensors) -> None:
        """Add the effects to a PyMC model, with each study's true effect integrated out."""
        pm.Normal(name, eta, pt.sqrt(self.variances + aux_params[0] ** 2), observed=self.y)

    def aux_priors(self, scales: Hyperparameters) -> list[ParameterPrior]:
        """Return the prior of `tau`."""
        return [HalfT(sd_variable("tau"), scales.effect_scale, scales.effect_df)]

    def latent_sd(self, aux_params: Array) -> float:
        """Return the SD of the estimate from a study of average weight."""
        return float(np.mean(1 / self._variances(aux_params))) ** -0.5

    def rough_unit(self, residual_sd: float) -> float:
        """Return the `unit` if `tau` were what the sampling variances leave of the residuals."""
        return self.latent_sd(np.sqrt(np.maximum([residual_sd**2 - self.variances.mean()], 0)))


@dataclass(frozen=True, eq=False)
class _Linked(Likelihood, ABC):
    link: Link

    def latent_sd(self, aux_params: Array) -> float:
        return self.link.sd


@dataclass(frozen=True, eq=False)
class Bernoulli(_Linked):
    """Successes and failures, as 1 and 0. `beside` holds the one trial of each row."""

    @property
    def scale(self) -> str:
        """The link's name."""
        return f"the {self.link.name} of"

    @property
    def level(self) -> float:
        """The link of the share of successes."""
        return self.link.quantile((self.y.sum() + 0.5) / (self.cases + 1))

    @cached_property
    def _signs(self) -> Array:
        return 2 * self.y - 1

    def logp(self, eta: Array, aux_params: Array) -> Array:
        """Return the log probability of each row."""
        return self.link.log_cdf(self._signs * eta)

    def score_and_curvature(self, eta: Array, aux_params: Array) -> Derivatives:
        """Return the derivatives of the log probability by each row's predictor."""
        score, weight = self.link.derivatives(self._signs * eta)
        return Derivatives(self._signs * score, weight)

    def _chance(self, eta: TensorVariable) -> dict[str, TensorVariable]:
        is_logit = self.link.name == "logit"
        return {"logit_p": eta} if is_logit else {"p": self.link.probability(eta)}

    def observe(self, name: str, eta: TensorVariable, aux_params: Tensors) -> None:
        """Add the outcome to a PyMC model."""
        pm.Bernoulli(name, **self._chance(eta), observed=self.y.astype(int))


@dataclass(frozen=True, eq=False)
class Binomial(Bernoulli):
    """Numbers of successes, out of some `trials`."""

    trials: Array

    @property
    def cases(self) -> float:
        """The number of trials."""
        return float(self.trials.sum())

    @property
    def shown(self) -> Array:
        """The shares of successes."""
        return self.y / self.trials

    remedy_for_overdispersion = "Give each row an effect of its own in multilevel()."

    def logp(self, eta: Array, aux_params: Array) -> Array:
        """Return the log probability of each row's successes in one order."""
        return self.y * self.link.log_cdf(eta) + (self.trials - self.y) * self.link.log_cdf(-eta)

    def log_normalizer(self, aux_params: Array) -> Array:
        """Return the log binomial coefficients."""
        return -betaln(self.y + 1, self.trials - self.y + 1) - np.log1p(self.trials)

    def score_and_curvature(self, eta: Array, aux_params: Array) -> Derivatives:
        """Return the derivatives of the log probability by each row's predictor."""
        hit, miss, misses = (
            self.link.derivatives(eta),
            self.link.derivatives(-eta),
            self.trials - self.y,
        )
        score = self.y * hit.score - misses * miss.score
        return Derivatives(score, self.y * hit.curvature + misses * miss.curvature)

    def observe(self, name: str, eta: TensorVariable, aux_params: Tensors) -> None:
        """Add the outcome to a PyMC model."""
        trials, successes = self.trials.astype(int), self.y.astype(int)
        pm.Binomial(name, trials, **self._chance(eta), observed=successes)


@dataclass(frozen=True, eq=False)
class Cumulative(_Linked):
    """Ordered categories, numbered from 0 (McCullagh, 1980). The cutpoints add up to zero."""

    labels: tuple[str, ...]

    level = 0.0

    @property
    def scale(self) -> str:
        """The link's name."""
        return f"the cumulative {self.link.name} of"

    @staticmethod
    def _cutpoints(gaps: Array, count: int, library: ModuleType = np) -> Array:
        steps = np.triu(np.ones((count - 2, count - 1)), 1)
        return library.dot(gaps, steps - steps.mean(axis=1, keepdims=True))

    def _ends(self, eta: Array, gaps: Array) -> tuple[Array, Array, Array]:
        """Return both ends of each row's latent error, mirrored into the lower tail, and the signs."""
        cuts = np.empty((*gaps.shape[:-1], len(self.labels) + 1))
        cuts[..., 0], cuts[..., -1] = -_BEYOND, _BEYOND
        cuts[..., 1:-1] = self._cutpoints(gaps, len(self.labels))
        categories = self.y.astype(np.intp)
        middle = ((cuts[..., 1:] + cuts[..., :-1]) / 2).take(categories, axis=-1) - eta
        half, centre = (np.diff(cuts) / 2).take(categories, axis=-1), -np.abs(middle)
        return centre - half, centre + half, middle

    def logp(self, eta: Array, aux_params: Array) -> Array:
        """Return the log probability of each row."""
        low, high, _ = self._ends(eta, aux_params)
        below = self.link.log_cdf(high)
        return below + np.log(-np.expm1(self.link.log_cdf(low) - below))

    def score_and_curvature(self, eta: Array, aux_params: Array) -> Derivatives:
        """Return the derivatives of the log probability by each row's predictor."""
        low, high, middle = self._ends(eta, aux_params)
        odds = 1 / np.expm1(self.link.log_cdf(high) - self.link.log_cdf(low))
        (rise, bend), (fall, lower_bend) = self.link.derivatives(high), self.link.derivatives(low)
        score = rise + odds * (rise - fall)
        weight = bend + odds * (bend - lower_bend) + odds * (1 + odds) * (rise - fall) ** 2
        return Derivatives(np.copysign(score, middle), weight)

    def observe(self, name: str, eta: TensorVariable, aux_params: Tensors) -> None:
        """Add the cutpoints and the outcome to a PyMC model."""
        count, model = len(self.labels), pm.modelcontext(None)
        cuts = self._cutpoints(aux_params[0], count, pt) if aux_params else pt.zeros(1)
        borders = Axis(tuple(map("|".join, zip(self.labels, self.labels[1:], strict=False))))
        pm.Deterministic(
            free_name(model, "cutpoints"), cuts, dims=add_axes(model, ["cutpoint"], [borders])
        )
        eta, observed = pt.broadcast_to(eta, self.y.shape), self.y.astype(int)
        self.link.ordered(name, eta=eta, cutpoints=cuts, compute_p=False, observed=observed)

    def aux_priors(self, scales: Hyperparameters) -> list[ParameterPrior]:
        """Return the prior of the width of each inner category, around that of equally likely ones."""
        inner = (Axis(self.labels[1:-1], ordered=True),)
        gaps = Variable("gaps", inner, (0.0, math.inf), lends_labels=False, role=Role.NUISANCE)
        median = 2.5 * self.link.sd / len(self.labels)
        return [LogNormal(gaps, median)] if len(self.labels) > 2 else []
