"""The textbook estimate of a mass: the share of independent draws that satisfy a hypothesis."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import gammaincinv

from bih_pymc.hypotheses.cells import covers_everything
from bih_pymc.hypotheses.expressions import Values
from bih_pymc.hypotheses.hypothesis import Hypothesis
from bih_pymc.mass.estimate import Bound, Estimate, Mass, Route

FEWEST_HITS = 10
"""With fewer hits than this, only a bound is known."""
_FIRST_DRAWS = 10_000
_CHUNK = 2**20
_MOST_VALUES = 3e7


def counted_mass(draw: Callable[[int], Values], hypothesis: Hypothesis, precision: float) -> Mass:
    """Count draws until the odds of the hypothesis have the precision, or effort runs out."""
    if covers_everything(hypothesis.regions):
        return Mass(Estimate(0.0))
    width = len(hypothesis.parameters) + sum(len(r.linear) for r in hypothesis.regions) / 8
    hits, draws, wanted = 0, 0, float(_FIRST_DRAWS)
    while draws < wanted:
        size = math.ceil(min(max(wanted - draws, _FIRST_DRAWS), _CHUNK / width))
        hits += int(np.count_nonzero(hypothesis.holds(draw(size))))
        draws += size
        share = (hits + 0.5) / (draws + 1)
        wanted = max(
            min(1 / (precision**2 * share * (1 - share)), _MOST_VALUES / width), _FIRST_DRAWS
        )
    return share_mass(hits, draws)


def share_mass(hits: float, draws: float) -> Mass:
    """Return the mass that a number of hits among independent draws points to."""
    rarer = min(hits, draws - hits)
    if rarer < FEWEST_HITS:
        # Few hits are Poisson, and this rate would give more of them 99 times in 100.
        log_share = math.log(min(gammaincinv(rarer + 1, 0.99) / draws, 0.999))
        small = Estimate(log_share, math.inf, frozenset({Route.DRAWS}), Bound.BELOW)
    else:
        error = math.sqrt(1 / rarer - 1 / draws)
        small = Estimate(math.log(rarer / draws), error, frozenset({Route.DRAWS}))
    return Mass(small, small.complement()) if rarer == hits else Mass(small.complement(), small)
