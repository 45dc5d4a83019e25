"""A reported error is a promise: the truth lies within two of them about 95 times in 100."""

import math
from collections.abc import Callable
from functools import cache, partial
from itertools import product
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from scipy import integrate, signal, special, stats

import bih_pymc as bih
from bih_pymc.probability.density import UnsuitedError
from bih_pymc.probability.sampling.integrator import Integrator
from calibration.check import Check, Verdict
from calibration.worlds import Rng
from tests import examples
from tests.user_models import gamma_poisson, normal_means, tree

type Case = tuple[Any, str, float, dict[str, Any]]
"""A model, a hypothesis, its true Bayes factor against Hu, and options for `evaluate`."""

COVERED = 0.95


@cache
def correlated_order() -> Case:
    """With a common loading on a shared factor, the order's mass is a one-dimensional integral."""
    mean, loading = np.array([0.6, 0.1, 0.3, -0.4, 0.0]), np.array([1.0, -0.5, 0.3, 0.8, -1.0])
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    x = np.linspace(-20, 20, 40_001)

    def mass(centre: np.ndarray) -> float:
        below = np.ones((len(nodes), len(x)))
        for m, slope in zip(centre[::-1], loading[::-1], strict=True):
            density = stats.norm.pdf(x - m - slope * nodes[:, None])
            below = integrate.cumulative_simpson(density * below, x=x, initial=0)
        return weights @ below[:, -1]

    cov = np.eye(5) + np.outer(loading, loading)
    model = bih.from_estimates(dict(zip("abcde", mean, strict=True)), cov, 50)
    return model, "a > b > c > d > e", mass(mean) / mass(0 * mean), {}


def counted_order() -> Case:
    """Count independent draws."""
    options = {"method": "count", "precision": 0.03}
    return examples.standard(a=1.0, b=0.0), "a > b", 2 * special.ndtr(0.5**0.5), options


def product_of_signs() -> Case:
    """Count draws for a nonlinear hypothesis. The second centres the prior on zero."""
    fit = special.ndtr(1) * special.ndtr(0.5) + special.ndtr(-1) * special.ndtr(-0.5)
    return examples.standard(a=1.0, b=0.5), "a*b > 0; a = b = 0", 2 * fit, {"precision": 0.03}


@cache
def paired() -> Case:
    """Under a flat prior, the difference of two repeated measures is Student t.

    It takes two groups, since with one the covariance is integrated out and nothing is simulated.
    """
    data = pd.DataFrame(np.random.default_rng(0).normal([0, 1.5], size=(8, 2)), columns=["a", "b"])
    data["g"], prior = list("xxxxyyyy"), bih.priors.Encompassing(sd=np.inf, sigma2_scale=1)
    model = bih.repeated_measures(data, ["a", "b"], between="g", equal_var=True, prior=prior)
    gaps = (data.a - data.b).groupby(data.g)
    t = gaps.mean()["x"] / np.sqrt((3 * gaps.var().sum() + 2) / 4 / 8)
    return model, "mu[x, a] > mu[x, b]", 2 * stats.t.cdf(t, 8), {}


@cache
def far_range() -> Case:
    """A narrow range has the Bayes factor of its equality. Either group's variance can give way."""
    table = pd.DataFrame({"mean": [9, 0], "sd": [1, 1.2], "n": [6, 5]}, ["a", "b"])
    model = bih.anova_from_stats(table, equal_var=False)
    return model, "a ~ b", bih.evaluate(model, "a = b").bayes_factor("H1", "Hu"), {"delta": 1e-4}


@cache
def few_answers() -> Case:
    """Add up all ways to put a dozen people in two classes, given which all is beta."""
    data = examples.answers([[0.2, 0.3, 0.2], [0.8, 0.6, 0.9]], [1, 1], 12)
    members = np.array(
        [(pattern, np.subtract(1, pattern)) for pattern in product((0, 1), repeat=12)]
    )
    a, b = 1 + members @ data.to_numpy(), 1 + members @ (1 - data).to_numpy()
    sizes = 1 + members.sum(axis=2)
    weights = special.softmax(special.betaln(a, b).sum(axis=(1, 2)) + special.betaln(*sizes.T))
    nodes, spans = np.polynomial.legendre.leggauss(16)
    x = (nodes[:, None, None] + 1) / 2
    below = stats.beta.cdf(x, a[:, 0], b[:, 0]) * stats.beta.pdf(x, a[:, 1], b[:, 1])
    fit = 2 * weights @ np.tensordot(spans / 2, below, 1).prod(axis=1)
    return bih.latent_class(data, 2), "p[1, :] < p[2, :]", 4 * fit, {}


