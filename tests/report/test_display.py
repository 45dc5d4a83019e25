import math
import re

import pandas as pd
import pytest

import bih_pymc as bih
from bih_pymc.mass.estimate import Bound, Estimate
from bih_pymc.report import numbers
from tests.examples import groups, standard


@pytest.mark.parametrize(
    ("estimate", "text"),
    [
        (Estimate(math.log(11.9128)), "11.91"),
        (Estimate(math.log(9.99996)), "10.00"),
        (Estimate(math.log(0.00123456)), "0.001235"),
        (Estimate(-1235.32), "3.216e-537"),
        (Estimate(math.log(2.2894), 0.02), "2.29 ±2%"),
        (Estimate(math.log(12026), 0.05), "12000 ±5%"),
        (Estimate(math.log(1399), math.inf, bound=Bound.ABOVE), "> 1300"),
        (Estimate(math.log(0.0121), math.inf, bound=Bound.BELOW), "< 0.013"),
    ],
)
def test_digits_match_the_error(estimate, text):
    assert numbers.with_error(estimate) == text


def test_no_display_shows_a_bare_zero_infinity_or_nan():
    result = bih.evaluate(standard(a=80.0), "a = 0; a > 0")
    for text in (repr(result), result._repr_html_()):
        assert re.search(r"e-13\d\d", text)
        assert not re.search(r"\b(nan|inf)\b|0\.000\b", text, re.IGNORECASE)


def test_the_sentence_names_the_hypothesis_that_the_table_puts_on_top(amnesia):
    result = bih.evaluate(amnesia, "con > amn = pat > sim; con > amn > pat = sim", weights=[9, 1])
    assert "support H2 most. Its Bayes factor is 6.04 against Hu and 3.83" in repr(result)


def test_the_display_says_when_no_hypothesis_beats_the_unconstrained_model():
    result = bih.evaluate(groups([0, 1, 2]), "g0 > g1 > g2; g1 > g0 > g2")
    assert "the data support none of them" in repr(result)
    assert "No hypothesis beats" in result.notes[0]


def test_the_user_s_text_stays_text_in_html():
    stats = pd.DataFrame({"mean": [1, 2], "sd": 1, "n": 9}, index=["<b>x</b>", "a&b"])
    html = bih.evaluate(
        bih.anova_from_stats(stats), {"<i>": "`<b>x</b>` < `a&b` + 1"}
    )._repr_html_()
    assert "&lt;b&gt;x" in html
    assert not re.search("<b>|<i>|a&b", html)
