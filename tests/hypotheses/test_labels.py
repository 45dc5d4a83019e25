"""A label of the model is a name or is refused, in every family. It is never arithmetic."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import bih_pymc as bih
from bih_pymc.hypotheses.names import Axis, Parameters, Variable
from bih_pymc.hypotheses.reader import read_hypotheses
from bih_pymc.models.base import stamp_of
from tests.checks import first

LABELS = ("18-25", "10 mg", "1/2", "65+", "<18", "2020-01-31", "40%", "++", "x-1", "(0, 5]", "+1")


def synthetic(labels=LABELS):
    rng, n = np.random.default_rng(1), 12 * (len(labels) + 1)
    x, y, z = rng.normal(size=(3, n))
    levels = pd.Categorical(np.tile([*labels, "older"], 12), [*labels, "older"])
    return pd.DataFrame({"g": levels, "x": x, "y": y, "z": z, "id": np.arange(n) % 7}).assign(
        k=rng.poisson(3, n), e=rng.integers(0, 2, n), t=np.exp(y), se=0.8
    )


def read(model, text, **options):
    parameters = model if isinstance(model, Parameters) else stamp_of(model).family.parameters
    return read_hypotheses(text, parameters, **options)[0]


def means(*labels):
    return Parameters([Variable("mu", (Axis(labels),))])


WITH_MEANS = {
    "anova": lambda d: bih.anova("y ~ g + x", d),
    "regression": lambda d: bih.regression("y ~ g + x", d),
    "multilevel": lambda d: bih.multilevel("y ~ g + x + (1 | id)", d),
    "poisson": lambda d: bih.regression("k ~ g + x", d, family="poisson"),
    "cox": lambda d: bih.regression("t ~ g + x", d, family="cox", event="e"),
    "cox anova": lambda d: bih.anova("t ~ g", d, family="cox", event="e"),
    "moderators": lambda d: bih.meta_analysis(d, "y", "se", "g"),
}


@pytest.mark.parametrize("family", WITH_MEANS)
def test_a_level_alone_is_its_mean(family):
    model = WITH_MEANS[family](synthetic())
    for label in LABELS:
        indexed = read(model, f"mu[{label}] < mu[older]").regions
        for text in ("{} < older", "older > {}", "`{}` < older", "`mu[{}]` < `mu[older]`"):
            assert read(model, text.format(label)).regions == indexed, text.format(label)


def test_an_age_range_gets_the_bayes_factor_of_its_mean():
    noise = stats.zscore([0.3, -1.2, 0.8, 1.5, -0.9, -0.5], ddof=1)
    data = pd.DataFrame({"age": ["18-25"] * 6 + ["older"] * 6, "y": [*8 + noise, *5 + noise]})
    found, wanted = (
        first(f("y ~ age", data), "18-25 < older") for f in (bih.regression, bih.anova)
    )
    assert found.bf_c < 0.01
    assert found.log_bf_c == pytest.approx(wanted.log_bf_c, abs=0.05)


WITHOUT_MEANS = {
    "correlations": (lambda d: bih.correlations(d, ["x", "y"], by="g"), "r[older, x, y]"),
    "paths": (lambda d: bih.path_model(["x ~ g", "y ~ x"], d), "beta[g[older], x]"),
    "outcomes": (lambda d: bih.regression("c(y, z) ~ g", d), "mu[older, y]"),
    "table": (lambda d: bih.contingency_table(d, ["g", "e"]), "P(e=1 | older)"),
}


@pytest.mark.parametrize("family", WITHOUT_MEANS)
def test_a_level_that_is_not_one_parameter_is_refused(family):
    build, other = WITHOUT_MEANS[family]
    labels = ("1/2", "18-25", "+1")
    model = build(synthetic(labels))
    for label in labels:
        with pytest.raises(bih.HypothesisError, match=r"not one parameter|no parameter on its own"):
            read(model, f"{other} > {label}")


@pytest.mark.parametrize("label", ["18-25", "1/2"], ids=["reference", "other"])
def test_a_level_of_a_fit_is_refused(label):
    fit = smf.ols("y ~ g", synthetic(("18-25", "1/2"))).fit()
    with pytest.raises(bih.HypothesisError, match="label"):
        bih.evaluate(fit, f"g[T.older] > {label}")


def test_the_coordinates_of_your_own_model_are_names():
    with pm.Model(coords={"g": ["1/2", "older"]}) as model:
        pm.Normal("y", pm.Normal("mu", dims="g"), observed=[3.0, 1.0])
    rng = np.random.default_rng(1)
    draws = {"mu": rng.normal([1.5, 0.5], 0.5**0.5, (4, 1000, 2))}
    idata = az.from_dict({"posterior": draws}, coords={"g": ["1/2", "older"]}, dims={"mu": ["g"]})
    assert first(model, "1/2 > older", idata=idata).fit == pytest.approx(
        stats.norm.cdf(1), abs=0.03
    )


@pytest.mark.parametrize(
    ("label", "typed"),
    [("1/2", "1 / 2"), ("1/2", "1/4"), ("18-25 years", "18 - 25"), ("2020-01-31", "2020-1-31")],
)
def test_a_near_miss_of_a_label_is_not_arithmetic(label, typed):
    with pytest.raises(bih.HypothesisError, match="looks like a label"):
        read(means(label, "a"), f"a > {typed}")


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("a > 1/2", "a > 0.5"),
        ("a/2 - 1 > 0", "a > 2"),
        ("a > -1", "a + 1 > 0"),
        ("a > - 1", "a + 1 > 0"),
        ("a > \N{MINUS SIGN}1", "a + 1 > 0"),
        ("a > 1e\N{MINUS SIGN}1", "a > 0.1"),
        ("a <18", "a < 18"),
        ("- < a and - > 0", "mu[-] < a & mu[-] > 0"),
    ],
)
def test_arithmetic_still_works_beside_such_labels(text, same):
    parameters = means("18-25", "01/02/2020", "-", "<18", "a")
    points = dict(enumerate(np.random.default_rng(1).normal(0, 10, (5, 2000))))
    assert np.array_equal(*(read(parameters, each).holds(points) for each in (text, same)))


@pytest.mark.parametrize("text", ["3+ > 2", "{1, 2} < 3+", "`2` > 1"])
def test_a_number_that_is_a_level_beside_another_level_is_asked_about(text):
    with pytest.raises(bih.HypothesisError, match=r"Write mu\[\d\] for the group, or \(\d\)"):
        read(means("1", "2", "3+"), text)


def test_brackets_or_an_index_say_that_it_is_the_number():
    parameters = means("1", "2", "3+")
    assert read(parameters, "3+ > (2)").regions == read(parameters, "mu[3+] > 2").regions


def test_a_percentage_is_a_share_only_among_probabilities():
    table = bih.contingency_table(synthetic(("a",)), ["g", "e"])
    assert read(table, "P(e=1 | a) > 40%").regions == read(table, "P(e=1 | a) > 0.4").regions
    for options in ({"text": "a > 40%"}, {"text": "a > gap", "define": {"gap": "40%"}}):
        with pytest.raises(bih.HypothesisError, match=r"40 if it is measured in per cent.*0\.4"):
            read(means("a"), **options)
