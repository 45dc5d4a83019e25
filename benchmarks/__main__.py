"""Print the benchmark's tables: `python -m benchmarks [part ...]`."""

import importlib
import logging
import sys

PARTS = ["exact", "sampling", "hard", "families", "generalized", "relations", "workflow"]

if __name__ == "__main__":
    parts = [importlib.import_module(f"benchmarks.{name}") for name in sys.argv[1:] or PARTS]
    logging.getLogger("pymc").setLevel(logging.ERROR)
    for part in parts:
        part.run()
