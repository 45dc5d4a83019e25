"""Settings that the tests and the docstrings' examples share."""

import os

import pytest

os.environ["MPLBACKEND"] = "agg"
# The tests run side by side, and threads of their own would only get in each other's way.
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")
