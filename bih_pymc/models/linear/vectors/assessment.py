"""The checks of a regression of several scores, and the adjustment that follows.

The variance of each score is checked as in any regression, and so is that of each score given the others,
which shows a difference between repeated measures whose variance changes. The sandwich has a unit for
each person.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bih_pymc.assumptions.adjustment import Assessment
from bih_pymc.assumptions.checks import AssumptionCheck, among, p_value_at_weight
from bih_pymc.assumptions.correlations import heaviest
from bih_pymc.assumptions.predictors import Predictors
from bih_pymc.assumptions.rows import Request, adjustment_of, serial_check, weighted
from bih_pymc.assumptions.sandwich import Sandwich, Units, sandwich_of
from bih_pymc.assumptions.serial import series_of
from bih_pymc.assumptions.variances import Kurtosis, Trend, kurtosis_of, variance_trend
from bih_pymc.assumptions.working import WorkingRegression
from bih_pymc.data.design import chunks
from bih_pymc.hypotheses import Array
from bih_pymc.models.linear.vectors.fit import MultivariateFit
from bih_pymc.models.linear.vectors.observed import patterns_of
from bih_pymc.models.linear.vectors.spec import MultivariateSpec
from bih_pymc.probability.constants import BATCH_SIZE


def assess_scores(spec: MultivariateSpec, robust: bool | None, way_to_switch: float) -> Assessment:
    """Check a model with one covariance.

    `way_to_switch` rises to 1 where the groups would get a covariance each. The weight of the adjustment
    keeps up with it, so that the switch is no cliff.
    """
    fit, blocks = spec.pooled_fit, spec.predictor.design.blocks
    residuals, cov = fit.residuals, fit.covs[0]
    given_others = residuals @ np.linalg.inv(cov)  # It is NaN for anyone who lacks a score.
    trends = [_trend(spec, column) for column in (*residuals.T, *given_others.T)]
    series = [
        series_of(blocks, np.nan_to_num(column), np.ones(len(column))) for column in residuals.T
    ]
    tests, checks, sandwiches = 1 + bool(series[0]), [], []
    if found := [trend for trend in trends if trend]:
        clearest = min(found, key=lambda trend: trend.p_value)
        p_value = among(clearest.p_value, len(found) * tests)
        if way_to_switch > 0:
            p_value = min(p_value, p_value_at_weight(way_to_switch))
        finding = f"the covariance of the {spec.score}s changes with {clearest.predictor}"
        checks.append(
            weighted(AssumptionCheck("equal covariances", p_value, finding), robust, "people")
        )
    elif robust:
        checks.append(Request(robust).stated_over("people"))
    if checks and checks[0].weight:
        sandwich = sandwich_of(fit.errors, _people(fit))
        sandwiches.append(
            (checks[0].weight, sandwich if robust else sandwich.without_chance_lows())
        )
    for k, each in enumerate(series):
        if each:
            check = serial_check(each, robust, tests * len(series))
            checks.append(
                replace(check, assumption=f"{check.assumption} in {spec.scores.labels[k]}")
            )
            if check.weight:
                design, triangle = np.linalg.qr(fit.predictors)
                sandwiches.append(
                    (
                        check.weight,
                        _of_score(each.sandwich(design, np.linalg.pinv(triangle)), k, fit),
                    )
                )
    df = len(residuals) - int(fit.predictors.any(axis=0).sum())
    return Assessment(tuple(checks), adjustment_of(fit.coefficients.ravel(), sandwiches, df))


def _trend(spec: MultivariateSpec, residuals: Array) -> Trend | None:
    rows, blocks = np.flatnonzero(np.isfinite(residuals)), spec.predictor.design.blocks
    if len(rows) <= spec.predictor.size:
        return None
    ones, own = np.ones(len(rows)), [block.taking(rows) for block in blocks]
    single = WorkingRegression(own, np.zeros(spec.predictor.size), residuals[rows], ones, ones)
    left = (1 - single.leverages).clip(1e-12)
    return variance_trend(
        single.residuals / np.sqrt(left), left, Predictors(own, ones), single.kurtosis
    )


def _people(fit: MultivariateFit) -> Iterator[Units]:
    """Yield batches of people, each of whom has a row for each of their scores, whitened by Sigma."""
    (terms, size), residuals = fit.coefficients.shape, fit.residuals
    errors = fit.errors.reshape(terms, size, -1)
    for seen, people in patterns_of(fit.values):
        whitener = np.linalg.inv(np.linalg.cholesky(fit.covs[0][np.ix_(seen, seen)]))
        rows, by_score = np.flatnonzero(people), whitener @ errors[:, seen]
        for chunk in chunks(len(rows), BATCH_SIZE // (size * len(fit.errors))):
            design = np.tensordot(fit.predictors[rows[chunk]], by_score, 1)
            scores = np.vecmat(residuals[rows[chunk]][:, seen] @ whitener.T, design)
            yield Units(np.concatenate(design), scores, np.full(len(design), seen.sum()))


def _of_score(sandwich: Sandwich, score: int, fit: MultivariateFit) -> Sandwich:
    """Widen the coefficients of one score as a sandwich of that score alone does, and keep the others."""
    alone = adjustment_of(np.zeros(len(sandwich.ratio)), [(1.0, sandwich)])
    assert alone is not None
    widening, own = np.eye(len(fit.errors)), slice(score, None, fit.values.shape[1])
    widening[own, own] = alone.widening
    factor = np.linalg.solve(fit.errors, widening @ fit.errors)
    return Sandwich(fit.errors, factor @ factor.T, df=sandwich.df)


def heaviest_tails(spec: MultivariateSpec) -> Kurtosis:
    """Test the tails of each score's residuals within the people of each covariance."""
    residuals, found = spec.fit.residuals, []
    for rows, cov in zip(spec.members, spec.fit.covs, strict=True):
        residuals[rows] /= np.sqrt(np.diagonal(cov))
    for column in residuals.T:
        seen = column[np.isfinite(column)]
        found.append(kurtosis_of(seen, np.ones(len(seen))))
    return heaviest(found)
