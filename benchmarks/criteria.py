"""The GORICA of long orders against a plain fit, and the growth of `pool`."""

from functools import partial

import numpy as np
import pandas as pd

import bih_pymc as bih
from benchmarks.hard import warm_fit
from benchmarks.timing import duration, heading, line, seconds


def _scores(groups: int, seed: int = 1) -> pd.DataFrame:
    """Return synthetic groups of 10 to 40 people, whose covariate differs between them."""
    rng = np.random.default_rng(1)
    codes = np.repeat(np.arange(groups), rng.integers(10, 41, groups))
    x, noise = rng.normal(codes % 3), np.random.default_rng(seed).normal(size=len(codes))
    return pd.DataFrame({"g": codes, "x": x, "y": codes / groups + x / 2 + noise})


def run() -> None:
    """Print both tables."""
    heading("GORICA", "Model", "Means", "`goric`", "Error of the penalty", "`pm.sample`", "Fits")
    for name, formula in {"ANOVA": "y ~ C(g)", "ANCOVA": "y ~ C(g) + x"}.items():
        for groups in (20, 50):
            model = bih.anova(formula, _scores(groups))
            time, result = seconds(partial(bih.goric, model, "increasing(mu)", random_seed=1), 2)
            fit, error = warm_fit(model)[0], result.table.mcse["H1"] / 2
            line(name, groups, duration(time), f"{error:.4f}", duration(fit), f"{time / fit:.3f}")
    heading("Imputations", "Data sets", "`pool` and `evaluate`", "For each")
    models = [bih.anova("y ~ C(g)", _scores(4, seed)) for seed in range(320)]
    for count in (5, 20, 80, 320):

        def pooled(some: list[object] = models[:count]) -> object:
            return bih.evaluate(bih.pool(some), "increasing(mu); mu[0] = mu[1]", random_seed=1)

        time = seconds(pooled, 2)[0]
        line(count, duration(time), duration(time / count))
