import numpy as np
import pytest

import bih_pymc as bih
from bih_pymc.probability.independent.stars import Star


@pytest.mark.parametrize("text", ["a > b > c", "a > {b, c, d}", "{a, b} > 2*c + 1 > d"])
@pytest.mark.parametrize("spread", [0.3, 3, 40])
def test_one_integral_gives_what_the_kernel_gives(text, spread, monkeypatch):
    rng, calls, integrate = np.random.default_rng(1), [], Star.log_masses
    studies = [
        bih.from_estimates(
            dict(zip("abcd", rng.normal(0, spread, 4), strict=True)),
            np.diag(rng.uniform(0.5, 2, 4)),
            50,
        )
        for _ in range(5)
    ]
    monkeypatch.setattr(Star, "log_masses", lambda *given: calls.append(1) or integrate(*given))
    found = [bih.evaluate(study, text).table.log_fit["H1"] for study in studies]
    assert calls
    monkeypatch.setattr(Star, "of", lambda *_: None)
    expected = [bih.evaluate(study, text).table.log_fit["H1"] for study in studies]
    assert found == pytest.approx(expected, rel=1e-6, abs=1e-7)
