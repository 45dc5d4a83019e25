"""Run MCMC chains with `Sampler`, and read stored ones as the `Chains` of a model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from numbers import Integral

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import NDArray
from pymc.data import MinibatchOp
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from bih_pymc.data.labels import axis_of
from bih_pymc.errors import ModelError, listing
from bih_pymc.graphs.batches import Draws
from bih_pymc.graphs.density import GraphDensity, density_of
from bih_pymc.graphs.diagnostics import Diagnostics
from bih_pymc.graphs.discrete import sampler_of
from bih_pymc.graphs.internals import storable_names
from bih_pymc.graphs.layout import is_log_concave
from bih_pymc.graphs.sample_options import (
    Kwargs,
    Starts,
    checked_options,
    more_careful,
    suited_options,
)
from bih_pymc.graphs.view import View
from bih_pymc.hypotheses import Array, Parameters, Values
from bih_pymc.probability.draws import Once, Sampled
from bih_pymc.probability.resampling import spaced_indices
from bih_pymc.probability.sampling.integrator import Integrator
from bih_pymc.progress import interruptible

BURN_IN = 100
"""The sweeps that a Gibbs sampler discards. The conjugate ones forget their start within a few."""
_THINNING = 6
"""A change point's chains mostly have 50 to 200 effective draws, which this takes past the required 100."""
_INTERRUPTED_IN_TUNING = "Not enough samples to build a trace"


@dataclass(frozen=True)
class Sampler:
    """How to run chains."""

    rng: np.random.Generator
    progressbar: bool = True
    draws: int = 1000
    chains: int = 4
    has_hard_boundary: bool = False
    options: Kwargs = field(default_factory=dict)
    """The user's further arguments of `pm.sample`."""

    @classmethod
    def of(
        cls, rng: np.random.Generator, progressbar: bool, sample_kwargs: Kwargs | None, **sizes: int
    ) -> "Sampler":
        """Read a call's `sample_kwargs`. The `sizes` are draws and chains, if the call fixes them."""
        options = checked_options(sample_kwargs, sizes)
        sizes |= {name: options.pop(name) for name in ("draws", "chains") if name in options}
        for name, count in sizes.items():
            if not isinstance(count, Integral) or count < 1:
                raise ModelError(f"{name} must be a whole number, 1 or more, but it is {count!r}.")
        return cls(rng, progressbar, options=options, **sizes)  # type: ignore[arg-type]

    def run(self, model: pm.Model, starts: Starts = None) -> xr.DataTree:
        """Sample a model, and once more with smaller steps if the chains do not converge.

        Chains that disagree may have found different modes, and new ones could all fall into one
        of those and pass. So they go on from where they ended, and count only if they still reach
        all that they had found.
        """
        require_whole_data(model)
        names = [variable.name for variable in model.free_RVs]
        first = self._sampled(model, self.options, starts)
        checks = Diagnostics.of(first, names, self.has_hard_boundary)
        is_doubtful = checks.faults or (checks.divergences and not self.has_hard_boundary)
        if self.draws < 250 or not is_doubtful:  # Shorter chains fail the checks by length alone.
            return first
        if not checks.chains_disagree:
            return self._again(model, starts)
        last = first["posterior"].isel(draw=-1)
        ends = [{name: last[name].to_numpy()[k] for name in names} for k in range(self.chains)]
        second = self._again(model, ends)
        return second if reaches(second, first, names) else first

    def _again(self, model: pm.Model, starts: Starts) -> xr.DataTree:
        """Sample with smaller steps, and for longer if Metropolis steps move discrete variables."""
        if not model.discrete_value_vars:
            return self._sampled(model, more_careful(self.options), starts)
        longer = replace(self, draws=_THINNING * self.draws)._sampled(
            model, more_careful(self.options), starts
        )
        return longer.isel(draw=slice(None, None, _THINNING), missing_dims="ignore")

    def _sampled(self, model: pm.Model, options: Kwargs, starts: Starts) -> xr.DataTree:
        try:
            with interruptible():
                idata = pm.sample(
                    self.draws,
                    chains=self.chains,
                    model=model,
                    var_names=storable_names(model),
                    random_seed=self.rng,
                    quiet=not self.progressbar,
                    compute_convergence_checks=False,
                    **suited_options(options, model, starts),
                )
        except (RuntimeError, ValueError) as error:
            if str(error).startswith(_INTERRUPTED_IN_TUNING):
                raise KeyboardInterrupt from None
            raise ModelError(f"PyMC cannot sample this model: {error}") from error
        except (AttributeError, KeyError, TypeError) as error:
            # So the samplers refuse a setting that they do not know, or a value of the wrong type.
            if not self.options:
                raise
            raise ModelError(f"The sampler cannot use these sample_kwargs: {error}") from error
        if not self._is_complete(idata["posterior"], model):
            raise KeyboardInterrupt
        return idata

    def _is_complete(self, posterior: xr.DataTree, model: pm.Model) -> bool:
        """Return False after an interrupt, on which PyMC returns short chains, and nutpie pads with NaN."""
        if (posterior.sizes.get("chain"), posterior.sizes.get("draw")) != (self.chains, self.draws):
            return False
        return not any(posterior[v.name].isel(draw=-1).isnull().any() for v in model.free_RVs)


