"""The language, checked against the same statements in Python on random points."""

import numpy as np
import pytest

from bih_pymc import HypothesisError
from bih_pymc.hypotheses.expressions import matrix_form
from bih_pymc.hypotheses.names import Axis, Parameters, Variable
from bih_pymc.hypotheses.reader import read_hypotheses

ODD = ("wait-list", "low dose", "élevé", "a", "ab", "log", "x:z", "(0, 5]", "wait", "list")
LETTERS = Parameters([Variable("mu", (Axis(tuple("abcd")),))])
LABELS = Parameters([Variable("mu", (Axis(ODD),))])
TABLE = Parameters([Variable("p", (Axis(("1", "2", "3"), True), Axis(("no", "yes"))))])
POINTS = np.random.default_rng(1).normal(size=(10, 4000))


def read(text, parameters=LETTERS, **options):
    (hypothesis,) = read_hypotheses(text, parameters, **options)
    return hypothesis


def assert_means(hypothesis, expected):
    assert 0 < expected.mean() < 1
    assert np.array_equal(hypothesis.holds(dict(enumerate(POINTS))), expected)


def test_a_hypothesis_without_inequalities_holds_in_each_draw():
    chains = dict(enumerate(POINTS.reshape(10, 4, 1000)))
    assert np.array_equal(read("a = b").holds(chains), np.ones((4, 1000), bool))


a, b, c, d = POINTS[:4]
p = POINTS[:6].reshape(3, 2, -1)
MEANINGS = {
    "a > b >= c": (a > b) & (b > c),
    "0.2 < b < 0.6": (b > 0.2) & (b < 0.6),
    "a > {b, c}": (a > b) & (a > c),
    "(a, b) > (c, d)": np.minimum(a, b) > np.maximum(c, d),
    "2*(a, b) > (c, d)": 2 * np.minimum(a, b) > np.maximum(c, d),
    "a ~ b ≈ c": np.ptp(POINTS[:3], axis=0) < 0.7,
    "d > a ~ b": (d > a) & (d > b) & (abs(a - b) < 0.7),
    "a > b or c > d and a > 0": (a > b) | ((c > d) & (a > 0)),
    "(a > b or c > d) & a > 0": ((a > b) | (c > d)) & (a > 0),
    "a - b > 2*(c - d) + 1e-3": a - b > 2 * (c - d) + 1e-3,
    "a*b > c": a * b > c,
    "a*d / (b*c) > 1": a * d / (b * c) > 1,
    "abs(a - b) < 0.3": abs(a - b) < 0.3,
    "abs(a) > abs(b)": abs(a) > abs(b),
    "-a^2 < b": -(a**2) < b,
    "min(a, b) < max(c, d) - 1": np.minimum(a, b) < np.maximum(c, d) - 1,
    "log(exp(a) + 1) > sqrt(abs(b))": np.log(np.exp(a) + 1) > np.sqrt(abs(b)),
    "a >\n  b & (c\n > d)": (a > b) & (c > d),
    "mu > -1": (POINTS[:4] > -1).all(axis=0),
}
SLICES = {
    "p[1, :] < p[2, :] < p[3, :]": (np.diff(p, axis=0) > 0).all(axis=(0, 1)),
    "sum(p[:, yes]) > mean(p[1, :])": p[:, 1].sum(axis=0) > p[0].mean(axis=0),
    "decreasing(p[:, no])": (np.diff(p[:, 0], axis=0) < 0).all(axis=0),
    "{p[1, :]} > {p[2, :]}": p[0].min(axis=0) > p[1].max(axis=0),
}


@pytest.mark.parametrize("text", MEANINGS)
def test_text_means_what_it_says(text):
    assert_means(read(text, delta=0.7), MEANINGS[text])


@pytest.mark.parametrize("text", SLICES)
def test_slices_pair_element_by_element(text):
    assert_means(read(text, TABLE), SLICES[text])


def test_shorthands_may_use_each_other():
    define = {"twice": "2*gap", "gap": "a - b"}
    assert_means(read("twice > c", define=define), 2 * (a - b) > c)


