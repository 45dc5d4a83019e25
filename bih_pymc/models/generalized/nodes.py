"""Randomly shifted lattice rules, which estimate an integral over a few effects without bias.

See Cranley & Patterson (1976). The integrand is about a standard normal density.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from bih_pymc.hypotheses import Array

_LOGISTIC_SCALE = 0.5
"""Times the root of the nodes along an axis: more nodes lie closer together, and reach further."""
_WIDTH = 1.1
_COUNTS = {1: (4, 6, 9, 14, 24, 48, 96), 2: (13, 21, 34, 55, 89, 144, 233)}
_MANY_EFFECTS = (4, 8, 16, 32, 64, 128, 256)


class Nodes(NamedTuple):
    """Each coordinate by point, node and cluster, and the log weights for a density without its 2 pi."""

    coordinates: Array
    log_weights: Array


@dataclass(frozen=True)
class Lattice:
    """So many nodes in so many dimensions. A single one is a plain normal draw."""

    count: int
    size: int

    @cached_property
    def _points(self) -> Array:
        """Korobov's (1959) lattice, with the generator that integrates smooth functions best."""
        steps = np.arange(self.count)
        multipliers = [k for k in range(1, self.count + 1) if math.gcd(k, self.count) == 1]
        generators = [[pow(k, j, self.count) for j in range(self.size)] for k in multipliers]
        options = np.multiply.outer(generators, steps) % self.count / self.count
        errors = (1 + 10 * (options**2 - options + 1 / 6)).prod(axis=1).sum(axis=1)
        return options[errors.argmin()]

    def nodes(self, shifts: Array) -> Nodes:
        """Return the nodes under uniform shifts, which are by coordinate, point and cluster."""
        fractions = shifts[:, :, None] + self._points[:, None, :, None]
        fractions = (fractions - (fractions >= 1)).clip(1e-15, 1 - 1e-15)
        if self.size in _COUNTS and self.count > 1:
            # Heavier tails than the integrand's make it periodic, and the error then falls very fast.
            near, far = np.log(fractions), np.log(1 - fractions)
            scale = _LOGISTIC_SCALE * self.count ** (0.5 / self.size)
            unit = self.size * math.log(scale / math.sqrt(2 * math.pi))
            logs = unit - math.log(self.count) - (near + far).sum(axis=0)
            return Nodes(scale * (near - far), logs)
        # That would waste most nodes in more dimensions. Folding makes antithetic pairs instead.
        z, width = ndtri(np.abs(2 * fractions - 1).clip(1e-15)), _WIDTH if self.count > 1 else 1
        return Nodes(width * z, (z**2).sum(axis=0) / 2 + math.log(width**self.size / self.count))


def lattices(size: int) -> list[Lattice]:
    """Return the rules for some number of effects, from the cheapest up."""
    return [Lattice(count, size) for count in _COUNTS.get(size, _MANY_EFFECTS)]
