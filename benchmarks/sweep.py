"""Every public call on every family and source, at a usual size and at ten times that, worst first."""

import math
import re
import signal
import sys
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import bih_pymc as bih
from benchmarks import plain
from benchmarks.sweep_subjects import SUBJECTS, Subject
from benchmarks.sweep_targets import targets
from benchmarks.timing import duration, forget_hypotheses, heading, line, seconds

SIZES = {"usual": 1, "tenfold": 10}
LIMIT = 3
"""The most plain fits that a call may take at the usual size."""
_REVERSAL = str.maketrans("<>", "><")

type Call = Callable[[], object]


class Cost(NamedTuple):
    """The time of a call, which is infinite past the timeout, and its peak memory in bytes."""

    seconds: float
    memory: float


class _Timeout(BaseException):
    """No `except Exception` of the package may swallow it."""


def calls(subject: Subject) -> dict[str, Callable[[], Call | None]]:
    """Return for each public call a function that prepares it; None if it does not apply."""
    model = cache(lambda: subject.build(subject.data))
    chains = cache(lambda: {"idata": subject.chains(model())} if subject.chains else {})
    both, quiet = [subject.order, subject.equality], {"progressbar": False}
    weighed = quiet | subject.options
    result = cache(lambda: bih.evaluate(model(), both, **chains(), **weighed))
    monitor = partial(bih.sequential, subject.build, subject.data, both, looks=5)
    return {
        "build": lambda: partial(subject.build, subject.data),
        "evaluate": lambda: partial(bih.evaluate, model(), both, **chains(), **weighed),
        "evaluate, contradicted": lambda: partial(
            bih.evaluate, model(), subject.order.translate(_REVERSAL), **chains(), **weighed
        ),
        "exploratory": lambda: partial(bih.exploratory, model(), **chains(), **weighed),
        "goric": lambda: partial(bih.goric, model(), subject.order, **chains(), **quiet),
        "marginal_likelihood": lambda: partial(
            bih.marginal_likelihood, model(), **chains(), **quiet
        ),
        "sample": lambda: partial(bih.sample, model(), subject.order, **quiet),
        "constrain": lambda: partial(bih.constrain, model(), subject.order),
        "sensitivity": lambda: partial(bih.sensitivity, model(), both, **chains(), **weighed),
        "predictive_criteria": lambda: partial(
            bih.predictive_criteria, model(), subject.order, **quiet
        ),
        "sequential": lambda: monitor if subject.has_rows else None,
        "synthesize": lambda: partial(bih.synthesize, [result(), _other_study()]),
        "estimates": lambda: result().estimates,
        "diagnose": lambda: result().diagnose,
        "report": lambda: result().report,
        "plot": lambda: partial(_plotted, result()),
        "save and load": lambda: partial(_reloaded, result()),
    }


def _other_study() -> bih.Evaluation:
    return bih.evaluate(bih.from_estimates({"b": 0.3}, [[0.01]], 200), "b > 0; b = 0")


def _plotted(result: bih.Evaluation) -> None:
    from matplotlib import pyplot

    result.plot()
    pyplot.close("all")


def _reloaded(result: bih.Evaluation) -> None:
    with tempfile.TemporaryDirectory() as folder:
        result.save(path := Path(folder, "result.json"))
        bih.load_result(path)


def _cells(pattern: str) -> Iterator[tuple[str, str, float, Callable[[], Call | None]]]:
    """Yield the row, the size, the limit and the preparation of each cell that matches."""
    for name, limit, call in targets():
        if re.search(pattern, f"target: {name} usual"):
            yield f"target: {name}", "usual", limit, lambda call=call: call
    for name, subject in SUBJECTS.items():
        for size, factor in SIZES.items():
            for call, prepare in calls(subject(factor)).items():
                if re.search(pattern, f"{name}: {call} {size}"):
                    yield f"{name}: {call}", size, LIMIT, prepare


def _cost(prepare: Callable[[], Call | None], timeout: float) -> Cost | None:
    """Trace the memory of a first call, which also warms up, and time a second."""

    def interrupt(*_: object) -> None:
        raise _Timeout

    signal.signal(signal.SIGALRM, interrupt)
    memory = math.nan
    try:
        signal.setitimer(
            signal.ITIMER_REAL, 3 * timeout
        )  # Tracing and compiling slow the first call.
        if (call := prepare()) is None:
            return None
        tracemalloc.start()
        call()
        memory = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        forget_hypotheses()
        signal.setitimer(signal.ITIMER_REAL, timeout)
        start = time.perf_counter()
        call()
        return Cost(time.perf_counter() - start, memory)
    except _Timeout:
        return Cost(math.inf, memory)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        tracemalloc.stop()


def run(pattern: str = "", timeout: float = 60.0) -> None:
    """Print the cells whose "model: call size" matches a regular expression."""
    warnings.simplefilter("ignore")
    unit, _ = seconds(partial(plain.fit, bih.anova_from_stats(bih.load_dataset("did"))), 3)
    rows: dict[tuple[str, float], dict[str, Cost]] = {}
    for name, size, limit, prepare in _cells(pattern):
        try:
            cost = _cost(prepare, timeout)
        except Exception as error:  # Most are refusals, as of `sample` on stored draws.
            print(
                f"{name} {size}: {type(error).__name__}: {str(error).splitlines()[0]}",
                file=sys.stderr,
            )
            continue
        if cost:
            rows.setdefault((name, limit), {})[size] = cost
            print(
                f"{name} {size}: {cost.seconds / unit:.2f}, {cost.memory / 1e6:.0f} MB",
                file=sys.stderr,
            )

    def excess(row: tuple[str, float]) -> float:
        return max(cost.seconds / SIZES[size] for size, cost in rows[row].items()) / row[1]

    def shown(cost: Cost | None) -> tuple[str, str]:
        if cost is None:
            return "", ""
        fits = (
            f"over {timeout / unit:.0f}"
            if cost.seconds == math.inf
            else f"{cost.seconds / unit:.2f}"
        )
        return fits, "" if math.isnan(cost.memory) else f"{cost.memory / 1e6:.0f} MB"

    columns = "Call", "Limit", "Usual size", "Memory", "Ten times", "Memory"
    heading(f"The sweep, in plain fits of {duration(unit)}", *columns)
    for row in sorted(rows, key=excess, reverse=True):
        line(*row, *(cell for size in SIZES for cell in shown(rows[row].get(size))))
