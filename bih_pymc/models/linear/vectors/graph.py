"""The PyMC model of a regression of several scores."""

import math

import pymc as pm
import pytensor.tensor as pt

from bih_pymc.models.linear.vectors.observed import observe_scores
from bih_pymc.models.linear.vectors.prior import covariance_prior
from bih_pymc.models.linear.vectors.spec import MultivariateSpec
from bih_pymc.models.naming import add_axes
from bih_pymc.models.regression.graph import (
    add_coefficients,
    add_marginal_means,
    add_predictor_dims,
)
from bih_pymc.models.regression.prior import JointPrior


def multivariate_model(spec: MultivariateSpec, prior: JointPrior) -> pm.Model:
    """Return the model, with an observed variable for each covariance and pattern of missing scores."""
    fit, size, wishart = spec.fit, len(spec.scores.labels), covariance_prior(prior)
    with pm.Model(model=None) as model:
        dims = add_predictor_dims(spec.predictor)
        within = add_axes(model, list(spec.within), list(spec.within.values()))
        joined = within if len(within) == 1 else add_axes(model, [spec.score], [spec.scores])
        pair = *joined, *add_axes(model, [f"other_{spec.score}"], [spec.scores])
        sigma = wishart.add(pair if spec.is_pooled else (*dims[0], *pair))
        covs = [sigma] if spec.is_pooled else sigma.reshape(fit.covs.shape)
        added, start = [], 0
        for variable, axes in zip(spec.coefficients, dims, strict=True):
            added.append(add_coefficients(variable, prior, (*axes, *within), start, [sigma]))
            start += math.prod(variable.shape)
        coefficients = pt.concatenate([each.reshape((-1, size)) for each in added])
        adjustment, discounts = spec.under(prior.tails)
        if adjustment:
            coefficients = adjustment.stated(coefficients.flatten(), pt).reshape((-1, size))
        for k, (rows, suffix) in enumerate(zip(spec.members, wishart.suffixes, strict=True)):
            expected = pt.dot(fit.predictors[rows], coefficients)
            observe_scores(
                f"scores{suffix}",
                fit.values[rows],
                spec.scores.labels,
                expected,
                covs[k],
                discounts[k],
            )
        factors = spec.predictor.design.factors
        add_marginal_means(spec.marginal_means, factors, added[0].flatten(), within)
    return model
