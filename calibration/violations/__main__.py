"""Print both tables: `python -m calibration.violations [--share 0.25] [words in a kind's name ...]`."""

import argparse
import inspect
import math
import sys
import warnings
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import bih_pymc as bih
from calibration.violations.kinds import SOUND, VIOLATIONS, Kind

TENFOLD = -math.log(10)
MOST_REJECTED, MOST_REJECTED_IF_HARD, MOST_POWER_LOST, LEAST_UNCHANGED = 0.05, 0.10, 0.03, 0.8
_HAS_CHECKS = "robust" in inspect.signature(bih.anova).parameters


def log_factor(kind: Kind, run: int, **options: bool) -> float:
    """Return the log Bayes factor of the null in one run. A release without the checks gets none."""
    data, model = kind.data(np.random.default_rng([2, run])), kind.model
    if not _HAS_CHECKS and isinstance(model, partial):
        known = {k: v for k, v in model.keywords.items() if k not in ("cluster", "weights")}
        model = partial(model.func, *model.args, **known)
    with warnings.catch_warnings(action="ignore"):
        try:
            built = model(data, **(options if _HAS_CHECKS else {}))
        except bih.DataError:  # The guards against slips refuse a few of the wildest data sets.
            return math.nan
        result = bih.evaluate(built, kind.null, precision=0.05, random_seed=run, progressbar=False)
    return float(result.table.log_bf_u.iloc[0])


def rejected(kind: Kind, runs: int) -> float:
    """Return the share of some runs in which a true null is rejected tenfold."""
    logs = np.array([log_factor(kind, run) for run in range(runs)])
    return float(np.mean(logs[~np.isnan(logs)] < TENFOLD))


def power(kind: Kind, runs: int) -> tuple[float, float, float]:
    """Return the share of tenfold rejections as stated and by default, and that of unchanged results."""
    stated = np.array([log_factor(kind, run, robust=False) for run in range(runs)])
    default = np.array([log_factor(kind, run) for run in range(runs)])
    shares = stated < TENFOLD, default < TENFOLD, np.isclose(stated, default, 0, 1e-9)
    return float(shares[0].mean()), float(shares[1].mean()), float(shares[2].mean())


def _row(place: int, share: float) -> tuple[str, bool]:
    """Return a line of a table, and whether its kind meets the targets."""
    kind = [*VIOLATIONS, *SOUND][place]
    runs = math.ceil(kind.runs * share)
    if place < len(VIOLATIONS):
        figures: Sequence[float] = [rejected(kind, runs)]
        is_met = figures[0] <= (MOST_REJECTED_IF_HARD if kind.is_hard else MOST_REJECTED)
    else:
        figures = stated, default, unchanged = power(kind, runs)
        is_met = stated - default <= MOST_POWER_LOST + 1e-9 and unchanged >= LEAST_UNCHANGED
    cells = [kind.name, str(runs), *(f"{x:.1%}" for x in figures), "yes" if is_met else "no"]
    return f"| {' | '.join(cells)} |", is_met


def main() -> int:
    """Run the chosen kinds, and fail if one misses its target."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--share", type=float, default=1.0, help="of each kind's runs")
    arguments, is_all_met = parser.parse_args(), True
    headings = {
        "Violation | Runs | True null rejected tenfold": enumerate(VIOLATIONS),
        "Sound model | Runs | Power as stated | By default | Unchanged": enumerate(
            SOUND, len(VIOLATIONS)
        ),
    }
    with ProcessPoolExecutor() as pool:
        for heading, kinds in headings.items():
            print(f"\n| {heading} | Target met |\n|---|{'--:|' * (heading.count('|') + 1)}")
            words = arguments.words or [""]
            chosen = [k for k, kind in kinds if any(word in kind.name for word in words)]
            for line, is_met in pool.map(partial(_row, share=arguments.share), chosen):
                print(line, flush=True)
                is_all_met &= is_met
    return int(not is_all_met)


if __name__ == "__main__":
    sys.exit(main())
