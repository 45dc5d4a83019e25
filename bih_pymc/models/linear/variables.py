"""The PyMC variables that the families with normal coefficients share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bih_pymc.data.columns import Numeric
from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array, Variable
from bih_pymc.models.linear.priors.encompassing import GroupVariancePrior, LinearPrior
from bih_pymc.models.linear.student import TAIL_RATE, TAIL_SHAPE
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.models.naming import free_name
from bih_pymc.models.regression.graph import add_coefficients as coefficients
from bih_pymc.models.regression.graph import add_marginal_means, linear_predictor
from bih_pymc.priors.prior import Prior, PriorRule

__all__ = ["add_marginal_means", "coefficients", "linear_predictor"]  # TRANSITIONAL

type Errors = Literal["normal", "t"]

WISHART = "scaled_precision"
NU = Variable("nu", bounds=(0.0, np.inf))


class LinearVariables(NamedTuple):
    """The variables that hold the coefficients, and the variance or variances."""

    coefficients: list[TensorVariable]
    variance: TensorVariable


@dataclass(frozen=True, kw_only=True)
class MeansRule[P: Prior](PriorRule[P, LinearSummary]):
    """The rule of a prior on group means that is more than a normal."""

    variables: Callable[[P, LinearSummary, tuple[str, ...]], LinearVariables]
    """Adds the means, with some dimensions, and the variance to a model."""


def linear_prior(prior: Prior) -> LinearPrior | GroupVariancePrior:
    """Refuse a prior that a PyMC model cannot hold."""
    if not isinstance(prior, LinearPrior | GroupVariancePrior):
        raise ModelError(
            "A PyMC model of this family cannot hold this prior, so it serves evaluate() only."
        )
    return prior


def linear_parameters(
    variables: Sequence[Variable],
    prior: LinearPrior | GroupVariancePrior,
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


def _variance(prior: LinearPrior | GroupVariancePrior, dims: tuple[str, ...]) -> TensorVariable:
    if isinstance(prior, LinearPrior) and prior.sigma2:
        return pt.constant(float(prior.sigma2), dtype="float64")
    sizes = [len(pm.modelcontext(None).coords[dim]) for dim in dims]
    shape, scale = (np.reshape(each, sizes) for each in (prior.sigma2_df / 2, prior.sigma2_scale))
    return pm.InverseGamma("sigma2", shape, shape * scale, dims=dims or None)


def require_errors(errors: object) -> None:
    """Refuse an unknown distribution of the errors."""
    if errors not in ("normal", "t"):
        raise ModelError(f"errors must be 'normal' or 't', but it is {errors!r}.")


def observe(
    outcome: Numeric, expected: TensorVariable, sigma2: TensorVariable, errors: Errors
) -> None:
    """Add the outcome."""
    name, sd = free_name(pm.modelcontext(None), outcome.name), pt.sqrt(sigma2)
    if errors == "normal":
        pm.Normal(name, expected, sd, observed=outcome.values)
    else:
        nu = pm.Gamma(NU.name, TAIL_SHAPE, TAIL_RATE)
        pm.StudentT(name, nu, mu=expected, sigma=sd, observed=outcome.values)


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
