"""Print the benchmark's tables: `python -m benchmarks [part ...]`."""

import argparse
import importlib
import logging

PARTS = [
    "exact",
    "sampling",
    "hard",
    "latent",
    "families",
    "generalized",
    "relations",
    "criteria",
    "checks",
    "workflow",
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument(
        "parts", nargs="*", help=f"of {', '.join(PARTS)} and sweep; by default all but sweep"
    )
    parser.add_argument(
        "--rows", default="", help='a regular expression for the sweep\'s "model: call size"'
    )
    parser.add_argument(
        "--timeout", type=float, default=60.0, help="the seconds for one call of the sweep"
    )
    given = parser.parse_args()
    parts = {name: importlib.import_module(f"benchmarks.{name}") for name in given.parts or PARTS}
    logging.getLogger("pymc").setLevel(logging.ERROR)
    for name, part in parts.items():
        part.run(*((given.rows, given.timeout) if name == "sweep" else ()))
