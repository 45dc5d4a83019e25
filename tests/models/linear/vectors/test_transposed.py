"""The mixture over a covariance of the predictors, against that over one of the measures."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bih_pymc as bih
from bih_pymc.models.linear.vectors.posterior import OneCovariance
from tests.checks import assert_agree, first


def scores(measures, groups, people, step):
    rng, names = np.random.default_rng(1), [f"t{k}" for k in range(measures)]
    values = rng.normal(size=(people, measures)) + rng.normal(size=(people, 1))
    data = pd.DataFrame(values + step * np.arange(measures), columns=names)
    return data.assign(g=np.resize(list("abc")[:groups], people)), names


@pytest.mark.parametrize("groups", [1, 2, 3])
def test_both_mixtures_give_one_answer(groups, monkeypatch):
    data, names = scores(4, groups, 24, 0.4)
    model = bih.repeated_measures(data, names, "g" if groups > 1 else None)
    texts = ["decreasing(mu[a, :])", "mu[a, t0] = mu[a, t1] < mu[a, t3]", "mu[a, :] = mu[b, :]"]
    if groups == 1:
        texts = [text.replace("a, ", "") for text in texts[:2]]

    def answers():
        whole = bih.marginal_likelihood(model, random_seed=1)
        return bih.evaluate(model, texts, random_seed=1), whole

    result, whole = answers()
    monkeypatch.setattr(OneCovariance, "collapsed", None)
    other_result, other_whole = answers()
    assert_agree(result, other_result)
    allowed = 4 * np.hypot(whole.mcse, other_whole.mcse)
    assert whole.log_value == pytest.approx(other_whole.log_value, abs=allowed)


@pytest.mark.parametrize("text", ["t29 < t0", "t3 < t2"])
def test_a_contrast_of_thirty_measures_is_student_t_under_a_flat_prior(text):
    """The prior adds one person's squares and 30 degrees of freedom, of which 29 go to the others."""
    data, names = scores(30, 1, 50, 0.1)
    model = bih.repeated_measures(data, names, prior=bih.priors.Encompassing(sd=np.inf))
    row = first(model, text, random_seed=1)
    low, high = text.split(" < ")
    gaps = data[high] - data[low]
    expected = stats.t.logcdf(gaps.mean() / gaps.sem(), 50)
    assert row.log_fit == pytest.approx(expected, abs=1e-6)
