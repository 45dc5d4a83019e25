"""Verdicts claim no more than the data show. All data are synthetic, but those of `r_data`."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import bih_pymc as bih
from tests.examples import groups, r_data, standard

RELEASED = Path(__file__).parents[1] / "reference" / "released"
THREE = {"helps": "g0 > g1", "inert": "g0 = g1", "harms": "g0 < g1"}
WIDE = bih.priors.Encompassing(sd=100)


def evaluate(*args, **options):
    """Evaluate, and check that the displays and the report tell what the attributes do."""
    result = bih.evaluate(*args, random_seed=1, **options)
    assert result.verdict in " ".join(repr(result).split())
    assert result.verdict.split(".")[0] in result.report()
    return result


@pytest.fixture(scope="module")
def births():
    return bih.anova("Birthweight ~ Group", r_data("medicaldata", "opt"))


@pytest.mark.parametrize(
    "text",
    [
        "abs(T - C) < 25",
        "-25 < T - C < 25",
        "T - C < 25 & T - C > -25",
        "abs(gap) < 25",
        "2 * abs(T - C) < 50",
    ],
)
def test_a_range_with_under_half_of_the_posterior_gains_and_is_not_supported(births, text):
    result = evaluate(births, text, define={"gap": "T - C"})
    assert result.table.bf_c["H1"] > 3
    assert result.supported is None
    for told in (result.verdict, result.report()):
        assert "H1 gains from the data, but its range holds only 0.3" in told
        assert "support" not in told
        ends = re.search(r"interval of (T - C|-C \+ T|gap) is (\S+) to (\d+)", told).groups()[1:]
        # The t interval of the difference. The prior shrinks it by 1%.
        assert list(map(float, ends)) == pytest.approx([-58.5, 130.2], abs=3)


def test_the_estimates_give_the_sign_within_an_absolute_value(births):
    table = evaluate(births, "abs(C - T) < 25").estimates()
    assert table["median"]["C - T"] == pytest.approx(-35.8, abs=1.5)


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("abs(cohens_d(T, C)) < 0.04", marks=pytest.mark.slow),
        "abs(T - C) < 0.04 * sqrt(sigma2)",
        "0.992 < T / C < 1.008",
        "0.992 * C < T < 1.008 * C",
        "(T - C)**2 < 625",
    ],
)
def test_so_does_a_range_in_other_terms(births, text):
    result = evaluate(births, text)
    assert result.supported is None
    assert "H1 gains from the data" in result.verdict


def test_so_does_a_narrow_bound_and_a_range_beside_an_equality():
    counts = pd.DataFrame({"cured": ["yes", "no"], "n": [17, 3]})
    result = evaluate(bih.contingency_table(counts, "cured", "n"), "p[yes] > 0.85")
    assert stats.beta.sf(0.85, 18, 4) < 0.5 < 3 < result.table.bf_c["H1"]
    assert result.supported is None
    assert evaluate(standard(a=0.0, b=0.0), "a = 0 & abs(b) < 0.3").supported is None
    assert evaluate(standard(a=0.0, b=0.0), "a = 0 & abs(b) < 2").supported == "H1"


def test_a_probable_range_an_order_and_about_equal_are_supported(births):
    assert evaluate(births, "abs(T - C) < 200").supported == "H1"
    assert evaluate(births, "T ~ C", delta=25).supported == "H1"
    order = evaluate(groups(0.2 * np.arange(6)), "g0 < g1 < g2 < g3 < g4 < g5")
    assert (order.table.fit["H1"] < 0.5, order.supported) == (True, "H1")


def spread(count, p, n=500):
    """Groups whose F test has this p-value, with many small differences rather than one large."""
    means = stats.zscore(np.arange(count) % 4, ddof=1)
    return groups(means * (stats.f.isf(p, count - 1, count * (n - 1)) / n) ** 0.5, n=n)


@pytest.mark.parametrize(("count", "sign"), [(2, "="), (5, "="), (30, "="), (2, "~"), (4, "~")])
def test_an_equality_is_not_supported_against_its_joint_test(count, sign):
    text = f" {sign} ".join(f"g{k}" for k in range(count))
    for p, winner in ((0.001, None), (0.03, "H1")):
        result = evaluate(spread(count, p), text, delta=1e-4, prior=WIDE)
        assert result.table.bf_u["H1"] > 3
        assert result.supported == winner
        assert ("contradicts it" in result.report()) == (winner is None)
        # 4,000 draws give the statistic to about 2%, and so the z-value to about 0.08.
        z = stats.norm.isf([result.findings.rows["H1"].scrutiny.p_value, p])
        assert z[0] == pytest.approx(z[1], abs=0.3)


def test_a_narrow_prior_does_not_hide_the_conflict():
    prior = bih.priors.Encompassing(sd=500**-0.5)
    for count in (2, 8):
        text = " = ".join(f"g{k}" for k in range(count))
        found = evaluate(spread(count, 0.001), text, prior=prior).findings.rows["H1"].scrutiny
        assert stats.norm.isf(found.p_value) == pytest.approx(stats.norm.isf(0.001), abs=0.3)


def test_the_joint_test_sees_what_no_single_interval_does():
    cov = [[1, 0.9], [0.9, 1]]
    result = evaluate(bih.from_estimates({"a": 0.8, "b": -0.8}, cov, 10**6), "a = 0 & b = 0")
    assert result.table.bf_u["H1"] > 3
    assert result.supported is None
    assert "a joint test of the estimates contradicts it" in result.verdict


def test_a_prior_with_heavy_tails_contradicts_nothing():
    assert evaluate(groups([0, 0.05], n=30), "g0 = g1 & sigma2 = 1").supported == "H1"


def test_a_difference_within_the_tolerance_does_not_contradict_about_equal():
    assert evaluate(groups([0, 0.1, 0.05], n=20_000), "g0 ~ g1 ~ g2", delta=0.3).supported == "H1"


def test_an_equality_is_not_supported_if_it_implies_a_contradicted_one():
    model = groups([0.2, 0, *[0.1] * 10], n=500)
    everything = " = ".join(f"g{k}" for k in range(12))
    assert evaluate(model, everything, prior=WIDE).supported == "H1"
    result = evaluate(model, [everything, "g0 = g1"], prior=WIDE)
    assert result.supported is None
    assert "contradicts H2, which it implies" in result.verdict


@pytest.mark.parametrize(
    "texts",
    [
        ("g0 > g1 - 0.2", "g0 > g1"),
        ("cohens_d(g0, g1) > -0.2", "cohens_d(g0, g1) > 0"),
        pytest.param(("exp(g0) / exp(g1) > 0.8", "exp(g0) / exp(g1) > 1"), marks=pytest.mark.slow),
    ],
)
def test_non_inferiority_and_superiority_are_not_rivals(texts):
    named = dict(zip(["non-inferior", "superior"], texts, strict=True))
    result = evaluate(groups([0.3, 0], n=100), named)
    assert result.supported == "superior"
    for told in (result.verdict, result.report()):
        assert "It implies 'non-inferior', so both hold." in told
        assert "not decide" not in told
    level = evaluate(groups([0.02, 0], n=400), named)
    assert level.supported == "non-inferior"
    assert "leave open whether the narrower 'superior' holds too" in level.verdict


def test_what_two_close_rivals_share_is_supported():
    result = evaluate(groups([2, 0, 0.05]), "g0 > g1 > g2; g0 > g2 > g1; g0 > {g1, g2}")
    assert result.supported == "H3"


@pytest.mark.parametrize(
    ("z", "text", "winner"),
    [(2, "a > 0", "H1"), (0.5, "a > 0", None), (-2, "a > 0", None), (-2, "a > 0; a < 0", "H2")],
)
def test_support_takes_three_to_one(z, text, winner):
    assert evaluate(standard(a=z), text).supported == winner


def studies(effects, hypotheses=THREE, n=50, **options):
    return [bih.evaluate(groups([d, 0], n=n), hypotheses, **options) for d in effects]


@pytest.mark.parametrize(
    "inert",
    [
        "g0 = g1",
        "g1 - g0 = 0",
        "g0 ~ g1",
        pytest.param("cohens_d(g1, g0) = 0", marks=pytest.mark.slow),
    ],
)
def test_studies_whose_signs_agree_do_not_support_no_effect(inert):
    joint = bih.synthesize(studies([0.2] * 15, THREE | {"inert": inert}, delta=0.01, random_seed=1))
    assert joint.table.bf_u.idxmax() == "inert"
    assert joint.supported is None
    assert "the studies' estimates together contradict it (p < 0.001)" in joint.verdict
    assert joint.verdict in " ".join(repr(joint).split())


def test_but_those_whose_signs_cancel_do_and_so_does_an_order():
    assert bih.synthesize(studies([0.2, -0.2] * 4)).supported == "inert"
    assert bih.synthesize(studies([0.2] * 15, "g0 > g1; g0 < g1")).supported == "H1"


def test_signs_are_matched_across_spellings_scales_and_models():
    reverse = {"helps": "g0 < g1", "inert": "g0 = g1", "harms": "g0 > g1"}
    other = {"helps": "b > 0", "inert": "0 = b", "harms": "b < 0"}
    mixed = studies([0.2] * 5) + studies([-0.2] * 5, reverse)
    mixed += [bih.evaluate(standard(b=1.0), other) for _ in range(5)]
    assert bih.synthesize(mixed).supported is None
    alone = studies([0.2] * 6, "g0 = g1") + studies([0.2] * 6, "g1 = g0")
    assert bih.synthesize(alone).supported is None


def test_a_few_large_studies_are_not_drowned_by_many_small_ones():
    joint = bih.synthesize(studies([0.06] * 3, n=2000) + studies([0.0] * 8, n=20))
    assert (joint.table.bf_u.idxmax(), joint.supported) == ("inert", None)


def test_an_equality_at_the_edge_of_the_support_has_no_signs_to_contradict_it():
    frames = (
        pd.DataFrame({"d": [0.3, 0.31, 0.29, 0.3, 0.3], "se": 0.1 + k / 100}) for k in range(8)
    )
    results = [bih.evaluate(bih.meta_analysis(x, "d", "se"), "tau = 0") for x in frames]
    assert bih.synthesize(results).supported == "H1"


def test_ranges_and_nesting_carry_over_to_a_synthesis():
    assert bih.synthesize(studies([0.05] * 2, "abs(g0 - g1) < 0.05")).supported is None
    assert bih.synthesize(studies([0.05] * 2, "abs(g0 - g1) < 0.6")).supported == "H1"
    joint = bih.synthesize(studies([0.5] * 2, "g0 > g1 - 0.2; g0 > g1"))
    assert (joint.supported, "both hold" in joint.verdict) == ("H2", True)


def test_criteria_follow_the_same_rule():
    assert bih.goric(groups([1, 0]), "g0 > g1; g0 < g1").supported == "H1"
    joint = bih.synthesize([bih.goric(groups([0.16, 0], n=50), THREE) for _ in range(20)])
    assert (joint.table.weight.idxmax(), joint.supported) == ("inert", None)
    assert "together contradict it" in joint.verdict


@pytest.mark.parametrize(
    ("name", "winner", "told"),
    [
        ("range", None, "holds only 0.31 of the posterior"),
        ("nested", "superior", "so both hold"),
        ("vague", None, "the estimate contradicts it"),
    ],
)
def test_files_of_the_first_release_get_these_verdicts(name, winner, told):
    result = bih.load_result(RELEASED / f"{name}.json")
    assert (result.supported, told in result.verdict) == (winner, True)


def test_and_so_does_their_synthesis_also_beside_new_results():
    old = [bih.load_result(RELEASED / "study.json") for _ in range(15)]
    for results in (old, old[:7] + studies([0.2] * 8)):
        assert "together contradict it" in bih.synthesize(results).verdict


def test_sensitivity_and_monitoring_do_not_call_an_improbable_range_supported():
    data = r_data("medicaldata", "opt").dropna(subset="Birthweight")

    def build(rows):
        return bih.anova("Birthweight ~ Group", rows)

    for result in (
        bih.sensitivity(build(data), "abs(T - C) < 25", widths=[1, 2], priors={}),
        bih.sequential(build, data, "abs(T - C) < 25", looks=2, threshold=3),
    ):
        assert "H1 gains from the data, but its range holds only" in result.summary
        assert "support" not in result.summary


def test_a_caveat_reaches_every_conclusion():
    data = r_data("MASS", "quine")

    def build(rows):
        return bih.anova("Days ~ Eth", rows, family="poisson", robust=False)

    result, criteria = evaluate(build(data), "A > N"), bih.goric(build(data), "A > N")
    texts = [result.verdict, result.report(), criteria.verdict]
    texts += [bih.synthesize([each]).verdict for each in (result, criteria)]
    texts += [bih.sensitivity(build(data), "A > N", widths=[1], priors={}).report()]
    texts += [bih.sequential(build, data, "A > N", looks=1).summary]
    assert all("times as much as the model allows" in text for text in texts)


def test_fits_and_tables_are_tested_as_their_classical_tests_do():
    counts = pd.DataFrame({"g": list("aabb"), "y": [1, 0, 1, 0], "n": [5200, 4800, 4980, 5020]})
    p = stats.chi2_contingency(counts.n.to_numpy().reshape(2, 2), correction=False).pvalue
    rows = counts.loc[counts.index.repeat(counts.n), ["g", "y"]].reset_index(drop=True)
    for model, text in (
        (bih.contingency_table(counts, ["g", "y"], "n"), "independent(g, y)"),
        (bih.anova("y ~ g", rows, family="bernoulli"), "a = b"),
        (smf.logit("y ~ g", rows).fit(disp=0), "g[T.b] = 0"),
    ):
        found = bih.evaluate(model, text, random_seed=1).findings.rows["H1"].scrutiny.p_value
        assert stats.norm.isf(found / 2) == pytest.approx(stats.norm.isf(p / 2), abs=0.2)
