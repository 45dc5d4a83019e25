"""The conjugate prior: coefficients that are normal given the variance, which is inverse gamma.

The prior is worth `a0` times the data, so the posterior shrinks least squares by `1 / (1 + a0)`, and
the marginal likelihood has a closed form. See Hoijtink, Klugkist & Boelen (2008), chapter 8.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import scipy

from bih_pymc.errors import ModelError
from bih_pymc.hypotheses import Hypothesis, unconstrained
from bih_pymc.models.linear.priors.completion import Completion, completion_update
from bih_pymc.models.linear.priors.subspace import Subspace, require_contrasts
from bih_pymc.models.linear.summary import LinearSummary
from bih_pymc.models.regression.graph import ModelVariables
from bih_pymc.models.regression.parameter_priors import Dims
from bih_pymc.priors.linear import Conjugate, InverseGamma
from bih_pymc.priors.prior import PriorRule, Resolution, Update
from bih_pymc.probability.estimate import Effort, Estimate
from bih_pymc.probability.normal.mixture import NormalMixture
from bih_pymc.probability.normal.unions import union_inside

_LARGEST_A0 = 100.0
"""The end of the search. The data then have under 1% of the weight, so a maximum here counts as none."""


def with_defaults(
    prior: Conjugate, summary: LinearSummary, hypotheses: Sequence[Hypothesis]
) -> Conjugate:
    """Check the hypotheses, and fill in all of the prior but `a0`."""
    require_contrasts(prior, summary, hypotheses, level=prior.mean == 0)
    mean = summary.grand_mean if prior.mean is None else prior.mean
    return replace(prior, mean=mean, beta0=prior.beta0 or prior.alpha0 * summary.mean_square())


def _resolved(
    prior: Conjugate, summary: LinearSummary, hypotheses: Sequence[Hypothesis]
) -> Resolution:
    prior = with_defaults(prior, summary, hypotheses)
    if prior.a0 == 0:
        raise ModelError("a0=0 is improper, so it serves predictive_criteria only.")
    if prior.a0 is not None:
        return Resolution(prior)
    spaces = (Subspace(summary, each, prior.mean) for each in (*hypotheses, unconstrained()))
    if (best := min(_best_a0(prior, space) for space in spaces)) < math.inf:
        return Resolution(replace(prior, a0=best))
    note = "No marginal likelihood has a maximum over a0, so a0 is 1."
    return Resolution(replace(prior, a0=1.0), (note,))


def _conditioned(prior: Conjugate, summary: LinearSummary) -> Update:
    def complete(hypothesis: Hypothesis) -> Completion:
        return _completion(prior, Subspace(summary, hypothesis, prior.mean))

    evidence = complete(unconstrained()).evidence
    return replace(completion_update(complete), evidence=lambda _: evidence)


def variance_posterior(prior: Conjugate, space: Subspace) -> InverseGamma:
    """Return the shape and the rate of the variance's posterior."""
    a0 = prior.a0 or 0.0
    squares = space.residual + space.estimates @ space.estimates * a0 / (1 + a0)
    return prior.alpha0 + space.summary.count / 2, (prior.beta0 or 0.0) + float(squares) / 2


def conjugate_posterior(prior: Conjugate, space: Subspace) -> NormalMixture:
    """Return the posterior under the equalities."""
    (shape, rate), shrink = variance_posterior(prior, space), 1 / (1 + (prior.a0 or 0.0))
    mean = space.centre + space.basis @ space.estimates * shrink
    return NormalMixture.scaled(mean, space.basis * shrink**0.5, shape, rate)


def _completion(prior: Conjugate, space: Subspace) -> Completion:
    (shape, rate), a0 = variance_posterior(prior, space), prior.a0 or 0.0
    log_value = prior.alpha0 * math.log(prior.beta0 or 0.0) - math.lgamma(prior.alpha0)
    log_value += math.lgamma(shape)
    logs = space.size * math.log(a0 / (1 + a0)) - space.summary.count * math.log(2 * math.pi)
    log_value += logs / 2 - shape * math.log(rate)
    return Completion(space.centred(), conjugate_posterior(prior, space), Estimate(log_value))


def _best_a0(prior: Conjugate, space: Subspace) -> float:
    """Return the `a0` that maximises a hypothesis's marginal likelihood, or infinity."""
    explained = float(space.estimates @ space.estimates)
    shape = prior.alpha0 + space.summary.count / 2
    squares, regions = space.residual + 2 * (prior.beta0 or 0.0), space.hypothesis.regions
    # Without inequalities, the best `a0 / (1 + a0)` has this closed form.
    share = space.size * squares / (2 * shape - space.size) / max(explained, 1e-300)
    if share >= 1 or not regions[0].parameters:
        return share / (1 - share) if share < 1 else math.inf

    def loss(log_a0: float) -> float:
        completion = _completion(replace(prior, a0=math.exp(log_a0)), space)
        # A rough mass serves, since fixed random points make it smooth in a0.
        fit = union_inside(completion.posterior, regions, Effort(0.05, np.random.default_rng(0)))
        return -(completion.evidence * fit).log_value

    bounds = math.log(share) - 1, math.log(_LARGEST_A0)
    best = scipy.optimize.minimize_scalar(loss, bounds=bounds, options={"xatol": 0.01}).x
    return math.exp(best) if best < bounds[1] - 0.1 else math.inf


def add_means(prior: Conjugate, summary: LinearSummary, dims: Dims) -> ModelVariables:
    """Add the group means and the variance to the open PyMC model."""
    sigma2 = pm.InverseGamma("sigma2", prior.alpha0, prior.beta0, initval=summary.mean_square())
    sizes = np.maximum(np.diagonal(summary.r_factor) ** 2, 1).reshape(summary.coefficients[0].shape)
    mu = pm.Normal("mu", prior.mean, pt.sqrt(sigma2 / (prior.a0 * sizes)), dims=dims)
    return ModelVariables([mu], [sigma2])


CONJUGATE_RULE = PriorRule(_resolved, _conditioned)
