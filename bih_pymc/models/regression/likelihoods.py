"""The normal, binary, ordered and count likelihoods, on which those in `families` build."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from types import ModuleType
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.tensor import TensorVariable
from scipy import special

from bih_pymc.assumptions.working import Pearson
from bih_pymc.data.formulas import Outcome
from bih_pymc.data.ordinal import read_ordinal
from bih_pymc.data.outcomes import read_amounts, read_binary, read_whole_numbers, require_rows
from bih_pymc.data.rows import Exclusion
from bih_pymc.errors import DataError, listing
from bih_pymc.hypotheses import Array, Axis, Expression, Role, Variable, combine, number
from bih_pymc.hypotheses.expressions import apply
from bih_pymc.hypotheses.links import invlogit
from bih_pymc.hypotheses.names import as_number
from bih_pymc.models.naming import add_axes, free_name
from bih_pymc.models.regression.likelihood import (
    Likelihood,
    OutcomeInput,
    OutcomeReading,
    Tensors,
)
from bih_pymc.models.regression.links import LINKS, Derivatives, Link
from bih_pymc.models.regression.observation import Observation
from bih_pymc.models.regression.parameter_priors import (
    VARIANCE,
    GammaPrior,
    HalfT,
    Hyperparameters,
    InverseChiSquare,
    LogNormal,
    ParameterPrior,
    sd_variable,
    student_log_density,
)
from bih_pymc.models.regression.rising import log_rising

NU_PRIOR = GammaPrior(Variable("nu", bounds=(0.0, math.inf)), 2.0, 0.1)
"""The prior of Juarez & Steel (2010), which allows both heavy and nearly normal tails."""

_OUTER_CUTPOINT = 600.0
"""Stands for the infinite cutpoints at both ends. Its exponential is still a finite float."""
_LARGEST_LOG = 150.0
"""Four times this still has a finite exponential."""


class Discount(NamedTuple):
    """The part of the residuals that does not bear on each variance of an adjusted model."""

    dfs: Array
    squares: Array


@dataclass(frozen=True, eq=False)
class Gaussian(Likelihood):
    """Normal errors, with one variance or with one for each group."""

    outcome_kind = Outcome.NORMAL
    is_normal = is_log_concave = True

    groups: NDArray[np.signedinteger] | None = field(default=None, kw_only=True)
    """For each row the number of its variance, if there are several."""
    sigma2: Variable = field(default=VARIANCE, kw_only=True)
    discount: Discount | None = field(default=None, kw_only=True)
    variance_ratios: Array | None = field(default=None, kw_only=True)
    """Each row's known multiple of the variance, if clusters differ in it."""
    added_square: float = field(default=0.0, kw_only=True)
    """What each observation adds to the weighted sum of squares, since those multiples were fitted to it."""

    @classmethod
    def read(cls, given: OutcomeInput) -> OutcomeReading:
        outcome = given.variables.outcome
        return OutcomeReading(cls(outcome.values), outcome.name, "the mean of")

    @property
    def level(self) -> Array:
        return self.y

    def aux_priors(self, hyper: Hyperparameters) -> list[ParameterPrior]:
        return [InverseChiSquare(self.sigma2, hyper.sigma2_scale, hyper.sigma2_df)]

    def latent_sd(self, aux_params: Array) -> float:
        return math.sqrt(aux_params[0])

    def error_variance(self, aux_params: Sequence[Expression]) -> Expression:
        """Return the residual variance, averaged over the rows if the groups differ."""
        if self.groups is None:
            return aux_params[0]
        sizes = np.bincount(
            self.groups, self.observations if self.multipliers is None else self.multipliers
        )
        return combine(zip(aux_params, (sizes / sizes.sum()).tolist(), strict=False))

    def _variances(self, aux_params: Array) -> Array:
        """Return the variance of each row, or one that broadcasts against the rows."""
        by_row = (
            aux_params[..., :1] if self.groups is None else aux_params.take(self.groups, axis=-1)
        )
        return by_row if self.variance_ratios is None else by_row * self.variance_ratios

    def _sds(self, sigma2: TensorVariable) -> TensorVariable:
        # PyTensor would inspect a bare array of indices row by row.
        by_row = sigma2 if self.groups is None else sigma2.flatten()[pt.constant(self.groups)]
        return pt.sqrt(by_row if self.variance_ratios is None else by_row * self.variance_ratios)

    def logp(self, eta: Array, aux_params: Array) -> Array:
        variances = self._variances(aux_params)
        constants = np.log(2 * math.pi * variances)
        if self.added_square:
            constants = constants + self.added_square / aux_params[..., :1]
        return (self.y - eta) ** 2 / (-2 * variances) - constants / 2

    def score_and_curvature(self, eta: Array, aux_params: Array) -> Derivatives:
        precisions = np.broadcast_to(1 / self._variances(aux_params), eta.shape)
        return Derivatives((self.y - eta) * precisions, precisions)

    def distribution(self, eta: TensorVariable, aux_params: Tensors) -> Observation:
        sds = self._sds(aux_params[0])
        addend = self._discounted(sds**2, pt) if self.discount else None
        if self.added_square:
            addend = -self.added_square / (2 * aux_params[0])
        return Observation(pm.Normal, {"mu": eta, "sigma": sds}, self.y, addend)

    def log_normalizer(self, aux_params: Array) -> Array | float:
        return self._discounted(self._variances(aux_params), np) if self.discount else 0.0

    def _discounted(self, variances: Array, library: ModuleType) -> Array:
        """Return each observation's equal part in what the `discount` adds to the log likelihood."""
        assert self.discount is not None
        groups = np.zeros(len(self.y), np.intp) if self.groups is None else self.groups
        sizes = np.bincount(groups, self.multipliers)[groups]
        dfs, squares = (x[groups] / sizes for x in self.discount)
        return (dfs * library.log(2 * math.pi * variances) + squares / variances) / 2


