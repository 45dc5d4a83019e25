"""A progress bar that appears only once a task has proved slow, and Ctrl-C while code compiles."""

import signal
import threading
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

_PATIENCE = 1.5
"""Seconds."""


def tracked[T](items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yield the items, and show how far the loop over them has come."""
    total = len(items) if total is None and isinstance(items, Sized) else total
    began, bar = time.monotonic(), None
    try:
        for done, item in enumerate(items):
            if bar is None and time.monotonic() - began > _PATIENCE:
                console = Console(stderr=True)
                watched = console.is_terminal or console.is_jupyter
                bar = Progress(console=console, transient=True, disable=not watched)
                bar.add_task(description, total=total)
                bar.start()
            if bar is not None:
                bar.update(bar.task_ids[0], completed=done)
            yield item
    finally:
        if bar is not None:
            bar.stop()


@contextmanager
def interruptible() -> Iterator[None]:
    """Let Ctrl-C end a compilation as a `KeyboardInterrupt`.

    LLVM's callbacks swallow the exception, and numba then fails with a `RuntimeError` or goes on.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    pressed = []

    def interrupt(number: int, frame: object) -> None:
        pressed.append(number)
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if pressed:
            raise KeyboardInterrupt from None
