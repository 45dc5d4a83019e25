import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bih_pymc as bih
from tests import examples
from tests.checks import assert_factor, first
from tests.user_models import normal_means, tree


def setting(result, varied, value, hypothesis="H1"):
    table = result.table
    return table[
        (table.varied == varied) & (table.value == value) & (table.hypothesis == hypothesis)
    ].iloc[0]


def test_each_row_is_an_evaluation(amnesia):
    result = bih.sensitivity(amnesia, examples.AMNESIA[:2], random_seed=1)
    prior = bih.evaluate(amnesia, "con > amn").prior
    wide = bih.priors.Encompassing(prior.mean, 4 * prior.sd)
    assert_factor(setting(result, "width", 4), first(amnesia, examples.AMNESIA[0], prior=wide).bf_u)
    assert_factor(
        setting(result, "prior", "Intrinsic"),
        first(amnesia, examples.AMNESIA[0], prior=bih.priors.Intrinsic()).bf_u,
    )
    assert set(result.table.value[result.table.varied == "prior"]) == set(bih.priors.__all__) - {
        "Dirichlet",
        "ExpectedPosterior",
        "LKJ",
    }
    assert "H2 has the most support" in repr(result)
    assert len(result.plot().viz["plot"]) == 2


def test_it_says_when_the_best_hypothesis_changes_and_varies_delta(amnesia):
    result = bih.sensitivity(
        amnesia, "con > amn > pat ~ sim; con > amn > {pat, sim}", delta=0.3, random_seed=1
    )
    assert result.summary.startswith("The best hypothesis changes")
    assert "H1 under width 4" in result.summary
    assert_factor(
        setting(result, "delta", 0.6), first(amnesia, "con > amn > pat ~ sim", delta=0.6).bf_u, 1e-3
    )
    assert any("Left out prior ZellnerSiow" in note for note in result.notes)


def exact_factor(width):
    precision = 25 + width**-2
    return stats.norm.pdf(0, 7.5 / precision, precision**-0.5) / stats.norm.pdf(0, 0, width)


def test_the_chains_of_a_user_s_model_are_reweighted():
    model, idata = normal_means(0.3, n=25)
    result = bih.sensitivity(model, "a = 0", widths=[0.5, 1, 3], idata=idata, random_seed=1)
    assert result.table.chains.unique().tolist() == ["reweighted", "reused"]
    for width in (0.5, 1, 3):
        assert_factor(setting(result, "width", width), exact_factor(width))


@pytest.mark.slow
def test_where_reweighting_is_unreliable_the_model_is_fitted_again():
    model, idata = normal_means(0.3, n=25)
    row = setting(
        bih.sensitivity(
            model, "a = 0", widths=[0.03], idata=idata, random_seed=1, progressbar=False
        ),
        "width",
        0.03,
    )
    assert row.chains == "refitted"
    assert_factor(row, exact_factor(0.03))


def test_a_tie_is_no_change_of_the_best_hypothesis():
    groups = pd.DataFrame({"mean": [1, 0, 0], "sd": 1, "n": 20}, index=list("abc"))
    found = bih.sensitivity(bih.anova_from_stats(groups), "a > b > c; a > c > b", random_seed=1)
    assert "changes" not in found.summary
    assert "ties with it" in found.summary


@pytest.mark.parametrize("times", [lambda a, b: a * b, lambda a, b: a[None] @ b[None]])
def test_a_scale_and_its_offsets_are_widened_once(times):
    with pm.Model() as model:
        effect = pm.Deterministic("u", times(pm.Gamma("tau", 3, 1), pm.Normal("z")))
        pm.Normal("y", effect, observed=0.0)
    rng = np.random.default_rng(1)
    tau, z = rng.gamma(3, size=400_000), rng.normal(size=400_000)
    kept = np.flatnonzero(rng.random(len(z)) < np.exp(-((tau * z) ** 2) / 2))[:20_000]
    idata = tree(model, posterior={"tau": tau[kept], "z": z[kept]})
    result = bih.sensitivity(model, "abs(u) < 0.5", widths=[2], idata=idata, random_seed=1)
    likelihood, inside = np.exp(-((2 * tau * z) ** 2) / 2), np.abs(2 * tau * z) < 0.5
    assert_factor(setting(result, "width", 2), likelihood[inside].mean() / likelihood.mean(), 0.01)


def test_the_report_has_each_setting_with_its_bayes_factor():
    table = pd.DataFrame({"mean": [0.4], "sd": 1, "n": 25}, index=["a"])
    prior = bih.priors.Encompassing(mean=0, sd=1, sigma2=1)
    model = bih.anova_from_stats(table, prior=prior)
    report = bih.sensitivity(model, "a = 0", widths=[1, 4], priors={}).report()
    assert "H1: a = 0" in report
    assert "the prior's width times 1 and 4 (Klugkist" in report
    assert "The best hypothesis changes." in report
    for width in (1, 4):
        # The ratio of the mean's densities, with a variance of 1/25 and with the prior's added.
        ratio = 1 + 25 * width**2
        expected = ratio**0.5 * np.exp(-2 * (1 - 1 / ratio))
        assert f"| width {width} | {expected:#.4g} |" in report


def test_names_stay_text_in_the_report(amnesia):
    priors = {"<i>50%|": bih.priors.ZellnerSiow()}
    result = bih.sensitivity(amnesia, {"a_$b&c": "amn ~ pat"}, delta=1, widths=[], priors={})
    assert "delta of \\~ at 0.5, 1 and 2" in result.report()
    result = bih.sensitivity(amnesia, {"a_$b&c": "amn > pat"}, widths=[], priors=priors)
    assert "| Setting | a\\_\\$b&amp;c |\n| :-- | --: |\n| prior &lt;i>50%\\| |" in result.report()
    latex = result.report("latex")
    assert r"Setting & a\_\$b\&c \\" in latex
    assert r"prior \textless{}i\textgreater{}50\%\textbar{} &" in latex
    with pytest.raises(bih.ModelError, match="'markdown', 'latex'"):
        result.report("word")
