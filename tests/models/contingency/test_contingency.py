import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bih_pymc as bih
from tests import examples
from tests.checks import assert_agree, assert_factor, assert_same_draws, first
from tests.user_models import order_probability

TERMS = examples.SATISFACTION_TERMS
BOTH = "decreasing(s) & s > 0.5 & increasing(o) & o > 1"
RATIO = "odds_ratio(satisfied, likely | {})".format
UNIFORM = bih.priors.Dirichlet(1)
TRIAL = pd.DataFrame(
    {"dose": [1, 1, 2, 2, 3, 3], "cured": ["yes", "no"] * 3, "n": [3, 9, 7, 8, 0, 4]}
)  # Synthetic.


@pytest.fixture(scope="module")
def customers():
    return bih.contingency_table(
        examples.satisfaction(), ["satisfaction", "attitude", "service"], "count"
    )


@pytest.mark.parametrize(
    ("text", "orderings", "factor"),
    [
        ("sum(p[satisfied, :, :]) > sum(p[dissatisfied, :, :])", 2, 2.0),
        ("s > 0.5", 16, 16.0),
        ("decreasing(s)", 24, 6.151),
        ("decreasing(s) & s > 0.5", 384, 98.42),
        ("odds_ratio(satisfied, likely) > 1", 2, 2.0),
        ("o > 1", 16, 15.537),
        ("increasing(o)", 24, 7.624),
        (
            " < ".join(map(RATIO, ["no_manager", "phone", "manager"])) + f" > {RATIO('team')}",
            8,
            5.458,
        ),
        ("increasing(o) & o > 1", 384, 121.98),
        (BOTH, 147_456, 12_006),
    ],
)
def test_customer_satisfaction(customers, text, orderings, factor):
    row = first(customers, text.replace("phone", customers.coords["service"][1]), define=TERMS)
    assert row.complexity == pytest.approx(1 / orderings)
    assert row.mcse_u <= 0.01
    assert_factor(row, factor, 1e-4, errors=3)


def test_the_short_forms_are_the_long_ones(customers):
    short = "P(satisfied | team) > P(satisfaction=satisfied | manager);"
    short += "odds_ratio(satisfied, likely | team) > 2"
    long = (
        "sum(p[satisfied, :, team]) / sum(p[:, :, team]) >"
        " sum(p[satisfied, :, manager]) / sum(p[:, :, manager]);"
        "p[satisfied, likely, team] * p[dissatisfied, unlikely, team]"
        " > 2 * p[satisfied, unlikely, team] * p[dissatisfied, likely, team]"
    )
    counted = bih.evaluate(customers, long, method="count", random_seed=1)
    assert_agree(bih.evaluate(customers, short, random_seed=1), counted)
    assert_agree(bih.evaluate(customers, long, random_seed=2), counted)


def test_odds_ratios_that_are_about_equal_or_equal(customers):
    logs = f"log({RATIO('manager')})", f"log({RATIO('team')})"
    assert_factor(
        first(customers, " ~ ".join(logs), delta=0.1, prior=UNIFORM), 9.44, 0.001, errors=3
    )
    assert_factor(first(customers, " = ".join(logs), prior=UNIFORM), 9.55, 0.001)
    assert_factor(
        first(customers, " ~ ".join(logs), delta=0.1, prior=bih.priors.Dirichlet(2)), 5.97, 0.001
    )


def test_estimates_under_both_orders(customers):
    p = (
        bih.sample(customers, BOTH, define=TERMS, random_seed=1)
        .posterior.p.to_numpy()
        .reshape(4000, 2, 2, 4)
    )
    rates = p[:, 1].sum(1) / p.sum((1, 2))
    ratios = p[:, 1, 0] * p[:, 0, 1] / (p[:, 1, 1] * p[:, 0, 0])
    for draws, means, slack in (
        (rates, [0.7632, 0.7256, 0.7190, 0.6847], 1e-4),
        (ratios, [1.200, 1.401, 2.040, 2.560], 1e-3),
    ):
        assert (abs(draws.mean(axis=0) - means) < slack + 4 * stats.sem(draws)).all()


