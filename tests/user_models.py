"""Hand-written PyMC models, with exact posterior draws where they are conjugate."""

import numpy as np
import pymc as pm
import xarray as xr
from scipy import special, stats

from bih_pymc.graphs.trees import dataset
from calibration.integrals import Scalar

INTERPRETED = {"mode": "FAST_COMPILE"}
"""Spares the quick tests PyTensor's compiler."""


def tree(model=None, chains=4, **groups):
    """Wrap independent draws, given as `posterior={name: array}`, as chains."""
    return xr.DataTree.from_dict(
        {
            group: dataset(
                model, {k: v.reshape(chains, -1, *v.shape[1:]) for k, v in arrays.items()}
            )
            for group, arrays in groups.items()
        }
    )


def normal_means(means, n=100, sd=1.0, prior=(0.0, 1.0), seed=1):
    """Groups a, b, ... with a known SD, observed through their means."""
    means, (centre, width) = np.atleast_1d(means), prior
    with pm.Model(coords={"group": list("abcdefghijkl")[: len(means)]}) as model:
        mu = pm.Normal("mu", centre, width, dims="group")
        pm.Normal("y", mu, sd / np.sqrt(n), observed=means)
    precision = np.asarray(n) / sd**2 + width**-2
    location = (np.asarray(n) * means / sd**2 + centre / width**2) / precision
    draws = np.random.default_rng(seed).normal(location, precision**-0.5, (4000, len(means)))
    return model, tree(model, posterior={"mu": draws})


def poisson_rates(events=(9, 14, 12), seed=1):
    with pm.Model(coords={"dose": ["low", "mid", "high"]}) as model:
        rate = pm.Gamma("rate", 2, 0.5, dims="dose")
        pm.Poisson("events", 3 * rate, observed=events)
    draws = np.random.default_rng(seed).gamma(np.add(events, 2), 1 / 3.5, (4000, 3))
    return model, tree(model, posterior={"rate": draws})


def order_probability(densities, grid):
    """Integrate the chance that independent variables increase, on a fine grid."""
    from scipy.integrate import cumulative_simpson, simpson

    below = np.ones_like(grid)
    for density in densities:
        below = cumulative_simpson(density / simpson(density, x=grid) * below, x=grid, initial=0)
    return below[-1]


def gamma_poisson(count):
    """Conjugate effects that are far from normal, with exact draws and the posterior of their rate."""
    rng, grid = np.random.default_rng(1), np.linspace(0.2, 4, 20_001)
    y = rng.poisson(rng.gamma(2, 1, count))
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("level", 2, pm.Exponential("rate", 1), shape=count), observed=y)

    def log_likelihood(rate):
        return 2 * count * np.log(rate) - (2 * count + y.sum()) * np.log1p(rate)

    rate = rng.choice(grid, 4000, p=special.softmax(log_likelihood(grid) - grid))
    draws = {"rate": rate, "level": rng.gamma(2 + y, 1 / (1 + rate[:, None]))}
    return model, tree(model, posterior=draws), Scalar(stats.expon(), log_likelihood, 1, 0.05)


def meta_analysis(y, error, seed=1):
    """A centred hierarchy, with exact draws and the posterior of its scale."""
    count = len(y)
    with pm.Model() as model:
        theta = pm.Normal("theta", pm.Normal("mu", 0, 2), pm.HalfNormal("tau", 1), shape=count)
        pm.Normal("y", theta, error, observed=y)

    def log_likelihood(tau):
        variance = tau**2 + error**2
        within = (count - 1) * np.log(variance) + count * y.var() / variance
        return stats.norm.logpdf(y.mean(), 0, np.sqrt(4 + variance / count)) - within / 2

    rng, grid = np.random.default_rng(seed), np.linspace(0, 5, 20_001)[1:]
    tau = rng.choice(grid, 4000, p=special.softmax(log_likelihood(grid) - grid**2 / 2))
    precision = count / (tau**2 + error**2)
    mu = rng.normal(y.mean() * precision / (precision + 0.25), (precision + 0.25) ** -0.5)
    kept = (tau**2 / (tau**2 + error**2))[:, None]
    theta = rng.normal(kept * y + (1 - kept) * mu[:, None], error * kept**0.5)
    idata = tree(model, posterior={"mu": mu, "tau": tau, "theta": theta})
    return model, idata, Scalar(stats.halfnorm(), log_likelihood, 1.0, 0.3)


def studies(count, sd):
    y = stats.norm.ppf((np.arange(count) + 0.5) / count)
    return 0.5 + sd * y / y.std()
