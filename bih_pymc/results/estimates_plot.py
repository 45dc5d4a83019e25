"""The estimates with and without a hypothesis."""

from collections.abc import Sequence

import numpy as np

from bih_pymc.hypotheses import Values
from bih_pymc.hypotheses.parts import Quantity
from bih_pymc.results.canvas import Axes, Plot, Style, UserAxes, canvas, label, legend, look
from bih_pymc.results.verdict import quoted


def plot_estimates(
    name: str, quantities: Sequence[Quantity], free: Values, constrained: Values, ax: UserAxes
) -> Plot:
    """Draw the median and the central 95% interval of each quantity that is compared."""
    collection, (axis,) = canvas(1, (8.5, 1.3 + 0.45 * len(quantities)), ax)
    draw_estimates(axis, name, quantities, free, constrained)
    ticks = [label(quantity.name, 30, 2) for quantity in quantities]
    axis.set_yticks(range(len(quantities)), ticks, fontsize="small")
    return collection


def draw_estimates(
    axis: Axes, name: str, quantities: Sequence[Quantity], free: Values, constrained: Values
) -> None:
    """Draw medians and intervals on a panel, without and with a hypothesis."""
    places, handles = np.arange(len(quantities)), []
    for k, values in enumerate((free, constrained)):
        draws = [quantity.value.evaluate(values) for quantity in quantities]
        low, middle, high = np.nanquantile(draws, [0.025, 0.5, 0.975], axis=1)
        style: Style = look(k) | {"linestyle": "none"} | ({} if k else {"markerfacecolor": "white"})
        style["markersize"] = np.clip(240 / len(quantities), 1.5, 6)
        errors = [middle - low, high - middle]
        handles.append(axis.errorbar(middle, places + 0.3 * k - 0.15, xerr=errors, **style))
    axis.set(ylim=(len(places) - 0.5, -0.5), xlabel="Posterior median and 95% interval")
    legend(axis, handles, ["Unconstrained", f"Under {quoted(name)}"])
