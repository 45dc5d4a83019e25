"""Compile a kernel, and keep it on disk."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import njit

_CALLEES = ("truncated.py", "matrices.py")


def chained(function: Callable[..., Any]) -> Any:
    """Compile a kernel that calls those of another file.

    numba's cache would not notice a change to the callee, so the name holds a digest of it.
    """
    function.__qualname__ += f"_{_DIGEST}"
    return njit(cache=True, error_model="numpy")(function)


_DIGEST = hashlib.sha256(
    b"".join(Path(__file__).with_name(name).read_bytes() for name in _CALLEES)
).hexdigest()[:8]
