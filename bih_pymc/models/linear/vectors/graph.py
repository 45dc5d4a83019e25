"""The PyMC model of a regression of several scores.

`Sigma ~ InverseWishart(df, scale)` is written as `L @ inv(W) @ L.T`, where L is the Cholesky factor of
the scale and `W ~ Wishart(df, identity)` is the free variable.
"""

import math
from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bih_pymc.graphs.chains import storable
from bih_pymc.hypotheses import Array
from bih_pymc.models.linear.vectors.observed import observe_scores
from bih_pymc.models.linear.vectors.prior import MultivariatePrior
from bih_pymc.models.linear.vectors.spec import MultivariateSpec
from bih_pymc.models.naming import add_axes
from bih_pymc.models.regression.graph import (
    add_coefficients,
    add_marginal_means,
    add_predictor_dims,
)


def multivariate_model(spec: MultivariateSpec, prior: MultivariatePrior) -> pm.Model:
    """Return the model, with an observed variable for each covariance and pattern of missing scores."""
    fit, size = spec.fit, len(spec.scores.labels)
    with pm.Model(model=None) as model:
        dims = add_predictor_dims(spec.predictor)
        within = add_axes(model, list(spec.within), list(spec.within.values()))
        joined = within if len(within) == 1 else add_axes(model, [spec.score], [spec.scores])
        pair = *joined, *add_axes(model, [f"other_{spec.score}"], [spec.scores])
        covs = []
        for scale, suffix in zip(prior.scales, _suffixes(spec), strict=True):
            wishart = pm.Wishart(f"scaled_precision{suffix}", prior.df, np.eye(size), dims=pair)
            inverse = pt.linalg.solve_triangular(
                pt.linalg.cholesky(wishart), np.eye(size), lower=True
            )
            factor = pt.dot(np.linalg.cholesky(scale), inverse.T)
            covs.append(factor @ factor.T)
        if spec.is_pooled:
            covs[0] = sigma = pm.Deterministic("Sigma", covs[0], dims=pair)
        else:
            by_group = pt.stack(covs).reshape(spec.parameters.variables["Sigma"].shape)
            sigma = pm.Deterministic("Sigma", by_group, dims=(*dims[0], *pair))
        added, start = [], 0
        for variable, axes in zip(spec.coefficients, dims, strict=True):
            added.append(add_coefficients(variable, prior, (*axes, *within), start, [sigma]))
            start += math.prod(variable.shape)
        coefficients = pt.concatenate([each.reshape((-1, size)) for each in added])
        for cov, rows, suffix in zip(covs, spec.members, _suffixes(spec), strict=True):
            expected = pt.dot(fit.predictors[rows], coefficients)
            observe_scores(f"scores{suffix}", fit.values[rows], spec.scores.labels, expected, cov)
        factors = spec.predictor.design.factors
        add_marginal_means(spec.marginal_means, factors, added[0].flatten(), within)
    return model


def wishart_draws(
    spec: MultivariateSpec, prior: MultivariatePrior, sigma: Array
) -> dict[str, Array]:
    """Return the free variables behind some draws of Sigma, each of shape (chains, draws, m, m)."""
    factors = np.linalg.cholesky(prior.scales)
    wisharts = factors.mT @ np.linalg.inv(sigma.reshape(*sigma.shape[:2], *factors.shape)) @ factors
    wisharts = (wisharts + wisharts.mT) / 2  # Rounding leaves an inverse not quite symmetric.
    return {f"scaled_precision{x}": wisharts[:, :, k] for k, x in enumerate(_suffixes(spec))}


def _suffixes(spec: MultivariateSpec) -> list[str]:
    """Return the end of the names of each covariance's variables."""
    labels = () if spec.is_pooled else (axis.labels for axis in spec.group_axes)
    return [storable("_".join(["", *cell])) for cell in product(*labels)]
