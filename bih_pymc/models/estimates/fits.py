"""A model that statsmodels has fitted, as estimates with their covariance and their sample size.

The package is not imported: a fit is known by the names of its classes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from bih_pymc.errors import DataError, ModelError, listed
from bih_pymc.hypotheses import Array
from bih_pymc.hypotheses.names import canonical
from bih_pymc.models.base import Naming
from bih_pymc.models.estimates.family import Estimates
from bih_pymc.models.estimates.summary import EstimateSummary
from bih_pymc.priors.approximate import ApproximateFractional
from bih_pymc.priors.prior import Prior
from bih_pymc.probability.cones.estimates import Likelihood, PointEstimate, require_normal_shape

_EXACT = "A builder with family= needs no normal approximation."
_FIXED_SCALE = {"Binomial", "Poisson", "NegativeBinomial"}
_LIKELIHOODS = {"OLS", "WLS", "GLS", "DiscreteModel", "OrderedModel", "PHReg"}


def _kinds(thing: object) -> set[str]:
    kinds = type(thing).__mro__
    return {kind.__name__ for kind in kinds if kind.__module__.startswith("statsmodels.")}


def is_from_statsmodels(thing: object) -> bool:
    """Return whether something is a model or a fit of statsmodels."""
    return bool(_kinds(thing))


@dataclass(frozen=True, repr=False)
class Fit(Estimates):
    """The coefficients of a fit, without its variances, dispersions and thresholds."""

    kind: str
    maximum: PointEstimate | None
    """The estimates with their likelihood and the covariance that follows from it, if there is one."""
    is_robust: bool

    @property
    def description(self) -> str:
        """What is compared."""
        return f"{self.kind}, with the coefficients {listed(self.data.names)}"

    def variant(self, prior: Prior | None, named: Naming, may_switch: bool) -> Self:
        """Check the named coefficients. Keep only those if the whole covariance is singular."""
        mentioned = named(self.parameters)
        names = {k: name for k, name in enumerate(self.data.names) if name in mentioned}
        if self.maximum and self.maximum.likelihood and not self.maximum.likelihood.is_elliptical:
            require_normal_shape(self.maximum, names, _EXACT)
        try:
            self.data.approximation()
        except DataError:
            return (
                replace(self, data=self.data.taking(list(names)), maximum=None) if names else self
            )
        return self

    def point_estimate(self, positions: Sequence[int]) -> PointEstimate:
        """Return the estimates, with their likelihood unless a robust covariance distrusts that."""
        likelihood = self.maximum.likelihood if self.maximum and not self.is_robust else None
        return super().point_estimate(positions)._replace(likelihood=likelihood)


def read_fit(fit: Any) -> Fit:
    """Take the coefficients, the covariance that the fit reports, and its number of independent cases."""
    if not hasattr(fit, "params"):
        raise ModelError("This statsmodels model has not been fitted. Pass what its fit() returns.")
    model, is_multinomial = fit.model, "MNLogit" in _kinds(fit.model)
    _require_converged(fit)
    values = np.asarray(fit.params, dtype=float)
    if values.ndim > 1 and not is_multinomial:
        raise ModelError("For several outcomes, use regression('c(y1, y2) ~ x', data).")
    values, names = values.ravel("F"), _names(fit)
    try:
        whole = np.atleast_2d(np.asarray(fit.cov_params(), dtype=float))
    except (AttributeError, ValueError):
        raise ModelError("This fit has no covariance, as a regularised one has not.") from None
    size = len(values) - _nuisance_count(fit)
    cov, cases = (whole + whole.T)[:size, :size] / 2, _cases(fit)
    _require_estimable(model, names[:size], values[:size], cov)
    covariance = getattr(fit, "cov_type", "nonrobust")
    covariance = "cluster" if "PHReg" in _kinds(model) and model.groups is not None else covariance
    is_robust = covariance not in ("nonrobust", "naive")
    notes = [cases.note] if cases.note else []
    summary = EstimateSummary(
        tuple(names[:size]),
        values[:size],
        cov,
        cov * cases.size,
        cases.size,
        cases.unit,
        tuple(notes),
    )
    family = f"{type(model.family).__name__} " if hasattr(model, "family") else ""
    outcome = model.endog_names if isinstance(model.endog_names, str) else listed(model.endog_names)
    kind = f"a {family}{type(model).__name__} fit of {outcome}"
    kind += f" (covariance: {covariance})" if is_robust else ""
    return Fit(
        ApproximateFractional(),
        summary,
        kind,
        _maximum(fit, None if is_robust else whole, size),
        is_robust,
    )


def _require_converged(fit: Any) -> None:
    record = getattr(fit, "mle_retvals", None)
    record = record if isinstance(record, dict) else {}
    if not record.get("converged", getattr(fit, "converged", True)):
        raise ModelError(
            "The fit has not converged, so its estimates and errors cannot be trusted. Fit it with a "
            f"larger maxiter or another method. If the data are separated, it cannot converge. {_EXACT}"
        )


def _names(fit: Any) -> list[str]:
    """Return the names that the summary prints. A multinomial model has `term[outcome]`."""
    model = fit.model
    names = list(getattr(fit.params, "index", model.data.param_names))
    if "MNLogit" in _kinds(model):
        outcomes = list(model._ynames_map.values())[1:]
        names = [f"{name}[{outcome}]" for outcome in outcomes for name in model.exog_names]
    return [canonical(str(name)).strip() for name in names]


def _nuisance_count(fit: Any) -> int:
    """Return the number of variances, dispersions or thresholds that follow the coefficients."""
    model, kinds = fit.model, _kinds(fit.model)
    if "MixedLM" in kinds:
        return len(fit.params) - int(model.k_fe)
    if "OrderedModel" in kinds:
        return int(model.k_levels) - 1
    return int(getattr(model, "k_extra", 0)) if "DiscreteModel" in kinds else 0


def _require_estimable(model: Any, names: list[str], values: Array, cov: Array) -> None:
    columns = np.asarray(model.exog, dtype=float) if model.exog is not None else np.ones((1, 1))
    lengths = np.linalg.norm(columns, axis=0).clip(1e-300)
    if np.linalg.matrix_rank(columns / lengths) < columns.shape[1]:
        raise DataError(
            "The terms of this fit are collinear, so statsmodels has picked one of many solutions. "
            "Leave out a term that the others determine, or a category without rows, and fit it again."
        )
    if (
        is_bad := ~(np.isfinite(values) & np.isfinite(cov).all(axis=0) & (np.diagonal(cov) > 0))
    ).any():
        raise DataError(f"The fit gives no standard error for {names[int(is_bad.argmax())]!r}.")


class _Cases(NamedTuple):
    """The number of independent cases, which sets the prior's width."""

    size: float
    unit: str = ""
    note: str = ""


