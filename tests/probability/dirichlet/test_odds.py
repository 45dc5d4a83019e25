"""The distributions of odds and odds ratios, against closed forms."""

import numpy as np
import pytest
from scipy import integrate, special, stats

from bih_pymc.probability.dirichlet.odds import LogOdds, OddsRatio

SHAPES = [(1, 1, 1, 1), (3, 5, 2, 4), (0.5, 20, 7, 0.8), (2e4, 6e4, 30, 80)]


def test_log_odds_are_the_logarithm_of_a_beta_prime_variable():
    x, tails, odds = np.linspace(-30, 30, 7), np.array([1e-12, 0.2]), stats.betaprime(3, 5)
    assert LogOdds().logpdf(x, 3, 5) == pytest.approx(odds.logpdf(np.exp(x)) + x)
    assert odds.cdf(np.exp(LogOdds().ppf(tails, 3, 5))) == pytest.approx(tails, abs=0, rel=1e-6)
    assert odds.sf(np.exp(LogOdds().isf(tails, 3, 5))) == pytest.approx(tails, abs=0, rel=1e-6)


@pytest.mark.parametrize("shapes", SHAPES)
def test_an_odds_ratio_of_one_has_a_ratio_of_beta_functions(shapes):
    a, b, c, d = shapes
    expected = special.betaln(a + c, b + d) - special.betaln(a, b) - special.betaln(c, d)
    for is_log, value in ((True, 0.0), (False, 1.0)):
        assert OddsRatio(is_log).logpdf(value, *shapes) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("t", [40.0, 900, 5000])
def test_far_out_one_log_odds_takes_nearly_all_of_the_log_odds_ratio(t):
    a, b, c, d = 3, 2, 5, 4
    # The tail of the first is exp(-b x) / B(a, b), and the mean of exp(-b y) is a beta function.
    expected = special.betaln(c - b, d + b) - special.betaln(c, d) - special.betaln(a, b) - b * t
    ratio = OddsRatio(is_log=True)
    assert ratio.logpdf(t, a, b, c, d) == pytest.approx(expected, abs=1e-5)
    assert ratio.logpdf(-t, c, d, a, b) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("shapes", SHAPES)
def test_a_log_odds_ratio_has_its_moments_between_its_outer_quantiles(shapes):
    ratio, tail = OddsRatio(is_log=True), np.array([1e-12])
    x = np.linspace(ratio.ppf(tail, *shapes)[0], ratio.isf(tail, *shapes)[0], 401)
    density, mean = np.exp(ratio.logpdf(x, *shapes)), special.digamma(shapes) @ [1, -1, -1, 1]
    moments = [integrate.trapezoid(density * (x - mean) ** power, x) for power in range(3)]
    assert moments == pytest.approx([1, 0, special.polygamma(1, shapes).sum()], abs=1e-4)
