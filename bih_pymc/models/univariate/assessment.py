"""The checks of a regression's assumptions: each kind of fit, restated as the checks need it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import helmert

from bih_pymc.assumptions import proportionality
from bih_pymc.assumptions.adjustment import Assessment
from bih_pymc.assumptions.checks import AssumptionCheck
from bih_pymc.assumptions.consistency import with_bias
from bih_pymc.assumptions.mixed import Effects, MixedRegression, assessed_mixed
from bih_pymc.assumptions.rows import Request, adjustment_of, assessed
from bih_pymc.assumptions.sandwich import Sandwich, Units, matrix_power, sandwich_of
from bih_pymc.assumptions.working import WorkingRegression, clustered
from bih_pymc.data.choices import ChoiceDesign
from bih_pymc.data.columns import Numeric
from bih_pymc.data.design import Block
from bih_pymc.data.weighing import MOST_REPEATED
from bih_pymc.hypotheses import Array
from bih_pymc.models.generalized.summary import GeneralizedSummary
from bih_pymc.models.linear.assessment import assess_linear
from bih_pymc.models.linear.group_variances import GroupVariances, LinearData
from bih_pymc.models.linear.priors.encompassing import resolved
from bih_pymc.models.regression.families.cox import Cox, CoxResiduals
from bih_pymc.models.regression.families.proportions import Beta, BetaBinomial
from bih_pymc.models.regression.families.times import Timed
from bih_pymc.models.regression.least_squares import residuals_of
from bih_pymc.models.regression.likelihoods import Cumulative
from bih_pymc.models.regression.links import LINKS
from bih_pymc.models.regression.prior import JointPrior
from bih_pymc.models.regression.spec import RegressionSpec
from bih_pymc.models.regression.working import working_regression
from bih_pymc.priors.cholesky import triangular
from bih_pymc.priors.encompassing import Encompassing

_MEAN_SHARES = AssumptionCheck(
    "a beta distribution",
    math.nan,
    "the fitted means differ from the mean proportions",
    fuller_model="compare the means with family='gaussian', or with family='binomial' for successes",
)
_BASELINE = AssumptionCheck(
    "a Weibull baseline",
    math.nan,
    "the estimates differ from a Cox model's",
    fuller_model="pass family='cox'",
)


def assess(
    spec: RegressionSpec,
    data: LinearData | GeneralizedSummary,
    groups: GroupVariances | None = None,
) -> Assessment:
    """Check a fitted regression. An ANOVA passes its `groups`, which spare a pass over the rows."""
    if not isinstance(data, GeneralizedSummary):
        if spec.likelihood.is_normal:
            return assess_linear(spec, data, groups)
        return assessed(_student(spec, data), spec.request)
    return _of_generalized(data)


class MixedFit(NamedTuple):
    """A mixed model at its pilot estimates."""

    regression: MixedRegression
    others: Array
    """The estimates of all parameters but the coefficients."""
    places: NDArray[np.intp] | slice
    """The model's rows that the regression has, since equal ones may be merged."""


def mixed_fit(data: GeneralizedSummary) -> MixedFit:
    """Restate a model with random effects."""
    spec = data.spec
    if not data.two_level:
        (rows, others), places = _working(data), data.rows.places
        rows = replace(rows, known_factor=data.fit.as_normal.errors)
        return MixedFit(MixedRegression(rows, _effects(spec, others, places)), others, places)
    estimates, others = data.pilot_estimate().estimates, data.two_level.other_estimates
    eta = spec.likelihood.y - residuals_of(spec.blocks, spec.likelihood.y, estimates)
    rows = working_regression(
        spec.blocks, spec.likelihood, spec.likelihood.multipliers, estimates, eta, others[:1]
    )
    rows = replace(rows, known_factor=data.pilot_estimate().errors)
    return MixedFit(MixedRegression(rows, _effects(spec, others)).at_modes(), others, slice(None))


