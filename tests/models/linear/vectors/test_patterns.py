"""Sums over patterns of missing scores, against the likelihood of each row and a closed form."""

import numpy as np
import pytest
from scipy import stats

from bih_pymc.models.linear.vectors.patterns import Patterns

COV = np.array([[2.0, 0.8, 0.3], [0.8, 1.0, -0.2], [0.3, -0.2, 1.5]])


def test_the_quadratic_form_is_the_likelihood_of_the_scores_that_each_person_has():
    rng = np.random.default_rng(1)
    predictors, scores, change = (rng.normal(size=size) for size in ((20, 2), (20, 3), (2, 3)))
    scores[::3, 0] = scores[::4, 2] = np.nan
    rows = zip(scores - predictors @ change, np.isfinite(scores), strict=True)
    expected = sum(stats.multivariate_normal.logpdf(y[s], cov=COV[s][:, s]) for y, s in rows)
    (information,), (score,), (constant,) = Patterns.of(predictors, scores).sums(
        np.linalg.inv([COV])
    )
    flat, two_pi = change.ravel(), np.isfinite(scores).sum() * np.log(2 * np.pi)
    deviance = flat @ information @ flat - 2 * flat @ score + constant + two_pi
    assert deviance == pytest.approx(-2 * expected)


def test_em_under_dropout_reaches_the_estimates_from_the_factored_likelihood():
    scores = np.random.default_rng(1).multivariate_normal([1, 2], COV[:2, :2], 40)
    pre, (kept_pre, kept_post) = scores[:, 0], scores[:25].T
    slope, intercept = np.polyfit(kept_pre, kept_post, 1)
    residual = np.var(kept_post - slope * kept_pre)
    scores[25:, 1] = np.nan
    patterns = Patterns.of(np.ones((40, 1)), scores)
    means, cov = patterns.fitted(np.eye(2), np.zeros((1, 2), dtype=bool), 0)
    assert means[0] == pytest.approx([pre.mean(), intercept + slope * pre.mean()])
    assert cov == pytest.approx(
        pre.var() * np.outer([1, slope], [1, slope]) + np.diag([0, residual])
    )
