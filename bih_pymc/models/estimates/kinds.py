"""The kinds of statsmodels fit that we understand. `KINDS`, at the end, is the whole list.

Each class says only how its kind differs from `Reading`, which documents the members.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from bih_pymc.errors import joined
from bih_pymc.graphs.internals import multinomial_reference
from bih_pymc.hypotheses import Array
from bih_pymc.models.estimates import glm
from bih_pymc.models.estimates.reading import LATENT_VARIANCES, MaximumLikelihood, Reading
from bih_pymc.probability.cones.estimates import PointEstimate

_SETTLED = 0.003
"""A step of fewer standard errors shows that an iteration has converged."""
_NEAR, _GRADIENT_TOLERANCE = 0.1, 1e-5
"""A fit that meets the tolerance of statsmodels' BFGS may be this many standard errors off."""


class _Linear(Reading):
    """A linear model whose estimates maximise no likelihood."""

    has_residual_variance = True


class _LeastSquares(_Linear):
    """Ordinary or generalised least squares."""

    def caveats(self) -> Iterator[str]:
        yield from self._if_binary()

    @property
    def maximum(self) -> PointEstimate | None:
        cov = np.asarray(self.fit.normalized_cov_params) * self.fit.scale
        return self._maximum(self.model.loglike, cov, is_elliptical=True)


class _Weighted(_LeastSquares):
    """Weighted least squares. A row without weight is no observation, though statsmodels counts it."""

    @property
    def counts(self) -> Array:
        return super().counts * (self.model.weights > 0)

    @cached_property
    def cov(self) -> Array:
        rows, cov = len(self.counts), super().cov
        correction = (rows - self.size) / max(self.cases - self.size, 1)
        if not self.covariance_type:
            return cov * correction
        return cov * correction * self.cases / rows if self.covariance_type == "HC1" else cov

    @property
    def maximum(self) -> PointEstimate | None:
        return super().maximum if self.counts.all() else None


class _Autocorrelated(_Linear):
    """Least squares with autoregressive errors, which cost the first rows."""

    @property
    def cases(self) -> float:
        return float(self.fit.nobs)


class _Reweighted(_Linear):
    """A fit by iteratively reweighted least squares, which records its steps but not its success."""

    @property
    def _steps(self) -> list[Array]:
        return list(self.fit.fit_history["params"])

    @property
    def has_converged(self) -> bool:
        if len(steps := self._steps) < 2:
            return False
        return not (np.abs(steps[-1] - steps[-2]) > _SETTLED * np.diagonal(self.cov) ** 0.5).any()


class _Resistant(_Reweighted):
    """An M-estimate. A row that it gives no weight is still an observation."""

    def traits(self) -> Iterator[str]:
        yield type(self.model.M).__name__


class _Quantile(_Reweighted):
    @property
    def _steps(self) -> list[Array]:
        return list(self.fit.history["params"])

    def traits(self) -> Iterator[str]:
        yield f"quantile {self.fit.q:g}"


class _Logit(MaximumLikelihood):
    @property
    def residual_variance(self) -> float | None:
        return LATENT_VARIANCES["logit"]


class _Probit(MaximumLikelihood):
    @property
    def residual_variance(self) -> float | None:
        return LATENT_VARIANCES["probit"]


class _Multinomial(_Logit):
    """A logit for each category but the first, whose coefficients are named `term[category]`."""

    @property
    def names(self) -> list[str]:
        return [f"{name}[{category}]" for category, name in self.model.data.cov_names]

    @property
    def equations(self) -> list[Array]:
        return super().equations * (self.model.J - 1)

    def caveats(self) -> Iterator[str]:
        yield glm.against_reference(multinomial_reference(self.model), self.outcome)


