"""Estimates beside the evidence, against plain analyses."""

import re

import numpy as np
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import bih_pymc as bih
from tests.examples import groups, r_data, standard
from tests.studies import BUILDERS, OTHERS, names, rows
from tests.user_models import normal_means


def test_they_agree_with_a_t_interval_and_a_plain_cohens_d():
    data = r_data("datasets", "ToothGrowth")
    table = bih.evaluate(bih.anova("len ~ supp", data), "OJ > VC", random_seed=1).estimates()
    assert table.kind.to_dict() == {
        "mu[OJ]": "parameter",
        "mu[VC]": "parameter",
        "OJ - VC": "contrast",
        "d(OJ - VC)": "cohens_d",
    }
    juice, acid = (data.len[data.supp == name] for name in ("OJ", "VC"))
    interval = stats.ttest_ind(juice, acid).confidence_interval()
    # The prior is worth about two of the sixty animals.
    assert table.loc["OJ - VC", ["lower", "upper"]].tolist() == pytest.approx(interval, abs=0.45)
    d = (juice.mean() - acid.mean()) / ((juice.var() + acid.var()) / 2) ** 0.5
    assert table["mean"]["d(OJ - VC)"] == pytest.approx(d, abs=0.05)


def test_under_a_hypothesis_they_are_those_of_a_truncated_normal():
    result = bih.evaluate(
        standard(a=-3.0, b=1.0), "a > 0; b > 0", define={"twice": "2 * a"}, random_seed=1
    )
    for name, row, centre in (("H1", "a", -3), ("H2", "b", 1)):
        found = result.estimates(name).loc[row]
        expected = stats.truncnorm(-centre, np.inf, centre)
        assert found["mean"] == pytest.approx(expected.mean(), abs=4 * found.mcse)
        assert found.lower > 0
    assert result.estimates()["mean"]["twice"] == pytest.approx(-6, abs=0.05)
    with pytest.raises(bih.HypothesisError, match="no hypothesis"):
        result.estimates("H3")


def test_cohens_d_is_for_differences_of_means_alone(scores):
    text = "g[b] > 0 & mu[c] > mu[b] & x > 0 & x > z"
    table = bih.evaluate(bih.regression("y ~ g + x + z", scores), text, random_seed=1).estimates()
    assert set(table.index[table.kind == "cohens_d"]) == {"d(beta[g[b]])", "d(mu[c] - mu[b])"}
    fit = smf.ols("y ~ g + x + z", scores).fit()
    assert table["mean"]["d(beta[g[b]])"] == pytest.approx(
        fit.params["g[T.b]"] / fit.scale**0.5, abs=0.15
    )
    paired = bih.evaluate(bih.anova("z ~ 1", scores), "mu < 0", random_seed=1).estimates()
    assert paired["mean"]["d(mu)"] == pytest.approx(scores.z.mean() / scores.z.std(), rel=0.05)


@pytest.mark.parametrize("name", names(BUILDERS | OTHERS))
def test_every_source_gives_them_as_sample_does(name):
    build, text, term = (BUILDERS | OTHERS)[name]
    model, options = (
        build(rows()),
        {"define": {"extra": term}, "random_seed": 1, "progressbar": False},
    )
    result = bih.evaluate(model, text, **options)
    table = result.estimates("H1")
    assert np.isfinite(result.estimates().iloc[:, 1:]).all(axis=None)
    drawn = bih.sample(model, text.split(";")[0], prior=result.prior, **options).posterior["extra"]
    defined = table[table.kind == "defined"]
    gaps = drawn.median(["chain", "draw"]).to_numpy() - defined["median"]
    assert (gaps.abs() < 0.2 * (defined.upper - defined.lower) / 4).all()


def test_a_users_model_and_bare_draws_give_those_of_their_chains():
    model, idata = normal_means([0.1, 0.9])
    table = bih.evaluate(model, "a > 0", define={"other": "b"}, idata=idata).estimates()
    assert table["mean"].to_numpy() == pytest.approx(idata.posterior["mu"].mean(["chain", "draw"]))


