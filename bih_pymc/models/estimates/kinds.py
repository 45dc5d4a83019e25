"""The kinds of statsmodels fit that are understood. `KINDS`, at the end, is the whole list.

Each function turns a fit into a `Reading`, and says only how its kind differs from `independent_rows`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bih_pymc.errors import joined
from bih_pymc.graphs.internals import multinomial_reference
from bih_pymc.hypotheses import Array
from bih_pymc.models.estimates import glm
from bih_pymc.models.estimates.reading import (
    LATENT_VARIANCES,
    Reading,
    binary_caveats,
    independent_rows,
    inverse_information,
    maximum_likelihood,
    reference_caveat,
)
from bih_pymc.probability.cones.estimates import PointEstimate

_CONVERGED_STEP = 0.003
"""In standard errors. A shorter step changes the log density at z = 3 by less than 0.01."""
_BFGS_TOLERANCE = 1e-5
"""The mean score at which statsmodels' BFGS stops by default."""
_BFGS_STEP = 0.1
"""In standard errors, how far a fit that BFGS has accepted may lie from the maximum. The tolerance is
for each row, so a large sample can meet it well before `_CONVERGED_STEP`."""


def _with_estimated_scale(reading: Reading) -> Reading:
    """Limit the degrees of freedom to the residual ones, unless the user has fixed the scale."""
    if reading.covariance_type == "fixed scale":
        return reading
    return replace(reading, df=np.minimum(reading.df, reading.cases - reading.size))


def _linear(fit: Any) -> Reading:
    """Read a linear model whose estimates maximise no likelihood."""
    return _with_estimated_scale(independent_rows(fit))


def _least_squares(fit: Any, counts: Array | None = None) -> Reading:
    reading = _with_estimated_scale(independent_rows(fit, counts))

    def maximum() -> PointEstimate | None:
        if not reading.counts.all():
            return None  # The log likelihood holds the logs of the weights.
        cov = np.asarray(fit.normalized_cov_params) * fit.scale
        return reading.maximum_of(fit.model.loglike, cov, is_elliptical=True)

    return replace(reading, caveats=binary_caveats(reading), maximum=maximum)


def _weighted(fit: Any) -> Reading:
    """Read weighted least squares. A row without weight is no observation, though statsmodels counts it."""
    rows = len(fit.model.endog)
    reading = _least_squares(fit, np.ones(rows) * (fit.model.weights > 0))
    ratio = (rows - reading.size) / max(reading.cases - reading.size, 1)
    corrections = {"": ratio, "HC1": ratio * reading.cases / rows}
    return replace(reading, cov_correction=corrections.get(reading.covariance_type, 1.0))


def _autocorrelated(fit: Any) -> Reading:
    """Read least squares with autoregressive errors, which cost the first rows."""
    return _with_estimated_scale(replace(independent_rows(fit), cases=float(fit.nobs)))


def _autoregression(fit: Any) -> Reading:
    """Read a regression on lags, which are not among the model's columns."""
    return replace(_autocorrelated(fit), equations=[])


def _state_space(fit: Any) -> Reading:
    """Read an ARIMA model, whose variances follow its coefficients, and whose series may have gaps."""
    reading = independent_rows(fit, np.isfinite(fit.model.endog).ravel())
    orders = fit.model.model_orders
    variances = orders["exog_variance"] + orders["measurement_variance"] + orders["variance"]
    reading = _with_estimated_scale(replace(reading, nuisance_count=variances))
    return replace(reading, equations=[], has_constraints=bool(fit.fixed_params))


def _reweighted(fit: Any, steps: Sequence[Array], trait: str) -> Reading:
    """Read iteratively reweighted least squares, which records its `steps` but not its success."""
    reading = _linear(fit)

    def has_converged() -> bool:
        longest = _CONVERGED_STEP * np.diagonal(reading.cov) ** 0.5
        return len(steps) > 1 and not (np.abs(steps[-1] - steps[-2]) > longest).any()

    return replace(reading, has_converged=has_converged, traits=(trait,))


def _m_estimate(fit: Any) -> Reading:
    """Read a robust regression. A row that it gives no weight is still an observation."""
    return _reweighted(fit, fit.fit_history["params"], type(fit.model.M).__name__)


