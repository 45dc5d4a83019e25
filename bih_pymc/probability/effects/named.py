"""What a density tells of the effects that it integrates out, if a hypothesis may name them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from bih_pymc.hypotheses import Array, Expression, Hypothesis
from bih_pymc.probability.density import Density
from bih_pymc.probability.effects.conditional import ConditionalEffects, Evaluation, Subset
from bih_pymc.probability.effects.laplace import LaplaceApproximation
from bih_pymc.probability.effects.sparsity import SparsityPattern
from bih_pymc.probability.normal.batches import LOG_TWO_PI
from bih_pymc.probability.resampling import Weighted

type Function = Callable[[Array, Array], Array]
"""Maps n points and their effects to an array with n rows."""


class NamedEffects(ABC):
    """The m effects of a density given n of its points, and the parameters that depend on them."""

    positions: Collection[int]
    """Those parameters. Given a point, each is linear in the effects, perhaps on the scale of a link."""
    batch_size: int
    """How many points to take at once."""
    is_exact = False
    """Whether that linearity and `ConditionalEffects.is_normal` are known, and not only found by probing."""
    has_fixed_slopes = False
    """Whether the parameters' slopes by the effects are the same at all points."""

    @abstractmethod
    def laplace(self, points: Array) -> LaplaceApproximation:
        """Return the effects' density given some points, with its modes."""

    @abstractmethod
    def weigh(self, points: Array, rng: np.random.Generator) -> Weighted:
        """Return a draw of the effects (n, m), whose weight estimates their integral without bias."""

    @abstractmethod
    def log_rest(self, points: Array) -> Array:
        """Return the part (n,) of the log density that lies outside the integral over the effects."""

    @abstractmethod
    def values_of(self, positions: Sequence[int]) -> Function:
        """Return the function that gives some parameters (n, k), which need not depend on the effects."""

    def linear_values_of(self, positions: Sequence[int]) -> Function:
        """Return `values_of`, on the scale on which they are linear in the effects."""
        return self.values_of(positions)

    def linear_row(self, row: Expression, is_equality: bool) -> Expression | None:
        """Return a linear constraint as one on the linear values; None if it is not linear in those."""
        return row

    def joined(self, points: Array, effects: Array) -> Array:
        """Return points with their effects, as the model's own sampler would hold them."""
        return np.hstack([points, effects])


@dataclass
class _StandardNormals(ConditionalEffects):
    pattern: SparsityPattern
    is_normal = True

    def taking(self, subset: Subset) -> Self:
        return self

    def evaluate(self, effects: Array) -> Evaluation:
        logs = -(np.vecdot(effects, effects) + effects.shape[1] * LOG_TWO_PI) / 2
        return Evaluation(effects, logs, -effects, effects[:, :0])


@dataclass
class StandardEffects(NamedEffects):
    """Effects that are normal in closed form given a point, as under a prior, in standard units."""

    log_density: Callable[[Array], Array]
    """That of the points."""
    positions: Collection[int]
    size: int
    functions: Callable[[Sequence[int]], Function]
    """Does the work of `values_of`."""
    batch_size: int
    is_exact = True

    @cached_property
    def _normals(self) -> _StandardNormals:
        return _StandardNormals(SparsityPattern(sparse.eye_array(self.size, dtype=bool).tocsr()))

    def laplace(self, points: Array) -> LaplaceApproximation:
        modes, ones = np.zeros((len(points), self.size)), np.ones((len(points), self.size))
        return LaplaceApproximation(self._normals, modes, ones, self._normals.evaluate(modes), ones)

    def weigh(self, points: Array, rng: np.random.Generator) -> Weighted:
        return Weighted(rng.standard_normal((len(points), self.size)), np.zeros(len(points)))

    def log_rest(self, points: Array) -> Array:
        return self.log_density(points)

    def values_of(self, positions: Sequence[int]) -> Function:
        return self.functions(positions)


def names_effects(density: Density, hypothesis: Hypothesis) -> bool:
    """Return whether a hypothesis depends on an effect that a density integrates out."""
    effects = density.named_effects
    return effects is not None and any(k in effects.positions for k in hypothesis.parameters)
