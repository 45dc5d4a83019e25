import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bih_pymc as bih
from tests.examples import standard
from tests.user_models import normal_means


def test_a_linear_model_with_a_known_variance_is_multivariate_normal(scores):
    model = bih.anova("y ~ g", scores, prior=bih.priors.Encompassing(11, 2, sigma2=1.5))
    x = pd.get_dummies(scores.g).to_numpy(float)
    expected = stats.multivariate_normal.logpdf(
        scores.y, np.full(len(x), 11), 4 * x @ x.T + 1.5 * np.eye(len(x))
    )
    assert bih.marginal_likelihood(model).log_value == pytest.approx(expected)


def test_an_unknown_variance_makes_it_multivariate_t(scores):
    prior = bih.priors.Encompassing(11, 1e-6, sigma2_scale=2, sigma2_df=3)
    expected = stats.multivariate_t.logpdf(
        scores.y, np.full(len(scores), 11), 2 * np.eye(len(scores)), df=3
    )
    summaries = bih.anova_from_stats(scores.groupby("g").y.describe())
    for model in (bih.anova("y ~ g", scores), summaries):
        assert bih.marginal_likelihood(model, prior=prior).log_value == pytest.approx(expected)


def test_any_model_through_stages_and_with_a_hypothesis():
    model, idata = normal_means([0.3, 0.1])
    whole = stats.norm.logpdf([0.3, 0.1], 0, 1.01**0.5).sum()
    estimate = bih.marginal_likelihood(model, "a < b", idata=idata, random_seed=1)
    expected = whole + np.log(2 * stats.norm.cdf(-0.2 * 100 / 101 / (2 / 101) ** 0.5))
    assert estimate.log_value == pytest.approx(expected, abs=4 * estimate.mcse)
    assert estimate.mcse <= 0.1


def test_improper_and_approximate_priors_have_none(amnesia):
    for model, prior in ((amnesia, bih.priors.Encompassing(sd=np.inf)), (standard(a=1.0), None)):
        with pytest.raises(bih.ModelError, match="no marginal likelihood"):
            bih.marginal_likelihood(model, prior=prior)


def test_compare_weighs_the_models():
    table = bih.compare(
        {"one": bih.Estimate(-1000.0), "two": bih.Estimate(-1000 + np.log(3), 0.1)}, weights=[2, 1]
    )
    assert table.pmp.tolist() == pytest.approx([0.4, 0.6])


def test_only_models_of_the_same_data_are_compared(scores):
    data = scores.assign(z=scores.z.mask(scores.index < 4))
    plain = bih.marginal_likelihood(bih.anova("y ~ g", data))
    summaries = bih.anova_from_stats(data.groupby("g").y.agg(["mean", "std", "count"]))
    same = bih.compare({"rows": plain, "summaries": bih.marginal_likelihood(summaries)})
    assert same.pmp.tolist() == pytest.approx([0.5, 0.5])
    for other, message in (
        (bih.regression("y ~ x + z", data), "Drop the rows with missing"),
        (bih.regression("y ~ x", data, standardize=True), "standardise the outcome"),
    ):
        with pytest.raises(bih.ModelError, match=message):
            bih.compare({"plain": plain, "other": bih.marginal_likelihood(other)})


def test_tables_with_other_fixed_totals_are_not_compared(scores):
    tables = {name: bih.contingency_table(scores, ["g", "h"], given=name) for name in ("g", "h")}
    with pytest.raises(bih.ModelError, match="same totals"):
        bih.compare({name: bih.marginal_likelihood(table) for name, table in tables.items()})