def missed(case: Callable[[], Case], rng: Rng) -> np.ndarray:
    """Return by how many of its errors a Bayes factor misses the truth."""
    return _missed(*case(), rng)


def _missed(model: Any, text: str, truth: float, options: dict[str, Any], rng: Rng) -> np.ndarray:
    row = bih.evaluate(model, text, random_seed=rng, **options).table.iloc[0]
    return np.array((row.log_bf_u - math.log(truth)) / row.mcse_u)


def staged(mean: float, text: str, rng: Rng) -> np.ndarray:
    """Do as `with_chains` does, where importance sampling has given up."""
    with mock.patch.object(Integrator, "evidence", side_effect=UnsuitedError("Ruled out.")):
        return with_chains(mean, text, rng)


def with_chains(mean: float, text: str, rng: Rng, **options: float) -> np.ndarray:
    """Do the same for a user's normal mean, with chains whose autocorrelation is 0.7."""
    model, posterior = normal_means(mean)[0], stats.norm(mean * 100 / 101, 101**-0.5)
    noise = signal.lfilter([0.51**0.5], [1, -0.7], rng.normal(size=(4, 1050)))[:, 50:]
    draws = posterior.mean() + posterior.std() * noise.reshape(-1, 1)
    truth = posterior.pdf(0) / stats.norm.pdf(0) if "=" in text else 2 * posterior.sf(0)
    return _missed(
        model, text, truth, {"idata": tree(model, posterior={"mu": draws}), **options}, rng
    )


def tempered(rng: Rng) -> np.ndarray:
    """Do the same for the marginal likelihood of two normal means."""
    with mock.patch.object(Integrator, "evidence", side_effect=UnsuitedError("Ruled out.")):
        found = bih.marginal_likelihood(normal_means([1.0, -2.0])[0], random_seed=rng)
    return np.array((found.log_value - stats.norm.logpdf([1, -2], 0, 1.01**0.5).sum()) / found.mcse)


def skewed_effects(rng: Rng) -> np.ndarray:
    """Do the same for the rate of a hundred gamma effects, which are integrated out."""
    model, idata, rate = gamma_poisson(100)
    return _missed(model, "rate = 1.8", math.exp(rate.log_factor("=", 1.8)), {"idata": idata}, rng)


def judge_bound(misses: np.ndarray) -> Verdict:
    """Judge errors that may be too large, also with the results moved by two of them."""
    shares = [np.mean(np.abs(misses + shift) < 2) for shift in (0, 2)]
    error = math.sqrt(COVERED * (1 - COVERED) / len(misses))
    worst, planted = (float(max(COVERED - share, 0) / error) for share in shares)
    return Verdict(worst, planted, (f"{shares[0]:.1%}", f"{misses.mean():.2f}"))


def judge(misses: np.ndarray) -> Verdict:
    """Judge the share within two errors, also with the errors halved."""
    shares = [np.mean(np.abs(misses) * factor < 2) for factor in (1, 2)]
    error = math.sqrt(COVERED * (1 - COVERED) / len(misses))
    worst, planted = (float(abs(share - COVERED) / error) for share in shares)
    return Verdict(worst, planted, (f"{shares[0]:.1%}", f"{misses.mean():.2f}"))


QUICK = [
    Check("importance sampling", partial(missed, correlated_order), judge, 1000, 200),
    Check("counted draws", partial(missed, counted_order), judge, 1000, 200),
    Check("counted draws, nonlinear", partial(missed, product_of_signs), judge, 1000, 200),
]
CHECKS = [
    *QUICK,
    Check("counted chains", partial(with_chains, -0.1, "a > 0", precision=1), judge, 1000, 100),
    Check("counted chains, latent classes", partial(missed, few_answers), judge, 300, 20),
    Check("averaged over variances", partial(missed, paired), judge, 1000, 100),
    Check("averaged over unequal variances", partial(missed, far_range), judge, 1000, 100),
    Check("staged sampling, a tail", partial(staged, -0.6, "a > 0"), judge, 300, 20),
    Check("staged sampling, an equality", partial(staged, 0.3, "a = 0"), judge, 300, 20),
    Check("marginal likelihood, staged", tempered, judge, 300, 20),
    Check("around modes, a tail", partial(with_chains, -0.6, "a > 0"), judge_bound, 300, 20),
    Check("around modes, with effects", skewed_effects, judge_bound, 100, 10),
]
