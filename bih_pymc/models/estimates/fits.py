"""A model that statsmodels has fitted, as estimates with their covariance and their sample size.

A fit is known by the name of its model's class, so the package need not be installed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from bih_pymc.assumptions.adjustment import Adjustment, Assessment, tails_for
from bih_pymc.assumptions.checks import read_robust
from bih_pymc.errors import DataError, ModelError, listed
from bih_pymc.hypotheses import Array, Hypothesis, parameter
from bih_pymc.hypotheses.names import canonical
from bih_pymc.models.base import Description, Naming, Observed, Solver
from bih_pymc.models.estimates.assessment import assess_fit
from bih_pymc.models.estimates.design import Columns, Design, OneSample
from bih_pymc.models.estimates.family import Estimates, EstimatesSolver
from bih_pymc.models.estimates.kinds import KINDS
from bih_pymc.models.estimates.prior import FITTED_DEFAULT
from bih_pymc.models.estimates.reading import USE_A_BUILDER, Reading, convergence_error
from bih_pymc.models.estimates.summary import EstimateSummary
from bih_pymc.models.regression.prior import with_tails
from bih_pymc.priors.approximate import APPROXIMATE_RULES
from bih_pymc.priors.prior import Prior, Resolution
from bih_pymc.probability.cones.estimates import (
    LikelihoodSurface,
    PointEstimate,
    require_normal_shape,
)

_BY_HAND = "Pass its estimates and their covariance to from_estimates()."


def _is_of_statsmodels(kind: type) -> bool:
    return kind.__module__.startswith("statsmodels.")


def is_from_statsmodels(thing: object) -> bool:
    """Return whether something is a model or a fit of statsmodels."""
    return any(map(_is_of_statsmodels, type(thing).__mro__))


@dataclass(frozen=True, repr=False)
class Fit(Estimates):
    """The coefficients of a fit, without its variances, dispersions and thresholds."""

    kind: str
    """The model in words, such as "the OLS fit of y"."""
    maximum: PointEstimate | None
    """A likelihood's maximum, by which infinite estimates are recognised, if there is one."""
    has_likelihood: bool
    """Whether that is the fit's own likelihood, and no robust covariance distrusts it."""
    sign_caveats: tuple[str, ...]
    """Sentences on the choices of statsmodels that could reverse a sign unnoticed."""
    observations: str
    """The sample size in words if it must be told apart from a number of events; otherwise empty."""
    assessment: Assessment
    reported: EstimateSummary
    """The `data` with the covariance that the fit reports, before any adjustment."""

    @property
    def observed(self) -> Observed:
        return Observed(size=self.observations)

    def describe(self, hypotheses: Sequence[Hypothesis]) -> Description:
        design = f"{self.kind}, with the coefficients {listed(self.data.names)}"
        checks = self.assessment.bearing_on(self._as_reported(hypotheses), len(self.reported.names))
        return Description(
            self.data.sample, design, self.data.notes, self.sign_caveats, checks=checks
        )

    def _as_reported(self, hypotheses: Sequence[Hypothesis]) -> Sequence[Hypothesis]:
        """Return some hypotheses in the positions of all coefficients, of which the `data` may be a part."""
        if self.data.names == self.reported.names:
            return hypotheses
        moves = dict(enumerate(parameter(self.reported.names.index(x)) for x in self.data.names))
        return [each.substituted(moves) for each in hypotheses]

    def resolve(self, hypotheses: Sequence[Hypothesis], prior: Prior | None = None) -> Resolution:
        """Resolve with the prior the tails that the hypotheses need."""
        tails = tails_for(self.assessment.adjustment, self._as_reported(hypotheses))
        return with_tails(super().resolve(hypotheses, prior), tails, None, keeps_own=False)

    @property
    def solvers(self) -> Sequence[Solver]:
        likelihood = self.maximum.likelihood if self.maximum and self.has_likelihood else None
        if likelihood and (adjustment := self.assessment.adjustment):
            likelihood = likelihood._replace(log_value=partial(_at_stated, likelihood, adjustment))
        return [EstimatesSolver(self.data, likelihood)]

    def variant(self, prior: Prior | None, named: Naming, may_switch: bool) -> Self:
        """Check the named coefficients. Keep only those if the whole covariance is singular."""
        if type(prior) in APPROXIMATE_RULES and self.assessment.adjustment:
            # These priors are for bain's numbers, which rest on the reported covariance.
            stated = replace(self, data=self.reported, assessment=self.assessment.ignored)
            return stated.variant(prior, named, may_switch)
        mentioned = named(self.parameters)
        names = {k: name for k, name in enumerate(self.data.names) if name in mentioned}
        if self.maximum and self.maximum.likelihood and not self.maximum.likelihood.is_elliptical:
            checked = {k: name for k, name in names.items() if k in self.maximum.positions}
            require_normal_shape(self.maximum, checked, USE_A_BUILDER)
        try:
            self.data.approximation()
        except DataError:
            if names:
                return replace(self, data=self.data.subset(list(names)), maximum=None)
        return self


