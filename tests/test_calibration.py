"""The quick form of the calibration."""

from dataclasses import replace

import numpy as np
import pytest

import bih_pymc as bih
from bih_pymc.evaluation.weighing import weigh
from bih_pymc.probability.estimate import Mass
from calibration import approximation, equalities, errors, probabilities, ranks
from calibration.check import LIMIT


def marked(part):
    return [
        pytest.param(
            check,
            id=f"{part.__name__}: {check.name}",
            marks=[] if check in errors.QUICK else [pytest.mark.slow],
        )
        for check in part.CHECKS
    ]


@pytest.mark.parametrize("check", [*marked(probabilities), *marked(ranks), *marked(errors)])
def test_it_is_calibrated(check):
    assert check.run(check.quick).worst < LIMIT


@pytest.mark.slow
def test_a_complexity_that_is_off_by_two_is_found(monkeypatch):
    def faulty(hypothesis, *arguments):
        right = weigh(hypothesis, *arguments)
        wrong = Mass(right.complexity.inside * bih.Estimate(0.693), right.complexity.outside)
        return replace(right, complexity=wrong) if hypothesis.name == "H1" else right

    monkeypatch.setattr("bih_pymc.evaluation.all_hypotheses.weigh", faulty)
    (check,) = (each for each in probabilities.CHECKS if each.name == "from_estimates")
    assert check.run(check.full // 2).worst > LIMIT


@pytest.mark.slow
@pytest.mark.parametrize("check", [ranks.CHECKS[0], errors.CHECKS[0]], ids=["ranks", "errors"])
def test_narrow_draws_and_small_errors_are_found(check):
    assert check.run(check.quick).planted > LIMIT


@pytest.mark.slow
def test_no_default_bayes_factor_conflicts_with_a_classical_test_on_real_data():
    table = equalities.sweep(30)
    assert table.data.nunique() >= 25
    assert table.bf.notna().all()
    assert not table.conflict.any()


def test_the_normal_side_of_the_comparison_is_that_of_bfpack():
    looms, lung, *small = approximation.table().values()
    published = [0.001954542, 0.09086510, 0.8833339, 1.649169e-05]
    assert [normal for _, normal, _ in (*looms, *lung)] == pytest.approx(published, rel=0.02)
    assert [exact for _, _, exact in (*looms, *lung)] == pytest.approx(published, rel=0.7)
    assert all(normal > 5 * exact for rows in small for _, normal, exact in rows)


@pytest.mark.slow
def test_true_nulls_are_seldom_rejected_under_any_violation():
    from calibration.violations.__main__ import TENFOLD, log_factor
    from calibration.violations.kinds import VIOLATIONS

    logs = np.array([log_factor(kind, run) for kind in VIOLATIONS for run in range(3)])
    # Without the checks a fifth are rejected. The full run finds under 2%, and this is 5 standard errors above.
    assert np.mean(logs < TENFOLD) < 0.07