class StudentT(Gaussian):
    """Student-t errors, with `sigma2` as their squared scale and `nu` degrees of freedom.

    The curvature is negative for a row that lies far out, so the posterior may have several modes.
    """

    outcome_kind = Outcome.HEAVY_TAILED
    is_normal = is_log_concave = False

    def aux_priors(self, hyper: Hyperparameters) -> list[ParameterPrior]:
        return [*super().aux_priors(hyper), NU_PRIOR]

    def logp(self, eta: Array, aux_params: Array) -> Array:
        variances, nu = self._variances(aux_params), aux_params[..., -1:]
        return student_log_density((self.y - eta) ** 2 / variances, nu) - np.log(variances) / 2

    def score_and_curvature(self, eta: Array, aux_params: Array) -> Derivatives:
        residuals, nu = self.y - eta, aux_params[..., -1:]
        totals = nu * self._variances(aux_params) + residuals**2
        weights = (nu + 1) / totals
        return Derivatives(weights * residuals, weights * (1 - 2 * residuals**2 / totals))

    def residuals_to_test(self, eta: Array, aux_params: Array) -> Array:
        """Return the residuals with their outliers clipped, at a size that normal ones seldom reach."""
        return (
            (self.y - eta) * np.sqrt(self.score_and_curvature(self.y, aux_params).curvature)
        ).clip(-3, 3)

    def distribution(self, eta: TensorVariable, aux_params: Tensors) -> Observation:
        sigma2, nu = aux_params
        return Observation(pm.StudentT, {"nu": nu, "mu": eta, "sigma": self._sds(sigma2)}, self.y)


@dataclass(frozen=True, eq=False)
class KnownVariances(Gaussian):
    """The estimates of studies, with known sampling `variances` and an SD `tau` between the studies."""

    is_log_concave = False

    variances: Array

    def aux_priors(self, hyper: Hyperparameters) -> list[ParameterPrior]:
        return [HalfT(sd_variable("tau"), hyper.effect_scale, hyper.effect_df)]

    def latent_sd(self, aux_params: Array) -> float:
        """Return the SD of the estimate from a study of average weight."""
        return float(np.mean(1 / self._variances(aux_params))) ** -0.5

    def error_variance(self, aux_params: Sequence[Expression]) -> Expression:
        """Return the variance between the studies, of which moderators explain a share."""
        return apply("power", [aux_params[0], number(2)])

    def _variances(self, aux_params: Array) -> Array:
        return self.variances + aux_params**2

    def distribution(self, eta: TensorVariable, aux_params: Tensors) -> Observation:
        """Return that of the estimates, with each study's true effect integrated out."""
        sds = pt.sqrt(self.variances + aux_params[0] ** 2)
        return Observation(pm.Normal, {"mu": eta, "sigma": sds}, self.y)


