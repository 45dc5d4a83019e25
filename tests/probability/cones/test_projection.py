"""Restricted maxima and the check of a likelihood's shape, against closed forms."""

import numpy as np
import pytest
from scipy import optimize, stats

from bih_pymc.errors import ModelError
from bih_pymc.probability.cones.estimates import (
    LikelihoodSurface,
    PointEstimate,
    require_normal_shape,
)
from bih_pymc.probability.cones.projection import Slacks, maximised

COUNTS = np.array([12.0, 30, 18, 50])
POINT = PointEstimate(range(4), COUNTS, np.diag(np.sqrt(COUNTS)))
POISSON = LikelihoodSurface(lambda rates, _: stats.poisson.logpmf(COUNTS, rates).sum())
STEPS = np.diff(np.eye(4), axis=0)
ORDER = Slacks(STEPS @ POINT.cov_factor, STEPS @ COUNTS)
NONE = ORDER.taking(slice(0))


def test_the_normal_maximum_under_an_order_is_the_weighted_isotonic_regression():
    step, log_value = maximised(POINT, None, NONE, ORDER)
    expected = optimize.isotonic_regression(COUNTS, weights=1 / COUNTS).x
    assert COUNTS + POINT.cov_factor @ step == pytest.approx(expected)
    assert log_value == pytest.approx(stats.norm.logpdf(expected, COUNTS, COUNTS**0.5).sum())


@pytest.mark.parametrize(
    ("constraints", "expected"), [((NONE, ORDER), [12, 24, 24, 50]), ((ORDER, NONE), [27.5] * 4)]
)
def test_poisson_rates_are_pooled_to_their_mean(constraints, expected):
    step, log_value = maximised(POINT, POISSON, *constraints)
    assert COUNTS + POINT.cov_factor @ step == pytest.approx(expected, abs=0.01)
    assert log_value == pytest.approx(POISSON.log_value(expected, None), abs=1e-6)


def test_constraints_that_no_step_meets_are_refused():
    with pytest.raises(ModelError, match="No value"):
        maximised(POINT, None, NONE, Slacks(np.outer([1, -1], np.eye(4)[0]), np.full(2, -1.0)))


def test_only_a_standard_error_that_misses_the_likelihood_is_refused():
    point = PointEstimate(range(4), COUNTS, POINT.cov_factor * [1, 1, 0.1, 1], likelihood=POISSON)
    with pytest.raises(ModelError, match="estimate of 'c' is infinite"):
        require_normal_shape(point, dict(enumerate("abcd")), "")
