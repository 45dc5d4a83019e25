"""The `Reading` of statsmodels' generalised linear models and estimating equations."""

import math
import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bih_pymc.data.words import yes_among
from bih_pymc.errors import DataError
from bih_pymc.hypotheses import Array
from bih_pymc.models.estimates.reading import (
    LATENT_VARIANCES,
    Reading,
    binary_caveats,
    convergence_error,
    independent_rows,
    maximum_likelihood,
    reference_caveat,
)
from bih_pymc.probability.cones.estimates import PointEstimate

_FIXED_SCALE = {"Binomial", "Poisson", "NegativeBinomial"}
"""The families whose variance follows from their mean."""


def _family_and_link(model: Any) -> tuple[str, str]:
    return type(model.family).__name__, type(model.family.link).__name__.lower()


def _with_link(reading: Reading) -> Reading:
    """Add what the family and the link say: the latent variance, and what a positive sign means."""
    model, caveats = reading.fit.model, list[str]()
    (family, link), names = _family_and_link(model), model.endog_names
    if not isinstance(names, str):
        reading = replace(reading, outcome=" against ".join(names))
        # A formula codes an outcome of labels as `name[modelled]` and `name[other]`.
        name, *other_names = {each.partition("[")[0] for each in names}
        labels = [each.partition("[")[2].removesuffix("]") for each in names]
        if not other_names and yes_among(labels) != labels[0]:
            modelled, other = labels
            caveats.append(
                f"But statsmodels models the chance that {name} is {modelled!r}, so a positive "
                f"coefficient means less {other!r}. To model {other!r}, code it as 1 and "
                f"{modelled!r} as 0."
            )
    if family == "Gaussian":
        caveats += binary_caveats(reading)
    if model.family.link.deriv(np.array([0.5]))[0] < 0:
        caveats.append(
            f"But the {link} link falls as the mean rises, so a positive coefficient "
            f"means a lower mean of {reading.outcome}."
        )
    variance = LATENT_VARIANCES.get(link) if family in _FIXED_SCALE else None
    traits = family, f"{link} link"
    return replace(reading, residual_variance=variance, traits=traits, caveats=tuple(caveats))


def generalized_linear(fit: Any) -> Reading:
    """Read a GLM, whose scale is known for binary outcomes and counts, and is otherwise estimated."""
    model, (family, _) = fit.model, _family_and_link(fit.model)
    is_scaled = family in _FIXED_SCALE and fit.scale != 1
    is_plain, weights = fit.cov_type == "nonrobust", model.var_weights
    # Sampling weights may be whole numbers as trials are. They go with a 0/1 outcome and a
    # covariance that their scale does not change.
    are_trials = family == "Binomial" and not (weights % 1).any()
    are_trials = are_trials and ((is_plain and not is_scaled) or (model.endog % 1).any())
    counts = (weights if are_trials else weights > 0) * model.freq_weights * model.n_trials
    reading = _with_link(independent_rows(fit, counts))
    if is_scaled and is_plain:
        reading = replace(reading, covariance_type="scaled")
    residual_df = float(fit.df_resid - model.freq_weights[counts == 0].sum())
    if (is_scaled or family not in _FIXED_SCALE) and fit.scale != model.scaletype:
        correction = fit.df_resid / max(residual_df, 1) if is_plain else 1.0
        reading = replace(
            reading, df=np.minimum(reading.df, residual_df), cov_correction=correction
        )
    if reading.residual_variance and family == "Binomial" and not are_trials:
        # Kish (1965).
        design_effect = np.mean(weights[counts > 0] ** 2) / np.mean(weights[counts > 0]) ** 2
        reading = replace(reading, residual_variance=reading.residual_variance * design_effect)
    maximum = partial(_maximum, reading, residual_df)
    return replace(
        reading, maximum=maximum, has_own_likelihood=family in {*_FIXED_SCALE, "Gaussian"}
    )


