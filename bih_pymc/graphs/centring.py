"""Coordinates in which a centred hierarchy has no funnel, whatever its scale.

Each effect is measured from its conditional mean in its conditional SD, as they would be if its
likelihood were normal. That is the non-centred form where the scale is small, and the centred one
where the data dominate (Papaspiliopoulos, Roberts & Sköld, 2007). Any such change of variables is
exact, so a poor guess at the likelihood costs only speed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.transforms import CholeskyCovPacked, LogTransform
from pytensor.tensor import TensorVariable

from bih_pymc.graphs.batches import Draws
from bih_pymc.graphs.view import View, shape_of
from bih_pymc.hypotheses.expressions import Array

_TRANSFORMS: dict[str, type] = {
    **dict.fromkeys(("normal", "t", "laplace", "logistic", "cauchy"), type(None)),
    "lognormal": LogTransform,
}
"""Distributions whose last two parameters are a location and a scale, under this transform."""


@dataclass(frozen=True)
class Centring:
    """The centre and the spread of a variable as a sampler holds it, as graphs of its parents."""

    centre: TensorVariable
    spread: TensorVariable


def is_centred(view: View, variable: TensorVariable) -> bool:
    """Return whether a variable is drawn with a scale that is itself a parameter."""
    node = variable.owner
    transform = _TRANSFORMS.get(getattr(node.op, "name", ""))
    if transform is not type(view.model.rvs_to_transforms[variable]):
        return False
    return bool(view.sources(node.op.dist_params(node)[-1:]))


def centring(view: View, variable: TensorVariable, draws: Draws, values: Array) -> Centring:
    """Guess a centred variable's likelihood from some draws of the model, and its own values in them."""
    settings: Sequence[TensorVariable] = variable.owner.op.dist_params(variable.owner)[-2:]
    location, scale = settings
    locations, scales = view.batched(settings)(draws, len(values))
    with np.errstate(all="ignore"):
        prior = 1 / np.mean(scales**2, axis=0)
        precision = np.nan_to_num(1 / values.var(axis=0) - prior, posinf=0).clip(0)
        pull = values.mean(axis=0) * (precision + prior) - locations.mean(axis=0) * prior
    pull = np.where(precision > 0, pull, 0)
    kept = 1 / (1 + precision * scale**2)
    return Centring(kept * (location + pull * scale**2), scale * pt.sqrt(kept))


def is_covariance_factor(view: View, variable: TensorVariable) -> bool:
    """Return whether a variable is one packed Cholesky factor, as that of `pm.LKJCholeskyCov`."""
    return (
        isinstance(view.model.rvs_to_transforms[variable], CholeskyCovPacked) and variable.ndim == 1
    )


def by_rows(variable: TensorVariable) -> Centring:
    """Measure each entry below a factor's diagonal in units of its row's diagonal, which scales it."""
    rows, columns = np.tril_indices(math.isqrt(2 * shape_of(variable)[0]))
    diagonal = variable[np.flatnonzero(rows == columns)[rows]]
    return Centring(pt.zeros(()), pt.switch(rows == columns, 1.0, diagonal))
