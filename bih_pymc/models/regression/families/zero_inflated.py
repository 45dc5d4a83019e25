"""Counts with more zeros than their distribution gives (Lambert, 1992).

A row is a sure zero with the probability `zero_share`, and is otherwise a count with the log rate `eta`.
Where that share has slopes, a row's rate is scaled to make up for its own share (Long, Preisser, Herring
& Golin, 2014). So a coefficient is always a log ratio of mean counts.
"""

from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import ClassVar, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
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


class _Parts(NamedTuple):
    """The two parts of the mixture, at some points."""

    eta: Array
    """The log rate of the counts."""
    aux_params: Array
    """Those of the counts."""
    zero_shares: Array
    count_shares: Array


@dataclass(frozen=True, eq=False)
class ZeroInflatedPoisson(WithNuisanceSlopes, Poisson):
    """The `zero_share` comes after any auxiliary parameter of the counts."""

    title, nuisance = "zero-inflated Poisson", "share of excess zeros"
    for_overdispersion = "pass family='zero_inflated_negativebinomial'"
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

    def _parts(self, eta: Array, aux_params: Array) -> _Parts:
        own, share = aux_params[..., : self._place], aux_params[..., self._place, None]
        if self.whitened is None:
            return _Parts(eta, own, share, 1 - share)
        tilted = share * np.exp(self.shifts(aux_params))
        totals = 1 - share + tilted
        return _Parts(eta + np.log(totals), own, tilted / totals, (1 - share) / totals)

    def mean(
        self, eta: Array, variance: Array | float, aux_params: Array, library: ModuleType
    ) -> Array:
        return (1 - aux_params[..., self._place, None]) * lognormal_mean(eta, variance, library)

    def inverse_link(self, eta: Expression) -> None:
        """Return nothing, since the mean depends on the `zero_share` too."""

    def logp(self, eta: Array, aux_params: Array) -> Array:
        """Return the log density. That of a zero count has no normaliser, so it can be mixed as it is."""
        share, zeros = aux_params[..., self._place, None], self._zeros
        tilted, rates, log_shares = share, eta, np.log1p(-share)
        if self.whitened is not None:
            tilted = share * np.exp(self.shifts(aux_params))
            log_totals = np.log(1 - share + tilted)
            rates, log_shares, tilted = (
                eta + log_totals,
                log_shares - log_totals,
                tilted[..., zeros],
            )
        logs = self._counts.logp(rates, aux_params[..., : self._place])
        logs[..., zeros] = np.log(np.exp(logs[..., zeros]) + tilted / (1 - share))
        return logs + log_shares

    def log_normalizer(self, aux_params: Array) -> Array:
        return self._counts.log_normalizer(aux_params[..., : self._place])

    def score_and_curvature(self, eta: Array, aux_params: Array) -> Derivatives:
        """Weigh those of the counts by the probability that a row is one."""
        eta, own, zero_shares, count_shares = self._parts(eta, aux_params)
        score, curvature = self._counts.score_and_curvature(eta, own)
        as_count = count_shares * np.exp(self._counts.logp(eta, own).clip(max=0))
        weights = np.where(self.y == 0, as_count / (as_count + zero_shares), 1)
        weighted = weights * score
        return Derivatives(weighted, weights * curvature - (1 - weights) * weighted * score)

    def distribution(self, eta: TensorVariable, aux_params: Tensors) -> Observation:
        share = aux_params[self._place]
        totals = 1 - share + share * pt.exp(self.shift_tensor(aux_params))
        counts = self._counts.distribution(eta + pt.log(totals), aux_params[: self._place])
        return Observation(
            self.in_pymc, {"psi": (1 - share) / totals, **counts.arguments}, counts.values
        )

    def pearson(self, eta: Array, aux_params: Array) -> Pearson:
        """Return the scores in their SDs. Their moments are the counts', with a zero's term shrunk."""
        rates, own, zero_shares, count_shares = self._parts(eta, aux_params)
        zeros = self.of_counts(0 * self.y, self.offset)
        of_zero, as_count = (
            zeros.score_and_curvature(rates, own).score,
            count_shares * np.exp(zeros.logp(rates, own)),
        )
        weights = as_count / (as_count + zero_shares)
        # A count's score has the variance that is minus its value at zero.
        variances = -count_shares * of_zero - as_count * (1 - weights) * of_zero**2 + 1e-100
        fourths = count_shares * (zeros.pearson(rates, own).kurtoses + 3) * of_zero**2
        fourths -= as_count * (1 - weights**3) * of_zero**4
        scores = self.score_and_curvature(eta, aux_params).score
        return Pearson(scores / np.sqrt(variances), fourths / variances**2 - 3)

    def residuals_to_test(self, eta: Array, aux_params: Array) -> Array:
        return self.pearson(eta, aux_params).residuals


class ZeroInflatedNegativeBinomial(ZeroInflatedPoisson):
    title, dispersion = "zero-inflated negative binomial", "dispersion"
    allows_single_rows, for_overdispersion = False, ""
    of_counts, in_pymc = NegativeBinomial, pm.ZeroInflatedNegativeBinomial
