"""Single calls that are hard in some way, each with the most plain fits that it may take."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise, product

import numpy as np

import bih_pymc as bih
from benchmarks.sweep_subjects import SUBJECTS, labels, measures, scores
from tests import examples


def targets() -> Iterator[tuple[str, float, Callable[[], object]]]:
    """Yield each call's name, its limit and the call."""
    populations = {"H1": {"a": 0, "b": 0.25, "c": 0.5}, "H2": {"a": 0, "b": 0, "c": 0}}
    plan = partial(bih.plan_sample_size, populations, "a < b < c; a = b = c", sd=1)
    yield "plan of three groups", 3, plan
    model = bih.repeated_measures(measures(30, 100), labels("v", 30))
    yield "order on 30 measures", 1, partial(bih.evaluate, model, "increasing(mu)")
    texts = ["increasing(mu)", " = ".join(labels("g", 6))]
    yield (
        "sensitivity of six groups",
        1,
        partial(bih.sensitivity, bih.anova("y ~ g", scores(6)), texts),
    )
    model = bih.contingency_table(scores(3, 100).eval("h = cluster % 3")[["g", "h"]], ["g", "h"])
    ratio = "log(p[{0}, {2}] * p[{1}, {3}] / (p[{0}, {3}] * p[{1}, {2}])) = 0"
    corners = product(pairwise(labels("g", 3)), pairwise(range(3)))
    text = " & ".join(ratio.format(*rows, *columns) for rows, columns in corners)
    yield "four log odds ratios of 0", 0.2, partial(bih.evaluate, model, text)
    text = "g0 < g1 < g2 < g3; g0 = g1 = g2 = g3"
    model = bih.anova("y ~ g", scores(4), equal_var=False)
    yield "unequal variances of four groups", 0.1, partial(bih.evaluate, model, text)
    model = bih.anova("y ~ g", scores(4), errors="t")
    yield "t errors of four groups", 0.5, partial(bih.evaluate, model, text)
    slopes = SUBJECTS["regression"](10)
    model = slopes.build(slopes.data[:500])
    yield (
        "predictive criteria of 50 slopes",
        3,
        partial(bih.predictive_criteria, model, slopes.order),
    )
    model = bih.latent_class(examples.r_data("psych", "lsat7"), 3)
    yield "marginal likelihood of three classes", 3, partial(bih.marginal_likelihood, model)
    text = " & ".join(f"(g{k} > g{k + 1} + 0.1 or g{k + 1} > g{k} + 0.1)" for k in range(0, 16, 2))
    yield "256 alternatives", 3, partial(bih.evaluate, bih.anova("y ~ g", scores(16)), text)
    model, text = examples.groups(0.05 * np.arange(300)), " > ".join(labels("g", 300))
    yield "contradicted order on 300 means", 3, partial(bih.evaluate, model, text)
    model = bih.correlations(measures(20, 200), labels("v", 20))
    yield (
        "order on correlations of 20 variables",
        3,
        partial(bih.evaluate, model, "increasing(r[v0, :])"),
    )
