"""The textbook estimate of a mass: the share of independent draws that satisfy a hypothesis."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import gammaincinv

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array, Hypothesis, Values
from bih_pymc.hypotheses.cells import covers_everything
from bih_pymc.probability.constants import BATCH_SIZE
from bih_pymc.probability.estimate import Bound, Distribution, Effort, Estimate, Mass, Route

FEWEST_HITS = 10
"""With fewer hits the relative error is above a third, so only a bound is given."""
_FIRST_DRAWS = 10_000
"""They give log odds near zero an error of 0.02, so that an easy hypothesis needs no second batch."""
_REJECTION_BATCH = 20_000
"""Enough draws to tell whether the acceptance rate is below a few in a thousand."""
_MOST_VALUES = 3e7
"""The random numbers that one count may take, which is about a second's worth."""
_MANY_PARAMETERS = 200
"""With more in a hypothesis a count may take longer in proportion, as any other estimator would."""


def counted_mass(
    draw: Callable[[int], Values], hypothesis: Hypothesis, precision: float, cost: float = 0.0
) -> Mass:
    """Count draws until the odds of the hypothesis have the precision, or effort runs out.

    `cost` is the work of one draw beyond the constrained parameters, in numbers drawn.
    """
    if covers_everything(hypothesis.regions):
        return Mass(Estimate(0.0))
    width = cost + len(hypothesis.parameters) + sum(len(r.linear) for r in hypothesis.regions) / 8
    affordable = _MOST_VALUES / width * max(len(hypothesis.parameters) / _MANY_PARAMETERS, 1)
    hits, draws, sample_size = 0, 0, float(_FIRST_DRAWS)
    while draws < sample_size:
        size = math.ceil(min(max(sample_size - draws, _FIRST_DRAWS), BATCH_SIZE / width))
        hits += int(np.count_nonzero(hypothesis.holds(draw(size))))
        draws += size
        share = (hits + 0.5) / (draws + 1)
        for_precision = 1 / (precision**2 * share * (1 - share))
        sample_size = max(min(for_precision, affordable), _FIRST_DRAWS)
    return share_mass(hits, draws)


def count_draws(source: Distribution, hypothesis: Hypothesis, effort: Effort, cost: float) -> Mass:
    """Count a distribution's draws, each of which takes `cost` numbers; refuse an equality."""
    if hypothesis.has_equality:
        raise uncountable_error(hypothesis)
    draw = partial(source.draw, hypothesis, effort.rng)
    return counted_mass(draw, hypothesis, effort.precision, cost)


def require_no_ties(hypothesis: Hypothesis, values: Values, most: float = 2e-3) -> None:
    """Refuse draws on a boundary, where `>` and `>=` differ. A share of `most` is put down to rounding."""
    rows = {row for region in hypothesis.regions for row in region.rows}
    if any(np.mean(row.evaluate(values) == 0) > most for row in rows):
        raise ModelError(
            f"Some draws lie exactly on a boundary of {hypothesis.name}, where '>' and '>=' would "
            "differ. For whole numbers, put the boundary between them, as in k > 2.5. For values "
            "that a wide prior rounds to 0 or 1, constrain them before the link function."
        )


def uncountable_error(hypothesis: Hypothesis) -> ModelError:
    """Return the error for an equality where only draws can be counted."""
    return ModelError(
        f"{hypothesis.name} has an equality, which no draw meets, so it cannot be counted. That "
        "takes method='auto' and the model itself, with continuous parameters or few discrete ones. Or "
        "write it as an "
        "about-equality, with '~' and delta=."
    )


def share_mass(hits: float, draws: float, route: Route = Route.DRAWS) -> Mass:
    """Return the mass that a number of hits among independent draws points to."""
    rarer = min(hits, draws - hits)
    if rarer < FEWEST_HITS:
        # Few hits are Poisson, and this rate would give more of them 99 times in 100.
        log_share = math.log(min(gammaincinv(rarer + 1, 0.99) / draws, 0.999))
        small = Estimate(log_share, math.inf, frozenset({route}), Bound.BELOW)
    else:
        error = math.sqrt(1 / rarer - 1 / draws)
        small = Estimate(math.log(rarer / draws), error, frozenset({route}))
    return Mass(small, small.complement()) if rarer == hits else Mass.beyond(small)


def rejection_draws(
    draw: Callable[[int], Array], hypothesis: Hypothesis, size: int, least: float = 2e-3
) -> Array | None:
    """Keep those independent draws of all parameters that satisfy a hypothesis.

    `draw` gives a row for each draw. The result is None if less than the share `least` is kept.
    """
    kept: list[Array] = []
    tried = hits = 0
    while hits < size:
        if tried >= _REJECTION_BATCH and hits < least * tried:
            return None
        values = draw(size if not tried else _REJECTION_BATCH)
        kept.append(values[hypothesis.holds(dict(enumerate(values.T)))])
        tried, hits = tried + len(values), hits + len(kept[-1])
    return np.concatenate(kept)[:size]
