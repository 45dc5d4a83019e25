"""The quadrature that the test-statistic, Zellner-Siow and intrinsic priors share."""

import math

import numpy as np

from bih_pymc.hypotheses.expressions import Array
from bih_pymc.models.linear.priors.completion import Completion
from bih_pymc.models.linear.priors.shrinkage import ERROR, Shrunken, scale_nodes
from bih_pymc.models.linear.priors.splitting import Subspace
from bih_pymc.probability.estimate import Estimate
from bih_pymc.probability.normal.mixture import NormalMixture


def cauchy_scales(space: Subspace) -> tuple[Array, Array]:
    """Return values of `g ~ InverseGamma(1/2, 1/2)`, which makes a normal Cauchy, with log weights."""
    x = scale_nodes(space.summary.count, space.size)
    return np.exp(x), math.log(x[1] - x[0]) - (x + np.exp(-x) + math.log(2 * math.pi)) / 2


def mixed(space: Subspace, root: Array, g: Array, log_weights: Array) -> Completion:
    """Complete with coefficients `Normal(intercept, sigma2 * g * root @ root.T)`, mixed over g.

    The intercept is flat, and the variance has the density `1 / sigma2`.
    """
    summary, effects = space.summary, space.size - 1
    prior = NormalMixture.normal(np.zeros(len(root)), root)
    if not effects:
        return Completion(prior, prior, Estimate(0.0))
    design, ones = summary.root @ root, summary.root @ space.level
    axes, lengths, _ = np.linalg.svd(design - np.outer(ones, ones @ design), full_matrices=False)
    axes, gains = axes[:, :effects], lengths[:effects] ** 2
    basis, along = summary.inverse_root @ axes, axes.T @ space.target
    posterior = Shrunken(
        basis, space.level, gains, along, space.null, summary.count - 1, g, log_weights
    )
    return Completion(prior, posterior, Estimate(posterior.log_factor) * ERROR)
