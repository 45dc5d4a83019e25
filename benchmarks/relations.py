"""Correlations, several outcomes and paths, against a plain fit, and up to their limits."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm

import bih_pymc as bih
from benchmarks.hard import warm_fit
from benchmarks.timing import duration, heading, line, seconds

type Case = tuple[str, Callable[[], pm.Model], dict[str, str]]


def _cases(size: int) -> Iterator[Case]:
    """Yield models of so many synthetic variables with a common factor, on 200 people in two groups."""
    rng, names = np.random.default_rng(1), [f"v{k}" for k in range(size)]
    values = rng.normal(size=(200, size)) + rng.normal(size=(200, 1)) * np.linspace(1, 0.4, size)
    data = pd.DataFrame(values, columns=names).assign(g=["a", "b"] * 100)
    texts = {
        "order": "decreasing(r[v0, :])",
        "equality": " = ".join(f"r[v0, {x}]" for x in names[1:]),
    }
    yield "`correlations`", partial(bih.correlations, data, names), texts
    texts = {"order": "mu[a, :] > mu[b, :]", "equality": "mu[a, :] = mu[b, :]"}
    yield "`anova`, several outcomes", partial(bih.anova, f"c({', '.join(names)}) ~ g", data), texts
    *causes, last = names
    formulas = [*(f"{name} ~ v0" for name in causes[1:]), f"{last} ~ {' + '.join(causes)}"]
    indirect = f"beta[v0, v1] * beta[v1, {last}]"
    texts = {
        "order": f"{indirect} > beta[v0, {last}]",
        "equality": f"beta[v0, {last}] = 0 & {indirect} > 0",
    }
    yield "`path_model`", partial(bih.path_model, formulas, data), texts


def run() -> None:
    """Print the table. The largest models are not fitted."""
    columns = "Building", "An order", "An equality", "Largest error", "`pm.sample`", "Fits"
    heading("Relations", "Model", "Variables", *columns)
    for size in (3, 10, 20):
        for name, build, texts in _cases(size):
            building, model = seconds(build, 1)
            calls = (partial(bih.evaluate, model, text, random_seed=1) for text in texts.values())
            times, results = zip(*(seconds(call, 1) for call in calls), strict=True)
            error = max(result.table.mcse_u.iloc[0] for result in results)
            fit = warm_fit(model)[0] if size < 20 else None
            against = [duration(fit), f"{max(times) / fit:.3f}"] if fit else ["", ""]
            line(name, str(size), *map(duration, (building, *times)), f"{error:.3f}", *against)
