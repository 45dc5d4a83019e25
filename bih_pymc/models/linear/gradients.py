"""The gradient of a linear model's log density, from its sufficient statistics."""

import math
from collections.abc import Callable

import numpy as np

from bih_pymc.hypotheses import Array
from bih_pymc.models.linear.priors.encompassing import LinearPrior
from bih_pymc.models.linear.summary import LinearSummary


def linear_gradient(
    summary: LinearSummary, prior: LinearPrior, names: list[str]
) -> Callable[..., Array] | None:
    """Return the gradient by all coefficients or by the variance, given the others' values."""
    data, inverse = summary.root.T @ summary.root, np.linalg.inv(prior.root)
    prior_precision = np.zeros_like(inverse) if prior.vague else inverse.T @ inverse
    shape = (prior.sigma2_df + summary.count) / 2 + 1
    rate = (prior.sigma2_df * prior.sigma2_scale + summary.residual) / 2

    def by_coefficients(x: Array, log_variance: Array | None = None) -> Array:
        variance = prior.sigma2 or math.exp(log_variance or 0.0)
        return data @ (summary.estimates - x) / variance + prior_precision @ (prior.centre - x)

    def by_variance(x: Array, *coefficients: Array) -> Array:
        miss, variance = np.concatenate(coefficients, axis=None) - summary.estimates, x.item()
        return np.array([((rate + miss @ data @ miss / 2) / variance - shape) / variance])

    if names == [variable.name for variable in summary.coefficients]:
        return by_coefficients
    return by_variance if names == ["sigma2"] else None
