"""Compile a kernel when it is first called, and keep it on disk."""

import hashlib
from collections.abc import Callable
from functools import cached_property, update_wrapper
from pathlib import Path
from typing import Any

from bih_pymc.progress import interruptible

_CALLEES = [Path(__file__).with_name(name) for name in ("truncated.py", "matrices.py")]
_DIGEST = hashlib.sha256(b"".join(map(Path.read_bytes, _CALLEES))).hexdigest()[:8]
_NDTRI = "bih_ndtri"


class NormalQuantile:
    """SciPy's `ndtri` within a kernel, linked by name because numba cannot cache a function pointer."""

    @property
    def _numba_type_(self) -> Any:
        from numba import types

        return types.ExternalFunction(_NDTRI, types.float64(types.float64, types.intc))


class Kernel:
    """A function for numba, which is slow to import and which many calls do without."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        update_wrapper(self, function)
        self._function, self._options, self._has_run = function, options, False

    @cached_property
    def _dispatcher(self) -> Any:
        from llvmlite.binding import add_symbol
        from numba import njit
        from numba.extending import get_cython_function_address

        add_symbol(_NDTRI, get_cython_function_address("scipy.special.cython_special", "ndtri"))
        try:
            return njit(cache=True, error_model="numpy", **self._options)(self._function)
        except RuntimeError:  # numba found no folder that it may write to.
            return njit(error_model="numpy", **self._options)(self._function)

    @property
    def _numba_type_(self) -> Any:
        """What numba takes this for, where another kernel calls it."""
        return self._dispatcher._numba_type_

    def __call__(self, *arguments: Any) -> Any:
        """Run the compiled function."""
        if self._has_run:
            return self._dispatcher(*arguments)
        with interruptible():
            result = self._dispatcher(*arguments)
        self._has_run = True
        return result

    def __reduce__(self) -> str:
        return self._function.__name__


def compiled(**options: bool | set[str]) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that compiles a kernel, with some more of numba's options."""
    return lambda function: Kernel(function, options)


def chained(function: Callable[..., Any]) -> Any:
    """Compile a kernel that calls those of another file.

    numba's cache would not notice a change to the callee, so the name holds a digest of it.
    """
    function.__qualname__ += f"_{_DIGEST}"
    return compiled()(function)
