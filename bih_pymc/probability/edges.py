"""An equality at the edge of the support, such as `tau = 0`, as the limit from the inside."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bih_pymc.hypotheses import Hypothesis, Values, number
from bih_pymc.probability.estimate import Bound, Mass
from bih_pymc.probability.evidence import Evidence
from bih_pymc.probability.singularities import unsettled_error

_NEAR = 1e-6
"""The share of the way to the posterior's centre by which an equality is moved.

It is far above rounding, and so small that a density with a limit hardly differs from that.
"""


def lies_beyond(hypothesis: Hypothesis, draws: Values) -> bool:
    """Return whether all draws are on one side of one of the equalities."""
    return any(abs(np.sign(tie.evaluate(draws)).mean()) == 1 for tie in hypothesis.ties)


def moved_inside(hypothesis: Hypothesis, draws: Values, share: float = _NEAR) -> Hypothesis:
    """Move the equalities a little towards the mean of some draws, which lies within the support."""
    centre = {position: np.asarray(values.mean()) for position, values in draws.items()}
    gaps = {tie: float(tie.evaluate(centre)) for tie in hypothesis.ties}
    # Far from the draws, the density changes faster.
    distance = max(abs(gap) / tie.evaluate(draws).std() for tie, gap in gaps.items())
    share /= min(max(distance / 10, 1) ** 2, 1e3)
    linear = tuple(tie - number(share * gaps[tie]) for tie in hypothesis.equalities)
    curved = tuple(tie - number(share * gaps[tie]) for tie in hypothesis.nonlinear_equalities)
    return replace(hypothesis, equalities=linear, nonlinear_equalities=curved)


def at_edge(
    weigh: Callable[[Hypothesis], Evidence], hypothesis: Hypothesis, draws: Values
) -> Evidence:
    """Weigh an equality next to the edge, and check by a second distance that this is the limit.

    The ratio of the densities can have a limit even where the prior density is zero or infinite.
    """
    near = weigh(moved_inside(hypothesis, draws))
    far = weigh(moved_inside(hypothesis, draws, 100 * _NEAR))
    if near.against_unconstrained is None or far.against_unconstrained is None:
        raise unsettled_error(hypothesis)
    change = near.against_unconstrained / far.against_unconstrained
    if abs(change.log_value) < 0.05 + 4 * change.mcse:  # 5% is as good as no change.
        return near
    if change.log_value > 0:  # The Bayes factor grows without bound towards the edge.
        raise unsettled_error(hypothesis)
    # The data rule the edge out, as a count above zero does a rate of zero.
    return replace(far, fit=Mass(replace(far.fit.inside, mcse=math.inf, bound=Bound.BELOW)))
