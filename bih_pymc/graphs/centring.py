"""Coordinates in which a centred hierarchy has no funnel, whatever its scale.

Each effect is measured from its conditional mean in its conditional SD, as they would be if its
likelihood were normal. That is the non-centred form where the scale is small, and the centred one
where the data dominate (Papaspiliopoulos, Roberts & Sköld, 2007). Any such change of variables is
exact, so a poor guess at the likelihood costs only speed.

Where each effect has a scale of its own, as in a horseshoe, their logarithms are skewed. A normal proposal
loses a little on each, which adds up. So each is mapped to a nearly normal one (Jones & Pewsey, 2009).
"""

import math
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, Self

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.mixture import MixtureRV
from pymc.distributions.transforms import CholeskyCovPacked, LogTransform
from pytensor.graph import graph_replace
from pytensor.tensor import TensorVariable
from scipy.special import ndtri

from bih_pymc.graphs.batches import Draws, shape_of
from bih_pymc.graphs.forms import LOCATION_SCALE, distribution_name
from bih_pymc.graphs.supports import is_angle
from bih_pymc.graphs.view import View
from bih_pymc.hypotheses import Array

type DrawFunction = Callable[[np.random.Generator, int], Draws]
"""Gives so many draws of a model's free variables."""

_TRANSFORMS = dict.fromkeys(LOCATION_SCALE, type(None)) | {"lognormal": LogTransform}
"""Distributions whose last two parameters are a location and a scale, under this transform."""
_PILOT_DRAWS = 1000
"""They give each effect's variance to about 5%, which is plenty for a guess."""
_MANY_SCALES = 8
"""With fewer skewed scales, a normal proposal keeps about half of its points effective."""


class Centring(NamedTuple):
    """The location and the scale of a variable as a sampler holds it, as graphs of its parents."""

    centre: TensorVariable
    scale: TensorVariable


class _SinhArcsinh(NamedTuple):
    """The map `x = centre + unit * sinh((arcsinh(z / unit) + skew) / lightness)`, for each element."""

    centre: Array
    unit: Array
    skew: Array
    lightness: Array

    @classmethod
    def fitted(cls, draws: Array) -> Self:
        """Choose among a grid of shapes the one whose quantiles best predict those of some draws (n, ...)."""
        shares = np.linspace(0.01, 0.99, 50)
        skews, lightnesses = (
            x.ravel() for x in np.meshgrid(np.linspace(-1, 1, 21), np.linspace(0.6, 1, 5))
        )
        shapes = np.sinh((np.arcsinh(ndtri(shares)) + skews[:, None]) / lightnesses[:, None])
        quantiles, centred = (
            np.quantile(draws, shares, axis=0),
            shapes - shapes.mean(axis=1, keepdims=True),
        )
        lengths = np.linalg.norm(centred, axis=1)
        fits = np.tensordot(centred / lengths[:, None], quantiles, 1)
        best = fits.argmax(axis=0)
        unit = (fits.max(axis=0) / lengths[best]).clip(1e-12)
        return cls(
            quantiles.mean(axis=0) - unit * shapes.mean(axis=1)[best],
            unit,
            skews[best],
            lightnesses[best],
        )

    def forward(self, x: TensorVariable) -> TensorVariable:
        return self.unit * pt.sinh(
            self.lightness * pt.arcsinh((x - self.centre) / self.unit) - self.skew
        )

    def backward(self, z: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        """Return x and the log Jacobian."""
        angle = (pt.arcsinh(z / self.unit) + self.skew) / self.lightness
        slopes = pt.cosh(angle) / self.lightness / pt.sqrt(1 + (z / self.unit) ** 2)
        return self.centre + self.unit * pt.sinh(angle), pt.log(slopes).sum()


class Reparameterisation:
    """Measures some variables from their centres, and angles from their mean directions."""

    def __init__(
        self,
        view: View,
        variables: Sequence[TensorVariable],
        scales: Collection[TensorVariable],
        draw: DrawFunction,
    ) -> None:
        self._view, self._centrings = view, dict[TensorVariable, Centring]()
        angles = [variable for variable in variables if is_angle(view.model, variable)]
        centred = [variable for variable in variables if is_centred(view, variable)]
        local = [
            v for v in variables if v in scales and v not in centred and _is_local_scale(view, v)
        ]
        draws = draw(np.random.default_rng(0), _PILOT_DRAWS) if centred or angles or local else {}
        self._skewed = {v: _SinhArcsinh.fitted(np.log(draws[v].clip(1e-300, 1e300))) for v in local}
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
        if skewed := self._skewed.get(variable):
            return skewed.forward(value)
        return (value - centring.centre) / centring.scale if centring else value

    def backward(self, values: dict[TensorVariable, TensorVariable]) -> TensorVariable:
        """Replace each value variable's coordinates by its value, and return the log Jacobian."""
        model, log_jacobian = self._view.model, pt.zeros(())
        for variable, skewed in self._skewed.items():
            value = model.rvs_to_values[variable]
            moved, log_slopes = skewed.backward(values[value])
            values[value] = value.type.filter_variable(moved.astype(value.dtype))
            log_jacobian += log_slopes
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


def _is_local_scale(view: View, variable: TensorVariable) -> bool:
    """Return whether a scale has many elements, which a sampler holds as logarithms with one mode each."""
    is_logged = type(view.model.rvs_to_transforms[variable]) is LogTransform
    is_mixture = isinstance(variable.owner.op, MixtureRV)
    return is_logged and not is_mixture and math.prod(shape_of(variable)) >= _MANY_SCALES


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
