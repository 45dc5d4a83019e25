"""Compile a kernel, and keep it on disk."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import njit

_CALLEES = [Path(__file__).with_name(name) for name in ("truncated.py", "matrices.py")]
_DIGEST = hashlib.sha256(b"".join(map(Path.read_bytes, _CALLEES))).hexdigest()[:8]


def compiled(**options: bool | set[str]) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that compiles a kernel, with some more of numba's options."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, error_model="numpy", **options)(function)
        except RuntimeError:  # numba found no folder that it may write to.
            return njit(error_model="numpy", **options)(function)

    return decorate


def chained(function: Callable[..., Any]) -> Any:
    """Compile a kernel that calls those of another file.

    numba's cache would not notice a change to the callee, so the name holds a digest of it.
    """
    function.__qualname__ += f"_{_DIGEST}"
    return compiled()(function)
