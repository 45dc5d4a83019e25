"""A limit on what a tie in a table gains from the other ties of its call.

Ties that overlap share one comparison, whose prior must cover all their rows. Far rows then move its
centre and widen it, which rewards a tie of the near ones. Narrowing does not help, since no one
centre suits them all. So each hypothesis is taken in turn:

1. Find the shapes that its ties would have alone, and their Bayes factor under those.
2. If they gain more than twofold under the call's shapes, move the shapes of their pools towards
   their own, on a line in the logarithms, until they gain just that.

The most plausible tie goes last, since ties can cross, and a later move then undoes an earlier one.
A move can also centre the prior on differences that are noise, which counts against a true tie of
those rows. If either has happened, a search looks for the shapes that violate the limits least.
"""

import math
from collections.abc import Sequence
from itertools import chain

import numpy as np
import scipy
from scipy.special import betaln

from bih_pymc.hypotheses import Array
from bih_pymc.models.contingency.comparisons import TableComparison
from bih_pymc.models.contingency.shapes import LEAST_SHAPE, prior_of, shapes_of

_MOST_GAIN = 2.0
"""Fivefold is allowed. The rest is left for what is not measured here: a rival can change which
factor is the outcome, and some ties have only an approximate Bayes factor here."""
_HOPELESS = math.log(1e-8)
"""A tie that stays below this is rejected in any case, so it does not move the prior of others."""
_ROUNDS, _NARROWER, _SMALL_VIOLATION = 3, 4.0, math.log(1.2)
"""For the last search: its rounds, the most that one multiplies all shapes by (which halves the width),
and the excess at which it stops. Twofold and a fifth more is still well within fivefold."""


def limited_shapes(comparisons: Sequence[TableComparison]) -> list[Array]:
    """Return the Dirichlet shapes of each comparison's pools, as (rows, categories)."""
    shapes = shapes_of(list(map(prior_of, comparisons)))
    if not any(each.parts for each in comparisons):
        return shapes
    names = dict.fromkeys(name for each in comparisons for name in each.contrasts)
    ties = [_HypothesisTies(name, comparisons) for name in names]
    flat = common = np.concatenate(shapes, axis=None)
    for tie in sorted(ties, key=lambda each: each.precedence):
        flat = tie.limited(flat)
    flat = _balanced(flat, common, ties)
    pieces = np.split(flat, np.cumsum([each.size for each in shapes])[:-1])
    return [piece.reshape(each.shape) for piece, each in zip(pieces, shapes, strict=True)]


def _moved(shapes: Array, target: Array, share: float) -> Array:
    """Move some shapes a share of the way to a target, in their logarithms."""
    return np.maximum(shapes * (target / shapes) ** share, LEAST_SHAPE)


def _balanced(shapes: Array, common: Array, ties: Sequence["_HypothesisTies"]) -> Array:
    """Lower the sum of the ties' squared violations, by searches along one line at a time."""

    def cost(share: float, start: Array, target: Array) -> float:
        moved = _moved(start, target, share)
        return float((np.maximum([tie.violations(moved) for tie in ties], 0) ** 2).sum())

    lines = [lambda _: common, lambda x: _NARROWER * x, *(tie.imposed for tie in ties)]
    for line in lines * _ROUNDS:
        if (now := cost(0, shapes, shapes)) < _SMALL_VIOLATION**2:
            break
        target = line(shapes)
        best = scipy.optimize.minimize_scalar(
            cost, bounds=(0, 1), args=(shapes, target), options={"xatol": 0.01}
        )
        if best.fun < now:
            shapes = _moved(shapes, target, best.x)
    return shapes


class _HypothesisTies:
    """All that one hypothesis ties, as a function of the shapes of all pools of the call."""

    def __init__(self, name: str, comparisons: Sequence[TableComparison]) -> None:
        starts = np.cumsum([0, *(each.all_counts.size for each in comparisons)])
        self._parts = [
            _LinkedTies(part, whole, start)
            for whole, start in zip(comparisons, starts, strict=False)
            for part in whole.parts or [whole]
            if name in part.contrasts
        ]
        own = shapes_of([x.prior for x in self._parts])
        self._own = list(zip(self._parts, own, strict=True))
        self._alone = np.sum([x.prior.log_bayes_factors(shapes) for x, shapes in self._own], axis=0)
        # A tie of margins leaves the split within its rows open, so it yields to the finer ties.
        self.precedence = all(x.has_single_rows for x in self._parts), float(self._alone[0])

    def violations(self, shapes: Array) -> tuple[float, float]:
        """Return by how much its log Bayes factor is above the limit, and by how much below it.

        Both are taken on the worse of the scales of ratios and differences,
        and are negative within the limits.
        """
        factors = np.sum([x.log_bayes_factors(shapes) for x in self._parts], axis=0)
        gains = factors - np.maximum(self._alone, _HOPELESS)
        losses = np.minimum(self._alone, 0) - factors
        # More evidence against a tie matters less, the more there is against it alone.
        plausibility = np.clip(1 + self._alone[0] / math.log(10), 0, 1)
        limit = math.log(_MOST_GAIN)
        return float(gains.max() - limit), float(plausibility * (losses.max() - limit))

    def imposed(self, shapes: Array) -> Array:
        """Return the shapes with those of its pools replaced by its own."""
        target = shapes.copy()
        for part, own in self._own:
            part.impose(target, own)
        for part, _ in self._own:
            part.centre_total(target)
        return target

    def limited(self, shapes: Array) -> Array:
        """Return the shapes, moved as far towards its own as the limit on its gain needs."""
        target = self.imposed(shapes)

        def excess(share: float) -> float:
            return self.violations(_moved(shapes, target, share))[0]

        if excess(0) <= 0:
            return shapes
        return _moved(shapes, target, 1 if excess(1) >= 0 else scipy.optimize.brentq(excess, 0, 1))


class _LinkedTies:
    """Linked ties of one hypothesis. Each of their pools is a sum of pools of a whole comparison."""

    def __init__(self, comparison: TableComparison, whole: TableComparison, start: int) -> None:
        self.comparison, self.prior = comparison, prior_of(comparison)
        self._counts, self._start = whole.all_counts.ravel(), start
        numbers = {cell: k for k, pool in enumerate(chain(*comparison.pools)) for cell in pool}
        owners = np.array([numbers.get(min(pool), -1) for pool in chain(*whole.pools)])
        self._inside, self._outside = (start + np.flatnonzero(x) for x in (owners >= 0, owners < 0))
        self._owners = owners[owners >= 0]
        rows = np.unique((self._inside - start) // len(whole.pools[0]))
        self.has_single_rows = len(rows) == len(comparison.pools)

    def _sums(self, shapes: Array) -> Array:
        """Add up the call's flat array of shapes within each of its own pools."""
        return np.bincount(self._owners, shapes[self._inside]).reshape(self.comparison.counts.shape)

    def log_bayes_factors(self, shapes: Array) -> Array:
        """Return the log Bayes factors of `ComparisonPrior.log_bayes_factors`, under the call's shapes."""
        factors = self.prior.log_bayes_factors(self._sums(shapes))
        if self.comparison.is_by_total and len(self._outside):
            # The density of q differences of cells has the factor total**-q.
            count, power = self.comparison.counts.sum(), max(self.comparison.contrasts.values())
            tied = shapes[self._inside].sum() + np.array([0, count])
            rest = shapes[self._outside].sum() + np.array([0, self._counts.sum() - count])
            before, after = betaln(tied - power, rest) - betaln(tied, rest)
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
