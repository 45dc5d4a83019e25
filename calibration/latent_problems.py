"""Synthetic models with many latent or discrete parameters, whose Bayes factors follow by quadrature."""

import math

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats
from scipy.special import expit, gammaln, log_ndtr, logsumexp

from calibration.integrals import Scalar, panels
from calibration.problems import Problem, Rng, normal_effects

_SCALES = panels(np.append(0, np.geomspace(1e-4, 8, 48)))
"""Nodes for an SD, which are dense near zero, where a contradicted hypothesis may have its mass."""
_UNIT_PRIORS = stats.norm.logpdf, stats.halfnorm.logpdf


def vanishing_scale(rng: Rng) -> Problem:
    """A correlation far from its estimate, which the data allow if one of its two SDs vanishes."""
    count, error, r = int(rng.integers(12, 31)), rng.uniform(0.3, 0.5), rng.uniform(0.4, 0.8)
    truth = np.array([[1, 0.7 * r], [0.7 * r, 0.49]]) + error**2 * np.eye(2)
    y = rng.multivariate_normal([0, 0], truth, count)
    with pm.Model() as model:
        sd, rho = pm.Exponential("sd", 1), pm.Uniform("r", -1, 1)
        z = pm.Normal("z", shape=(2, count))
        slopes = sd * (rho * z[0] + pt.sqrt(1 - rho**2) * z[1])
        pm.Normal("y", pt.stack([z[0], slopes], axis=1), error, observed=y)
    (sds, log_weights), ((xx, xy), (_, yy)) = _SCALES, y.T @ y

    def given(rho: float) -> float:
        a, b, c = 1 + error**2, rho * sds, sds**2 + error**2
        determinant = a * c - b**2
        squares = (c * xx - 2 * b * xy + a * yy) / determinant
        return logsumexp(log_weights - sds - (count * np.log(determinant) + squares) / 2)

    scalar = Scalar(stats.uniform(-1, 2), np.vectorize(given), r, 0.2)
    value, relation = round(rng.uniform(-0.85, -0.3), 3), rng.choice(["<", "<", "="])
    return Problem(model, f"r {relation} {value}", scalar.log_factor(relation, value))


def log_everyone(
    log_likelihood, means: np.ndarray, count: int, priors=_UNIT_PRIORS
) -> tuple[float, float]:
    """Return the log fit and the log complexity of `theta > 0`, by quadrature on `mu` and `tau`.

    `priors` are their log densities. `log_likelihood(mu, tau)` gives, for an array of
    `mu`, the log likelihood without the constraint and with it. `means` are the edges of panels for `mu`.
    """
    totals = []
    for tau, log_weight in zip(*_SCALES, strict=True):
        # The product over the clusters rises from 0 to 1 within a few `tau` of zero.
        mu, logs = panels(np.unique(np.append(means, tau * np.linspace(-2, 6, 17))))
        logs += log_weight + priors[0](mu) + priors[1](tau)
        terms = (*log_likelihood(mu, tau), count * log_ndtr(mu / tau))
        totals.append([logsumexp(logs + each) for each in terms])
    whole, within, complexity = logsumexp(totals, axis=0)
    return within - whole, complexity


def normal_clusters(y: np.ndarray, error: float | np.ndarray):
    """Return the `log_likelihood` of `log_everyone` for one normal estimate of each effect."""

    def log_likelihood(mu: np.ndarray, tau: float) -> tuple[np.ndarray, np.ndarray]:
        kept = tau**2 / (tau**2 + error**2)
        whole = stats.norm.logpdf(y, mu[:, None], np.hypot(tau, error)).sum(axis=1)
        z = (kept * y + (1 - kept) * mu[:, None]) / (error * kept**0.5)
        return whole, whole + log_ndtr(z).sum(axis=1)

    return log_likelihood


