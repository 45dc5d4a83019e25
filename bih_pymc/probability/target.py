"""A density on unconstrained points, which importance sampling and sequential Monte Carlo take."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from bih_pymc.hypotheses import Array


class Target(Protocol):
    """A density on unconstrained points, and the parameters that a path looks at."""

    @property
    def positions(self) -> Sequence[int]:
        """The parameters that `values` returns."""

    @property
    def work(self) -> float:
        """About how many nanoseconds the density of one point takes."""

    def start(self, rng: np.random.Generator, size: int) -> Array:
        """Return draws, one in each row; only neighbouring rows may be dependent."""

    def values(self, points: Array) -> Array:
        """Return the parameters at some points."""

    def density(self, points: Array, cotangent: Array, /) -> tuple[Array, Array]:
        """Return the log density, and the gradient of it plus `sum(cotangent * values)`."""
