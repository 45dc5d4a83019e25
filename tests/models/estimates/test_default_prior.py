"""The default prior and the Student-t posterior of fits. All generated data are synthetic."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import integrate, stats

import bih_pymc as bih
from tests.checks import first
from tests.examples import clustered, r_data

BAIN = bih.priors.ApproximateFractional()


def grouped(means, sizes, seed=1):
    """Return groups whose means are exactly those given."""
    group = np.arange(len(means)).repeat(sizes)
    data = pd.DataFrame({"g": [f"g{k:03}" for k in group]})
    errors = pd.Series(np.random.default_rng(seed).normal(size=len(group)))
    return data.assign(
        y=np.asarray(means)[group] + errors - errors.groupby(group).transform("mean")
    )


def tie(count, form="g[g{:03}]", relation="="):
    return f" {relation} ".join(form.format(k) for k in range(count))


def spread(count, size, p_value):
    """Return groups whose F test has about some p value."""
    shape = stats.zscore(stats.norm.ppf((np.arange(count) + 0.5) / count), ddof=1)
    return grouped(
        shape * (stats.f.isf(p_value, count - 1, count * (size - 1)) / size) ** 0.5, size
    )


def test_six_rows_give_about_what_the_builder_gives():
    data = pd.DataFrame({"y": [0, 1, 2, 4, 5, 6], "g": list("aaabbb")})
    fit = smf.ols("y ~ g", data).fit()
    assert 1 / first(fit, "g[T.b] = 0").bf_u == pytest.approx(24, rel=0.2)
    assert first(fit, "g[T.b] < 0").fit == pytest.approx(fit.pvalues["g[T.b]"] / 2, rel=1e-5)
    assert 1 / first(fit, "g[T.b] = 0", prior=BAIN).bf_u == pytest.approx(np.exp(12) / 6**0.5)


def test_clusters_give_the_degrees_of_freedom():
    data = clustered(clusters=6)
    fit = smf.ols("y ~ x", data).fit(cov_type="cluster", cov_kwds={"groups": data.site}, use_t=True)
    assert first(fit, "x < 0").fit == pytest.approx(stats.t.sf(fit.tvalues["x"], 5), rel=1e-5)


@pytest.mark.parametrize(("slopes", "df"), [("1", 80), ("age", 25)])
def test_a_mixed_model_has_the_degrees_of_freedom_of_each_level(slopes, df):
    data = r_data("nlme", "Orthodont")
    fit = smf.mixedlm("distance ~ age + Sex", data, groups="Subject", re_formula=slopes).fit()
    table = bih.evaluate(fit, "age < 0; Sex[T.Male] < 0").table
    expected = stats.t.sf(fit.tvalues[["age", "Sex[T.Male]"]], [df, 25])
    assert table.fit[["H1", "H2"]].to_numpy() == pytest.approx(expected, rel=1e-4)


def test_estimates_take_degrees_of_freedom():
    study = bih.from_estimates({"b": 3.0}, [[1.0]], 9, df=7)
    assert first(study, "b = 0").bf_u == pytest.approx(stats.t.pdf(3, 7) / stats.norm.pdf(0, 0, 3))
    with pytest.raises(bih.DataError, match="df must be"):
        bih.from_estimates({"b": 3.0}, [[1.0]], 9, df=0)


def test_an_ordinary_question_keeps_bains_number():
    fit = smf.logit("low ~ smoke + lwt + age", r_data("MASS", "birthwt")).fit(disp=0)
    text = "smoke = 0 & lwt < 0; smoke > 0 & lwt < 0"
    default, bains = (bih.evaluate(fit, text, prior=prior).table.bf_u for prior in (None, BAIN))
    assert default.to_numpy() == pytest.approx(bains.to_numpy(), rel=1e-4)


@pytest.mark.parametrize("cov", [np.diag([1.0, 400.0]), [[1.0, 1.99], [1.99, 4.0]]])
@pytest.mark.parametrize("form", ["{} > {} > 0", "abs({}) > abs({})", "{}**2 > {}**2"])
def test_symmetry_never_rewards_tied_estimates(cov, form):
    study = bih.from_estimates({"a": 0.0, "b": 0.0}, cov, 100)
    for names in ("ab", "ba"):
        row = first(study, form.format(*names))
        assert row.log_bf_c < np.log(3) + 4 * row.mcse_c


def test_an_order_of_unequal_groups_has_a_sixth_whichever_is_the_reference():
    data = grouped([0, 0.3, 0.5], [15, 40, 90])
    for reference in range(3):
        levels = [f"g{k:03}" for k in np.roll(range(3), -reference)]
        fit = smf.ols("y ~ g", data.assign(g=pd.Categorical(data.g, levels))).fit()
        text = tie(3, "g[T.g{:03}]", "<").replace(f"g[T.{levels[0]}]", "0")
        assert first(fit, text).complexity == pytest.approx(1 / 6)


def test_the_reference_level_does_not_decide_which_rivals_are_linked():
    data = grouped([0, 0.3, 0.5, 0.2], [15, 40, 90, 30])
    fit = smf.ols("y ~ g", data).fit()
    other = smf.ols("y ~ g", data.assign(g=data.g.replace("g000", "last"))).fit()
    table = bih.evaluate(fit, "g[T.g001] = 0; g[T.g002] = 0").table
    expected = bih.evaluate(other, "g[T.last] = 0; g[T.last] = g[T.g002]").table
    assert table.bf_u.to_numpy() == pytest.approx(expected.bf_u.to_numpy())


@pytest.mark.parametrize(("count", "size"), [(5, 100), (40, 3), (40, 50)])
def test_a_large_tie_does_not_conflict_with_its_f_test(count, size):
    for p_value, limits in ((3e-4, (0, 1)), (0.5, (0.1, np.inf))):
        fit = smf.ols("y ~ 0 + g", spread(count, size, p_value)).fit()
        by_group = bih.from_estimates(fit.params, fit.cov_params(), [size] * count, df=fit.df_resid)
        for model in (fit, by_group):
            assert limits[0] < first(model, tie(count)).bf_u < limits[1]


@pytest.mark.slow
def test_a_large_tie_has_the_bayes_factor_of_its_stated_prior():
    fit = smf.ols("y ~ g", spread(8, 4, 0.05)).fit()
    names = list(fit.params.index[1:])
    result = bih.evaluate(fit, " = ".join([*names, "0"]))
    errors, prior = fit.cov_params().loc[names, names], result.prior.cov.loc[names, names]
    variance = stats.invgamma(fit.df_resid / 2, scale=fit.df_resid / 2)

    def marginal(cov):
        def given(v):
            return stats.multivariate_normal.pdf(fit.params[names], cov=v * errors + cov)

        return integrate.quad(lambda v: given(v) * variance.pdf(v), 0.1, 30, epsabs=0)[0]

    assert result.table.bf_u["H1"] == pytest.approx(marginal(0) / marginal(prior), rel=1e-4)


def test_narrow_ranges_on_many_groups_are_judged_as_their_tie():
    fit = smf.ols("y ~ 0 + g", spread(6, 50, 0.01)).fit()
    near = first(fit, tie(6, relation="~"), delta=1e-3)
    assert abs(near.log_bf_u - first(fit, tie(6)).log_bf_u) < 0.01 + 4 * near.mcse_u


def test_a_far_group_in_a_rival_does_not_favour_a_large_tie():
    data = pd.concat([spread(12, 50, 3e-4), grouped([30], 50).assign(g="g012")])
    fit = smf.ols("y ~ 0 + g", data).fit()
    table = bih.evaluate(fit, [tie(13), f"{tie(12)} < g[g012]"]).table
    assert table.log_bf_u["H1"] < -100
    assert table.bf_u["H2"] == pytest.approx(2 * first(fit, tie(12)).bf_u, rel=0.25)


@pytest.mark.parametrize("events", [(20, 48), (30, 33)])
@pytest.mark.parametrize("family", [sm.families.Binomial(), sm.families.Poisson()])
def test_the_information_lies_in_the_events(events, family):
    cells = pd.DataFrame({"g": ["a", "b"], "k": events, "n": 200_000})
    builder = first(bih.anova("k ~ g", cells, family="binomial", trials="n"), "a = b").bf_u
    rows = pd.concat([cells.assign(y=1, m=cells.k), cells.assign(y=0, m=cells.n - cells.k)])
    fit = smf.glm("y ~ g", rows, family=family, freq_weights=rows.m).fit()
    assert 1 / 5 < first(fit, "g[T.b] = 0").bf_u / builder < 5


@pytest.mark.parametrize("sizes", [[500, 500, 500, 500], [12, 2000], [10, 300, 40]])
def test_a_fit_and_its_builder_agree(sizes):
    data = grouped(0.05 * np.arange(len(sizes)), sizes)
    fitted = first(smf.ols("y ~ 0 + g", data).fit(), tie(len(sizes))).bf_u
    built = first(bih.anova("y ~ g", data, equal_var=True), tie(len(sizes), "g{:03}")).bf_u
    assert 1 / 5 < fitted / built < 5


def test_groups_that_no_hypothesis_names_do_not_widen_a_tie():
    data = grouped([0, 0.5, 0, 0], [20, 20, 500, 500])
    fit = smf.ols("y ~ g", data).fit()
    difference = fit.params["g[T.g001]"], fit.bse["g[T.g001]"] ** 2
    alone = bih.from_estimates({"d": difference[0]}, [[difference[1]]], 40, df=fit.df_resid)
    assert first(bih.from_fit(fit, robust=False), "g[T.g001] = 0").bf_u == pytest.approx(
        first(alone, "d = 0").bf_u
    )
    means = {"a": 0.0, "b": 0.5, "c": 0.0}
    three = bih.from_estimates(means, np.eye(3) / 20, [20] * 3)
    two = bih.from_estimates({"a": 0.0, "b": 0.5}, np.eye(2) / 20, [20] * 2)
    assert first(three, "a = b").bf_u == pytest.approx(first(two, "a = b").bf_u)


@pytest.mark.parametrize("relation", ["= 0", "> 0"])
def test_a_rival_about_correlated_estimates_changes_nothing(relation):
    estimates = {"a": 0.1} | {f"b{k}": 0.15 for k in range(8)}
    study = bih.from_estimates(estimates, 0.01 * (0.8 + 0.2 * np.eye(9)), 200, df=12)
    rival = " & ".join(f"b{k} {relation}" for k in range(8))
    both = bih.evaluate(study, [rival, "a = 0"], precision=0.1, random_seed=1).table
    assert both.bf_u["H2"] == pytest.approx(first(study, "a = 0").bf_u)


@pytest.mark.slow
def test_the_other_calls_take_a_large_tie(tmp_path):
    fits = [smf.ols("y ~ g", spread(6, 10, 0.2 + 0.1 * k)).fit() for k in range(3)]
    text = " = ".join([*fits[0].params.index[1:], "0"])
    result = bih.evaluate(fits[0], text)
    factor = result.table.bf_u["H1"]
    assert first(fits[0], text, prior=result.prior).bf_u == pytest.approx(factor)
    widths = bih.sensitivity(fits[0], text, widths=[1, 4]).table.query("hypothesis == 'H1'")
    assert widths.bf_u.iloc[0] == pytest.approx(factor)
    assert widths.bf_u.iloc[1] > factor
    assert first(bih.pool(fits), text).bf_u == pytest.approx(first(fits[1], text).bf_u, rel=0.25)
    # Under the tie, the intercept is the grand mean.
    drawn = bih.sample(bih.from_fit(fits[0], robust=False), text, random_seed=1).posterior[
        "Intercept"
    ]
    assert abs(drawn.mean()) < 4 * drawn.std() / drawn.size**0.5
    result.save(tmp_path / "result.json")
    assert bih.load_result(tmp_path / "result.json").report() == result.report()
