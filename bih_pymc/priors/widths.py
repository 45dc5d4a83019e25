"""How wide a prior must be to cover the intervals of a first fit.

The rule is that of Klugkist, Laudy & Hoijtink (2005), with a cap and a floor. Without the cap, the
huge intervals of a tiny sample would favour every equality. Without the floor, the width would
shrink with the standard errors, and the evidence for a true equality would stall.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from bih_pymc.hypotheses.expressions import Array
from bih_pymc.summaries.linear import FirstFit

NUISANCE = 4.0
"""How much wider the prior is for a person's level, or for changes, if nothing tests them."""
_QUANTILE = 0.9985
"""The upper end of a central 99.7% interval."""


class Intervals:
    """The 99.7% intervals of some cells, or of some combinations of them."""

    def __init__(self, fit: FirstFit, cells: NDArray[np.intp], weights: Array | None = None):
        layout = fit.layout
        self.cells, self._weights = cells, weights
        rows = self._combined(layout.cells[cells])
        self.estimates = rows @ fit.estimates
        shares = None if weights is None else np.abs(weights) / np.abs(weights).sum(1)[:, None]

        def typical(counts: Array) -> Array:
            return counts if shares is None else 1 / (shares @ (1 / counts))

        variances = ((rows @ fit.errors) ** 2).sum(axis=1)
        self.unit_variances = variances * typical(layout.sizes[cells])
        """The variance of one observation of each, which the sample size does not change."""
        if fit.row_errors is not None:
            within = ((rows @ fit.row_errors) ** 2).sum(axis=1)
            between = (variances - within).clip(0) * typical(layout.clusters[cells])
            self.unit_variances = within * typical(layout.sizes[cells]) + between
        df = fit.df if np.isscalar(fit.df) else typical(np.asarray(fit.df)[cells])
        self.half_widths = np.minimum(
            stdtrit(df, _QUANTILE) * np.sqrt(variances), np.sqrt(self.unit_variances)
        )

    def _combined(self, values: Array) -> Array:
        return values if self._weights is None else self._weights @ values

    def _misses(self, centres: Array) -> Array:
        return self.estimates - self._combined(centres)

    def midrange(self, centres: Array) -> float:
        """Return the middle of the intervals' span, measured from a value for each cell."""
        misses = self._misses(centres)
        return float((misses - self.half_widths).min() + (misses + self.half_widths).max()) / 2

    def width(self, centres: Array) -> float:
        """Return the distance to the furthest limit, and at least half an observation's SD."""
        if not len(self.estimates):
            return 0.0
        furthest = (np.abs(self._misses(centres)) + self.half_widths).max()
        return float(max(furthest, np.sqrt(self.unit_variances.mean()) / 2))


def levels(fit: FirstFit, cells: NDArray[np.intp]) -> Intervals:
    """Return the intervals of the averages over the cells that the same people supply."""
    labels = fit.layout.profiles[cells]
    if len(distinct := np.unique(labels)) == len(cells):
        return Intervals(fit, cells)
    members = labels == distinct[:, None]
    return Intervals(fit, cells, members / members.sum(axis=1, keepdims=True))


def differences(fit: FirstFit, cells: NDArray[np.intp]) -> Intervals:
    """Return the intervals of the differences between cells that the same people supply."""
    labels, unit = fit.layout.profiles[cells], np.eye(len(cells))
    first, second = np.nonzero(np.triu(labels[:, None] == labels, 1))
    return Intervals(fit, cells, unit[first] - unit[second])