def binomial_clusters(y: np.ndarray, trials: int):
    """Return the `log_likelihood` of `log_everyone` for counts of successes, whose logits are the effects."""
    (values, times), (unit, log_unit) = (
        np.unique(y, return_counts=True),
        panels(np.linspace(0, 1, 13)),
    )

    def log_likelihood(mu: np.ndarray, tau: float) -> list[np.ndarray]:
        sides = []
        for low in (np.full(len(mu), -8.0), np.maximum(-mu / tau, -8)):
            width = (np.maximum(low, 0) + 8 / np.maximum(low, 1) - low)[:, None]
            z = low[:, None] + width * unit
            eta = mu[:, None] + tau * z
            logs = log_unit + np.log(width) - z**2 / 2 - trials * np.logaddexp(0, eta)
            sides.append(times @ logsumexp(logs + values[:, None, None] * eta, axis=2))
        return sides

    return log_likelihood


def everyone(rng: Rng) -> Problem:
    """The effects of 10 to 150 clusters are all positive, on normal scores or on counts of successes."""
    count, error, trials = int(rng.integers(10, 151)), 0.3, 30
    effects = rng.normal(rng.uniform(0.2, 0.9), rng.uniform(0.1, 0.6), count)
    with pm.Model() as model:
        theta = normal_effects(pm.Normal("mu", 0, 1), pm.HalfNormal("tau", 1), count, rng)
        if rng.random() < 0.5:
            y = rng.normal(effects, error)
            pm.Normal("y", theta, error, observed=y)
            clusters, text = normal_clusters(y, error), "theta > 0"
        else:
            y = rng.binomial(trials, expit(effects))
            pm.Binomial("y", trials, pm.Deterministic("p", pm.math.invlogit(theta)), observed=y)
            clusters, text = binomial_clusters(y, trials), "p > 0.5"
    means = np.concatenate([np.arange(-5, 6), np.linspace(-0.5, 1.5, 41)])
    fit, complexity = log_everyone(clusters, means, count)
    return Problem(model, text, fit - complexity)


