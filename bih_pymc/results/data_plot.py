"""The raw scores of each group, beside the estimates of its mean."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from bih_pymc.hypotheses import Array, Values
from bih_pymc.hypotheses.parts import Quantity
from bih_pymc.models.base import RawScores
from bih_pymc.results.canvas import Axes, Plot, Style, UserAxes, canvas, label
from bih_pymc.results.estimates_plot import draw_estimates

_MOST_POINTS = 500
"""For one group. More would only cover each other."""
_MOST_ROOMY, _MOST_LABELS = 20, 120
"""The numbers of groups past which a label has one line, and past which only some have a label."""
_MOST_CATEGORIES = 12
"""The labels that fit side by side under a panel."""
_HEIGHT_OF_STUDY, _TALLEST = 0.14, 11.0
"""In inches: enough to tell two intervals apart, and what fits on a page."""


def plot_data(
    name: str,
    raw: RawScores,
    means: Mapping[int, Quantity],
    sides: tuple[Values, Values],
    ax: UserAxes,
) -> Plot:
    """Draw each cell's scores with a stroke at their mean, and its estimate without and with a hypothesis."""
    is_roomy, count = len(means) <= _MOST_ROOMY, len(means)
    members = [np.flatnonzero(raw.cells == cell) for cell in means]
    counts = [np.ones(len(rows)) if raw.counts is None else raw.counts[rows] for rows in members]
    height = 0.55 * count if is_roomy else max(0.55 * _MOST_ROOMY, 0.2 * min(count, _MOST_LABELS))
    if raw.errors is not None:
        tallest = max(map(len, members)) * _HEIGHT_OF_STUDY
        height = max(height, min(count * tallest, _TALLEST))
    collection, (left, right) = canvas(2, (10, 1.5 + height), ax, sharey=True)
    if raw.errors is not None:
        _draw_studies(left, [(raw.values[rows], raw.errors[rows]) for rows in members])
        key = "each study's 95% interval,\nand the mean weighted by 1 / se\N{SUPERSCRIPT TWO}"
    elif raw.categories:
        _draw_ratings(
            left, [raw.values[rows].astype(int) for rows in members], counts, raw.categories
        )
        key = "each group's mean"
    else:
        _draw_scores(left, [raw.values[rows] for rows in members], counts)
        key = "each group's mean"
    draw_estimates(right, name, list(means.values()), *sides)
    step = math.ceil(count / _MOST_LABELS)
    lines, between = (2, "\n") if is_roomy else (1, ", ")
    ticks = [
        f"{label(quantity.name, 30, lines)}{between}n = {each.sum():,.0f}"
        for quantity, each in zip(means.values(), counts, strict=True)
    ]
    for axis in (right, left):
        axis.set_yticks(range(0, count, step), ticks[::step], fontsize="small")
    left.set(ylim=right.get_ylim(), xlabel=f"{label(raw.outcome, 50, 1)}, with {key}")
    if raw.scale:
        right.set_xlabel(f"{right.get_xlabel()}\nof {label(raw.scale, 50, 1)}")
    right.tick_params(labelleft=False)
    return collection


def _draw_scores(axis: Axes, groups: Sequence[Array], counts: Sequence[Array]) -> None:
    rng = np.random.default_rng(0)
    for place, (scores, each) in enumerate(zip(groups, counts, strict=True)):
        ends = each[scores.argsort()].cumsum()
        ranks = np.searchsorted(ends, _evenly_spaced(math.ceil(ends[-1] - 0.5)) + 0.5)
        heights = place + rng.uniform(-0.27, 0.27, len(ranks))
        dots: Style = {"color": "0.35", "alpha": 0.45 if len(ranks) > 50 else 0.8}
        axis.plot(np.sort(scores)[ranks], heights, ".", markeredgewidth=0, **dots)
        _draw_mean(axis, place, float(np.average(scores, weights=each)))


def _draw_ratings(
    axis: Axes,
    groups: Sequence[NDArray[np.intp]],
    counts: Sequence[Array],
    categories: Sequence[str],
) -> None:
    """Draw the scores at their categories' own numbers or, if those are words, at 1, 2 and so on."""
    try:
        values = np.array(categories, dtype=float)
    except ValueError:
        values = np.arange(1.0, len(categories) + 1)
    _draw_scores(axis, [values[codes] for codes in groups], counts)
    step = math.ceil(len(categories) / _MOST_CATEGORIES)
    ticks = [label(category, 12, 2) for category in categories]
    axis.set_xticks(values[::step], ticks[::step], fontsize="small")


def _draw_studies(axis: Axes, groups: Sequence[tuple[Array, Array]]) -> None:
    """Draw each group's estimates in rising order, with markers whose area grows with their weight."""
    smallest = min(errors.min() for _, errors in groups)
    for place, (effects, errors) in enumerate(groups):
        shown = np.argsort(effects)[_evenly_spaced(len(effects))]
        heights = place + np.linspace(-0.42, 0.42, len(shown) + 2)[1:-1]
        reach = ndtri(0.975) * errors[shown]
        axis.errorbar(effects[shown], heights, xerr=reach, fmt="none", color="0.55", linewidth=0.8)
        areas = 4 + 50 * (smallest / errors[shown]) ** 2
        axis.scatter(effects[shown], heights, s=areas, c="0.25", marker="s", linewidths=0, zorder=3)
        _draw_mean(axis, place, float(np.average(effects, weights=errors**-2)))


def _evenly_spaced(count: int) -> NDArray[np.intp]:
    """Return evenly spaced ranks, which keep the shape and the extremes of a large group."""
    return np.linspace(0, count - 1, min(count, _MOST_POINTS)).round().astype(np.intp)


def _draw_mean(axis: Axes, place: int, mean: float) -> None:
    axis.vlines(mean, place - 0.38, place + 0.38, color="C0", linewidth=2)
