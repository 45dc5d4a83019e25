"""Figures that are made by ArviZ, so that they follow its styles and join its own."""

import math
import re
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bih_pymc.errors import ModelError
from bih_pymc.probability.estimate import Estimate
from bih_pymc.results.numbers import from_log

if TYPE_CHECKING:  # These are slow to import, and the aliases below are lazy.
    import arviz_plots
    import matplotlib.axes
    from matplotlib.artist import Artist

type Axes = matplotlib.axes.Axes
type UserAxes = Axes | Sequence[Axes] | None
"""One for each panel, or None for a new figure."""
type Plot = arviz_plots.PlotCollection
type Style = dict[str, Any]
type Factors = Sequence[Estimate | None]

_MARKERS = "osD^vPXph*"
_DASHES = ("-", "--", "-.", ":")
RULE: Style = {"color": "0.45", "linewidth": 0.9, "zorder": 1}
"""The style of a line that only guides the eye."""


def canvas(
    panels: int, size: tuple[float, float], ax: UserAxes = None, **layout: Any
) -> tuple[Plot, list[Axes]]:
    """Return an ArviZ `PlotCollection` with a row of panels, and their axes: new or the user's."""
    from arviz_plots import PlotCollection  # Slow to import.

    frame = xr.Dataset({"plot": ("panel", np.zeros(panels))}, {"panel": range(panels)})
    if ax is None:
        settings = {"figsize": size, "layout": "constrained", **layout}
        collection = PlotCollection.wrap(
            frame, cols=["panel"], col_wrap=panels, backend="matplotlib", figure_kwargs=settings
        )
        return collection, list(collection.viz["plot"].to_numpy().ravel())
    axes = np.array(ax, dtype=object).ravel()
    if len(axes) != panels:
        raise ModelError(f"This plot has {panels} panels, so ax needs as many axes.")
    visuals = {"plot": ("panel", axes), "figure": np.array(axes[0].figure)}
    tree = xr.DataTree(xr.Dataset(visuals, frame.coords))
    return PlotCollection(frame, tree, backend="matplotlib"), list(axes)


def label(text: object, width: int = 28, lines: int = 3) -> str:
    """Wrap a user's text, and keep matplotlib from reading it as mathematics."""
    spaced = re.sub(r",(?=[^\s\d])", ", ", str(text))  # So that no line ends within a label.
    wrapped = "\n".join(textwrap.wrap(spaced, width, max_lines=lines, placeholder="…"))
    return wrapped.replace("$", r"\$")


def look(k: int) -> Style:
    """Return a style that tells the k-th line from the others, in grey too."""
    return {"color": f"C{k % 10}", "marker": _MARKERS[k % 10], "linestyle": _DASHES[k % 4]}


def legend(axis: Axes, handles: Sequence[Any], names: Sequence[str]) -> None:
    """Name some marks, to the right of a panel."""
    beside: Style = {"loc": "center left", "bbox_to_anchor": (1.01, 0.5), "frameon": False}
    axis.legend(handles, [label(name, 26, 3) for name in names], fontsize="small", **beside)


def factor_line(
    axis: Axes, places: Sequence[float], factors: Factors, style: Style, along: str = "y"
) -> "Artist":
    """Draw logarithms with two errors on each side, or with an arrow if they are bounds."""
    logs = np.array([factor.log_value if factor else np.nan for factor in factors])
    errors = [2 * factor.mcse if factor and not factor.bound else 0.0 for factor in factors]
    points = np.array([places, logs] if along == "y" else [logs, places]).T
    for point, factor in zip(points, factors, strict=True):
        if factor and factor.bound:
            step = (0, 18 * factor.bound) if along == "y" else (18 * factor.bound, 0)
            arrow = {"arrowstyle": "<-", "color": style["color"]}
            axis.annotate("", point, step, textcoords="offset points", arrowprops=arrow)
    bars: Style = {f"{along}err": errors}
    return axis.errorbar(points[:, 0], points[:, 1], **bars, **style)[0]


def log_axis(axis: Any, logs: Sequence[float], margin: float = 0.08) -> None:
    """Fit an axis to some natural logarithms and zero, and label it with the numbers themselves."""
    from matplotlib.ticker import MaxNLocator

    low, high = min([0.0, *logs]), max([0.0, *logs])
    room = max(margin * (high - low), (1.2 - (high - low)) / 2, 0.2)
    low, high = (low - room) / math.log(10), (high + room) / math.log(10)
    powers = np.array(MaxNLocator(5, integer=True).tick_values(low, high))
    if high - low < 2.5:
        steps = [1, 2, 5] if high - low > 0.9 else [1, 1.5, 2, 3, 5, 7]
        decades = np.arange(math.floor(low), math.ceil(high) + 1)
        powers = (decades[:, None] + np.log10(steps)).ravel()
    ticks = powers[(low <= powers) & (powers <= high)] * math.log(10)
    axis.set_ticks(ticks, [_tick(tick) for tick in ticks])
    axis.axes.set(**{f"{axis.axis_name}lim": (low * math.log(10), high * math.log(10))})


def _tick(log_value: float) -> str:
    digits, mark, power = from_log(log_value + 1e-9, 2).partition("e")
    return (digits.rstrip("0").rstrip(".") if "." in digits else digits) + mark + power
