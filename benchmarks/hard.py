"""Hard hypotheses in hand-written models, against the time of one fit."""

import time
import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm

import bih_pymc as bih
from benchmarks import models, plain
from benchmarks.timing import duration, heading, line

BIRTH_WEIGHT = (
    "age = 0; white > other > black & smoke < 0 & lwt > 0; black = other > white & smoke > 0; "
    "white = black = other"
)
COLUMNS = "`pm.sample`", "`evaluate`", "Fits", "Largest error"


def run() -> None:
    """Print all tables."""
    heading("Small models", "Model", "Hypotheses", *COLUMNS)
    small("birth weight", models.birth_weight, BIRTH_WEIGHT)
    small('`errors="t"`', heavy_tails, "a < b < c < d; a = b < c < d; a > d")
    small("LKJ", correlated, "rho = 0")
    heading("Mixed models", "Model", "Effects", "Hypothesis", *COLUMNS, "Peak memory")
    for copies in (1, 10):
        mixed(
            "verbal aggression",
            partial(models.verbal_aggression, copies),
            "male",
            316 * copies + 24,
        )
        mixed("Poisson", partial(models.clustered_counts, 200 * copies), "treated", 200 * copies)


def heavy_tails() -> pm.Model:
    """Return the builder's model of four synthetic groups of 100."""
    y = np.repeat([0, 0.2, 0.3, 0.7], 100) + np.random.default_rng(1).standard_t(4, 400)
    return bih.anova("y ~ g", pd.DataFrame({"y": y, "g": np.repeat(list("abcd"), 100)}), errors="t")


def correlated() -> pm.Model:
    """Return a model of 60 synthetic pairs."""
    y = np.random.default_rng(1).multivariate_normal([0, 0], [[1, 0.3], [0.3, 1]], 60)
    with pm.Model() as model:
        root = pm.LKJCorr("root", n=2, eta=2)
        pm.Deterministic("rho", root[1, 0])
        chol = pm.HalfNormal("sd", 2, shape=2)[:, None] * root
        pm.MvNormal("y", pm.Normal("mu", 0, 2, shape=2), chol=chol, observed=y)
    return model


def timed[T](call: Callable[[], T]) -> tuple[float, T]:
    """Return the time and the result of one call."""
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def warm_fit(model: pm.Model) -> tuple[float, object]:
    """Return the time and the draws of a plain fit, once the model is compiled."""
    pm.sample(1, tune=1, chains=1, model=model, quiet=True, compute_convergence_checks=False)
    return timed(partial(plain.fit, model))


def _cells(fit: float, model: pm.Model, text: str, idata: object) -> list[str]:
    """Time the first call on a new model, which includes building and compiling its density."""
    taken, result = timed(partial(bih.evaluate, model, text, idata=idata, random_seed=1))
    error = result.table.mcse_u.drop(["Hu", "Hc"], errors="ignore").max()
    return [duration(fit), duration(taken), f"{taken / fit:.2f}", f"{error:.3f}"]


def small(name: str, build: Callable[[], pm.Model], text: str) -> None:
    """Print one row. A builder's chains are drawn under the prior that the hypotheses call for."""
    model = bih.evaluate(build(), text, progressbar=False).model
    fit, idata = warm_fit(model)
    line(name, text.count(";") + 1, *_cells(fit, model, text, idata))
    if build is heavy_tails:
        line(f"{name}, no chains", text.count(";") + 1, *_cells(fit, build(), text, None))


def mixed(name: str, build: Callable[[], pm.Model], slope: str, effects: int) -> None:
    """Print a row for an equality 3 SDs from the mean of a slope, and one for a tail at 10."""
    fit, idata = warm_fit(build())
    draws = idata.posterior[slope]
    texts = {
        f"`{relation}` at {z} SDs": f"{slope} {relation} {float(draws.mean() + z * draws.std()):.4f}"
        for relation, z in (("=", 3), (">", 10))
    }
    rows = {label: _cells(fit, build(), text, idata) for label, text in texts.items()}
    tracemalloc.start()
    bih.evaluate(build(), list(texts.values())[-1], idata=idata, precision=0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    for label, cells in rows.items():
        line(name, f"{effects:,}", label, *cells, f"{peak / 1e6:.0f} MB")
