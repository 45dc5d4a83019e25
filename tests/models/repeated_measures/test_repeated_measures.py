"""Repeated measures, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bih_pymc as bih
from tests import examples
from tests.checks import assert_factor, first

WITNESSES = bih.load_dataset("confidence_synthetic")


def test_the_eyewitness_hypothesis_on_synthetic_data():
    model = bih.repeated_measures(WITNESSES, ["a", "b"], "condition")
    row = first(model, examples.EYEWITNESS, prior=bih.priors.Encompassing(sd=np.inf))
    assert row.complexity == pytest.approx(31 / 4480)
    assert row.fit == pytest.approx(0.9535, abs=0.005)


@pytest.mark.parametrize(
    ("n", "gap", "measures"),
    [(8, 1, 2), (8, 6, 2), (30, -3, 2), pytest.param(20, 4, 8, marks=pytest.mark.slow)],
)
def test_a_paired_comparison_under_a_flat_prior_is_student_t(n, gap, measures):
    x = np.random.default_rng(1).normal(size=(n, measures)) + gap * np.eye(measures)[1]
    data = pd.DataFrame(x).add_prefix("t")
    row = first(
        bih.repeated_measures(data, list(data), prior=bih.priors.Encompassing(sd=np.inf)), "t0 > t1"
    )
    difference = x[:, 0] - x[:, 1]
    # The prior of the difference's variance adds one degree of freedom at its estimate.
    t = difference.mean() / stats.sem(difference)
    assert_factor(row, np.exp(stats.t.logcdf(t, n) - stats.t.logsf(t, n)), against="c")


@pytest.mark.parametrize(
    ("data", "measures", "message"),
    [
        (WITNESSES, ["a", "c"], "no column 'c'"),
        (WITNESSES.assign(b=np.nan), ["a", "b"], "missing in 'b'"),
        (WITNESSES[::40], ["a", "b"], "too few people for the covariance"),
        (WITNESSES.assign(b=WITNESSES.a + 1), ["a", "b"], "collinear"),
        (WITNESSES, ["a"], "two or more"),
    ],
)
def test_bad_measures_are_refused(data, measures, message):
    with pytest.raises(bih.DataError, match=message):
        bih.repeated_measures(data, measures, "condition")
