"""Dirichlet trees, against plain Dirichlets and integrals over the total of a branch."""

import numpy as np
import pytest
from scipy import integrate, special, stats

from bih_pymc.probability.dirichlet.tree import DirichletTree
from tests.probability.masses import assert_estimate, effort, hypothesis

PARENTS = np.array([4, 4, 5, 5, -1, -1])
TREE = DirichletTree(np.array([3.0, 5, 6, 2, 4, 9]), PARENTS, 4)
"""The cells a and b split a Beta(4, 9) total as Beta(3, 5), and c and d the rest as Beta(6, 2)."""
ABOVE = integrate.quad(lambda x: stats.beta.pdf(x, 4, 9) * stats.beta.sf(0.2 / x, 3, 5), 0.2, 1)[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a + b > 0.5", stats.beta.sf(0.5, 4, 9)),
        ("a > b", stats.beta.sf(0.5, 3, 5)),
        ("a > 0.2", ABOVE),
        # The mean of 1 / total is 12 / 3.
        ("a = b", stats.beta.pdf(0.5, 3, 5) / 2 * 12 / 3),
        ("a / (a + b) = c / (c + d)", special.beta(8, 6) / special.beta(3, 5) / special.beta(6, 2)),
        ("a * d / (b * c) = 1", special.beta(9, 7) / special.beta(3, 5) / special.beta(6, 2)),
    ],
)
def test_masses_and_densities(text, expected):
    assert_estimate(TREE.mass(hypothesis(text), effort()).inside, expected)


def test_its_draws_have_that_mass():
    assert_estimate(TREE.count(hypothesis("a > 0.2"), effort()).inside, ABOVE, "counted draws")


def test_branches_with_the_sums_of_their_cells_make_a_plain_dirichlet():
    plain, counts = (
        DirichletTree(np.array([3.0, 5, 6, 2, 8, 8]), PARENTS, 4),
        np.array([1, 0, 4, 2]),
    )
    updated = plain.updated(counts.astype(float))
    assert updated.shapes.tolist() == [4, 5, 10, 4, 9, 14]
    log_orders = special.gammaln(8) - special.gammaln(counts + 1).sum()
    assert log_orders + updated.log_normaliser - plain.log_normaliser == pytest.approx(
        stats.dirichlet_multinomial.logpmf(counts, [3, 5, 6, 2], 7)
    )


def test_a_cell_is_the_product_of_the_shares_on_its_path():
    shares = np.array([0.1, 0.9, 0.3, 0.7, 0.4, 0.6])
    assert TREE.probabilities(shares) == pytest.approx([0.04, 0.36, 0.18, 0.42])
