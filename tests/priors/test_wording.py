"""A reader can rebuild the prior from its description."""

import re

import numpy as np
import pandas as pd
import pytest

import bih_pymc as bih
from bih_pymc.priors import wording

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.normal(2, 1, (120, 5)), columns=list("xzwmy")).assign(
    g=list("abc") * 40,
    h=np.repeat(list("uv"), 60),
    k=[f"k{row % 20}" for row in range(120)],
    year=2000 + RNG.normal(size=120),
)
NAME = r"\w+(?:\[(?:[^\[\]]|\[[^\[\]]*\])*\])?"
NAMES = rf"(?:each of |each |every other )?{NAME}(?:(?:, {NAME})* and {NAME})?"


def members(words, names):
    words = re.sub("^(each of|each|every other) ", "", words).replace(" and ", ", ")
    patterns = [
        re.sub(r"(?<=[\[ ]):", lambda _: r"[^\[\],]+", re.escape(word))
        + ("" if "[" in word else r"(\[.*)?")
        for word in re.findall(NAME, words)
    ]
    return [k for k, name in enumerate(names) if re.fullmatch("|".join(patterns), name)]


def read(text, names):
    """Return the mean and the covariance that a text states."""
    mean, sd, r = np.full(len(names), np.nan), np.full(len(names), np.nan), np.eye(len(names))
    for words, centre, spread in re.findall(rf"({NAMES}) ~ Normal\((\S+), sd (\S+)\)", text):
        chosen = [k for k in members(words, names) if np.isnan(sd[k]) or "every" not in words]
        assert np.isnan(sd[chosen]).all()
        mean[chosen], sd[chosen] = float(centre), float(spread)
    for value, one, other in re.findall(
        rf"r = (\S+) (?:of|among) ({NAMES})(?: with ({NAMES}))?", text
    ):
        rows, columns = members(one, names), members(other or one, names)
        r[np.ix_(rows, columns)] = r[np.ix_(columns, rows)] = float(value)
    np.fill_diagonal(r, 1)
    return mean, r * np.outer(sd, sd)


@pytest.mark.parametrize(
    ("build", "formula", "text"),
    [
        (bih.anova, "y ~ k", "k1 = k2"),
        (bih.anova, "y ~ g * h", "mu[a, u] - mu[b, u] = mu[a, v] - mu[b, v]"),
        (bih.anova, "c(y, m) ~ k", "mu[k1, y] > mu[k2, y]"),
        (bih.regression, "y ~ k + x", "x > 0"),
        (bih.regression, "y ~ g * x + g * h + z", "z = 0"),
        (bih.regression, "y ~ year + x + z", "year = x = z = 0"),
        (bih.path_model, ["m ~ x + z + w", "y ~ x + z + w + m"], "beta[x, m] > 0"),
    ],
)
def test_the_report_states_the_whole_prior_in_the_users_names(build, formula, text):
    result = bih.evaluate(build(formula, DATA), text, random_seed=1)
    report, prior = result.report().replace("\\", ""), result.prior
    names = [re.sub(r"paths\[(.*) -> (.*)\]", r"beta[\1, \2]", name) for name in prior.mean.index]
    mean, cov = read(report, names)
    # In the prior's own units, so that its narrowest direction counts as much as its widest.
    whiten = np.linalg.inv(np.linalg.cholesky(prior.cov))
    assert whiten @ (mean - prior.mean) == pytest.approx(0, abs=0.05)
    assert whiten @ cov @ whiten.T == pytest.approx(np.eye(len(names)), abs=0.05)
    assert "paths" not in report + repr(result)


def test_equal_entries_are_stated_once():
    tie = str(bih.evaluate(bih.anova("y ~ k", DATA), "k1 = k2").prior)
    assert re.findall(rf"({NAMES}) ~ Normal", tie) == [
        "each of mu[k1] and mu[k2]",
        "every other mu",
    ]
    # Differences of exchangeable means from one of them share half their variance.
    assert "r = 0.5 among beta[k[:]]" in str(
        bih.evaluate(bih.regression("y ~ k", DATA), "k1 > k2").prior
    )


@pytest.mark.parametrize("format", ["markdown", "latex"])
def test_a_long_prior_follows_the_tables_whole_and_is_cut_only_in_print(format):
    result = bih.evaluate(bih.anova("y ~ k", DATA, equal_var=False), "k1 > k2")
    paragraph, *rest = result.report(format).splitlines()
    assert "under 'Prior'" in paragraph
    stated = re.findall(r"InverseGamma\(0.5, (\S+)\)", "\n".join(rest))
    halves = DATA.groupby("k").y.var() / 2
    assert set(map(float, stated)) == {float(f"{half:.3g}") for half in halves}
    assert "report() has all of it" in " ".join(repr(result).split())


@pytest.mark.parametrize(("build", "formula"), [(bih.anova, "y ~ h"), (bih.regression, "y ~ h")])
def test_student_t_errors_are_stated_with_their_prior(build, formula):
    result = bih.evaluate(build(formula, DATA, errors="t"), "u > v", random_seed=1)
    assert "Student-t errors with nu \\~ Gamma(2, rate 0.1)" in result.report()


def test_countless_correlations_are_pointed_to():
    names, root = [f"b[{k}]" for k in range(110)], np.tril(RNG.uniform(1, 2, (110, 110)))
    assert "result.prior.cov" in wording.normal(names, np.zeros(110), root)