@dataclass(frozen=True, eq=False)
class _Thresholded(Likelihood, ABC):
    """An outcome that says between which thresholds the predictor plus a latent error falls."""

    links = tuple(LINKS)
    outcome_kind = Outcome.LABELS
    is_log_concave = True

    link: Link

    def latent_sd(self, aux_params: Array) -> float:
        return self.link.sd


class Bernoulli(_Thresholded):
    """Successes and failures, as 1 and 0."""

    options: ClassVar[tuple[str, ...]] = ("success",)
    has_risks = True

    def inverse_link(self, eta: Expression) -> Expression | None:
        return invlogit(eta) if self.link is LINKS["logit"] else None

    def mean(
        self, eta: Array, variance: Array | float, aux_params: Array, library: ModuleType
    ) -> Array:
        return self.link.chance(eta, variance, library)

    @classmethod
    def read(cls, given: OutcomeInput) -> OutcomeReading:
        name = given.series.name
        y, label, _ = read_binary(given.series, given.options["success"], given.meant)
        note = f"In {name}, the success is {label!r}: {given.total(y):,} of {given.size:,} rows."
        link = given.options["link"]
        return OutcomeReading(cls(y, LINKS[link]), f"{name} = {label}", f"the {link} of", (note,))

    @property
    def level(self) -> float:
        return self.link.quantile((self.total(self.y) + 0.5) / (self.cases + 1))

    @cached_property
    def _signs(self) -> Array:
        return 2 * self.y - 1

    def logp(self, eta: Array, aux_params: Array) -> Array:
        return self.link.log_cdf(self._signs * eta)

    def score_and_curvature(self, eta: Array, aux_params: Array) -> Derivatives:
        score, curvature = self.link.derivatives(self._signs * eta)
        return Derivatives(self._signs * score, curvature)

    def _chance(self, eta: TensorVariable) -> dict[str, TensorVariable]:
        return {"p": pm.math.invprobit(eta)} if self.link is LINKS["probit"] else {"logit_p": eta}

    def distribution(self, eta: TensorVariable, aux_params: Tensors) -> Observation:
        return Observation(pm.Bernoulli, self._chance(eta), self.y.astype(int))


@dataclass(frozen=True, eq=False)
class Binomial(Bernoulli):
    """Numbers of successes out of some `trials`."""

    options, outcome_kind = ("trials",), Outcome.SKEWED
    allows_single_rows, for_overdispersion = True, "pass family='beta_binomial'"

    trials: Array

    @classmethod
    def read(cls, given: OutcomeInput) -> OutcomeReading:
        series, column = given.series, given.column("trials", may_be_number=True)
        y, trials = read_whole_numbers(series), read_whole_numbers(column)
        require_rows(series, y <= trials, f"cannot exceed the trials in {column.name!r}")
        link, notes = given.options["link"], on_zeros(column, trials)
        words = f"{series.name} out of {given.options['trials']}", f"the {link} of"
        sample = f"N = {given.total(trials):,} trials in {given.total(np.sign(trials)):,} rows"
        return OutcomeReading(cls(y, LINKS[link], trials), *words, notes, trials, sample)

    @property
    def cases(self) -> float:
        return self.total(self.trials)

    @property
    def shown(self) -> Array:
        return self.y / self.trials

    def logp(self, eta: Array, aux_params: Array) -> Array:
        return self.y * self.link.log_cdf(eta) + (self.trials - self.y) * self.link.log_cdf(-eta)

    @cached_property
    def _log_choices(self) -> Array:
        """The log binomial coefficients."""
        return -special.betaln(self.y + 1, self.trials - self.y + 1) - np.log1p(self.trials)

    def log_normalizer(self, aux_params: Array) -> Array:
        return self._log_choices

    def score_and_curvature(self, eta: Array, aux_params: Array) -> Derivatives:
        hit, miss = self.link.derivatives(eta), self.link.derivatives(-eta)
        misses = self.trials - self.y
        score = self.y * hit.score - misses * miss.score
        return Derivatives(score, self.y * hit.curvature + misses * miss.curvature)

    def distribution(self, eta: TensorVariable, aux_params: Tensors) -> Observation:
        arguments = {"n": self.trials.astype(int), **self._chance(eta)}
        return Observation(pm.Binomial, arguments, self.y.astype(int))

    def pearson(self, eta: Array, aux_params: Array) -> Pearson:
        chances = np.exp(self.link.log_cdf(eta))
        variances = self.trials * np.exp(self.link.log_cdf(eta) + self.link.log_cdf(-eta)) + 1e-100
        kurtoses = np.where(self.trials > 1, 1 / variances - 6 / self.trials, np.inf)
        return Pearson((self.y - self.trials * chances) / np.sqrt(variances), kurtoses)


