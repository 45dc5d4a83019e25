"""Newton's climb, against a density whose mode and curvature are known."""

import numpy as np
import pytest

from bih_pymc.probability.sampling.integrand import gradient_from_heights, precision_from_heights
from bih_pymc.probability.sampling.peaks import Peaked


class Beta(Peaked):
    """Beta(20, 20), whose log has a curvature of 152 at one half."""

    def __init__(self, mode, sd):
        self.mode, self.chol = np.array([mode]), np.array([[sd]])

    def values(self, points):
        return points

    def log_density(self, points):
        return 19 * np.log((points * (1 - points)).clip(0))[:, 0]

    def gradient(self, points):
        return gradient_from_heights(self, points)

    def precision(self, point):
        return precision_from_heights(self, point)


@pytest.mark.parametrize(("mode", "sd"), [(0.4, 0.1), (0.01, 0.1), (0.999, 1), (0.5, 100)])
def test_differences_that_leave_the_support_do_not_collapse_the_shape(mode, sd):
    found = Beta(mode, sd).climb(0.1)
    assert found.is_whitened
    assert found.mode[0] == pytest.approx(0.5, abs=0.01)
    assert found.chol[0, 0] == pytest.approx(152**-0.5, rel=0.1)


def test_a_climb_that_finds_no_shape_says_so():
    assert not Beta(2.0, 0.1).climb(0.1).is_whitened