def _cases(fit: Any) -> _Cases:
    model, kinds = fit.model, _kinds(fit.model)
    rows = _Cases(float(len(model.endog)))
    if "PHReg" in kinds:
        note = "A Cox model's information lies in its events, so n is their number."
        rows = _Cases(float(np.sum(model.status)), "events", note)
    elif "GLM" in kinds and "GEE" not in kinds:
        weights = model.freq_weights * model.n_trials
        if "Binomial" in _kinds(model.family) and (model.endog % 1).any():
            weights = weights * model.var_weights  # Shares, weighted by their trials.
        rows = _Cases(float(np.sum(weights * np.ones(len(model.endog)))))
    if (clusters := _clusters(fit)) is None or clusters >= rows.size:
        return rows
    note = (
        f"The rows are clustered, so n is the number of clusters, {clusters:,}. With all "
        f"{rows.size:,.10g} as n the prior would be wider, and would favour equalities more."
    )
    return _Cases(clusters, "clusters", note)


def _clusters(fit: Any) -> int | None:
    """Return the number of independent clusters: with crossed ones, the smaller number."""
    model, kinds = fit.model, _kinds(fit.model)
    if "MixedLM" in kinds and model.n_groups == 1 and model.k_vc:
        return min(matrices[0].shape[1] for matrices in model.exog_vc.mats)
    groups = getattr(model, "groups", None)
    if groups is None:
        groups = getattr(fit, "cov_kwds", {}).get("groups")
    if groups is None:
        return getattr(model, "_n_groups", None)  # A conditional model keeps no labels.
    columns = np.reshape(np.asarray(groups), (len(groups), -1)).T
    return min(len(set(column.tolist())) for column in columns)


def _maximum(fit: Any, cov: Array | None, size: int) -> PointEstimate | None:
    """Return the fit as the maximum of its likelihood, if it is one. `cov` is the inverse information."""
    model, kinds, best = fit.model, _kinds(fit.model), np.ravel(fit.params, "F")
    log_likelihood: Callable[[Array], float]
    if (
        "GLM" in kinds
        and "GEE" not in kinds
        and _kinds(model.family) & _FIXED_SCALE
        and fit.scale == 1
    ):
        log_likelihood = partial(model.loglike, scale=1.0)
    elif kinds & _LIKELIHOODS and "GLSAR" not in kinds:
        log_likelihood = model.loglike
    else:
        return None
    # Beyond their own steps, the nuisance parameters follow the coefficients by their covariance.
    is_linear, others = "RegressionModel" in kinds, len(best) - size
    try:
        if cov is None:
            cov = fit.normalized_cov_params if is_linear else np.linalg.inv(-model.hessian(best))
        root = np.linalg.cholesky(np.asarray(cov))
    except np.linalg.LinAlgError:  # A nuisance parameter lies on its bound.
        return None

    def log_value(coefficients: Array, others: Array) -> float:
        steps = np.append(np.linalg.solve(root[:size, :size], coefficients - best[:size]), others)
        return float(log_likelihood(best + root @ steps))

    likelihood = Likelihood(log_value, others, max(others, 1), is_elliptical=is_linear)
    return PointEstimate(range(size), best[:size], root[:size, :size], likelihood=likelihood)
