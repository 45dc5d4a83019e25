"""Synthetic hand-written models whose posteriors are hard, and whose Bayes factors are known."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm
from scipy import stats
from scipy.special import expit, logsumexp

from calibration.integrals import Scalar, panels

type Rng = np.random.Generator


@dataclass(frozen=True)
class Problem:
    """A model, a hypothesis, and its log Bayes factor against Hu (`u`) or its complement (`c`)."""

    model: pm.Model
    text: str
    log_factor: float
    against: str = "u"


def _far(model: pm.Model, name: str, scalar: Scalar, rng: Rng) -> Problem:
    """Ask for an equality or a tail, 1 to 10 posterior SDs from the mean."""
    side = rng.choice([-1, 1])
    value = round(scalar.at(side * rng.uniform(1, 10)), 4)
    relation = rng.choice(["=", ">" if side > 0 else "<"])
    return Problem(model, f"{name} {relation} {value}", scalar.log_factor(relation, value))


def _location(name: str, nu: float, rng: Rng) -> Scalar:
    """Add a mean to the model in context, seen once through normal or Student t noise."""
    y, scale = rng.normal(), rng.uniform(0.1, 0.6)
    mean = pm.Normal(name, 0, 10)
    if math.isinf(nu):
        pm.Normal(f"y_{name}", mean, scale, observed=y)
    else:
        pm.StudentT(f"y_{name}", nu=nu, mu=mean, sigma=scale, observed=y)
    return Scalar(stats.norm(0, 10), stats.t(nu, y, scale).logpdf, y, scale)


def heavy_tail(rng: Rng) -> Problem:
    """Student t noise with 2 to 8 degrees of freedom."""
    with pm.Model() as model:
        scalar = _location("a", rng.uniform(2, 8), rng)
    return _far(model, "a", scalar, rng)


def union(rng: Rng) -> Problem:
    """A light tail that is near or a heavy one that is far, as an `or` or as a complement."""
    with pm.Model() as model:
        scalars = _location("a", np.inf, rng), _location("b", rng.uniform(4, 10), rng)
    ends = [
        round(scalar.at(z), 4)
        for scalar, z in zip(scalars, rng.uniform([4, 8], [9, 25]), strict=True)
    ]
    pairs = list(zip(scalars, ends, strict=True))
    fit, complexity = (
        a + b - a * b
        for a, b in (
            [math.exp(scalar.log_fit(low=end)) for scalar, end in pairs],
            [scalar.prior.sf(end) for scalar, end in pairs],
        )
    )
    if rng.random() < 0.5:
        return Problem(model, "a > {} or b > {}".format(*ends), math.log(fit / complexity))
    odds = (1 - fit) / fit * complexity / (1 - complexity)
    return Problem(model, "a < {} & b < {}".format(*ends), math.log(odds), "c")


def normal_effects(mu: object, tau: object, count: int, rng: Rng) -> object:
    """Add normal effects to the model in context, centred or not."""
    if rng.random() < 0.5:
        return pm.Normal("theta", mu, tau, shape=count)
    return pm.Deterministic("theta", mu + tau * pm.Normal("z", shape=count))


def funnel(rng: Rng) -> Problem:
    """A meta-analysis of studies that differ, and the claim that they hardly do."""
    count, error = int(rng.integers(6, 15)), 0.5
    y = rng.normal(size=count)
    y = 0.5 + (y - y.mean()) / y.std() * rng.uniform(1.1, 1.5)
    with pm.Model() as model:
        theta = normal_effects(pm.Normal("mu", 0, 2), pm.HalfNormal("tau", 1), count, rng)
        pm.Normal("y", theta, error, observed=y)

    def log_likelihood(tau: np.ndarray) -> np.ndarray:
        variance = tau**2 + error**2
        within = (count - 1) * np.log(variance) + count * y.var() / variance
        return stats.norm.logpdf(y.mean(), 0, np.sqrt(4 + variance / count)) - within / 2

    scalar = Scalar(stats.halfnorm(), log_likelihood, 1.0, 0.3)
    relation, value = ("=", 0) if rng.random() < 0.3 else ("<", round(rng.uniform(0.05, 0.4), 3))
    return Problem(model, f"tau {relation} {value}", scalar.log_factor(relation, value))


def mixture(rng: Rng) -> Problem:
    """A prior of a spike and a slab, with data far from the spike."""
    sds, error = np.array([10 ** rng.uniform(-3, -1.5), 1]), 0.2
    y = error * rng.uniform(3, 6)
    with pm.Model() as model:
        b = pm.NormalMixture("b", w=[0.5, 0.5], mu=[0, 0], sigma=sds)
        pm.Normal("y", b, error, observed=y)
    evidence = stats.norm.pdf(y, 0, np.hypot(sds, error))
    if rng.random() < 0.5:
        return Problem(model, "b = 0", math.log(stats.norm.pdf(y, 0, error) / evidence.mean()))
    kept, ends = sds**2 / (sds**2 + error**2), np.array([[-0.05], [0.05]])
    fit = np.diff(stats.norm.cdf(ends, kept * y, error * kept**0.5), axis=0)[0] @ evidence
    complexity = np.diff(stats.norm.cdf(ends, 0, sds), axis=0).mean()
    return Problem(model, "abs(b) < 0.05", math.log(fit / evidence.sum() / complexity))


def bounded(rng: Rng) -> Problem:
    """A positive mean or a proportion, at its bound or near it."""
    y, error = rng.uniform(0.1, 0.9), rng.uniform(0.08, 0.25)
    with pm.Model() as model:
        is_share = rng.random() < 0.5
        b = pm.Beta("b", 1, 2) if is_share else pm.HalfNormal("b", 1)
        pm.Normal("y", b, error, observed=y)
    prior = stats.beta(1, 2) if is_share else stats.halfnorm()
    scalar = Scalar(prior, stats.norm(y, error).logpdf, y, error)
    relation, value = ("=", 0) if rng.random() < 0.4 else ("<", round(rng.uniform(0.005, 0.05), 3))
    return Problem(model, f"b {relation} {value}", scalar.log_factor(relation, value))


def ties(rng: Rng) -> Problem:
    """Effects that add up to zero are all equal, with or without the `= 0` that follows."""
    count, error = int(rng.integers(3, 13)), 0.5
    y = rng.normal(0, error * rng.uniform(1, 2), count)
    with pm.Model() as model:
        if rng.random() < 0.5:
            effect = pm.ZeroSumNormal("effect", shape=count)
        else:
            raw = pm.Normal("raw", shape=count)
            effect = pm.Deterministic("effect", raw - raw.mean())
        pm.Normal("y", effect, error, observed=y)
    text = " = ".join(f"effect[{k}]" for k in range(count)) + " = 0" * int(rng.integers(2))
    spread = error**2 * np.eye(count) + np.eye(count) - 1 / count
    whole = stats.multivariate_normal(cov=spread).logpdf(y)
    return Problem(model, text, stats.norm.logpdf(y, 0, error).sum() - whole)


def glm(rng: Rng) -> Problem:
    """The slope of a logistic or a Poisson regression on 30 to 150 rows."""
    x, is_binary = rng.normal(size=rng.integers(30, 151)), rng.random() < 0.5
    eta = rng.normal(0, 0.5) + rng.normal(0, 0.5) * x
    y = rng.binomial(1, expit(eta)) if is_binary else rng.poisson(np.exp(eta))
    with pm.Model() as model:
        line = pm.Normal("a", 0, 1.5) + pm.Normal("b", 0, 1.5) * x
        if is_binary:
            pm.Bernoulli("y", logit_p=line, observed=y)
        else:
            pm.Poisson("y", pm.math.exp(line), observed=y)
    a, log_weights = panels(np.linspace(-9, 9, 121))
    log_weights += stats.norm.logpdf(a, 0, 1.5)

    def given(slope: float) -> float:
        eta = a[:, None] + slope * x
        cumulant = np.logaddexp(0, eta) if is_binary else np.exp(eta)
        return logsumexp(log_weights + eta @ y - cumulant.sum(axis=1))

    slopes = np.linspace(-3, 3, 61)
    likelihood = np.vectorize(given)
    scalar = Scalar(stats.norm(0, 1.5), likelihood, slopes[likelihood(slopes).argmax()], 0.2)
    return _far(model, "b", scalar, rng)


def mixed_model(rng: Rng) -> Problem:
    """The mean of 10 to 60 clusters' Poisson rates. Its far tail is reached through a larger SD."""
    count = int(rng.integers(10, 61))
    y = rng.poisson(np.exp(rng.normal(1, 0.7, count)))
    with pm.Model() as model:
        theta = normal_effects(pm.Normal("mu", 0, 1.5), pm.HalfNormal("tau", 1), count, rng)
        pm.Poisson("y", pm.math.exp(theta), observed=y)
    tau, log_weights = panels(np.linspace(0, 6, 21))
    log_weights += stats.halfnorm.logpdf(tau)
    z, (values, times) = np.linspace(-9, 9, 301), np.unique(y, return_counts=True)

    def given(mu: float) -> float:
        eta = mu + tau[:, None] * z
        chances = np.exp(values[:, None, None] * eta - (np.exp(eta) + z**2 / 2)).sum(axis=2)
        return logsumexp(log_weights + times @ np.log(chances + 1e-300))

    scalar = Scalar(stats.norm(0, 1.5), np.vectorize(given), math.log(y.mean()), count**-0.5)
    return _far(model, "mu", scalar, rng)


KINDS: list[Callable[[Rng], Problem]] = [
    heavy_tail,
    union,
    funnel,
    mixture,
    bounded,
    ties,
    glm,
    mixed_model,
]
