"""Small synthetic studies of each family, and their likelihoods as SciPy computes them."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import special, stats

import bih_pymc as bih


def efron(eta, data):
    """Return the log partial likelihood, one time after the other."""
    risks, total = np.exp(eta), 0.0
    for time in data.y[data.died == 1].unique():
        tied = ((data.y == time) & (data.died == 1)).to_numpy()
        total += eta[..., tied].sum(-1)
        for k in range(tied.sum()):
            gone = k / tied.sum() * risks[..., tied].sum(-1)
            total -= np.log(risks[..., (data.y >= time).to_numpy()].sum(-1) - gone)
    return total


def ordered(cdf):
    def log_likelihood(eta, data, gap):
        y, gap = data.y.to_numpy(), gap[..., None]
        high = np.where(y == 2, np.inf, (y - 0.5) * gap)
        low = np.where(y == 0, -np.inf, (y - 1.5) * gap)
        return np.log(
            np.maximum(cdf(high - eta) - cdf(low - eta), cdf(eta - low) - cdf(eta - high))
        ).sum(-1)

    return log_likelihood


def negative_binomial(eta, data, dispersion):
    alpha, mean = dispersion[..., None] ** -2, np.exp(eta) * data.years.to_numpy()
    return stats.nbinom.logpmf(data.y, alpha, alpha / (alpha + mean)).sum(-1)


def zero_inflated(counts):
    def log_likelihood(eta, data, *further):
        *own, share = further
        plain = np.stack([counts(eta, data[k : k + 1], *own) for k in range(len(data))], axis=-1)
        sure = np.where(data.y == 0, np.log(share[..., None]), -np.inf)
        return np.logaddexp(np.log1p(-share[..., None]) + plain, sure).sum(-1)

    return log_likelihood


def poisson(eta, data):
    return stats.poisson.logpmf(data.y, np.exp(eta) * data.years.to_numpy()).sum(-1)


def beta_shapes(eta, precision):
    return special.expit(eta) * precision, special.expit(-eta) * precision


def weibull(eta, data, shape):
    times = stats.weibull_min(shape[..., None], scale=np.exp(eta))
    return np.where(data.died, times.logpdf(data.y), times.logsf(data.y)).sum(-1)


def on_grid(density, low=5e-4, high=30, count=100):
    """Return nodes of a positive parameter, and their weights under its prior."""
    nodes = np.geomspace(low, high, count)
    return [nodes], density(nodes) * nodes * np.log(nodes[1] / nodes[0])


def half_t(scale=1.0, **grid):
    return on_grid(lambda x: 2 * stats.t.pdf(x, 2, scale=scale), **grid)


def shares(count):
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return [(nodes + 1) / 2], weights / 2


def crossed(one, other):
    nodes = [each.ravel() for each in np.meshgrid(*one[0], *other[0], indexing="ij")]
    return nodes, np.outer(one[1], other[1]).ravel()


def spread_of_chances(data):
    share = (data.y.sum() + 0.5) / (data.n.sum() + 1)
    return half_t(np.pi * (share * (1 - share) / 3) ** 0.5, high=100)


@dataclass(frozen=True)
class Kind:
    """A family's arguments, a way to draw outcomes, and its log likelihood."""

    options: dict
    draw: Callable
    log_likelihood: Callable
    further: Callable | None = field(default=None)
    """Gives for some data the nodes of each further parameter, and their weights under the prior."""

    def frame(self, means, size, seed=1):
        """Return groups a, b, ... with some means on the link scale, a covariate and clusters."""
        rng, groups = np.random.default_rng(seed), np.arange(len(means)).repeat(size)
        data = pd.DataFrame(
            {"g": np.array(list("abcdef"))[groups], "x": rng.normal(size=len(groups))}
        )
        data = data.assign(
            n=1 + data.index % 5, years=1 + data.index % 2, died=1 * (data.index % 4 > 0)
        )
        return data.assign(
            site=data.index % 7, y=self.draw(np.array(means, float)[groups], data, rng)
        )

    def anova(self, data, formula="y ~ g", **more):
        return bih.anova(formula, data, **self.options, **more)

    def regression(self, data, formula="y ~ g + x", **more):
        return bih.regression(formula, data, **self.options, **more)


