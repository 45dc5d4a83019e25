"""Each cluster's effect with its interval, in order."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bih_pymc.hypotheses import Array
from bih_pymc.results.canvas import RULE, Plot, UserAxes, canvas, label

_MOST_LABELLED = 40
"""The names of more clusters would overlap."""


class ClusterPanel(NamedTuple):
    """One quantity in c clusters, with any bounds that a hypothesis sets on it."""

    title: str
    labels: Sequence[str]
    draws: Array
    """Of shape (c, draws)."""
    bounds: Sequence[float] = ()


def plot_clusters(panels: Sequence[ClusterPanel], ax: UserAxes) -> Plot:
    """Draw a panel for each quantity, with the clusters from the lowest median up."""
    height = 1.6 + 0.2 * min(max(len(panel.labels) for panel in panels), _MOST_LABELLED)
    collection, axes = canvas(len(panels), (2 + 3.5 * len(panels), max(min(height, 8), 3)), ax)
    for axis, (title, labels, draws, bounds) in zip(axes, panels, strict=True):
        quantiles = np.nanquantile(draws, [0.025, 0.5, 0.975], axis=1)
        order, places = quantiles[1].argsort(), np.arange(len(labels))
        (low, middle, high), is_few = quantiles[:, order], len(labels) <= _MOST_LABELLED
        axis.hlines(
            places,
            low,
            high,
            color="C0",
            linewidth=1.5 if is_few else 0.6,
            alpha=1 if is_few else 0.5,
        )
        axis.plot(middle, places, "o", color="C0", markersize=5 if is_few else 2)
        for bound in bounds:
            axis.axvline(bound, **RULE)
        axis.set(title=label(title, 40, 2), xlabel="Posterior median and 95% interval")
        if is_few:
            axis.set_yticks(places, [label(labels[k], 24, 1) for k in order], fontsize="small")
        else:
            axis.set(yticks=[], ylabel=f"{len(labels):,} clusters, in order")
    return collection
