"""The checks of likelihoods that compare rows: hazards within risk sets, and a choice among categories."""

import math
from dataclasses import replace

import numpy as np

from bih_pymc.assumptions import proportionality
from bih_pymc.assumptions.adjustment import Assessment
from bih_pymc.assumptions.checks import AssumptionCheck
from bih_pymc.assumptions.consistency import with_bias
from bih_pymc.assumptions.mixed import MixedRegression, assessed_mixed
from bih_pymc.assumptions.rows import Request, adjustment_of
from bih_pymc.assumptions.sandwich import Sandwich, Units, matrix_power, sandwich_of
from bih_pymc.assumptions.working import WorkingRegression, clustered
from bih_pymc.data.choices import ChoiceDesign
from bih_pymc.data.columns import Numeric
from bih_pymc.data.design import Block
from bih_pymc.hypotheses import Array
from bih_pymc.models.generalized.summary import GeneralizedSummary
from bih_pymc.models.regression.families.cox import Cox, CoxResiduals
from bih_pymc.models.regression.families.times import Timed
from bih_pymc.models.univariate.restated import (
    pilot_coefficients,
    pilot_factor,
    whitened_effects,
    with_changes,
    working_rows,
)

_BASELINE = AssumptionCheck(
    "a Weibull baseline",
    math.nan,
    "the estimates differ from a Cox model's",
    fuller_model="pass family='cox'",
)


def assessed_without_level(data: GeneralizedSummary) -> Assessment:
    """Check a Cox model or a choice among categories. Neither has a variance apart from its probabilities."""
    spec, request = data.spec, data.spec.request.taking(data.rows.places)
    assessment = Assessment()
    if spec.random_effects:
        rows, others = working_rows(data)
        effects = whitened_effects(spec, others, data.rows.places)
        compared = replace(_compared(data, rows), known_factor=pilot_factor(data))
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
        assessment = Assessment(
            (check,), adjustment_of(pilot_coefficients(data), [(1.0, sandwich)])
        )
    return with_hazards(assessment, data) if spec.likelihood.is_timed else assessment


def _compared(data: GeneralizedSummary, rows: WorkingRegression) -> WorkingRegression:
    """Return the regression on columns less their weighted means, among the rows that are compared."""
    blocks = [
        Block(("",), number=Numeric("", x))
        for x in data.rows.compared(rows.curvatures * rows.counts)
    ]
    return replace(rows, blocks=blocks, estimates=pilot_coefficients(data))


def _choice_sandwich(data: GeneralizedSummary, request: Request) -> Sandwich:
    """Return the sandwich over the observations. With centred columns, the chosen row has the whole score."""
    rows = replace(_compared(data, working_rows(data)[0]), known_factor=pilot_factor(data))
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
    effects, variances = whitened_effects(plain, others, places), rows.curvatures * (1 - chances)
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


def _cox_residuals(data: GeneralizedSummary) -> tuple[CoxResiduals, Array, Array]:
    """Return the residuals under proportional hazards, their whitener, and a factor of the covariance."""
    fit, own, rough = data.fit, data.rows.likelihood, pilot_factor(data)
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


def with_hazards(assessment: Assessment, data: GeneralizedSummary) -> Assessment:
    """Add the check that the hazards are proportional, which a Weibull model assumes too."""
    residuals, whitener, factor = _cox_residuals(data)
    if data.spec.likelihood.has_level and not data.spec.random_effects:
        # One Newton step of the partial likelihood leads from the Weibull estimates to Cox's.
        other = whitener @ whitener.T @ residuals.schoenfeld.sum(axis=0), whitener @ whitener.T
        robust = data.spec.request.robust
        assessment = with_bias(
            assessment, pilot_coefficients(data), pilot_factor(data), other, _BASELINE, robust
        )
    changes = proportionality.over_time(residuals.schoenfeld @ whitener, residuals.times)
    if changes is None:
        return assessment
    return with_changes(
        assessment,
        data.spec,
        changes.times(factor),
        pilot_coefficients(data),
        proportionality.HAZARDS,
    )
