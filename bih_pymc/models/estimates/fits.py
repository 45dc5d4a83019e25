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
        return replace(super().point_estimate(positions), likelihood=likelihood)


def read_fit(fit: Any) -> Fit:
    """Take the coefficients, the covariance that the fit reports, and its number of independent cases."""
    _require_usable(fit)
    model, values, names = fit.model, np.ravel(fit.params, "F").astype(float), _names(fit)
    try:
        whole = np.atleast_2d(np.asarray(fit.cov_params(), dtype=float))
    except (AttributeError, ValueError):
        raise ModelError(
            "This fit has no covariance: it is regularised, or its Hessian is singular."
        ) from None
    _require_converged(fit)
    size, cases = len(values) - _nuisance_count(fit, names), _cases(fit)
    names, values, cov = names[:size], values[:size], (whole + whole.T)[:size, :size] / 2
    _require_estimable(model, names, values, cov)
    summary = EstimateSummary(tuple(names), values, cov, cov * cases.size, *cases)
    covariance = _covariance_type(fit)
    maximum = _maximum(fit, None if covariance else whole, size)
    return Fit(
        ApproximateFractional(), summary, _described(model, covariance), maximum, bool(covariance)
    )


def _described(model: Any, covariance: str) -> str:
    """Name a model with all that tells it from another of the same terms."""
    outcome = model.endog_names if isinstance(model.endog_names, str) else listed(model.endog_names)
    traits = []
    if family := getattr(model, "family", None):
        traits += [type(family).__name__, f"{type(family.link).__name__.lower()} link"]
    if hasattr(model, "distr"):
        traits.append(model.distr.name)
    if covariance:
        traits.append(f"{covariance} covariance")
    return f"the {type(model).__name__} fit of {outcome}" + (
        f" ({', '.join(traits)})" if traits else ""
    )


def _require_usable(fit: Any) -> None:
    by_hand = "Pass its estimates and their covariance to from_estimates()."
    if hasattr(fit, "fit"):
        raise ModelError("This statsmodels model has not been fitted. Pass what its fit() returns.")
    if "MICEResults" in _kinds(fit):
        raise ModelError(
            "This is a pooled result. Pass pool(mice.results_list), with its single fits."
        )
    if "BayesMixedGLMResults" in _kinds(fit) or not (
        hasattr(fit, "params") and hasattr(fit, "model")
    ):
        raise ModelError(
            f"{type(fit).__name__} is no fit with coefficients and a sample size. {by_hand}"
        )
    if fit.model.endog is None:
        raise ModelError(
            f"The data of this fit were removed, so its sample size is unknown. {by_hand}"
        )
    if hasattr(fit, "constraints"):
        raise ModelError(
            "This fit has constraints. Fit without them, and write them in the hypotheses."
        )
    if np.ndim(fit.params) > 1 and "MNLogit" not in _kinds(fit.model):
        raise ModelError("For several outcomes, use regression('c(y1, y2) ~ x', data).")


def _covariance_type(fit: Any) -> str:
    """Return the kind of covariance; nothing if it is the one that the likelihood gives."""
    model, given = fit.model, getattr(fit, "cov_type", "nonrobust")
    if "PHReg" in _kinds(model):
        return "" if model.groups is None else "cluster"
    if given == "nonrobust" and _has_fixed_scale(model) and fit.scale != 1:
        return "scaled"
    return "" if given == "nonrobust" else given


def _has_fixed_scale(model: Any) -> bool:
    return "GLM" in _kinds(model) and bool(_kinds(model.family) & _FIXED_SCALE)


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
        names = [f"{name}[{outcome}]" for outcome, name in model.data.cov_names]
    return [canonical(str(name)).strip() for name in names]


def _nuisance_count(fit: Any, names: list[str]) -> int:
    """Return the number of variances, dispersions or thresholds that follow the coefficients."""
    model, kinds = fit.model, _kinds(fit.model)
    if "MixedLM" in kinds:
        return len(fit.params) - int(model.k_fe)
    if "OrderedModel" in kinds:
        return int(model.k_levels) - 1
    # Beside a model of excess zeros, that of the counts has the dispersion.
    counts = getattr(model, "model_main", getattr(model, "model2", model))
    return int("DiscreteModel" in kinds and bool(counts.k_extra) and names[-1] == "alpha")


