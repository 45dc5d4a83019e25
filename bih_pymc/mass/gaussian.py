"""Hypotheses under a normal distribution or a scale mixture of normals."""

import math
from dataclasses import dataclass, replace
from functools import partial

from bih_pymc.errors import HypothesisError
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.mass.counting import counted_mass
from bih_pymc.mass.estimate import Effort, Estimate, Mass
from bih_pymc.mass.mixture import NormalMixture
from bih_pymc.mass.unions import union_mass


@dataclass(frozen=True)
class Gaussian:
    """The coefficients of a mixture as the first parameters, and its variance as the last."""

    mixture: NormalMixture

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Compute the mass of a hypothesis by the best route."""
        if any(self._variance in region.parameters for region in hypothesis.regions):
            return self.count(hypothesis, effort)
        mixture, density = self._given(hypothesis)
        if not hypothesis.regions[0].parameters:
            return Mass(density or Estimate(0.0))
        return _times(density, union_mass(mixture, hypothesis.regions, effort))

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Count independent draws, made under the equalities if there are any."""
        mixture, density = self._given(hypothesis)
        draw = partial(mixture.draw, hypothesis.parameters, effort.rng)
        return _times(density, counted_mass(draw, hypothesis, effort.precision))

    @property
    def _variance(self) -> int:
        return len(self.mixture.origin)

    def _given(self, hypothesis: Hypothesis) -> tuple[NormalMixture, Estimate | None]:
        """Condition on the equalities, and return their joint density at zero as well."""
        if not hypothesis.has_equality:
            return self.mixture, None
        on_variance = [row for row in hypothesis.equalities if self._variance in row.parameters]
        if hypothesis.nonlinear_equalities or any(len(row.terms) > 1 for row in on_variance):
            raise HypothesisError(
                f"{hypothesis.name} has a nonlinear equality, which no draw can meet. Write it as "
                "a linear one, or as an about-equality with '~' and delta=."
            )
        mixture = self.mixture
        if rows := [row for row in hypothesis.equalities if row not in on_variance]:
            mixture = mixture.restricted(rows)
        for row in on_variance:
            mixture = replace(
                mixture,
                log_variance=math.log(-row.constant / row.terms[0][1]),
                log_constant=mixture.log_constant - math.log(abs(row.constant)),
            )
        log_density = mixture.log_evidence - self.mixture.log_evidence
        return mixture, Estimate(log_density) * self.mixture.certainty


def _times(density: Estimate | None, mass: Mass) -> Mass:
    return mass if density is None else Mass(density * mass.inside)
