"""The limit of a normal prior as its scale grows, in which only a constraint's direction counts."""

from dataclasses import dataclass, replace

import numpy as np

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Expression, Hypothesis, Region, Values
from bih_pymc.hypotheses.hypothesis import outermost
from bih_pymc.hypotheses.polyhedra import conflict, irredundant
from bih_pymc.probability.estimate import Distribution, Effort, Mass
from bih_pymc.probability.normal.gaussian import Gaussian


@dataclass(frozen=True)
class Vague:
    """A normal distribution centred on zero, widened without end."""

    centred: Gaussian
    variances: Distribution | None = None
    """The prior of the parameters that follow the coefficients, if it serves hypotheses on them."""

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Compute the mass of the cone that a hypothesis becomes."""
        distribution, limit = self._limit(hypothesis)
        return distribution.mass(limit, effort)

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Count the draws in the cone that a hypothesis becomes."""
        distribution, limit = self._limit(hypothesis)
        return distribution.count(limit, effort)

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        """Refuse, since a flat prior has no draws."""
        raise ModelError("The vague prior (sd=inf) has no draws to show. Use a finite sd.")

    def _limit(self, hypothesis: Hypothesis) -> tuple[Distribution, Hypothesis]:
        """Return a proper distribution, and a hypothesis that has the limiting mass under it."""
        size = len(self.centred.mixture.origin)
        if self.variances and min(hypothesis.parameters, default=0) >= size:
            return self.variances, hypothesis
        refusal = f"The vague prior (sd=inf) suits linear inequalities only, and {hypothesis.name}"
        if hypothesis.nonlinear or max(hypothesis.parameters, default=0) >= size:
            raise ModelError(f"{refusal} is nonlinear or names the variance. Use a finite sd.")
        cones = [[Expression(row.terms) for row in region.linear] for region in hypothesis.regions]
        regions = [Region(tuple(irredundant(rows))) for rows in cones if not conflict(rows)]
        if hypothesis.has_equality or not regions:
            raise ModelError(
                f"{refusal} has an equality or a range. Its Bayes factor would grow without "
                "bound (Lindley's paradox). Use a finite sd."
            )
        return self.centred, replace(hypothesis, regions=outermost(regions))
