"""Kernels compile whether or not they can be kept on disk."""

import numba
import pytest

from bih_pymc.probability.kernels.compiling import compiled


def double(x):
    return 2 * x


def test_a_kernel_compiles_where_numba_has_no_folder_to_write_to(monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "UserProvidedCacheLocator")
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    with pytest.raises(RuntimeError, match="no locator"):
        numba.njit(cache=True)(double)
    assert compiled()(double)(3) == 6