def latent_gaussian(rng: Rng) -> Problem:
    """The rise of a Gaussian process or a random walk between two of its 15 to 40 points."""
    count, error = int(rng.integers(15, 41)), 0.3
    x = np.linspace(0, 1, count)
    y, is_walk = rng.normal(np.sin(4 * x), error), rng.random() < 0.5
    shape = np.minimum.outer(x, x) + x[1] if is_walk else np.exp(-8 * (x[:, None] - x) ** 2)
    shape += 1e-6 * np.eye(count)
    with pm.Model() as model:
        scale = pm.LogNormal("scale", 0, 0.5)
        f = pm.Deterministic("f", scale * (np.linalg.cholesky(shape) @ pm.Normal("z", shape=count)))
        pm.Normal("y", f, error, observed=y)
    first, last = rng.integers(count // 3), rng.integers(count // 2, count)
    rise, (logs, log_weights) = (
        np.eye(count)[last] - np.eye(count)[first],
        panels(np.arange(-6, 7) / 2),
    )
    log_weights += stats.norm.logpdf(logs, 0, 0.5)
    covs = np.exp(2 * logs)[:, None, None] * shape
    marginals = covs + error**2 * np.eye(count)
    gains = np.linalg.solve(marginals, covs @ rise[:, None])[..., 0]
    prior = stats.norm(0, np.sqrt(covs @ rise @ rise))
    given = stats.norm(gains @ y, np.sqrt(prior.var() - np.vecdot(gains, covs @ rise)))
    fits = log_weights + [stats.multivariate_normal(cov=each).logpdf(y) for each in marginals]
    typical, side = fits.argmax(), rng.choice([-1, 1])
    value = round(given.mean()[typical] + side * rng.uniform(1, 8) * given.std()[typical], 4)
    relation, mass = ("=", "logpdf"), ((">", "logsf") if side > 0 else ("<", "logcdf"))
    relation, mass = relation if rng.random() < 0.4 else mass
    fit = logsumexp(fits + getattr(given, mass)(value)) - logsumexp(fits)
    complexity = logsumexp(log_weights + getattr(prior, mass)(value))
    return Problem(model, f"f[{last}] - f[{first}] {relation} {value}", fit - complexity)


def _log_poisson_gamma(total: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Return the marginal likelihood of some counts with one Exponential(1) rate, but for their factorials."""
    return gammaln(total + 1) - (total + 1) * np.log(count + 1)


def discrete(rng: Rng) -> Problem:
    """A change point in counts, with a claim on it or on the rates; or an effect that may be switched off."""
    if rng.random() < 0.3:
        y = rng.uniform(0, 1.5)
        with pm.Model() as model:
            b = pm.Deterministic("b", pm.Bernoulli("included", 0.5) * pm.Normal("slab"))
            pm.Normal("y", b, 0.3, observed=y)
        evidence = stats.norm.pdf(y, 0, [0.3, math.hypot(0.3, 1)])
        return Problem(model, "b = 0", math.log(evidence[0] / evidence.mean()))
    count = int(rng.integers(20, 61))
    years, true = np.arange(count), int(count * rng.uniform(0.3, 0.7))
    y = rng.poisson(np.where(years < true, rng.uniform(2, 4), 1))
    with pm.Model() as model:
        switch = pm.DiscreteUniform("switch", 1, count - 1)
        rates = pm.Exponential("early", 1), pm.Exponential("late", 1)
        pm.Poisson("y", pm.math.switch(years < switch, *rates), observed=y)
    before, lengths = y.cumsum()[:-1], years[1:]
    late = stats.gamma(y.sum() - before + 1, scale=1 / (count - lengths + 1))
    logs = _log_poisson_gamma(before, lengths) + _log_poisson_gamma(
        y.sum() - before, count - lengths
    )
    evidence, claim = logsumexp(logs) - math.log(count - 1), rng.integers(3)
    if claim == 0:
        year = int(np.clip(true + rng.integers(-6, 7), 1, count - 1))
        return Problem(model, f"switch = {year}", logs[year - 1] - evidence)
    if claim == 1:  # Given the equality the rate is Exponential(2).
        tied = math.log(2) + _log_poisson_gamma(y.sum(), count + 1)
        return Problem(model, "early = late", tied - evidence)
    value = round(rng.uniform(0.1, 0.6), 3)
    fit = logsumexp(logs + late.logcdf(value)) - logsumexp(logs)
    return Problem(model, f"late < {value}", fit - stats.expon.logcdf(value))


def log_order(log_densities: np.ndarray) -> float:
    """Return the log probability that independent variables increase, given their densities on a grid."""
    below = np.zeros(log_densities.shape[1])
    for logs in log_densities - logsumexp(log_densities, axis=1, keepdims=True):
        terms = logs + below
        total = np.logaddexp.accumulate(terms)
        below = np.logaddexp(np.append(-np.inf, total[:-1]), terms - math.log(2))
    return float(total[-1])


def long_order(rng: Rng) -> Problem:
    """An order of 6 to 14 log rates of small counts, or of means under Student t or Cauchy noise."""
    count, kind = int(rng.integers(6, 15)), rng.integers(3)
    centres, grid = np.linspace(0, 2, count) * rng.uniform(0, 1), np.linspace(-14, 14, 56_001)
    with pm.Model() as model:
        theta = pm.Normal("theta", 0, 2, shape=count)
        if kind == 0:
            y = rng.poisson(np.exp(centres))
            pm.Poisson("y", pm.math.exp(theta), observed=y)
            logs = y[:, None] * grid - np.exp(grid)
        else:
            nu = 4 if kind == 1 else 1
            y = centres + 0.3 * rng.standard_t(nu, count).clip(-12, 12)
            if nu == 1:  # Outliers give the order a mode for each way to explain them.
                y[rng.choice(count, 3, replace=False)] += rng.choice([-1, 1], 3) * rng.uniform(
                    2, 5, 3
                )
            pm.StudentT("y", nu=nu, mu=theta, sigma=0.3, observed=y)
            logs = stats.t.logpdf(y[:, None], nu, grid, 0.3)
    fit = log_order(logs + stats.norm.logpdf(grid, 0, 2))
    return Problem(model, "increasing(theta)", fit + math.lgamma(count + 1))


KINDS = [vanishing_scale, everyone, latent_gaussian, discrete, long_order]
