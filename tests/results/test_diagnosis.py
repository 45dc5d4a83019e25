import numpy as np
import pytest
from scipy import special, stats

import bih_pymc as bih
from tests import examples
from tests.examples import standard
from tests.user_models import normal_means


def test_each_constraint_has_its_own_probability():
    table = bih.evaluate(standard(a=1.0, b=2.0, c=0.0), "a > {b, c} & b ~ c", delta=1).diagnose()
    near = special.ndtr(-(0.5**0.5)) - special.ndtr(-3 * 0.5**0.5)
    expected = {"a > b": special.ndtr(-(0.5**0.5)), "a > c": special.ndtr(0.5**0.5), "b ~ c": near}
    assert table.posterior["H1"].to_dict() == pytest.approx(expected)
    assert table.strained.tolist() == [True, False, False]


def test_an_equality_has_a_bayes_factor_and_no_probability(amnesia):
    result = bih.evaluate(amnesia, "con > amn = pat")
    row = result.diagnose().loc["H1", "amn = pat"]
    alone = bih.evaluate(amnesia, "amn = pat", prior=result.prior)
    assert np.isnan(row.posterior)
    assert row.bf_u == pytest.approx(alone.table.bf_u["H1"])
    assert row.strained


def test_constraints_keep_the_user_s_words():
    model = bih.contingency_table(examples.satisfaction(), ["satisfaction", "service"], "count")
    result = bih.evaluate(model, "decreasing(s)", define={"s": "P(satisfied | service)"})
    counts = examples.satisfaction().groupby(["service", "satisfaction"])["count"].sum()
    rng = np.random.default_rng(1)
    manager, team = (rng.beta(*(counts[k][::-1] + 1), 200_000) for k in ("manager", "team"))
    found = result.diagnose().posterior["H1", "s[manager] > s[team]"]
    assert found == pytest.approx(np.mean(manager > team), abs=4 * stats.sem(manager > team))


def test_a_user_s_chains_are_counted_and_alternatives_are_listed():
    model, idata = normal_means([0.0, 0.1, 0.3])
    table = bih.evaluate(model, "a > b or c > b > a", idata=idata, random_seed=1).diagnose()
    mu = idata.posterior.mu.to_numpy()
    assert table.index.get_level_values(1).tolist() == ["a > b", "c > b", "b > a"]
    assert table.posterior.iloc[0] == pytest.approx(np.mean(mu[..., 0] > mu[..., 1]))


def test_latent_classes_are_labelled_as_suits_the_hypothesis():
    data = examples.answers([[0.1, 0.1, 0.1, 0.65], [0.9, 0.9, 0.9, 0.35]], [1, 1], 40)
    result = bih.evaluate(
        bih.latent_class(data, 2), "p[1, :] < p[2, :]", method="count", precision=5, random_seed=1
    )
    assert result.diagnose().strained.tolist() == [False, False, False, True]


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("a > b > c; a > c", "H1 is nested in H2"),
        ("a > c; a = b > c", "H2 is nested in H1"),
        ("a > b; b > c", "H1 and H2 overlap"),
        ("a > b > c; c < b & b < a", "H1 and H2 are the same"),
        ("a = b; b > c", "H1 and H2 overlap"),
        ("a*b > 0.1; c > 0", "H1 and H2 may overlap"),
        ("a > b > c; a = b = c; b > a", None),
        ("a*b > c; a*b < c", None),
    ],
)
def test_notes_tell_how_hypotheses_stand_to_each_other(text, note):
    notes = bih.evaluate(standard(a=0.3, b=0.2, c=0.1), text).notes
    told = [note.split(": ")[1].split(". ")[0] for note in notes if "exclude" in note]
    assert told == ([note] if note else [])


def test_shares_that_cannot_both_be_large_do_not_overlap():
    model = bih.contingency_table(examples.satisfaction(), "service", "count")
    assert not any(
        "overlap" in note for note in bih.evaluate(model, "team > .6; manager > .6").notes
    )


def test_a_note_tells_of_the_ceiling(amnesia):
    notes = bih.evaluate(amnesia, "con > amn > {pat, sim}; sim > 2; con > amn = pat").notes
    assert any("ceiling of 1 / complexity for H1 (12.0):" in note for note in notes)
