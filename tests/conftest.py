import os

import pytest
from hypothesis import HealthCheck, settings

import bih_pymc as bih
from bih_pymc.probability.density import UnsuitedError
from bih_pymc.probability.sampling.integrator import Integrator
from tests import examples

# The workers inherit this. Each has a core, on which a second thread of BLAS would only spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def amnesia():
    return bih.anova_from_stats(bih.load_dataset("did"))


@pytest.fixture
def scores():
    return examples.scores()


@pytest.fixture
def only_smc(monkeypatch):
    """Make importance sampling give up, which leaves sequential Monte Carlo."""

    def give_up(*_):
        raise UnsuitedError("The test rules importance sampling out.")

    monkeypatch.setattr(Integrator, "evidence", give_up)
