"""A PyMC model as hypotheses see it: labelled parameters, and the graph behind them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from bih_pymc.data.labels import axis_of
from bih_pymc.errors import ModelError, listing
from bih_pymc.graphs.batches import Batched, Draws, shape_of
from bih_pymc.graphs.lowering import has_named_tensors
from bih_pymc.graphs.stamps import found_stamp
from bih_pymc.graphs.supports import support_of
from bih_pymc.graphs.translation import as_expressions
from bih_pymc.hypotheses import Array, Axis, Expression, Parameters, Variable, parameter

_LARGE = 2_000
"""A variable with more elements has about one for each row, so a bare label seldom refers to it."""


def labelled(name: str, axes: Iterable[Axis]) -> Variable:
    """Describe a variable of which only the labels are known."""
    variable = Variable(name, tuple(axes))
    return replace(variable, yields_labels=math.prod(variable.shape) > _LARGE)


@dataclass(frozen=True)
class View:
    """A model, and the quantity that each name stands for."""

    model: pm.Model
    quantities: Mapping[str, TensorVariable]
    parameters: Parameters

    @classmethod
    def of(cls, model: pm.Model, first: Sequence[Variable] = ()) -> "View":
        """Name the free variables and Deterministics, after some that are already described."""
        if has_named_tensors(model):
            raise ModelError("This needs variables that are made with dims=, not with pymc.dims.")
        _require_self_contained(model)
        quantities = {v.name: v for v in (*model.free_RVs, *model.deterministics)}
        if not first and (stamp := found_stamp(model)):
            first = stamp.variables
        described = {variable.name for variable in first}
        variables = list(first)
        for name, quantity in quantities.items():
            if name not in described and 0 not in (shape := shape_of(quantity)):
                variable = _describe(model, quantity, shape)
                variables.append(replace(variable, lends_labels=not first))
        return cls(model, quantities, Parameters(variables))

    @property
    def prior_text(self) -> str:
        """The words with which a report says who chose the prior."""
        return "the model's own"

    def chosen_priors(self, positions: Sequence[int]) -> list[str]:
        """Return a note on each prior of some parameters that a library chose, and not the user."""
        return []

    def dims(self, name: str) -> Sequence[str]:
        """Return a variable's dimensions in the order of its labels."""
        return self.model.named_vars_to_dims.get(name, ())

    def vector(self, positions: Sequence[int]) -> TensorVariable:
        """Return some parameters, whose positions are sorted, as one vector."""
        places = self.parameters.locate(positions)
        if fixed := places.keys() - self.quantities.keys():
            raise ModelError(f"{listing(sorted(fixed))} has a fixed value in this model.")
        parts = [pt.flatten(self.quantities[name])[np.array(flat)] for name, flat in places.items()]
        return pt.concatenate([part.astype("float64") for part in parts] or [pt.zeros(0)])

    def in_terms_of(self, known: Parameters, positions: Sequence[int]) -> dict[int, Expression]:
        """Write some parameters as arithmetic on the first ones, where their graphs allow that."""
        every = np.array([parameter(k) for k in range(len(known.names))])
        arrays = known.split(every).items()
        given = {self.quantities[name]: x for name, x in arrays if name in self.quantities}
        others = [variable for variable in self.model.basic_RVs if variable not in given]
        expressions = []
        for name, places in self.parameters.locate(positions).items():
            written = as_expressions(self.quantities[name], given, others)
            expressions += [None if written is None else written.flat[place] for place in places]
        return {k: x for k, x in zip(positions, expressions, strict=True) if x is not None}

    def sources(self, outputs: Iterable[TensorVariable]) -> list[TensorVariable]:
        """Return the free variables that some outputs are, or descend from; parents first."""
        upstream = set(ancestors(outputs, blockers=self.model.observed_RVs))
        return [variable for variable in self.model.free_RVs if variable in upstream]

    def batched(self, outputs: Sequence[TensorVariable]) -> Batched:
        """Return some outputs as a function of the free variables, given the observed ones."""
        givens = {v: self.model.rvs_to_values[v] for v in self.model.observed_RVs}
        return Batched(self.model.free_RVs, outputs, givens)

    def on_sampler_scale(self, variable: TensorVariable) -> TensorVariable:
        """Return a free variable under its transform, as a sampler holds it."""
        transform = self.model.rvs_to_transforms[variable]
        return transform.forward(variable, *variable.owner.inputs) if transform else variable

    def to_sampler_scale(self, variables: Sequence[TensorVariable]) -> Batched:
        """Return the map from draws of the free variables to some of them under their transforms."""
        return self.batched([self.on_sampler_scale(variable) for variable in variables])

    def sampler_values(self, draws: Draws, size: int) -> dict[TensorVariable, Array]:
        """Return draws of the model's value variables, given those of its free variables."""
        values = self.to_sampler_scale(self.model.free_RVs)(draws, size)
        return dict(zip(self.model.value_vars, values, strict=True))

    def free_draws(self, stored: Mapping[str, Array]) -> Draws:
        """Return the draws of the free variables that stored draws hold."""
        return {v: stored[v.name] for v in self.model.free_RVs if v.name in stored}

    def as_stored(self, idata: xr.DataTree) -> xr.DataTree:
        """Return new chains with each name meaning what it does in a hypothesis."""
        return idata


def _require_self_contained(model: pm.Model) -> None:
    """Refuse a nested model that depends on random variables of the model around it."""
    outside = set(model.root.basic_RVs) - set(model.basic_RVs)
    if outside and (used := outside.intersection(ancestors(model.named_vars.values()))):
        raise ModelError(
            f"This nested model depends on {listing(sorted(v.name for v in used))}, which it "
            "does not hold. Pass the outermost model."
        )


def _describe(model: pm.Model, quantity: TensorVariable, shape: tuple[int, ...]) -> Variable:
    dims = model.named_vars_to_dims.get(quantity.name) or (None,) * len(shape)
    axes = (axis_of(model.coords.get(dim), n) for dim, n in zip(dims, shape, strict=True))
    variable = labelled(quantity.name, axes)
    if quantity not in model.free_RVs or (support := support_of(quantity)) is None:
        return variable
    bounds = float(np.min(support.lower)), float(np.max(support.upper))
    sums_over = (len(shape) - 1,) if support.total == 1 else ()
    return replace(variable, has_edges=True, bounds=bounds, sums_over=sums_over)
