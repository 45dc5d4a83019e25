"""Print the calibration's tables: `python -m calibration [--quick] [part ...]`."""

import argparse
import sys
from itertools import pairwise

from benchmarks.timing import heading, line
from calibration import errors, probabilities, ranks
from calibration.check import LIMIT

PARTS = {
    "probabilities": (
        probabilities.CHECKS,
        [f"p {low:g} to {high:g}" for low, high in pairwise(probabilities.BINS)],
    ),
    "ranks": (ranks.CHECKS, []),
    "errors": (errors.CHECKS, ["Within two errors", "Mean miss, in errors"]),
}


def main() -> int:
    """Run the checks. In full, each must pass as it is, and fail with the planted fault."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=list(PARTS), metavar="part")
    parser.add_argument("--quick", action="store_true", help="run far fewer simulations")
    arguments, failed = parser.parse_args(), False
    for part in arguments.parts or PARTS:
        checks, columns = PARTS[part]
        heading(part.capitalize(), "Case", "Runs", *columns, "Worst z", "With the fault")
        for check in checks:
            count = check.quick if arguments.quick else check.full
            found = check.run(count)
            line(
                check.name,
                f"{count:,}",
                *found.figures,
                f"{found.worst:.1f}",
                f"{found.planted:.1f}",
            )
            failed |= not (found.worst < LIMIT and (arguments.quick or found.planted > LIMIT))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
