"""The checks of a regression's assumptions: each kind of fit, restated as the checks need it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import helmert

from bih_pymc.assumptions import proportionality
from bih_pymc.assumptions.adjustment import Assessment
from bih_pymc.assumptions.checks import AssumptionCheck
from bih_pymc.assumptions.mixed import Effects, MixedRegression, assessed_mixed
from bih_pymc.assumptions.rows import Request, adjustment_of, assessed
from bih_pymc.assumptions.sandwich import Units, matrix_power, sandwich_of
from bih_pymc.assumptions.variances import Kurtosis, kurtosis_of
from bih_pymc.assumptions.working import Pearson, WorkingRegression, clustered
from bih_pymc.data.design import Block
from bih_pymc.hypotheses import Array
from bih_pymc.models.generalized.summary import GeneralizedSummary
from bih_pymc.models.linear.group_variances import GroupVariances, LinearData
from bih_pymc.models.linear.priors.encompassing import resolved
from bih_pymc.models.regression.cox import Cox
from bih_pymc.models.regression.least_squares import residuals_of
from bih_pymc.models.regression.likelihood import Likelihood
from bih_pymc.models.regression.likelihoods import Cumulative, Gaussian
from bih_pymc.models.regression.spec import RegressionSpec
from bih_pymc.priors.encompassing import Encompassing


def assess(
    spec: RegressionSpec,
    data: LinearData | GeneralizedSummary,
    groups: GroupVariances | None = None,
) -> Assessment:
    """Check a fitted regression. An ANOVA passes its `groups`, which spare a pass over the rows."""
    if not isinstance(data, GeneralizedSummary):
        return _of_linear(spec, data, groups)
    if isinstance(spec.likelihood, Cox):
        return _of_cox(data)
    if data.two_level:
        estimates, others = data.pilot_estimate().estimates, data.two_level.other_estimates
        eta = spec.likelihood.y - residuals_of(spec.blocks, spec.likelihood.y, estimates)
        rows = _working(
            spec.blocks, spec.likelihood, spec.likelihood.multipliers, estimates, eta, others[:1]
        )
        rows = replace(rows, known_factor=data.pilot_estimate().errors)
        return assessed_mixed(
            MixedRegression(rows, _effects(spec, others)).at_modes(), spec.request
        )
    return _of_generalized(data)


def _working(
    blocks: list[Block],
    likelihood: Likelihood,
    multipliers: Array | None,
    estimates: Array,
    eta: Array,
    aux_params: Array,
) -> WorkingRegression:
    """Return the working regression of rows whose log densities have some `multipliers`."""
    with np.errstate(over="ignore"):
        (scores,), (curvatures,) = likelihood.score_and_curvature(eta[None], aux_params[None])
    counts, weights = np.ones(len(eta)) if multipliers is None else multipliers, likelihood.weights
    if weights is not None:
        scores, curvatures, counts = (
            scores * weights,
            curvatures * weights,
            (counts / weights).round(),
        )
    pearson = None
    if (moments := likelihood.moments(eta, aux_params)) and np.isfinite(moments.kurtoses).any():
        pearson = Pearson(
            (likelihood.y - moments.means) / np.sqrt(moments.variances), moments.kurtoses
        )
    is_continuous = isinstance(likelihood, Gaussian)
    df = max(counts.sum() - len(estimates), 1) if is_continuous else math.inf
    return WorkingRegression(
        blocks, estimates, scores, curvatures, counts, weights, is_continuous, pearson, df
    )


def _of_linear(spec: RegressionSpec, data: LinearData, groups: GroupVariances | None) -> Assessment:
    likelihood, request, pooled = spec.likelihood, spec.request, data.pooled
    if pooled.df < 1 or not pooled.residual > 1e-26 * np.sum(
        (pooled.r_factor @ pooled.estimates) ** 2
    ):
        return Assessment()  # There are no errors to check. Only a known variance allows that.
    if not likelihood.is_normal:
        return assessed(_student(spec, data), request)
    has_own_variances = isinstance(data, GroupVariances)
    if groups and not (groups.has_slopes or request.clusters or request.weights):
        return Assessment() if has_own_variances else assessed(_by_group(spec, groups), request)
    fit = data.pilot_estimate()
    variances = data.estimates if isinstance(data, GroupVariances) else np.array([fit.variance])
    eta = likelihood.y - residuals_of(spec.blocks, likelihood.y, fit.estimates)
    rows = _working(spec.blocks, likelihood, likelihood.multipliers, fit.estimates, eta, variances)
    return assessed(replace(rows, known_factor=fit.errors, df=pooled.df), request)


def _by_group(spec: RegressionSpec, groups: GroupVariances) -> WorkingRegression:
    """Return a row for each group, whose residual is the root of its mean square."""
    pooled, seen = groups.pooled, np.flatnonzero(groups.counts)
    (block,), variance, counts = spec.blocks, pooled.mean_square(), groups.counts[seen]
    codes = np.unravel_index(seen, [len(factor) for factor in block.factors] or [1])
    factors = (replace(x, codes=places) for x, places in zip(block.factors, codes, strict=False))
    scores = np.sqrt(groups.residuals[seen] / counts) / variance
    return WorkingRegression(
        [replace(block, factors=tuple(factors))],
        pooled.estimates,
        scores,
        np.full(len(seen), 1 / variance),
        counts,
        df=pooled.df,
        known_factor=pooled.cov_factor * variance**0.5,
        known_leverages=1 / counts,
        known_kurtosis=partial(_kurtosis_by_group, spec, groups),
    )


def _kurtosis_by_group(spec: RegressionSpec, groups: GroupVariances, variances: Array) -> Kurtosis:
    by_cell = np.ones(len(groups.counts))
    by_cell[groups.counts > 0] = variances
    return kurtosis_in(spec, groups, by_cell)


def kurtosis_in(spec: RegressionSpec, data: LinearData, variances: Array | None = None) -> Kurtosis:
    """Test the tails of a linear model's residuals, given the variance of each group if there are several.

    Summaries have no residuals, and pass. Squares that are alike within clusters, or that have uneven
    weights, are worth as little as heavy tails, so they count as those.
    """
    likelihood, request = spec.likelihood, spec.request
    if data.pooled.design is None:
        return Kurtosis(0.0, 1.0)
    residuals = residuals_of(spec.blocks, likelihood.y, data.pooled.estimates)
    if isinstance(data, GroupVariances):
        residuals /= np.sqrt((data.estimates if variances is None else variances)[spec.cells])
    counts = np.ones(len(residuals)) if likelihood.frequencies is None else likelihood.frequencies
    if not (request.clusters or request.weights):
        return kurtosis_of(residuals, counts)
    multipliers = counts if likelihood.multipliers is None else likelihood.multipliers
    scores = multipliers * (residuals**2 / np.average(residuals**2, weights=multipliers) - 1)
    squares = (
        np.bincount(request.clusters.codes, scores) ** 2 if request.clusters else scores**2 / counts
    )
    return Kurtosis(float(squares.sum() / counts.sum() - 2), 0.0)


def _student(spec: RegressionSpec, data: LinearData) -> WorkingRegression:
    """Return the working regression at the posterior mode under Student-t errors.

    A row far out has a negative curvature. It gets nearly none here, and the others share its loss.
    """
    from bih_pymc.models.generalized.solver import GlmSolver

    solver = GlmSolver(GeneralizedSummary(spec), resistant_fit=data)
    density = solver.posterior(resolved(Encompassing(), data, ()).prior).find_mode(0.01)
    (estimates,), (aux_params,) = density.parameters_at(density.mode[None])
    likelihood = spec.likelihood
    eta = likelihood.y - residuals_of(spec.blocks, likelihood.y, estimates)
    rows = _working(spec.blocks, likelihood, likelihood.multipliers, estimates, eta, aux_params)
    positive = rows.curvatures.clip(1e-3 * rows.curvatures.max())
    share = max(rows.counts @ rows.curvatures / (rows.counts @ positive), 0.5)
    sizes = np.abs(likelihood.y - eta) * np.sqrt(
        likelihood.score_and_curvature(likelihood.y, aux_params).curvature
    )
    # The tests take the residuals with their outliers clipped, at a size that normal ones seldom reach.
    return replace(
        rows,
        curvatures=share * positive,
        known_residuals=np.copysign(sizes.clip(max=3), rows.scores),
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


def _taking(request: Request, rows: np.ndarray) -> Request:
    clusters = request.clusters
    return request._replace(clusters=clusters and replace(clusters, codes=clusters.codes[rows]))


def _of_generalized(data: GeneralizedSummary) -> Assessment:
    spec, fit, merged = data.spec, data.fit, data.rows
    (estimates,), (others,) = fit.density.parameters_at(fit.density.mode[None])
    blocks, aux_params = [x.taking(merged.places) for x in spec.blocks], others[: fit.density.n_aux]
    rows = _working(blocks, merged.likelihood, merged.counts, estimates, fit.eta, aux_params)
    request = _taking(spec.request, merged.places)
    if spec.random_effects:
        rows = replace(rows, known_factor=fit.as_normal.errors)
        assessment = assessed_mixed(
            MixedRegression(rows, _effects(spec, others, merged.places)), request
        )
    else:
        assessment = assessed(rows, request)
    likelihood = merged.likelihood
    if not (isinstance(likelihood, Cumulative) and len(likelihood.labels) > 2):
        return assessment
    chosen = proportionality.compared_cutpoints(likelihood.y, merged.counts)
    distances = fit.eta - likelihood.cutpoints(aux_params, len(likelihood.labels))[chosen, None]
    chances = np.exp(likelihood.link.log_cdf(distances))
    slopes = chances * likelihood.link.derivatives(distances).score
    is_above = likelihood.y > np.array(chosen)[:, None]
    factor = rows.cov_factor
    changes = proportionality.over_cutpoints(
        merged.matrix.T @ factor, is_above, chances, slopes, merged.counts
    )
    words = AssumptionCheck(
        "proportional odds for {}",
        math.nan,
        "the effect of {} differs between the cutpoints",
        fuller_model="test each cutpoint with family='bernoulli', or use contingency_table()",
    )
    return _with_changes(assessment, spec, changes.times(factor), estimates, words)


def _of_cox(data: GeneralizedSummary) -> Assessment:
    """Check that the hazards are proportional. The sandwich is that of Lin & Wei (1989), if one is asked for."""
    spec, fit, likelihood, request = data.spec, data.fit, data.rows.likelihood, data.spec.request
    assert isinstance(likelihood, Cox)
    estimates, rough = fit.mode_and_axes[0], fit.density.prior.cov_factor @ fit.density.chol
    residuals = likelihood.residuals(fit.eta, rough.T @ data.rows.matrix)
    # Where the data tell nothing, as of an empty cell, the pilot fit's error stands.
    values, axes = np.linalg.eigh(residuals.information)
    whitener = axes / np.sqrt(np.where(values > 0.1, values, 1))
    factor, assessment = rough @ whitener, Assessment()
    if request.is_demanded:
        ones = np.ones(len(likelihood.y))
        counts, weights = (
            ones if x is None else x for x in (likelihood.frequencies, likelihood.weights)
        )
        design = residuals.deviations @ whitener * np.sqrt(weights[:, None])
        design = design @ matrix_power(design.T * counts @ design, -0.5)
        codes = request.clusters.codes if request.clusters else np.arange(len(ones))
        order = codes.argsort(kind="stable")
        scores = residuals.scores @ whitener * weights[:, None]
        units = Units(
            design[order], scores[order], ones.astype(np.intp), counts[order], weights[order]
        )
        if request.clusters:
            units = clustered(units, np.bincount(codes))
        sandwich = replace(sandwich_of(factor, [units]), units=len(units.sizes))
        check = request.stated_over(request.clusters.name if request.clusters else "rows")
        assessment = Assessment((check,), adjustment_of(estimates, [(1.0, sandwich)]))
    changes = proportionality.over_time(residuals.schoenfeld @ whitener, residuals.times)
    if changes is None:
        return assessment
    words = AssumptionCheck(
        "proportional hazards for {}",
        math.nan,
        "the hazard ratio of {} changes over time",
        fuller_model="test each period on its own, with the later times censored or the earlier ones left out",
    )
    return _with_changes(assessment, spec, changes.times(factor), estimates, words)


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
    found = proportionality.varying_effects(
        changes, estimates, dict(_terms(spec)), inflation, words
    )
    return assessment._replace(varying_effects=tuple(found))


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
            yield name, contrasts if spec.likelihood.has_level else contrasts[:, 1:]