def _quantile(fit: Any) -> Reading:
    return _reweighted(fit, fit.history["params"], f"quantile {fit.q:g}")


def _by_likelihood(fit: Any, link: str = "", nuisance_count: int = 0) -> Reading:
    """Read a fit by maximum likelihood, with the latent variance of its link, if it has one."""
    reading = maximum_likelihood(replace(independent_rows(fit), nuisance_count=nuisance_count))
    return replace(reading, residual_variance=LATENT_VARIANCES.get(link))


def _multinomial(fit: Any) -> Reading:
    """Read a logit for each category but the first, whose coefficients are named `term[category]`."""
    reading, model = _by_likelihood(fit, "logit"), fit.model
    names = [f"{name}[{category}]" for category, name in model.data.cov_names]
    caveats = (reference_caveat(multinomial_reference(model), reading.outcome),)
    equations = reading.equations * (model.J - 1)
    return replace(reading, names=names, equations=equations, caveats=caveats)


def _ordered(fit: Any) -> Reading:
    """Read a cumulative model, whose thresholds follow its coefficients."""
    model, labels = fit.model, list(fit.model.labels)
    reading = _by_likelihood(fit, nuisance_count=int(model.k_levels) - 1)
    if math.isfinite(variance := float(model.distr.var())):
        reading = replace(reading, residual_variance=variance)
    # An alphabetical order is what pandas makes if none is given.
    if all(isinstance(label, str) for label in labels) and labels == sorted(labels):
        caveat = (
            f"The categories of {reading.outcome} are in alphabetical order, so a positive "
            f"coefficient means a move from {labels[0]!r} towards {labels[-1]!r}."
        )
        reading = replace(reading, caveats=(caveat,))
    return replace(reading, traits=(model.distr.name,))


def _counts(fit: Any) -> Reading:
    """Read a model of counts, whose dispersion `alpha`, if it has one, follows its coefficients."""
    return _by_likelihood(fit, "log", min(fit.model.k_extra, 1))


def _zero_inflated(fit: Any) -> Reading:
    """Read a model of the excess zeros, and then one of the counts."""
    reading = _by_likelihood(fit, "log", min(fit.model.model_main.k_extra, 1))
    inflation = np.reshape(fit.model.exog_infl, (len(reading.counts), -1))
    return replace(reading, equations=[inflation, *reading.equations])


def _hurdle(fit: Any) -> Reading:
    """Read a model of any count against none, and then one of the positive counts."""
    reading = _by_likelihood(fit, "log", min(fit.model.model2.k_extra, 1))
    # A dispersion of the first model would lie among the coefficients, and has no column.
    return replace(reading, equations=[] if fit.model.model1.k_extra else reading.equations * 2)


def _beta(fit: Any) -> Reading:
    """Read a model of the mean of a share, and then one of its precision."""
    reading, precision = _by_likelihood(fit), np.asarray(fit.model.exog_precision, dtype=float)
    return replace(reading, equations=[*reading.equations, precision])


def _converged_by_score(reading: Reading) -> Reading:
    """Add the likelihood of a fit that drops its optimiser's record, and judge it by a Newton step."""

    def has_converged() -> bool:
        score = reading.fit.model.score(reading.values)
        squared_step = abs(score @ inverse_information(reading) @ score)
        is_flat = np.abs(score).max() <= _BFGS_TOLERANCE * len(reading.counts)
        return bool(squared_step < (_BFGS_STEP if is_flat else _CONVERGED_STEP) ** 2)

    return replace(maximum_likelihood(reading), has_converged=has_converged)


def _conditional(fit: Any) -> Reading:
    """Read a likelihood within matched sets. Only sets in which outcome and predictors vary inform it."""
    outcome, columns = fit.model.endog, fit.model.exog
    _, firsts, sets = np.unique(fit.model.groups, return_index=True, return_inverse=True)
    outcome_varies = np.bincount(sets, outcome != outcome[firsts][sets]) > 0
    predictors_vary = np.bincount(sets, (columns != columns[firsts][sets]).any(axis=1)) > 0
    reading = independent_rows(fit, (outcome_varies & predictors_vary)[sets]).clustered(sets)
    return replace(_converged_by_score(reading), df=math.inf)