class _Ordered(MaximumLikelihood):
    """A cumulative model, whose thresholds follow its coefficients."""

    @property
    def size(self) -> int:
        return len(self.values) - (int(self.model.k_levels) - 1)

    @property
    def residual_variance(self) -> float | None:
        variance = float(self.model.distr.var())
        return variance if math.isfinite(variance) else None

    def traits(self) -> Iterator[str]:
        yield self.model.distr.name

    def caveats(self) -> Iterator[str]:
        labels = list(self.model.labels)
        # An alphabetical order is what pandas makes if none is given.
        if all(isinstance(label, str) for label in labels) and labels == sorted(labels):
            yield (
                f"The categories of {self.outcome} are in alphabetical order, so a positive "
                f"coefficient means a move from {labels[0]!r} towards {labels[-1]!r}."
            )


class _Counts(MaximumLikelihood):
    """A model of counts, whose dispersion `alpha`, if it has one, follows its coefficients."""

    @property
    def size(self) -> int:
        return len(self.values) - bool(self._count_model.k_extra)

    @property
    def _count_model(self) -> Any:
        return self.model

    @property
    def residual_variance(self) -> float | None:
        return LATENT_VARIANCES["log"]


class _ZeroInflated(_Counts):
    """A model of the excess zeros, and then one of the counts."""

    @property
    def _count_model(self) -> Any:
        return self.model.model_main

    @property
    def equations(self) -> list[Array]:
        return [np.reshape(self.model.exog_infl, (len(self.counts), -1)), *super().equations]


class _Hurdle(_Counts):
    """A model of any count against none, and then one of the positive counts."""

    @property
    def _count_model(self) -> Any:
        return self.model.model2

    @property
    def equations(self) -> list[Array]:
        # A dispersion of the first model would lie among the coefficients, and has no column.
        return [] if self.model.model1.k_extra else super().equations * 2


class _Beta(MaximumLikelihood):
    """A model of the mean of a share, and then one of its precision."""

    @property
    def equations(self) -> list[Array]:
        return [*super().equations, np.asarray(self.model.exog_precision, dtype=float)]


class _Unrecorded(MaximumLikelihood):
    """A fit that drops its optimiser's record, so that its score must show whether it has converged."""

    @property
    def has_converged(self) -> bool:
        score = self.model.score(self.values)
        squared_distance = abs(score @ self.inverse_information @ score)
        is_flat = np.abs(score).max() <= _GRADIENT_TOLERANCE * len(self.counts)
        return bool(squared_distance < (_NEAR if is_flat else _SETTLED) ** 2)


class _Conditional(_Unrecorded):
    """A likelihood within matched sets. Only sets in which outcome and predictors vary inform it."""

    @property
    def groups(self) -> Any:
        return self.model.groups

    @cached_property
    def counts(self) -> Array:
        _, firsts, sets = np.unique(self.groups, return_index=True, return_inverse=True)
        outcome, columns = self.model.endog, self.model.exog
        differences = (
            outcome != outcome[firsts][sets],
            (columns != columns[firsts][sets]).any(axis=1),
        )
        is_informative = np.all([np.bincount(sets, each) > 0 for each in differences], axis=0)
        return np.asarray(is_informative[sets], dtype=float)

    @property
    def df(self) -> Array | float:
        return math.inf


class _Cox(_Unrecorded):
    has_events = True

    @property
    def groups(self) -> Any:
        # Before statsmodels 0.15 only the model has them, and a later fit replaces them.
        return getattr(self.fit, "groups", self.model.groups)

    @property
    def covariance_type(self) -> str:
        return "" if self.groups is None else "cluster"

    @property
    def cases(self) -> float:
        return float(np.sum(self.model.status == 1))

    @property
    def residual_variance(self) -> float | None:
        return LATENT_VARIANCES["cloglog"]

    def caveats(self) -> Iterator[str]:
        if others := [f"{code:g}" for code in np.unique(self.model.status) if code not in (0, 1)]:
            yield (
                f"But statsmodels takes only a status of 1 as an event, and {joined(others)} as "
                "censored. If that is not meant, code an event as 1 and censoring as 0."
            )


