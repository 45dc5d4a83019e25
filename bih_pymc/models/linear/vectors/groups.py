"""The posterior of coefficients that all people share, where each group has its own covariance."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bih_pymc.hypotheses import Array, Values
from bih_pymc.probability.normal.hierarchy import Hierarchy
from bih_pymc.probability.resampling import Weighted


@dataclass(frozen=True)
class CovarianceByGroup(Hierarchy):
    """The product of the groups' likelihoods. A point is the concatenation of a point for each group."""

    groups: Sequence[Hierarchy]

    @cached_property
    def _parts(self) -> list[Hierarchy]:
        """The groups under the present prior, which equalities may have restricted."""
        return [replace(part, prior=self.prior) for part in self.groups]

    def _split(self, points: Array) -> list[tuple[Hierarchy, Array]]:
        ends = np.cumsum([len(part.central) for part in self._parts])[:-1]
        return list(zip(self._parts, np.hsplit(points, ends), strict=True))

    @property
    def central(self) -> Array:
        return np.concatenate([part.central for part in self._parts])

    @property
    def blocks(self) -> NDArray[np.intp]:
        return np.concatenate([x.blocks * len(self.groups) + k for k, x in enumerate(self._parts)])

    def quadratic(self, points: Array) -> tuple[Array, Array]:
        joint, constant = np.zeros(()), np.zeros(())
        for part, some in self._split(points):
            more, rest = part.quadratic(some)
            joint, constant = joint + more, constant + rest
        return joint, constant

    def variances(self, points: Array) -> Values:
        columns = (x for part, some in self._split(points) for x in part.variances(some).values())
        return dict(enumerate(columns, len(self.prior.origin)))

    @property
    def _alone(self) -> list[Hierarchy]:
        """Each part as if its rows were all. A flat prior would not hold the others' coefficients."""
        return [replace(part, prior=replace(self.prior, flat=False)) for part in self.groups]

    def rough_draws(self, rng: np.random.Generator, size: int = 2000) -> Array:
        drawn = [part.rough_draws(rng, size) for part in self._alone]
        return np.hstack([each[: min(map(len, drawn))] for each in drawn])

    def chained(self, rng: np.random.Generator, size: int) -> Weighted | None:
        """Run each part's chain alone, and correct by weights for the coefficients that the parts share."""
        pairs = [(part, drawn.points) for part in self._alone if (drawn := part.chained(rng, size))]
        if len(pairs) < len(self.groups):
            return None
        points = np.hstack([some for _, some in pairs])
        return Weighted(points, self.log_density(points) - sum(x.log_density(y) for x, y in pairs))

    @property
    def collapsed(self) -> "CovarianceByGroup | None":
        """The posterior with each part's covariance integrated out, if all parts allow that."""
        parts = [collapsed for part in self._parts if (collapsed := part.collapsed)]
        if self.scaling or len(parts) < len(self.groups):
            return None
        return CovarianceByGroup(self.prior, parts)
