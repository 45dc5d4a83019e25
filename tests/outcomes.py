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


@dataclass(frozen=True)
class Kind:
    """A family's arguments, a way to draw outcomes, and its log likelihood."""

    options: dict
    draw: Callable
    log_likelihood: Callable
    further: Callable | None = field(default=None)
    """The prior of its one further parameter."""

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
        lambda eta, data: stats.poisson.logpmf(data.y, np.exp(eta) * data.years.to_numpy()).sum(-1),
    ),
    "negative binomial": Kind(
        {"family": "negativebinomial", "exposure": "years"},
        lambda eta, data, rng: rng.poisson(np.exp(eta) * data.years * rng.gamma(4, 0.25, len(eta))),
        negative_binomial,
        lambda x: 2 * stats.t.pdf(x, 2),
    ),
    "ordered logit": Kind(
        {"family": "cumulative"},
        lambda eta, data, rng: np.digitize(rng.logistic(eta), [-0.7, 0.7]),
        ordered(special.expit),
        stats.lognorm(1, scale=2.5 * np.pi / 3**1.5).pdf,
    ),
    "ordered probit": Kind(
        {"family": "cumulative", "link": "probit"},
        lambda eta, data, rng: np.digitize(rng.normal(eta), [-0.5, 0.5]),
        ordered(special.ndtr),
        stats.lognorm(1, scale=2.5 / 3).pdf,
    ),
    "cox": Kind(
        {"family": "cox", "event": "died"},
        lambda eta, data, rng: np.ceil(8 * rng.exponential(np.exp(-eta))),
        efron,
    ),
}
