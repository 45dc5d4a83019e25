from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import special

import bih_pymc as bih
from tests import examples

ANOVA = partial(bih.anova, "y ~ g")


@pytest.mark.parametrize("seed", [3, np.random.default_rng(3)])
def test_the_last_look_is_evaluate_on_all_rows(scores, seed):
    data, text = scores.sample(frac=1, random_state=1), "a < b < c; c - b > b - a > 0.1; a = b"
    options = {"random_seed": seed, "method": "count", "precision": 0.05}
    table = bih.sequential(ANOVA, data, text, looks=4, **options).table
    whole = bih.evaluate(ANOVA(data), text, **options).table
    last = table[table.n == len(data)].set_index("hypothesis").rename_axis(None)
    shared = whole.columns.intersection(last.columns)
    pd.testing.assert_frame_equal(last[shared], whole[shared])


def test_the_first_crossing_is_that_of_the_closed_form():
    y = np.random.default_rng(1).normal(0.3, 1, 60)
    prior = bih.priors.Encompassing(mean=0, sd=1, sigma2=1)
    result = bih.sequential(
        partial(bih.anova, "y ~ 1", prior=prior), pd.DataFrame({"y": y}), "mu > 0; mu < 0", looks=60
    )
    z = y.cumsum() / np.sqrt(np.arange(1, 61) + 1)
    odds = special.ndtr(z) / special.ndtr(-z)
    assert result.table.query("hypothesis == 'H1'").bf_c.to_numpy() == pytest.approx(odds)
    first = 1 + np.argmax(abs(np.log(odds)) > np.log(10))
    assert result.crossings.to_numpy().tolist() == [[first, "for"], [first, "against"]]
    assert result.plot().viz["plot"].item().get_ylabel() == "Bayes factor against its complement"


def test_looks_before_all_groups_have_appeared_are_skipped_and_marked():
    data = examples.scores().assign(g=lambda frame: frame.g.map({"a": 1, "b": 2, "c": 3}))
    result = bih.sequential(
        partial(bih.anova, "y ~ C(g)"), data, "increasing(mu)", looks=[1, 20, 23, 24]
    )
    looks = result.table.query("hypothesis == 'H1'").set_index("n")
    assert looks.bf_u.isna().tolist() == [True, True, True, False, False]
    assert looks.skipped[20] == "Not all groups or labels have appeared yet."
    assert "Skipped 3 of the looks" in repr(result)


def test_a_builder_that_ignores_its_rows_is_refused(scores):
    with pytest.raises(bih.ModelError, match="same data"):
        bih.sequential(lambda rows: ANOVA(scores), scores, "a < b", looks=2)


def test_a_note_tells_of_a_prior_that_changes(scores):
    data = scores.sample(frac=1, random_state=1)
    assert (
        "set from the data at each look" in bih.sequential(ANOVA, data, "a = b", looks=2).notes[0]
    )
    fixed = bih.evaluate(ANOVA(data), "a = b").prior
    assert "widest" not in repr(bih.sequential(ANOVA, data, "a = b", looks=2, prior=fixed))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a > d", {}, "not a parameter"),
        ("a > b", {"looks": [5, 99]}, "from 1 to 34"),
        ("a > b", {"threshold": 0.1}, "1 or more"),
        ("a > b", {"against": "rival"}, "two hypotheses"),
    ],
)
def test_a_mistake_is_raised_and_not_skipped(scores, text, options, message):
    with pytest.raises((bih.HypothesisError, bih.ModelError), match=message):
        bih.sequential(ANOVA, scores, text, **options)