@pytest.mark.parametrize("place", range(len(ODD)))
@pytest.mark.parametrize("spelling", ["{}", "`{}`", "mu[{}]", "mu[`{}`]"])
def test_any_label_can_be_named(place, spelling):
    assert_means(read(spelling.format(ODD[place]) + " > 0", LABELS), POINTS[place] > 0)


def test_a_hyphenated_label_is_no_silent_subtraction():
    assert "not as arithmetic" in read("wait-list > 0", LABELS).notes[0]
    assert_means(read("wait - list > 0", LABELS), POINTS[8] > POINTS[9])


def test_a_name_is_a_function_only_before_a_bracket():
    assert_means(read("log(exp(a)) > log", LABELS), POINTS[3] > POINTS[5])


def test_semicolons_and_line_breaks_separate_hypotheses():
    found = read_hypotheses("\n a = 0;\n\n b > 0\r\n c < 0;;\n", LETTERS)
    assert [(h.name, h.text) for h in found] == [("H1", "a = 0"), ("H2", "b > 0"), ("H3", "c < 0")]


def test_linear_constraints_have_a_matrix_form():
    matrix, constants = matrix_form(read("a > 2*b + 1").regions[0].linear, range(4))
    assert (matrix.tolist(), constants.tolist()) == ([[1, -2, 0, 0]], [-1])


@pytest.mark.parametrize(
    ("text", "rows"),
    [("a > b > c & a > c", 2), ("a > b + 1 & a > b", 1), ("a > 0 & b > 0 & a + b > -1", 2)],
)
def test_redundant_constraints_are_dropped(text, rows):
    assert len(read(text).regions[0].linear) == rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a > b > c > a", "impossible: a > b, b > c, c > a cannot all hold"),
        ("a = b & a > b", "impossible"),
        ("a = 1 & a = 2", "impossible"),
        ("a + b > 2 & a < 1 & b < 1", "impossible"),
        ("abs(a) < -1", "impossible"),
        ("a > 0,5", r"0\.5 for a decimal"),
        ("a, b > c", r"\{a, b\} > c"),
        ("a > b, c > d", r"'a > \{b, c\} > d' or 'a > b & c > d'"),
        ("a = b or c > d", "'=' inside 'or'"),
        ("a ~ b", "delta="),
        ("ab > c", "not a parameter"),
        ("mu[0] > mu[1]", "a label, never a position"),
        ("increasing(mu)", "order you did not choose"),
        ("a + b", "compares nothing"),
        ("a > (b", "bracket open"),
        ("a > 1/0", "no finite number"),
        ("a > 1e300", "past the limit"),
        ("a != b", "unconstrained"),
        ("__import__('os').getcwd() > a", "no function"),
        (" ; ", "no hypothesis"),
        (["a > b; b > c"], "an entry is one piece"),
        ({"Hu": "a > b"}, "its own row"),
    ],
)
def test_bad_text_is_refused_with_its_cause(text, message):
    with pytest.raises(HypothesisError, match=message):
        read_hypotheses(text, LETTERS)


def test_an_error_points_at_the_place():
    parameters = Parameters([Variable("mu", (Axis(("high", "low", "control")),))])
    with pytest.raises(HypothesisError) as caught:
        read_hypotheses("high > low; high > low > contol", parameters)
    message, text, carets = str(caught.value).splitlines()
    assert message == "H2 names 'contol', which is not a parameter. Did you mean 'control'?"
    assert text[carets.index("^") :] == "contol"


WIDE = Parameters([Variable(name, (Axis(tuple(map(str, range(600)))),)) for name in "uv"])


@pytest.mark.parametrize(
    ("text", "parameters", "limit"),
    [
        ("a > b" + " " * 100_000, LETTERS, "100,000 characters"),
        ("(" * 51 + "a" + ")" * 51 + " > b", LETTERS, "50 deep"),
        ("{u} > {v}", WIDE, "10,000 constraints"),
        ("sum(u) > sum(v)", WIDE, "1,000 constrained parameters"),
        ("a > b;" * 101, LETTERS, "limit of 100"),
        (" & ".join(["(a > b or c > d)"] * 9), LETTERS, "256 alternatives"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_input_past_a_limit_is_refused(text, parameters, limit):
    with pytest.raises(HypothesisError, match=limit):
        read_hypotheses(text, parameters)
