"""Sensitivity analysis and planning, against one plain PyMC fit."""

import tracemalloc
from functools import partial

import bih_pymc as bih
from benchmarks import plain, sampling
from benchmarks.timing import duration, heading, line, seconds
from tests import examples

MEANS = {"a": 0.0, "b": 0.25, "c": 0.5, "d": 0.75}


def run() -> None:
    """Print both tables."""
    sensitivity()
    planning()


def sensitivity() -> None:
    """Time the amnesia study under all priors that take summaries, and under five widths."""
    heading("Sensitivity", "Theories", "Settings", "`sensitivity`", "One plain fit", "Ratio")
    model = bih.anova_from_stats(bih.load_dataset("did"))
    theirs, _ = seconds(partial(plain.fit, model), 3)
    for count in (2, 4):
        ours, result = seconds(partial(bih.sensitivity, model, examples.AMNESIA[:count]))
        line(count, len(result.settings), duration(ours), duration(theirs), f"{theirs / ours:.2g}")


def planning() -> None:
    """Time a simulated study of four groups of 25, and trace the memory of many."""
    heading("Planning", "Replications", "Each study", "One plain fit", "Ratio", "Peak memory")
    model = bih.anova("y ~ g", sampling.scores(list(MEANS.values())))
    theirs, _ = seconds(partial(plain.fit, model), 3)
    for count in (1000, 10_000):
        sizes = {"smallest": 25, "largest": 25, "replications": count}
        plan = partial(bih.plan_sample_size, {"H1": MEANS}, sampling.ORDER, sd=1, **sizes)
        ours = seconds(plan, 1)[0] / count
        tracemalloc.start()
        plan()
        peak = f"{tracemalloc.get_traced_memory()[1] / 1e6:.1f} MB"
        tracemalloc.stop()
        line(f"{count:,}", duration(ours), duration(theirs), f"{theirs / ours:.0f}", peak)
