"""The laws of the default prior, on one seeded study of each family."""

import numpy as np
import pytest
from scipy import stats

from calibration.laws.statements import LAWS
from calibration.laws.subjects import SUBJECTS

QUICK = {"anova", "regression", "bernoulli", "table", "ols fit"}


def cases(laws):
    return [
        pytest.param(
            law,
            subject,
            id=f"{subject.name}-{law.name}",
            marks=[] if subject.name in QUICK and not law.is_costly else [pytest.mark.slow],
        )
        for subject in SUBJECTS
        for law in laws
        # The simulation gives the costly laws to the other subjects too.
        if law.applies(subject) and (subject.name in QUICK or not law.is_costly)
    ]


@pytest.mark.parametrize(("law", "subject"), cases([law for law in LAWS if not law.rate]))
def test_the_law_holds(law, subject):
    figure = law.figure(subject, 1)
    assert figure.mcse < 0.2
    assert figure.lies_within(law.limits), np.exp(figure.log_value)


@pytest.mark.slow
@pytest.mark.parametrize(("law", "subject"), cases([law for law in LAWS if law.rate]))
def test_the_law_fails_no_more_often_than_it_may(law, subject):
    runs = 20 if subject.name in QUICK else 8  # The simulation gives each subject more.
    failures = sum(not law.figure(subject, seed).lies_within(law.limits) for seed in range(runs))
    assert failures <= stats.binom.isf(0.01, runs, law.rate)
