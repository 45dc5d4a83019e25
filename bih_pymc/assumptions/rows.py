"""The checks of a regression whose rows are meant to be independent, and the adjustment that follows."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bih_pymc.assumptions.adjustment import Adjustment, Assessment
from bih_pymc.assumptions.checks import (
    CURVATURE_ADJUSTMENT,
    SMALL_SAMPLES,
    AssumptionCheck,
    among,
    weight_of,
)
from bih_pymc.assumptions.sandwich import Sandwich, matrix_power
from bih_pymc.assumptions.serial import Series, series_of
from bih_pymc.assumptions.variances import count_trend, dispersion_of, variance_trend
from bih_pymc.assumptions.working import WorkingRegression
from bih_pymc.data.columns import Factor
from bih_pymc.hypotheses import Array

EQUAL_VARIANCES, DISPERSION = "equal variances", "dispersion"
_REFERENCES = CURVATURE_ADJUSTMENT, SMALL_SAMPLES


class Request(NamedTuple):
    """What the user has said of the errors."""

    robust: bool | None = None
    clusters: Factor | None = None
    weights: str = ""
    """The name of the column with any sampling weights."""
    remedy: str = ""
    """What to write for a model that allows for overdispersion, if there is one."""
    regressions: int = 1
    """How many regressions the model has. Its chance of a false alarm is shared among them."""

    @property
    def is_demanded(self) -> bool:
        """Whether the arguments call for a sandwich, whatever any test says."""
        return bool(self.clusters or self.robust or (self.weights and self.robust is None))

    def taking(self, rows: np.ndarray | slice) -> "Request":
        """Return the request for some of the rows."""
        return self._replace(
            clusters=self.clusters and replace(self.clusters, codes=self.clusters.codes[rows])
        )

    def stated_over(self, units: str) -> AssumptionCheck:
        """Give the reason for a sandwich over some units that needs no test."""
        check = AssumptionCheck("the model's variance", math.nan)
        if self.clusters:
            finding = f"the rows are clustered by {self.clusters.name}"
            check = AssumptionCheck("independent rows", math.nan, finding)
        elif self.weights:
            finding = f"the rows have the sampling weights {self.weights}"
            check = AssumptionCheck("equal weights", math.nan, finding)
        return weighted(check, True, units)


def weighted(
    check: AssumptionCheck, robust: bool | None, over: str, tests: int = 1
) -> AssumptionCheck:
    """Give one of so many tests its weight in a sandwich `over` some units, and say so."""
    if not math.isnan(check.p_value):
        check = replace(check, p_value=among(check.p_value, tests))
    if not (weight := weight_of(check.p_value, robust)):
        return check
    how_far = "are" if weight == 1 else f"are moved {max(weight, 0.01):.0%} of the way to"
    action = f"the standard errors {how_far} those of a sandwich over {over}"
    return replace(check, weight=weight, action=action, references=_REFERENCES)


def variance_checks(fit: WorkingRegression, remedy: str = "") -> list[AssumptionCheck]:
    """Test the variance of each row. A binary or an ordered outcome has none apart from its mean."""
    if not (fit.pearson or fit.is_continuous):
        return []
    left, checks = (1 - fit.leverages).clip(1e-12), []
    dfs = fit.counts * left
    if fit.pearson:
        squares, kurtoses = fit.pearson.residuals**2 / left, fit.pearson.kurtoses
        if found := dispersion_of(squares, kurtoses, dfs):
            finding = (
                f"the {fit.pearson.of} vary {found.ratio:.2g} times as much as the model allows"
            )
            fuller = remedy if found.ratio > 1 else ""
            checks.append(AssumptionCheck(DISPERSION, found.p_value, finding, fuller_model=fuller))
        trend = count_trend(squares, kurtoses, dfs, fit.predictors)
        assumption, what = "equal dispersion", "dispersion"
    else:
        trend = variance_trend(fit.residuals / np.sqrt(left), dfs, fit.predictors, fit.kurtosis)
        assumption, what = EQUAL_VARIANCES, "variance"
    if trend:
        checks.append(
            AssumptionCheck(assumption, trend.p_value, f"the {what} changes with {trend.predictor}")
        )
    return checks


def serial_check(series: Series, robust: bool | None, tests: int) -> AssumptionCheck:
    """Return the test of serial correlation, as one of so many."""
    return weighted(AssumptionCheck("no serial correlation", *series.test), robust, "time", tests)


def assessed(
    fit: WorkingRegression, request: Request, part: WorkingRegression | None = None
) -> Assessment:
    """Check the variances, perhaps on a `part` of the rows, and any serial correlation, and adjust."""
    if request.clusters:
        stated = request.stated_over(request.clusters.name)
        sandwich = replace(fit.sandwich(request.clusters.codes), units=len(request.clusters))
        return Assessment((stated,), adjustment_of(fit.estimates, [(1.0, sandwich)], fit.df))
    on_variances = [] if request.weights else variance_checks(part or fit, request.remedy)
    series = series_of(fit.blocks, fit.residuals, fit.counts)
    tests = (len(on_variances) + bool(series)) * request.regressions
    checks = [weighted(x, request.robust, "rows", tests) for x in on_variances]
    if request.is_demanded and not checks:
        checks = [request.stated_over("rows")]
    sandwiches, of_variances = [], None
    if weight := max((check.weight for check in checks), default=0):
        sandwich = fit.sandwich()
        sandwiches.append(
            (weight, sandwich if request.is_demanded else sandwich.without_chance_lows())
        )
        if fit.is_continuous and not request.weights:
            of_variances = matrix_power(sandwiches[0][1].ratio, weight)
    if series:
        checks.append(check := serial_check(series, request.robust, tests))
        if check.weight:
            design = fit.whitened(slice(0, len(fit.scores)))
            sandwiches.append((check.weight, series.sandwich(design, fit.cov_factor)))
    return Assessment(tuple(checks), adjustment_of(fit.estimates, sandwiches, fit.df, of_variances))


def adjustment_of(
    estimates: Array,
    sandwiches: Sequence[tuple[float, Sandwich]],
    model_df: float = math.inf,
    of_variances: Array | None = None,
) -> Adjustment | None:
    """Multiply the effects of some sandwiches that share one model, each to the power of its weight."""
    if not sandwiches:
        return None
    ratio = np.eye(len(estimates))
    for weight, sandwich in sandwiches:
        half = matrix_power(sandwich.ratio, weight / 2)
        ratio = half @ ratio @ half
    first = sandwiches[0][1]
    return Adjustment(estimates, first.cov_factor, ratio, sandwiches, model_df, of_variances)
