"""Mixtures of g-priors (Liang et al., 2008): the Zellner-Siow, intrinsic and test-statistic priors."""

import math
from collections.abc import Hashable

import numpy as np

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Array, Hypothesis
from bih_pymc.models.linear.priors.completion import Completion
from bih_pymc.models.linear.priors.shrinkage import ERROR, GPriorPosterior, scale_nodes
from bih_pymc.models.linear.priors.splitting import Subspace, splitting
from bih_pymc.priors.linear import Intrinsic, TestStatistic, ZellnerSiow
from bih_pymc.probability.estimate import Estimate
from bih_pymc.probability.independent.orders import as_order
from bih_pymc.probability.normal.mixture import NormalMixture


def zellner_siow(prior: ZellnerSiow, space: Subspace) -> Completion:
    """Mix g-priors over an inverse gamma."""
    return _mixed(space, space.basis * space.summary.count**0.5, *_cauchy_scales(space))


def intrinsic(prior: Intrinsic, space: Subspace) -> Completion:
    """Mix g-priors over `1 / g ~ Beta(1/2, 1/2)`."""
    x, count = scale_nodes(space.summary.count, space.size), space.summary.count
    log_weights = math.log((x[1] - x[0]) / math.pi) + x / 2 - np.logaddexp(0, x)
    root = space.basis * (count / (space.size + 1)) ** 0.5
    return _mixed(space, root, 1 + np.exp(x), log_weights)


def cauchy_differences(prior: TestStatistic, space: Subspace) -> Completion:
    """Mix exchangeable normal effects over an inverse gamma."""
    hypothesis, root = space.hypothesis, space.span / 2**0.5
    blocks = space.span.round(9)
    if not np.isin(blocks, (0, 1)).all() or blocks.sum(axis=1).max() > 1:
        # Equalities that do more than merge groups condition the exchangeable prior.
        root = np.linalg.qr(space.span)[0] / 2**0.5
    if prior.rule == "chain" and hypothesis.has_equality and space.size > 1:
        root = _steps(space)
    return _mixed(space, prior.scale * root, *_cauchy_scales(space))


def equalities_and_order(hypothesis: Hypothesis) -> Hashable:
    """Return what the test-statistic prior's completion depends on: under the chain rule, the order too."""
    return hypothesis.equalities, hypothesis.regions if hypothesis.has_equality else ()


TEST_STATISTIC_RULE = splitting(cauchy_differences, equalities_and_order)


def _steps(space: Subspace) -> Array:
    """Return the root that the untied steps of a chain give the means."""
    hypothesis, (region, *others) = space.hypothesis, space.hypothesis.regions
    plain = all(row.is_difference for row in (*hypothesis.equalities, *region.linear))
    order = as_order(region.linear) if plain and region.linear and not others else None
    if order is None or len(order.poset.series(order.poset.everything)) != space.size:
        raise ModelError(
            f"The chain rule needs all groups in one chain, unlike {hypothesis.name}. Use rule='merge'."
        )
    blocks = space.span[:, space.span[list(order.poset.labels)].argmax(axis=1)]
    # Two steps are correlated only if a single group stands between them.
    beside = np.diag(-0.5 * (blocks.sum(axis=0)[1:-1] == 1), 1)
    above = blocks[:, ::-1].cumsum(axis=1)[:, ::-1][:, 1:]
    return np.asarray(above @ np.linalg.cholesky(np.eye(space.size - 1) + beside + beside.T))


def _cauchy_scales(space: Subspace) -> tuple[Array, Array]:
    """Return values of `g ~ InverseGamma(1/2, 1/2)`, which makes a normal Cauchy, with log weights."""
    x = scale_nodes(space.summary.count, space.size)
    return np.exp(x), math.log(x[1] - x[0]) - (x + np.exp(-x) + math.log(2 * math.pi)) / 2


def _mixed(space: Subspace, root: Array, g: Array, log_weights: Array) -> Completion:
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
    df = summary.count - 1
    posterior = GPriorPosterior(basis, space.level, gains, along, space.null, df, g, log_weights)
    return Completion(prior, posterior, Estimate(posterior.log_factor) * ERROR)
