"""A reported error is a promise: the truth lies within two of them about 95 times in 100."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import bih_pymc as bih
from tests.checks import first
from tests.examples import standard

SEEDS = 200


def correlated_order():
    """With a common loading on a shared factor, the order's mass is a one-dimensional integral."""
    mean, loading = np.array([0.6, 0.1, 0.3, -0.4, 0.0]), np.array([1.0, -0.5, 0.3, 0.8, -1.0])
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    x = np.linspace(-20, 20, 40_001)

    def mass(centre):
        below = np.ones((len(nodes), len(x)))
        for m, slope in zip(centre[::-1], loading[::-1], strict=True):
            density = stats.norm.pdf(x - m - slope * nodes[:, None])
            below = integrate.cumulative_simpson(density * below, x=x, initial=0)
        return weights @ below[:, -1]

    cov = np.eye(5) + np.outer(loading, loading)
    model = bih.from_estimates(dict(zip("abcde", mean, strict=True)), cov, 50)
    return model, "a > b > c > d > e", mass(mean) / mass(0 * mean), {}


def counted_order():
    options = {"method": "count", "precision": 0.03}
    return standard(a=1.0, b=0.0), "a > b", 2 * special.ndtr(0.5**0.5), options


def product_of_signs():
    fit = special.ndtr(1) * special.ndtr(0.5) + special.ndtr(-1) * special.ndtr(-0.5)
    # The ranges centre the prior on zero, where the complexity is 1/2.
    return standard(a=1.0, b=0.5), "a*b > 0; a = b = 0", 2 * fit, {"precision": 0.03}


@pytest.mark.parametrize("case", [correlated_order, counted_order, product_of_signs])
def test_two_errors_cover_the_truth(case):
    model, text, truth, options = case()
    rows = [first(model, text, random_seed=seed, **options) for seed in range(SEEDS)]
    z = np.array([(row.log_bf_u - np.log(truth)) / row.mcse_u for row in rows])
    assert abs(np.mean(np.abs(z) < 2) - 0.95) < 3 * np.sqrt(0.95 * 0.05 / SEEDS)
    assert abs(z.mean()) < 4 / np.sqrt(SEEDS)
