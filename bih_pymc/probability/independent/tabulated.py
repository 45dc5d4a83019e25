"""Marginal distributions that are known by their log density alone."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bih_pymc.hypotheses import Array
from bih_pymc.probability.independent.marginals import Marginal
from bih_pymc.probability.normal.mixture import NormalMixture

SPREAD = np.sinh(np.linspace(-1, 1, 801) * 45)
"""Distances in SDs, dense near zero, that reach past the last quantile of a Cauchy distribution."""


@dataclass(frozen=True, eq=False)
class Tabulated:
    """A distribution in SciPy's manner, whose quantiles are read roughly from a grid."""

    logpdf: Callable[[Array], Array]
    grid: Array
    lowest: float = -math.inf

    def support(self) -> tuple[float, float]:
        """Return the ends of the support."""
        return self.lowest, math.inf

    @cached_property
    def _shares(self) -> Array:
        logs = self.logpdf(self.grid)
        shares = np.exp((logs[1:] + logs[:-1]) / 2) * np.diff(self.grid)
        return np.asarray(shares / shares.sum())

    def ppf(self, tail: Array) -> Array:
        """Return values at about some lower quantiles."""
        return self.grid[np.searchsorted(self._shares.cumsum(), tail)]

    def isf(self, tail: Array) -> Array:
        """Return values at about some upper quantiles."""
        return self.grid[::-1][np.searchsorted(self._shares[::-1].cumsum(), tail)]


def variance_marginal(mixture: NormalMixture) -> Marginal:
    """Return the distribution of a mixture's unknown variance."""

    def logpdf(x: Array) -> Array:
        logs = np.log(x)
        heights = mixture.log_weights(np.ravel(logs)).reshape(np.shape(logs))
        return np.asarray(heights - logs - mixture.log_evidence)

    steps = np.append(SPREAD / mixture.shape**0.5, np.arange(-10, 500, 2))
    grid = np.exp(np.unique((mixture.typical_log_variance + steps.clip(-10, 500)).clip(max=700)))
    return Marginal(Tabulated(logpdf, grid, 0.0), ())
