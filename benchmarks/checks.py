"""The share of a call's time that the checks of its assumptions take."""

from functools import partial

import numpy as np
import pandas as pd

import bih_pymc as bih
from benchmarks.timing import duration, heading, line, seconds
from bih_pymc.models.base import stamp_of

SIZES = 200, 10_000, 100_000, 1_000_000
CASES = {
    "ANOVA": (partial(bih.anova, "y ~ g"), "a = b", 10**6),
    "Regression": (partial(bih.regression, "y ~ x + w + g"), "x = 0", 10**6),
    "Poisson regression": (partial(bih.regression, "k ~ x + g", family="poisson"), "x = 0", 10**6),
    "Cox regression": (
        partial(bih.regression, "t ~ x + g", family="cox", event="died"),
        "x = 0",
        10**5,
    ),
    "Two levels": (partial(bih.multilevel, "u ~ x + g + (1 | c)"), "x = 0", 10**6),
    "Two outcomes": (partial(bih.regression, "c(y, u) ~ x + g"), "beta[x, y] = 0", 10**6),
}


def _rows(count: int, seed: int) -> pd.DataFrame:
    """Return synthetic rows that meet all assumptions."""
    rng = np.random.default_rng(seed)
    clusters, (x, w, y, noise) = (
        rng.integers(max(count // 200, 10), size=count),
        rng.normal(size=(4, count)),
    )
    columns = {"c": clusters, "x": x, "w": w, "y": y, "u": noise + rng.normal(size=count)[clusters]}
    columns |= {"g": pd.Categorical(rng.choice(list("abcd"), count)), "k": rng.poisson(3, count)}
    return pd.DataFrame(
        columns | {"t": rng.exponential(size=count), "died": rng.integers(2, size=count)}
    )


def _cell(build: partial, hypothesis: str, count: int) -> str:
    """Time the first data set that passes its checks, since an adjustment is more than a check."""
    for seed in range(10):
        check = stamp_of(build(data := _rows(count, seed))).family.assessed
        if check().adjustment is None:
            break
    repeats = 5 if count < 10**5 else 1
    whole, _ = seconds(lambda: bih.evaluate(build(data), hypothesis, random_seed=1), repeats)
    alone, _ = seconds(check.call, 5)
    return f"{duration(alone)}, {alone / (whole - alone):.0%}"


def run() -> None:
    heading("The checks, and what they add to a call", "Model", *(f"{x:,} rows" for x in SIZES))
    for name, (build, hypothesis, most) in CASES.items():
        line(name, *(_cell(build, hypothesis, x) if x <= most else "" for x in SIZES))