KINDS = {
    "logit": Kind(
        {"family": "bernoulli"},
        lambda eta, data, rng: rng.binomial(1, special.expit(eta)),
        lambda eta, data: stats.logistic.logcdf((2 * data.y.to_numpy() - 1) * eta).sum(-1),
    ),
    "probit": Kind(
        {"family": "bernoulli", "link": "probit"},
        lambda eta, data, rng: rng.binomial(1, special.ndtr(eta)),
        lambda eta, data: stats.norm.logcdf((2 * data.y.to_numpy() - 1) * eta).sum(-1),
    ),
    "binomial": Kind(
        {"family": "binomial", "trials": "n"},
        lambda eta, data, rng: rng.binomial(data.n, special.expit(eta)),
        lambda eta, data: stats.binom.logpmf(data.y, data.n, special.expit(eta)).sum(-1),
    ),
    "poisson": Kind(
        {"family": "poisson", "exposure": "years"},
        lambda eta, data, rng: rng.poisson(np.exp(eta) * data.years),
        poisson,
    ),
    "negative binomial": Kind(
        {"family": "negativebinomial", "exposure": "years"},
        lambda eta, data, rng: rng.poisson(np.exp(eta) * data.years * rng.gamma(4, 0.25, len(eta))),
        negative_binomial,
        lambda data: half_t(),
    ),
    "ordered logit": Kind(
        {"family": "cumulative"},
        lambda eta, data, rng: np.digitize(rng.logistic(eta), [-0.7, 0.7]),
        ordered(special.expit),
        lambda data: on_grid(stats.lognorm(1, scale=2.5 * np.pi / 3**1.5).pdf),
    ),
    "ordered probit": Kind(
        {"family": "cumulative", "link": "probit"},
        lambda eta, data, rng: np.digitize(rng.normal(eta), [-0.5, 0.5]),
        ordered(special.ndtr),
        lambda data: on_grid(stats.lognorm(1, scale=2.5 / 3).pdf),
    ),
    "cox": Kind(
        {"family": "cox", "event": "died"},
        lambda eta, data, rng: np.ceil(8 * rng.exponential(np.exp(-eta))),
        efron,
    ),
    "gamma": Kind(
        {"family": "gamma"},
        lambda eta, data, rng: np.ceil(8 * rng.gamma(2, np.exp(eta) / 2)) / 8,
        lambda eta, data, cv: stats.gamma.logpdf(
            data.y, cv[..., None] ** -2, scale=np.exp(eta) * cv[..., None] ** 2
        ).sum(-1),
        lambda data: on_grid(stats.lognorm(2, scale=0.5).pdf, 0.15, 8),
    ),
    "beta": Kind(
        {"family": "beta"},
        lambda eta, data, rng: (np.floor(20 * rng.beta(*beta_shapes(eta, 5))) + 0.5) / 20,
        lambda eta, data, phi: stats.beta.logpdf(data.y, *beta_shapes(eta, phi[..., None])).sum(-1),
        lambda data: on_grid(stats.lognorm(3, scale=10).pdf, 0.1, 100),
    ),
    "beta-binomial": Kind(
        {"family": "beta_binomial", "trials": "n"},
        lambda eta, data, rng: rng.binomial(data.n, rng.beta(*beta_shapes(eta, 4))),
        lambda eta, data, x: stats.betabinom.logpmf(
            data.y, data.n, *beta_shapes(eta, x[..., None] ** -2)
        ).sum(-1),
        spread_of_chances,
    ),
    "zero-inflated Poisson": Kind(
        {"family": "zero_inflated_poisson", "exposure": "years"},
        lambda eta, data, rng: (
            rng.poisson(3 * np.exp(eta) * data.years) * (rng.random(len(eta)) > 0.3)
        ),
        zero_inflated(poisson),
        lambda data: shares(50),
    ),
    "zero-inflated negative binomial": Kind(
        {"family": "zero_inflated_negativebinomial", "exposure": "years"},
        lambda eta, data, rng: (
            rng.poisson(np.exp(eta) * data.years * rng.gamma(4, 0.75, len(eta)))
            * (rng.random(len(eta)) > 0.3)
        ),
        zero_inflated(negative_binomial),
        lambda data: crossed(half_t(count=40), shares(12)),
    ),
    "weibull": Kind(
        {"family": "weibull", "event": "died"},
        lambda eta, data, rng: np.ceil(4 * np.exp(eta) * rng.weibull(1.5, len(eta))) / 4,
        weibull,
        lambda data: on_grid(stats.lognorm(1.5).pdf, 0.15, 10),
    ),
}
