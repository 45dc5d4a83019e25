"""Orders, bounds and ties on independent variables of any distribution, against closed forms."""

import math

import numpy as np
import pytest
from scipy import special, stats

from bih_pymc.errors import ModelError
from bih_pymc.probability.independent.marginals import Marginal, independent_mass
from bih_pymc.probability.independent.tabulated import SPREAD, Tabulated, variance_marginal
from bih_pymc.probability.normal.mixture import NormalMixture
from tests.probability.masses import assert_estimate, hypothesis

EXPONENTIALS = {k: Marginal(stats.gamma, (1, 0, 1 / rate)) for k, rate in enumerate([1, 2, 3, 4])}
"""With the rates 1 to 4. Each is the least of some with a chance in proportion to its rate."""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a < b < c < d", 1 / 10 * 2 / 9 * 3 / 7),
        ("b < {a, c, d}", 2 / 10),
        ("{a, b} < {c, d}", 1 / 10 * 2 / 9 + 2 / 10 * 1 / 8),
        ("a < b & d < c", 1 / 3 * 4 / 7),
        ("3 * a < b", 1 / 7),
        ("a > b + 1", 2 / 3 * math.exp(-1)),
        ("0.5 < a < b", math.exp(-1.5) / 3),
        ("a < b or a < c", 1 - (2 / 6 * 3 / 4 + 3 / 6 * 2 / 3)),
        ("d > 30", math.exp(-120)),
    ],
)
def test_probabilities_of_exponentials(text, expected):
    mass = independent_mass(EXPONENTIALS, hypothesis(text))
    assert_estimate(mass.inside, expected, "quadrature")
    assert_estimate(mass.outside, 1 - expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a = b", 2 / 3),
        ("a = b = c", 1),
        ("a = b < d", 2 / 7),
        ("b = 0.5 & a < c", 2 * math.exp(-1) / 4),
    ],
)
def test_densities_of_ties(text, expected):
    assert_estimate(independent_mass(EXPONENTIALS, hypothesis(text)).inside, expected)


def test_what_a_nearly_certain_hypothesis_leaves_out_keeps_its_digits():
    assert_estimate(independent_mass(EXPONENTIALS, hypothesis("a < 40")).outside, math.exp(-40))


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (Marginal(stats.cauchy, (0, 1)), Marginal(stats.cauchy, (5, 2)), stats.cauchy.sf(5 / 3)),
        (Marginal(stats.norm, (0, 1)), Marginal(stats.norm, (8, 0.75)), special.ndtr(-8 / 1.25)),
        (Marginal(stats.beta, (0.5, 1)), Marginal(stats.beta, (4, 1)), 0.5 / 4.5),
        (
            Marginal(Tabulated(stats.cauchy.logpdf, SPREAD), ()),
            Marginal(stats.cauchy, (5, 2)),
            stats.cauchy.sf(5 / 3),
        ),
    ],
    ids=["heavy tails", "far apart", "a pole", "tabulated"],
)
def test_one_variable_above_another(first, second, expected):
    assert_estimate(independent_mass({0: first, 1: second}, hypothesis("a > b")).inside, expected)


@pytest.mark.parametrize("text", ["a + b > c", "a * b > 1", "a = 2 * b", "a = -1"])
def test_other_constraints_are_declined(text):
    assert independent_mass(EXPONENTIALS, hypothesis(text)) is None


def test_a_tie_without_a_finite_density_is_refused():
    poles = dict.fromkeys(range(2), Marginal(stats.gamma, (0.4,)))
    with pytest.raises(ModelError, match="zero, infinite"):
        independent_mass(poles, hypothesis("a = b"))


@pytest.mark.parametrize(("shape", "bound"), [(0.5, 3.0), (40.0, 0.04)])
def test_the_variance_of_a_conjugate_normal_is_inverse_gamma(shape, bound):
    marginal = variance_marginal(NormalMixture.scaled(np.zeros(2), np.eye(2), shape, 2.0))
    found = independent_mass({0: marginal}, hypothesis(f"a > {bound}")).inside
    expected = stats.invgamma.logsf(bound, shape, scale=2.0)
    assert found.log_value == pytest.approx(expected, abs=1e-6 + 4 * found.mcse)
