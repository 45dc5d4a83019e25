"""The masses of one call do not contradict each other."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special

import bih_pymc as bih
from bih_pymc.probability.estimate import Estimate
from bih_pymc.probability.sampling.integrator import Integrator
from tests.checks import assert_factor, first
from tests.user_models import normal_means


@pytest.fixture
def losing(monkeypatch):
    """Make importance sampling lose all but a millionth of the first hypothesis's mass."""
    mass = Integrator.mass

    def short(self, hypothesis, *others):
        return mass(self, hypothesis, *others) * Estimate(-np.log(1e6) * (hypothesis.name == "H1"))

    monkeypatch.setattr(Integrator, "mass", short)


def test_a_whole_is_never_less_than_its_part(losing):
    model, idata = normal_means([-0.5, 0.0])
    result = bih.evaluate(model, "a > 0; a > 0 & b > 0", idata=idata, random_seed=1)
    whole, part = result.table.loc["H1"], result.table.loc["H2"]
    assert whole.fit >= part.fit
    assert_factor(whole, 2 * special.ndtr(-50 / 101**0.5), errors=1)
    assert "contradicted" in " ".join(result.notes)


def test_an_estimate_below_what_the_chains_show_is_made_again(losing):
    model, idata = normal_means([-0.2])
    row = first(model, "a > 0", idata=idata)
    assert row.method == "staged sampling"
    assert_factor(row, 2 * special.ndtr(-20 / 101**0.5))


def test_if_stages_fall_short_too_the_error_covers_both(losing, monkeypatch):
    def short(*_):
        return replace(Estimate(-12.0), mcse=0.01)

    monkeypatch.setattr("bih_pymc.probability.choice.smc_mass", short)
    model, idata = normal_means([-0.2])
    row = first(model, "a > 0", idata=idata)
    assert row.log_fit == pytest.approx(special.log_ndtr(-20 / 101**0.5), abs=0.5)
    assert row.mcse_u > 1