def test_sample_gives_a_slice_its_labels_and_keeps_the_names_that_are_taken(amnesia):
    define = {"gap": "mu - pat", "group": "con / amn", "a/b": "{pat, sim}"}
    posterior = bih.sample(amnesia, define=define, draws=20, random_seed=1).posterior
    mu = posterior["mu"]
    assert np.allclose(
        posterior["gap"].sel(gap_dim_0="con"), mu.sel(group="con") - mu.sel(group="pat")
    )
    assert np.allclose(posterior["group_"], mu.sel(group="con") / mu.sel(group="amn"))
    assert posterior["a\N{DIVISION SLASH}b"].shape == (4, 20, 2)


def test_the_report_holds_them_and_explains_and_cites(amnesia):
    report = bih.evaluate(amnesia, "con > {amn, sim} & pat = sim", random_seed=1).report()
    assert re.search(r"\| con - amn \| 8\.[67]\d \| 7\.\d\d to 9\.\d\d \|", report)
    for part in (
        "each of its members",
        "Klugkist & Hoijtink, 2007",
        "Wetzels, Grasman & Wagenmakers (2010)",
    ):
        assert part in report


@pytest.mark.parametrize("name", ["anova", "regression", "logistic", "multilevel", "repeated"])
def test_the_data_plot_shows_each_groups_scores(name):
    (build, text, _), data = BUILDERS[name], rows()
    left, right = (
        bih.evaluate(build(data), text, random_seed=1).plot("data").viz["figure"].item().axes
    )
    first = (
        data.x[data.h == "u"]
        if name == "repeated"
        else data["hit" if name == "logistic" else "y"][data.g == "a"]
    )
    assert sorted(left.lines[0].get_xdata()) == sorted(first)
    assert len(right.containers) == 2


def test_the_data_plot_needs_rows(amnesia):
    with pytest.raises(bih.ModelError, match="model of rows"):
        bih.evaluate(amnesia, "con > amn").plot("data")


def test_a_contrast_is_named_as_it_is_computed():
    result = bih.evaluate(
        standard(a=1.0, b=3.0, c=7.0), "c-b>b-a & c>a+0.5 & c > -b", random_seed=1
    )
    for name, mean in result.estimates()["mean"].items():
        assert mean == pytest.approx(eval(name, {"a": 1, "b": 3, "c": 7}), abs=0.05)


def test_a_rare_order_is_estimated_alike_beside_a_standardised_rival():
    model = bih.anova("weight ~ group", r_data("datasets", "PlantGrowth"))
    texts = "trt1 > ctrl > trt2", "trt1 > ctrl > trt2; cohens_d(trt2, ctrl) > 0.5"
    one, other = (bih.evaluate(model, text, random_seed=1).estimates("H1")[:3] for text in texts)
    # The rival moves the prior a little.
    assert ((other["mean"] - one["mean"]).abs() < 0.3 * one.sd).all()


@pytest.mark.parametrize(
    "prior", [bih.priors.Fractional(), bih.priors.ZellnerSiow(), bih.priors.Conjugate()]
)
def test_priors_that_split_leave_the_means_where_the_data_have_them(amnesia, prior):
    result = bih.evaluate(amnesia, "con > amn = pat", prior=prior, random_seed=1)
    assert result.estimates()["mean"][["mu[con]", "mu[amn]"]].tolist() == pytest.approx(
        [13.28, 4.56], abs=0.05
    )
    assert "not on that of the Bayes factors" in result.report()


def test_a_logistic_model_gives_odds_ratios_with_an_error_that_holds():
    model = bih.regression(
        "low ~ smoke + C(race)", data := r_data("MASS", "birthwt"), family="bernoulli"
    )
    tables = [
        bih.evaluate(model, "smoke > 0 & mu[1:2] < mu[3]", random_seed=k).estimates()
        for k in range(8)
    ]
    assert {"mu[1]", "mu[2]", "exp(mu[3] - mu[1])"} <= set(tables[0].index)
    expected = np.exp(smf.logit("low ~ smoke + C(race)", data).fit(disp=0).params["smoke"])
    assert tables[0]["median"]["exp(beta[smoke])"] == pytest.approx(expected, rel=0.1)
    means, errors = (np.array([table[column] for table in tables]) for column in ("mean", "mcse"))
    assert (means.std(axis=0, ddof=1) < 2 * errors.mean(axis=0)).all()


def test_a_long_table_in_a_report_keeps_its_contrasts():
    model = groups(np.linspace(0, 1, 60))
    assert (
        "| first |" in bih.evaluate(model, "first < mean(mu)", define={"first": "g0 + g1"}).report()
    )
