"""Gather what the plot of the clusters shows: each quantity that is compared cluster by cluster."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from bih_pymc.errors import ModelError
from bih_pymc.evaluation.diagnosis import Diagnosis
from bih_pymc.hypotheses import Parameters, Values
from bih_pymc.hypotheses.names import Selection
from bih_pymc.hypotheses.parts import Part, parts_of
from bih_pymc.results.clusters_plot import ClusterPanel
from bih_pymc.sources.base import read_single

_FEWEST_CLUSTERS, _MOST_PANELS = 3, 4
_DRAWS = 4_000
"""They place the ends of an interval to within a twentieth of an SD."""


def cluster_panels(diagnosis: Diagnosis, name: str) -> list[ClusterPanel]:
    """Show what a hypothesis says of each cluster or, if it names none, all of a builder's effects."""
    parts = [part for alternative in diagnosis.parts(name) for part in alternative]
    if series := _series(parts, diagnosis.source.parameters):
        return _panels(series, diagnosis.posterior_draws(name), has_bounds=True)
    source = diagnosis.source
    if source.family is None or not (variable := source.family.by_cluster):
        raise ModelError(
            f"kind='clusters' needs a multilevel model, a meta-analysis, or a hypothesis on each "
            f"cluster such as 'theta > 0'. {name} is none."
        )
    source, (every,) = read_single(source, f"{variable} > 0", None, None)
    update = source.with_chains(diagnosis.update.idata).condition(
        diagnosis.prior, [every], diagnosis.sampler
    )
    draws = update.posterior.draw(every, np.random.default_rng(diagnosis.seed), _DRAWS)
    (parts,) = parts_of(every, source.parameters, None, None)
    return _panels(_series(parts, source.parameters, 2), draws, has_bounds=False)


def _series(
    parts: Sequence[Part], parameters: Parameters, fewest: int = _FEWEST_CLUSTERS
) -> dict[str, list[tuple[str, Part]]]:
    """Group the comparisons that differ only in the cluster, under what they compare."""
    named = sorted({k for part in parts for k in part.contrast.value.parameters})
    clusters, names = {}, list(parameters.names)
    for position, cluster, name in _by_cluster(named, parameters, fewest):
        clusters[position], names[position] = cluster, name
    found: dict[str, list[tuple[str, Part]]] = {}
    for part in parts:
        value = part.contrast.value
        if len(own := {clusters[k] for k in value.parameters if k in clusters}) == 1:
            found.setdefault(value.spell(names), []).append((own.pop(), part))
    return {title: members for title, members in found.items() if len(members) >= fewest}


def _by_cluster(
    positions: Sequence[int], parameters: Parameters, fewest: int
) -> Iterator[tuple[int, str, str]]:
    """Yield each parameter that belongs to a cluster, its cluster's label, and its name with `:` for that.

    In a user's variable, the clusters are the axis of which most labels are named.
    """
    for name, flat in parameters.locate(positions).items():
        variable = parameters.variables[name]
        if not variable.axes:
            continue
        indices = np.unravel_index(flat, variable.shape)
        axis = 0 if variable.is_by_cluster else int(np.argmax([len(set(x)) for x in indices]))
        if len(set(indices[axis])) < fewest:
            continue
        whole = parameters.positions(Selection(variable, (None,) * len(variable.axes))).ravel()
        for position, *index in zip(whole[flat].tolist(), *indices, strict=True):
            words = [x.labels[k] for x, k in zip(variable.axes, index, strict=True)]
            yield position, words[axis], variable.spell([*words[:axis], ":", *words[axis + 1 :]])


def _panels(
    series: dict[str, list[tuple[str, Part]]], draws: Values, has_bounds: bool
) -> list[ClusterPanel]:
    panels = []
    for title, members in list(series.items())[:_MOST_PANELS]:
        values = {
            cluster: np.ravel(part.contrast.value.evaluate(draws)) for cluster, part in members
        }
        bounds = {
            end for _, part in members for end in part.interval if math.isfinite(end) and has_bounds
        }
        panels.append(
            ClusterPanel(title, list(values), np.array(list(values.values())), sorted(bounds))
        )
    return panels
