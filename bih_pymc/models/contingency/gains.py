"""A limit on what a tie in a table gains from the other ties of its call.

Ties that overlap share one comparison, whose prior must cover all their rows. Far rows then move its
centre and widen it, which rewards a tie of the near ones. Narrowing does not help, since no one
centre suits them all. So each hypothesis is taken in turn:

1. Find the shapes that its ties would have alone, and their Bayes factor under those.
2. If they gain more than twofold under the call's shapes, move the shapes of their pools towards
   their own, on a line in the logarithms, until they gain just that.

Ties can cross, so that a later move undoes an earlier one. The most plausible tie therefore goes
last. A tie that it contradicts is then weighed against a prior that fits the data better.
"""

import math
from collections.abc import Sequence
from itertools import chain

import numpy as np
import scipy
from scipy.special import gammaln

from bih_pymc.hypotheses import Array
from bih_pymc.models.contingency.comparisons import Comparison
from bih_pymc.models.contingency.shapes import LEAST_SHAPE, prior_of, shapes_of

_MOST_GAIN = 2.0
"""Fivefold is allowed. The rest is left for what is not measured here: a rival can change which
factor is the outcome, and a tie of margins has no closed form."""


def limited_shapes(comparisons: Sequence[Comparison]) -> list[Array]:
    """Return the shape of each pool of each comparison."""
    shapes = shapes_of(comparisons, list(map(prior_of, comparisons)))
    if not any(each.parts for each in comparisons):
        return shapes
    names = dict.fromkeys(name for each in comparisons for name in each.contrasts)
    ties, flat = [_Tie(name, comparisons) for name in names], np.concatenate(shapes, axis=None)
    for tie in sorted(ties, key=lambda each: each.precedence):
        flat = tie.limited(flat)
    pieces = np.split(flat, np.cumsum([each.size for each in shapes])[:-1])
    return [piece.reshape(each.shape) for piece, each in zip(pieces, shapes, strict=True)]


class _Tie:
    """All that one hypothesis ties, as a function of the shapes of all pools of the call."""

    def __init__(self, name: str, comparisons: Sequence[Comparison]) -> None:
        starts = np.cumsum([0, *(each.all_counts.size for each in comparisons)])
        self._parts = [
            _Part(part, whole, start)
            for whole, start in zip(comparisons, starts, strict=False)
            for part in whole.parts or [whole]
            if name in part.contrasts
        ]
        own = shapes_of([x.comparison for x in self._parts], [x.prior for x in self._parts])
        self._own = list(zip(self._parts, own, strict=True))
        self._alone = np.sum([x.prior.log_factors(shapes) for x, shapes in self._own], axis=0)
        # A tie of margins leaves the split within its rows open, so it yields to the finer ties.
        self.precedence = all(x.has_single_rows for x in self._parts), float(self._alone[0])

    def _excess(self, shapes: Array) -> float:
        """Return the log of what it gains beyond the limit, on the scale on which it gains more."""
        gains = np.sum([x.log_factors(shapes) for x in self._parts], axis=0) - self._alone
        return float(gains.max()) - math.log(_MOST_GAIN)

    def limited(self, shapes: Array) -> Array:
        """Return the shapes, moved as far towards its own as the limit needs."""
        if self._excess(shapes) <= 0:
            return shapes
        target = shapes.copy()
        for part, own in self._own:
            part.impose(target, own)
        for part, _ in self._own:
            part.centre_total(target)

        def moved(share: float) -> Array:
            return np.maximum(shapes * (target / shapes) ** share, LEAST_SHAPE)

        if self._excess(moved(1)) >= 0:
            return moved(1)
        return moved(scipy.optimize.brentq(lambda share: self._excess(moved(share)), 0, 1))


class _Part:
    """Linked ties of one hypothesis. Each of their pools is a sum of pools of a whole comparison."""

    def __init__(self, comparison: Comparison, whole: Comparison, start: int) -> None:
        self.comparison, self.prior = comparison, prior_of(comparison)
        self._counts, self._start = whole.all_counts.ravel(), start
        numbers = {cell: k for k, pool in enumerate(chain(*comparison.pools)) for cell in pool}
        owners = np.array([numbers.get(min(pool), -1) for pool in chain(*whole.pools)])
        self._inside, self._outside = (start + np.flatnonzero(x) for x in (owners >= 0, owners < 0))
        self._owners = owners[owners >= 0]
        rows = np.unique((self._inside - start) // len(whole.pools[0]))
        self.has_single_rows = len(rows) == len(comparison.pools)

    def _sums(self, shapes: Array) -> Array:
        return np.bincount(self._owners, shapes[self._inside]).reshape(self.comparison.counts.shape)

    def log_factors(self, shapes: Array) -> Array:
        """Return the log Bayes factors of `Shapes.log_factors`, under the call's shapes."""
        factors = self.prior.log_factors(self._sums(shapes))
        if self.comparison.is_by_total and len(self._outside):
            # The density of q differences of cells has the factor total**-q.
            tied = shapes[self._inside].sum() + np.array([0, self.comparison.counts.sum()])
            whole = shapes[[*self._inside, *self._outside]].sum() + np.array(
                [0, self._counts.sum()]
            )
            power = max(self.comparison.contrasts.values())
            before, after = gammaln([tied - power, whole]).sum(0) - gammaln(
                [tied, whole - power]
            ).sum(0)
            factors += after - before
        return factors

    def impose(self, shapes: Array, own: Array) -> None:
        """Scale the shapes within each of its pools, so that they add up to its own."""
        shapes[self._inside] *= (own / self._sums(shapes)).ravel()[self._owners]

    def centre_total(self, shapes: Array) -> None:
        """Raise the shapes of the other cells of the row, so that tied cells keep their share."""
        if self.comparison.is_by_total:
            weight = shapes[self._inside].sum() / (self.comparison.counts.sum() + 1)
            counts = self._counts[self._outside - self._start]
            shapes[self._outside] = np.maximum(shapes[self._outside], weight * counts)
