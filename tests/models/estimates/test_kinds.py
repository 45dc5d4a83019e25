"""Each kind of statsmodels fit is read rightly, or is refused. All generated data are synthetic."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.discrete.conditional_models import ConditionalLogit, ConditionalPoisson
from statsmodels.discrete.truncated_model import TruncatedLFPoisson
from statsmodels.gam.api import BSplines, GLMGam
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.miscmodels.tmodel import TLinearModel
from statsmodels.othermod.betareg import BetaModel
from statsmodels.sandbox.regression.gmm import IV2SLS
from statsmodels.tsa.api import ARDL, SARIMAX, VAR, AutoReg

import bih_pymc as bih
from tests.checks import first
from tests.examples import r_data

pytestmark = pytest.mark.filterwarnings("ignore")
BAIN, FAMILIES = bih.priors.ApproximateFractional(), sm.families


def _data():
    rng, site = np.random.default_rng(0), np.arange(300) // 5
    x, z = rng.normal(size=(2, 300))
    y = 0.2 * x + rng.standard_t(3, 300) + rng.normal(0, 0.5, 60)[site]
    data = pd.DataFrame({"x": x, "z": z, "y": y, "site": site, "arm": site % 2})
    return data.assign(
        hit=1 * (y > 0),
        count=rng.poisson(np.exp(np.tanh(y))),
        level=np.digitize(y, [-0.5, 0.5]),
        share=stats.norm.cdf(np.arcsinh(y)),
    )


DATA = _data()
X, BOTH = sm.add_constant(DATA[["x"]]), DATA[["x", "z"]]
INFORMATIVE = (DATA.groupby("site").hit.nunique() > 1).sum()
SPLINES = BSplines(DATA[["z"]], df=[5], degree=[3])
SIZES = {
    "biweight": (lambda: sm.RLM(DATA.y, X, sm.robust.norms.TukeyBiweight()).fit(), 300),
    "conditional": (lambda: ConditionalLogit(DATA.hit, BOTH, groups=DATA.site).fit(), INFORMATIVE),
    "conditional counts": (
        lambda: ConditionalPoisson(DATA["count"], BOTH, groups=DATA.site).fit(),
        (DATA.groupby("site")["count"].nunique() > 1).sum(),
    ),
    "gaps": (lambda: SARIMAX(DATA.y.where(DATA.index % 6 > 0), X).fit(disp=0), 250),
    "lags": (lambda: AutoReg(DATA.y, 12, exog=DATA[["x"]]).fit(), 288),
    "autocorrelated": (lambda: sm.GLSAR(DATA.y, X, 2).iterative_fit(20), 298),
    "instruments": (lambda: IV2SLS(DATA.y, X, X).fit(), 300),
    "tweedie": (lambda: sm.GLM(DATA["count"], X, FAMILIES.Tweedie(var_power=1.5)).fit(), 300),
    "splines": (lambda: GLMGam(DATA.y, X, SPLINES, alpha=1.0).fit(), 300),
    "beta": (lambda: BetaModel(DATA.share, X).fit(disp=0), 300),
    "truncated": (
        lambda: TruncatedLFPoisson(DATA["count"], X).fit(disp=0),
        (DATA["count"] > 0).sum(),
    ),
    "ordinal GEE": (lambda: smf.ordinal_gee("level ~ 0 + x", "site", DATA).fit(), 60),
}


@pytest.mark.parametrize("name", SIZES)
def test_each_kind_has_its_own_sample_size(name):
    fit, n = SIZES[name][0](), SIZES[name][1]
    z = fit.params["x"] / fit.bse["x"]
    assert first(fit, "x = 0", prior=BAIN).bf_u == pytest.approx(n**0.5 * np.exp(-(z**2) / 2))


def test_matched_pairs_with_one_exposure_carry_no_information():
    exposed = np.repeat([[1, 0], [0, 1], [1, 1], [0, 0]], [20, 8, 50, 72], axis=0).ravel()
    pairs = pd.DataFrame({"x": exposed, "case": [1, 0] * 150, "pair": np.arange(300) // 2})
    fit = ConditionalLogit(pairs.case, pairs[["x"]], groups=pairs.pair).fit()
    z = np.log(20 / 8) / (1 / 20 + 1 / 8) ** 0.5
    assert first(fit, "x = 0").bf_u == pytest.approx(28**0.5 * np.exp(-(z**2) / 2), rel=1e-3)


@pytest.mark.slow
def test_sampling_weights_are_not_trials_at_any_scale():
    data, factors = r_data("stevedata", "mm_nhis"), []
    for scale in (1, 1000, 1 / data.perweight.mean()):
        weights, family = data.perweight * scale, FAMILIES.Binomial()
        fit = smf.glm("hi ~ nwhite + age + yedu", data, family=family, var_weights=weights)
        fit = fit.fit(cov_type="HC0")
        factors.append(first(fit, "nwhite = 0").bf_u)
    expected = len(data) ** 0.5 * np.exp(-(fit.tvalues["nwhite"] ** 2) / 2)
    assert factors == pytest.approx([expected] * 3, rel=1e-4)


@pytest.mark.parametrize("options", [{}, {"cov_type": "HC1"}, {"cov_type": "HC3"}])
def test_rows_without_weight_are_as_if_left_out(options):
    weighted = smf.wls("y ~ x", DATA, weights=DATA.arm).fit(**options)
    rest = smf.ols("y ~ x", DATA[DATA.arm == 1]).fit(**options)
    assert first(weighted, "x = 0").bf_u == pytest.approx(first(rest, "x = 0").bf_u)


def test_rows_without_weight_do_not_shrink_the_scale_of_a_glm():
    weighted = smf.glm("y ~ x", DATA, var_weights=DATA.arm).fit()
    rest = smf.ols("y ~ x", DATA[DATA.arm == 1]).fit()
    assert first(weighted, "x = 0").bf_u == pytest.approx(first(rest, "x = 0").bf_u)


def test_a_later_fit_of_the_same_model_changes_no_earlier_result():
    model = smf.phreg("share ~ x", DATA)
    plain = model.fit()
    before, clustered = first(plain, "x = 0").bf_u, model.fit(groups=DATA.site)
    assert first(plain, "x = 0").bf_u == before
    model.fit()
    assert "in 60 clusters" in bih.evaluate(clustered, "x = 0").findings.sample


NONE_IN_ARM = DATA.assign(
    count=DATA["count"] * DATA.arm, level=np.where(DATA.arm, DATA.level, DATA.level.clip(None, 1))
)
PAIRS = pd.DataFrame({"arm": [1, 0] * 26, "hit": [1, 0] * 26, "pair": np.arange(52) // 2})
TWEEDIE, LOG_NORMAL = FAMILIES.Tweedie(var_power=1.5), FAMILIES.Gaussian(FAMILIES.links.Log())
SEPARATED = {
    "conditional": lambda: ConditionalLogit(PAIRS.hit, PAIRS[["arm"]], groups=PAIRS.pair).fit(),
    "tweedie": lambda: smf.glm("count ~ arm", NONE_IN_ARM, family=TWEEDIE).fit(),
    "log link": lambda: smf.glm("count ~ arm", NONE_IN_ARM, family=LOG_NORMAL).fit(),
    "tweedie GEE": lambda: smf.gee("count ~ arm", "site", NONE_IN_ARM, family=TWEEDIE).fit(),
    "log link GEE": lambda: smf.gee("count ~ arm", "site", NONE_IN_ARM, family=LOG_NORMAL).fit(),
    "nominal GEE": lambda: smf.nominal_gee("level ~ arm", "site", NONE_IN_ARM).fit(),
    "cox": lambda: smf.phreg("share ~ arm", DATA, status=DATA.arm).fit(),
    "clustered cox": lambda: smf.phreg("share ~ arm", DATA, status=DATA.arm).fit(groups=DATA.site),
    "splines": lambda: GLMGam.from_formula(
        "count ~ arm", NONE_IN_ARM, smoother=SPLINES, family=FAMILIES.Poisson()
    ).fit(),
}


@pytest.mark.parametrize("name", SEPARATED)
@pytest.mark.slow
def test_separated_data_are_refused(name):
    fit, term = SEPARATED[name](), "`arm[0.0]`" if name == "nominal GEE" else "arm"
    with pytest.raises(bih.ModelError, match="separated"):
        bih.evaluate(fit, f"{term} = 0")


class _Own(sm.Poisson):
    """A subclass could have any likelihood."""


REFUSED = {
    "conditional": (
        lambda: ConditionalLogit(DATA.hit, BOTH, groups=DATA.site).fit(maxiter=1),
        "not converged",
    ),
    "quantile": (lambda: smf.quantreg("y ~ x", DATA).fit(0.2, max_iter=3), "not converged"),
    "one step": (lambda: smf.quantreg("y ~ x", DATA).fit(0.2, max_iter=1), "not converged"),
    "resistant": (lambda: smf.rlm("y ~ x", DATA).fit(maxiter=2), "not converged"),
    "cox": (lambda: smf.phreg("share ~ x + hit", DATA).fit(maxiter=1), "not converged"),
    "L1": (lambda: smf.logit("hit ~ x", DATA).fit_regularized(alpha=1, disp=0), "regularised"),
    "refitted": (
        lambda: smf.ols("y ~ x", DATA).fit_regularized(alpha=0.01, refit=True),
        "regularised",
    ),
    "GEE": (
        lambda: sm.GEE(DATA.y, BOTH, DATA.site, constraint=(np.ones((1, 2)), np.zeros(1))).fit(),
        "has constraints",
    ),
    "fixed": (lambda: SARIMAX(DATA.y, X).fit_constrained({"ar.L1": 0}, disp=0), "has constraints"),
    "t errors": (lambda: TLinearModel(DATA.y, X).fit(disp=0), "from_estimates"),
    "VAR": (lambda: VAR(BOTH).fit(1), "from_estimates"),
    "subclass": (lambda: _Own(DATA["count"], X).fit(disp=0), "from_estimates"),
    "labels": (lambda: sm.OLS(DATA[["y", "z"]], X).fit(), "several outcomes"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_fits_that_we_cannot_trust_are_refused(name):
    fit, message = REFUSED[name][0](), REFUSED[name][1]
    with pytest.raises(bih.ModelError, match=message):
        bih.evaluate(fit, "x = 0")


def test_quantile_fits_are_pooled_only_at_one_quantile():
    model = smf.quantreg("y ~ x", DATA)
    with pytest.raises(bih.ModelError, match=r"quantile 0\.25.* against .*quantile 0\.75"):
        bih.pool([model.fit(0.25), model.fit(0.75)])
    fit = model.fit(0.25)
    assert first(bih.pool([fit, fit]), "x = 0").bf_u == pytest.approx(first(fit, "x = 0").bf_u)


@pytest.mark.parametrize("weights", [np.ones(300), 1.0 + DATA.arm])
def test_the_goric_of_a_gaussian_glm_is_that_of_least_squares(weights):
    fits = (
        smf.glm("y ~ x + z", DATA, var_weights=weights),
        smf.wls("y ~ x + z", DATA, weights=weights),
    )
    tables = [bih.goric(each.fit(), "x < z; x = 0", "goric").table for each in fits]
    pd.testing.assert_frame_equal(*tables, rtol=1e-5)


CURED = np.arange(40) % 20 < np.repeat([5, 14], 20)
TRIAL = pd.DataFrame({"arm": np.repeat(["ctl", "trt"], 20), "site": np.arange(40) % 10})


@pytest.mark.parametrize(
    ("cured", "modelled"),
    [
        (np.where(CURED, "yes", "no"), "no"),
        (CURED, "False"),
        (np.where(CURED, "ja", "nein"), "ja"),
        (pd.Categorical(1 * CURED), "0"),
    ],
)
def test_the_level_that_statsmodels_models_is_named(cured, modelled, tmp_path):
    data, family = TRIAL.assign(cured=cured), FAMILIES.Binomial()
    told = f"statsmodels models the chance that cured is '{modelled}'"
    glm = bih.evaluate(smf.glm("cured ~ arm", data, family=family).fit(), "arm[T.trt] > 0")
    gee = bih.evaluate(smf.gee("cured ~ arm", "site", data, family=family).fit(), "arm[T.trt] > 0")
    glm.save(tmp_path / "result.json")
    for result in (glm, gee, bih.load_result(tmp_path / "result.json")):
        assert told in result.verdict
        assert told in result.report()


@pytest.mark.parametrize(
    "cured", [1 * CURED, pd.Categorical(np.where(CURED, "yes", "no"), ["yes", "no"])]
)
def test_a_plain_success_needs_no_caveat(cured):
    fit = smf.glm("cured ~ arm", TRIAL.assign(cured=cured), family=FAMILIES.Binomial()).fit()
    result = bih.evaluate(fit, "arm[T.trt] > 0")
    assert result.table.bf_c["H1"] == pytest.approx(323, rel=0.01)
    assert not result.findings.caveats


WORDS = pd.Series(np.array(["low", "mid", "high"])[DATA.level], name="level")
CONVENTIONS = {
    "multinomial": (lambda: sm.MNLogit(WORDS, X).fit(disp=0), "x[mid]", "with 'high'"),
    "nominal": (lambda: smf.nominal_gee("level ~ x", "site", DATA).fit(), "`x[0.0]`", "with '2'"),
    "ordered": (
        lambda: OrderedModel(WORDS.astype("category").cat.as_ordered(), BOTH).fit(
            method="bfgs", disp=0
        ),
        "x",
        "from 'high' towards 'mid'",
    ),
    "binary": (lambda: smf.ols("hit ~ x", DATA).fit(), "x", "hit has only two values"),
    "gamma": (lambda: sm.GLM(DATA.share, X, FAMILIES.Gamma()).fit(), "x", "a lower mean of share"),
    "status": (
        lambda: smf.phreg("share ~ x", DATA, status=1 + DATA.arm).fit(),
        "x",
        "only a status of 1 as an event, and 2 as censored",
    ),
}


@pytest.mark.parametrize("name", CONVENTIONS)
def test_other_conventions_that_decide_a_sign_are_in_the_verdict(name):
    fitted, term, told = CONVENTIONS[name]
    assert told in bih.evaluate(fitted(), f"{term} > 0").verdict


def test_a_distributed_lag_has_its_residual_degrees_of_freedom():
    fit = ARDL(DATA.y[:20], 2, DATA[["x"]][:20], 1).fit()
    expected = stats.t.cdf(fit.tvalues["x.L0"], 18 - 5)
    assert first(fit, "x.L0 > 0").fit == pytest.approx(expected, rel=1e-5)


def test_a_predictor_may_be_named_like_the_variance_of_a_state_space_model():
    names = ["x", "var.x"]
    fits = [SARIMAX(DATA.y, X.rename(columns={"x": name})).fit(disp=0) for name in names]
    plain, odd = (first(fit, "ar.L1 = 0").bf_u for fit in fits)
    assert odd == pytest.approx(plain)


def test_imputed_cox_fits_may_differ_in_their_events_but_not_in_their_rows():
    fits = [smf.phreg("share ~ x", DATA, status=1 * (DATA.index > k)).fit() for k in (50, 52)]
    assert np.isfinite(first(bih.pool(fits), "x = 0").log_bf_u)
    with pytest.raises(bih.ModelError, match="sample size"):
        bih.pool([fits[0], smf.phreg("share ~ x", DATA[:200]).fit()])
