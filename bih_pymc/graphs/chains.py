"""Run chains, and read them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.exceptions import SamplingError
from pytensor.tensor import TensorVariable

from bih_pymc.errors import ModelError, listing
from bih_pymc.graphs.bambi import ROWS
from bih_pymc.graphs.batches import Draws
from bih_pymc.graphs.density import Density, differentiable
from bih_pymc.graphs.diagnostics import Diagnostics
from bih_pymc.graphs.view import View, axis_of
from bih_pymc.hypotheses.expressions import Array, Values
from bih_pymc.hypotheses.names import Parameters
from bih_pymc.mass.stages import evenly


@dataclass(frozen=True)
class Sampler:
    """How to run chains."""

    rng: np.random.Generator
    progressbar: bool = True
    draws: int = 1000
    chains: int = 4
    has_walls: bool = False

    def run(self, model: pm.Model, starts: Sequence[Mapping[str, Array]] | None = None) -> Any:
        """Sample a model, and once more with smaller steps if the chains do not converge."""
        continuous = bool(model.continuous_value_vars)
        # Bambi does not store its Deterministics for each row, and gives some of them wrong dims.
        stored = [own.name for own in (*model.free_RVs, *model.deterministics)]
        stored = [own for own in stored if ROWS not in model.named_vars_to_dims.get(own, ())]
        for options in ({}, {"tune": 2000} | ({"target_accept": 0.97} if continuous else {})):
            try:
                idata = pm.sample(
                    self.draws,
                    chains=self.chains,
                    model=model,
                    var_names=stored,
                    initvals=starts,
                    init="adapt_diag" if starts else "auto",  # Jitter could cross a wall.
                    random_seed=self.rng,
                    quiet=not self.progressbar,
                    compute_convergence_checks=False,
                    **options,
                )
            except SamplingError as error:
                raise ModelError(f"PyMC cannot sample this model: {error}") from error
            # PyMC answers an interrupt by returning what it has.
            if (
                idata.posterior.sizes["chain"] * idata.posterior.sizes["draw"]
                < self.chains * self.draws
            ):
                raise KeyboardInterrupt
            found = Diagnostics.of(idata, [own.name for own in model.free_RVs], self.has_walls)
            if self.draws < 250 or not (found.faults or (found.divergences and not self.has_walls)):
                break
        return idata


def require_draws(idata: object, group: str = "posterior") -> None:
    """Refuse anything but a tree of draws."""
    if not isinstance(idata, xr.DataTree) or group not in idata.children:
        raise ModelError(f"The draws must be a DataTree with a {group} group, as PyMC returns it.")
    if not {"chain", "draw"} <= set(idata[group].dims):
        raise ModelError(f"The {group} draws need the dimensions chain and draw.")


def stored_values(group: Any, parameters: Parameters, positions: Sequence[int]) -> Values:
    """Return some parameters by chain and draw, from a group that holds their variables."""
    columns = []
    for name, places in parameters.locate(positions).items():
        if name not in group:
            raise ModelError(f"The {group.name} draws lack {name!r}.")
        values = _aligned(group[name], parameters).reshape(
            *map(group.sizes.get, ("chain", "draw")), -1
        )
        if not np.isfinite(values[..., places]).all():
            raise ModelError(f"The {group.name} draws of {name!r} hold NaN or infinite values.")
        columns += [values[..., place] for place in places]
    return dict(zip(positions, columns, strict=True))


def _aligned(stored: xr.DataArray, parameters: Parameters) -> Array:
    """Return draws with their elements in the order of the variable's labels."""
    stored = stored.transpose("chain", "draw", ...)
    values = stored.to_numpy()
    if (variable := parameters.variables.get(str(stored.name))) is None:
        return values
    if values.shape[2:] != variable.shape:
        raise foreign(f"{stored.name!r} has the shape {values.shape[2:]}, not {variable.shape}")
    for k, axis in enumerate(variable.axes, start=2):
        own = axis_of(stored[stored.dims[k]].to_numpy(), values.shape[k])
        if own.labels != axis.labels and set(own.labels) == set(axis.labels):
            values = values.take([own.places[label] for label in axis.labels], axis=k)
    return values


def foreign(reason: str) -> ModelError:
    """Return the error for chains of another model."""
    return ModelError(f"The chains are not those of this model: {reason}. Leave idata= out.")


@dataclass(frozen=True)
class Chains:
    """Draws of some free variables, from their own density times some other terms."""

    view: View
    idata: Any
    variables: Sequence[TensorVariable]
    terms: Sequence[TensorVariable]

    @classmethod
    def of_posterior(cls, view: View, idata: Any) -> "Chains":
        """Return the chains of the whole model."""
        model = view.model
        return cls(view, idata, model.free_RVs, [*model.observed_RVs, *model.potentials])

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of chains and of draws in each."""
        return self.idata.posterior.sizes["chain"], self.idata.posterior.sizes["draw"]

    @cached_property
    def draws(self) -> Draws:
        """The free variables, one chain after another."""
        posterior, stored = self.idata.posterior, {}
        for name in posterior.data_vars.keys() & self.view.quantities.keys():
            own, dims = posterior[name], self.view.dims(name)
            if {"chain", "draw", *dims} == set(own.dims):
                own = own.transpose("chain", "draw", *dims)
            values = _aligned(own, self.view.parameters)
            stored[name] = values.reshape(math.prod(self.shape), *values.shape[2:])
        draws = self.view.free_draws(stored)
        if lacking := [own.name for own in self.variables if own not in draws]:
            raise foreign(f"they lack {listing(lacking)}, which var_names= must keep")
        return draws

    def values(self, positions: Sequence[int]) -> Values:
        """Return some parameters by chain and draw."""
        (named,) = self.view.batched([self.view.vector(positions)])(
            self.draws, math.prod(self.shape)
        )
        if not np.isfinite(named).all():
            raise ModelError("The draws of a constrained parameter hold NaN or infinite values.")
        return dict(zip(positions, named.T.reshape(-1, *self.shape), strict=True))

    def spread(self, rng: np.random.Generator, size: int) -> Draws:
        """Return draws evenly spread along the chains, so that distant ones are independent."""
        chosen = evenly(math.prod(self.shape), size, rng)
        return {variable: values[chosen] for variable, values in self.draws.items()}

    def target(self, positions: Sequence[int]) -> Density | None:
        """Return the density that the chains were drawn from, if it has a gradient."""
        terms = [*self.variables, *self.terms]
        return differentiable(self.view, self.variables, terms, self.spread, positions)
