"""Partial orders on independent normals, against closed forms and SciPy's quadrature."""

import math

import numpy as np
import pytest
from scipy import integrate
from scipy.special import log_ndtr, ndtr

from bih_pymc.probability.estimate import Route
from bih_pymc.probability.independent.orders import as_order
from bih_pymc.probability.independent.quadrature import order_mass
from tests.probability.masses import hypothesis

MEANS, SDS = np.array([0.3, -1, 2, 0.5, 1]), np.array([1, 0.2, 3, 0.7, 1.5])


def masses(text, means=MEANS, sds=SDS):
    order = as_order(hypothesis(text).regions[0].linear)
    means, sds = (
        np.atleast_2d(x)[:, list(order.poset.labels)] for x in np.broadcast_arrays(means, sds)
    )
    return order_mass(order, means, sds, np.ones(len(means)))


def assert_masses(found, log_expected):
    """Check within four reported errors. The 1e-8 is for rounding and SciPy's quadrature."""
    errors = np.exp(found.log_error - found.log_value)
    assert (np.abs(found.log_value - log_expected) <= 1e-8 + 4 * errors).all()


def below(x, *which):
    return math.prod(ndtr((x - MEANS[k]) / SDS[k]) for k in which)


def above(x, *which):
    return math.prod(ndtr((MEANS[k] - x) / SDS[k]) for k in which)


def mean_over(k, function, low=-np.inf):
    def integrand(z):
        return math.exp(-(z**2) / 2) / math.sqrt(2 * math.pi) * function(MEANS[k] + SDS[k] * z)

    start = max((low - MEANS[k]) / SDS[k], -10)
    return integrate.quad(integrand, start, 10, epsabs=0, epsrel=1e-10, limit=200)[0]


def test_exchangeable_variables_have_their_orderings_counted():
    found = masses("a > {b, c} > d", np.ones(4), np.full(4, 2.0))
    assert found.routes == {Route.ORDERINGS}
    assert found.log_value == pytest.approx([math.log(2 / 24)])


def test_a_pair_has_a_normal_tail_for_each_row_however_far_out():
    gaps = np.array([-100.0, -10, -1, 0.5, 4])
    found = masses("a > b", np.column_stack([gaps, 0 * gaps]), np.array([0.6, 0.8]))
    assert_masses(found, log_ndtr(gaps))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a > b > c", mean_over(1, lambda x: above(x, 0) * below(x, 2))),
        ("{a, b} > c > {d, e}", mean_over(2, lambda x: above(x, 0, 1) * below(x, 3, 4))),
        ("a > 2*d + 1", mean_over(3, lambda x: above(2 * x + 1, 0))),
        ("a > d > 1", mean_over(3, lambda x: above(x, 0), low=1)),
        (
            # The greater of the lower two is either one.
            "{a, c} > {d, e}",
            mean_over(3, lambda x: above(x, 0, 2) * below(x, 4))
            + mean_over(4, lambda x: above(x, 0, 2) * below(x, 3)),
        ),
    ],
)
def test_orders_that_are_one_integral(text, expected):
    assert_masses(masses(text), math.log(expected))


def test_a_row_that_conflicts_by_thousands_of_sds_is_left_to_other_routes():
    found = masses("a > b > c > d", np.array([[0, 1e4, 0, 0], [0, 1, 0, 0]]), np.ones(4))
    assert np.isnan(found.log_value).tolist() == [True, False]
