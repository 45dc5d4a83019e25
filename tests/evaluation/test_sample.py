import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bih_pymc as bih
from tests.checks import assert_same_draws
from tests.examples import groups, standard
from tests.user_models import INTERPRETED


def flat(idata):
    posterior = idata.posterior
    return np.concatenate([posterior.mu, posterior.sigma2.to_numpy()[..., None]], axis=-1)


def test_the_amnesia_estimates_of_the_book(amnesia):
    mu = bih.sample(amnesia, "con > amn > {pat, sim}", random_seed=1).posterior.mu
    assert mu.mean(("chain", "draw")).values == pytest.approx([3.09, 13.28, 1.88, 4.54], abs=0.06)
    assert mu.std(("chain", "draw")).values == pytest.approx([0.38, 0.34, 0.34, 0.32], abs=0.06)


CASES = {
    "g0 < g1 < g2": lambda a, b, c, v: (a < b) & (b < c),
    "g0 < {g1, g2} & sigma2 > 1": lambda a, b, c, v: (a < b) & (a < c) & (v > 1),
    "g0 - g1 > g1 - g2 & 0.1 < g2 < 0.3": lambda a, b, c, v: (
        (a - b > b - c) & (c > 0.1) & (c < 0.3)
    ),
    "g0 * g1 < 0 or g2 > 1": lambda a, b, c, v: (a * b < 0) | (c > 1),
    "g1 > sigma2": lambda a, b, c, v: b > v,
}


@pytest.mark.parametrize("text", CASES)
def test_constrained_draws_are_the_unconstrained_ones_that_satisfy_the_hypothesis(text):
    options = {"prior": bih.priors.Encompassing(0, 2), "random_seed": 1}
    model = groups([0.5, 0.3, 0.2], n=[4, 9, 6])
    plain = flat(bih.sample(model, draws=100_000, chains=1, **options))[0]
    draws = flat(bih.sample(model, text, **options))
    assert CASES[text](*draws.T).all()
    assert_same_draws(draws, plain[CASES[text](*plain.T)])


def test_an_equality_pools_groups_under_the_product_of_their_priors():
    prior = bih.priors.Encompassing(0, 1, sigma2=1)
    mu = bih.sample(groups([1.0, 2.0], n=3), "g0 = g1", prior=prior, random_seed=1).posterior.mu
    assert (mu[..., 0] == mu[..., 1]).all()
    assert stats.kstest(mu[..., 0].values.ravel(), stats.norm(9 / 8, 8**-0.5).cdf).pvalue > 1e-4


def test_an_order_that_the_data_contradict_starts_and_mixes():
    idata = bih.sample(groups([9, 5, 1]), "g0 < g1 < g2", random_seed=1)
    assert (np.diff(idata.posterior.mu) > 0).all()
    summary = az.summary(idata, round_to="none")
    assert summary.ess_bulk.min() > 2000
    assert summary.r_hat.max() < 1.01


@pytest.mark.slow
def test_a_rare_nonlinear_region_is_reached():
    idata = bih.sample(standard(a=0.0, b=0.0), "a**2 + b**2 > 40", random_seed=1)
    excess = (idata.posterior.a**2 + idata.posterior.b**2 - 40).to_numpy()
    assert_same_draws(excess, np.random.default_rng(1).exponential(2, 10_000))


def test_arviz_and_pymc_take_the_result(scores):
    model = bih.anova("y ~ g", scores)
    idata = bih.sample(model, "a = b < c", draws=200, random_seed=1)
    one = idata.posterior.isel(chain=1, draw=7)
    expected = stats.norm.logpdf(
        scores.y, one.mu.sel(g=scores.g.to_numpy()), float(one.sigma2) ** 0.5
    )
    assert idata.log_likelihood.y[1, 7].to_numpy() == pytest.approx(expected)
    assert az.loo(idata).p == pytest.approx(3, abs=1.5)
    pm.sample_posterior_predictive(
        idata, model, extend_inferencedata=True, progressbar=False, compile_kwargs=INTERPRETED
    )
    noise = (
        idata.posterior_predictive.y.values - idata.posterior.mu.sel(g=scores.g.to_numpy()).values
    )
    assert abs(noise.mean()) < 4 * stats.sem(noise, axis=None)
    az.plot_trace(idata, backend="none")
    az.plot_ppc_dist(idata, backend="none")


def test_the_default_prior_moves_as_it_does_for_evaluate(amnesia):
    used = bih.evaluate(amnesia, "con > 30").prior
    results = [
        bih.sample(amnesia, "con > 30", random_seed=1, prior=prior) for prior in (None, used)
    ]
    assert results[0].identical(results[1])


def test_several_hypotheses_are_refused(amnesia):
    with pytest.raises(bih.HypothesisError, match="one hypothesis"):
        bih.sample(amnesia, "con > amn; amn > pat")
