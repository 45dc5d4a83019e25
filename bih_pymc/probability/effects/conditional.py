"""What a model tells the integrator of its random effects.

Throughout this folder a *point* holds the model's d parameters that are no effects, and the *effects* are one
vector of m numbers. All work is on n points at once, with a row for each in every array.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from bih_pymc.hypotheses import Array
from bih_pymc.probability.effects.sparsity import Mask, SparsityPattern
from bih_pymc.probability.newton import Indices

type Subset = Indices | slice
"""Some of the n points. An index may be repeated."""


class Evaluation(NamedTuple):
    """The effects' log density at one value of the effects for each point."""

    effects: Array
    """Of shape (n, m)."""
    log_density: Array
    """Of shape (n,), and minus infinity where it is undefined."""
    gradient: Array
    """By the effects, of shape (n, m)."""
    curvature: Array
    """Any by-product with n rows that the model wants back in `ConditionalEffects.precision`."""

    def taking(self, subset: Subset) -> "Evaluation":
        """Return the evaluation at some of the points."""
        return Evaluation(*(array[subset] for array in self))


class ConditionalEffects(ABC):
    """The unnormalised density of the effects given each of n points. Its integral is what is sought."""

    pattern: SparsityPattern
    """Where the Hessian by the effects may be nonzero."""
    is_normal = False
    """Whether the density is exactly normal, so that one Newton step reaches its mode."""
    steps_per_hessian = 0
    """How many Newton steps may reuse an old Hessian, if a new one costs several gradients."""

    @abstractmethod
    def taking(self, subset: Subset) -> Self:
        """Return the density given some of the points."""

    @abstractmethod
    def evaluate(self, effects: Array) -> Evaluation:
        """Return the log density and its gradient at some effects, of shape (n, m)."""

    def precision(self, at: Evaluation, rough_sds: Array) -> Array:
        """Return the entries of minus each Hessian, of shape (n, `pattern.entries`).

        Unless a model knows them exactly, they come from differences of the gradient. Their steps
        are a thousandth of the effects' `rough_sds` (n, m): short against any bend, and long
        against rounding.
        """
        steps = 1e-3 * rough_sds
        changes = self.gradient_changes(at, steps, self.pattern.colour_members)
        return self.pattern.precision_from(changes, steps)

    def gradient_changes(self, at: Evaluation, steps: Array, sets: Mask) -> Array:
        """Return how the gradient changes (n, k, m) when each of k sets of effects takes its steps.

        `steps` has the shape (n, m), and `sets` marks the members of each set, in the shape (k, m).
        """
        moved = at.effects[:, None] + steps[:, None] * sets
        repeated = self.taking(np.arange(len(moved)).repeat(len(sets)))
        gradients = repeated.evaluate(np.concatenate(moved)).gradient
        return gradients.reshape(moved.shape) - at.gradient[:, None]

    def block_changes(
        self, at: Evaluation, moves: Sequence[Array], sums: sparse.csr_array
    ) -> Array:
        """Return about what each of c independent blocks adds to the log density in k moves: (n, c, k).

        Each move has the shape (n, m), and `sums` (c, m) marks the blocks. Unless a model knows each
        block's terms, Simpson's rule integrates the gradient, which is exact up to the fourth degree.
        """
        changes = []
        for move in moves:
            middle, end = (self.evaluate(at.effects + share * move).gradient for share in (0.5, 1))
            changes.append((sums @ ((at.gradient + 4 * middle + end) * move).T).T / 6)
        return np.stack(changes, axis=2)
