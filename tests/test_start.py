"""What the first call has to load."""

import subprocess
import sys


def loaded(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_the_import_alone_loads_no_model():
    assert not loaded("import bih_pymc") & {"pymc", "numpy"}


def test_the_amnesia_study_needs_no_kernel_and_no_plot():
    modules = loaded("from bih_pymc.__main__ import main; main()")
    assert not modules & {
        "numba",
        "scipy.stats",
        "scipy.optimize",
        "matplotlib",
        "arviz",
        "pydantic",
    }
