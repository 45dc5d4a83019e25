"""The raw scores of each group, beside the estimates of its mean."""

import math
from collections.abc import Sequence

import numpy as np

from bih_pymc.hypotheses import Array, Values
from bih_pymc.hypotheses.parts import Quantity
from bih_pymc.results.canvas import Plot, Style, UserAxes, canvas, label
from bih_pymc.results.estimates_plot import draw_estimates

_MOST_POINTS = 500
_MOST_ROOMY, _MOST_LABELS = 20, 120
"""The numbers of groups past which a label has one line, and past which only some have a label."""


def plot_data(
    name: str,
    outcome: str,
    scale: str,
    groups: Sequence[tuple[Quantity, Array]],
    sides: tuple[Values, Values],
    ax: UserAxes,
) -> Plot:
    """Draw each group's scores with a stroke at their mean, and its estimate without and with a hypothesis.

    `scale` says what the estimates are, if they are not in the unit of the scores.
    """
    is_roomy, count = len(groups) <= _MOST_ROOMY, len(groups)
    height = 0.55 * count if is_roomy else max(0.55 * _MOST_ROOMY, 0.2 * min(count, _MOST_LABELS))
    collection, (left, right) = canvas(2, (10, 1.5 + height), ax, sharey=True)
    rng = np.random.default_rng(0)
    for place, (_, scores) in enumerate(groups):
        # Evenly spaced ranks keep the shape and the extremes of a large group.
        ranks = np.linspace(0, len(scores) - 1, min(len(scores), _MOST_POINTS)).round().astype(int)
        heights = place + rng.uniform(-0.27, 0.27, len(ranks))
        dots: Style = {"color": "0.35", "alpha": 0.45 if len(ranks) > 50 else 0.8}
        left.plot(np.sort(scores)[ranks], heights, ".", markeredgewidth=0, **dots)
        left.vlines(scores.mean(), place - 0.38, place + 0.38, color="C0", linewidth=2)
    draw_estimates(right, name, [quantity for quantity, _ in groups], *sides)
    places = range(0, count, math.ceil(count / _MOST_LABELS))
    lines, between = (2, "\n") if is_roomy else (1, ", ")
    ticks = [
        f"{label(quantity.name, 30, lines)}{between}n = {len(scores):,}"
        for quantity, scores in groups[:: places.step]
    ]
    for axis in (right, left):
        axis.set_yticks(places, ticks, fontsize="small")
    left.set(ylim=right.get_ylim(), xlabel=f"{label(outcome, 50, 1)}, with each group's mean")
    if scale:
        right.set_xlabel(f"{right.get_xlabel()}\nof {label(scale, 50, 1)}")
    right.tick_params(labelleft=False)
    return collection
