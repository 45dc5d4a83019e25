"""Equalities at the edge of the support, which are limits from the inside."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bih_pymc as bih
from tests.checks import SEEDS, assert_factor, assert_same_draws, first
from tests.user_models import meta_analysis, poisson_rates, studies, tree


def positive_mean(seed=1):
    with pm.Model() as model:
        pm.Deterministic("twice", 2 * pm.HalfNormal("b", 1))
        pm.Normal("y", model["b"], 20**-0.5, observed=0.4)
    draws = stats.truncnorm.rvs(-8 / 21**0.5, np.inf, 8 / 21, 21**-0.5, 4000, random_state=seed)
    return model, tree(model, posterior={"b": draws})


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("text", ["b = 0", "twice = 0"])
def test_a_positive_mean_can_be_zero(text, seed):
    model, idata = positive_mean(seed)
    assert_factor(first(model, text, idata=idata, random_seed=seed), 0.5203, slack=1e-4)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_heterogeneity_in_a_centred_meta_analysis(seed):
    model, idata, tau = meta_analysis(studies(8, 0.8), 0.5, seed)
    row = first(model, "tau = 0", idata=idata, random_seed=seed)
    assert_factor(row, np.exp(tau.log_factor("=", 0)))


def test_the_ratio_has_a_limit_where_the_prior_s_density_is_zero():
    model, idata = poisson_rates((0, 14, 12))
    assert_factor(first(model, "low = 0", idata=idata), (3.5 / 0.5) ** 2)


def test_an_edge_that_the_data_rule_out_gives_a_bound():
    model, idata = poisson_rates()
    row = first(model, "low = 0", idata=idata)
    assert row.mcse_u == np.inf
    assert row.bf_u < 1e-20


def test_beyond_the_edge_is_impossible():
    with pytest.raises(bih.HypothesisError, match="impossible"):
        bih.evaluate(positive_mean()[0], "b = -0.1")


def test_constrain_refuses_an_edge():
    with pytest.raises(bih.ModelError, match="on its bound"):
        bih.constrain(positive_mean()[0], "b = 0")


@pytest.mark.slow
def test_draws_without_heterogeneity_are_those_of_the_fixed_effect():
    y = studies(8, 1.5)
    drawn = bih.sample(meta_analysis(y, 0.5)[0], "tau = 0", random_seed=1, progressbar=False)
    assert float(drawn.posterior.tau.max()) < 1e-5
    exact = np.random.default_rng(1).normal(4 * y.sum() / 32.25, 32.25**-0.5, 40_000)
    assert_same_draws(drawn.posterior.mu, exact)