def test_cells_that_would_add_up_to_more_than_one_are_refused():
    with pytest.raises(bih.HypothesisError, match=r"impossible.*add up to 1"):
        bih.evaluate(
            bih.contingency_table(TRIAL, ["cured", "dose"], "n"),
            "p[yes, 1] > p[yes, 2] > p[yes, 3] > 0.5",
        )


@pytest.mark.parametrize("factors", [["dose", "cured"], ["cured", "dose"]])
@pytest.mark.parametrize("given", ["dose", None])
def test_rates_of_independent_binomials_with_an_empty_cell(factors, given):
    model, grid = (
        bih.contingency_table(TRIAL, factors, "n", given, prior=UNIFORM),
        np.linspace(0, 1, 4001),
    )
    densities = [stats.beta.pdf(grid, k + 1, m + 1) for k, m in TRIAL.n.to_numpy().reshape(3, 2)]
    table = bih.evaluate(model, "increasing(P(yes | dose)); P(yes | 1) = P(yes | dose=2)").table
    assert_factor(table.iloc[0], 6 * order_probability(densities, grid), 1e-5)
    assert_factor(
        table.iloc[1], special.beta(11, 18) / special.beta(4, 10) / special.beta(8, 9), 1e-5
    )


def test_equal_cells_are_a_ratio_of_marginal_likelihoods():
    model = bih.contingency_table(pd.DataFrame({"kind": list("abc"), "n": [9, 4, 5]}), "kind", "n")
    tied = special.beta(10, 10) / 2**9
    free = np.exp(special.gammaln([10, 5, 6]).sum() + special.gammaln(3) - special.gammaln(21))
    assert first(model, "b = c", prior=UNIFORM).bf_u == pytest.approx(tied / free)
    assert bih.marginal_likelihood(model).log_value == pytest.approx(
        stats.dirichlet_multinomial.logpmf([9, 4, 5], [1] * 3, 18)
    )


def test_rows_give_the_result_of_counts_and_missing_ones_are_reported():
    rows = pd.concat(
        [TRIAL.loc[TRIAL.index.repeat(TRIAL.n), ["dose", "cured"]], pd.DataFrame({"dose": [1]})]
    )
    result = bih.evaluate(bih.contingency_table(rows, ["dose", "cured"]), "p[1, no] > p[2, yes]")
    assert_agree(
        result,
        bih.evaluate(bih.contingency_table(TRIAL, ["dose", "cured"], "n"), "p[1, no] > p[2, yes]"),
    )
    assert "Dropped 1 of 32 rows" in result.notes[0]


@pytest.mark.slow
@pytest.mark.parametrize("given", [None, "dose"])
def test_the_shortcut_agrees_with_the_general_route_on_its_model(given):
    model = bih.contingency_table(TRIAL, ["cured", "dose"], "n", given)
    text = "p[yes, 1] < p[yes, 2]; p[no, 1] = p[no, 2]"
    exact = bih.evaluate(model, text)
    idata = bih.sample(exact.model, random_seed=1)
    assert_agree(bih.evaluate(exact.model, text, idata=idata, random_seed=1), exact)


@pytest.mark.parametrize(
    ("given", "text", "holds"),
    [
        (
            "dose",
            "increasing(p[:, yes]) & p[1, yes] > 0.4",
            lambda p: (np.diff(p[:, :, 1]) > 0).all(1) & (p[:, 0, 1] > 0.4),
        ),
        (
            None,
            "increasing(p[:, no]) & p[1, no] > 0.15",
            lambda p: (np.diff(p[:, :, 0]) > 0).all(1) & (p[:, 0, 0] > 0.15),
        ),
        (
            None,
            "P(yes | 3) > P(yes | 1) > P(yes | 2)",
            lambda p: (np.diff((p[..., 1] / p.sum(2))[:, [1, 0, 2]]) > 0).all(1),
        ),
    ],
)
def test_constrained_draws_are_those_of_rejection_sampling(given, text, holds):
    model = bih.contingency_table(TRIAL, ["dose", "cured"], "n", given)
    gammas = np.random.default_rng(2).gamma(
        TRIAL.n.to_numpy().reshape(3, 2)[:, ::-1] + 1, size=(600_000, 3, 2)
    )
    exact = gammas / gammas.sum(axis=2 if given else (1, 2), keepdims=True)
    assert_same_draws(bih.sample(model, text, random_seed=1).posterior.p, exact[holds(exact)])


