"""The prior and the posterior over the region that a hypothesis leaves one or two contrasts."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bih_pymc.errors import HypothesisError, suggestion
from bih_pymc.hypotheses import Array, Values, matrix_form, parameters_of
from bih_pymc.hypotheses.parts import Part, Quantity
from bih_pymc.results.canvas import Axes, Plot, Style, UserAxes, canvas, label, look
from bih_pymc.results.diagnosis import Check
from bih_pymc.results.verdict import quoted

type Box = Array
"""A row with the lower and the upper limit of each contrast."""

_MOST_DOTS = 1_500
"""More would hide the region."""
_REGION: Style = {"facecolor": "0.85", "edgecolor": "0.3", "linewidth": 1.2, "zorder": 0.9}


def chosen_contrasts(checks: Sequence[Check], wanted: Sequence[str] | None) -> list[Quantity]:
    """Return the contrasts of the wanted constraints, or else of the two that fare worst.

    The worst equality comes first, since one that fares well is still what sets a hypothesis apart.
    """
    known = {each.part.alone.text: each for each in checks}
    if (text := next((text for text in wanted or () if text not in known), None)) is not None:
        raise HypothesisError(f"There is no constraint {text!r} here. {suggestion(text, known)}")
    worst = sorted(checks, key=lambda each: each.factor.log_value if each.factor else 0.0)
    equalities = [each for each in worst if each.part.relation == "="]
    contrasts: list[Quantity] = []
    for each in [known[text] for text in wanted] if wanted else [*equalities[:1], *worst]:
        if not any(_sign(each.part, contrast) for contrast in contrasts):
            contrasts.append(each.part.contrast)
    if wanted and len(contrasts) > 2:
        raise HypothesisError("The picture has room for one or two contrasts.")
    return contrasts[:2]


def _sign(part: Part, contrast: Quantity) -> int:
    """Return 1 or -1 if a constraint is on a contrast or on its opposite, and else 0."""
    compared = part.contrast.value
    return (compared == contrast.value) - (compared == -contrast.value)


def _box(parts: Sequence[Part], contrasts: Sequence[Quantity]) -> Box:
    box = np.array([[-np.inf, np.inf]] * len(contrasts))
    for limits, contrast in zip(box, contrasts, strict=True):
        for part in parts:
            if sign := _sign(part, contrast):
                low, high = np.sort(sign * np.array(part.interval))
                limits[:] = max(limits[0], low), min(limits[1], high)
    return box


def plot_region(
    name: str,
    alternatives: Sequence[Sequence[Part]],
    contrasts: Sequence[Quantity],
    sides: Sequence[Values],
    ax: UserAxes,
) -> Plot:
    """Draw prior and posterior draws, and shade what the constraints on the contrasts allow."""
    collection, axes = canvas(2, (9, 4.2 if len(contrasts) > 1 else 3.4), ax)
    boxes = np.array([_box(parts, contrasts) for parts in alternatives])
    every = [part for parts in alternatives for part in parts]
    is_whole = all(any(_sign(part, contrast) for contrast in contrasts) for part in every)
    is_line = (boxes[..., 0] == boxes[..., 1]).any()
    titles = {"Prior": "complexity", "Posterior": "fit"}
    for axis, values, (title, mass) in zip(axes, sides, titles.items(), strict=True):
        draws = np.array([contrast.value.evaluate(values) for contrast in contrasts])
        inside = ((boxes[..., :1] < draws) & (draws < boxes[..., 1:])).all(axis=1).any(axis=0)
        limits = np.array([_limits(x, boxes[:, k]) for k, x in enumerate(draws)])
        (_dots if len(contrasts) > 1 else _bars)(axis, draws, inside, limits)
        for box in boxes:
            _shade(axis, box)
        if len(contrasts) > 1:
            _oblique_equalities(axis, list(dict.fromkeys(every)), contrasts)
        axis.set_xlabel(label(contrasts[0].name, 44, 2))
        axis.set_ylabel(label(contrasts[1].name, 36, 2) if len(contrasts) > 1 else "Density")
        if not is_line:
            title += f": {inside.sum():,} of {len(inside):,} draws inside"
            title += f"\n(the {mass})" if is_whole else ""
        axis.set_title(title, fontsize="medium")
    if ax is None:
        told = f"The {'black mark' if is_line else 'shaded region'} is where "
        told += f"{quoted(name)} holds" if is_whole else f"these constraints of {quoted(name)} hold"
        axes[0].figure.suptitle(label(told, 80, 2), fontsize="medium")
    return collection


def _oblique_equalities(axis: Axes, parts: Sequence[Part], contrasts: Sequence[Quantity]) -> None:
    """Draw and name each equality that is a line in the plane of two contrasts, along neither axis."""
    lines, texts = [], list[str]()
    for part in parts:
        rows = [quantity.value for quantity in (*contrasts, part.contrast)]
        if part.relation != "=" or any(row.calls for row in rows):
            continue
        matrix, constants = matrix_form(rows, parameters_of(rows))
        weights = np.linalg.lstsq(matrix[:2].T, matrix[2])[0]
        if np.allclose(weights @ matrix[:2], matrix[2]) and not np.isclose(weights, 0).any():
            level = part.interval[0] - constants[2] + weights @ constants[:2]
            style: Style = {"color": "black", "linestyle": look(len(texts) + 1)["linestyle"]}
            slope = -weights[0] / weights[1]
            lines.append(axis.axline((0, level / weights[1]), slope=slope, **style))
            texts.append(label(part.alone.text, 36, 2))
    if lines:
        axis.legend(lines, texts, fontsize="small", loc="upper left")


def _limits(draws: Array, edges: Array) -> Array:
    """Return limits around the bulk of the draws and the region's edges."""
    low, high = np.nanquantile(draws, [0.005, 0.995])
    first, third = np.nanquantile(draws, [0.25, 0.75])
    bulk = max(low, first - 4 * (third - first)), min(high, third + 4 * (third - first))
    marks = np.array([*bulk, *edges[np.isfinite(edges)]])
    return np.array([marks.min(), marks.max()]) + np.ptp(marks) * np.array([-0.1, 0.1])


