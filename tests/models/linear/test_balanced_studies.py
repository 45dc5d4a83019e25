"""The bounds for many studies at once, against closed forms and against one study at a time."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bih_pymc as bih
from bih_pymc.hypotheses.reader import read_hypotheses
from bih_pymc.models.base import stamp_of
from bih_pymc.models.linear.balanced_studies import balanced_studies

COUNT, SDS = 12, np.array([1.0, 0.5, 3.0])
MEANS = np.array([[0.0, 0.4, 0.9], [1.0, 0.2, -0.5], [5.0, 5.1, 4.0]])


def model_of(study):
    table = pd.DataFrame({"mean": MEANS[study], "sd": SDS[study], "n": COUNT}, list("abc"))
    return bih.anova_from_stats(table, equal_var=True)


def log_fits(text, prior):
    """Return all studies, and the bounds on their log fits."""
    design = stamp_of(model_of(0)).family.data
    (hypothesis,) = read_hypotheses(text, design.parameters)
    studies = balanced_studies(design, MEANS, SDS**2 * design.df, prior, [hypothesis])
    return studies, studies.fits(hypothesis, 4, np.random.default_rng(1))


def test_under_the_vague_prior_the_bounds_hold_a_one_sided_t_test():
    _, (low, high) = log_fits("a < b", bih.priors.Encompassing(sd=np.inf))
    t = (MEANS[:, 1] - MEANS[:, 0]) / SDS / (2 / COUNT) ** 0.5
    expected = stats.t.logcdf(t, 3 * (COUNT - 1) + 1)
    assert ((low < expected) & (expected < high) & (high - low < 1)).all()


@pytest.mark.parametrize("text", ["a < b < c", "a = b < c"])
def test_the_priors_and_the_fits_are_those_of_single_studies(text):
    studies, (low, high) = log_fits(text, bih.priors.Encompassing())
    assert not studies.is_left_out.any()
    for study in range(len(MEANS)):
        result = bih.evaluate(model_of(study), text, random_seed=1)
        assert studies.has_prior(study, result.prior)
        assert low[study] < result.table.log_fit["H1"] < high[study]
