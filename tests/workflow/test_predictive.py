import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bih_pymc as bih
from bih_pymc.probability.draws import effective_size
from tests import examples
from tests.examples import AMNESIA, NO_EFFECT, SMALL, as_in_the_book

COLUMNS = ["l_measure", "p_d", "dic", "lpml"]


def test_the_small_case():
    text = "A = B = C; A < B < C; A = B < C; A > B > C"
    table = bih.predictive_criteria(
        bih.anova("y ~ g", SMALL), text, prior=as_in_the_book(0.01), random_seed=1
    )
    expected = [
        [41.177, 1.490, 51.013, -25.514],
        [24.397, 2.814, 43.798, -21.825],
        [29.076, 2.255, 45.996, -22.947],
        [48.666, 1.666, 55.007, -27.662],  # L by a grid over sigma2 and the middle mean.
        [25.580, 3.196, 44.754, -22.316],
    ]
    assert table[COLUMNS].to_numpy() == pytest.approx(np.array(expected), abs=0.01)
    assert table.elpd_loo.tolist() == pytest.approx(table.lpml.tolist(), abs=0.3)
    assert sum(table.attrs["log_cpo"]["H2"]) == pytest.approx(table.lpml["H2"])


def test_tables_8_2_to_8_6_and_what_summaries_cannot_give():
    table = bih.predictive_criteria(
        examples.amnesia_sums(), [NO_EFFECT, *AMNESIA], prior=as_in_the_book(1e-4)
    )
    expected = {
        "l_noise": [2244.54, 266.67, 259.88, 243.20, 243.28, 243.33],
        "l_uncertainty": [23.88, 8.51, 8.29, 10.22, 10.31, 10.35],
        "l_misfit": [2196.47, 260.48, 253.84, 237.63, 237.63, 237.63],
        "l_measure": [3366.65, 405.41, 395.10, 372.24, 372.41, 372.49],
        "p_d": [1.98, 3.98, 3.98, 4.93, 4.96, 4.98],
        "dic": [566.97, 370.55, 368.12, 363.83, 363.89, 363.92],
    }
    for column, values in expected.items():
        assert table[column].tolist() == pytest.approx(values, abs=0.011)
    assert table[["lpml", "elpd_loo"]].isna().all(axis=None)
    assert table.note.str.contains("unavailable").all()


def test_tables_8_11_to_8_14():
    hypotheses = [examples.CONSTANT_REACTIVITY, *examples.REACTIVITY]
    table = bih.predictive_criteria(
        examples.reactivity_sums(), hypotheses, prior=as_in_the_book(1e-4), random_seed=1
    )
    assert table.l_measure.tolist() == pytest.approx(
        [6693.49, 6879.5, 6695.8, 6334.8, 6391.08], rel=1e-4
    )
    assert table.p_d.tolist() == pytest.approx([5.99, 6.78, 7.06, 8.70, 9.99], abs=0.015)
    assert table.dic.tolist() == pytest.approx([883.98, 891.00, 887.44, 880.87, 882.96], abs=0.02)


@pytest.mark.slow
def test_a_hand_written_model_agrees_with_the_exact_forms():
    codes, sizes = np.repeat([0, 1, 2], [4, 5, 6]), np.array([4, 5, 6])
    with pm.Model(coords={"g": list("ABC")}) as model:
        sigma2 = pm.InverseGamma("sigma2", 2, 1)
        mu = pm.Normal("mu", 5.5, (sigma2 / 0.1 / sizes) ** 0.5, dims="g")
        pm.Normal("y", mu[codes], sigma2**0.5, observed=SMALL.y)
    drawn = bih.predictive_criteria(
        model, "A > B > C", draws=4000, random_seed=1, progressbar=False
    )
    exact = bih.predictive_criteria(
        bih.anova("y ~ g", SMALL), "A > B > C", prior=bih.priors.Conjugate(0.1, 5.5, 2, 1)
    )
    for column in COLUMNS:
        error = np.hypot(drawn[f"mcse_{column}"], exact[f"mcse_{column}"])
        assert (abs(drawn[column] - exact[column]) <= 4 * error).all()


def test_summaries_give_the_criteria_of_their_rows_under_any_hypothesis():
    groups = SMALL.groupby("g").y.agg(["mean", "std", "count"])
    drawn = bih.predictive_criteria(bih.anova_from_stats(groups), "A > -99", random_seed=1)
    known = bih.priors.Encompassing(sd=np.inf, sigma2=2)
    flat = bih.predictive_criteria(
        bih.anova_from_stats(groups), "A < C", prior=known, random_seed=1
    )
    rows = bih.predictive_criteria(bih.anova("y ~ g", SMALL), "A > -99", random_seed=1)
    assert drawn[COLUMNS[:3]].to_numpy() == pytest.approx(rows[COLUMNS[:3]].to_numpy())
    within = (groups["std"] ** 2 * (groups["count"] - 1)).sum()
    # Three flat means add three variances, each known to within sqrt(2 / 4000).
    assert flat.l_measure["Hu"] == pytest.approx(18 * 2 + within / 2, abs=4 * 2 * (6 / 4000) ** 0.5)


