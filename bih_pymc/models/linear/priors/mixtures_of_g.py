"""The Zellner-Siow, intrinsic and test-statistic priors, which are all mixtures of g-priors.

Each gives the effects a normal prior with the covariance `sigma2 * g * S`, and g a prior of its own.
They differ in the matrix S and in the prior of g, which is held as weights on a grid. See Liang,
Paulo, Molina, Clyde & Berger (2008), Mixtures of g priors for Bayesian variable selection.
"""

import math

import numpy as np

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array
from bih_pymc.models.linear.priors.completion import Completion
from bih_pymc.models.linear.priors.shrinkage import QUADRATURE_ERROR, GPriorPosterior, log_g_grid
from bih_pymc.models.linear.priors.subspace import Subspace
from bih_pymc.priors.linear import Intrinsic, TestStatistic, ZellnerSiow
from bih_pymc.probability.estimate import Estimate
from bih_pymc.probability.independent.orders import as_order
from bih_pymc.probability.normal.mixture import NormalMixture


def zellner_siow(prior: ZellnerSiow, space: Subspace) -> Completion:
    """Let S be `n * inv(X'X)`, and `g ~ InverseGamma(1/2, 1/2)`."""
    return _g_mixture(space, space.basis * space.summary.count**0.5, *_cauchy_scales(space))


def intrinsic(prior: Intrinsic, space: Subspace) -> Completion:
    """Let S be `n / (q + 1) * inv(X'X)` for q free coefficients, and `1 / g ~ Beta(1/2, 1/2)`."""
    x, count = log_g_grid(space.summary.count, space.size), space.summary.count
    log_weights = math.log((x[1] - x[0]) / math.pi) + x / 2 - np.logaddexp(0, x)
    cov_factor = space.basis * (count / (space.size + 1)) ** 0.5
    return _g_mixture(space, cov_factor, 1 + np.exp(x), log_weights)


def cauchy_differences(prior: TestStatistic, space: Subspace) -> Completion:
    """Let the means be exchangeable, so that each difference over the residual SD is Cauchy."""
    hypothesis, cov_factor = space.hypothesis, space.span / 2**0.5
    blocks = space.span.round(9)
    if not np.isin(blocks, (0, 1)).all() or blocks.sum(axis=1).max() > 1:
        # Equalities that do more than merge groups condition the exchangeable prior.
        cov_factor = np.linalg.qr(space.span)[0] / 2**0.5
    if prior.rule == "chain" and hypothesis.has_equality and space.size > 1:
        cov_factor = _chain_factor(space)
    return _g_mixture(space, prior.scale * cov_factor, *_cauchy_scales(space))


def _chain_factor(space: Subspace) -> Array:
    """Return a factor of S under the chain rule, which leaves the tied steps of a chain out."""
    hypothesis, (region, *others) = space.hypothesis, space.hypothesis.regions
    plain = all(row.is_difference for row in (*hypothesis.equalities, *region.linear))
    order = as_order(region.linear) if plain and region.linear and not others else None
    if order is None or len(order.poset.series(order.poset.everything)) != space.size:
        raise ModelError(
            f"The chain rule needs all groups in one chain, unlike {hypothesis.name}. Use rule='merge'."
        )
    blocks = space.span[:, space.span[list(order.poset.labels)].argmax(axis=1)]
    # Two steps are correlated only if a single group stands between them.
    correlations = np.diag(-0.5 * (blocks.sum(axis=0)[1:-1] == 1), 1)
    above = blocks[:, ::-1].cumsum(axis=1)[:, ::-1][:, 1:]
    return np.asarray(
        above @ np.linalg.cholesky(np.eye(space.size - 1) + correlations + correlations.T)
    )


def _cauchy_scales(space: Subspace) -> tuple[Array, Array]:
    """Return values of `g ~ InverseGamma(1/2, 1/2)`, which makes a normal Cauchy, with log weights."""
    x = log_g_grid(space.summary.count, space.size)
    return np.exp(x), math.log(x[1] - x[0]) - (x + np.exp(-x) + math.log(2 * math.pi)) / 2


def _g_mixture(space: Subspace, cov_factor: Array, g: Array, log_weights: Array) -> Completion:
    """Return the completion for a factor of S, and for some values of g with their log weights.

    The intercept is flat, and the variance has the density `1 / sigma2`.
    """
    summary, effects = space.summary, space.size - 1
    prior = NormalMixture.normal(np.zeros(len(cov_factor)), cov_factor)
    if not effects:
        return Completion(prior, prior, Estimate(0.0))
    design, ones = summary.r_factor @ cov_factor, summary.r_factor @ space.intercept
    axes, lengths, _ = np.linalg.svd(design - np.outer(ones, ones @ design), full_matrices=False)
    axes, prior_variances = axes[:, :effects], lengths[:effects] ** 2
    basis, estimates = summary.cov_factor @ axes, axes.T @ space.target
    df = summary.count - 1
    posterior = GPriorPosterior(
        basis, space.intercept, prior_variances, estimates, space.total_squares, df, g, log_weights
    )
    return Completion(prior, posterior, Estimate(posterior.log_factor) * QUADRATURE_ERROR)
