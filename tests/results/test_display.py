import math
import re
from dataclasses import replace

import pandas as pd
import pytest

import bih_pymc as bih
from bih_pymc.probability.estimate import Bound, Estimate
from bih_pymc.results import numbers
from bih_pymc.results.verdict import verdict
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
    assert "support H2 most. The Bayes factor of H2 is 3.83 against H1 and 6.04" in flat(result)


def flat(result):
    return " ".join(repr(result).split())


@pytest.mark.parametrize(
    ("z", "text", "sentence"),
    [
        (2.23, "a > 0", "support H1. Its Bayes factor is 76.7 against its complement and 1.97"),
        (0.5, "a > 0", "support H1, but only weakly."),
        (-0.5, "a > 0", "do not support H1, but count only weakly against it."),
        (-3, "a > 0", "do not support H1. Its Bayes factor is 0.00135 against its complement"),
        (0.25, "a > 0; a < 0", "favour H1 over H2 only weakly, and do not decide between them."),
        (0.0, {"same": "a = 0", "more": "a > 0"}, "support 'same' most."),
    ],
)
def test_the_sentence_quotes_what_answers_the_question_and_hedges(z, text, sentence):
    assert sentence in flat(bih.evaluate(standard(a=z), text))


@pytest.mark.parametrize("prior", [None, bih.priors.ZellnerSiow()])
def test_an_equality_that_wins_outside_its_interval_is_pointed_out(prior):
    for t, is_told in ((2.1, True), (1.8, False)):
        result = bih.evaluate(groups([0, t * (2 / 5000) ** 0.5], n=5000), "g0 = g1", prior=prior)
        assert result.table.bf_u["H1"] > 3
        for text in (flat(result), result._repr_html_(), result.report()):
            assert ("interval of g0 - g1 excludes 0" in text) == is_told


def test_several_such_equalities_share_one_sentence():
    gap = 2.2 * (2 / 5000) ** 0.5
    result = bih.evaluate(groups([0, gap, 2 * gap], n=5000), "g0 = g1; g0 = g1 < g2; g1 = g2")
    assert (
        "But H2 and H1 beat Hu although the 95% interval of g0 - g1 excludes 0, and so does H3 "
        "although that of g1 - g2 excludes 0."
    ) in flat(result)
    assert flat(result).count("But ") == result.report().count("But ") == 1
    overdispersed = verdict(replace(result.findings, caveats=("But y is overdispersed.",)))
    assert "But y is overdispersed. Moreover, H2 and H1 beat" in overdispersed


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("abs(g0 - g1) < 0.005", "interval of g0 - g1 lies beyond -0.005"),
        ("cohens_d(g1, g0) = 0", "interval of (g1 - g0)/sqrt(sigma2) excludes 0"),
    ],
)
def test_so_are_a_range_and_a_standardised_effect(text, told):
    assert told in flat(bih.evaluate(groups([0, 0.05], n=4000), text, random_seed=1))


def test_every_display_shows_the_sample_size_and_what_was_compared(scores):
    def build(rows):
        return bih.anova("y ~ h", rows)

    result = bih.evaluate(build(scores), "gap > 0", define={"gap": "v - u"})
    displays = [
        result,
        bih.sensitivity(build(scores), "u > v", priors={}),
        bih.sequential(build, scores, "u > v", looks=2),
        bih.synthesize([result]),
    ]
    for text in (*map(flat, displays), *(each._repr_html_() for each in displays)):
        assert "N = 34; the means of y by h (u, v)" in text
    assert "gap stands for v - u" in flat(result)
    assert "gap stands for v - u" in result.report()
    table = bih.evaluate(bih.contingency_table(scores, ["g", "h"]), "P(u | a) > 0.5")
    assert "N = 34; the probabilities p by g (a, b, c) and h (u, v)" in flat(table)


@pytest.mark.parametrize(
    ("text", "is_told"),
    [
        ("absent > present", False),
        ("abs(absent - present) < 0.1", True),
        ("0.2 < absent < 0.4", True),
    ],
)
def test_the_note_on_ranges_follows_the_constraints_and_not_their_text(text, is_told):
    counts = pd.DataFrame({"sign": ["absent", "present"], "n": [7, 3]})
    notes = bih.evaluate(bih.contingency_table(counts, "sign", "n"), text).notes
    assert any("range" in note for note in notes) == is_told


def test_a_second_reading_of_a_number_is_told_once(scores):
    model = bih.anova("y ~ C(k) + x", scores.assign(k=scores.index % 2))
    notes = bih.evaluate(model, "x > 0; x = 0; x < 0").notes
    assert sum("is read as a number" in note for note in notes) == 1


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
