"""The exact routes, against plain PyMC and against SciPy."""

import os
import subprocess
import sys
import tempfile
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import multivariate_normal

import bih_pymc as bih
from benchmarks import plain
from benchmarks.timing import duration, heading, line, seconds
from tests import examples

AMNESIA = [
    "con > {amn, pat} > sim",
    "con > amn > {pat, sim}",
    "con > amn ~ pat > sim",
    "con > amn > pat ~ sim",
]
FIRST_CALL = """
import time, bih_pymc as bih
start = time.perf_counter()
bih.evaluate(bih.anova_from_stats(bih.load_dataset("did")), {!r})
print(time.perf_counter() - start)
"""


def run() -> None:
    """Print all tables."""
    baseline = examples_against_pymc()
    variances()
    orders_against_scipy()
    large_orders(baseline)
    rows()
    first_calls()


def examples_against_pymc() -> float:
    """Time the three ANOVA examples; return plain PyMC's time on the first."""
    heading(
        "The examples",
        "Example",
        "`evaluate`",
        "Plain PyMC",
        "Ratio",
        "Largest error",
        "PyMC's least",
    )
    times = []
    cases = {"did": AMNESIA, "reactivity": examples.REACTIVITY, "grief": examples.GRIEF}
    for name, hypotheses in cases.items():
        model = bih.anova_from_stats(bih.load_dataset(name))
        ours, result = seconds(partial(bih.evaluate, model, hypotheses, delta=0.3), 15)
        theirs, error = seconds(partial(plain.count, model, hypotheses, 0.3), 3)
        errors = f"{result.table.mcse_u.max():.1g}", f"{error:.1g}"
        line(name, duration(ours), duration(theirs), f"{theirs / ours:.0f}", *errors)
        times.append(theirs)
    return times[0]


def variances() -> None:
    """Time hypotheses under one variance and under one for each group."""
    heading("Unequal variances and Cohen's d", "Hypothesis", "Equal variances", "Unequal")
    data = bih.load_dataset("did")
    models = [bih.anova_from_stats(data, equal_var=equal) for equal in (True, False)]
    for text in ("con > amn > {pat, sim}", "con > amn > pat = sim", "cohens_d(pat, sim) > 0.2"):
        times = [seconds(partial(bih.evaluate, model, text), 5)[0] for model in models]
        line(f"`{text}`", *map(duration, times))


def orders_against_scipy() -> None:
    """Time a whole evaluation against SciPy's two masses."""
    heading("Long orders", "Case", "`evaluate`", "SciPy's `cdf`", "Ratio")
    for case in examples.reference("hard_orders"):
        if case["name"] in ("order_K12", "order_K20"):
            steps = np.diff(np.eye(len(case["mean"])), axis=0)
            cov = case["variance"] * steps @ steps.T
            laws = [multivariate_normal(steps @ case["mean"], cov), multivariate_normal(cov=cov)]
            theirs, _ = seconds(lambda laws=laws: [law.cdf(np.zeros(law.dim)) for law in laws])
            ours, _ = seconds(
                partial(bih.evaluate, examples.hard_order(case), case["hypothesis"]), 25
            )
            line(case["name"], duration(ours), duration(theirs), f"{theirs / ours:.0f}")


def large_orders(baseline: float) -> None:
    """Time hypotheses on many means, against plain PyMC on four."""
    heading("Many means", "Hypothesis", "`evaluate`", "Times faster than plain PyMC on `did`")
    noise = np.random.default_rng(1).normal(0, 0.2, 101)
    names, trend = [f"g{k}" for k in range(100)], 0.05 * np.arange(101) + noise
    steps = [(k, k + 1) for k in range(25) if k % 5 < 4] + [(k, k + 5) for k in range(20)]
    cases = {
        "Full order on 100 means": (trend[:100], " < ".join(names)),
        "The same, reversed": (trend[:100], " > ".join(names)),
        "One mean above 100": (trend, f"g100 > {{{', '.join(names)}}}"),
        "5 x 5 grid": (trend[:25], " & ".join(f"g{i} < g{j}" for i, j in steps)),
    }
    for name, (means, text) in cases.items():
        ours, _ = seconds(partial(bih.evaluate, examples.groups(means), text), 3)
        line(name, duration(ours), f"{baseline / ours:.3g}")


def rows() -> None:
    """Time a regression with ten predictors, and trace its memory."""
    heading("Rows", "Rows", "`regression`", "Peak added memory / frame", "`evaluate`")
    names = [f"x{k}" for k in range(10)]
    for count in (10**4, 10**5, 10**6):
        data = pd.DataFrame(
            np.random.default_rng(1).normal(size=(count, 11)), columns=["y", *names]
        )
        build = partial(bih.regression, f"y ~ {' + '.join(names)}", data)
        building, model = seconds(build, 3)
        tracemalloc.start()
        build()
        peak = tracemalloc.get_traced_memory()[1] / data.memory_usage().sum()
        tracemalloc.stop()
        weighing, _ = seconds(partial(bih.evaluate, model, "x0 > x1 > x2; x0 = x1"))
        line(f"{count:,}", duration(building), f"{peak:.1f}", duration(weighing))


def first_calls() -> None:
    """Time the first call in a new process, with an empty cache of kernels and then a full one."""
    heading("The first call, after the import", "Hypothesis", "After installing", "Later")
    for text in ("con > amn = pat > sim", "con - amn > amn - pat > pat - sim"):
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-c", FIRST_CALL.format(text)]
            call = partial(
                subprocess.check_output, command, env=os.environ | {"NUMBA_CACHE_DIR": cache}
            )
            line(f"`{text}`", duration(float(call())), duration(float(call())))