def _working(data: GeneralizedSummary) -> tuple[WorkingRegression, Array]:
    """Return the merged rows at the penalised fit, and its estimates of all but the coefficients."""
    fit, merged = data.fit, data.rows
    (estimates,), (others,) = fit.density.parameters_at(fit.density.mode[None])
    if not data.spec.likelihood.has_level:  # The columns without a coefficient have a zero.
        estimates = np.eye(data.spec.whole.size)[:, data.spec.kept] @ estimates
    blocks, aux_params = (
        [x.taking(merged.places) for x in data.spec.blocks],
        others[: fit.density.n_aux],
    )
    return working_regression(
        blocks, merged.likelihood, merged.counts, estimates, fit.eta, aux_params
    ), others


def _student(spec: RegressionSpec, data: LinearData) -> WorkingRegression:
    """Return the working regression at the posterior mode under Student-t errors."""
    from bih_pymc.models.generalized.solver import GlmSolver

    solver = GlmSolver(GeneralizedSummary(spec), resistant_fit=data)
    prior = cast("JointPrior", resolved(Encompassing(), data, ()).prior)
    density = solver.posterior(prior).find_mode(0.01)
    (estimates,), (aux_params,) = density.parameters_at(density.mode[None])
    likelihood = spec.likelihood
    eta = likelihood.y - residuals_of(spec.blocks, likelihood.y, estimates)
    return working_regression(
        spec.blocks, likelihood, likelihood.multipliers, estimates, eta, aux_params
    )


def _effects(
    spec: RegressionSpec, others: Array, rows: np.ndarray | slice = slice(None)
) -> list[Effects]:
    factors = spec.covariances(spec.by_variable(others)).factors
    return [
        Effects(
            replace(each.grouping.clusters, codes=each.codes[rows]),
            each.columns[rows] @ factor,
            [block.taking(rows) for block in each.grouping.varying],
        )
        for each, factor in zip(spec.random_effects, factors, strict=True)
    ]


def _of_generalized(data: GeneralizedSummary) -> Assessment:
    spec, request = data.spec, data.spec.request
    if not spec.likelihood.has_level:
        return _without_level(data)
    if spec.random_effects:
        mixed, others, places = mixed_fit(data)
        rows, assessment = mixed.rows, assessed_mixed(mixed, request.taking(places))
    else:
        rows, others = _working(data)
        assessment = assessed(rows, request.taking(data.rows.places))
    if not spec.random_effects and isinstance(spec.likelihood, Beta | BetaBinomial):
        return with_bias(
            assessment,
            rows.estimates,
            _model_factor(data),
            _of_mean_shares(data),
            _MEAN_SHARES,
            request.robust,
        )
    if (
        spec.likelihood.is_timed and spec.likelihood.cases <= MOST_REPEATED
    ):  # The check lists each event.
        return _with_hazards(assessment, data)
    if not (isinstance(spec.likelihood, Cumulative) and len(spec.likelihood.labels) > 2):
        return assessment
    fit, merged, estimates = data.fit, data.rows, rows.estimates
    likelihood, aux_params = cast("Cumulative", merged.likelihood), others[: fit.density.n_aux]
    chosen = proportionality.compared_cutpoints(likelihood.y, merged.counts)
    distances = fit.eta - likelihood.cutpoints(aux_params, len(likelihood.labels))[chosen, None]
    chances = np.exp(likelihood.link.log_cdf(distances))
    slopes = chances * likelihood.link.derivatives(distances).score
    is_above = likelihood.y > np.array(chosen)[:, None]
    factor = rows.cov_factor
    changes = proportionality.over_cutpoints(
        merged.matrix.T @ factor, is_above, chances, slopes, merged.counts
    )
    return _with_changes(assessment, spec, changes.times(factor), estimates, proportionality.ODDS)


