"""Timing, and the table in which ratios are printed."""

import time
from collections.abc import Callable

from bih_pymc.hypotheses.cells import overlaps
from bih_pymc.probability.independent.orders import as_order


def forget_hypotheses() -> None:
    """Clear the caches, so that a repeat does not profit from having seen the same hypothesis."""
    as_order.cache_clear()
    overlaps.cache_clear()


def seconds[T](call: Callable[[], T], repeats: int = 5) -> tuple[float, T]:
    """Return the least wall time of repeat calls, after one that warms up, and a result."""
    result, times = call(), []
    for _ in range(repeats):
        forget_hypotheses()
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def heading(title: str, *columns: str) -> None:
    """Start a Markdown table."""
    print(f"\n{title}\n")
    line(*columns)
    line(*["---"] * len(columns))


def line(*cells: object) -> None:
    """Print a row of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def duration(value: float) -> str:
    """Write a time in a fitting unit."""
    return f"{1e3 * value:.3g} ms" if value < 0.9995 else f"{value:.3g} s"
