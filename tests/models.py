"""Hand-written PyMC models, with exact posterior draws where they are conjugate."""

import numpy as np
import pymc as pm
import xarray as xr

from bih_pymc.graphs.trees import dataset

INTERPRETED = {"mode": "FAST_COMPILE"}
"""Spares the quick tests PyTensor's compiler."""


def tree(model=None, chains=4, **groups):
    """Wrap independent draws, given as `posterior={name: array}`, as chains."""
    return xr.DataTree.from_dict(
        {
            group: dataset(model, {k: v.reshape(chains, -1, *v.shape[1:]) for k, v in own.items()})
            for group, own in groups.items()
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
