"""The trapezoid rule in `s = log(sigma2)`, on nodes that find the whole integrand.

Whatever the hypothesis, the integrand is a mixture of curves `exp(-shape * s - rate * exp(-s))`
with one shape and with rates above a known least one. Two things follow. One step size is fine
enough for them all. And `log(integrand) + shape * s` is convex in `exp(-s)`, so chords bound it
between nodes: no second peak can hide, however far a contradicted hypothesis pushes the variance.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bih_pymc.hypotheses import Array

type Nodes = NDArray[np.intp]

DEPTH = 18.0
"""Nodes this far below the highest, in the logarithm, are left out. Each is under 2e-8 of the sum."""
ERROR = 3e-8
"""The relative error of the rule, from its step and from the nodes left out."""
_SPAN = 200.0
"""The range of `s`. It lets a hypothesis push the SD to 1e43 times its estimate, short of overflow."""


@dataclass(frozen=True)
class Lattice:
    """Equally spaced values of `s`, numbered from the lowest place where a peak can be."""

    shape: float
    least_rate: float

    @cached_property
    def step(self) -> float:
        """The spacing at which `|Gamma(shape + 2 pi i / step)| / Gamma(shape)` is negligible."""
        return 2 * math.pi / math.hypot(math.sqrt(2 * self.shape * (DEPTH + 1)), 14.0)

    @cached_property
    def ends(self) -> Nodes:
        """The first and the last node."""
        reach = min(math.sqrt(2 * DEPTH / self.shape), math.log(4 + 2 * DEPTH / self.shape))
        return np.array([-math.ceil(reach / self.step), math.ceil(_SPAN / self.step)])

    def values(self, nodes: Nodes | Array) -> Array:
        """Return `s` at some nodes."""
        return math.log(self.least_rate / self.shape) + self.step * nodes

    def missing(self, nodes: Nodes, log_terms: Array, reach: int = 8) -> tuple[Nodes, Array]:
        """Given the log integrand at some nodes, return more that may matter, and its bound at each.

        Between two known nodes they lie within `reach` of where the peak could be.
        """
        window = np.arange(-reach, reach + 1)
        order = nodes.argsort()
        nodes, log_terms = nodes[order], log_terms[order]
        further, bounds = [np.empty(0, dtype=np.intp)], [np.empty(0)]
        for k in np.flatnonzero(np.diff(nodes) > 1).tolist():
            width = int(nodes[k + 1] - nodes[k])
            rise = log_terms[k + 1] - log_terms[k] + self.shape * self.step * width
            rate = max(rise / -math.expm1(-self.step * width), 1e-300)
            peak = min(max(round(math.log(rate / self.shape) / self.step), 1), width - 1)
            # The midpoint guarantees progress where noisy terms mislead the chord.
            offsets = np.append(peak + window, width // 2) if len(nodes) > 60 else peak + window
            offsets = np.unique(offsets[(offsets > 0) & (offsets < width)])
            ahead = self.step * offsets
            chord = log_terms[k] - self.shape * ahead - rate * np.expm1(-ahead)
            matters = chord > log_terms.max() - DEPTH
            further.append(nodes[k] + offsets[matters])
            bounds.append(chord[matters])
        return np.concatenate(further), np.concatenate(bounds)