@dataclass(frozen=True, eq=False)
class Cumulative(_Thresholded):
    """Ordered categories, numbered from 0 (McCullagh, 1980). The cutpoints add up to zero."""

    labels: tuple[str, ...]

    level = 0.0

    @classmethod
    def read(cls, given: OutcomeInput) -> OutcomeReading:
        factor, name = read_ordinal(given.series, given.meant), str(given.series.name)
        notes = [f"In {name}, the order is {' < '.join(factor.axis.labels)}."]
        if absent := factor.axis.absent:
            notes.append(f"No row has {listing(absent)} in {name}, so there is no cutpoint for it.")
        link = given.options["link"]
        likelihood = cls(factor.codes.astype(float), LINKS[link], factor.axis.labels)
        return OutcomeReading(likelihood, name, f"the cumulative {link} of", tuple(notes))

    @staticmethod
    def cutpoints(gaps: Array, count: int, library: ModuleType = np) -> Array:
        """Return the cutpoints of so many categories, from the gaps between them."""
        steps = np.triu(np.ones((count - 2, count - 1)), 1)
        return library.dot(gaps, steps - steps.mean(axis=1, keepdims=True))

    def mean(
        self, eta: Array, variance: Array | float, aux_params: Array, library: ModuleType
    ) -> Array:
        """Return the mean rating. Categories that are no numbers count from 1."""
        numbers = [as_number(label) for label in self.labels]
        scores = np.arange(1.0, len(numbers) + 1) if None in numbers else np.array(numbers)
        cuts = self.cutpoints(aux_params, len(scores), library)
        above = (
            self.link.chance(eta - cuts[..., k, None], variance, library)
            for k in range(len(scores) - 1)
        )
        return scores[0] + sum(step * x for step, x in zip(np.diff(scores), above, strict=True))

    def error_variance(self, aux_params: Sequence[Expression]) -> Expression:
        return number(self.link.sd**2)

    def _ends(self, eta: Array, gaps: Array) -> tuple[Array, Array, Array]:
        """Return both ends of each row's latent error, mirrored into the lower tail, and the signs."""
        cuts = np.empty((*gaps.shape[:-1], len(self.labels) + 1))
        cuts[..., 0], cuts[..., -1] = -_OUTER_CUTPOINT, _OUTER_CUTPOINT
        cuts[..., 1:-1] = self.cutpoints(gaps, len(self.labels))
        categories = self.y.astype(np.intp)
        middle = ((cuts[..., 1:] + cuts[..., :-1]) / 2).take(categories, axis=-1) - eta
        half, centre = (np.diff(cuts) / 2).take(categories, axis=-1), -np.abs(middle)
        return centre - half, centre + half, middle

    def logp(self, eta: Array, aux_params: Array) -> Array:
        low, high, _ = self._ends(eta, aux_params)
        below = self.link.log_cdf(high)
        return below + np.log(-np.expm1(self.link.log_cdf(low) - below))

    def score_and_curvature(self, eta: Array, aux_params: Array) -> Derivatives:
        low, high, middle = self._ends(eta, aux_params)
        odds = 1 / np.expm1(self.link.log_cdf(high) - self.link.log_cdf(low))
        (rise, bend), (fall, lower_bend) = self.link.derivatives(high), self.link.derivatives(low)
        score = rise + odds * (rise - fall)
        weight = bend + odds * (bend - lower_bend) + odds * (1 + odds) * (rise - fall) ** 2
        return Derivatives(np.copysign(score, middle), weight)

    def distribution(self, eta: TensorVariable, aux_params: Tensors) -> Observation:
        """Add the cutpoints to the open model too."""
        count, model = len(self.labels), pm.modelcontext(None)
        cuts = self.cutpoints(aux_params[0], count, pt) if aux_params else pt.zeros(1)
        borders = Axis(tuple(map("|".join, pairwise(self.labels))))
        dims = add_axes(model, ["cutpoint"], [borders])
        pm.Deterministic(free_name(model, "cutpoints"), cuts, dims=dims)
        arguments = {"eta": pt.broadcast_to(eta, self.y.shape), "cutpoints": cuts}
        return Observation(self.link.ordered, arguments, self.y.astype(int), core_dims="(),(c)->()")

    def aux_priors(self, hyper: Hyperparameters) -> list[ParameterPrior]:
        """Return the prior of the width of each inner category, around that of equally likely ones."""
        inner = (Axis(self.labels[1:-1], ordered=True),)
        gaps = Variable("gaps", inner, (0.0, math.inf), lends_labels=False, role=Role.NUISANCE)
        # The central categories of a unimodal error span about 2.5 of its SDs.
        median = 2.5 * self.link.sd / len(self.labels)
        return [LogNormal(gaps, median)] if len(self.labels) > 2 else []