def reaches(later: xr.DataTree, earlier: xr.DataTree, names: Sequence[str]) -> bool:
    """Return whether the median of each earlier chain lies within the range of the later draws."""
    for name in names:
        before, draws = (idata["posterior"][name].to_numpy() for idata in (earlier, later))
        # Unlike a mean of the middle two, this is a value that a discrete variable takes.
        medians = np.quantile(before.astype(float), 0.5, axis=1, method="lower")
        if ((medians < draws.min(axis=(0, 1))) | (medians > draws.max(axis=(0, 1)))).any():
            return False
    return True


def require_whole_data(model: pm.Model) -> None:
    """Refuse a model whose density is random, since it sees a minibatch of its data."""
    terms = [*model.basic_RVs, *model.potentials, *model.rvs_to_values.values()]
    if any(v.owner and isinstance(v.owner.op, MinibatchOp) for v in ancestors(terms)):
        raise ModelError(
            "This model uses pm.Minibatch, so its likelihood is random. Give it all the data."
        )


def require_draws(idata: object, group: str = "posterior") -> None:
    """Refuse anything but a tree of draws."""
    if not isinstance(idata, xr.DataTree) or group not in idata.children:
        raise ModelError(f"The draws must be a DataTree with a {group} group, as PyMC returns it.")
    if not {"chain", "draw"} <= set(idata[group].dims):
        raise ModelError(f"The {group} draws need the dimensions chain and draw.")


def storable(name: str) -> str:
    """Return a name that a tree can hold, in which a slash would part two groups."""
    return name.replace("/", "\N{DIVISION SLASH}")


def stored_values(group: xr.DataTree, parameters: Parameters, positions: Sequence[int]) -> Values:
    """Return some parameters by chain and draw, from a group that holds their variables."""
    columns = []
    for name, places in parameters.locate(positions).items():
        if storable(name) not in group:
            raise ModelError(f"The {group.name} draws lack {name!r}.")
        values = aligned(group.dataset[storable(name)], parameters)
        values = values.reshape(*values.shape[:2], -1)
        if not np.isfinite(values[..., places]).all():
            raise ModelError(f"The {group.name} draws of {name!r} hold NaN or infinite values.")
        columns += [values[..., place] for place in places]
    return dict(zip(positions, columns, strict=True))


def aligned(stored: xr.DataArray, parameters: Parameters) -> Array:
    """Return draws with their elements in the order of the variable's labels."""
    stored = stored.transpose("chain", "draw", ...)
    values = stored.to_numpy()
    if (variable := parameters.variables.get(str(stored.name))) is None:
        return values
    if values.shape[2:] != variable.shape:
        raise foreign(f"{stored.name!r} has the shape {values.shape[2:]}, not {variable.shape}")
    for k, axis in enumerate(variable.axes, start=2):
        if order := _reordering(stored[stored.dims[k]], axis.labels):
            values = values.take(order, axis=k)
    return values