def _without_level(data: GeneralizedSummary) -> Assessment:
    """Check a Cox model or a choice among categories. Neither has a variance apart from its probabilities."""
    spec, request = data.spec, data.spec.request.taking(data.rows.places)
    assessment = Assessment()
    if spec.random_effects:
        rows, others = _working(data)
        effects = _effects(spec, others, data.rows.places)
        compared = replace(_compared(data, rows), known_factor=_model_factor(data))
        views = (
            _binary_views(data, rows, others)
            if spec.whole.categories
            else [MixedRegression(rows, effects)]
        )
        assessment = assessed_mixed(MixedRegression(compared, effects), request, views)
    elif request.is_demanded:
        sandwich = (
            _choice_sandwich(data, request)
            if spec.whole.categories
            else _cox_sandwich(data, request)
        )
        check = request.stated_over(request.clusters.name if request.clusters else "rows")
        assessment = Assessment((check,), adjustment_of(_estimates(data), [(1.0, sandwich)]))
    return _with_hazards(assessment, data) if spec.likelihood.is_timed else assessment


def _estimates(data: GeneralizedSummary) -> Array:
    return data.fit.mode_and_axes[0, : data.spec.predictor.size]


def _model_factor(data: GeneralizedSummary) -> Array:
    """Return a triangular factor of the pilot fit's covariance of the coefficients."""
    density = data.fit.density
    return triangular(density.prior.cov_factor @ density.chol[: density.n_coefficients])


def _compared(data: GeneralizedSummary, rows: WorkingRegression) -> WorkingRegression:
    """Return the regression on columns less their weighted means, among the rows that are compared."""
    blocks = [
        Block(("",), number=Numeric("", x))
        for x in data.rows.compared(rows.curvatures * rows.counts)
    ]
    return replace(rows, blocks=blocks, estimates=_estimates(data))


def _choice_sandwich(data: GeneralizedSummary, request: Request) -> Sandwich:
    """Return the sandwich over the observations. With centred columns, the chosen row has the whole score."""
    rows = replace(_compared(data, _working(data)[0]), known_factor=_model_factor(data))
    rows = replace(rows, scores=rows.scores + rows.curvatures)
    if not request.clusters:
        return rows.sandwich()
    return replace(rows.sandwich(request.clusters.codes), units=len(request.clusters))


def _binary_views(
    data: GeneralizedSummary, rows: WorkingRegression, others: Array
) -> list[MixedRegression]:
    """Restate a choice as one regression for each category against the rest, for the tests."""
    spec, count, design = data.spec, data.spec.likelihood.rows_each, data.spec.whole.design
    assert isinstance(design, ChoiceDesign)
    places, chances = data.rows.places[::count] // count, data.fit.derivatives.curvature
    blocks = [block.taking(places) for block in design.plain.blocks]
    plain = replace(spec, random_effects=[each.shared or each for each in spec.random_effects])
    effects, variances = _effects(plain, others, places), rows.curvatures * (1 - chances)
    return [
        MixedRegression(
            WorkingRegression(
                blocks,
                rows.estimates[k::count],
                rows.scores[k::count],
                variances[k::count],
                rows.counts[::count],
                is_continuous=False,
            ),
            effects,
        )
        for k in range(count)
    ]


def _of_mean_shares(data: GeneralizedSummary) -> tuple[Array, Array]:
    """Take one step towards the quasi-likelihood estimates of Papke & Wooldridge (1996), for `with_bias`."""
    rows, design = data.rows, data.rows.matrix.T @ _model_factor(data)
    own = rows.likelihood
    link, trials = (
        (own.link, own.trials) if isinstance(own, BetaBinomial) else (LINKS["logit"], 1.0)
    )
    means, weights = link.chance(data.fit.eta, 0.0, np), rows.counts * trials
    slopes = means * link.derivatives(data.fit.eta).score
    scores = design * (weights * (own.shown - means))[:, None]
    inverse = np.linalg.pinv(design.T * (weights * slopes) @ design, hermitian=True)
    return inverse @ scores.sum(axis=0), inverse @ (scores.T / rows.counts) @ scores @ inverse


