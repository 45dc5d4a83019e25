"""Formulas as users of R and patsy write them: the same columns, or our spelling in the error."""

import subprocess
import sys

import numpy as np
import pandas as pd
import patsy
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bih_pymc as bih
from bih_pymc.data.clusters import cluster_design
from bih_pymc.data.coding import regression_design
from bih_pymc.data.formulas import read_formula

RNG = np.random.default_rng(1)
DATA = pd.DataFrame(
    {
        **{name: RNG.uniform(2, 4, 120) for name in ("y", "x", "z", "the z")},
        **{name: RNG.random(120) < 0.5 for name in "tu"},
        "g": RNG.choice(list("abc"), 120),
        "k": RNG.choice([2, 3, 10], 120),
        "b": RNG.integers(0, 2, 120),
        "answer": RNG.choice(["no", "yes"], 120),
    }
)


def design(terms):
    return regression_design("", read_formula(f"y ~ {terms}", DATA), standardize=False)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("binary(b)", "b"),
        ("B(t)", "I(1 * t)"),
        ("binary(answer, 'yes')", "I(1 * (answer == 'yes'))"),
        ("binary(k, 3)", "I(1 * (k == 3))"),
        ("log(x, k)", "I(np.log(x) / np.log(k))"),
        ("log(x, base=2)", "np.log2(x)"),
        ("log10(x)", "np.log10(x)"),
        ("scale(x)", "standardize(x, ddof=1)"),
        ("scale(x, scale=FALSE)", "center(x)"),
        ("scale(x, center=3, scale=2)", "I((x - 3) / 2)"),
        ("standardize(x)", "standardize(x)"),
        ("x:t", "x:t"),
        ("0 + t", "0 + t"),
        ("x:I(z > 3)", "x:I(z > 3)"),
        ("factor(k)", "C(k)"),
        ("as.factor(k)", "C(k)"),
        ("C(k, levels=[10, 2, 3])", "C(k, levels=[10, 2, 3])"),
        ("C(g, Sum, levels=['c', 'a', 'b'])", "C(g, Sum, levels=['c', 'a', 'b'])"),
        ("factor(g, levels=c('c', 'none', 'a', 'b'))", "C(g, levels=['c', 'a', 'b'])"),
        ("factor(k > 2, levels=c(TRUE, FALSE))", "C(k > 2, levels=[True, False])"),
        ("relevel(factor(k), ref='3')", "C(k, Treatment(3))"),
        ("I(-t * x)", "I(-1 * t * x)"),
        ("I(t == TRUE)", "t"),
        ("ifelse(g == 'a', x, 0)", "np.where(g == 'a', x, 0)"),
        ("poly(x, 2, raw=TRUE)", "x + I(x**2)"),
        ("poly(x, 2, raw=T)", "x + I(x**2)"),
        ("Q('the z') + log(Q('the z'))", "Q('the z') + np.log(Q('the z'))"),
    ],
)
def test_the_columns_are_those_of_patsy(ours, theirs):
    np.testing.assert_allclose(design(ours).matrix, patsy.dmatrix(theirs, DATA), atol=1e-12)


PRODUCTS = st.lists(st.sampled_from(["t", "u", "g", "x", "I(z > 3)"]), min_size=1, max_size=3)


@given(st.sampled_from(["", "0 + "]), st.lists(PRODUCTS.map(":".join), min_size=1, max_size=4))
def test_booleans_give_the_model_that_patsy_gives(start, terms):
    text = start + " + ".join(terms)
    ours, theirs = design(text).matrix, np.asarray(patsy.dmatrix(text, DATA))
    assert len({*map(np.linalg.matrix_rank, (ours, theirs, np.hstack([ours, theirs])))}) == 1


def test_a_boolean_beside_its_margin_keeps_its_plain_name():
    assert design("x * t").axis.labels == ("Intercept", "x", "t", "x:t")
    assert design("x:t").axis.labels == ("Intercept", "x:t[False]", "x:t[True]")
    variables = read_formula("y ~ t + (1 | g) + (0 + t | g)", DATA)
    assert cluster_design("", variables, False)[1][0].effects == ("Intercept", "t")


def test_listed_levels_are_an_order_that_the_user_chose():
    model = bih.anova("y ~ C(g, levels=['c', 'a', 'b'])", DATA)
    assert bih.evaluate(model, "increasing(mu)").table.fit.iloc[0] == pytest.approx(
        bih.evaluate(bih.anova("y ~ g", DATA), "c < a < b").table.fit.iloc[0]
    )


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + (z - 1)", r"I\(z - 1\)"),
        ("y ~ x + (0 + z)", "start with 0"),
        ("y ~ binary(answer)", r"binary\(x, 'yes'\)"),
        ("y ~ binary(k, 7)", "no row has"),
        ("y ~ np.log(x, z)", r"log\(x, base\)"),
        ("y ~ sqrt(x, z)", "too many arguments"),
        ("y ~ C(k, levels=[2, 3])", "'10', which levels= does not list"),
        ("y ~ C(k, levels=[2, 3, 10, 2.0])", "twice"),
        ("y ~ relevel(factor(k), ref=2)", "position"),
        ("y ~ ifelse(t, 'a', 'b')", r"write C\(ifelse"),
        ("y ~ x + offset(log(z))", "exposure='t'"),
        ("factor(b) ~ x", "plain column"),
        ("prop(b, k) ~ x", "trials="),
        ("b | trials(k) ~ x", "trials="),
        ("y ~ x + Error(g/t)", r"\(1 \| cluster\)"),
        ("y ~ ns(x, 3)", r"bs\(x"),
        ("y ~ .", "List the predictors"),
        ("y ~ x %in% g", "a/b"),
        ("y ~ I(!t)", "write ~"),
        ("y ~ C(g, contr.sum)", r"C\(g, Sum\)"),
        ("y ~ tanh(x)", "start with np"),
    ],
)
def test_the_error_gives_our_spelling(formula, message):
    with pytest.raises(bih.DataError, match=message):
        bih.regression(formula, DATA)


@pytest.mark.slow
def test_bambi_still_works_if_it_is_imported_after_a_builder():
    script = (
        "import pandas, bih_pymc.models.builders, bambi\n"
        "bambi.Model('y ~ 1', pandas.DataFrame({'y': [1.0, 2.0, 4.0]}))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
