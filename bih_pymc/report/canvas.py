"""Figures that are made by ArviZ, so that they follow its styles and join its own."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from bih_pymc.errors import ModelError
from bih_pymc.report.numbers import from_log

MARKERS = "osD^v<>ph*"
_DASHES = ("-", "--", "-.", ":")


def canvas(
    panels: int, size: tuple[float, float], ax: Any = None, columns: int = 4, **layout: Any
) -> tuple[Any, list[Any]]:
    """Return an ArviZ `PlotCollection` with its matplotlib axes, new or else the user's."""
    from arviz_plots import PlotCollection  # Slow to import.

    frame = xr.Dataset({"plot": ("panel", np.zeros(panels))}, {"panel": range(panels)})
    if ax is None:
        settings = {"figsize": size, "layout": "constrained", **layout}
        collection = PlotCollection.wrap(
            frame, cols=["panel"], col_wrap=columns, backend="matplotlib", figure_kwargs=settings
        )
        return collection, list(collection.viz["plot"].to_numpy().ravel())
    axes = np.array(ax, dtype=object).ravel()
    if len(axes) != panels:
        raise ModelError(f"This plot has {panels} panels, so ax needs as many axes.")
    visuals = xr.Dataset(
        {"plot": ("panel", axes), "figure": np.array(axes[0].figure)}, frame.coords
    )
    return PlotCollection(frame, xr.DataTree(visuals), backend="matplotlib"), list(axes)


def label(text: object, width: int = 28, lines: int = 3) -> str:
    """Wrap a user's text, and keep matplotlib from reading it as mathematics or hiding it."""
    wrapped = "\n".join(textwrap.wrap(str(text), width, max_lines=lines, placeholder="…"))
    return wrapped.replace("$", r"\$")


def look(k: int) -> dict[str, str]:
    """Return a style that tells the k-th line from the others, in grey too."""
    return {"color": f"C{k % 10}", "marker": MARKERS[k % 10], "linestyle": _DASHES[k % 4]}


def legend(axes: Sequence[Any], handles: Sequence[Any], names: Sequence[object]) -> None:
    """Name some lines, to the right of the last panel."""
    axes[-1].legend(
        handles,
        [label(name, 22, 2) for name in names],
        loc="center left",
        bbox_to_anchor=(1.01, 0.5),
        frameon=False,
        fontsize="small",
    )


def log_axis(axis: Any) -> None:
    """Label an axis that holds natural logarithms with the numbers themselves, however extreme."""
    from matplotlib.ticker import MaxNLocator

    low, high = (end / math.log(10) for end in sorted(axis.get_view_interval()))
    powers = MaxNLocator(5, integer=True).tick_values(low, high)
    if high - low < 2.5:
        steps = [1, 2, 5] if high - low > 0.9 else [1, 1.5, 2, 3, 5, 7]
        powers = (
            np.arange(math.floor(low), math.ceil(high) + 1)[:, None] + np.log10(steps)
        ).ravel()
    ticks = [power * math.log(10) for power in powers if low <= power <= high]
    axis.set_ticks(
        ticks, [from_log(tick + 1e-9, 2).replace(".0e", "e").removesuffix(".0") for tick in ticks]
    )
    axis.set_ticklabels([_trimmed(own.get_text()) for own in axis.get_ticklabels()])


def _trimmed(text: str) -> str:
    return text.rstrip("0") if "." in text and "e" not in text else text


def reach(values: Sequence[float], least: float = 1.2) -> tuple[float, float]:
    """Return limits around some logarithms and zero."""
    low, high = min(0.0, *values), max(0.0, *values)
    margin = max(0.08 * (high - low), (least - (high - low)) / 2, 0.2)
    return low - margin, high + margin
