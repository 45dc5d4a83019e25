"""The encompassing prior on the link scale, and the two distributions that follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Hypothesis, Parameters, Values
from bih_pymc.hypotheses.expressions import linear_rows
from bih_pymc.hypotheses.standardized import at_variances, is_conditionally_normal
from bih_pymc.models.generalized.density import PriorDensity
from bih_pymc.models.generalized.posterior import PosteriorDensity, posterior_density
from bih_pymc.models.generalized.scales import default_sd_priors
from bih_pymc.models.generalized.studies import OverTau
from bih_pymc.models.generalized.summary import GeneralizedSummary
from bih_pymc.models.regression.likelihoods import KnownVariances
from bih_pymc.models.regression.parameter_priors import (
    HalfT,
    Hyperparameters,
    InverseChiSquare,
    ParameterPrior,
)
from bih_pymc.priors.builder_prior import triangular
from bih_pymc.priors.encompassing import Encompassing
from bih_pymc.priors.layout import FirstFit
from bih_pymc.priors.normal import NormalPrior
from bih_pymc.priors.prior import (
    CHAIN_PRECISION,
    EXACT_PRECISION,
    PriorRule,
    PriorRules,
    Resolution,
    Summary,
    Update,
)
from bih_pymc.probability.choice import best_mass
from bih_pymc.probability.counting import count_draws
from bih_pymc.probability.estimate import Effort, Estimate, Mass
from bih_pymc.probability.weighted import ByDensity


@dataclass(frozen=True, eq=False, repr=False)
class JointPrior(NormalPrior):
    """Normal coefficients, and a prior for each other variable."""

    other_priors: tuple[ParameterPrior, ...] = ()

    def __repr__(self) -> str:
        return "; ".join([super().__repr__(), *map(str, self.other_priors)])

    def widened(self, factor: float) -> Self:
        """Return the prior with a multiple of the coefficients' SDs, and of the scale of each SD."""
        return replace(
            super().widened(factor),
            other_priors=tuple(other.widened(factor) for other in self.other_priors),
        )

    def checked(self, summary: Summary, hypotheses: Sequence[Hypothesis]) -> Resolution:
        """Return this prior as it is, unless it has the parameters of another model."""
        assert isinstance(summary, GeneralizedSummary)
        if [other.variable for other in self.other_priors] != [
            other.variable for other in summary.fit.density.other_priors
        ]:
            raise ModelError(f"{self.refusal}.")
        return super().checked(summary, hypotheses)

    def posterior(self, summary: GeneralizedSummary) -> PosteriorDensity:
        """Return the density of the posterior, whitened at its mode."""
        return posterior_density(summary.rows, self, self.other_priors).started(summary.fit.outline)

    def condition(self, summary: GeneralizedSummary) -> Update:
        """Return this prior and its posterior."""
        kind = OverTau if isinstance(summary.rows.likelihood, KnownVariances) else ByDensity
        prior = PriorDensity(summary.rows, self, self.other_priors)
        posterior = kind(self.posterior(summary))
        precision = CHAIN_PRECISION if summary.rows.random_effects else EXACT_PRECISION
        return Update(_Prior(prior), posterior, posterior.evidence, precision)


@dataclass(frozen=True)
class _Prior(ByDensity):
    """A prior that can be drawn from, and whose coefficients are normal given the other parameters."""

    density: PriorDensity

    def evidence(self, effort: Effort) -> Estimate:
        return Estimate(0.0)

    def _inside(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        normal = self.density.normal

        def exact() -> Mass | None:
            is_plain = (
                max(hypothesis.parameters, default=0) < len(normal.names) and not normal.scaling
            )
            if is_plain or is_conditionally_normal(hypothesis, range(len(normal.names))):
                return normal.given_variances(self._spreads).mass(hypothesis, effort)
            return None

        count = partial(self.count, hypothesis, effort)
        integrator = partial(self._integrator, effort.rng)
        return best_mass(hypothesis, effort, exact=exact, count=count, integrator=integrator)

    def _spreads(self, rng: np.random.Generator, size: int) -> Values:
        values = self.density.values(self.density.prior_points(rng, size))
        return dict(enumerate(values.T[self.density.count :], self.density.count))

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        return count_draws(self, hypothesis, effort, 20 * len(self.density.mode))

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        values = self.density.values(self.density.prior_points(rng, size))
        return {position: values[:, position] for position in hypothesis.parameters}


class _WithLevel(NamedTuple):
    """A summary as the default rule sees it, in which a Cox model has a level too."""

    parameters: Parameters
    fit: FirstFit
    variances: dict[int, float]
    sample: str = ""
    notes: tuple[str, ...] = ()

    def first_fit(self, known_variance: float | None) -> FirstFit:
        return self.fit


def _resolved(
    settings: Encompassing, summary: GeneralizedSummary, hypotheses: Sequence[Hypothesis]
) -> Resolution:
    variance = summary.first_fit().variance
    scales = Hyperparameters(
        settings.effect_scale or variance**0.5,
        settings.effect_df,
        settings.sigma2_scale or variance,
        settings.sigma2_df,
    )
    other_priors, parameters = summary.rows.parameter_priors(scales), summary.parameters
    is_scale_given = settings.effect_scale is not None
    _require_suited(settings, other_priors)
    as_written = hypotheses
    if not summary.rows.has_score_variance:  # Then no part of the prior grows with an SD.
        hypotheses = [at_variances(hypothesis, summary.variances) for hypothesis in hypotheses]
    settings = replace(settings, effect_scale=None, effect_df=2.0)
    if summary.rows.likelihood.has_level:
        normal, _, notes = settings.coefficients(summary, hypotheses)
        if not is_scale_given:
            other_priors = default_sd_priors(other_priors, summary, normal.centre, as_written)
        return Resolution(JointPrior(**vars(normal), other_priors=other_priors), notes)
    differences = summary.whole.differences
    moves = dict(enumerate(linear_rows(differences, np.zeros(len(differences)))))
    whole = _WithLevel(Parameters(summary.whole.variables), summary.first_fit(), {})
    normal, _, notes = settings.coefficients(
        whole, [each.substituted(moves) for each in hypotheses]
    )
    centre, root = differences @ normal.centre, triangular(differences @ normal.root)
    return Resolution(JointPrior(tuple(parameters.names), centre, root), notes)


def _require_suited(settings: Encompassing, other_priors: Sequence[ParameterPrior]) -> None:
    if settings.is_vague:
        raise ModelError(
            "This model needs a proper prior. Give sd a finite value, or leave it out."
        )
    if settings.sigma2:
        raise ModelError("This model cannot take sigma2 as known.")
    sets_variance = settings.sigma2_scale is not None or settings.sigma2_df != 1
    if sets_variance and not any(isinstance(other, InverseChiSquare) for other in other_priors):
        raise ModelError("This model has no sigma2 for sigma2_scale and sigma2_df to set.")
    if settings.sets_effects and not any(isinstance(other, HalfT) for other in other_priors):
        raise ModelError("This model has no SD for effect_scale and effect_df to set.")


GENERALIZED_RULES: PriorRules = {
    Encompassing: PriorRule(_resolved),
    JointPrior: PriorRule(JointPrior.checked, JointPrior.condition),
}
