"""Formulas, against patsy and against columns that were computed beforehand."""

import numpy as np
import patsy
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bih_pymc as bih
from bih_pymc.summaries.terms import read_terms
from tests.checks import first

SUMS = st.recursive(
    st.sampled_from("abcd"),
    lambda own: (
        st.builds("{} {} {}".format, own, st.sampled_from("+-*:/"), own)
        | st.builds("({})".format, own)
        | st.builds("(e + f + ({}))**2".format, own)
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
    ],
)
def test_a_call_is_computed_as_python_does(scores, call, name, column):
    data = scores.assign(own=column, **{"the z": scores.z, "class.size": scores.z})
    found = first(bih.regression(f"y ~ {call}", data), f"beta[{name}] > 0")
    assert found.log_bf_c == pytest.approx(
        first(bih.regression("y ~ own", data), "own > 0").log_bf_c
    )


def test_calls_that_differ_in_their_brackets_are_two_terms(scores):
    assert len(bih.regression("y ~ I((x + z)**2) + I(x + z**2)", scores).coords["term"]) == 3


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y - z ~ x", r"I\(post - pre\)"),
        ("(y - z) ~ x", r"I\(post - pre\)"),
        ("y ~ x + x**2", r"I\(x\*\*2\)"),
        ("y ~ x * 1", "only be added"),
        ("y ~ I(x +)", "Cannot read"),
        ("y ~ " + "*".join(f"x{k}" for k in range(40)), "limit of 2,000"),
    ],
)
def test_what_could_be_misread_is_refused(scores, formula, message):
    with pytest.raises(bih.DataError, match=message):
        bih.regression(formula, scores)
