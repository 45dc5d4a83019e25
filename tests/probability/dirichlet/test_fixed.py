"""Equalities that fix shares, against the Dirichlet density."""

import math

import numpy as np
import pytest
from scipy import stats

from bih_pymc.probability.dirichlet.fixed import fixed_probabilities
from tests.probability.masses import hypothesis

SHAPES, SIMPLEX = np.array([3.0, 5, 2, 4, 6]), np.array([0, 0, 0, 1, 1])


def fixed(text):
    return fixed_probabilities(SHAPES, SIMPLEX, hypothesis(text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a = 0.2 & b = 0.5", stats.dirichlet.pdf([0.2, 0.5, 0.3], [3, 5, 2])),
        ("a + b = 0.7", stats.beta.pdf(0.7, 8, 2)),
        ("a = 0.2 & d = 0.1", stats.beta.pdf(0.2, 3, 7) * stats.beta.pdf(0.1, 4, 6)),
        ("d / e = 3", stats.betaprime.pdf(3, 4, 6)),
        # The ratios to the last cell have the Jacobian c**3.
        ("a / c = 2 & b / c = 3", stats.dirichlet.pdf([2 / 6, 3 / 6, 1 / 6], [3, 5, 2]) / 6**3),
    ],
)
def test_the_density_is_that_of_the_pooled_cells(text, expected):
    assert fixed(text).log_density == pytest.approx(math.log(expected))


def test_constraints_on_other_simplexes_are_left_over():
    assert fixed("a = 0.2 & b = 0.5 & d > e").rest.regions == hypothesis("d > e").regions


@pytest.mark.parametrize("text", ["a = b", "a = d", "a = 0.6 & b = 0.5", "a * b = 0.1"])
def test_it_declines_unless_one_inner_point_is_left(text):
    assert fixed(text) is None


def test_draws_keep_their_split_within_a_pool():
    draws = fixed("a + b = 0.8").imposed_on(np.array([[0.1, 0.3, 0.6, 0.5, 0.5]]))
    assert draws[0] == pytest.approx([0.2, 0.6, 0.2, 0.5, 0.5])
