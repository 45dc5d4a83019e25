"""The encompassing priors of repeated measures and of two-level models."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bih_pymc.hypotheses.expressions import Array, Values
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.priors.normal import NormalPrior
from bih_pymc.priors.prior import Resolution, Update
from bih_pymc.probability.normal.averaging import Averaged
from bih_pymc.probability.normal.hierarchy import Hierarchy

AVERAGED_PRECISION = 0.02


@dataclass(frozen=True, eq=False, repr=False)
class HierarchyPrior(NormalPrior, ABC):
    """Normal coefficients, and variances that have no closed-form posterior."""

    @abstractmethod
    def hierarchy(self, summary: object) -> Hierarchy:
        """Return the posterior."""

    @abstractmethod
    def draw_variances(self, rng: np.random.Generator, size: int) -> Array:
        """Draw the parameters that follow the coefficients, one draw in each row."""

    def _variances(self, rng: np.random.Generator, size: int) -> Values:
        return dict(enumerate(self.draw_variances(rng, size).T, len(self.names)))

    def resolve(self, summary: object, hypotheses: Sequence[Hypothesis]) -> Resolution:
        """Return this prior, unless it belongs to another model."""
        self.hierarchy(summary)
        return Resolution(self)

    def condition(self, summary: object) -> Update:
        """Return this prior and its posterior."""
        posterior = Averaged(replace(self.hierarchy(summary), scaling=self.scaling))
        evidence = None if self.vague else posterior.log_evidence
        prior = self.given_variances(self._variances)
        return Update(prior, posterior, self, evidence, AVERAGED_PRECISION)
