"""Whether the estimates bear out the inequalities of a hypothesis that gains from its other parts.

A long order gains from nine steps that hold although the tenth is plainly reversed, and `a = b < c`
gains from its equality although `c` is no larger. Both are found from draws of the posterior.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

from bih_pymc.hypotheses import Array, Values
from bih_pymc.hypotheses.parts import Part
from bih_pymc.results.decision import WEAK

REVERSED = 0.025
"""An inequality with less of the posterior lies outside its 95% interval. Several share this level."""


def reversed_part(bounds: Sequence[Part], posterior: Values) -> str:
    """Return the text of the inequality that the estimates most clearly reverse, if there is one."""

    def share(part: Part) -> float:
        # The normal tail resolves what the draws cannot, and the count guards against skewness.
        slacks = _slacks([part], posterior)
        tails = ndtr(np.median(slacks, axis=1) / slacks.std(axis=1))
        return max(float(part.alone.holds(posterior).mean()), float(tails.min(initial=1.0)))

    shares = [share(part) for part in bounds]
    if not bounds or min(shares) * len(bounds) >= REVERSED:
        return ""
    worst = bounds[int(np.argmin(shares))]
    return f"{worst.left.name} {worst.relation} {worst.right.name}"


def gain_given_ties(ties: Sequence[Part], bounds: Sequence[Part], posterior: Values) -> bool:
    """Return whether some inequalities have 3 times the odds, given the ties, that no effect would give.

    The draws are moved onto the ties by linear regression, which is exact for a normal posterior.
    """
    slacks = _slacks(bounds, posterior)
    misses = np.array(
        [x.contrast.value.evaluate(posterior).ravel() - np.mean(x.interval) for x in ties]
    )
    if not len(slacks) or not np.isfinite(misses).all():
        return True
    predictors, outcomes = ((x - x.mean(axis=1, keepdims=True)).T for x in (misses, slacks))
    slacks = slacks - np.linalg.lstsq(predictors, outcomes, rcond=1e-9)[0].T @ misses
    fit, at_boundary = (
        float((each > 0).all(axis=0).mean())
        for each in (slacks, slacks - np.median(slacks, axis=1, keepdims=True))
    )
    return fit * (1 - at_boundary) >= math.exp(WEAK) * at_boundary * (1 - fit)


def _slacks(bounds: Sequence[Part], posterior: Values) -> Array:
    """Return what must be positive, with a row for each plain inequality and a column for each draw."""
    rows = [row for x in bounds if len(x.alone.regions) == 1 for row in x.alone.regions[0].rows]
    size = next(iter(posterior.values())).size
    slacks = np.reshape([np.ravel(row.evaluate(posterior)) for row in rows], (len(rows), size))
    is_finite = np.isfinite(slacks).all(axis=1)
    return np.asarray(slacks[is_finite][np.ptp(slacks[is_finite], axis=1) > 0])
