"""The encompassing prior of a generalised or a mixed model, on the scale of its linear predictor."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Hypothesis, Parameters
from bih_pymc.hypotheses.expressions import linear_rows
from bih_pymc.hypotheses.standardized import at_variances
from bih_pymc.models.generalized.scales import default_sd_priors
from bih_pymc.models.generalized.summary import GeneralizedSummary
from bih_pymc.models.regression.parameter_priors import (
    HalfT,
    Hyperparameters,
    InverseChiSquare,
    ParameterPrior,
)
from bih_pymc.models.regression.prior import JointPrior
from bih_pymc.priors.cholesky import triangular
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.pilot import PilotEstimate
from bih_pymc.priors.prior import (
    PriorRule,
    PriorRules,
    Resolution,
)


class _WithLevel(NamedTuple):
    """A summary as the default rule sees it, in which a Cox model has a level too."""

    parameters: Parameters
    fit: PilotEstimate
    variances: dict[int, float]

    def pilot_estimate(self, known_variance: float | None) -> PilotEstimate:
        return self.fit


def _resolved(
    settings: Encompassing, summary: GeneralizedSummary, hypotheses: Sequence[Hypothesis]
) -> Resolution:
    variance = summary.pilot_estimate().variance
    sigma2_scale, sigma2_df = settings.sigma2_scale or variance, settings.sigma2_df
    if summary.two_level:  # As in a linear model, a bound on sigma2 may be its prior median.
        residual = settings.variances(np.array([variance]), hypotheses, summary.spec.whole.size)
        sigma2_scale, sigma2_df = float(residual.scales[0]), float(residual.dfs[0])
    scales = Hyperparameters(
        settings.effect_scale or variance**0.5, settings.effect_df, sigma2_scale, sigma2_df
    )
    others, parameters = summary.spec.other_priors(scales), summary.parameters
    is_scale_given = settings.effect_scale is not None
    _require_suited(settings, others, summary.spec.is_two_level)
    as_written = hypotheses
    if not summary.spec.has_score_variance:  # Then no part of the prior grows with an SD.
        hypotheses = [at_variances(hypothesis, summary.variances) for hypothesis in hypotheses]
    settings = replace(settings, effect_scale=None, effect_df=2.0)
    if summary.spec.likelihood.has_level:
        normal, notes = settings.coefficients(summary, hypotheses)
        if not is_scale_given:
            others = default_sd_priors(others, summary, normal.centre, as_written)
        return Resolution(JointPrior(**vars(normal), others=others), notes)
    differences = summary.spec.whole.differences
    moves = dict(enumerate(linear_rows(differences, np.zeros(len(differences)))))
    whole = _WithLevel(Parameters(summary.spec.whole.variables), summary.pilot_estimate(), {})
    normal, notes = settings.coefficients(whole, [each.substituted(moves) for each in hypotheses])
    centre, cov_factor = differences @ normal.centre, triangular(differences @ normal.cov_factor)
    if not is_scale_given:
        others = default_sd_priors(others, summary, centre, as_written)
    names = tuple(parameters.names)[: len(centre)]
    return Resolution(JointPrior(names, centre, cov_factor, others=others), notes)


def _checked(
    prior: JointPrior, summary: GeneralizedSummary, hypotheses: Sequence[Hypothesis]
) -> Resolution:
    """Return a resolved prior as it is, unless it has the parameters of another model."""
    if [other.variable for other in prior.others] != summary.spec.other_variables:
        raise ModelError(f"{prior.refusal}.")
    return prior.checked(summary, hypotheses)


def _require_suited(
    settings: Encompassing, others: Sequence[ParameterPrior], is_two_level: bool
) -> None:
    if settings.is_vague and not is_two_level:
        raise ModelError(
            "This model needs a proper prior. Give sd a finite value, or leave it out."
        )
    if settings.sigma2 and is_two_level:
        raise ModelError("multilevel cannot take sigma2 as known. Set sigma2_scale and sigma2_df.")
    if settings.sigma2:
        raise ModelError("This model cannot take sigma2 as known.")
    sets_variance = settings.sigma2_scale is not None or settings.sigma2_df != 1
    if sets_variance and not any(isinstance(other, InverseChiSquare) for other in others):
        raise ModelError("This model has no sigma2 for sigma2_scale and sigma2_df to set.")
    if settings.sets_effects and not any(isinstance(other, HalfT) for other in others):
        raise ModelError("This model has no SD for effect_scale and effect_df to set.")


GENERALIZED_RULES: PriorRules = {
    Encompassing: PriorRule(_resolved),
    JointPrior: PriorRule(_checked),
}
