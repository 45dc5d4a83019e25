"""What must not change a Bayes factor under the default prior on the link scale."""

import numpy as np
import pandas as pd
import pytest

import bih_pymc as bih
from tests.checks import assert_agree, first
from tests.outcomes import KINDS

TEXT = "a = b; b > a; x = 0"


def result(model, text=TEXT):
    return bih.evaluate(model, text, random_seed=1)


@pytest.mark.slow
@pytest.mark.parametrize("name", KINDS)
def test_units_origins_coding_and_row_order(name):
    kind = KINDS[name]
    data = kind.frame([0, 0.6, 0.2], 30)
    other = data.assign(x=2000 - 1e3 * data.x, years=365 * data.years)[::-1]
    expected = result(kind.regression(data))
    assert_agree(expected, result(kind.regression(other)), 1e-3)
    assert_agree(expected, result(kind.regression(data, "y ~ x + T(g, 'c')"), TEXT), 1e-3)
    assert_agree(expected, result(kind.regression(data, standardize=True)), 1e-3)
    assert_agree(expected, result(kind.anova(data, "y ~ g + x")), 0.02)


@pytest.mark.parametrize("name", ["logit", "binomial", "poisson", "ordered logit"])
def test_a_far_group_that_no_hypothesis_names(name):
    kind = KINDS[name]
    data = kind.frame([0, 0.6, 5], 40)
    assert_agree(
        *(result(kind.anova(rows), "a = b") for rows in (data, data.query("g != 'c'"))), 0.08
    )


def test_swapping_the_labels_mirrors_the_hypotheses():
    data = KINDS["logit"].frame([-1, 0.3], 25)
    one = KINDS["logit"].anova(data.assign(y=data.y.map({0: "no", 1: "Yes"})))
    other = KINDS["logit"].anova(data, success=0)
    assert_agree(result(one, "a = b; b > a"), result(other, "a = b; b < a"), 1e-3)


def test_binomial_rows_are_their_single_trials():
    data = KINDS["binomial"].frame([0, 0.6], 20)
    single = data.loc[data.index.repeat(data.n)]
    single["y"] = single.groupby(level=0).cumcount().to_numpy() < single.y
    text = f"{TEXT}; a = 0"
    assert_agree(
        result(KINDS["binomial"].regression(data), text),
        result(KINDS["logit"].regression(single), text),
        1e-3,
    )


def test_two_ordered_categories_are_a_binary_outcome_and_an_unused_one_changes_nothing():
    data = KINDS["logit"].frame([0, 0.6], 30)
    rated = data.assign(
        y=pd.Categorical.from_codes(2 * data.y, ["low", "medium", "high"], ordered=True)
    )
    ordinal = result(KINDS["ordered logit"].regression(rated))
    assert_agree(ordinal, result(KINDS["logit"].regression(data)), 0.01)
    assert any("No row has 'medium'" in note for note in ordinal.notes)


def test_only_the_order_of_the_times_matters():
    data = KINDS["cox"].frame([0, 0.6], 30)
    assert_agree(
        *(result(KINDS["cox"].regression(rows)) for rows in (data, data.eval("y = y ** 0.5")))
    )


@pytest.mark.parametrize("name", KINDS)
def test_an_order_keeps_its_complexity_beside_an_equality(name):
    model = KINDS[name].regression(KINDS[name].frame([0, 0.3, 1, 0.2], 12))
    assert result(model, "a < b < c < d; a = b = c = d").table.complexity["H1"] == pytest.approx(
        1 / 24
    )


def test_evidence_for_a_true_equality_grows_with_the_data():
    frames = (
        pd.DataFrame({"g": ["a", "b"], "y": n // 2, "n": n}) for n in (2, 4, 10, 40, 400, 4000)
    )
    factors = [first(KINDS["binomial"].anova(data), "a = b").bf_u for data in frames]
    assert factors[0] > 1
    assert (np.diff(np.log(factors)) > -0.02).all()
    assert factors[-1] / factors[-2] == pytest.approx(10**0.5, rel=0.05)


@pytest.mark.parametrize("name", ["logit", "cox"])
def test_an_empty_cell_leaves_the_others(name):
    data = KINDS[name].frame([0, 0.8], 40).assign(h=lambda rows: np.where(rows.index % 2, "u", "v"))
    model = KINDS[name].anova(data.query("g == 'b' or h == 'v'"), "y ~ g * h")
    assert 1 < first(model, "mu[b, v] > mu[a, v]").bf_u < 2
    with pytest.raises(bih.HypothesisError, match="no usable row"):
        first(model, "mu[a, u] > mu[a, v]")


@pytest.mark.parametrize(
    ("curved", "straight"),
    [
        ("exp(b - a) > 2", f"b - a > {np.log(2)}"),
        ("exp(b) > 2 * exp(a)", f"b - a > {np.log(2)}"),
        ("invlogit(a) < invlogit(b)", "a < b"),
        ("invlogit(a) = 0.3 & invlogit(b) > invlogit(a)", "a = logit(0.3) & b > a"),
    ],
)
def test_the_scale_of_a_hypothesis_does_not_matter(curved, straight):
    model = KINDS["logit"].anova(KINDS["logit"].frame([-1, 0.3], 25))
    assert_agree(result(model, curved), result(model, straight), 1e-6)


def test_constraints_that_contradict_each_other_on_the_link_scale_are_refused():
    model = KINDS["logit"].anova(KINDS["logit"].frame([-1, 0.3], 25))
    with pytest.raises(bih.HypothesisError, match="impossible"):
        result(model, "invlogit(a) > 0.6 & a < 0")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sd": np.inf}, "proper prior"),
        ({"sigma2_scale": 2}, "no sigma2"),
        ({"effect_scale": 1}, "no SD"),
    ],
)
def test_settings_that_do_not_apply_are_refused(settings, message):
    with pytest.raises(bih.ModelError, match=message):
        KINDS["logit"].anova(
            KINDS["logit"].frame([0, 1], 9), prior=bih.priors.Encompassing(**settings)
        )