def _require_estimable(model: Any, names: list[str], values: Array, cov: Array) -> None:
    columns = np.asarray(model.exog, dtype=float) if model.exog is not None else np.ones((1, 1))
    lengths = np.linalg.norm(columns, axis=0).clip(1e-300)
    if np.linalg.matrix_rank(columns / lengths) < columns.shape[1]:
        raise DataError(
            "The terms of this fit are collinear, so statsmodels has picked one of many solutions. "
            "Leave out a term that the others determine, or a category without rows, and fit it again."
        )
    is_known = np.isfinite(values) & np.isfinite(cov).all(axis=0) & (np.diagonal(cov) > 0)
    if not is_known.all():
        raise DataError(f"The fit gives no standard error for {names[int(is_known.argmin())]!r}.")


class _Cases(NamedTuple):
    """The number of independent cases, which sets the prior's width."""

    size: float
    sample: str
    notes: tuple[str, ...] = ()


def _cases(fit: Any) -> _Cases:
    model, kinds = fit.model, _kinds(fit.model)
    weights = getattr(model, "var_weights", getattr(model, "weights", 1))
    weights = np.ones(len(model.endog)) * (1 if weights is None else np.asarray(weights))
    counts = weights > 0
    if "GLM" in kinds and "GEE" not in kinds:
        # Whole weights of a binary outcome, or of its shares, are trials.
        are_trials = "Binomial" in _kinds(model.family) and not (weights % 1).any()
        counts = (weights if are_trials else counts) * model.freq_weights * model.n_trials
    size = float(counts.sum())
    sample, notes = f"N = {size:,.10g}", []
    if "PHReg" in kinds:
        size = float(np.sum(model.status))
        sample += f", with {size:,.0f} events"
        notes.append("A Cox model's information lies in its events, so n is their number.")
    if (clusters := _clusters(fit)) is None or clusters >= size:
        return _Cases(size, sample, tuple(notes))
    note = (
        f"The rows are clustered, so n is the number of clusters, {clusters:,}. With all "
        f"{size:,.10g} as n the prior would be wider, and would favour equalities more."
    )
    return _Cases(clusters, f"{sample} in {clusters:,} clusters", (note,))


def _clusters(fit: Any) -> int | None:
    """Return the number of independent clusters: with crossed ones, the smaller number."""
    model, kinds = fit.model, _kinds(fit.model)
    if "MixedLM" in kinds and model.n_groups == 1 and model.k_vc:
        return min(matrices[0].shape[1] for matrices in model.exog_vc.mats)
    groups = getattr(model, "groups", None)
    if groups is None:
        groups = getattr(fit, "cov_kwds", {}).get("groups")
    if groups is None:
        return getattr(fit, "n_groups", None)  # A conditional model keeps no labels.
    columns = np.reshape(np.asarray(groups), (len(groups), -1)).T
    return min(len(set(column.tolist())) for column in columns)


def _maximum(fit: Any, cov: Array | None, size: int) -> PointEstimate | None:
    """Return the fit as the maximum of its likelihood, if it is one. `cov` is the inverse information."""
    model, kinds, best = fit.model, _kinds(fit.model), np.ravel(fit.params, "F")
    log_likelihood: Callable[[Array], float]
    if _has_fixed_scale(model) and "GEE" in kinds and len(model.exog.T) == size:
        # Its estimates are infinite where those of independent rows are.
        glm = next(kind for kind in type(model).__mro__ if kind.__name__ == "GLM")
        parts = (getattr(model, name, None) for name in ("offset", "exposure"))
        offset = sum((part for part in parts if part is not None), np.zeros(len(model.endog)))
        return _maximum(glm(model.endog, model.exog, model.family, offset).fit(), None, size)
    if _has_fixed_scale(model):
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

    with np.errstate(all="ignore"):
        if not np.isfinite(log_likelihood(best)):  # As with a weight of zero.
            return None
    likelihood = Likelihood(log_value, others, max(others, 1), is_elliptical=is_linear)
    return PointEstimate(range(size), best[:size], root[:size, :size], likelihood=likelihood)