def from_fit(fit: Any, *, robust: bool | None = None) -> Fit:
    """Read a statsmodels fit. Every call does so itself, so this is needed only to set ``robust``.

    Parameters
    ----------
    fit : a statsmodels result
    robust : bool, optional
        By default, a fit with its model's own covariance is checked as a builder's model is, and
        adjusted as far as the checks fail. ``False`` keeps the covariance that the fit reports, and
        ``True`` always takes a sandwich.

    Returns
    -------
    The coefficients with their covariance and their number of independent cases.

    References
    ----------
    Gu, Mulder & Hoijtink (2018). Approximated adjusted fractional Bayes factors. British Journal of
    Mathematical and Statistical Psychology, 71, 229-261.

    Examples
    --------
    >>> import statsmodels.formula.api as smf
    >>> import bih_pymc as bih
    >>> fit = smf.ols("y ~ x", {"x": [1, 2, 3, 4, 5, 6], "y": [1, 3, 2, 5, 4, 6]}).fit()
    >>> round(bih.evaluate(bih.from_fit(fit, robust=False), "x > 0").bayes_factor("H1", "Hu"))
    2
    """
    robust = read_robust(robust)
    if not is_from_statsmodels(fit):
        raise ModelError(
            f"from_fit takes a fit of statsmodels, but this is a {type(fit).__name__}."
        )
    reading = replace(_reading(fit), robust=robust)
    if reading.has_constraints:
        raise ModelError(
            "This fit has constraints. Fit without them, and write them in the hypotheses."
        )
    size = reading.size
    values, cov = reading.values[:size], reading.cov[:size, :size]
    names = [canonical(str(name)).strip() for name in reading.names[:size]]
    equations, counts = reading.equations, reading.counts
    if not counts.all():  # Otherwise a selection would only copy the design.
        equations, counts = [columns[counts > 0] for columns in equations], counts[counts > 0]
    _require_independent_columns(equations)
    if not reading.has_converged():
        raise convergence_error()
    is_known = np.isfinite(values) & np.isfinite(cov).all(axis=0) & (np.diagonal(cov) > 0)
    if not is_known.all():
        raise DataError(f"The fit gives no standard error for {names[int(is_known.argmin())]!r}.")
    cases, sample, notes = _sample(reading)
    design: Design = OneSample(cases)
    if equations:
        share = min(reading.clusters or np.inf, counts.sum()) / counts.sum()
        variance = reading.residual_variance
        design = Columns(names, equations, counts, variance, share, reading.has_random_effects)
    # One degree of freedom is the least under which the posterior is a distribution of any use.
    df = np.maximum(reading.df, np.ones(size))
    summary = EstimateSummary(
        tuple(names), values, cov, cov * cases, df, design, cases, sample, notes
    )
    with np.errstate(all="ignore"):
        maximum = reading.maximum()
    has_likelihood = reading.has_own_likelihood and not reading.covariance_type
    observations = f"N = {counts.sum():,.10g}" if reading.has_events else ""
    kind, assessment = _described(reading), assess_fit(reading)
    adjusted = _adjusted(summary, assessment.adjustment) if assessment.adjustment else summary
    return Fit(
        FITTED_DEFAULT,
        adjusted,
        kind,
        maximum,
        has_likelihood,
        reading.caveats,
        observations,
        assessment,
        summary,
    )