def _reordering(coordinate: xr.DataArray, labels: tuple[str, ...]) -> list[int]:
    """Return the place of each label in a coordinate that has them in another order; else nothing."""
    stored = axis_of(coordinate.to_numpy(), len(coordinate))
    if stored.labels == labels or set(stored.labels) != set(labels):
        return []
    return [stored.places[label] for label in labels]


def in_model_order(stored: xr.DataArray, model: pm.Model) -> xr.DataArray:
    """Return stored values with their dimensions and labels in the model's order."""
    dims = model.named_vars_to_dims.get(stored.name, ())
    if set(dims) <= set(stored.dims):
        stored = stored.transpose(..., *dims)
    for dim in set(dims) & stored.coords.keys():
        if (labels := model.coords.get(dim)) is None:
            continue
        if order := _reordering(stored[dim], axis_of(labels, len(labels)).labels):
            stored = stored.isel({dim: order})
    return stored


def foreign(reason: str) -> ModelError:
    """Return the error for chains of another model."""
    return ModelError(f"The chains are not those of this model: {reason}. Leave idata= out.")


@dataclass(frozen=True)
class Chains:
    """Draws of some free variables, from their own density times some other terms."""

    view: View
    idata: xr.DataTree
    variables: Sequence[TensorVariable]
    terms: Sequence[TensorVariable]

    @classmethod
    def of_posterior(cls, view: View, idata: xr.DataTree) -> "Chains":
        """Return the chains of the whole model."""
        model = view.model
        require_whole_data(model)
        return cls(view, idata, model.free_RVs, [*model.observed_RVs, *model.potentials])

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of chains and of draws in each."""
        return self.idata["posterior"].sizes["chain"], self.idata["posterior"].sizes["draw"]

    @property
    def size(self) -> int:
        """The number of draws in all chains."""
        return math.prod(self.shape)

    @cached_property
    def draws(self) -> Draws:
        """The free variables, one chain after another."""
        posterior, stored = self.idata.children["posterior"].data_vars, {}
        for name in self.view.quantities.keys() & map(str, posterior):
            array, dims = in_model_order(posterior[name], self.view.model), self.view.dims(name)
            if {"chain", "draw", *dims} == set(array.dims):
                array = array.transpose("chain", "draw", *dims)
            values = aligned(array, self.view.parameters)
            stored[name] = values.reshape(self.size, *values.shape[2:])
        draws = self.view.free_draws(stored)
        if lacking := [v.name for v in self.variables if v not in draws]:
            raise foreign(f"they lack {listing(lacking)}, which var_names= must keep")
        return draws

    def values(self, positions: Sequence[int]) -> Values:
        """Return some parameters by chain and draw."""
        (named,) = self.view.batched([self.view.vector(positions)])(self.draws, self.size)
        if not np.isfinite(named).all():
            raise ModelError("The draws of a constrained parameter hold NaN or infinite values.")
        return dict(zip(positions, named.T.reshape(-1, *self.shape), strict=True))

    def spaced_draws(self, rng: np.random.Generator, size: int) -> Draws:
        """Return draws evenly spread along the chains, so that distant ones are independent."""
        return self.at(spaced_indices(self.size, size, rng))

    def at(self, chosen: NDArray[np.intp]) -> Draws:
        """Return the free variables at some indices into `draws`."""
        return {variable: values[chosen] for variable, values in self.draws.items()}

    def integrator(self, positions: Sequence[int], rng: np.random.Generator) -> Integrator | None:
        """Return importance sampling under the chains' density, if its discrete variables allow that."""
        return sampler_of(self.view, self.variables, self.terms, self.spaced_draws, positions, rng)

    def density(self, positions: Sequence[int]) -> GraphDensity | None:
        """Return the density that the chains were drawn from, if all variables are continuous."""
        terms = [*self.variables, *self.terms]
        return density_of(self.view, self.variables, terms, self.spaced_draws, positions)

    def sampled(self, positions: Sequence[int], rng: np.random.Generator) -> Sampled:
        """Return the distribution of some parameters."""
        has_modes = not is_log_concave(self.view, [*self.variables, *self.terms])
        integrator = Once(partial(self.integrator, positions, rng))
        return Sampled(self.values(positions), integrator, may_have_modes=has_modes)
