"""Hypotheses that share no correlation are weighed apart, each set on the columns that it names.

The more columns a matrix has, the narrower the prior of each correlation must be. So in one
matrix for all hypotheses, a rival about other columns would change a Bayes factor.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bih_pymc.hypotheses import Array, Hypothesis, Region, Values
from bih_pymc.hypotheses.hypothesis import naming, unconstrained
from bih_pymc.probability.counting import count_draws
from bih_pymc.probability.estimate import Distribution, Effort, Estimate, Mass


@dataclass(frozen=True)
class IndependentParts:
    """Independent distributions, with the one that `owners` names for each correlation."""

    parts: Sequence[Distribution]
    owners: Mapping[int, int]

    def _owners_of(self, positions: Iterable[int]) -> set[int]:
        return {self.owners[position] for position in positions}

    def mass(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        """Compute the mass of a hypothesis, or of a union of hypotheses from several parts."""
        if len(owners := self._owners_of(hypothesis.parameters)) < 2:
            return self.parts[min(owners, default=0)].mass(hypothesis, effort)
        regions: dict[int, list[Region]] = {}
        for region in hypothesis.regions:
            (owner,) = self._owners_of(region.parameters)
            regions.setdefault(owner, []).append(region)
        outside, effort = Estimate(0.0), effort.scaled(1 / math.sqrt(len(regions)))
        for owner, own in regions.items():
            # The union fails only if it fails in each part.
            mass = self.parts[owner].mass(replace(hypothesis, regions=tuple(own)), effort)
            if mass.outside is None:
                return mass
            outside *= mass.outside
        return Mass.beyond(outside)

    def count(self, hypothesis: Hypothesis, effort: Effort) -> Mass:
        if len(owners := self._owners_of(hypothesis.parameters)) < 2:
            return self.parts[min(owners, default=0)].count(hypothesis, effort)
        return count_draws(self, hypothesis, effort, cost=4 * len(self.owners))

    def draw(self, hypothesis: Hypothesis, rng: np.random.Generator, size: int) -> Values:
        """Draw each correlation that a hypothesis names from its part."""
        values: dict[int, Array] = {}
        for owner in sorted(self._owners_of(hypothesis.parameters)):
            own = [k for k in hypothesis.parameters if self.owners[k] == owner]
            drawn = self.parts[owner].draw(naming(unconstrained(), own), rng, size)
            values |= {position: drawn[position] for position in own}
        return values