def _maximum(reading: Reading, residual_df: float) -> PointEstimate | None:
    """Return a GLM with its likelihood or, where the family has none to hand, its quasi-likelihood."""
    model, is_used = reading.fit.model, reading.counts > 0
    family, link = _family_and_link(model)
    if family == "Binomial" and (np.abs(model.endog - 0.5) > 0.5).any():
        raise DataError(
            f"The outcome {reading.outcome} of this Binomial fit has values outside 0 to 1. Code a "
            "success as 1 and a failure as 0, and fit it again."
        )
    weights, repeats = model.var_weights[is_used], model.freq_weights[is_used]
    offset = _offset(model)[is_used]
    outcome, columns = model.endog[is_used], reading.equations[0][is_used]

    def deviance(coefficients: Array) -> float:
        means = model.family.fitted(columns @ coefficients + offset)
        return float(model.family.deviance(outcome, means, weights, repeats))

    def normal(coefficients: Array) -> float:
        # The variance is at its best value for these coefficients, as in `OLS.loglike`.
        variance = deviance(coefficients) / repeats.sum()
        return float(repeats @ (np.log(weights / (math.tau * variance)) - 1) / 2)

    cov = np.asarray(reading.fit.normalized_cov_params)
    if family in _FIXED_SCALE:
        return reading.maximum_of(partial(model.loglike, scale=1.0), cov)
    scale = deviance(reading.values) / max(residual_df, 1)
    if family == "Gaussian":
        return reading.maximum_of(normal, cov * scale, is_elliptical=link == "identity")
    return reading.maximum_of(lambda x: -deviance(x) / (2 * scale), cov * scale)


def _offset(model: Any) -> Array:
    """Return the known part of the linear predictor. A model keeps its exposure as a logarithm."""
    parts = (getattr(model, name, None) for name in ("offset", "exposure"))
    return sum((part for part in parts if part is not None), np.zeros(len(model.endog)))


def _fitted_quietly(model: Any) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of separation, which is reported in our own words.
        try:
            return model.fit(disp=0)
        except (np.linalg.LinAlgError, ValueError):
            raise convergence_error() from None


def _plain_maximum(
    model: Any, columns: Array, offset: Array | float = 0.0, weights: Array | None = None
) -> PointEstimate | None:
    """Fit a model's outcome and family as a plain GLM, whose likelihood shows infinite estimates."""
    from statsmodels.genmod.generalized_linear_model import GLM

    plain = GLM(model.endog, columns, model.family, _offset(model) + offset, var_weights=weights)
    return generalized_linear(_fitted_quietly(plain)).maximum()


def additive(fit: Any) -> Reading:
    """Read a GLM with penalised splines. Its unpenalised terms come first, and are checked alone."""
    reading, columns, count = generalized_linear(fit), fit.model.exog, fit.model.k_exog_linear

    def maximum() -> PointEstimate | None:
        splines = columns[:, count:] @ reading.values[count:]
        return _plain_maximum(fit.model, columns[:, :count], splines) if count else None

    return replace(reading, maximum=maximum, has_own_likelihood=False)


def _clusters_of_rows(fit: Any, share: float) -> Reading:
    """Read the sample of a GEE, in which a row with any weight is a `share` of an observation."""
    model = fit.model
    weights = np.ones(len(model.endog)) if model.weights is None else np.asarray(model.weights)
    reading = independent_rows(fit, share * (weights > 0)).clustered(model.groups)
    return replace(reading, has_constraints=model.constraint is not None)


def estimating_equations(fit: Any, share: float = 1.0) -> Reading:
    """Read a GEE, whose estimates are infinite where those of independent rows are."""
    reading = _with_link(_clusters_of_rows(fit, share))
    maximum = partial(_plain_maximum, fit.model, fit.model.exog, weights=reading.counts)
    return replace(reading, maximum=maximum)


def ordinal_equations(fit: Any) -> Reading:
    """Read a GEE that has a row for each threshold of each observation."""
    return estimating_equations(fit, len(fit.model.endog_orig) / len(fit.model.endog))


def nominal_equations(fit: Any) -> Reading:
    """Read a GEE that has a row for each category but the last of each observation."""
    model, categories = fit.model, fit.model.endog_values

    def maximum() -> PointEstimate | None:
        from statsmodels.discrete.discrete_model import MNLogit

        # MNLogit takes the first category as the reference, so the last moves there.
        codes = (np.searchsorted(categories, np.ravel(model.endog_orig)) + 1) % len(categories)
        plain = independent_rows(_fitted_quietly(MNLogit(codes, np.asarray(model.exog_orig))))
        if not plain.has_converged():
            raise convergence_error()
        return maximum_likelihood(plain).maximum()

    reading = _clusters_of_rows(fit, len(model.endog_orig) / len(model.endog))
    caveat = reference_caveat(f"{categories[-1]:g}", reading.outcome)
    return replace(reading, equations=[], caveats=(caveat,), maximum=maximum)
