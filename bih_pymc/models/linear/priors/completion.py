"""Priors that give the completion of each hypothesis, its equalities alone, a prior of its own."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Hypothesis, Values, unconstrained
from bih_pymc.probability.estimate import Effort, Estimate, Mass
from bih_pymc.probability.normal.cells import is_one_contrast
from bih_pymc.probability.normal.gaussian import Gaussian
from bih_pymc.probability.normal.mixture import NormalMixture
from bih_pymc.probability.normal.students import Students
from bih_pymc.probability.normal.unions import Mixture, union_inside, union_mass


@dataclass(frozen=True)
class Completion:
    """The prior and the posterior under some equalities, and their evidence on any common scale."""

    prior: Mixture
    posterior: Mixture
    evidence: Estimate


type Completing = Callable[[Hypothesis], Completion]


@dataclass(frozen=True)
class Split:
    """One side of a Bayes factor. The fit also holds that of the completion against the whole model."""

    complete: Completing
    whole: Estimate | None = None
    """The evidence of the unconstrained model, on the posterior's side only."""

    def mixture(self, hypothesis: Hypothesis) -> Mixture:
        """Return the distribution under the equalities."""
        completion = self.complete(hypothesis)
        return completion.posterior if self.whole else completion.prior

    def _times(self, hypothesis: Hypothesis, mass: Mass) -> Mass:
        if not hypothesis.has_equality:
            return mass
        factor = self.complete(hypothesis).evidence / self.whole if self.whole else Estimate(0.0)
        return Mass(mass.inside * factor)

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Compute the mass of the inequalities under the completion."""
        regions, mixture = hypothesis.regions, self.mixture(hypothesis)
        if not regions[0].parameters:
            return self._times(hypothesis, Mass(Estimate(0.0)))
        rows = [row for region in regions for row in region.linear]
        if isinstance(mixture, Students) and not is_one_contrast(rows):
            # Quadrature would take each member at each of very many nodes.
            inside = mixture.cone_mass(hypothesis, effort)
            if hypothesis.has_equality:
                return self._times(hypothesis, Mass(inside))
            mass = Mass(inside, inside.complement())
            if inside.log_value < math.log(0.5) or mass.error <= effort.precision:
                return mass
        if hypothesis.has_equality:
            return self._times(hypothesis, Mass(union_inside(mixture, regions, effort)))
        return union_mass(mixture, regions, effort)

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Count draws, where the distribution has them."""
        if not isinstance(mixture := self.mixture(hypothesis), NormalMixture):
            raise ModelError("This prior is integrated, not drawn from. Leave out method='count'.")
        counted = Gaussian(mixture).count(replace(hypothesis, equalities=()), effort)
        return self._times(hypothesis, counted)

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        """Draw from the unconstrained posterior, where it has draws."""
        mixture = self.mixture(unconstrained())
        if not self.whole or not isinstance(mixture, NormalMixture):
            raise ModelError(
                "This prior is integrated, not drawn from, so it has no draws to show. For the "
                "picture, evaluate under priors.Encompassing()."
            )
        return mixture.draw(hypothesis.parameters, rng, size)
