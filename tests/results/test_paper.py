import re
from html import escape

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import bih_pymc as bih
from tests.examples import standard
from tests.user_models import normal_means

NASTY = ["<b>x</b>", "a&amp;b", "_u_ $v$", "p|q", "*r* [s](t)", "50% #1 {w}\\"]


@pytest.fixture(scope="module")
def nasty():
    stats = pd.DataFrame({"mean": range(len(NASTY)), "sd": 1, "n": 9}, index=NASTY)
    hypotheses = {name: f"`{name}` < `{NASTY[-1]}`" for name in NASTY[:-1]}
    return bih.evaluate(bih.anova_from_stats(stats), hypotheses)


def test_the_paragraph_holds_what_a_reader_needs(scores):
    scores.loc[[0, 20], "y"] = np.nan
    result = bih.evaluate(
        bih.anova("y ~ g", scores), "a < b < c; a = b = c", method="count", random_seed=1
    )
    paragraph = result.report().split("\n")[0].replace("\\", "")
    for part in ("N = 32", "Dropped 2 of 34 rows", str(result.prior), bih.__version__):
        assert part in paragraph
    best, other = result.table.bf_u[:2].sort_values(ascending=False).index
    found = re.search(
        rf"of {best} was ([\d.]+) .*against Hu.* ([\d.]+) ±\S+ against {other}", paragraph
    )
    assert float(found[1]) == pytest.approx(result.table.bf_u[best], rel=0.01)
    assert float(found[2]) == pytest.approx(result.bayes_factor(best, other), rel=0.01)
    assert re.search(r"standard error .* at most [\d.]+%", paragraph)


def test_the_sample_size_of_other_models():
    model, idata = normal_means([0.1, 0.2])
    assert "2 observed values of y" in bih.evaluate(model, "a > b", idata=idata).report()
    assert "N = 50" in bih.evaluate(standard(a=1.0), "a > 0").report()


def test_a_bound_is_reported_as_one():
    report = bih.evaluate(standard(a=9.0), "a > 0", method="count", random_seed=1).report()
    assert re.search(r"above \S+ against its own complement", report)


def test_it_says_when_no_hypothesis_beats_the_unconstrained_model():
    report = bih.evaluate(standard(a=0.0, b=3.0, c=6.0), "a > b > c; b > a > c").report()
    assert "No hypothesis beats Hu" in report


def test_labels_stay_text_in_markdown(nasty):
    html = MarkdownIt("commonmark").enable("table").render(nasty.report())
    for name in NASTY[:-1]:
        assert f">{escape(name)}</td>" in html
    assert set(re.findall(r"<(\w+)", html)) == {
        "p",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
        "em",
    }
    assert not re.search(r"(?<!\\)\$", nasty.report())


def test_labels_stay_text_in_latex(nasty):
    lines = nasty.report("latex").splitlines()
    rows = [line for line in lines if line.endswith(r"\\")]
    columns = [len(re.findall(r"(?<!\\)&", row)) + 1 for row in rows]
    assert columns == [7] * (1 + len(nasty.table)) + [3] * (1 + len(nasty.estimates()))
    for line in (lines[0], *rows):
        assert not re.search(r"[<>|]|(?<!\\)[_$%#]", re.sub(r"\$\\(pm|sim)\$", "", line))
    assert r"\_u\_ \$v\$" in rows[3]


def test_an_unknown_format_is_refused(nasty):
    with pytest.raises(bih.ModelError, match="'markdown', 'latex'"):
        nasty.report("word")