def _cox_residuals(data: GeneralizedSummary) -> tuple[CoxResiduals, Array, Array]:
    """Return the residuals under proportional hazards, their whitener, and a factor of the covariance."""
    fit, own, rough = data.fit, data.rows.likelihood, _model_factor(data)
    assert isinstance(own, Timed)
    ratio = own.log_hazard_ratio(fit.mode_and_axes[0, len(rough) :])
    if not isinstance(cox := own, Cox):  # Its rows were merged.
        merged = data.rows.counts if own.weights is None else data.rows.counts / own.weights
        cox = Cox(
            own.y,
            own.is_event,
            entries=own.entries,
            frequencies=merged.round(),
            weights=own.weights,
        )
    residuals = cox.residuals(ratio * fit.eta, ratio * rough.T @ data.rows.matrix)
    # Where the data tell nothing, as of an empty cell, the pilot fit's error stands.
    values, axes = np.linalg.eigh(residuals.information)
    whitener = axes / np.sqrt(np.where(values > 0.1, values, 1))
    return residuals, whitener, rough @ whitener


def _cox_sandwich(data: GeneralizedSummary, request: Request) -> Sandwich:
    """Return that of Lin & Wei (1989)."""
    (residuals, whitener, factor), likelihood = _cox_residuals(data), data.rows.likelihood
    ones = np.ones(len(likelihood.y))
    counts, weights = (
        ones if x is None else x for x in (likelihood.frequencies, likelihood.weights)
    )
    design = residuals.deviations @ whitener * np.sqrt(weights[:, None])
    design = design @ matrix_power(design.T * counts @ design, -0.5)
    codes = request.clusters.codes if request.clusters else np.arange(len(ones))
    order = codes.argsort(kind="stable")
    scores = residuals.scores @ whitener * weights[:, None]
    units = Units(design[order], scores[order], ones.astype(np.intp), counts[order], weights[order])
    if request.clusters:
        units = clustered(units, np.bincount(codes))
    return replace(sandwich_of(factor, [units]), units=len(units.sizes))


def _with_hazards(assessment: Assessment, data: GeneralizedSummary) -> Assessment:
    """Add the check that the hazards are proportional, which a Weibull model assumes too."""
    residuals, whitener, factor = _cox_residuals(data)
    if data.spec.likelihood.has_level and not data.spec.random_effects:
        # One Newton step of the partial likelihood leads from the Weibull estimates to Cox's.
        other = whitener @ whitener.T @ residuals.schoenfeld.sum(axis=0), whitener @ whitener.T
        robust = data.spec.request.robust
        assessment = with_bias(
            assessment, _estimates(data), _model_factor(data), other, _BASELINE, robust
        )
    changes = proportionality.over_time(residuals.schoenfeld @ whitener, residuals.times)
    if changes is None:
        return assessment
    return _with_changes(
        assessment, data.spec, changes.times(factor), _estimates(data), proportionality.HAZARDS
    )


def _with_changes(
    assessment: Assessment,
    spec: RegressionSpec,
    changes: proportionality.Changes,
    estimates: Array,
    words: AssumptionCheck,
) -> Assessment:
    inflation, adjustment = np.ones(len(estimates)), assessment.adjustment
    if adjustment:
        inflation = adjustment.error_ratios(np.eye(len(estimates))) ** 2
    found = partial(
        proportionality.varying_effects, changes, estimates, dict(_terms(spec)), inflation, words
    )
    return assessment._replace(on_contrasts=found)


def _terms(spec: RegressionSpec) -> Iterator[tuple[str, Array]]:
    """Yield the name and the contrasts of each term, in the coefficients that the user names."""
    unit, start, empty = np.eye(spec.whole.size), 0, sorted(spec.whole.variables[0].empty)
    for block in spec.blocks:
        contrasts = unit[start : (start := start + len(block.labels))]
        if not block.number and start == len(block.labels):  # This term holds the level.
            contrasts = np.delete(contrasts, empty, axis=0)
            contrasts = helmert(len(contrasts)) @ contrasts
        if len(contrasts):
            name = ":".join(x.name for x in (*block.factors, block.number) if x is not None)
            yield name, contrasts[:, spec.kept]