@dataclass(frozen=True, eq=False)
class LogLinear(Likelihood, ABC):
    """An outcome whose mean is `exp(eta + offset)`, where the offset is the log of any exposure."""

    links, options = ("log",), ("exposure",)
    title: ClassVar[str]
    scale: ClassVar[str]
    """The name of the distribution and the `OutcomeReading.scale`, as a result gives them."""
    dispersion: ClassVar[str] = ""
    """The name of its coefficient of variation, if it has one. That has the prior of a random effect's SD."""
    pseudo_count: ClassVar[float] = 0.0
    """What is added to the total of the outcomes, so that the `level` is finite if all are zero."""

    offset: Array

    @staticmethod
    @abstractmethod
    def read_values(series: pd.Series) -> Array:
        """Read the outcome, and refuse values that it cannot have."""

    @classmethod
    def read(cls, given: OutcomeInput) -> OutcomeReading:
        y, name = cls.read_values(given.series), given.series.name
        if given.options["exposure"] is None:
            return OutcomeReading(cls(y, np.zeros(len(y))), f"{name} ({cls.title})", cls.scale)
        column = given.column("exposure", may_be_number=True)
        exposure = read_amounts(column)
        require_rows(column, (exposure > 0) | (y == 0), f"must be positive where {name!r} is")
        likelihood = cls(y, np.log(exposure.clip(1e-300)))
        outcome = f"{name} ({cls.title}) per unit of {column.name}"
        observations = None if exposure.all() else np.sign(exposure)
        return OutcomeReading(
            likelihood, outcome, cls.scale, on_zeros(column, exposure), observations
        )

    @property
    def level(self) -> float:
        return math.log((self.total(self.y) + self.pseudo_count) / self.total(np.exp(self.offset)))

    @property
    def shown(self) -> Array:
        return self.y / np.exp(self.offset)

    def inverse_link(self, eta: Expression) -> Expression | None:
        return apply("exp", [eta])

    def mean(
        self, eta: Array, variance: Array | float, aux_params: Array, library: ModuleType
    ) -> Array:
        return lognormal_mean(eta, variance, library)

    def error_variance(self, aux_params: Sequence[Expression]) -> Expression:
        """Return the log variance of a lognormal with this coefficient of variation (Nakagawa et al., 2017)."""
        of_counts = (
            self.cases / (self.total(self.y) + self.pseudo_count) if self.pseudo_count else 0.0
        )
        squared = apply("power", [aux_params[0], number(2)]) if self.dispersion else number(0.0)
        return apply("log", [squared - number(-1 - of_counts)])

    def aux_priors(self, hyper: Hyperparameters) -> list[ParameterPrior]:
        if not self.dispersion:
            return []
        return [HalfT(sd_variable(self.dispersion), hyper.effect_scale, hyper.effect_df)]


