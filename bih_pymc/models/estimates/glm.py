"""How to read the generalised linear models and estimating equations of statsmodels."""

import math
import warnings
from collections.abc import Iterator
from functools import cached_property
from typing import Any, override

import numpy as np

from bih_pymc.data.words import yes_among
from bih_pymc.errors import DataError
from bih_pymc.hypotheses import Array
from bih_pymc.models.estimates.reading import (
    LATENT_VARIANCES,
    MaximumLikelihood,
    Reading,
    unconverged,
)
from bih_pymc.probability.cones.estimates import PointEstimate

_FIXED_SCALE = {"Binomial", "Poisson", "NegativeBinomial"}


def against_reference(reference: object, outcome: str) -> str:
    """Say with which category a multinomial fit compares the others."""
    return (
        f"statsmodels compares each category of {outcome} with {str(reference)!r}, so a positive "
        "coefficient means higher odds of its category against that one."
    )


class _Linked(Reading):
    """A fit with a family and a link."""

    @property
    def _family(self) -> str:
        return type(self.model.family).__name__

    @property
    def _link(self) -> str:
        return type(self.model.family.link).__name__.lower()

    @property
    def residual_variance(self) -> float | None:
        return LATENT_VARIANCES.get(self._link) if self._family in _FIXED_SCALE else None

    @cached_property
    def _labels(self) -> list[str]:
        """The two labels of an outcome that a formula has coded, with the modelled one first."""
        names = self.model.endog_names
        if isinstance(names, str) or len({name.partition("[")[0] for name in names}) > 1:
            return []
        return [name.partition("[")[2].removesuffix("]") for name in names]

    @property
    def outcome(self) -> str:
        names = self.model.endog_names
        return names if isinstance(names, str) else " against ".join(names)

    def traits(self) -> Iterator[str]:
        yield from (self._family, f"{self._link} link")

    def caveats(self) -> Iterator[str]:
        if self._labels and yes_among(self._labels) != self._labels[0]:
            (modelled, other), name = self._labels, self.model.endog_names[0].partition("[")[0]
            yield (
                f"But statsmodels models the chance that {name} is {modelled!r}, so a positive "
                f"coefficient means less {other!r}. To model {other!r}, code it as 1 and "
                f"{modelled!r} as 0."
            )
        if self._family == "Gaussian":
            yield from self._if_binary()
        if self.model.family.link.deriv(np.array([0.5]))[0] < 0:
            yield (
                f"But the {self._link} link falls as the mean rises, so a positive coefficient "
                f"means a lower mean of {self.outcome}."
            )


class GeneralizedLinear(_Linked):
    """A GLM, whose scale is known for binary outcomes and counts, and is otherwise estimated."""

    @property
    def _is_scale_estimated(self) -> bool:
        if self._family in _FIXED_SCALE and self.fit.scale == 1:
            return False
        return bool(self.fit.scale != self.model.scaletype)

    @property
    @override
    def covariance_type(self) -> str:
        is_scaled = self._family in _FIXED_SCALE and self.fit.scale != 1
        return super().covariance_type or ("scaled" if is_scaled else "")

    @cached_property
    def _are_weights_trials(self) -> bool:
        """Whether `var_weights` count trials.

        Sampling weights may be whole numbers too. Those go with a 0/1 outcome and a covariance that
        their scale does not change.
        """
        if self._family != "Binomial" or (self.model.var_weights % 1).any():
            return False
        return not self.covariance_type or bool((self.model.endog % 1).any())

    @cached_property
    @override
    def counts(self) -> Array:
        weights = self.model.var_weights
        trials = weights if self._are_weights_trials else weights > 0
        return np.asarray(trials * self.model.freq_weights * self.model.n_trials, dtype=float)

    @property
    @override
    def df(self) -> Array | float:
        return min(float(super().df), self.residual_df if self._is_scale_estimated else math.inf)

    @property
    @override
    def residual_df(self) -> float:
        return float(self.fit.df_resid - self.model.freq_weights[self.counts == 0].sum())

    @cached_property
    def cov(self) -> Array:
        """The covariance, with a scale for which rows without weight do not count."""
        if self._is_scale_estimated and self.fit.cov_type == "nonrobust":
            return np.asarray(super().cov * self.fit.df_resid / max(self.residual_df, 1))
        return super().cov

    @property
    def residual_variance(self) -> float | None:
        """The latent variance, times the design effect (Kish, 1965) of any sampling weights."""
        variance, weights = super().residual_variance, self.model.var_weights[self.counts > 0]
        if variance and self._family == "Binomial" and not self._are_weights_trials:
            return variance * float(np.mean(weights**2) / np.mean(weights) ** 2)
        return variance

    @property
    @override
    def has_likelihood(self) -> bool:
        return not self.covariance_type and self._family in {*_FIXED_SCALE, "Gaussian"}

    @property
    def maximum(self) -> PointEstimate | None:
        """The fit, with its likelihood or, where the family has none to hand, its quasi-likelihood."""
        model, is_used = self.model, self.counts > 0
        if self._family == "Binomial" and (np.abs(model.endog - 0.5) > 0.5).any():
            raise DataError(
                f"The outcome {self.outcome} of this Binomial fit has values outside 0 to 1. Code a "
                "success as 1 and a failure as 0, and fit it again."
            )
        weights, repeats = model.var_weights[is_used], model.freq_weights[is_used]
        offset = _offset(model)[is_used]
        outcome, columns = model.endog[is_used], self.equations[0][is_used]

        def deviance(coefficients: Array) -> float:
            means = model.family.fitted(columns @ coefficients + offset)
            return float(model.family.deviance(outcome, means, weights, repeats))

        def normal(coefficients: Array) -> float:
            # The variance is at its best value for these coefficients, as in `OLS.loglike`.
            variance = deviance(coefficients) / repeats.sum()
            return float(repeats @ (np.log(weights / (math.tau * variance)) - 1) / 2)

        cov = np.asarray(self.fit.normalized_cov_params)
        if self._family in _FIXED_SCALE:
            return self._maximum(lambda x: model.loglike(x, scale=1.0), cov)
        scale = deviance(self.values) / max(self.residual_df, 1)
        if self._family == "Gaussian":
            return self._maximum(normal, cov * scale, is_elliptical=self._link == "identity")
        return self._maximum(lambda x: -deviance(x) / (2 * scale), cov * scale)