@pytest.mark.parametrize(
    ("data", "arguments", "message"),
    [
        (TRIAL.assign(n=-TRIAL.n), ("n",), "whole counts, 0 or more, but row 0 has -3"),
        (TRIAL.assign(n=TRIAL.n / 2), ("n",), "row 0 has 1.5"),
        (TRIAL, ("n", "site"), "no column 'site'|among the factors"),
        (TRIAL, ("n", ["dose", "cured"]), "outcome"),
        (TRIAL.assign(cured="yes"), ("n", "dose"), "one label only"),
    ],
)
def test_bad_tables_are_refused(data, arguments, message):
    with pytest.raises(bih.DataError, match=message):
        bih.contingency_table(data, ["dose", "cured"], *arguments)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("P(yes) > 0.5", "totals of dose are fixed"),
        ("P(yse | 1) > 0.5", "Did you mean"),
        ("odds_ratio(yes) > 1", "once"),
    ],
)
def test_bad_short_forms_are_refused(text, message):
    with pytest.raises(bih.HypothesisError, match=message):
        bih.evaluate(bih.contingency_table(TRIAL, ["dose", "cured"], "n", "dose"), text)


def test_slices_are_paired_by_factor_in_whatever_order_they_are_written():
    levels = {
        "sex": ["m", "f"],
        "age": ["old", "young"],
        "arm": ["drug", "none"],
        "cure": ["yes", "no"],
    }
    cells = pd.MultiIndex.from_product(levels.values(), names=list(levels)).to_frame(index=False)
    cells["n"] = [38, 2, 30, 10, 25, 15, 15, 25, 12, 28, 4, 36, 25, 15, 15, 25]
    model = bih.contingency_table(cells, list(levels), "n", given=list(levels)[:3])
    plain = first(model, "p[:, :, drug, yes] > p[:, :, none, yes]")
    assert_factor(first(model, "P(yes | sex, age, drug) > P(yes | age, sex, none)"), plain.bf_u)


def one_way(*counts, labels="abcd"):
    return pd.DataFrame({"kind": list(labels)[: len(counts)], "n": counts})


def point_factor(counts, shares):
    """The likelihood at some shares, over its mean under the uniform prior."""
    total = sum(counts)
    mean = stats.dirichlet_multinomial.pmf(counts, [1] * len(counts), total)
    return stats.multinomial.pmf(counts, total, shares) / mean


@pytest.mark.parametrize(
    "text",
    [
        "a = 9/16 & b = 3/16 & c = 3/16 & d = 1/16",
        "a = .5625 & b = c = .1875",
        "a/9 = b/3 = c/3 = d",
        "a/b = 3 & b = c & c/d = 3 & a/d = 9",
        "a/b = c/d = 3 & b = c & d = 1/16",
        "a + b = .75 & c + d = .25 & b = c = 3*d & a > b",
    ],
)
def test_mendels_ratios_in_any_spelling(text):
    model = bih.contingency_table(one_way(315, 101, 108, 32), "kind", "n")
    row = first(model, text)
    assert (row.bf_u, row.mcse_u) == (pytest.approx(3245.63, rel=1e-5), 0)


def test_a_full_set_of_proportions_is_a_multinomial_likelihood():
    model, text = bih.contingency_table(one_way(2, 3, 5), "kind", "n"), "a = .4 & b = .3 & c = .3"
    assert first(model, text).bf_u == pytest.approx(1.746, rel=1e-4)
    assert first(model, text).complexity == pytest.approx(2)
    assert bih.marginal_likelihood(model, text).log_value == pytest.approx(
        stats.multinomial.logpmf([2, 3, 5], 10, [0.4, 0.3, 0.3])
    )
    assert np.allclose(bih.sample(model, text, random_seed=1).posterior.p, [0.4, 0.3, 0.3])


