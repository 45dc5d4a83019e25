"""Bayes factors as lines over a series of results."""

import math
from collections.abc import Mapping, Sequence

from bih_pymc.results.canvas import RULE, Axes, Style, factor_line, legend, log_axis, look
from bih_pymc.results.findings import RIVALS, Findings

type Panel = tuple[Axes, Mapping[int, Findings], bool]
"""An axis, the results by their place on it, and whether lines join them."""

_MOST_MARKERS = 16
"""More markers would hide their line."""


def draw_paths(panels: Sequence[Panel], against: str, guides: Sequence[float] = ()) -> None:
    """Draw each hypothesis in each panel, on one log scale with some levels marked."""
    logs = list(guides)
    for axis, results, joined in panels:
        names, handles = next(iter(results.values())).hypotheses, []
        for k, name in enumerate(names):
            factors = [findings.against(name, against) for findings in results.values()]
            logs += [factor.log_value for factor in factors if factor]
            every = 1 + len(results) // _MOST_MARKERS if joined else 1
            style = look(k) | {"markevery": every} | ({} if joined else {"linestyle": "none"})
            handles.append(factor_line(axis, list(results), factors, style))
        axis.axhline(0, **RULE)
        for level in guides:
            axis.axhline(level, linestyle=":", **RULE)
            beside: Style = {"transform": axis.get_yaxis_transform(), "ha": "right", "va": "bottom"}
            value = math.exp(abs(level))
            axis.text(0.99, level, f"{'1/' if level < 0 else ''}{value:g}", size="small", **beside)
    for axis, _, _ in panels:
        log_axis(axis.yaxis, logs)
    panels[0][0].set_ylabel(f"Bayes factor against {RIVALS[against]}")
    legend(panels[-1][0], handles, names)
