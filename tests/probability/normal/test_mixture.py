"""An unknown variance, against Student's t and plain integration."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

import bih_pymc as bih
from tests.checks import assert_share, first
from tests.examples import groups

VAGUE = bih.priors.Encompassing(sd=np.inf)


@pytest.mark.parametrize(("gap", "n"), [(1, 2), (0.5, 10), (-3, 3), (-30, 4), (-3, 200)])
def test_under_a_flat_prior_a_difference_is_student_t(gap, n):
    row = first(groups([gap, 0.0], n=n), "g0 > g1", prior=VAGUE)
    assert row.log_fit == pytest.approx(stats.t.logcdf(gap * (n / 2) ** 0.5, 2 * n - 1), abs=1e-5)
    assert row.complexity == pytest.approx(0.5)


@pytest.mark.parametrize(("gap", "n"), [(0.3, 2), (1, 30), (8, 500)])
def test_an_equality_is_a_ratio_of_marginal_likelihoods(gap, n):
    prior = bih.priors.Encompassing(mean=0, sd=3, sigma2_scale=2, sigma2_df=3)
    variance = np.exp(np.linspace(-8, 12, 40_001))
    rest = stats.invgamma.logpdf(variance, 1.5, scale=3) + np.log(variance)
    rest += stats.gamma.logpdf(2 * n - 2, n - 1, scale=2 * variance)

    def evidence(prior_variance):
        # The sum of the two means has the same distribution in both models.
        total = stats.norm.logpdf(gap, 0, np.sqrt(18 + 2 * variance / n))
        difference = stats.norm.logpdf(gap, 0, np.sqrt(prior_variance + 2 * variance / n))
        return logsumexp(rest + total + difference)

    row = first(groups([gap, 0.0], n=n), "g0 = g1", prior=prior)
    assert row.log_bf_u == pytest.approx(evidence(0) - evidence(18), abs=1e-5)


@pytest.mark.parametrize(
    ("mean", "text", "expected"),
    [(1, "mu = 0", -47.20), (-1, "mu > 0", -52.04), (5, "mu = 0", -1235.32)],
)
def test_one_mean_with_a_known_variance(mean, text, expected):
    data = pd.DataFrame({"y": np.tile([mean - 1.0, mean + 1.0], 50)})
    model = bih.anova("y ~ 1", data, prior=bih.priors.Encompassing(mean=0, sd=1, sigma2=1))
    assert first(model, text).log_bf_u == pytest.approx(expected, abs=0.005)


def test_the_variance_can_be_constrained():
    prior = bih.priors.Encompassing(mean=0, sd=1e4)
    row = first(groups([0.0, 1.0], n=6), "sigma2 > 1.5", prior=prior)
    posterior = stats.invgamma(5.5, scale=5.5)
    assert_share(row.fit, posterior.sf(1.5), 1 / row.mcse_c**2)
    point = first(groups([0.0, 1.0], n=6), "sigma2 = 1.5", prior=prior)
    expected = posterior.pdf(1.5) / stats.invgamma.pdf(1.5, 0.5, scale=0.5)
    assert point.bf_u == pytest.approx(expected, rel=1e-5)
