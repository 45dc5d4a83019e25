"""An encompassing prior whose variances have no closed-form posterior, as with a covariance matrix."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from bih_pymc.hypotheses import Array, Values
from bih_pymc.priors.normal import NormalPrior
from bih_pymc.priors.prior import Update
from bih_pymc.probability.normal.averaging import Averaged
from bih_pymc.probability.normal.hierarchy import Hierarchy

AVERAGED_PRECISION = 0.02


@dataclass(frozen=True, eq=False, repr=False)
class HierarchyPrior[S](NormalPrior, ABC):
    """Normal coefficients and some variances, for sufficient statistics of the type S."""

    @abstractmethod
    def hierarchy(self, summary: S) -> Hierarchy:
        """Return the posterior, as it is if no part of the prior grows with an SD."""

    @abstractmethod
    def draw_variances(self, rng: np.random.Generator, size: int) -> Array:
        """Draw the parameters that follow the coefficients, one draw in each row."""

    def _variances(self, rng: np.random.Generator, size: int) -> Values:
        return dict(enumerate(self.draw_variances(rng, size).T, len(self.names)))

    def posterior(self, summary: S) -> Hierarchy:
        """Return the posterior, with any part of the prior that grows with an SD."""
        return replace(self.hierarchy(summary), scaling=self.scaling)

    def condition(self, summary: S) -> Update:
        """Return this prior and its posterior."""
        posterior = Averaged(self.posterior(summary))
        evidence = None if self.vague else posterior.log_evidence
        prior = self.given_variances(self._variances)
        return Update(prior, posterior, evidence, AVERAGED_PRECISION)
