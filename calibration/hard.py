"""Set `evaluate` beside the truth on hard problems: `python -m calibration.hard [count]`."""

import argparse
import math
import sys
import time

import numpy as np
import pandas as pd

import bih_pymc as bih
from benchmarks.timing import heading, line
from calibration import latent_problems, problems

KINDS = [*problems.KINDS, *latent_problems.KINDS]
_QUADRATURE = 1e-3
"""What the true logarithms may be off by."""


def problem(number: int) -> problems.Problem:
    """Return one of a fixed series of problems, which takes the kinds in turn."""
    return KINDS[number % len(KINDS)](np.random.default_rng([2, number]))


def outcome(number: int) -> dict[str, object]:
    """Return by how many errors one result misses the truth; NaN for a bound or a refusal."""
    posed, start = problem(number), time.perf_counter()
    try:
        result = bih.evaluate(posed.model, posed.text, random_seed=number, progressbar=False)
        found, error = result.table.iloc[0][[f"log_bf_{posed.against}", f"mcse_{posed.against}"]]
    except (bih.ModelError, bih.HypothesisError):
        found, error = math.nan, math.inf
    miss = (found - posed.log_factor) / math.hypot(error, _QUADRATURE)
    return {
        "kind": KINDS[number % len(KINDS)].__name__.replace("_", " "),
        "miss": miss if math.isfinite(error) else math.nan,
        "error": error,
        "seconds": time.perf_counter() - start,
    }


def main() -> None:
    """Print a row for each kind of problem, and log each problem as it ends."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", nargs="?", type=int, default=30 * len(KINDS))
    rows = []
    for number in range(parser.parse_args().count):
        rows.append(outcome(number))
        print(number, *rows[-1].values(), file=sys.stderr)
    table = pd.DataFrame(rows)
    columns = "Within two errors", "Beyond five", "Bounds or refusals", "Median seconds"
    heading("Hard problems", "Kind", "Problems", *columns)
    for kind, rows in [*table.groupby("kind", sort=False), ("all", table)]:
        sizes = rows.miss.abs()
        counts = len(rows), (sizes < 2).sum(), (sizes > 5).sum(), sizes.isna().sum()
        line(kind, *map(str, counts), f"{rows.seconds.median():.1f}")


if __name__ == "__main__":
    main()
