"""Constrained samplers against NUTS, and the cost of counting chains."""

from collections.abc import Callable
from functools import partial

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm

import bih_pymc as bih
from benchmarks import plain
from benchmarks.timing import duration, heading, line, seconds

ORDER = "a < b < c < d"


def run() -> None:
    """Print all tables."""
    ordered_anova()
    chains()


def rate(call: Callable[[], object], repeats: int = 3) -> float:
    """Return the least bulk effective sample size per second."""
    time, idata = seconds(call, repeats)
    return min(float(sizes.min()) for sizes in az.ess(idata).data_vars.values()) / time


def scores(means: list[float]) -> pd.DataFrame:
    """Return synthetic scores of four groups of 25."""
    noise = np.random.default_rng(1).normal(size=100)
    return pd.DataFrame({"y": np.repeat(means, 25) + noise, "g": np.repeat(list("abcd"), 25)})


def by_hand(data: pd.DataFrame, **order: object) -> pm.Model:
    """Return the builder's model as one writes it in PyMC."""
    prior = bih.evaluate(bih.anova("y ~ g", data), ORDER).prior
    with pm.Model(coords={"g": list("abcd")}) as model:
        mu = pm.Normal("mu", prior.mean.to_numpy(), prior.sd.to_numpy(), dims="g", **order)
        sigma2 = pm.InverseGamma("sigma2", 0.5, prior.sigma2_scale / 2)
        pm.Normal("y", mu[np.arange(100) // 25], sigma2**0.5, observed=data.y)
    return model


def with_steps(model: pm.Model) -> object:
    """Set up the two Gibbs steps, and run them in `pm.sample`."""
    with model:
        steps = [
            bih.TruncatedNormalGibbs([model["mu"]], ORDER),
            bih.TruncatedGammaGibbs([model["sigma2"]]),
        ]
        return pm.sample(step=steps, chains=4, quiet=True, compute_convergence_checks=False)


def ordered_anova() -> None:
    """Compare effective draws per second on four ordered groups."""
    heading(
        "Effective draws per second, and times those of NUTS",
        "Data",
        "NUTS, ordered",
        "`sample`",
        "Steps",
        "Steps, model by hand",
    )
    order = {"transform": pm.distributions.transforms.ordered, "initval": np.arange(4.0)}
    for name, means in {"agree": [0, 0.4, 0.8, 1.2], "conflict": [1.8, 1.2, 0.6, 0]}.items():
        data = scores(means)
        model = bih.anova("y ~ g", data)
        nuts = rate(partial(plain.fit, by_hand(data, **order)))
        calls = (
            partial(bih.sample, model, ORDER),
            partial(with_steps, model),
            partial(with_steps, by_hand(data)),
        )
        ours = [rate(call, 7) for call in calls]
        line(name, f"{nuts:,.0f}", *(f"{rate:,.0f} ({rate / nuts:.3g}x)" for rate in ours))


def chains() -> None:
    """Time `evaluate` on chains that hold enough hits."""
    heading("Chains with enough hits", "Model", "`pm.sample`", "`evaluate(idata=...)`", "Share")
    rng, doses = np.random.default_rng(1), np.arange(120) % 3
    events = rng.permutation(rng.poisson(4, 120))
    for name in ("Poisson", "Hierarchical Poisson"):
        with pm.Model(coords={"dose": ["low", "mid", "high"]}) as model:
            scale = 0.5 if name == "Poisson" else pm.Gamma("scale", 2, 4)
            rates = pm.Gamma("rate", 2, scale, dims="dose")
            pm.Poisson("events", rates[doses], observed=events)
        sampling, idata = seconds(partial(plain.fit, model), 3)
        middle = idata.posterior.rate.mean(("chain", "draw")).to_series().sort_values().index
        counting, result = seconds(partial(bih.evaluate, model, " < ".join(middle), idata=idata))
        assert "staged" not in result.table.method["H1"]
        line(name, duration(sampling), duration(counting), f"{counting / sampling:.3f}")
