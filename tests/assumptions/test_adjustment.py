"""The adjusted likelihood: each solver against its own PyMC model, and each call that has it."""

from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bih_pymc as bih
from bih_pymc.assumptions.adjustment import Adjustment, CoefficientMap, Tails
from bih_pymc.models.base import stamp_of
from calibration.violations import kinds
from tests.assumptions.test_weights import COX, DATA
from tests.checks import assert_agree


def drawn(data):
    return data(np.random.default_rng(3))


LINE, SKEWED = (
    drawn(kinds.line(60, np.abs)),
    drawn(kinds.groups((30, 40), 1, errors=kinds._lognormal)),
)
PAIRS, SLOPES = (
    drawn(kinds.pairs((40, 40), (0.5, 0.3), kinds._lognormal)),
    drawn(kinds.clustered(8, 10, 1.0)),
)
GAPS = LINE.assign(v=LINE.v.mask(LINE.index % 7 == 0), u=LINE.y + LINE.v**2)
TABLE = pd.DataFrame({"group": ["a", "b"], "mean": [0.9, 0], "sd": [1.6, 1], "n": [15, 200]})
CASES = {
    "linear": (partial(bih.regression, "y ~ x + w", LINE), "x = 0; x > w"),
    "summaries": (partial(bih.anova_from_stats, TABLE), "a = b"),
    "variances": (partial(bih.anova, "y ~ g + x", SKEWED), "sigma2[a] > sigma2[b]"),
    "clustered variances": (
        partial(bih.anova, "y ~ g", DATA, cluster="c", equal_var=False),
        "a = b",
    ),
    "weighted counts": (
        partial(bih.regression, "y ~ x", DATA, weights="w", count="times"),
        "x = 0",
    ),
    "t": (partial(bih.regression, "y ~ x + w", LINE, errors="t", robust=True), "x > 0.1"),
    "poisson": (partial(bih.anova, "k ~ g + x", DATA, family="poisson", cluster="c"), "a = b = c"),
    "ordinal": (partial(bih.regression, "o ~ x", DATA, family="cumulative", weights="w"), "x = 0"),
    "cox": (partial(bih.regression, "t ~ x", DATA, weights="w", count="times", **COX), "x = 0"),
    "two levels": (partial(bih.multilevel, "y ~ x + (1 | c)", SLOPES), "x = 0"),
    "outcomes": (partial(bih.regression, "c(y, v) ~ x + w", GAPS), "beta[x, y] = 0"),
    "correlations": (
        partial(bih.correlations, PAIRS, ["x", "y"], "g", prior=bih.priors.LKJ()),
        "r[a, x, y] > r[b, x, y]",
    ),
    "paths": (partial(bih.path_model, ["y ~ x + w", "v ~ y"], LINE), "beta[x, y] = 0"),
    "parallel paths": (
        partial(bih.path_model, ["y ~ x + w", "v ~ x", "u ~ y"], GAPS, as_is="u"),
        "beta[x, y] > beta[x, v]; r[y, v] > 0.6",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_draws_have_the_log_likelihood_of_the_model_of_the_result(name):
    build, hypotheses = CASES[name]
    result = bih.evaluate(build(), hypotheses, random_seed=1, precision=0.1)
    assert result.checks.weight.any()
    idata = bih.sample(result.model, draws=20, chains=2, random_seed=1)
    if name not in ("summaries", "correlations"):  # PyMC cannot recompute it for these.
        options = {
            "extend_inferencedata": False,
            "progressbar": False,
            "compile_kwargs": {"mode": "FAST_COMPILE"},
        }
        again = pm.compute_log_likelihood(idata, model=result.model, **options)
        for variable, found in idata.log_likelihood.data_vars.items():
            assert found.to_numpy() == pytest.approx(again[variable].to_numpy(), abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["linear", "summaries", "poisson", "two levels", "parallel paths"])
def test_a_solver_agrees_with_its_own_pymc_model(name):
    build, hypotheses = CASES[name]
    result = bih.evaluate(build(), hypotheses, random_seed=1)
    with result.model as extended:
        pm.Normal("unrelated")
    other = bih.evaluate(extended, hypotheses, random_seed=1, progressbar=False, precision=0.04)
    assert list(other.diagnose("solvers").index)[-1] != list(result.diagnose("solvers").index)[-1]
    assert_agree(result, other)


@pytest.mark.slow
def test_an_extended_model_gets_the_tails_of_its_hypotheses():
    with (model := bih.anova("y ~ g", DATA.assign(c=DATA.c % 5), cluster="c")).copy() as extended:
        pm.Normal("unrelated")
    assert_agree(
        *(bih.evaluate(x, "a = b = c", random_seed=1, progressbar=False) for x in (model, extended))
    )


def test_heavy_tails_give_a_correlation_the_weight_of_a_smaller_sample():
    rows = PAIRS.query("g == 'a'")[["x", "y"]]
    result = bih.evaluate(bih.correlations(rows, ["x", "y"]), "r[x, y] = 0", random_seed=1)
    people = 1 + result.prior.tails.efficiency * (len(rows) - 1)
    assert people < 0.9 * len(rows)
    less, more = (
        bih.evaluate(bih.correlations(rows.corr(), n=n), "r[x, y] = 0", random_seed=1).table.iloc[0]
        for n in (int(people), int(people) + 1)
    )
    low, high = sorted([less.log_bf_u, more.log_bf_u])
    assert low - 4 * less.mcse_u < result.table.log_bf_u.iloc[0] < high + 4 * less.mcse_u


def test_a_small_noisy_group_is_found_among_very_many_rows():
    data = drawn(kinds.groups((30, 200_000), (4, 1)))
    checks = bih.evaluate(bih.regression("y ~ g + x", data, as_is="y"), "x = 0").checks
    assert (checks.weight.iloc[0], checks.finding.iloc[0]) == (1, "the variance changes with g")


def test_an_adjusted_model_still_simulates_data():
    model = bih.regression("y ~ x + w", LINE)
    (outcome,) = model.observed_RVs
    assert pm.draw(outcome, 3, random_seed=1, mode="FAST_COMPILE").shape == (3, len(LINE))


def test_the_map_turns_a_normal_likelihood_into_a_multivariate_t():
    rng = np.random.default_rng(0)
    factor, root, estimates = rng.normal(size=(3, 3)), rng.normal(size=(3, 3)), rng.normal(size=3)
    mapped = CoefficientMap(Adjustment(estimates, factor, root @ root.T, ()), Tails(5.0, 1.3))
    points = estimates + rng.normal(size=(6, 3))

    def log_likelihood(points):
        return (
            -(np.linalg.solve(factor, (mapped.stated(points) - estimates).T) ** 2).sum(axis=0) / 2
        )

    student = stats.multivariate_t(estimates, 1.3 * factor @ root @ root.T @ factor.T, 5)
    assert log_likelihood(points) == pytest.approx(
        student.logpdf(points) - student.logpdf(estimates)
    )
    by_stated = -(mapped.stated(points) - estimates) @ np.linalg.inv(factor @ factor.T)
    steps = 1e-6 * np.eye(3)
    differences = [(log_likelihood(points + x) - log_likelihood(points - x)) / 2e-6 for x in steps]
    assert mapped.gradient(points, by_stated) == pytest.approx(np.transpose(differences), rel=1e-4)


def test_few_clusters_give_the_t_test_of_their_means():
    data = drawn(kinds.clustered(6, 30))
    means = data.groupby("c").y.mean()
    model = bih.regression("y ~ 1", data, cluster="c", prior=bih.priors.Encompassing(sd=1e3))
    fit = bih.evaluate(model, f"Intercept > {means.mean() + 4 * means.sem()}").table.fit.iloc[0]
    # The prior of the variance adds a degree of freedom to the clusters' five.
    assert stats.t.sf(4, 7) < fit < stats.t.sf(4, 5)


def test_every_call_has_the_adjustment():
    data = drawn(kinds.groups((20, 180), (3, 1), (1.5, 0)))
    build, null = partial(bih.regression, "y ~ g"), "mu[a] = mu[b]"
    robust, stated = build(data), build(data, robust=False)
    result = bih.evaluate(robust, null)
    assert result.table.log_bf_u.iloc[0] > bih.evaluate(stated, null).table.log_bf_u.iloc[0] + 1
    welch = (data.groupby("g").y.sem() ** 2).sum() ** 0.5
    sds = bih.sample(robust, random_seed=1).posterior["beta"].std(("chain", "draw"))
    assert float(sds[1]) == pytest.approx(welch, rel=0.1)
    difference = data.groupby("g").y.mean().diff().iloc[1]
    scores = bih.goric(robust, null, kind="gorica").table.log_likelihood
    assert scores.iloc[1] - scores.iloc[0] == pytest.approx((difference / welch) ** 2 / 2, rel=0.05)
    # The marginal likelihood is that of the data, as stated. Hypotheses compare as in `evaluate`.
    whole = bih.marginal_likelihood(robust, prior=result.prior)
    assert whole.log_value == bih.marginal_likelihood(stated, prior=result.prior).log_value
    compared = bih.compare({h or "Hu": bih.marginal_likelihood(robust, h) for h in (null, None)})
    assert compared.log_bf[null] - compared.log_bf["Hu"] == pytest.approx(
        result.table.log_bf_u.iloc[0]
    )
    looks = bih.sequential(build, data.sample(frac=1, random_state=0), null, looks=[100])
    assert looks.final.table.bf_u.iloc[0] == pytest.approx(result.table.bf_u.iloc[0])


def test_an_adjusted_model_refuses_other_observations():
    other = pm.observe(bih.regression("y ~ x + w", LINE), {"y": (LINE.y + LINE.x).to_numpy()})
    with pytest.raises(bih.ModelError, match="Build it on the new data"):
        bih.evaluate(other, "x > 0")


def test_a_saved_result_keeps_its_checks(tmp_path):
    result = bih.evaluate(CASES["linear"][0](), "x = 0")
    result.save(tmp_path / "result.json")
    pd.testing.assert_frame_equal(bih.load_result(tmp_path / "result.json").checks, result.checks)


def test_the_result_says_what_was_found_and_done():
    result = bih.evaluate(CASES["two levels"][0](), "x > 0", random_seed=1, precision=0.1)
    row = result.checks.set_index("assumption").loc["one slope for each c"]
    assert (row.weight, row.finding) == (1, "the effect of x varies between the clusters of c")
    assert "(x | c)" in " ".join(str(result).split())
    assert "sandwich over c (Bell & McCaffrey, 2002; Chandler & Bate, 2007)" in str(result.report())


def test_the_stated_model_keeps_its_numbers_and_gets_a_caveat():
    model = bih.regression("y ~ x + w", LINE, robust=False)
    assert stamp_of(model).prior.tails is None
    result = bih.evaluate(model, "x = 0")
    assert not result.checks.weight.any()
    assert "the standard errors do not allow for that" in " ".join(str(result).split())


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [(15, 200), (200, 15), (30, 30), (6, 12)])
@pytest.mark.parametrize("difference", [0.5, 0.9, 1.5])
def test_there_is_no_cliff_between_equal_and_unequal_variances(sizes, difference):
    """Law 7: a change of 3% moves a Bayes factor at most twice as far as it moves a classical test."""
    sds, logs, classical = 1.03 ** np.arange(70), [], []
    for sd in sds:
        table = pd.DataFrame(
            {"group": ["a", "b"], "mean": [difference, 0], "sd": [sd, 1], "n": sizes}
        )
        logs.append(bih.evaluate(bih.anova_from_stats(table), "a = b").table.log_bf_u.iloc[0])
        arguments = difference, sd, sizes[0], 0, 1, sizes[1]
        classical.append(np.log(stats.ttest_ind_from_stats(*arguments, equal_var=False).pvalue))
    matters = np.minimum(np.abs(logs[1:]), np.abs(logs[:-1])) < np.log(100)
    assert (np.abs(np.diff(logs)) <= np.abs(np.diff(classical)) + np.log(2))[matters].all()


def test_a_fit_and_a_builder_agree_on_few_degrees_of_freedom():
    import statsmodels.formula.api as smf

    data = drawn(kinds.groups((6, 60), (4, 1), (7, 0))).eval("b = (g == 'b') * 1.0")
    results = (
        bih.evaluate(x, "b > 0")
        for x in (smf.ols("y ~ b", data).fit(), bih.regression("y ~ b", data))
    )
    welch = stats.ttest_ind(data.y[6:], data.y[:6], equal_var=False, alternative="greater")
    for result in results:
        assert 0.2 < result.table.fit.iloc[0] / (1 - welch.pvalue) < 2
