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
    """A distribution with the methods of SciPy's that `Marginal` uses.

    Its quantiles only place the panels of a quadrature, so they are read roughly from a grid.
    """

    logpdf: Callable[[Array], Array]
    grid: Array
    lowest: float = -math.inf

    def support(self) -> tuple[float, float]:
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
        log_weights = mixture.log_weights(np.ravel(logs)).reshape(np.shape(logs))
        return np.asarray(log_weights - logs - mixture.log_evidence)

    # The inverse gamma's right tail is a power law, so the grid goes on to the end of floating point.
    steps = np.append(SPREAD / mixture.shape**0.5, np.arange(-10, 500, 2))
    grid = np.exp(np.unique((mixture.typical_log_variance + steps.clip(-10, 500)).clip(max=700)))
    return Marginal(Tabulated(logpdf, grid, 0.0), ())
