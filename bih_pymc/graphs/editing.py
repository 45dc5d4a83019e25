"""New models made from a model, which itself is never changed."""

from collections.abc import Sequence
from typing import NamedTuple

import pymc as pm
from pymc.model.fgraph import fgraph_from_model, model_from_fgraph
from pymc.pytensorf import toposort_replace
from pytensor.graph import FunctionGraph, graph_replace
from pytensor.graph.basic import Variable

from bih_pymc.graphs.internals import copyable, with_outputs


class ModelGraph(NamedTuple):
    """A copy of a model as one graph, and the place of each of the model's variables in it."""

    graph: FunctionGraph
    marked: dict[Variable, Variable]


def taken_apart(model: pm.Model) -> ModelGraph:
    """Return a copy of a model as one graph, which may be edited."""
    return ModelGraph(*fgraph_from_model(copyable(model), inlined_views=True))


def assembled(original: pm.Model, graph: FunctionGraph, outputs: Sequence[Variable]) -> pm.Model:
    """Return the model of some outputs, with the coordinates and starting values that remain."""
    model = model_from_fgraph(with_outputs(graph, outputs), mutate_fgraph=True)
    starts = {v.name: value for v, value in original.rvs_to_initial_values.items()}
    for variable in model.free_RVs:
        model.set_initval(variable, starts.get(variable.name))
    return model


def part_of(model: pm.Model, names: Sequence[str]) -> pm.Model:
    """Return the model of some variables and Potentials, with their ancestors."""
    graph, marked = taken_apart(model)
    return assembled(model, graph, [marked[model[name]] for name in names])


def with_priors(model: pm.Model, priors: Sequence[Variable]) -> pm.Model:
    """Return the model with some variables as the distributions of its own of the same names."""
    graph, marked = taken_apart(model)
    places = {prior: marked[model[prior.name]] for prior in priors if prior.name in model}
    pairs = []
    for prior, place in places.items():
        if model[prior.name] not in model.basic_RVs:
            continue
        # A prior that depends on another of the variables must depend on the model's copy of it.
        parents = {v: v.type.filter_variable(copy) for v, copy in places.items() if v != prior}
        new = graph_replace(prior.owner.clone().default_output(), parents, strict=False)
        old = place.owner.inputs[0]
        pairs.append((old, old.type.filter_variable(new)))
    toposort_replace(graph, pairs)
    return assembled(model, graph, graph.outputs)
