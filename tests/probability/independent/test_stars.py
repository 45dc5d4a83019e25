"""The single integral of a star, against a closed form and against the kernel."""

import numpy as np
import pytest

from bih_pymc.probability.independent.stars import Star
from tests.probability.independent.test_quadrature import assert_masses, masses


@pytest.fixture
def calls(monkeypatch):
    made, integrate = [], Star.log_masses
    monkeypatch.setattr(Star, "log_masses", lambda *given: made.append(1) or integrate(*given))
    return made


def test_three_centred_normals_are_ordered_as_sheppards_formula_says(calls):
    a, b, c = variances = np.array([1.0, 0.5, 2])
    correlation = -b / np.sqrt((a + b) * (b + c))
    found = masses("a > b > c", np.zeros(3), np.sqrt(variances))
    assert_masses(found, np.log(1 / 4 + np.arcsin(correlation) / (2 * np.pi)))
    assert calls


@pytest.mark.parametrize("text", ["a > b > c", "a > {b, c, d}", "{a, b} > 2*c + 1 > d"])
@pytest.mark.parametrize("spread", [0.3, 3, 40])
def test_one_integral_gives_what_the_kernel_gives(text, spread, calls, monkeypatch):
    rng = np.random.default_rng(1)
    studies = [(rng.normal(0, spread, 4), rng.uniform(0.5, 2, 4) ** 0.5) for _ in range(5)]
    found = np.ravel([masses(text, *study).log_value for study in studies])
    assert calls
    monkeypatch.setattr(Star, "of", lambda *_: None)
    expected = np.ravel([masses(text, *study).log_value for study in studies])
    assert found == pytest.approx(expected, rel=1e-6, abs=1e-7)
