"""Gather what the plots of one hypothesis show."""

from collections.abc import Sequence

from bih_pymc.errors import HypothesisError, ModelError
from bih_pymc.evaluation.clusters import cluster_panels
from bih_pymc.evaluation.diagnosis import Diagnosis
from bih_pymc.hypotheses import Values, parameters_of
from bih_pymc.hypotheses.parts import Quantity
from bih_pymc.hypotheses.quantities import cell_means
from bih_pymc.results.canvas import Plot, UserAxes
from bih_pymc.results.clusters_plot import plot_clusters
from bih_pymc.results.data_plot import plot_data
from bih_pymc.results.diagram import plot_diagram
from bih_pymc.results.estimates_plot import plot_estimates
from bih_pymc.results.region_plot import chosen_contrasts, plot_region

_MOST_DRAWN = 40
"""The labels of more quantities would overlap."""


def plot_hypothesis(
    diagnosis: Diagnosis, kind: str, name: str, constraints: Sequence[str] | None, ax: UserAxes
) -> Plot:
    """Draw a hypothesis's region, diagram or clusters, or the estimates under it, perhaps beside the data."""
    if kind == "clusters":
        return plot_clusters(cluster_panels(diagnosis.for_estimates, name), ax)
    if not diagnosis.hypotheses[name].parameters:
        raise HypothesisError(f"{name} always holds, so there is nothing to draw.")
    if kind == "data":
        return _with_data(diagnosis, name, ax)
    if kind == "region":
        wanted = [constraints] if isinstance(constraints, str) else constraints
        contrasts = chosen_contrasts(diagnosis.distinct_checks(name), wanted)
        sides = diagnosis.prior_draws(name), diagnosis.posterior_draws(name)
        return plot_region(name, diagnosis.parts(name), contrasts, sides, ax)
    parts = (part for parts in diagnosis.parts(name) for part in parts)
    compared = list(dict.fromkeys(side for part in parts for side in (part.left, part.right)))
    if len(compared) > _MOST_DRAWN:
        raise HypothesisError(
            f"{name} compares {len(compared)} quantities, past this plot's limit of {_MOST_DRAWN}."
        )
    if kind == "diagram":
        return plot_diagram(name, diagnosis.checks(name), ax)
    moving = [quantity for quantity in compared if not quantity.value.is_constant]
    return plot_estimates(name, moving, *_draws(diagnosis, name, moving), ax)


def _with_data(diagnosis: Diagnosis, name: str, ax: UserAxes) -> Plot:
    raw, means = diagnosis.source.observed().scores, cell_means(diagnosis.source.parameters)
    if raw is None or not means:
        raise ModelError(
            "kind='data' needs a builder's model of rows with group means, of one data set without censoring. "
            "kind='estimates' shows the estimates alone."
        )
    shown = {cell: mean for cell, mean in means.items() if (raw.cells == cell).any()}
    return plot_data(name, raw, shown, _draws(diagnosis, name, list(shown.values())), ax)


def _draws(diagnosis: Diagnosis, name: str, shown: Sequence[Quantity]) -> tuple[Values, Values]:
    # Marginal means hold an intercept, which cancels in their differences.
    positions = parameters_of(quantity.value for quantity in shown)
    under = diagnosis.for_estimates
    return under.posterior_draws(name, positions), under.constrained_draws(name, positions)