def _dots(axis: Axes, draws: Array, inside: NDArray[np.bool_], limits: Box) -> None:
    step = max(len(inside) // _MOST_DOTS, 1)
    draws, inside = draws[:, ::step], inside[::step]
    for chosen, colour in ((inside, "C0"), (~inside, "0.5")):
        axis.scatter(draws[0, chosen], draws[1, chosen], s=5, color=colour, linewidths=0)
    axis.set(xlim=limits[0], ylim=limits[1])


def _bars(axis: Axes, draws: Array, inside: NDArray[np.bool_], limits: Box) -> None:
    edges = np.linspace(limits[0, 0], limits[0, 1], 71)
    parts = [draws[0, inside], draws[0, ~inside]]
    weights = [np.full(len(part), 1 / len(inside) / (edges[1] - edges[0])) for part in parts]
    axis.hist(parts, edges.tolist(), weights=weights, stacked=True, color=["C0", "0.6"])
    axis.set(xlim=limits[0], ylim=axis.get_ylim())


def _shade(axis: Axes, box: Box) -> None:
    view = np.array([axis.get_xlim(), axis.get_ylim()])
    beyond = view + np.diff(view) * [-1, 1]
    whole = np.vstack([box, [-np.inf, np.inf]])[:2]
    (left, right), (bottom, top) = whole.clip(beyond[:, :1], beyond[:, 1:])
    axis.fill([left, right, right, left], [bottom, bottom, top, top], **_REGION)
    if left == right or bottom == top:
        axis.plot([left, right], [bottom, top], color="black", linewidth=2.5, marker="o")
