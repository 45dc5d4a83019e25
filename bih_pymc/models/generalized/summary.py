"""The data of a generalised model, its parameters, and what a first fit says of both."""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from bih_pymc.errors import DataError
from bih_pymc.hypotheses import Parameters, Role, Variable, parameter
from bih_pymc.models.generalized.first_fit import PenalisedFit
from bih_pymc.models.generalized.rows import ModelRows
from bih_pymc.models.linear.score_variance import ScoreVariances, variance_ratios
from bih_pymc.models.regression.parameter_priors import Hyperparameters
from bih_pymc.models.regression.predictor import Predictor
from bih_pymc.priors.layout import FirstFit

SCORE_VARIANCE = Variable("score_variance", bounds=(0.0, math.inf), role=Role.VARIANCE)
MOST_COEFFICIENTS, MOST_MIXED = 200, 100

_OVERDISPERSED_Z, _OVERDISPERSED_RATIO = 2.6, 1.2


@dataclass(frozen=True, eq=False)
class GeneralizedSummary:
    """All rows, since a likelihood that is not normal has no shorter sufficient statistics."""

    rows: ModelRows
    whole: Predictor
    """The coefficients with their level, even where the likelihood has none."""
    sample: str
    notes: tuple[str, ...]
    given_fit: FirstFit | None = None
    """The first fit of the same model in another form, which gives both one default prior."""

    def __post_init__(self) -> None:
        size = len(self.whole.layout.constant)
        if size > (most := MOST_MIXED if self.rows.random_effects else MOST_COEFFICIENTS):
            raise DataError(f"The model has {size:,} coefficients, past the limit of {most}.")

    @property
    def predictor(self) -> Predictor:
        """The coefficients that the user names."""
        return self.whole if self.rows.likelihood.has_level else self.whole.without_level

    @cached_property
    def parameters(self) -> Parameters:
        """The coefficients, the likelihood's further parameters, and those of any random effects."""
        predictor, other_priors = (
            self.predictor,
            self.rows.parameter_priors(Hyperparameters(1, 1, 1, 1)),
        )
        variables = [*predictor.variables, *(other.variable for other in other_priors)]
        if not self.rows.has_score_variance:
            parameters = Parameters(variables, derived=predictor.means)
            parameters.are_logarithms = " log" in self.rows.likelihood.scale
            return parameters
        total = parameter(len(Parameters(variables).names))
        variances = ScoreVariances(
            dict.fromkeys(range(len(predictor.layout.constant)), total),
            partial(variance_ratios, self.rows.blocks, self.rows.likelihood.y),
        )
        return Parameters([*variables, SCORE_VARIANCE], variances, predictor.means)

    @cached_property
    def fit(self) -> PenalisedFit:
        """The first fit."""
        return PenalisedFit(self.rows, self.whole)

    @property
    def variances(self) -> dict[int, float]:
        """The estimate of each parameter beside the coefficients, by its position."""
        size = self.fit.density.count
        return dict(enumerate(self.fit.outline[0, size:].tolist(), size))

    def first_fit(self, known_variance: float | None = None) -> FirstFit:
        """Return the estimates of the `whole` coefficients, with the latent error for a residual."""
        return self.given_fit or self.fit.as_normal

    @cached_property
    def caveats(self) -> tuple[str, ...]:
        """A sentence on overdispersion, if the score test of Dean & Lawless (1989) shows some that matters."""
        (likelihood, _, counts), name = self.rows.compact, self.whole.design.outcome.name
        if not likelihood.remedy_for_overdispersion:
            return ()
        (score, weight), spent = self.fit.residuals
        counts = np.ones(len(score)) if counts is None else counts
        left = 1 - spent / counts.sum()
        seen, expected = counts @ score**2, left * (counts @ weight)
        z = (seen - expected) / math.sqrt(counts @ (2 * weight**2 + weight) + 1e-300)
        if not (left > 1e-9 and z > _OVERDISPERSED_Z and seen > _OVERDISPERSED_RATIO * expected):
            return ()
        return (
            f"But {name} is overdispersed: it varies about {seen / expected:.1f} times as much as this "
            f"model allows, so the evidence is overstated. {likelihood.remedy_for_overdispersion}",
        )
