"""Print how often each law fails in each family: `python -m calibration.laws [runs] [pattern]`."""

import argparse
import re
import sys
from collections.abc import Callable
from functools import partial

from scipy import stats

from benchmarks.timing import heading, line
from calibration.laws.designs import DESIGNS, Design
from calibration.laws.statements import LAWS, Figure, Law
from calibration.laws.subjects import SUBJECTS

_OF_RATES = 5
"""A law about a rate gets this many times the runs of one that must hold in every study."""


def _failures(law: Law | Design, figure: Callable[[int], Figure], runs: int) -> tuple[str, bool]:
    """Return the failures out of the runs, and whether the law's rate can explain them."""
    runs *= _OF_RATES if law.rate else 1
    count = sum(not figure(seed).lies_within(law.limits) for seed in range(runs))
    return f"{count}/{runs}", count <= stats.binom.isf(0.001, runs, law.rate)


def main() -> int:
    """Simulate each law in the families whose names match, and then in the designs that do."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="?", type=int, default=10)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--laws", default="", help="a pattern for the names of the laws")
    arguments, found = parser.parse_args(), []
    laws = [law for law in LAWS if re.search(arguments.laws, law.name)]
    heading("Families", "Family", *(law.name for law in laws))
    for subject in (each for each in SUBJECTS if re.search(arguments.pattern, each.name)):
        cells = [
            _failures(law, partial(law.figure, subject), 1 if law.is_costly else arguments.runs)
            if law.applies(subject)
            else ("", True)
            for law in laws
        ]
        line(subject.name, *(text for text, _ in cells))
        found += cells
    heading("Designs", "Design", "Failures")
    for design in (each for each in DESIGNS if re.search(arguments.pattern, each.name)):
        found.append(_failures(design, design.figure, 4 * arguments.runs))
        line(design.name, found[-1][0])
    return int(not all(holds for _, holds in found))


if __name__ == "__main__":
    sys.exit(main())