def test_the_deviance_of_table_15_1():
    table = bih.predictive_criteria(
        examples.drugs(examples.DRUGS_PRIOR),
        examples.DRUGS[1::2],
        draws=2000,
        random_seed=1,
        progressbar=False,
    )
    for column, values in {"p_d": [9.39, 6.07, 9.62], "dic": [586.92, 584.41, 588.55]}.items():
        # The book's figures are simulated too, and are taken to be as precise as ours.
        assert (abs(table[column] - values) <= 4 * 2**0.5 * table[f"mcse_{column}"]).all()


def test_the_deviance_of_a_two_level_model_is_taken_at_its_mean_effects():
    rng, codes = np.random.default_rng(1), np.arange(160) % 20
    data = pd.DataFrame({"s": codes, "y": rng.normal(size=20)[codes] + rng.normal(size=160)})
    model = bih.multilevel("y ~ 1 + (1 | s)", data)
    table = bih.predictive_criteria(model, "Intercept > -99", random_seed=1, progressbar=False)
    draws = bih.sample(model, random_seed=2).posterior.to_dataset().stack(k=("chain", "draw"))
    means, sigma2 = (draws.beta.values + draws.u.values[codes, 0]).T, draws.sigma2.values
    each = -2 * stats.norm.logpdf(data.y, means, sigma2[:, None] ** 0.5).sum(axis=1)
    plugged = -2 * stats.norm.logpdf(data.y, means.mean(axis=0), sigma2.mean() ** 0.5).sum()
    error = each.std() * (2 / effective_size(each.reshape(4, -1))) ** 0.5
    assert table.p_d.to_numpy() == pytest.approx(each.mean() - plugged, abs=4 * error)


@pytest.mark.slow
def test_draws_take_over_from_many_simulated_masses(monkeypatch):
    rng, names = np.random.default_rng(1), list("abcd")
    data = pd.DataFrame(rng.normal(size=(40, 5)), columns=[*names, "y"])
    model = bih.regression("y ~ a + b + c + d", data)
    exact = bih.predictive_criteria(model, "a < b < c < d", random_seed=1).loc["H1", COLUMNS]
    monkeypatch.setattr("bih_pymc.models.linear.criteria._MOST_SIMULATED", 0)
    tables = [bih.predictive_criteria(model, "a < b < c < d", random_seed=k) for k in range(10)]
    drawn = np.array([table.loc["H1", COLUMNS] for table in tables], dtype=float)
    assert (abs(drawn.mean(axis=0) - exact) < 0.01 + 4 * stats.sem(drawn)).all()


def test_a_cox_model_has_all_but_the_l_measure():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": rng.normal(size=60), "t": rng.exponential(size=60)})
    model = bih.regression("t ~ x", data.assign(e=np.arange(60) % 5 > 0), family="cox", event="e")
    row = bih.predictive_criteria(model, "x > 0", random_seed=1, progressbar=False).loc["Hu"]
    assert np.isnan(row.l_measure)
    assert np.isnan(row.mcse_l_measure)
    assert "l_measure is unavailable" in row.note
    assert row.p_d == pytest.approx(
        1, abs=0.05 + 4 * row.mcse_p_d
    )  # The prior is worth a few rows.


CRITERIA = [*COLUMNS, "elpd_loo"]
ERRORS = [f"mcse_{name}" for name in CRITERIA]
ROWS = pd.DataFrame(np.random.default_rng(1).normal(size=(24, 5)), columns=list("abcdy")).assign(
    s=np.arange(24) // 4
)


@pytest.mark.parametrize(
    ("build", "formula", "text", "prior"),
    [
        pytest.param(bih.regression, "y ~ a + b", "a < b", bih.priors.Encompassing(), id="draws"),
        pytest.param(bih.multilevel, "y ~ a + (1 | s)", "a > 0", None, id="predictions"),
        pytest.param(
            bih.regression,
            "y ~ a + b + c + d",
            "a < b < c < d",
            None,
            id="masses",
            marks=pytest.mark.slow,
        ),
    ],
)
@pytest.mark.slow
def test_the_errors_are_the_spread_over_seeds(build, formula, text, prior):
    model, seeds = build(formula, ROWS), range(12)
    tables = (bih.predictive_criteria(model, text, prior=prior, random_seed=k) for k in seeds)
    rows = pd.DataFrame([table.loc["H1"] for table in tables])
    reported = np.sqrt((rows[ERRORS].to_numpy(float) ** 2).mean(axis=0))
    ratios = rows[CRITERIA].to_numpy(float).std(axis=0, ddof=1) / reported
    # The log of an SD of n values has the standard error sqrt(1 / 2n).
    assert np.log(ratios) == pytest.approx(0, abs=4 * (2 * len(seeds)) ** -0.5)


def test_exact_criteria_have_no_error_and_missing_ones_none_to_tell(amnesia):
    row = bih.predictive_criteria(bih.anova("y ~ g", SMALL), "A < B", random_seed=1).loc["H1"]
    assert row[ERRORS[:4]].tolist() == [0, 0, 0, 0]
    assert row.mcse_elpd_loo > 0
    assert bih.predictive_criteria(amnesia, "amn > pat")[ERRORS[3:]].isna().all(axis=None)
