"""Formulas, against patsy and against columns that were computed beforehand."""

import numpy as np
import pandas as pd
import patsy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bih_pymc as bih
from bih_pymc.data.terms import read_terms
from tests.checks import first

SUMS = st.recursive(
    st.sampled_from("abcd"),
    lambda inner: (
        st.builds("{} {} {}".format, inner, st.sampled_from("+-*:/"), inner)
        | st.builds("({})".format, inner)
        | st.builds("(e + f + ({}))**2".format, inner)
    ),
    max_leaves=7,
)


@given(st.sampled_from(["", "0 + ", "-1 + ", "1 + "]), SUMS, st.sampled_from(["", " - 1", " + 0"]))
def test_the_terms_are_those_of_patsy(start, text, end):
    formula = f"y ~ {start}{text}{end}"
    theirs = patsy.ModelDesc.from_formula(formula).rhs_termlist
    ours = read_terms(formula)[1].fixed
    assert sorted(sorted(part.name for part in term) for term in ours) == sorted(
        sorted(part.name() for part in term.factors) for term in theirs
    )


@pytest.mark.parametrize(
    ("call", "name", "column"),
    [
        ("np.exp(-x**2)", "np.exp(-x ** 2)", lambda d: np.exp(-(d.x**2))),
        ("I((x-1)^2)", "I((x - 1) ** 2)", lambda d: (d.x - 1) ** 2),
        ("{x * `the z`}", "I(x * the z)", lambda d: d.x * d.z),
        ("abs(class.size)", "abs(class.size)", lambda d: d.z.abs()),
        ("I(g == 'a')", "I(g == 'a')", lambda d: (d.g == "a") * 1.0),
        ("center(x)", "center(x)", lambda d: d.x),
        ("I((x - x.mean())**2)", "I((x - x.mean()) ** 2)", lambda d: (d.x - d.x.mean()) ** 2),
        ("I((z > 1) + (z > 0))", "I((z > 1) + (z > 0))", lambda d: 1 * (d.z > 1) + 1 * (d.z > 0)),
        ("I(~flag & (z > 0))", "I(~flag & (z > 0))", lambda d: (d.g != "a") & (d.z > 0)),
        ("I(z * (code != '2'))", "I(z * (code != '2'))", lambda d: d.z * (d.g != "b")),
        ("I(dose >= 'mid')", "I(dose >= 'mid')", lambda d: d.g != "a"),
    ],
)
def test_a_call_is_computed_as_python_does(scores, call, name, column):
    scores["z"] = stats.zscore(scores.z)
    dose = pd.Categorical(scores.g, ordered=True).rename_categories(["low", "mid", "high"])
    data = scores.assign(by_hand=column, flag=scores.g == "a", dose=dose)
    data["code"] = scores.g.map({"a": "1", "b": "2", "c": "3"})
    data["the z"] = data["class.size"] = scores.z
    found = first(bih.regression(f"y ~ {call}", data), f"beta[{name}] > 0")
    assert found.log_bf_c == pytest.approx(
        first(bih.regression("y ~ by_hand", data), "by_hand > 0").log_bf_c
    )


@pytest.mark.parametrize("typed", ["abs(x**2-1)", "abs( (x^2) - 1 )", "abs(`x`**2 - 1)"])
def test_a_term_is_not_read_as_a_function_of_another_coefficient(scores, typed):
    model = bih.regression("y ~ x + abs(x**2-1)", scores)
    assert first(model, f"{typed} > 0.1").fit == first(model, "beta[abs(x ** 2 - 1)] > 0.1").fit


def test_computed_factors_have_names_of_their_own(scores):
    scores["z"] = stats.zscore(scores.z)
    model = bih.regression("y ~ C(np.where(z > 0, 'b', 'a')) + C(z > 1)", scores)
    plain = bih.regression("y ~ C(p) + C(q)", scores.assign(p=scores.z > 0, q=scores.z > 1))
    assert first(model, "C(z>1)[True] > 0").fit == pytest.approx(first(plain, "q[True] > 0").fit)


def test_a_computed_factor_sees_only_the_complete_rows(scores):
    gaps, formula = scores.assign(x=scores.x.mask(scores.index < 3)), "y ~ C(x > np.median(x))"
    found = [first(bih.anova(formula, frame), "True > False") for frame in (gaps, gaps.dropna())]
    assert found[0].fit == found[1].fit


def test_a_mistyped_range_label_is_not_a_subtraction(scores):
    ages = scores.g.map({"a": "18\N{EN DASH}25", "b": "26-40", "c": "older"})
    with pytest.raises(bih.HypothesisError, match="Did you mean"):
        bih.evaluate(bih.anova("y ~ g", scores.assign(g=ages)), "18-25 > 26-40")


def test_calls_that_differ_in_their_brackets_are_two_terms(scores):
    assert len(bih.regression("y ~ I((x + z)**2) + I(x + z**2)", scores).coords["term"]) == 3


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y - z ~ x", r"I\(post - pre\)"),
        ("(y - z) ~ x", r"I\(post - pre\)"),
        ("y ~ x + x**2", r"I\(x\*\*2\)"),
        ("y ~ C(g, 'b')", r"Treatment\('b'\)"),
        ("y ~ C(np.log(x))", "one label for each row"),
        ("y ~ I(x == 2 & z)", "needs brackets"),
        ("y ~ I(x * (g != 'A'))", "no row has the label 'A'"),
        ("y ~ x * 1", "only be added"),
        ("y ~ I(x +)", "Cannot read"),
        ("y ~ " + "*".join(f"x{k}" for k in range(40)), "limit of 2,000"),
    ],
)
def test_what_could_be_misread_is_refused(scores, formula, message):
    with pytest.raises(bih.DataError, match=message):
        bih.regression(formula, scores)
