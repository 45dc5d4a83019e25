"""The checks of a regression's assumptions, for each kind of fit."""

import math
from typing import cast

import numpy as np

from bih_pymc.assumptions import proportionality
from bih_pymc.assumptions.adjustment import Assessment
from bih_pymc.assumptions.checks import AssumptionCheck
from bih_pymc.assumptions.consistency import with_bias
from bih_pymc.assumptions.mixed import assessed_mixed
from bih_pymc.assumptions.rows import assessed
from bih_pymc.data.weighing import MOST_REPEATED
from bih_pymc.hypotheses import Array
from bih_pymc.models.generalized.summary import GeneralizedSummary
from bih_pymc.models.linear.assessment import assess_linear
from bih_pymc.models.linear.group_variances import GroupVariances, LinearData
from bih_pymc.models.regression.families.proportions import Beta, BetaBinomial
from bih_pymc.models.regression.likelihoods import Cumulative
from bih_pymc.models.regression.links import LINKS
from bih_pymc.models.regression.spec import RegressionSpec
from bih_pymc.models.univariate.comparison_checks import assessed_without_level, with_hazards
from bih_pymc.models.univariate.restated import (
    mixed_fit,
    pilot_factor,
    student_rows,
    with_changes,
    working_rows,
)

_MEAN_SHARES = AssumptionCheck(
    "a beta distribution",
    math.nan,
    "the fitted means differ from the mean proportions",
    fuller_model="compare the means with family='gaussian', or with family='binomial' for successes",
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
        return assessed(student_rows(spec, data), spec.request)
    return _of_generalized(data)


def _of_generalized(data: GeneralizedSummary) -> Assessment:
    spec, request = data.spec, data.spec.request
    if not spec.likelihood.has_level:
        return assessed_without_level(data)
    if spec.random_effects:
        mixed, others, places = mixed_fit(data)
        rows, assessment = mixed.rows, assessed_mixed(mixed, request.taking(places))
    else:
        rows, others = working_rows(data)
        assessment = assessed(rows, request.taking(data.rows.places))
    if not spec.random_effects and isinstance(spec.likelihood, Beta | BetaBinomial):
        return with_bias(
            assessment,
            rows.estimates,
            pilot_factor(data),
            _of_mean_shares(data),
            _MEAN_SHARES,
            request.robust,
        )
    # The check lists each event.
    if spec.likelihood.is_timed and spec.likelihood.cases <= MOST_REPEATED:
        return with_hazards(assessment, data)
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
    return with_changes(assessment, spec, changes.times(factor), estimates, proportionality.ODDS)


def _of_mean_shares(data: GeneralizedSummary) -> tuple[Array, Array]:
    """Take one step towards the quasi-likelihood estimates of Papke & Wooldridge (1996), for `with_bias`."""
    rows, design = data.rows, data.rows.matrix.T @ pilot_factor(data)
    own = rows.likelihood
    link, trials = (
        (own.link, own.trials) if isinstance(own, BetaBinomial) else (LINKS["logit"], 1.0)
    )
    means, weights = link.chance(data.fit.eta, 0.0, np), rows.counts * trials
    slopes = means * link.derivatives(data.fit.eta).score
    scores = design * (weights * (own.shown - means))[:, None]
    inverse = np.linalg.pinv(design.T * (weights * slopes) @ design, hermitian=True)
    return inverse @ scores.sum(axis=0), inverse @ (scores.T / rows.counts) @ scores @ inverse