def _at_stated(
    likelihood: LikelihoodSurface, adjustment: Adjustment, values: Array, others: Array
) -> float:
    size = len(adjustment.estimates)  # Any dispersion follows the coefficients.
    return likelihood.log_value(np.append(adjustment.stated(values[:size]), values[size:]), others)


def _adjusted(summary: EstimateSummary, adjustment: Adjustment) -> EstimateSummary:
    cov = adjustment.widening @ summary.cov @ adjustment.widening.T
    return replace(summary, cov=cov, unit_cov=cov * summary.cases)


def _reading(fit: Any) -> Reading:
    """Look a fit up among the kinds that are understood, or refuse it."""
    if hasattr(fit, "fit"):
        raise ModelError("This statsmodels model has not been fitted. Pass what its fit() returns.")
    result = type(getattr(fit, "_results", fit)).__name__  # Most come within a wrapper.
    if result == "MICEResults":
        raise ModelError(
            "This is a pooled result. Pass pool(mice.results_list), with its single fits."
        )
    if not (hasattr(fit, "params") and hasattr(fit, "model")):
        raise ModelError(f"{result} is no fit with coefficients and a sample size. {_BY_HAND}")
    model = type(fit.model)
    if not _is_of_statsmodels(model) or model.__name__ not in KINDS:
        raise ModelError(
            f"We do not know the sample size and the coefficients of a {model.__name__} fit. {_BY_HAND}"
        )
    if result.startswith(("L1", "Regularized")) or getattr(fit, "regularized", False):
        raise ModelError(
            "This fit is regularised, so it has no covariance that describes its errors. Use fit(), "
            "and write any zeros in the hypotheses."
        )
    if fit.model.endog is None:
        raise ModelError(
            f"The data of this fit were removed, so its sample size is unknown. {_BY_HAND}"
        )
    reading = KINDS[model.__name__](fit)
    if len(reading.names) != len(reading.values):
        raise ModelError(
            "This fit has several outcomes, or one of labels. For several, use "
            "regression('c(y1, y2) ~ x', data), and code labels as numbers."
        )
    return reading


def _described(reading: Reading) -> str:
    """Name a model with all that tells it from another of the same terms."""
    traits = list(reading.traits)
    if reading.covariance_type:
        traits.append(f"{reading.covariance_type} covariance")
    name = f"the {type(reading.fit.model).__name__} fit of {reading.outcome}"
    return f"{name} ({', '.join(traits)})" if traits else name


def _require_independent_columns(equations: Sequence[Array]) -> None:
    for columns in equations:
        lengths = np.linalg.norm(columns, axis=0).clip(1e-300)
        if len(columns) == 0 or np.linalg.matrix_rank(columns / lengths) < columns.shape[1]:
            raise DataError(
                "The terms of this fit are collinear, so statsmodels has picked one of many "
                "solutions. Leave out a term that the others determine, or a category without rows, "
                "and fit it again."
            )


def _sample(reading: Reading) -> tuple[float, str, tuple[str, ...]]:
    """Return the number of independent cases, which sets the prior's width, in words and with notes."""
    size, clusters = reading.cases, reading.clusters
    sample, notes = f"N = {size:,.10g}", list[str]()
    if reading.has_events:
        sample = f"N = {reading.counts.sum():,.10g}, with {size:,.0f} events"
        notes.append("A Cox model's information lies in its events, so n is their number.")
    if clusters is None or clusters >= size:
        return size, sample, tuple(notes)
    note = (
        f"The rows are clustered, so n is the number of clusters, {clusters:,}. With all "
        f"{size:,.10g} as n the prior would be wider, and would favour equalities more."
    )
    return clusters, f"{sample} in {clusters:,} clusters", (note,)
