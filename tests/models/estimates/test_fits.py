"""Fits of statsmodels, against BFpack and against the same numbers passed by hand."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.discrete.truncated_model import HurdleCountModel
from statsmodels.miscmodels.ordinal_model import OrderedModel

import bih_pymc as bih
from tests.examples import clustered, r_data, reference

BFPACK = reference("peers")["bfpack"]


def logistic():
    return smf.glm(
        "low ~ smoke + ht + ui + lwt", r_data("MASS", "birthwt"), family=sm.families.Binomial()
    ).fit()


def poisson():
    return smf.poisson(
        "breaks ~ wool + C(tension, levels=['L', 'M', 'H'])", r_data("datasets", "warpbreaks")
    ).fit(disp=0)


def cox():
    data = r_data("survival", "cancer").rename(columns={"ph.ecog": "ecog"}).dropna(subset="ecog")
    return smf.phreg("time ~ age + sex + ecog", data, status=data.status - 1, ties="efron").fit()


def ordinal():
    data = r_data("MASS", "housing")
    data = data.loc[data.index.repeat(data.Freq)]
    columns = {
        "medium": data.Infl == "Medium",
        "high": data.Infl == "High",
        "contact": data.Cont == "High",
    }
    outcome = data.Sat.astype(pd.CategoricalDtype(["Low", "Medium", "High"], ordered=True))
    return OrderedModel(outcome, pd.DataFrame(columns) * 1.0, distr="logit").fit(
        method="bfgs", disp=0
    )


M, H = (f"C(tension, levels=['L', 'M', 'H'])[T.{level}]" for level in "MH")
CASES = {
    "glm_logistic": (logistic, "smoke=ht=ui=0; smoke=ht=ui>0; ht>ui>smoke>0", 3),
    "glm_poisson": (poisson, f"{H} < {M} < 0; {H} = {M} < 0", 2),
    "coxph": (cox, "age=0&sex<0&ecog>0; age>0&sex<0&ecog>0; sex=0&ecog=0", 3),
    "polr": (ordinal, "high > medium > contact > 0; high > medium = contact > 0", 3),
}


@pytest.mark.parametrize("name", CASES)
def test_bfpacks_bayes_factors_under_its_fraction(name):
    fitted, text, rank = CASES[name]
    prior, fit = bih.priors.ApproximateFractional(1 / rank), fitted()
    table = bih.evaluate(fit, text, prior=prior, precision=0.001, random_seed=1).table
    assert table.bf_u.drop("Hu").to_numpy() == pytest.approx(BFPACK[name]["bf_u"], rel=0.01)
    signs = (
        bih.exploratory(bih.from_fit(fit, robust=False))
        .table[["bf_zero", "bf_negative", "bf_positive"]]
        .to_numpy()
    )
    assert signs == pytest.approx(np.array(BFPACK[name]["exploratory"][: len(signs)]), 0.01, 1e-5)


DATA = clustered(clusters=30).assign(
    hit=lambda d: (d.y > 3.5) * 1,
    count=lambda d: np.exp(d.y / 2).round(),
    time=lambda d: np.exp(-d.y),
)
GROUPS = {"cov_type": "cluster", "cov_kwds": {"groups": DATA.site}}
FITS = {
    "ols": (lambda: smf.ols("y ~ g + x", DATA).fit(), len(DATA)),
    "sandwich": (lambda: smf.ols("y ~ g + x", DATA).fit().get_robustcov_results("HC3"), len(DATA)),
    "weighted": (lambda: smf.wls("y ~ g + x", DATA, weights=DATA.site + 1).fit(), len(DATA)),
    "resistant": (lambda: smf.rlm("y ~ g + x", DATA).fit(), len(DATA)),
    "quantile": (lambda: smf.quantreg("y ~ g + x", DATA).fit(), len(DATA)),
    "cluster": (lambda: smf.ols("y ~ g + x", DATA).fit(**GROUPS), 30),
    "probit": (lambda: smf.probit("hit ~ g + x", DATA).fit(disp=0, **GROUPS), 30),
    "negbin": (lambda: smf.negativebinomial("count ~ g + x", DATA).fit(disp=0), len(DATA)),
    "mixed": (lambda: smf.mixedlm("y ~ g + x", DATA, groups="site", re_formula="~x").fit(), 30),
    "gee": (lambda: smf.gee("hit ~ g + x", "site", DATA, family=sm.families.Binomial()).fit(), 30),
    "cox": (
        lambda: smf.phreg("time ~ g + x", DATA, status=1 - DATA.index % 2).fit(),
        (len(DATA) + 1) // 2,
    ),
}


@pytest.mark.parametrize("name", FITS)
def test_a_fit_gives_what_its_estimates_give_with_the_right_n(name):
    fit, n = FITS[name][0](), FITS[name][1]
    places = [fit.model.exog_names.index(term) for term in ("g[T.b]", "x")]
    estimates = dict(zip(["g[T.b]", "x"], np.asarray(fit.params)[places], strict=True))
    by_hand = bih.from_estimates(estimates, np.asarray(fit.cov_params())[np.ix_(places, places)], n)
    text = "g[T.b] = 0 & x > 0; g[T.b] > x"
    result, expected = (
        bih.evaluate(each, text, prior=bih.priors.ApproximateFractional(), random_seed=1)
        for each in (fit, by_hand)
    )
    assert result.table.log_bf_u.to_numpy() == pytest.approx(expected.table.log_bf_u, abs=1e-6)
    assert re.search(rf"(N =|in|with) {n}\b", result.findings.sample)
    assert set(result.prior.names) <= {"Intercept", "g[T.b]", "x"}


def test_grouped_binary_data_count_their_trials():
    cells = DATA.groupby("g").hit.agg(["sum", "size"]).reset_index()
    cells = cells.assign(
        hits=cells["sum"], misses=cells["size"] - cells["sum"], share=cells["sum"] / cells["size"]
    )
    counted = DATA.groupby(["g", "hit"]).size().reset_index(name="people")
    fits = [
        smf.logit("hit ~ g", DATA).fit(disp=0),
        smf.glm("hits + misses ~ g", cells, family=sm.families.Binomial()).fit(),
        smf.glm("share ~ g", cells, family=sm.families.Binomial(), var_weights=cells["size"]).fit(),
        *(
            smf.glm(
                "hit ~ g", counted, family=sm.families.Binomial(), **{kind: counted.people}
            ).fit()
            for kind in ("freq_weights", "var_weights")
        ),
    ]
    factors = [bih.evaluate(fit, "g[T.b] = 0").bayes_factor("H1", "Hu") for fit in fits]
    assert factors == pytest.approx([factors[0]] * 5, rel=1e-3)


def test_names_work_as_printed():
    fit = smf.ols(
        "y ~ C(g, Treatment('b')) * x + I(x ** 2) + I(site / 2) + np.log(site + 1)", DATA
    ).fit()
    for name, value in fit.params.items():
        result = bih.evaluate(fit, f"{name} > 0; {name} = 0", random_seed=1)
        assert (result.table.bf_u["H1"] > 1) == (value > 0)
        assert result.estimates("H2")["mean"][name] == pytest.approx(0, abs=1e-9)
    bare = sm.OLS(DATA.y.to_numpy(), sm.add_constant(DATA.x.to_numpy())).fit()
    assert bih.evaluate(bare, "const > x1").table.bf_u["H1"] > 1


def test_a_multinomial_fit_names_term_and_outcome():
    fit = smf.mnlogit("level ~ x", DATA.assign(level=np.digitize(DATA.y, [3, 4.5]))).fit(disp=0)
    found = bih.goric(fit, "x[2] > x[1]", "goric")
    assert found.estimates.Hu["x[2]"] == fit.params.loc["x", 1]
    assert found.table.log_likelihood["Hu"] == pytest.approx(fit.llf)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [sm.ZeroInflatedPoisson, HurdleCountModel])
def test_a_model_of_excess_zeros_keeps_all_its_coefficients(kind):
    fit = kind.from_formula("art ~ kid5 + ment", r_data("pscl", "bioChemists")).fit(
        disp=0, maxiter=500
    )
    assert list(bih.exploratory(fit).table.index) == [
        name for name in fit.params.index if name != "alpha"
    ]


def test_rows_without_weight_do_not_count():
    fits = (
        smf.wls("y ~ x", DATA, weights=1.0 * (DATA.g == "a")).fit(),
        smf.ols("y ~ x", DATA.query("g == 'a'")).fit(),
    )
    assert len({bih.evaluate(fit, "x > 0").findings.sample for fit in fits}) == 1


def test_nuisance_terms_may_leave_the_covariance_singular():
    fit = smf.ols("y ~ x + C(site)", DATA).fit(**GROUPS)
    alone = bih.from_estimates({"x": fit.params["x"]}, [[fit.bse["x"] ** 2]], 30, df=29)
    factors = [bih.evaluate(each, "x = 0").bayes_factor("H1", "Hu") for each in (fit, alone)]
    assert factors[0] == pytest.approx(factors[1])


@pytest.mark.filterwarnings("ignore")
def test_fits_without_a_usable_estimate_are_refused():
    separated = DATA.assign(hit=DATA.hit * (DATA.g == "a"))
    for options in ({}, {"cov_type": "HC0"}, {"scale": "X2"}):
        fit = smf.glm("hit ~ g + x", separated, family=sm.families.Binomial()).fit(**options)
        with pytest.raises(bih.ModelError, match="separated"):
            bih.evaluate(fit, "g[T.b] = 0")
        assert bih.evaluate(fit, "x > 0").table.bf_u["H1"] > 1
    with pytest.raises(bih.ModelError, match="separated"):
        bih.evaluate(
            smf.gee("hit ~ g", "site", separated, family=sm.families.Poisson()).fit(), "g[T.b] = 0"
        )
    with pytest.raises(bih.ModelError, match="has constraints"):
        bih.evaluate(smf.glm("y ~ g + x", DATA).fit_constrained("x = 0"), "g[T.b] > 0")
    with pytest.raises(bih.ModelError, match="from_estimates"):
        bih.evaluate(smf.logit("hit ~ x", DATA).fit(disp=0).get_margeff(), "x > 0")
    with pytest.raises(bih.ModelError, match="not converged"):
        bih.evaluate(smf.logit("hit ~ x", DATA).fit(maxiter=1, disp=0), "x > 0")
    with pytest.raises(bih.DataError, match="collinear"):
        bih.evaluate(smf.ols("y ~ x + I(2 * x)", DATA).fit(), "x > 0")
    with pytest.raises(bih.ModelError, match="not been fitted"):
        bih.evaluate(smf.ols("y ~ x", DATA), "x > 0")
    with pytest.raises(bih.ModelError, match="no covariance"):
        bih.evaluate(smf.ols("y ~ x", DATA).fit_regularized(alpha=0.1), "x > 0")
