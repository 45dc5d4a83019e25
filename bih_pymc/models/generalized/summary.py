"""The data of a generalised model, its parameters, and what a pilot fit says of both."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from bih_pymc.hypotheses import Array, Parameters
from bih_pymc.models.regression.likelihoods import Binomial, Poisson
from bih_pymc.models.regression.spec import RegressionSpec
from bih_pymc.priors.pilot import PilotEstimate

if TYPE_CHECKING:  # These load the compiled kernels, which a linear model does without.
    from bih_pymc.models.generalized.pilot_fit import PenalisedFit
    from bih_pymc.models.generalized.rows import ModelRows

MOST_COEFFICIENTS, MOST_MIXED = 200, 100
"""The limits without and with random effects. Importance sampling loses efficiency with each dimension."""

_OVERDISPERSED_Z, _OVERDISPERSED_RATIO = 2.6, 1.2
"""Overdispersion is reported if it is significant at 0.5%, and widens standard errors by about a tenth."""
_REMEDIES: dict[type, str] = {
    Binomial: "Give each row an effect of its own in multilevel().",
    Poisson: "Use family='negativebinomial'.",
}
"""What to do about overdispersion, for the likelihoods whose mean fixes their variance."""


class RemlFit(Protocol):
    """A fit by restricted maximum likelihood."""

    @property
    def pilot_estimate(self) -> PilotEstimate: ...

    @property
    def other_estimates(self) -> Array: ...


@dataclass(frozen=True, eq=False)
class GeneralizedSummary:
    """All rows, since a likelihood that is not normal has no shorter sufficient statistics."""

    spec: RegressionSpec
    two_level: RemlFit | None = None
    """A quicker fit, which takes the place of the penalised one in the default prior of a two-level model."""

    @property
    def parameters(self) -> Parameters:
        return self.spec.parameters

    @cached_property
    def rows(self) -> "ModelRows":
        from bih_pymc.models.generalized.rows import ModelRows

        return ModelRows.of(self.spec)

    @cached_property
    def fit(self) -> "PenalisedFit":
        from bih_pymc.models.generalized.pilot_fit import PenalisedFit

        return PenalisedFit(self.rows)

    @property
    def variances(self) -> dict[int, float]:
        """The estimates of the variances, SDs and all else that is no coefficient, by their positions."""
        if self.two_level:
            values = self.spec.variance_values(self.two_level.other_estimates[None])
            return {position: float(value[0]) for position, value in values.items()}
        size = self.fit.density.n_coefficients
        return dict(enumerate(self.fit.mode_and_axes[0, size:].tolist(), size))

    def pilot_estimate(self, known_variance: float | None = None) -> PilotEstimate:
        """Return the estimates of the `whole` coefficients, with the latent error for a residual."""
        return self.two_level.pilot_estimate if self.two_level else self.fit.as_normal

    @cached_property
    def caveats(self) -> tuple[str, ...]:
        """A sentence on overdispersion, if the score test of Dean & Lawless (1989) shows some that matters."""
        if not (remedy := _REMEDIES.get(type(self.spec.likelihood))):
            return ()
        counts, name = self.rows.counts, self.spec.whole.design.outcome.name
        (score, weight), edf = self.fit.derivatives_and_edf
        left = 1 - edf / counts.sum()
        seen, expected = counts @ score**2, left * (counts @ weight)
        z = (seen - expected) / math.sqrt(counts @ (2 * weight**2 + weight) + 1e-300)
        if not (left > 1e-9 and z > _OVERDISPERSED_Z and seen > _OVERDISPERSED_RATIO * expected):
            return ()
        return (
            f"But {name} is overdispersed: it varies about {seen / expected:.1f} times as much as this "
            f"model allows, so the evidence is overstated. {remedy}",
        )
