"""Compile a kernel, and keep it on disk."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import njit


def chained(function: Callable[..., Any]) -> Any:
    """Compile a kernel that calls, or is called by, those of another file.

    numba's cache would not notice a change to the callee, so the name holds a digest of it.
    """
    function.__qualname__ += f"_{_DIGEST}"
    return njit(cache=True, error_model="numpy")(function)


_DIGEST = hashlib.sha256(Path(__file__).with_name("truncated.py").read_bytes()).hexdigest()[:8]
