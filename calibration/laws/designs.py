"""Studies without any effect, in designs that only some families have."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

import bih_pymc as bih
from calibration.laws.statements import Figure, factor, related


@dataclass(frozen=True)
class Design:
    """A figure by its seed, its limits, and the share of studies in which it may pass them."""

    name: str
    figure: Callable[[int], Figure]
    limits: tuple[float, float]
    rate: float


def _helps_on_all(seed: int, count: int, builder: Callable = bih.anova) -> Figure:
    scores = pd.DataFrame(related(seed, 0.7, count, rows=100)).add_prefix("y")
    model = builder(f"c({', '.join(scores)}) ~ arm", scores.assign(arm=["t", "u"] * 50))
    return factor(model, "mu[t, :] > mu[u, :]", against="c")


def _helps_at_all_visits(seed: int) -> Figure:
    scores = pd.DataFrame(related(seed, 0.7, 6, rows=100)).add_prefix("y")
    model = bih.repeated_measures(scores.assign(arm=["t", "u"] * 50), list(scores), between="arm")
    return factor(model, "mu[t, :] > mu[u, :]", against="c")


def _growth_of_random_walks(seed: int) -> Figure:
    scores = pd.DataFrame(related(seed, 0, 6, rows=60).cumsum(axis=1)).add_prefix("y")
    return factor(bih.repeated_measures(scores, list(scores)), "increasing(mu)", against="c")


def _few_studies(seed: int, count: int, se: float) -> Figure:
    effects = np.random.default_rng(seed).normal(0, math.hypot(0.3, se), count)
    return factor(bih.meta_analysis(pd.DataFrame({"d": effects, "se": se}), "d", "se"), "mu = 0")


DESIGNS = [
    *(
        Design(f"1: {count} outcomes", partial(_helps_on_all, count=count), (0, 10), 0.15)
        for count in (6, 10)
    ),
    Design(
        "1: 6 regressions", partial(_helps_on_all, count=6, builder=bih.regression), (0, 10), 0.15
    ),
    Design("1: 6 visits in two arms", _helps_at_all_visits, (0, 10), 0.15),
    Design("1: growth of random walks", _growth_of_random_walks, (0, 10), 0.15),
    *(
        Design(
            f"6: {count} studies with errors of {se}",
            partial(_few_studies, count=count, se=se),
            (0.1, math.inf),
            0.03,
        )
        for count, se in ((2, 0.05), (2, 0.1), (3, 0.05), (5, 0.05))
    ),
]
