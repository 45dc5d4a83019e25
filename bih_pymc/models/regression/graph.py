"""The PyMC model of a regression, and the log likelihood of each row under draws from that model."""

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorLike, TensorVariable

from bih_pymc.assumptions.adjustment import CoefficientMap
from bih_pymc.data.columns import Factor
from bih_pymc.data.design import Block, chunks
from bih_pymc.graphs.chains import Chains
from bih_pymc.hypotheses import Array, Role, Variable
from bih_pymc.hypotheses.names import Derived
from bih_pymc.models.naming import add_axes, free_name
from bih_pymc.models.regression.parameter_priors import VARIANCE, Hyperparameters, ParameterPrior
from bih_pymc.models.regression.predictor import Predictor
from bih_pymc.models.regression.prior import JointPrior
from bih_pymc.models.regression.spec import SCORE_VARIANCE, RegressionSpec
from bih_pymc.priors.normal import NormalPrior
from bih_pymc.priors.prior import Prior
from bih_pymc.probability.constants import CACHED_BATCH_SIZE


class ModelVariables(NamedTuple):
    """The PyMC variables on which the outcome depends."""

    coefficients: Sequence[TensorVariable]
    """One for each variable of the predictor."""
    aux_params: Sequence[TensorVariable]
    """One for each auxiliary variable of the likelihood."""
    cov_factors: Sequence[TensorVariable] = ()
    """The Cholesky factor of each grouping's covariance."""


def add_parameters(spec: RegressionSpec, prior: JointPrior) -> ModelVariables:
    """Add the coefficients and the other parameters to the open PyMC model."""
    model, predictor, others = pm.modelcontext(None), spec.predictor, spec.completed(prior).others
    coefficient_dims = cache(partial(add_predictor_dims, predictor))

    def add(other: ParameterPrior) -> TensorVariable:
        if not other.variable.axes:
            return other.add(None)
        if other.dim:
            return other.add(add_axes(model, [other.dim], other.variable.axes))
        return other.add(coefficient_dims()[0])

    # Stored draws follow the order of the variables. A linear model lists its coefficients first, but
    # after a variance that scales their prior. Other models list them last.
    first = int(prior.scaling is not None) if spec.is_linear else len(others)
    added = {other.variable.name: add(other) for other in others[:first]}
    cov_factors, row_variance = spec.covariances(added, pt)
    variances = list(added.values())
    if spec.has_score_variance:
        variances.append(pm.Deterministic(SCORE_VARIANCE.name, variances[0] + row_variance))
    if spec.is_two_level:
        factor = spec.random_effects[0].uncentred(cov_factors[0], pt)
        variances.append(factor @ factor.T)
    coefficients, start = [], 0
    for variable, dims in zip(predictor.variables, coefficient_dims(), strict=True):
        coefficients.append(add_coefficients(variable, prior, dims, start, variances))
        start += math.prod(variable.shape)
    added |= {other.variable.name: add(other) for other in others[first:]}
    return ModelVariables(coefficients, [added[name] for name in _aux_names(spec)], cov_factors)


def add_predictor_dims(predictor: Predictor) -> list[tuple[str, ...]]:
    """Add the dimensions of each variable of coefficients to the open PyMC model."""
    pairs = zip(predictor.dims, predictor.variables, strict=True)
    return [add_axes(pm.modelcontext(None), names, variable.axes) for names, variable in pairs]


