"""The PyMC variables that the normal families share."""

from collections.abc import Sequence
from typing import Literal, Protocol, TypeGuard, runtime_checkable

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bih_pymc.data.columns import Numeric
from bih_pymc.data.design import Block, dense
from bih_pymc.errors import ModelError
from bih_pymc.families.labelling import free_name
from bih_pymc.graphs.chains import Chains
from bih_pymc.hypotheses.expressions import Array
from bih_pymc.hypotheses.names import Variable
from bih_pymc.priors.normal import LinearPrior, NormalPrior
from bih_pymc.summaries.linear import LinearSummary

type Errors = Literal["normal", "t"]

WISHART = "scaled_precision"
TAILS = Variable("nu", bounds=(0.0, np.inf))


@runtime_checkable
class OwnVariables(Protocol):
    """A prior of group means that is more than a normal."""

    def variables(
        self, summary: LinearSummary, dims: tuple[str, ...]
    ) -> tuple[TensorVariable, TensorVariable]:
        """Add the means and the variance to a model."""


def linear_prior(used: object) -> LinearPrior:
    """Refuse a prior that a PyMC model cannot hold."""
    if not isinstance(used, LinearPrior):
        raise ModelError(
            "A PyMC model of this family cannot hold this prior, so it serves evaluate() only."
        )
    return used


def coefficients(
    variable: Variable, prior: NormalPrior, dims: tuple[str, ...], start: int = 0
) -> TensorVariable:
    """Add a variable whose elements are the prior's coefficients from `start` on."""
    own = slice(start, start + int(np.prod(variable.shape)))
    mean, root = prior.centre[own].reshape(variable.shape), prior.root[own, own]
    if prior.vague:
        return pm.Flat(variable.name, dims=dims or None, initval=mean)
    if np.count_nonzero(root) > len(root):
        return pm.MvNormal(variable.name, mean, chol=root, dims=dims)
    sd = np.diagonal(root).reshape(variable.shape)
    return pm.Normal(variable.name, mean, sd, dims=dims or None)


def brings_variables(used: object, summary: LinearSummary) -> TypeGuard[OwnVariables]:
    """Return whether a prior adds the means and the variance to a model by itself."""
    return isinstance(used, OwnVariables) and len(summary.coefficients) == 1


def variance(prior: LinearPrior, dims: tuple[str, ...] = ()) -> TensorVariable:
    """Add the residual variance, unless it is known."""
    if prior.sigma2:
        return pt.constant(float(prior.sigma2), dtype="float64")
    shape, scale = prior.sigma2_df / 2, prior.sigma2_scale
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
        # The prior of Juarez & Steel (2010) allows both heavy and nearly normal tails.
        pm.StudentT(
            name, pm.Gamma(TAILS.name, 2, 0.1), mu=expected, sigma=sd, observed=outcome.values
        )


def log_likelihood(
    blocks: Sequence[Block], outcome: Numeric, used: object, chains: Chains
) -> Array:
    """Return the normal log density of each person's outcome, for each draw."""
    draws = {own.name: values.reshape(len(values), -1) for own, values in chains.draws.items()}
    sigma2 = draws["sigma2"] if "sigma2" in draws else linear_prior(used).sigma2 or 0.0
    coefficients = np.hstack([draws[name] for name in ("mu", "beta") if name in draws])
    expected = coefficients @ dense(blocks, slice(0, len(outcome.values))).T
    return log_densities(expected, outcome.values, sigma2)


def log_densities(expected: Array, outcome: Array, sigma2: Array | float) -> Array:
    """Replace expected values by the normal log densities of the outcome; they can be large."""
    expected -= outcome
    np.square(expected, out=expected)
    expected *= -0.5 / sigma2
    expected -= np.log(2 * np.pi * sigma2) / 2
    return expected


def covariance_root(df: float, sds: TensorVariable, dims: tuple[str, ...]) -> TensorVariable:
    """Add the variable behind an `InverseWishart(df, diag(sds**2))`, and return a root of that."""
    size = len(pm.modelcontext(None).coords[dims[0]])
    lower = pt.linalg.cholesky(pm.Wishart(WISHART, int(df), np.eye(size), dims=dims))
    return sds[:, None] * pt.linalg.solve_triangular(lower, np.eye(size), lower=True).T


def symmetric(matrices: Array) -> Array:
    """Remove the rounding by which an inverse differs from its transpose."""
    return (matrices + matrices.mT) / 2


def linear_predictor(blocks: Sequence[Block], beta: TensorVariable) -> TensorVariable:
    """Add up the terms of a regression."""
    total, start = pt.constant(0.0), 0
    for block in blocks:
        own = beta[start : (start := start + len(block.labels))]
        term = pt.dot(block.coding, own)[block.cells] if block.factors else own[0]
        total += term if block.number is None else term * block.number.values
    return total
