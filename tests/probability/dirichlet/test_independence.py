"""The closed form of independence, against quadrature over the rows' common log odds."""

import numpy as np
import pytest
from scipy import integrate, special, stats

from bih_pymc.probability.dirichlet.independence import independent_grids
from tests.probability.masses import hypothesis

SHAPES = np.array([3.0, 5, 2, 4, 7, 1.5])
"""A table with the rows (a, b), (c, d) and (e, f)."""
FIRST, SECOND = "a * d / (b * c)", "c * f / (d * e)"


def grids(text, simplex=(0,) * 6):
    return independent_grids(np.array(simplex), hypothesis(text))


def common_log_odds(rows):
    def density(t):
        p = special.expit(t)
        return np.prod(stats.beta.pdf(p, *rows.T) * p * (1 - p))

    return integrate.quad(density, -20, 20, points=[0], epsabs=0)[0]


@pytest.mark.parametrize("simplex", [(0,) * 6, (0, 0, 1, 1, 2, 2)])
@pytest.mark.parametrize(
    ("text", "rows", "jacobian"),
    [
        (f"log({FIRST}) = 0", 2, 1),
        (f"{FIRST} = 1", 2, 1),
        (f"2 * log({FIRST}) = 0", 2, 2),
        (f"log({FIRST}) = 0 & log({SECOND}) = 0", 3, 1),
        (f"log({FIRST}) = log({SECOND}) = 0", 3, 1),
    ],
)
def test_the_density_is_an_integral_over_the_common_log_odds(text, rows, jacobian, simplex):
    (grid,) = grids(text, simplex)
    expected = common_log_odds(SHAPES.reshape(3, 2)[:rows]) / jacobian
    assert grid.log_density(SHAPES) == pytest.approx(np.log(expected))


@pytest.mark.parametrize(
    "text", [f"{FIRST} = 2", f"{FIRST} = 1 & a > b", f"log({FIRST}) = log({SECOND})", "a = b"]
)
def test_anything_else_is_declined(text):
    assert grids(text) == []


def test_draws_are_independent_with_beta_margins():
    rng, (grid,) = np.random.default_rng(1), grids(f"{FIRST} = 1")
    gammas = rng.gamma(SHAPES, size=(2000, 6))
    grid.impose(gammas, SHAPES, rng)
    a, b, c, d = gammas.T[:4]
    assert a * d == pytest.approx(b * c)
    assert stats.kstest(a / (a + b), stats.beta(5, 9).cdf).pvalue > 1e-3
    assert stats.kstest(a / (a + c), stats.beta(8, 6).cdf).pvalue > 1e-3