def test_fixed_sums_leave_the_split_within_them_free():
    model = bih.contingency_table(one_way(2, 3, 5), "kind", "n")
    text = "a + b = .7 & c = .3"
    expected = stats.beta.pdf(0.7, 7, 6) / stats.beta.pdf(0.7, 2, 1)
    assert first(model, text).bf_u == pytest.approx(expected)
    p = bih.sample(model, text, random_seed=1).posterior.p.to_numpy().reshape(-1, 3)
    assert np.allclose(p[:, 2], 0.3)
    assert stats.kstest(p[:, 0] / 0.7, stats.beta(3, 4).cdf).pvalue > 1e-3


def test_the_density_of_ratios_is_on_their_own_scale():
    # Under the uniform prior, a/c and b/c have the density 2 / (1 + a/c + b/c)^3.
    model = bih.contingency_table(one_way(2, 3, 5), "kind", "n")
    assert first(model, "a/c = 2 & b/c = 3").complexity == pytest.approx(2 / 6**3)


def test_each_sample_can_have_its_full_set_of_proportions():
    model = bih.contingency_table(TRIAL, ["dose", "cured"], "n", "dose")
    each = [point_factor(counts, [0.3, 0.7]) for counts in TRIAL.n.to_numpy().reshape(3, 2)]
    assert first(model, "p[:, yes] = .3 & p[:, no] = .7").bf_u == pytest.approx(np.prod(each))
    order = "p[2, yes] > p[3, yes]"
    assert first(model, f"p[1, yes] = .3 & p[1, no] = .7 & {order}").bf_u == pytest.approx(
        each[0] * first(model, order).bf_u
    )
    assert_factor(
        first(model, "p[1, yes] = p[2, yes] & p[1, no] = p[2, no]", prior=UNIFORM),
        special.beta(11, 18) / special.beta(4, 10) / special.beta(8, 9),
        1e-5,
    )


@pytest.mark.parametrize(
    ("text", "total"), [("a = .4 & b = .3 & c = .4", "1.1"), ("a = b = c = .333", "0.999")]
)
def test_proportions_must_add_up_to_one(text, total):
    with pytest.raises(bih.HypothesisError, match=f"add up to {total}, but they must add up to 1"):
        bih.evaluate(bih.contingency_table(one_way(2, 3, 5), "kind", "n"), text)


@pytest.mark.parametrize("alpha", [0.25, 0.5, 0.7, 0.9])
def test_a_tie_of_four_rates_has_a_density_only_if_its_beta_function_is_finite(alpha, monkeypatch):
    monkeypatch.setattr("bih_pymc.probability.choice._density_at_equalities", None)  # No sampler.
    data = pd.DataFrame({"g": np.repeat(list("abcd"), 6), "y": [0, 1] * 12})
    model = bih.contingency_table(data, ["g", "y"], given="g", prior=bih.priors.Dirichlet(alpha))
    text, tied = "p[a, 1] = p[b, 1] = p[c, 1] = p[d, 1]", 4 * (alpha - 1) + 1
    if tied < 0:
        with pytest.raises(bih.ModelError, match="zero, infinite"):
            bih.evaluate(model, text)
    else:
        expected = special.betaln(tied, tied) - 4 * special.betaln(alpha, alpha)
        assert first(model, text).log_complexity == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("size", [10**4, 10**7])
def test_huge_samples_that_contradict_an_order_are_pooled(size):
    hits = size // 10 * np.array([9, 5, 1])
    data = pd.DataFrame({"g": [0, 1, 2] * 2, "y": [1] * 3 + [0] * 3, "n": [*hits, *(size - hits)]})
    model = bih.contingency_table(data, ["g", "y"], count="n", given="g")
    rates = bih.sample(model, "increasing(p[:, 1])", random_seed=1).posterior["p"][..., 1, 1]
    standardized = (rates - 0.5) / (0.25 / 3 / size) ** 0.5
    assert_same_draws(standardized, np.random.default_rng(1).normal(size=100_000))
