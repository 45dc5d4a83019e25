import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import bih_pymc as bih
from tests.checks import assert_agree, first

VAGUE = bih.priors.Encompassing(sd=np.inf)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + z",
        "y ~ x * z",
        "y ~ g + h + x",
        "y ~ g * x",
        "y ~ g * h",
        "y ~ 0 + g + g:x",
        "y ~ g:h",
        "y ~ np.exp(z) + I(x ** 2)",
    ],
)
def test_each_coefficient_is_that_of_least_squares(scores, formula):
    fitted = smf.ols(formula, scores).fit()
    model = bih.regression(formula, scores, prior=VAGUE)
    assert len(model.coords["term"]) == len(fitted.params)
    for name, t in fitted.tvalues.items():
        row = first(model, f"beta[{name.replace('[T.', '[')}] > 0")
        assert row.fit == pytest.approx(stats.t.cdf(t, fitted.df_resid + 1), abs=1e-6)


def test_a_factor_gives_the_bayes_factors_of_anova(scores):
    means = bih.evaluate(
        bih.anova("y ~ g + x", scores), "a < b < c; a = b < c; x = 0", random_seed=1
    )
    text = "0 < g[b] < g[c]; 0 = g[b] < g[c]; x = 0"
    assert_agree(means, bih.evaluate(bih.regression("y ~ g + x", scores), text, random_seed=2))


def test_a_full_order_of_levels_has_complexity_one_over_k_factorial(scores):
    row = first(bih.regression("y ~ g + h + x", scores), "0 < g[b] < g[c]")
    assert row.complexity == pytest.approx(1 / 6)


def test_slopes_of_one_covariate_in_several_levels_are_exchangeable(scores):
    contrasts = bih.evaluate(bih.regression("y ~ g * x", scores), "0 < g[b]:x < g[c]:x")
    slopes = bih.regression("y ~ 0 + g + g:x", scores)
    assert_agree(contrasts, bih.evaluate(slopes, "g[a]:x < g[b]:x < g[c]:x"))
    assert contrasts.table.complexity["H1"] == pytest.approx(1 / 6)


def test_standardised_slopes_are_slopes_times_sds(scores):
    standardised = bih.evaluate(bih.regression("y ~ x + z", scores, standardize=True), "x > z > 0")
    text = f"{scores.x.std()} * x > {scores.z.std()} * z > 0"
    assert_agree(standardised, bih.evaluate(bih.regression("y ~ x + z", scores), text))
    assert standardised.table.complexity["H1"] == pytest.approx(1 / 8)


def test_a_large_origin_costs_no_accuracy(scores):
    far = scores.assign(x=scores.x + 1e8, y=scores.y + 1e8)
    results = [bih.evaluate(bih.regression("y ~ x + z", d), "x = 0; z > 0") for d in (scores, far)]
    assert_agree(*results, slack=1e-5)


@pytest.mark.parametrize(
    ("terms", "highest"),
    [
        ("x * w", "x:w"),
        ("I(x**2) + x", "I(x**2)"),
        ("x * C(w > 0)", "x:C(w > 0)[True]"),
        ("x * w * h", "x:w"),
    ],
)
def test_a_far_origin_within_a_product_leaves_the_other_terms_alone(terms, highest):
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(400, 4)), columns=list("xwzy"))
    data = data.assign(g=rng.choice(list("ab"), 400), h=rng.choice(list("uv"), 400))
    data["y"] += 0.2 * data.x * (data.w + data.x)
    frames = [data.assign(x=data.x + k) for k in (0, 40, 2000)]
    models = [bih.regression(f"y ~ {terms} + z + g", frame) for frame in frames]
    text = f"z = 0; g[b] = 0; {highest} = 0"
    centred, *far = (bih.evaluate(model, text, random_seed=1) for model in models)
    assert_agree(*far, slack=1e-5)
    # Centring and projecting differ by the sample's chance correlations.
    assert_agree(centred, far[0], slack=0.1)
    whole = [bih.marginal_likelihood(model).log_value for model in models]
    assert whole[1:] == pytest.approx([whole[0]] * 2, abs=0.1)


@pytest.mark.parametrize("build", [bih.regression, bih.anova])
@pytest.mark.parametrize("square", ["I(year**2)", "saved"])
def test_a_squared_year_does_not_favour_another_slope_s_equality(build, square):
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(400, 2)), columns=["y", "w"])
    data = data.assign(g=rng.choice(list("ab"), 400), t=rng.integers(-10, 11, 400))
    data = data.assign(year=2010 + data.t, saved=(2010 + data.t) ** 2 / 100)
    centred = bih.evaluate(build("y ~ g + w + t + I(t**2)", data), "w = 0")
    far = bih.evaluate(build(f"y ~ g + w + year + {square}", data), "w = 0")
    assert_agree(centred, far, slack=0.02)


def test_the_reference_level_can_be_chosen(scores):
    chosen = first(bih.regression("y ~ C(g, Treatment('c'))", scores), "g[a] < g[b] < 0")
    assert chosen.bf_u == pytest.approx(first(bih.anova("y ~ g", scores), "a < b < c").bf_u)
