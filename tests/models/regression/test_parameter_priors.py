"""The priors of variances and SDs, against SciPy's distributions."""

import numpy as np
import pytest
from scipy import stats

from bih_pymc.models.regression import parameter_priors as priors
from bih_pymc.models.regression.prior import JointPrior

SD, SCORES = priors.sd_variable("sd"), np.linspace(-4, 4, 9)[:, None]
CASES = {
    "half-t": (priors.HalfT(SD, 2.0, 1.0), stats.halfcauchy(scale=2)),
    "half-normal": (priors.HalfT(SD, 2.0, np.inf), stats.halfnorm(scale=2)),
    "variance": (priors.InverseChiSquare(priors.VARIANCE, 2.0, 3.0), stats.invgamma(1.5, scale=3)),
    "correlation": (priors.PartialCorrelations(SD, (1.5,)), stats.beta(1.5, 1.5)),
    "gamma": (priors.GammaPrior(SD, 2.0, 0.1), stats.gamma(2, scale=10)),
    "lognormal": (priors.LogNormal(SD, 2.0), stats.lognorm(1, scale=2)),
}


@pytest.mark.parametrize("name", CASES)
def test_normal_scores_map_to_the_quantiles_and_back(name):
    prior, expected = CASES[name]
    values = prior.from_normal(SCORES)
    assert values == pytest.approx(expected.ppf(stats.norm.cdf(SCORES)))
    assert prior.to_normal(values) == pytest.approx(SCORES, abs=1e-6)


@pytest.mark.parametrize("name", ["half-t", "half-normal", "variance", "correlation"])
def test_the_log_density_is_normalised(name):
    prior, expected = CASES[name]
    values = prior.from_normal(SCORES)
    assert prior.log_density(values) == pytest.approx(expected.logpdf(values))


def test_a_firm_prior_of_a_variance_reaches_far_into_both_tails():
    prior, values = priors.InverseChiSquare(priors.VARIANCE, 1.0, 200.0), np.array([[0.25], [4.0]])
    assert (np.abs(prior.to_normal(values)) > 10).all()
    assert prior.from_normal(prior.to_normal(values)) == pytest.approx(values)


def test_the_priors_of_imputed_data_sets_are_averaged_in_any_order():
    def joint(scale):
        others = priors.InverseChiSquare(priors.VARIANCE, scale, 1.0), priors.HalfT(SD, scale, 2.0)
        return JointPrior(("mu",), np.zeros(1), np.eye(1), others=others)

    assert joint(1.0).pooled([joint(3.0)]) == joint(3.0).pooled([joint(1.0)]) == joint(2.0)
