"""Each way to a mass under independent Dirichlets, against closed forms and SciPy's quadrature."""

import math

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

from bih_pymc.errors import HypothesisError
from bih_pymc.probability.dirichlet.distribution import Dirichlets, LogGammas
from tests.probability.masses import assert_estimate, effort, hypothesis

CELLS = Dirichlets(np.array([3.0, 5, 2, 4]), np.zeros(4, int))
RATES = Dirichlets(np.array([3.0, 5, 6, 2]), np.array([0, 0, 1, 1]))
"""The rates a and c are Beta(3, 5) and Beta(6, 2)."""
OVERLAP = special.beta(8, 6) / special.beta(3, 5) / special.beta(6, 2)


def mass(distribution, text):
    return distribution.mass(hypothesis(text), effort())


def quad(function, low=0, high=1):
    return integrate.quad(function, low, high, epsabs=0, epsrel=1e-10)[0]


def rate_above(first, second):
    return quad(lambda x: stats.beta.pdf(x, *first) * special.betainc(*second, x))


def test_a_full_order_of_exchangeable_cells_has_mass_one_over_k_factorial():
    alike = Dirichlets(np.full(6, 0.7), np.zeros(6, int))
    assert_estimate(mass(alike, "a > b > c > d > e").inside, 1 / math.factorial(5))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a > b", stats.beta.sf(1 / 2, 3, 5)),
        ("a + c > 2*b", stats.beta.sf(2 / 3, 5, 5)),
        ("a > 0.4", stats.beta.sf(0.4, 3, 11)),
        ("a / b > 1.5", stats.beta.sf(0.6, 3, 5)),
        ("log(a / b) > 1", stats.beta.sf(special.expit(1), 3, 5)),
        ("a / (a + b) > 0.3 & a + b > 0.5", stats.beta.sf(0.3, 3, 5) * stats.beta.sf(0.5, 8, 6)),
        ("a / (a + b) > c / (c + d)", rate_above((3, 5), (2, 4))),
        ("a * d > b * c", rate_above((3, 5), (2, 4))),
        ("log(a * d / (b * c)) > 0", rate_above((3, 5), (2, 4))),
    ],
)
def test_sums_rates_odds_and_odds_ratios_are_integrated(text, expected):
    found = mass(CELLS, text)
    assert_estimate(found.inside, expected, "quadrature")
    assert_estimate(found.outside, 1 - expected)


def test_a_tie_of_cells_has_the_density_of_their_split_over_their_total():
    mean_inverse_total = (14 - 1) / (8 - 1)
    expected = stats.beta.pdf(0.5, 3, 5) / 2 * mean_inverse_total
    assert_estimate(mass(CELLS, "a = b").inside, expected, "quadrature")


def test_a_tie_of_rates_is_a_ratio_of_beta_functions():
    assert_estimate(mass(RATES, "a = c").inside, OVERLAP, "quadrature")
    assert_estimate(mass(RATES, "a = c > 0.6").inside, OVERLAP * stats.beta.sf(0.6, 8, 6))


def test_sums_that_overlap_are_counted():
    # Both hold if the lesser of the gamma variables a and c exceeds d - b.
    gammas = np.random.default_rng(2).gamma(CELLS.shapes, size=(1_000_000, 4))
    share = np.mean(gammas[:, [0, 2]].min(axis=1) > gammas[:, 3] - gammas[:, 1])
    found = mass(CELLS, "a + b > d & b + c > d").outside
    assert found.method == "counted draws"
    error = math.hypot(found.mcse, (share / (1 - share) / len(gammas)) ** 0.5)
    assert found.log_value == pytest.approx(math.log(1 - share), abs=4 * error)


def test_a_rare_event_and_a_curved_tie_take_importance_sampling():
    rare = quad(lambda x: stats.beta.pdf(x, 3, 5) * special.betainc(6, 2, x - 0.6), 0.6)
    assert_estimate(
        mass(RATES, "a - c > 0.6 & a + c > 0.1").inside, rare, "importance sampling around modes"
    )
    density = quad(lambda x: stats.beta.pdf(x**2, 3, 5) * stats.beta.pdf(x, 6, 2))
    assert_estimate(mass(RATES, "a = c**2").inside, density, "importance sampling around modes")


def test_what_a_nearly_certain_union_leaves_out_is_bounded_by_one_region():
    far = Dirichlets(np.array([900.0, 100, 500, 500]), np.zeros(4, int))
    outside = mass(far, "a > b or a * c + b > d").outside
    assert outside.bound
    assert outside.log_value == pytest.approx(stats.beta.logcdf(0.5, 900, 100), rel=1e-4)


def test_a_contradiction_between_rates_is_refused():
    with pytest.raises(HypothesisError, match="contradict each other"):
        mass(CELLS, "a / (a + b) > 0.6 & 2 * a / (b + a) < 1")


def test_the_gradient_is_that_of_the_density_and_its_values():
    target, rng = LogGammas(CELLS, [0, 2]), np.random.default_rng(1)
    point, cotangent = target.draw_points(rng, 1), rng.normal(size=(1, 2))

    def tilted(x):
        return (
            target.log_density_and_gradient(x[None], cotangent)[0][0]
            + cotangent[0] @ target.values(x[None])[0]
        )

    expected = optimize.approx_fprime(point[0], tilted, 1e-7)
    assert target.log_density_and_gradient(point, cotangent)[1][0] == pytest.approx(
        expected, abs=1e-5
    )
