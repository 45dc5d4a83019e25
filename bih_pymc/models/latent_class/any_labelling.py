"""Hypotheses on classes, which hold if some labelling satisfies them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Hypothesis, Values, parameter
from bih_pymc.models.latent_class.labellings import Labellings
from bih_pymc.probability.estimate import Distribution, Effort, Estimate, Mass


@dataclass(frozen=True)
class AnyLabelling:
    """The mass of the event that some labelling of the classes satisfies a hypothesis."""

    fixed: Distribution
    places: NDArray[np.intp]
    is_symmetric: bool = True
    """Whether `fixed` treats the classes alike. The chains of an extended model need not."""
    is_exact: bool = False
    labelled: Distribution | None = None
    """A simpler distribution that becomes `fixed` if its classes are shuffled."""

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Compute the mass by the best route."""
        if self.labelled and not hypothesis.has_equality:
            labellings = Labellings(hypothesis, self.places)
            if not labellings.are_disjoint:
                # The union over all labellings has one mass whichever class has which prior.
                return self.labelled.mass(labellings.joined, effort)
        return self._joined(self.fixed.mass, hypothesis, effort)

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Count draws."""
        return replace(self, is_exact=False)._joined(self.fixed.count, hypothesis, effort)

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        """Draw, each time under the labelling that comes nearest to the hypothesis."""
        labellings = Labellings(hypothesis, self.places)
        every = tuple(map(parameter, range(self.places.size)))
        return labellings.nearest(self.fixed.draw(replace(hypothesis, equalities=every), rng, size))

    def _joined(
        self, mass: Callable[[Hypothesis, Effort], Mass], hypothesis: Hypothesis, effort: Effort
    ) -> Mass:
        labellings = Labellings(hypothesis, self.places)
        if hypothesis.has_equality and not self.is_symmetric:
            raise ModelError(
                "In an extended latent class model, write an equality with '~' and delta=."
            )
        if self.is_exact and labellings.are_disjoint and len(labellings.joined.regions) > 1:
            copies = Estimate(math.log(labellings.equality_sets * len(labellings.joined.regions)))
            inside = mass(hypothesis, effort).inside * copies
            if hypothesis.has_equality or inside.log_value < -0.1:
                return Mass(inside, None if hypothesis.has_equality else inside.complement())
        joined = mass(labellings.joined, effort)
        return Mass(joined.inside * Estimate(math.log(labellings.equality_sets)), joined.outside)
