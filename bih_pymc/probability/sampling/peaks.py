"""An integrand that has no draws, and finds its own mode and shape by Newton's method."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Self

import numpy as np

from bih_pymc.hypotheses import Array
from bih_pymc.probability.resampling import Weighted
from bih_pymc.probability.sampling.integrand import precision_from_gradients
from bih_pymc.progress import tracked

_GUIDES = 1000
_MOST_STEPS = 100
_LENGTHS = [np.array(group) for group in ([1.0], [2, 0.5, 0.2], np.geomspace(0.05, 1e-9, 12))]
"""Multiples of a Newton step. A group is tried if none of those before it gains."""
_FLATTEST = 0.04


class Peaked(ABC):
    """An `Integrand` with a guess at its `mode` and its `chol`, which `climb` improves."""

    resolution, is_nested, spent = 0.01, False, 0
    mode: Array
    chol: Array
    is_whitened = False
    """Whether `climb` ended with a `chol` that suits the curvature."""

    @abstractmethod
    def values(self, points: Array) -> Array:
        """Return the parameters that hypotheses name."""

    @abstractmethod
    def log_density(self, points: Array) -> Array:
        """Return the log density; minus infinity where it is undefined."""

    @abstractmethod
    def gradient(self, points: Array) -> Array:
        """Return the gradient by the coordinates that `chol` whitens."""

    def precision(self, point: Array) -> Array:
        """Return minus the Hessian by those coordinates."""
        return precision_from_gradients(self, point)

    def weigh(self, points: Array, rng: np.random.Generator) -> Weighted:
        """Return the points, weighted by their density, which is exact."""
        return Weighted(points, self.log_density(points))

    @cached_property
    def draws(self) -> Array:
        """Draws from the normal around the mode."""
        z = np.random.default_rng(0).standard_normal((_GUIDES, len(self.mode)))
        return self.mode + z @ self.chol.T

    def _settle(self) -> Array:
        """Prepare for work around the present `mode`, and return the gradient there."""
        return self.gradient(self.mode[None])[0]

    def climb(self, tolerance: float) -> Self:
        """Take Newton steps until one is shorter than `tolerance` SDs, and whiten by the last Hessian."""
        self.is_whitened = is_whitened = False
        with np.errstate(all="ignore"):
            for _ in tracked(range(_MOST_STEPS), "Finding the mode"):
                gradient, precision = self._settle(), self.precision(self.mode)
                if not (np.isfinite(gradient).all() and np.isfinite(precision).all()):
                    # The differences reached past the density's support, and say nothing of its shape.
                    self.chol, is_whitened = self.chol / 2, False
                    continue
                curvatures, axes = np.linalg.eigh(precision)
                axes /= np.sqrt(np.abs(curvatures).clip(_FLATTEST))
                whitened, axes = gradient @ axes, self.chol @ axes
                self.chol, step = _lower(axes), axes @ whitened
                is_whitened = curvatures[0] > 0.3 and curvatures[-1] < 3
                if np.linalg.norm(whitened) < tolerance:
                    self.mode = self.mode + step
                elif self._advances(step):
                    continue
                if is_whitened:
                    break
        self.is_whitened = is_whitened
        return self

    def _advances(self, step: Array) -> bool:
        """Move the mode by the best multiple of a step, if there is one that gains."""
        height = self.log_density(self.mode[None])[0]
        for lengths in _LENGTHS:
            heights = self.log_density(points := self.mode + np.outer(lengths, step))
            if heights.max() > height:
                self.mode = points[heights.argmax()]
                return True
        return False


def _lower(root: Array) -> Array:
    lower = np.linalg.qr(root.T, mode="r").T
    return np.asarray(lower * np.sign(np.diagonal(lower)))
