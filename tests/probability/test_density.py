"""Newton's method and importance sampling, against a density whose mode and curvature are known."""

import numpy as np
import pytest
from scipy.special import betaln

from bih_pymc.probability.density import Density, Structure, UnsuitedError
from bih_pymc.probability.estimate import Effort
from bih_pymc.probability.sampling.integrator import Integrator


class Beta(Density):
    """Beta(20, 20), whose log has a curvature of 152 at one half."""

    positions, work, has_draws, has_gradient = [0], 1e3, False, False
    structure = Structure(may_have_modes=False)

    def __init__(self, mode, sd):
        self.mode, self.chol = np.array([mode]), np.array([[sd]])

    def values(self, points):
        return points

    def log_density(self, points):
        self.spent += len(points)
        return 19 * np.log((points * (1 - points)).clip(0))[:, 0]


@pytest.mark.parametrize(("mode", "sd"), [(0.4, 0.1), (0.01, 0.1), (0.999, 1), (0.5, 100)])
def test_differences_that_leave_the_support_do_not_collapse_the_shape(mode, sd):
    found = Beta(mode, sd).find_mode(0.1)
    assert found.is_whitened
    assert found.mode[0] == pytest.approx(0.5, abs=0.01)
    # No simulation: second differences over 0.4 SD miss the curvature by a few percent.
    assert found.chol[0, 0] == pytest.approx(152**-0.5, rel=0.1)


def test_a_search_that_finds_no_shape_says_so():
    assert not Beta(2.0, 0.1).find_mode(0.1).is_whitened


def integral_of_beta(sd):
    """Integrate from a guess at the SD that no search has mended."""
    rng = np.random.default_rng(1)
    return Integrator(Beta(0.5, sd), rng).evidence(Effort(0.01, rng))


@pytest.mark.parametrize("sd", [0.08, 1e-3])
def test_a_narrow_proposal_is_widened(sd):
    found = integral_of_beta(sd)
    assert found.log_value == pytest.approx(betaln(20, 20), abs=4 * found.mcse)


@pytest.mark.parametrize("sd", [1e-20, 1e-150])
def test_a_proposal_that_rounding_collapses_is_refused(sd):
    with pytest.raises(UnsuitedError):
        integral_of_beta(sd)
