"""How often the verdict on "everyone" is right, by the shape of the effects: `python -m calibration.shapes`."""

import argparse
import math

import numpy as np
import pandas as pd

import bih_pymc as bih
from benchmarks.timing import heading, line

SHAPES = {
    "Normal, mean 60 and SD 15": lambda rng: rng.normal(60, 15, 60),
    "Lognormal, median 50": lambda rng: rng.lognormal(math.log(50), 0.8, 60),
    "Exponential, mean 60": lambda rng: rng.exponential(60, 60),
    "Normal, mean 40 and SD 40": lambda rng: rng.normal(40, 40, 60),
    "One at -100, and 99 at 60": lambda rng: np.append(-100, np.full(99, 60)),
    "Five at -40, and 45 at 60": lambda rng: np.repeat([-40, 60], [5, 45]),
}
"""The true effects of synthetic people. All are positive in the first three, and some are not in the others."""


def outcome(effects: np.ndarray, rng: np.random.Generator) -> tuple[float, bool]:
    """Return the Bayes factor of "everyone" against its complement, and whether a winner was withheld."""
    person, x = np.indices((len(effects), 2, 50))[:2].reshape(2, -1)
    rt = rng.normal(rng.normal(700, 80, len(effects))[person] + effects[person] * x, 150)
    model = bih.multilevel("rt ~ x + (x | id)", pd.DataFrame({"id": person, "x": x, "rt": rt}))
    result = bih.evaluate(model, "coef[:, x] > 0", precision=0.1, random_seed=rng)
    return result.table.bf_c["H1"], "H1 is left undecided" in result.checks.action.tolist()


def main() -> None:
    """Print the share of tenfold Bayes factors to each side, and of those that the verdict lets stand."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="?", type=int, default=100)
    runs, rng = parser.parse_args().runs, np.random.default_rng(1)
    heading(
        "Shapes",
        "True effects",
        "Tenfold for",
        "And not withheld",
        "Tenfold against",
        "And not withheld",
    )
    for name, draw in SHAPES.items():
        factors, is_withheld = map(
            np.array, zip(*(outcome(draw(rng), rng) for _ in range(runs)), strict=True)
        )
        sides = factors > 10, factors < 0.1
        line(name, *(f"{x.mean():.0%}" for side in sides for x in (side, side & ~is_withheld)))


if __name__ == "__main__":
    main()
