"""A Bambi model, whose PyMC model and whose chains disagree on what some names mean."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from bih_pymc.errors import listed
from bih_pymc.graphs.batches import Draws
from bih_pymc.graphs.internals import (
    BAMBI_ROWS,
    bambi_around,
    bambi_name,
    bambi_predictors,
    bambi_pymc_model,
    bambi_references,
)
from bih_pymc.graphs.view import View
from bih_pymc.hypotheses import Array, Axis, Parameters
from bih_pymc.hypotheses.names import as_number
from bih_pymc.sources.base import BambiModel
from bih_pymc.sources.pymc_model import PyMCSource

_GROUPS = "__factor_dim"
"""How the dimension of a grouping factor ends."""


def is_bambi(model: object) -> bool:
    """Recognise a Bambi model without importing Bambi."""
    return any(kind.__module__ == "bambi.models" for kind in type(model).__mro__)


def possible_intercepts(idata: xr.DataTree) -> set[str]:
    """Return the variables of a Bambi tree that are intercepts, or may be so under an alias."""
    posterior = idata.children["posterior"].data_vars
    dims = {str(name): list(map(str, values.dims)) for name, values in posterior.items()}
    named = {name for name in dims if name == "Intercept" or name.endswith("_Intercept")}
    # Each parameter of the likelihood that has a formula has values by row, and may have one.
    formulas = sum(BAMBI_ROWS in x.dims for x in idata.children["prior"].data_vars.values())
    if len(named) >= max(formulas, 1):
        return named
    # An intercept has no dimension of its own, as a factor or a group term does.
    return {
        name
        for name, axes in dims.items()
        if not any(dim in (f"{name}_dim", BAMBI_ROWS) or dim.endswith(_GROUPS) for dim in axes)
    }


@dataclass(frozen=True)
class BambiView(View):
    """Bambi samples the intercept at the predictors' means, and reports the one at zero.

    It also reports the axes of a term in an order of its own.
    """

    intercepts: tuple[str, ...] = field(default=())
    automatic: Mapping[str, str] = field(default_factory=dict)
    """The priors that Bambi chose, by term."""

    @property
    def prior_text(self) -> str:
        """Who chose the prior."""
        if not self.automatic:
            return super().prior_text
        return f"that of the Bambi model, in which Bambi chose it for {listed(self.automatic)}"

    def chosen_priors(self, positions: Sequence[int]) -> list[str]:
        """Tell of the priors that Bambi chose for some parameters, whose width matters."""
        names = (name for name in self.parameters.locate(positions) if name in self.automatic)
        if not (told := [f"{name} ~ {self.automatic[name]}" for name in names]):
            return []
        return [
            f"Bambi chose {'; '.join(told)}. Its priors are wide and meant for estimation. The "
            "Bayes factor of an equality or a range grows with that width, so it may be far too "
            "large. Set priors= to the sizes of effect that you expect."
        ]

    def dims(self, name: str) -> Sequence[str]:
        """Return a term's dimensions as Bambi's chains have them."""
        dims = super().dims(name)
        return [dims[k] for k in _reported_axes(self.model, name)]

    def free_draws(self, stored: Mapping[str, Array]) -> Draws:
        """Undo what Bambi does to its chains: transpose, drop offsets and shift intercepts."""
        stored = dict(stored)
        for name, values in stored.items():
            if axes := _reported_axes(self.model, name):
                stored[name] = values.transpose(0, *1 + np.argsort(axes))
        draws = dict(super().free_draws(stored))
        for variable in self.model.free_RVs:
            term = variable.name.removesuffix("_offset")
            if variable in draws or term not in stored:
                continue
            # The term is its offset times a scale, which may have any alias.
            unit = draws | {variable: np.ones_like(stored[term])}
            if set(self.sources([self.model[term]])) <= unit.keys():
                (scale,) = self.batched([self.model[term]])(unit, len(stored[term]))
                draws[variable] = stored[term] / scale
        for name in self.intercepts:
            reported = self.batched([self.quantities[name]])(draws, len(stored[name]))[0]
            draws[self.model[name]] = 2 * stored[name] - reported
        return draws

    def as_stored(self, idata: xr.DataTree) -> xr.DataTree:
        """Report the intercepts and the axes as Bambi does."""
        posterior = idata.children["posterior"]
        size = posterior.sizes["chain"] * posterior.sizes["draw"]
        draws = {
            rv: posterior[rv.name].to_numpy().reshape(size, *posterior[rv.name].shape[2:])
            for rv in self.model.free_RVs
        }
        for name in self.intercepts:
            (reported,) = self.batched([self.quantities[name]])(draws, size)
            sampled = posterior.data_vars[name]
            posterior[name] = sampled.copy(data=reported.reshape(sampled.shape))
        for name in [name for name in self.parameters.variables if name in posterior.data_vars]:
            posterior[name] = posterior[name].transpose(..., *self.dims(name))
        posterior.attrs["modeling_interface"] = "bambi"
        return idata


def _reported_axes(model: pm.Model, name: str) -> list[int]:
    """Order a term's axes as the model's coordinates are, but with grouping factors last."""
    dims, coords = model.named_vars_to_dims.get(name, ()), list(model.coords)
    ranks = [(dim.endswith(_GROUPS), coords.index(dim)) for dim in dims]
    return sorted(range(len(dims)), key=ranks.__getitem__)


@dataclass(frozen=True)
class BambiSource(PyMCSource):
    """A Bambi model, with the names that its chains have."""

    @classmethod
    def of(cls, model: BambiModel) -> Self:
        """Name the terms of a model."""
        return cls(model, _view(_built(model)))

    def around(self, edited: pm.Model) -> Self:
        """Return a copy of the Bambi model around an edited copy of its PyMC model."""
        return self.of(bambi_around(_built(self.given), edited))


def _built(model: BambiModel) -> BambiModel:
    if not model.built:
        model = copy.copy(model)
        model.build()
    return model


def _view(model: BambiModel) -> View:
    """Name the terms of a Bambi model as its chains do."""
    plain = View.of(bambi_pymc_model(model))
    quantities, remarks, intercepts = dict(plain.quantities), dict[str, str](), []
    references: dict[str, tuple[str, ...]] = {}
    for predictor, centred in bambi_predictors(model):
        terms = {bambi_name(term): term for term in predictor.common_terms.values()}
        references |= {alias: bambi_references(term) for alias, term in terms.items()}
        if predictor.intercept_term is not None:
            remarks |= {
                name: f"Bambi's independent priors on the contrasts of {name} favour some orders of "
                "its levels. A formula that starts with 0 + treats all levels alike."
                for name, term in terms.items()
                if term.categorical
            }
        if centred is not None:
            name = bambi_name(predictor.intercept_term)
            rest = tuple(quantities[name].shape)
            slopes = pt.concatenate([quantities[term].reshape((-1, *rest)) for term in terms])
            quantities[name] -= pt.dot(centred.mean(axis=0), slopes)
            intercepts.append(name)
    variables = []
    for name, variable in plain.parameters.variables.items():
        if BAMBI_ROWS not in plain.dims(name):
            order = _reported_axes(plain.model, name) or range(len(variable.axes))
            if list(order) != sorted(order):
                quantities[name] = quantities[name].transpose(order)
            axes = [_described(variable.axes[k], model.data) for k in order]
            if levels := references.get(name):
                axes[0] = replace(axes[0], references=levels)
            variables.append(replace(variable, axes=tuple(axes), remark=remarks.get(name, "")))
    parameters, automatic = Parameters(variables), _automatic_priors(model)
    return BambiView(
        plain.model, quantities, parameters, intercepts=tuple(intercepts), automatic=automatic
    )


def _automatic_priors(model: BambiModel) -> dict[str, str]:
    """Describe the prior of each term for which the user gave none."""
    terms = (term for predictor, _ in bambi_predictors(model) for term in predictor.terms.values())
    priors = {bambi_name(term): getattr(term, "prior", None) for term in terms}
    automatic = [name for name, prior in priors.items() if getattr(prior, "auto_scale", False)]
    return {name: str(priors[name]) for name in automatic}


def _described(axis: Axis, data: pd.DataFrame) -> Axis:
    """Keep the order of some labels only if numbers or an ordered categorical gave it."""
    chosen = [
        [str(label) for label in dtype.categories if str(label) in axis.places]
        for dtype in data.dtypes
        if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered
    ]
    numbers = [as_number(label) for label in axis.labels]
    rising = None not in numbers and numbers == sorted(numbers, key=lambda number: number or 0)
    return replace(axis, ordered=rising or list(axis.labels) in chosen)
