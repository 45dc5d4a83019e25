"""Coordinates in which a centred hierarchy has no funnel, whatever its scale.

Each effect is measured from its conditional mean in its conditional SD, as they would be if its
likelihood were normal. That is the non-centred form where the scale is small, and the centred one
where the data dominate (Papaspiliopoulos, Roberts & Sköld, 2007). Any such change of variables is
exact, so a poor guess at the likelihood costs only speed.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.transforms import CholeskyCovPacked, LogTransform
from pytensor.graph import graph_replace
from pytensor.tensor import TensorVariable

from bih_pymc.graphs.batches import Draws, shape_of
from bih_pymc.graphs.forms import LOCATION_SCALE, distribution_name
from bih_pymc.graphs.supports import is_angle
from bih_pymc.graphs.view import View

type DrawFunction = Callable[[np.random.Generator, int], Draws]
"""Gives so many draws of a model's free variables."""

_TRANSFORMS = dict.fromkeys(LOCATION_SCALE, type(None)) | {"lognormal": LogTransform}
"""Distributions whose last two parameters are a location and a scale, under this transform."""
_PILOT_DRAWS = 1000
"""They give each effect's variance to about 5%, which is plenty for a guess."""


class Centring(NamedTuple):
    """The location and the scale of a variable as a sampler holds it, as graphs of its parents."""

    centre: TensorVariable
    scale: TensorVariable


class Reparameterisation:
    """Measures some variables from their centres, and angles from their mean directions."""

    def __init__(self, view: View, variables: Sequence[TensorVariable], draw: DrawFunction) -> None:
        self._view, self._centrings = view, dict[TensorVariable, Centring]()
        angles = [variable for variable in variables if is_angle(view.model, variable)]
        centred = [variable for variable in variables if is_centred(view, variable)]
        draws = draw(np.random.default_rng(0), _PILOT_DRAWS) if centred or angles else {}
        for variable in variables:
            if variable in centred:
                self._centrings[variable] = _centring(view, variable, draws)
            elif _is_covariance_factor(view, variable):
                self._centrings[variable] = _by_rows(variable)
        self._directions = {v: np.angle(np.exp(1j * draws[v]).mean(axis=0)) for v in angles}

    def forward(self, variable: TensorVariable) -> TensorVariable:
        """Return a variable's coordinates, as a graph of the free variables."""
        if (mean := self._directions.get(variable)) is not None:
            return mean + (variable - mean + np.pi) % (2 * np.pi) - np.pi
        value, centring = self._view.on_sampler_scale(variable), self._centrings.get(variable)
        return (value - centring.centre) / centring.scale if centring else value

    def backward(self, values: dict[TensorVariable, TensorVariable]) -> TensorVariable:
        """Replace each value variable's coordinates by its value, and return the log Jacobian."""
        model, log_jacobian = self._view.model, pt.zeros(())
        for variable, centring in self._centrings.items():  # Parents come first.
            value = model.rvs_to_values[variable]
            in_values = model.replace_rvs_by_values(list(centring))
            centre, scale = graph_replace(in_values, values, strict=False)
            moved = centre + scale * values[value]
            values[value] = value.type.filter_variable(moved.astype(value.dtype))
            log_jacobian += pt.log(pt.broadcast_to(scale, values[value].shape)).sum()
        # An angle's density repeats itself, and one turn is all of it.
        for variable, mean in self._directions.items():
            is_within = pt.abs(values[model.rvs_to_values[variable]] - mean) <= np.pi
            log_jacobian += pt.switch(is_within, 0.0, -np.inf).sum()
        return log_jacobian


def is_centred(view: View, variable: TensorVariable) -> bool:
    """Return whether a variable is drawn with a scale that is itself a parameter."""
    node, transform = variable.owner, view.model.rvs_to_transforms[variable]
    has_scale = _TRANSFORMS.get(distribution_name(node)) is type(transform)
    return has_scale and bool(view.sources(node.op.dist_params(node)[-1:]))


def _centring(view: View, variable: TensorVariable, draws: Draws) -> Centring:
    """Guess a centred variable's likelihood from some draws of the model."""
    location, scale = variable.owner.op.dist_params(variable.owner)[-2:]
    (values,) = view.to_sampler_scale([variable])(draws, _PILOT_DRAWS)
    locations, scales = view.batched([location, scale])(draws, _PILOT_DRAWS)
    with np.errstate(all="ignore"):
        prior = 1 / np.mean(scales**2, axis=0)
        precision = np.nan_to_num(1 / values.var(axis=0) - prior, posinf=0).clip(0)
        information = values.mean(axis=0) * (precision + prior) - locations.mean(axis=0) * prior
    information = np.where(precision > 0, information, 0)
    shrinkage = 1 / (1 + precision * scale**2)
    return Centring(shrinkage * (location + information * scale**2), scale * pt.sqrt(shrinkage))


def _is_covariance_factor(view: View, variable: TensorVariable) -> bool:
    """Return whether a variable is one packed Cholesky factor, as that of `pm.LKJCholeskyCov`."""
    transform = view.model.rvs_to_transforms[variable]
    return isinstance(transform, CholeskyCovPacked) and variable.ndim == 1


def _by_rows(variable: TensorVariable) -> Centring:
    """Measure each entry below a factor's diagonal in units of its row's diagonal, which scales it."""
    rows, columns = np.tril_indices(math.isqrt(2 * shape_of(variable)[0]))
    diagonal = variable[np.flatnonzero(rows == columns)[rows]]
    return Centring(pt.zeros(()), pt.switch(rows == columns, 1.0, diagonal))