def add_outcome(
    spec: RegressionSpec,
    variables: ModelVariables,
    adjusted: CoefficientMap | None = None,
    has_theta: bool = False,
) -> None:
    """Add any random effects, the outcome and any marginal means to the open PyMC model.

    A meta-analysis integrates its studies' effects out, unless it `has_theta`.
    """
    predictor, (first, *slopes) = spec.predictor, variables.coefficients
    if adjusted:
        stated = adjusted.stated(pt.concatenate([*map(pt.flatten, variables.coefficients)]), pt)
        size = math.prod(predictor.variables[0].shape)
        first, slopes = stated[:size], [stated[size:]] if slopes else []
    if predictor.variables[0].role == Role.MEAN:
        # PyTensor would inspect a bare array of indices row by row.
        eta = first.flatten()[pt.constant(spec.cells)]
        if slopes:
            eta += linear_predictor(spec.blocks[1:], slopes[0])
    elif spec.likelihood.has_level:
        eta = linear_predictor(spec.blocks, first)
    else:
        eta = linear_predictor(
            spec.blocks, pt.zeros(spec.whole.size)[spec.kept].set(first.flatten())
        )
    for grouping, cov_factor in zip(spec.random_effects, variables.cov_factors, strict=True):
        eta += grouping.add(cov_factor)
    model, aux_params, clusters = (
        pm.modelcontext(None),
        variables.aux_params,
        spec.cluster_coefficients,
    )
    effects = [model[f"u{each.suffix}"] for each in spec.random_effects]
    dims = [model.named_vars_to_dims[u.name] for u in effects]
    if has_theta and spec.studies:
        dims = [add_axes(model, ["study"], [spec.studies])]
        effects = [aux_params[0] * pm.Normal("theta_offset", dims=dims[0])]
        eta, aux_params = eta + effects[0], [pt.zeros(())]
    if effects and clusters:
        tensors = clusters.tensors([*variables.coefficients, *effects])
        for (name, tensor), own in zip(tensors.items(), dims, strict=True):
            pm.Deterministic(name, tensor, dims=own)
    coming = () if spec.is_linear or spec.is_two_level else ("alpha", "cutpoints", "cutpoint")
    spec.likelihood.observe(
        free_name(model, predictor.design.outcome.name, coming), eta, aux_params
    )
    beta, factors, last = variables.coefficients[0], predictor.design.factors, ()
    if predictor.categories:
        beta, factors, last = beta.flatten(), factors[:-1], model.named_vars_to_dims[beta.name][1:]
    add_marginal_means(predictor.means, factors, beta, last)


def row_log_likelihood(
    spec: RegressionSpec, prior: Prior, chains: Chains, adjusted: CoefficientMap | None = None
) -> list[Array]:
    """Return the log likelihood of each row given its random effects, of the shape (draws, rows).

    A Cox model has a column for each event instead.
    """
    likelihood, posterior = spec.likelihood, chains.idata["posterior"]

    def stored(names: Sequence[str]) -> Array:
        parts = [posterior[name].to_numpy().reshape(chains.size, -1) for name in names]
        return np.hstack([np.empty((chains.size, 0)), *parts])

    if isinstance(prior, JointPrior) and prior.sigma2:
        rest = stored([name for name in _aux_names(spec) if name != VARIANCE.name])
        aux_params = np.insert(rest, 0, prior.sigma2, axis=1)
    else:
        # Under an equality an SD is exactly zero, which the log densities take as a limit.
        aux_params = stored(_aux_names(spec))
        aux_params = np.where(aux_params == 0, 1e-100, aux_params)
    matrix = spec.matrix(np.arange(len(likelihood.y)))
    coefficients = stored([variable.name for variable in spec.predictor.variables])
    if adjusted:
        coefficients = adjusted.stated(coefficients)
    effects = [stored([f"u{each.suffix}"]).reshape(-1, *each.shape) for each in spec.random_effects]
    logs = []
    for some in chunks(chains.size, CACHED_BATCH_SIZE // matrix.shape[1]):
        eta, aux = coefficients[some] @ matrix, aux_params[some]
        for each, u in zip(spec.random_effects, effects, strict=True):
            eta += each.by_row(u[some])
        with np.errstate(over="ignore"):
            logs.append(likelihood.logp(eta, aux) + likelihood.log_normalizer(aux))
    return [likelihood.by_observation(np.concatenate(logs))]


def _aux_names(spec: RegressionSpec) -> list[str]:
    return [each.variable.name for each in spec.likelihood.aux_priors(Hyperparameters())]


def add_coefficients(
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
    mean, cov_factor = prior.centre[chosen].reshape(shape), prior.cov_factor[chosen, chosen]
    if prior.vague:
        return pm.Flat(variable.name, dims=dims or None, initval=mean)
    if prior.scaling is None or not prior.scaling.columns[chosen].any():
        if np.count_nonzero(cov_factor) == len(cov_factor):
            sds = np.diagonal(cov_factor).reshape(shape)
            return pm.Normal(variable.name, mean, sds, dims=dims or None)
        block = cov_factor[: shape[-1], : shape[-1]]
        if np.allclose(cov_factor, np.kron(np.eye(len(cov_factor) // len(block)), block), 1e-12, 0):
            return pm.MvNormal(variable.name, mean, chol=block, dims=dims)
        return _joint_normal(variable.name, mean, cov_factor @ cov_factor.T, dims)
    columns, flat = prior.scaling.columns[chosen], pt.concatenate([*map(pt.flatten, variances)])
    named = {k: flat[k - len(prior.names)] for k in prior.scaling.ratio.parameters}
    factor = prior.scaling.factor(named, pt)
    mean = mean + (factor - 1) * (columns @ prior.scaling.offsets).reshape(shape)
    cov = cov_factor @ cov_factor.T + (factor**2 - 1) * (columns @ columns.T)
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
