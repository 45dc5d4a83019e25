"""How wide a prior must be to cover the intervals of a pilot estimate.

The rule is that of Klugkist, Laudy & Hoijtink (2005), with a cap and a floor. Without the cap, the
huge intervals of a tiny sample would favour every equality. Without the floor, the width would
shrink with the standard errors, and the evidence for a true equality would stall.
"""

import copy
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from bih_pymc.hypotheses import Array
from bih_pymc.priors.pilot import PilotEstimate

NUISANCE_WIDENING = 4.0
"""How much wider the prior is for what no hypothesis tests, such as a person's level beside changes.
At a sixteenth of the usual precision, it says next to nothing about what is tested."""
QUANTILE = 0.9985
"""The upper end of the central 99.7% interval that the published rule covers."""
_GROWTH = 0.05
"""The power of the sample size by which the floor, in standard errors, rises until half an SD takes
over. Any positive power keeps evidence for a true equality growing, and a small one keeps the rule."""


class Intervals:
    """The 99.7% intervals of some of a layout's cells, or of combinations of them.

    `weights` has the shape (combinations, cells). Methods take `centres` of the shape (cells,).
    """

    def __init__(self, fit: PilotEstimate, cells: NDArray[np.intp], weights: Array | None = None):
        layout = fit.layout
        self._weights = weights
        rows = self._combined(layout.cells[cells])
        self.estimates = rows @ fit.estimates
        shares = None if weights is None else np.abs(weights) / np.abs(weights).sum(1)[:, None]

        def typical(counts: Array) -> Array:
            """Return for each combination the harmonic mean of its cells' counts."""
            return counts if shares is None else 1 / (shares @ (1 / counts))

        variances = ((rows @ fit.errors) ** 2).sum(axis=1)
        self.unit_variances = variances * typical(layout.sizes[cells])
        """The variance of one observation of each, which the sample size does not change."""
        if fit.row_errors is not None:
            within = ((rows @ fit.row_errors) ** 2).sum(axis=1)
            between = (variances - within).clip(0) * typical(layout.clusters[cells])
            self.unit_variances = within * typical(layout.sizes[cells]) + between
        are_levels = (cells < len(layout.means)).all() and (weights is None or weights.min() >= 0)
        if not fit.has_level and are_levels and len(rows) > 1:
            variances = _around_own_level(rows @ fit.errors)
        df = fit.df if np.isscalar(fit.df) else typical(np.asarray(fit.df)[cells])
        self._errors, self._df = np.sqrt(variances), df
        self.half_widths = stdtrit(df, QUANTILE) * self._errors

    def capped(self) -> Self:
        """Return the intervals with a half-width of at most one observation's SD."""
        other = copy.copy(self)
        other.half_widths = np.minimum(self.half_widths, np.sqrt(self.unit_variances))
        return other

    def _combined(self, values: Array) -> Array:
        return values if self._weights is None else self._weights @ values

    def midrange(self, centres: Array) -> float:
        """Return the middle of the intervals' span, measured from a value for each cell."""
        deviations = self.estimates - self._combined(centres)
        lower, upper = deviations - self.half_widths, deviations + self.half_widths
        return float(lower.min() + upper.max()) / 2

    def reach(self, centres: Array) -> float:
        """Return the distance from a value for each cell to the furthest limit."""
        deviations = self.estimates - self._combined(centres)
        return float((np.abs(deviations) + self.half_widths).max(initial=0.0))

    def width(self, centres: Array) -> float:
        """Return the prior SD: the `reach`, but at least half an observation's SD.

        Nor is it fewer standard errors than a capped interval has had in any smaller sample of
        this design. The t quantile falls as the sample grows, and the evidence must not.
        """
        unit, error = (float(np.sqrt(np.mean(x))) for x in (self.unit_variances, self._errors**2))
        size = max((unit / error) ** 2, 2.0)
        earlier = _widest_before(round(float(np.mean(self._df)) / (size - 1), 3))
        floor = min(error * earlier * (size / earlier**2) ** _GROWTH, unit)
        return max(self.reach(centres), unit / 2, floor)


def _around_own_level(errors: Array) -> Array:
    """Return the variances that independent means would need for the errors of their differences.

    An error that they share, as against a far group in a Cox model, then has no part in them.
    """
    weights = 1 / (errors**2).sum(axis=1)
    weights /= weights.sum()
    deviations = ((errors - weights @ errors) ** 2).sum(axis=1)
    return np.asarray(deviations + weights @ deviations / (len(errors) - 1))


@lru_cache(maxsize=1024)
def _widest_before(df_per_row: float) -> float:
    """Return the most standard errors that a capped half-width spans, over all sample sizes.

    The cap spans the root of the sample size, which passes the t quantile well before 30 rows.
    """
    sizes = np.arange(2, 30, 0.25)
    quantiles = stdtrit(np.maximum(df_per_row * (sizes - 1), 1), QUANTILE)
    return float(np.minimum(quantiles, np.sqrt(sizes)).max())


def levels(fit: PilotEstimate, cells: NDArray[np.intp]) -> Intervals:
    """Return the intervals of the averages over the cells that the same people supply."""
    labels = fit.layout.profiles[cells]
    if len(distinct := np.unique(labels)) == len(cells):
        return Intervals(fit, cells)
    members = labels == distinct[:, None]
    return Intervals(fit, cells, members / members.sum(axis=1, keepdims=True))


def differences(fit: PilotEstimate, cells: NDArray[np.intp]) -> Intervals:
    """Return the intervals of the differences between cells that the same people supply."""
    labels, unit = fit.layout.profiles[cells], np.eye(len(cells))
    first, second = np.nonzero(np.triu(labels[:, None] == labels, 1))
    return Intervals(fit, cells, unit[first] - unit[second])