class Poisson(LogLinear):
    """Counts."""

    title, scale = "Poisson", "the log rate of"
    is_log_concave, pseudo_count, allows_single_rows = True, 0.5, True
    for_overdispersion = "pass family='negativebinomial'"
    read_values = staticmethod(read_whole_numbers)

    def latent_sd(self, aux_params: Array) -> float:
        """Return 1, which is the standard error of a log rate from one expected event."""
        return 1.0

    def logp(self, eta: Array, aux_params: Array) -> Array:
        log_means = eta + self.offset
        return self.y * log_means - np.exp(log_means)

    @cached_property
    def _log_factorials(self) -> Array:
        return special.gammaln(self.y + 1)

    def log_normalizer(self, aux_params: Array) -> Array:
        return -self._log_factorials

    def score_and_curvature(self, eta: Array, aux_params: Array) -> Derivatives:
        means = np.exp(eta + self.offset)
        return Derivatives(self.y - means, means)

    def distribution(self, eta: TensorVariable, aux_params: Tensors) -> Observation:
        return Observation(pm.Poisson, {"mu": pt.exp(eta + self.offset)}, self.y.astype(int))

    def pearson(self, eta: Array, aux_params: Array) -> Pearson:
        means, squared_cv = np.exp(eta + self.offset), (aux_params**2).sum()
        variances = means * (1 + means * squared_cv) + 1e-100
        return Pearson((self.y - means) / np.sqrt(variances), 6 * squared_cv + 1 / variances)


class NegativeBinomial(Poisson):
    """Poisson counts whose rates vary, with `dispersion` as their coefficient of variation."""

    title, dispersion = "negative binomial", "dispersion"
    allows_single_rows, for_overdispersion = False, ""

    @cached_property
    def _distinct(self) -> tuple[Array, NDArray[np.intp]]:
        return np.unique(self.y, return_inverse=True)

    def logp(self, eta: Array, aux_params: Array) -> Array:
        log_means, alpha = eta + self.offset, aux_params**-2
        return self.y * log_means - (self.y + alpha) * np.log1p(np.exp(log_means) / alpha)

    def log_normalizer(self, aux_params: Array) -> Array:
        """Return the rest of each row's log probability, which tends to that of a Poisson count."""
        counts, places = self._distinct
        return (log_rising(aux_params**-2, counts) - special.gammaln(counts + 1)).take(
            places, axis=-1
        )

    def score_and_curvature(self, eta: Array, aux_params: Array) -> Derivatives:
        means, squares = np.exp(eta + self.offset), aux_params**2
        shares = 1 / (1 + means * squares)
        return Derivatives((self.y - means) * shares, means * (1 + self.y * squares) * shares**2)

    def distribution(self, eta: TensorVariable, aux_params: Tensors) -> Observation:
        """Add `alpha` to the open model too, as PyMC and Bambi define it."""
        alpha = pm.Deterministic(free_name(pm.modelcontext(None), "alpha"), aux_params[0] ** -2)
        arguments = {"mu": pt.exp(eta + self.offset), "alpha": alpha}
        return Observation(pm.NegativeBinomial, arguments, self.y.astype(int))


def lognormal_mean(eta: Array, variance: Array | float, library: ModuleType) -> Array:
    """Return the mean of `exp` of a normal. Both terms are capped apart, so that no difference is lost."""
    return library.exp(
        library.minimum(eta, _LARGEST_LOG) + library.minimum(variance / 2, _LARGEST_LOG)
    )


def on_zeros(series: pd.Series, values: Array) -> tuple[str, ...]:
    """Return a note on any rows that are dropped because they have no trial or no exposure."""
    if not values.any():
        raise DataError(f"{series.name!r} is 0 in every row.")
    if count := len(values) - np.count_nonzero(values):
        note = f"Dropped {count:,} of {len(values):,} rows, in which {series.name!r} is 0."
        return (Exclusion(note),)
    return ()
