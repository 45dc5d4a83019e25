"""A density on unconstrained points, which importance sampling and sequential Monte Carlo take."""

from collections.abc import Sequence
from copy import copy
from typing import Protocol

import numpy as np

from bih_pymc.hypotheses import Array
from bih_pymc.probability.density import Density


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


class _Adapted(Density):  # TRANSITIONAL, as is this whole module
    def __init__(self, target):
        self.positions, self.work, self._target = target.positions, target.work, target

    def values(self, points):
        return self._target.values(points)

    def draw_points(self, rng, size):
        return self._target.start(rng, size)

    def log_density_and_gradient(self, points, cotangent):
        return self._target.density(points, cotangent)


def as_density(target, structure=None):
    if integrand := getattr(structure, "integrand", None):
        integrand.positions = target.positions
        return integrand
    if not getattr(structure, "has_draws", True):
        adapted = copy(target) if isinstance(target, Density) else _Adapted(target)
        adapted.has_draws = False
        if isinstance(adapted, _Adapted):
            adapted.whitened = lambda rng: adapted.whitened_by(adapted.draw_points(rng, 1000))
        return adapted
    return target if isinstance(target, Density) else _Adapted(target)
