"""Which outcomes of a path model have correlated errors, and the matrices that this allows.

Outcomes with no path between them, such as parallel mediators, share causes that the model lacks. Their
errors are correlated. Those of an outcome and its ancestor are not, since the path stands for that.

The correlation matrix is built row by row from partial correlations, as in a C-vine (Lewandowski, Kurowicka
& Joe, 2009). Each outcome is a unit vector that is orthogonal to those of its ancestors, so that any partial
correlations give a positive definite matrix with the right zeros. Among outcomes that are all parallel,
the prior is LKJ(1).
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from bih_pymc.errors import DataError
from bih_pymc.hypotheses import Array

_MOST_CORRELATED = 12
"""They have 78 variances and correlations, past which importance sampling loses its efficiency."""


class Pair(NamedTuple):
    """Two outcomes with a partial correlation, and the shape of its symmetric beta prior."""

    earlier: int
    later: int
    shape: float


@dataclass(frozen=True, eq=False)
class ErrorStructure:
    """The pattern of the correlations among the errors of m outcomes."""

    is_free: NDArray[np.bool_]
    """Of shape (m, m), and symmetric."""
    order: Sequence[int]
    """The outcomes with ancestors first, and otherwise by name, so that the formulas' order has no bearing."""

    @classmethod
    def of(
        cls, parents: Mapping[str, set[str]], are_correlated: bool, left_out: Collection[str] = ()
    ) -> Self:
        """Take the outcomes that predict each outcome. Those that are `left_out` have no normal error."""
        names = list(parents)
        descends = np.array([[other in parents[name] for other in names] for name in names])
        for k in range(len(names)):
            descends |= descends[:, [k]] & descends[k]
        kept = [k for k, name in enumerate(names) if name not in left_out]
        names, descends = [names[k] for k in kept], descends[np.ix_(kept, kept)]
        is_free = ~(descends | descends.T | np.eye(len(names), dtype=bool)) & are_correlated
        structure = cls(
            is_free, sorted(range(len(names)), key=lambda k: (descends[k].sum(), names[k]))
        )
        if (largest := np.bincount(structure.components).max(initial=0)) > _MOST_CORRELATED:
            raise DataError(
                f"{largest} outcomes would have correlated errors, past the limit of {_MOST_CORRELATED}. "
                "Use regression('c(y1, y2, ...) ~ x'), or pass correlated_errors=False."
            )
        return structure

    @cached_property
    def components(self) -> NDArray[np.intp]:
        """A label for each outcome. Those with different labels have independent errors."""
        return connected_components(self.is_free)[1]

    def of_outcomes(self, kept: Sequence[int]) -> Self:
        """Return the structure of some whole components."""
        return type(self)(
            self.is_free[np.ix_(kept, kept)], [kept.index(k) for k in self.order if k in kept]
        )

    def earlier(self, outcome: int) -> list[int]:
        """Return the outcomes of its component that come before one, with its ancestors first."""
        before = self.order[: self.order.index(outcome)]
        alike = [k for k in before if self.components[k] == self.components[outcome]]
        return sorted(alike, key=lambda k: self.is_free[outcome, k])

    @cached_property
    def pairs(self) -> list[Pair]:
        sizes = np.bincount(self.components)[self.components]
        return [
            Pair(other, outcome, float(sizes[outcome] - place) / 2)
            for outcome in self.order
            for place, other in enumerate(self.earlier(outcome))
            if self.is_free[outcome, other]
        ]

    def correlations(self, partials: Array, library: ModuleType = np) -> Array:
        """Return matrices (..., m, m) from each pair's partial correlation r, as `(1 + r) / 2` (..., pairs)."""
        unit, vectors, place = np.eye(len(self.order)), dict[int, Array](), 0
        for outcome in self.order:
            vector, left, axes = 0 * partials[..., 0, None] * unit[0], 1.0, list[Array]()
            for other in self.earlier(outcome):
                axis = vectors[other]
                for each in axes:  # Gram-Schmidt.
                    axis = axis - each * (each * axis).sum(axis=-1, keepdims=True)
                axes.append(axis / library.sqrt((axis**2).sum(axis=-1, keepdims=True)))
                if self.is_free[outcome, other]:
                    r, place = 2 * partials[..., place, None] - 1, place + 1
                    vector, left = vector + left * r * axes[-1], left * library.sqrt(1 - r**2)
            vectors[outcome] = vector + left * unit[outcome]
        factor = library.stack([vectors[k] for k in range(len(unit))], axis=-2)
        return library.matmul(factor, factor.mT) * self.is_free + unit