def _cox(fit: Any) -> Reading:
    # Before statsmodels 0.15 only the model has the groups, and a later fit replaces them.
    groups, status = getattr(fit, "groups", fit.model.groups), fit.model.status
    reading = replace(
        independent_rows(fit).clustered(groups),
        covariance_type="" if groups is None else "cluster",
        cases=float(np.sum(status == 1)),
        has_events=True,
        residual_variance=LATENT_VARIANCES["cloglog"],
    )
    if others := [f"{code:g}" for code in np.unique(status) if code not in (0, 1)]:
        caveat = (
            f"But statsmodels takes only a status of 1 as an event, and {joined(others)} as "
            "censored. If that is not meant, code an event as 1 and censoring as 0."
        )
        reading = replace(reading, caveats=(caveat,))
    return _converged_by_score(reading)


def _mixed(fit: Any) -> Reading:
    """Read a linear mixed model, whose variances follow its coefficients."""
    reading, model, clusters = independent_rows(fit), fit.model, int(fit.model.n_groups)
    if clusters == 1 and model.k_vc:  # The components are crossed.
        clusters = int(min(matrices[0].shape[1] for matrices in model.exog_vc.mats))
    return replace(
        reading,
        nuisance_count=len(reading.values) - int(model.k_fe),
        clusters=clusters,
        df=_between_within_df(model, clusters),
        residual_variance=float(fit.scale),
        has_random_effects=True,
        caveats=binary_caveats(reading),
    )


def _between_within_df(model: Any, clusters: int) -> Array:
    """Return the clusters' df for a coefficient that the random effects can mimic, else the residual df."""
    is_between, is_constant = np.ones((2, model.k_fe), dtype=bool)
    within = len(model.endog)
    for k, columns in enumerate(model.exog_li):
        slopes = model.exog_re_li[k] if model.k_re else np.empty((len(columns), 0))
        effects = np.hstack([slopes, *(_dense(matrices[k]) for matrices in model.exog_vc.mats)])
        fitted, _, rank, _ = np.linalg.lstsq(effects, columns)
        residuals = np.abs(columns - effects @ fitted).max(axis=0)
        is_between &= residuals <= 1e-8 * np.abs(columns).max(axis=0)
        is_constant &= np.ptp(columns, axis=0) == 0
        within -= int(rank)
    between = clusters - max(is_constant.sum(), 1)
    return np.where(is_between, between, max(within - (~is_between).sum(), between))


def _dense(matrix: Any) -> Array:
    return np.asarray(matrix.toarray() if hasattr(matrix, "toarray") else matrix)


KINDS: dict[str, Callable[[Any], Reading]] = {
    "OLS": _least_squares,
    "GLS": _least_squares,
    "WLS": _weighted,
    "GLSAR": _autocorrelated,
    "IV2SLS": _linear,
    "RLM": _m_estimate,
    "QuantReg": _quantile,
    "GLM": glm.generalized_linear,
    "GLMGam": glm.additive,
    "GEE": glm.estimating_equations,
    "OrdinalGEE": glm.ordinal_equations,
    "NominalGEE": glm.nominal_equations,
    "Logit": partial(_by_likelihood, link="logit"),
    "Probit": partial(_by_likelihood, link="probit"),
    "MNLogit": _multinomial,
    "OrderedModel": _ordered,
    "Poisson": _counts,
    "NegativeBinomial": _counts,
    "NegativeBinomialP": _counts,
    "GeneralizedPoisson": _counts,
    "TruncatedLFPoisson": _counts,
    "TruncatedLFNegativeBinomialP": _counts,
    "TruncatedLFGeneralizedPoisson": _counts,
    "ZeroInflatedPoisson": _zero_inflated,
    "ZeroInflatedNegativeBinomialP": _zero_inflated,
    "ZeroInflatedGeneralizedPoisson": _zero_inflated,
    "HurdleCountModel": _hurdle,
    "BetaModel": _beta,
    "ConditionalLogit": _conditional,
    "ConditionalPoisson": _conditional,
    "PHReg": _cox,
    "MixedLM": _mixed,
    "AutoReg": _autoregression,
    "ARDL": _autoregression,
    "UECM": _autoregression,
    "ARIMA": _state_space,
    "SARIMAX": _state_space,
}
"""How to read a fit, by the name of its model's class. A subclass is another kind."""
