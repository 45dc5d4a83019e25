"""The PyMC variables that the families with normal coefficients share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorLike, TensorVariable

from bih_pymc.data.columns import Factor, Numeric
from bih_pymc.data.design import Block
from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array, Variable
from bih_pymc.hypotheses.names import Derived
from bih_pymc.models.linear.priors.encompassing import GroupVariancePrior, LinearPrior
from bih_pymc.models.linear.student import TAIL_RATE, TAIL_SHAPE
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.models.naming import add_axes, free_name
from bih_pymc.priors.normal import NormalPrior
from bih_pymc.priors.prior import Prior, PriorRule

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


def coefficients(
    variable: Variable,
    prior: NormalPrior,
    dims: tuple[str, ...],
    start: int = 0,
    variances: Sequence[TensorVariable] = (),
) -> TensorVariable:
    """Add a variable whose elements are the prior's coefficients from `start` on.

    A scaled prior needs the variables that follow the coefficients, as `variances`.
    """
    chosen, shape = slice(start, start + int(np.prod(variable.shape))), variable.shape
    mean, root = prior.centre[chosen].reshape(shape), prior.root[chosen, chosen]
    if prior.vague:
        return pm.Flat(variable.name, dims=dims or None, initval=mean)
    if prior.scaling is None or not prior.scaling.columns[chosen].any():
        if np.count_nonzero(root) == len(root):
            sds = np.diagonal(root).reshape(shape)
            return pm.Normal(variable.name, mean, sds, dims=dims or None)
        block = root[: shape[-1], : shape[-1]]
        if np.allclose(root, np.kron(np.eye(len(root) // len(block)), block), 1e-12, 0):
            return pm.MvNormal(variable.name, mean, chol=block, dims=dims)
        return _joint_normal(variable.name, mean, root @ root.T, dims)
    columns, flat = prior.scaling.columns[chosen], pt.concatenate([*map(pt.flatten, variances)])
    named = {k: flat[k - len(prior.names)] for k in prior.scaling.ratio.parameters}
    factor = prior.scaling.factor(named, pt)
    mean = mean + (factor - 1) * (columns @ prior.scaling.offsets).reshape(shape)
    cov = root @ root.T + (factor**2 - 1) * (columns @ columns.T)
    if not dims:
        return pm.Normal(variable.name, mean, pt.sqrt(cov[0, 0]))
    return _joint_normal(variable.name, mean, cov, dims)


def _joint_normal(
    name: str, mean: TensorLike, cov: TensorLike, dims: tuple[str, ...]
) -> TensorVariable:
    """Add an array whose elements, row by row, are jointly normal."""
    if len(dims) == 1:
        return pm.MvNormal(name, mean, cov, dims=dims)
    axes = ",".join(f"a{k}" for k in range(len(dims)))
    return pm.CustomDist(
        name,
        mean,
        cov,
        logp=_joint_logp,
        random=_joint_draw,
        support_point=_joint_centre,
        signature=f"({axes}),(n,n)->({axes})",
        dims=dims,
    )


def _joint_logp(value: TensorVariable, mean: TensorVariable, cov: TensorVariable) -> TensorVariable:
    return pm.logp(pm.MvNormal.dist(mean.flatten(), cov), value.flatten())


def _joint_draw(
    mean: Array, cov: Array, rng: np.random.Generator, size: Sequence[int] | None = None
) -> Array:
    count = tuple(() if size is None else size)
    noise = rng.standard_normal((*count, cov.shape[-1], 1))
    shape = mean.shape[cov.ndim - 2 :]
    return np.asarray(mean + (np.linalg.cholesky(cov) @ noise).reshape(*count, *shape))


def _joint_centre(
    rv: TensorLike, size: TensorLike, mean: TensorLike, cov: TensorLike
) -> TensorLike:
    return mean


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


def linear_predictor(blocks: Sequence[Block], beta: TensorVariable) -> TensorVariable:
    """Add up the terms of a regression."""
    total, start = pt.constant(0.0), 0
    for block in blocks:
        weights = beta[start : (start := start + len(block.labels))]
        term = weights[0]
        if block.factors:
            term = pt.dot(block.coding, weights)[pt.constant(block.cells)]
        total += term if block.number is None else term * block.number.values
    return total


def add_marginal_means(
    means: Derived | None,
    factors: Sequence[Factor],
    beta: TensorVariable,
    last: tuple[str, ...] = (),
) -> None:
    """Add the estimated marginal means of some factors' cells, which may have some `last` dimensions too."""
    if means is not None:
        variable, names = means.variable, [factor.name for factor in factors]
        dims = add_axes(pm.modelcontext(None), names, variable.axes[: len(names)]) + last
        values = pt.dot(means.weights.reshape(-1, means.weights.shape[-1]), beta)
        pm.Deterministic(variable.name, values.reshape(variable.shape), dims=dims)
