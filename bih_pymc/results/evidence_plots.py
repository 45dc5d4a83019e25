"""Pictures of the table: the evidence for each hypothesis, and its fit against its complexity."""

from bih_pymc.hypotheses import UNCONSTRAINED
from bih_pymc.results import numbers
from bih_pymc.results.canvas import (
    RULE,
    Plot,
    Style,
    UserAxes,
    canvas,
    factor_line,
    label,
    legend,
    log_axis,
    look,
)
from bih_pymc.results.findings import Findings


def plot_evidence(findings: Findings, ax: UserAxes) -> Plot:
    """Draw the Bayes factors against Hu, and beside them the posterior probabilities."""
    names = [*findings.hypotheses, UNCONSTRAINED]
    rows, places = [findings.rows[name] for name in names], range(len(names))
    size, layout = (9.5, 1.2 + 0.62 * len(names)), {"sharey": True, "width_ratios": [5, 3]}
    collection, (left, right) = canvas(2, size, ax, **layout)
    factors = [row.factor for row in rows]
    logs = [factor.log_value for factor in factors]
    left.hlines(places, 0, logs, color="C0", alpha=0.35, linewidth=3)
    factor_line(left, places, factors, look(0) | {"linestyle": "none"}, along="x")
    left.axvline(0, **RULE)
    log_axis(left.xaxis, logs, margin=0.18)
    caption: Style = {"textcoords": "offset points", "fontsize": "small"}
    for place, factor in enumerate(factors[:-1]):
        point = factor.log_value, place
        left.annotate(numbers.with_error(factor), point, (0, 6), ha="center", **caption)
    left.set_xlabel("Bayes factor against Hu")
    shares = findings.probabilities["pmp_u"].values()
    right.barh(places, [share.value for share in shares], 0.55, color="C0")
    for place, share in enumerate(shares):
        inside: Style = {"xytext": (-4, -4), "ha": "right", "color": "white"}
        side = inside if share.value > 0.6 else {"xytext": (4, -4), "ha": "left"}
        right.annotate(numbers.probability(share), (share.value, place), **side, **caption)
    right.set(xlim=(0, 1), xticks=[0, 0.5, 1], xlabel="Posterior probability\namong these rows")
    ticks = [label(f"{name}: {row.text}", 34) for name, row in zip(names, rows, strict=True)]
    for axis in (left, right):
        axis.set_yticks(places, ticks, fontsize="small")
        axis.set_ylim(len(names) - 0.5, -0.7)
    right.tick_params(labelleft=False)
    return collection


def plot_fit(findings: Findings, ax: UserAxes) -> Plot:
    """Draw fit against complexity. The height above the diagonal is the Bayes factor against Hu."""
    collection, (axis,) = canvas(1, (8, 4.8), ax)
    names, handles, complexities, fits = [], [], [], []
    for k, name in enumerate(findings.hypotheses):
        evidence = findings.rows[name].evidence
        complexities.append(evidence.complexity.inside.log_value)
        fits.append(evidence.fit.inside.log_value)
        style = look(k) | {"linestyle": "none", "markersize": 9, "clip_on": False}
        style |= {"markerfacecolor": "none"} if evidence.has_equality else {}
        handles.append(factor_line(axis, complexities[-1:], [evidence.fit.inside], style))
        names.append(f"{name} (a density)" if evidence.has_equality else name)
    handles.append(axis.axline((0, 0), slope=1, **RULE))
    log_axis(axis.xaxis, complexities)
    log_axis(axis.yaxis, [*fits, *complexities])
    # Only a density can pass 1.
    if max(complexities) <= 0:
        axis.set_xlim(right=0)
    if max(*fits, *complexities) <= 0:
        axis.set_ylim(top=0)
    axis.set(xlabel="Complexity (prior mass)", ylabel="Fit (posterior mass)")
    axis.set_title("Above the line, a hypothesis beats Hu", fontsize="medium")
    legend(axis, handles, [*names, "fit = complexity"])
    return collection