def _offset(model: Any) -> Array:
    """Return the known part of the linear predictor. A model keeps its exposure as a logarithm."""
    parts = (getattr(model, name, None) for name in ("offset", "exposure"))
    return sum((part for part in parts if part is not None), np.zeros(len(model.endog)))


def _refitted(model: Any) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of separation, which is reported in our own words.
        try:
            return model.fit(disp=0)
        except (np.linalg.LinAlgError, ValueError):
            raise unconverged() from None


class Additive(GeneralizedLinear):
    """A GLM with penalised splines, whose estimates maximise no plain likelihood."""

    @property
    @override
    def has_likelihood(self) -> bool:
        return False

    @property
    def maximum(self) -> PointEstimate | None:
        """That of the unpenalised terms, which come first, with the splines as an offset."""
        from statsmodels.genmod.generalized_linear_model import GLM

        model, count = self.model, self.model.k_exog_linear
        if not count:
            return None
        offset = _offset(model) + model.exog[:, count:] @ self.values[count:]
        plain = GLM(model.endog, model.exog[:, :count], model.family, offset)
        return GeneralizedLinear(_refitted(plain)).maximum


class EstimatingEquations(_Linked):
    """A GEE, whose estimates are infinite where those of independent rows are."""

    @property
    @override
    def counts(self) -> Array:
        weights = self.model.weights
        return super().counts if weights is None else (np.asarray(weights) > 0).astype(float)

    @property
    @override
    def groups(self) -> Any:
        return self.model.groups

    @property
    @override
    def has_constraints(self) -> bool:
        return self.model.constraint is not None

    @property
    @override
    def maximum(self) -> PointEstimate | None:
        from statsmodels.genmod.generalized_linear_model import GLM

        model = self.model
        plain = GLM(model.endog, model.exog, model.family, _offset(model), var_weights=self.counts)
        return GeneralizedLinear(_refitted(plain)).maximum


class OrdinalEquations(EstimatingEquations):
    """A GEE that has a row for each threshold of each observation."""

    @property
    @override
    def counts(self) -> Array:
        return super().counts * len(self.model.endog_orig) / len(self.model.endog)


class NominalEquations(OrdinalEquations):
    """A GEE that has a row for each category but the last of each observation."""

    @property
    @override
    def equations(self) -> list[Array]:
        return []

    @override
    def traits(self) -> Iterator[str]:
        yield from ()

    @override
    def caveats(self) -> Iterator[str]:
        yield against_reference(f"{self.model.endog_values[-1]:g}", self.outcome)

    @property
    @override
    def maximum(self) -> PointEstimate | None:
        from statsmodels.discrete.discrete_model import MNLogit

        categories = self.model.endog_values
        # MNLogit takes the first category as the reference, so the last moves there.
        codes = (np.searchsorted(categories, np.ravel(self.model.endog_orig)) + 1) % len(categories)
        plain = MaximumLikelihood(_refitted(MNLogit(codes, np.asarray(self.model.exog_orig))))
        if not plain.has_converged:
            raise unconverged()
        return plain.maximum