class _Mixed(Reading):
    """A linear mixed model, whose variances follow its coefficients."""

    has_random_effects = True

    @property
    def size(self) -> int:
        return int(self.model.k_fe)

    @property
    def clusters(self) -> int | None:
        if self.model.n_groups == 1 and self.model.k_vc:  # The components are crossed.
            return int(min(matrices[0].shape[1] for matrices in self.model.exog_vc.mats))
        return int(self.model.n_groups)

    @property
    def df(self) -> Array | float:
        """Those of the clusters if the random effects can mimic a coefficient, else the residual ones."""
        model, is_between, spent = self.model, np.ones(self.size, dtype=bool), 0
        is_constant = is_between.copy()
        for k, columns in enumerate(model.exog_li):
            effects = np.hstack(
                [
                    model.exog_re_li[k] if model.k_re else np.empty((len(columns), 0)),
                    *(_dense(matrices[k]) for matrices in model.exog_vc.mats),
                ]
            )
            fitted, _, rank, _ = np.linalg.lstsq(effects, columns)
            misses = np.abs(columns - effects @ fitted).max(axis=0)
            is_between &= misses <= 1e-8 * np.abs(columns).max(axis=0)
            is_constant &= np.ptp(columns, axis=0) == 0
            spent += int(rank)
        between = (self.clusters or 0) - max(is_constant.sum(), 1)
        within = self.cases - spent - (~is_between).sum()
        return np.where(is_between, between, max(within, between))

    @property
    def residual_variance(self) -> float | None:
        return float(self.fit.scale)

    def caveats(self) -> Iterator[str]:
        yield from self._if_binary()


def _dense(matrix: Any) -> Array:
    return np.asarray(matrix.toarray() if hasattr(matrix, "toarray") else matrix)


class _Autoregression(_Linear):
    """A regression on lags, which cost the first rows."""

    @property
    def cases(self) -> float:
        return float(self.fit.nobs)

    @property
    def equations(self) -> list[Array]:
        return []


class _Arima(_Autoregression):
    """A state-space fit, whose variances follow its coefficients, and whose series may have gaps."""

    @property
    def size(self) -> int:
        return len(self.values) - sum(x == "sigma2" or x.startswith("var.") for x in self.names)

    @property
    def cases(self) -> float:
        return float(np.isfinite(self.model.endog).sum())

    @property
    def has_constraints(self) -> bool:
        return bool(self.fit.fixed_params)


KINDS: dict[str, type[Reading]] = {
    "OLS": _LeastSquares,
    "GLS": _LeastSquares,
    "WLS": _Weighted,
    "GLSAR": _Autocorrelated,
    "IV2SLS": _Linear,
    "RLM": _Resistant,
    "QuantReg": _Quantile,
    "GLM": glm.GeneralizedLinear,
    "GLMGam": glm.Additive,
    "GEE": glm.EstimatingEquations,
    "OrdinalGEE": glm.OrdinalEquations,
    "NominalGEE": glm.NominalEquations,
    "Logit": _Logit,
    "Probit": _Probit,
    "MNLogit": _Multinomial,
    "OrderedModel": _Ordered,
    "Poisson": _Counts,
    "NegativeBinomial": _Counts,
    "NegativeBinomialP": _Counts,
    "GeneralizedPoisson": _Counts,
    "TruncatedLFPoisson": _Counts,
    "TruncatedLFNegativeBinomialP": _Counts,
    "TruncatedLFGeneralizedPoisson": _Counts,
    "ZeroInflatedPoisson": _ZeroInflated,
    "ZeroInflatedNegativeBinomialP": _ZeroInflated,
    "ZeroInflatedGeneralizedPoisson": _ZeroInflated,
    "HurdleCountModel": _Hurdle,
    "BetaModel": _Beta,
    "ConditionalLogit": _Conditional,
    "ConditionalPoisson": _Conditional,
    "PHReg": _Cox,
    "MixedLM": _Mixed,
    "AutoReg": _Autoregression,
    "ARDL": _Autoregression,
    "UECM": _Autoregression,
    "ARIMA": _Arima,
    "SARIMAX": _Arima,
}
"""How to read a fit, by the name of its model's class. A subclass is another kind."""
