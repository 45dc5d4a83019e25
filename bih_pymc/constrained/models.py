"""A new model whose joint prior is truncated to a hypothesis.

1. Join the free variables that the hypothesis depends on into one vector (`geometry.py`).
2. Give its free coordinates one truncated distribution (`truncation.py`).
3. In a copy of the model's graph, replace each joined variable by its part of that vector.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.model.fgraph import model_deterministic, model_free_rv
from pytensor.graph import graph_replace
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable

from bih_pymc.constrained.geometry import Geometry, direct_sources
from bih_pymc.constrained.truncation import MASS_PRECISION, Truncation, start_near
from bih_pymc.errors import ModelError
from bih_pymc.graphs.batches import Batched
from bih_pymc.graphs.editing import assembled, taken_apart
from bih_pymc.graphs.forward import Forward
from bih_pymc.graphs.prior import PriorDraws
from bih_pymc.graphs.recognition import Recognition
from bih_pymc.graphs.stamps import CONSTRAINED
from bih_pymc.graphs.view import View
from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.probability.estimate import Effort

JOINT = "constrained"
"""The name of the vector of free coordinates, where it is not one of the model's variables."""
_TRIES, _MOST_VALUES = 200_000, 2e7
"""The prior draws among which a start is sought if a thousand hold none, and their numbers: 160 MB."""


def geometry_of(view: View, hypothesis: Hypothesis) -> Geometry:
    """Join the variables that a hypothesis names with those that stand between them."""
    named = direct_sources(view, hypothesis)
    between = [v for v in view.sources(named) if set(view.sources([v])) & set(named)]
    return Geometry(view, between, hypothesis)


def initial_values(geometry: Geometry) -> Array:
    """Return the values at which PyMC would start the variables."""
    model = geometry.view.model
    point = model.initial_point(random_seed=0)
    values = Batched(model.value_vars, model.replace_rvs_by_values(geometry.variables))
    starts = values({value: point[value.name][None] for value in model.value_vars}, 1)
    return np.concatenate(starts, axis=None)


def passing_draws(geometry: Geometry, rng: np.random.Generator) -> Array:
    """Return the free coordinates of some prior draws that lie within the hard boundary."""
    polytope, view = geometry.polytope, geometry.view
    forward = Forward(view, view.sources(geometry.variables))
    for size in (1000, int(min(_TRIES, _MOST_VALUES / forward.cost))):
        v = geometry.joined(forward.draw(rng, size))[:, polytope.free]
        if len(v := v[polytope.holds(v) & geometry.passes(polytope.lifted(v))]):
            return v
    raise ModelError("No prior draw satisfies the hypothesis, so there is no place to start from.")


def truncated_model(view: View, hypothesis: Hypothesis) -> pm.Model:
    """Replace the constrained variables by one that keeps to the hypothesis."""
    geometry, model = geometry_of(view, hypothesis), view.model
    graph, marked = taken_apart(model)
    replacements: dict[TensorVariable, TensorVariable] = {}
    added = []
    if geometry.variables and len(geometry.polytope.free):
        truncation = Truncation(geometry, _start(geometry), _log_mass(view, hypothesis))
        variable = truncation.variable([_in_copy(x, marked) for x in truncation.inputs])
        first = geometry.variables[0]
        joint = f"{JOINT}_" if JOINT in model.named_vars else JOINT
        name, dims = (first.name, _dims(model, first)) if truncation.is_whole else (joint, ())
        value = variable.type(name=f"{name}_{truncation.chart.name}__")
        free = model_free_rv(variable, value, truncation.chart, name, *dims)
        if truncation.is_whole:
            replacements[marked[first]] = free
        else:
            added.append(free)
        joined = truncation.lifted(free)
    else:
        joined = pt.as_tensor(geometry.polytope.origin if geometry.variables else np.empty(0))
    for variable, piece in zip(geometry.variables, geometry.split(joined), strict=True):
        computed = model_deterministic(piece, variable.name, *_dims(model, variable))
        replacements.setdefault(marked[variable], computed)
    kept = {old: old.type.filter_variable(new) for old, new in replacements.items()}
    outputs = graph_replace(graph.outputs, kept) if kept else graph.outputs
    constrained = assembled(model, graph, [*outputs, *added])
    for variable in constrained.free_RVs:
        if hasattr(variable.owner.op, CONSTRAINED):
            constrained.set_initval(variable, None)
    if CONSTRAINED not in constrained.named_vars:
        pm.Data(CONSTRAINED, 1, model=constrained)
    return constrained


def _in_copy(tensor: TensorVariable, marked: dict[Variable, Variable]) -> TensorVariable:
    """Return a tensor on the copy of a model. A view may have computed it outside of the model."""
    if tensor in marked or tensor.owner is None:
        return marked.get(tensor, tensor)
    inputs = [_in_copy(parent, marked) for parent in tensor.owner.inputs]
    return tensor.owner.clone_with_new_inputs(inputs).outputs[tensor.index]


def _dims(model: pm.Model, variable: TensorVariable) -> tuple[str, ...]:
    return tuple(model.named_vars_to_dims.get(variable.name, ()))


def _start(geometry: Geometry) -> Array:
    if geometry.hard_boundary is None:
        return start_near(geometry, initial_values(geometry))
    # The most ordinary of the draws leaves room for PyMC's jitter.
    v = passing_draws(geometry, np.random.default_rng(0))
    ranks = v.argsort(axis=0).argsort(axis=0)
    return v[((ranks - len(v) / 2) ** 2).sum(axis=1).argmin()]


def _log_mass(view: View, hypothesis: Hypothesis) -> float:
    """Return the log prior mass if it is known without draws. No sampler needs it."""
    source = PriorDraws(view, [view.vector(hypothesis.parameters)], view.model.potentials)
    try:
        if not source.is_plain or hypothesis.nonlinear:
            return 0.0
        local = hypothesis.renumbered(hypothesis.parameters)
        effort = Effort(MASS_PRECISION, np.random.default_rng(0))
        mass = Recognition(source.forward, hypothesis.parameters).mass(local, effort)
    except ModelError:  # An improper prior has no mass, yet it can be truncated.
        return 0.0
    return mass.inside.log_value if mass else 0.0
