"""Counts with more zeros than their distribution gives (Lambert, 1992).

A row is a sure zero with the probability `zero_share`, and is otherwise a count with the log rate `eta`.
So the coefficients compare the rates of the other rows, and `expected` the mean counts.
"""

from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import ClassVar

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pytensor.tensor import TensorVariable

from bih_pymc.assumptions.working import Pearson
from bih_pymc.hypotheses import Array, Expression, Role, Variable
from bih_pymc.models.regression.likelihood import Tensors
from bih_pymc.models.regression.likelihoods import NegativeBinomial, Poisson, lognormal_mean
from bih_pymc.models.regression.links import Derivatives
from bih_pymc.models.regression.nuisance_slopes import WithNuisanceSlopes
from bih_pymc.models.regression.observation import Observation
from bih_pymc.models.regression.parameter_priors import (
    Hyperparameters,
    ParameterPrior,
    UniformShare,
)

_SHARE_PRIOR = UniformShare(Variable("zero_share", bounds=(0.0, 1.0), role=Role.NUISANCE))


@dataclass(frozen=True, eq=False)
class ZeroInflatedPoisson(WithNuisanceSlopes, Poisson):
    """The `zero_share` comes after any auxiliary parameter of the counts."""

    title, nuisance = "zero-inflated Poisson", "share of excess zeros"
    for_overdispersion = "pass family='zero_inflated_negativebinomial'"
    scale, mean_needs_nuisance = "the log rate, apart from excess zeros, of", True
    of_counts: ClassVar[type[Poisson]] = Poisson
    in_pymc: ClassVar[type] = pm.ZeroInflatedPoisson

    @cached_property
    def _counts(self) -> Poisson:
        return self.of_counts(self.y, self.offset)

    @cached_property
    def _zeros(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.y == 0)

    @property
    def _place(self) -> int:
        return int(bool(self.dispersion))

    def plain_priors(self, hyper: Hyperparameters) -> list[ParameterPrior]:
        return [*self._counts.aux_priors(hyper), _SHARE_PRIOR]

    def _odds(self, aux_params: Array, library: ModuleType = np) -> Array:
        """Return the odds of a sure zero: those of all rows, or of each."""
        share = aux_params[..., self._place, None]
        return share / (1 - share) * library.exp(self.shifts(aux_params, library))

    def mean(
        self, eta: Array, variance: Array | float, aux_params: Array, library: ModuleType
    ) -> Array:
        return lognormal_mean(eta, variance, library) / (1 + self._odds(aux_params, library))

    def inverse_link(self, eta: Expression) -> None:
        """Return nothing, since the mean depends on the `zero_share` too."""

    def logp(self, eta: Array, aux_params: Array) -> Array:
        """Return the log density. That of a zero count has no normaliser, so it can be mixed as it is."""
        logs, zeros = self._counts.logp(eta, aux_params[..., : self._place]), self._zeros
        odds = self._odds(aux_params)
        logs[..., zeros] = np.log(
            np.exp(logs[..., zeros]) + (odds if self.whitened is None else odds[..., zeros])
        )
        return logs

    def log_normalizer(self, aux_params: Array) -> Array:
        return self._counts.log_normalizer(aux_params[..., : self._place]) - np.log1p(
            self._odds(aux_params)
        )

    def score_and_curvature(self, eta: Array, aux_params: Array) -> Derivatives:
        """Weigh those of the counts by the probability that a row is one."""
        own = aux_params[..., : self._place]
        score, curvature = self._counts.score_and_curvature(eta, own)
        chances = np.exp(self._counts.logp(eta, own).clip(max=0))
        weights = np.where(self.y == 0, chances / (chances + self._odds(aux_params)), 1)
        weighted = weights * score
        return Derivatives(weighted, weights * curvature - (1 - weights) * weighted * score)

    def distribution(self, eta: TensorVariable, aux_params: Tensors) -> Observation:
        psi = pm.math.invlogit(
            -pm.math.logit(aux_params[self._place]) - self.shift_tensor(aux_params)
        )
        counts = self._counts.distribution(eta, aux_params[: self._place])
        return Observation(self.in_pymc, {"psi": psi, **counts.arguments}, counts.values)

    def pearson(self, eta: Array, aux_params: Array) -> Pearson:
        """Return the scores in their SDs. Their moments are the counts', with a zero's term shrunk."""
        own, odds = aux_params[..., : self._place], self._odds(aux_params)
        zeros = self.of_counts(0 * self.y, self.offset)
        of_zero, chances = zeros.score_and_curvature(eta, own).score, np.exp(zeros.logp(eta, own))
        weights = chances / (chances + odds)
        # A count's score has the variance that is minus its value at zero.
        variances = (-of_zero - chances * (1 - weights) * of_zero**2) / (1 + odds) + 1e-100
        fourths = (zeros.pearson(eta, own).kurtoses + 3) * of_zero**2 - chances * (
            1 - weights**3
        ) * of_zero**4
        scores = self.score_and_curvature(eta, aux_params).score
        return Pearson(scores / np.sqrt(variances), fourths / (1 + odds) / variances**2 - 3)

    def residuals_to_test(self, eta: Array, aux_params: Array) -> Array:
        return self.pearson(eta, aux_params).residuals


class ZeroInflatedNegativeBinomial(ZeroInflatedPoisson):
    title, dispersion = "zero-inflated negative binomial", "dispersion"
    allows_single_rows, for_overdispersion = False, ""
    of_counts, in_pymc = NegativeBinomial, pm.ZeroInflatedNegativeBinomial
