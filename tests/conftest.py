import pytest
from hypothesis import HealthCheck, settings

import bih_pymc as bih
from tests import examples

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
