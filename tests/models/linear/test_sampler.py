"""Draws of the linear model without PyMC, against posteriors that have closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bih_pymc as bih
from tests.checks import assert_same_draws

TABLE = pd.DataFrame({"mean": [0.0, 1.0], "sd": [1.0, 2.0], "n": [6, 9]}, ["a", "b"])
SQUARES = (TABLE.n - 1) * TABLE.sd**2
FLAT = bih.priors.Encompassing(mean=0, sd=1e4, sigma2_scale=2, sigma2_df=4)


def posterior(hypothesis, equal_var, prior=FLAT):
    model = bih.anova_from_stats(TABLE, equal_var=equal_var, prior=prior)
    return bih.sample(model, hypothesis, random_seed=1).posterior


def quantiles(distribution, low=-np.inf, high=np.inf):
    """Return evenly spaced quantiles of a truncated distribution, which stand for exact draws."""
    return distribution.ppf(np.linspace(*distribution.cdf([low, high]), 40_001)[1::2])


def test_under_one_variance_a_contradicted_difference_is_a_truncated_t():
    df = TABLE.n.sum() - 2 + 4
    error = np.sqrt((SQUARES.sum() + 8) / df * (1 / TABLE.n).sum())
    mu = posterior("a > b", equal_var=True).mu
    assert_same_draws(mu[..., 0] - mu[..., 1], quantiles(stats.t(df, -1, error), low=0))


def test_a_bounded_variance_is_a_truncated_inverse_gamma():
    sigma2 = stats.invgamma((TABLE.n.sum() - 2 + 4) / 2, scale=(SQUARES.sum() + 8) / 2)
    drawn = posterior("1 < sigma2 < 2", equal_var=True).sigma2
    assert_same_draws(drawn, quantiles(sigma2, 1, 2))


def test_under_a_known_variance_the_difference_is_a_truncated_normal():
    mu = posterior("a > b", True, bih.priors.Encompassing(mean=0, sd=1e4, sigma2=3)).mu
    difference = stats.norm(-1, np.sqrt(3 * (1 / TABLE.n).sum()))
    assert_same_draws(mu[..., 0] - mu[..., 1], quantiles(difference, low=0))


def test_a_group_with_its_own_variance_has_its_own_t():
    drawn, dfs = posterior("a > 1", equal_var=False), TABLE.n - 1 + 4
    mean = stats.t(dfs.a, 0, np.sqrt((SQUARES.a + 8) / dfs.a / TABLE.n.a))
    assert_same_draws(drawn.mu[..., 0], quantiles(mean, low=1))
    sigma2 = stats.invgamma(dfs.b / 2, scale=(SQUARES.b + 8) / 2)
    assert_same_draws(np.log(drawn.sigma2[..., 1]), np.log(quantiles(sigma2)))


@pytest.mark.parametrize("equal_var", [True, False])
def test_equalities_may_leave_only_a_variance_to_draw(equal_var):
    drawn = posterior(
        "a = 0 & b = 1 & sigma2 > 0.01" if equal_var else "a = 0 & b = 1", equal_var
    ).sigma2
    count, squares = (TABLE.n.sum(), SQUARES.sum()) if equal_var else (TABLE.n.a, SQUARES.a)
    expected = quantiles(stats.invgamma((count + 4) / 2, scale=(squares + 8) / 2))
    assert_same_draws(np.log(drawn if equal_var else drawn[..., 0]), np.log(expected))
