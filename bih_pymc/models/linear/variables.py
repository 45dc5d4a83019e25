"""The PyMC variables that the families with normal coefficients share."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bih_pymc.data.columns import Numeric
from bih_pymc.hypotheses import Array, Variable
from bih_pymc.models.linear.priors.encompassing import GroupVariancePrior
from bih_pymc.models.naming import free_name
from bih_pymc.models.regression.graph import add_coefficients as coefficients
from bih_pymc.models.regression.graph import add_marginal_means, linear_predictor

__all__ = ["add_marginal_means", "coefficients", "linear_predictor"]  # TRANSITIONAL

type Errors = Literal["normal", "t"]

WISHART = "scaled_precision"


class LinearVariables(NamedTuple):  # TRANSITIONAL
    coefficients: list[TensorVariable]
    variance: TensorVariable


def linear_parameters(
    variables: Sequence[Variable],
    prior: GroupVariancePrior,
    dims: Sequence[tuple[str, ...]],
    variance_dims: tuple[str, ...] = (),
) -> LinearVariables:
    """Add the coefficients of a linear model, and its variance or variances unless known."""
    # A model lists a variable after those that it depends on.
    sigma2 = _variance(prior, variance_dims) if prior.scaling else None
    starts = np.cumsum([0, *(np.prod(variable.shape, dtype=int) for variable in variables)])
    added = [
        coefficients(variable, prior, axes, start, [sigma2])
        for variable, axes, start in zip(variables, dims, starts, strict=False)
    ]
    return LinearVariables(added, _variance(prior, variance_dims) if sigma2 is None else sigma2)


def _variance(prior: GroupVariancePrior, dims: tuple[str, ...]) -> TensorVariable:
    sizes = [len(pm.modelcontext(None).coords[dim]) for dim in dims]
    shape, scale = (np.reshape(each, sizes) for each in (prior.sigma2_df / 2, prior.sigma2_scale))
    return pm.InverseGamma("sigma2", shape, shape * scale, dims=dims or None)


def observe(
    outcome: Numeric, expected: TensorVariable, sigma2: TensorVariable, errors: Errors
) -> None:
    """Add a normal outcome."""  # TRANSITIONAL
    name, sd = free_name(pm.modelcontext(None), outcome.name), pt.sqrt(sigma2)
    pm.Normal(name, expected, sd, observed=outcome.values)


def log_densities(expected: Array, outcome: Array, sigma2: Array | float) -> Array:
    """Replace expected values by the normal log densities of the outcome; they can be large."""
    expected -= outcome
    np.square(expected, out=expected)
    expected *= -0.5 / sigma2
    expected -= np.log(2 * np.pi * sigma2) / 2
    return expected


def covariance_root(df: float, dims: tuple[str, ...], name: str = WISHART) -> TensorVariable:
    """Add the variable behind an `InverseWishart(df, identity)`, and return a root of that."""
    size = len(pm.modelcontext(None).coords[dims[0]])
    lower = pt.linalg.cholesky(pm.Wishart(name, int(df), np.eye(size), dims=dims))
    return pt.linalg.solve_triangular(lower, np.eye(size), lower=True).T


def symmetric(matrices: Array) -> Array:
    """Remove the rounding by which an inverse differs from its transpose."""
    return (matrices + matrices.mT) / 2
