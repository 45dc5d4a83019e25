"""The rule for a tie of many contrasts, where the marginal likelihood has a closed form."""

import numpy as np
import pytest

from bih_pymc.priors.many_contrasts import NormalContrasts, balanced_width_factors


def balanced(count, mean_square, width):
    return NormalContrasts.of(np.full(count, mean_square**0.5), width * np.eye(count))


def test_three_contrasts_keep_their_width():
    assert balanced(3, 1.1, 20.0).width_factor() == 1


@pytest.mark.parametrize("count", [8, 40])
def test_a_large_tie_pays_the_penalty_of_three_contrasts(count):
    contrasts, best = (
        balanced(count, 1.1, 20.0),
        0.1**0.5 / 20,
    )  # There 1 + sd**2 is the mean square.
    most, usual = contrasts.log_marginal(best), contrasts.log_marginal(1.0)
    assert most - contrasts.allowed_log_marginal == pytest.approx(3 / count * (most - usual))


@pytest.mark.parametrize("count", [5, 20])
def test_the_rule_for_many_studies_at_once_is_that_for_each(count):
    mean_squares, widths = np.array([0.5, 1.2, 2.5, 8.0, 900.0]), np.full(5, 12.0)
    expected = [balanced(count, each, 12.0).width_factor() for each in mean_squares]
    assert balanced_width_factors(count * mean_squares, widths, count) == pytest.approx(
        expected, 1e-4
    )
