"""Ordinary mistakes get a message or a note that names the cause."""

import pickle

import pytest
import statsmodels.formula.api as smf

import bih_pymc as bih
from tests import examples
from tests.examples import standard

DATA = examples.scores()


def customers():
    return bih.contingency_table(examples.satisfaction(), ["satisfaction", "service"], "count")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bih.anova(DATA, "y ~ g"), "formula comes first"),
        (lambda: bih.evaluate("a > b", standard(a=1.0)), "model comes first"),
        (lambda: bih.evaluate(smf.ols("y ~ x", DATA), "x > 0"), "not been fitted"),
        (lambda: bih.evaluate(standard(a=1.0), "H1: a > 0"), "pass a dict"),
        (lambda: bih.evaluate(standard(a=1.0), "a > 0", prior=bih.priors.Intrinsic), "Call it"),
        (
            lambda: bih.evaluate(
                bih.regression("c(y, x) ~ g", DATA), "beta[g[b], y] > beta[g[a], y]"
            ),
            "write 0 for it",
        ),
        (lambda: bih.evaluate(bih.regression("y ~ g * x", DATA), "g[b]:x > g[a]:x"), "write 0"),
        (lambda: bih.evaluate(customers(), "P(satisfied | team) < 40"), "For 40%, write 0.4"),
        (lambda: bih.evaluate(customers(), "p[satisfied, team] ~ 0.5", delta=5), "write 0.05"),
        (lambda: bih.repeated_measures(DATA, "y", between="g"), "pass within= and subject="),
        (lambda: bih.multilevel("y ~ x + (x || g)", DATA), "give each a bracket"),
    ],
)
def test_the_message_names_the_cause(call, message):
    with pytest.raises((bih.DataError, bih.HypothesisError, bih.ModelError), match=message):
        call()


def test_a_prior_on_the_wrong_scale_is_pointed_out():
    model = bih.anova("y ~ g", DATA.assign(y=1000 * DATA.y))
    result = bih.evaluate(model, "c > a", prior=bih.priors.Encompassing(mean=0, sd=1))
    assert "contradicts the data" in result.notes[0]
    assert "say next to nothing about H1" in result.report()
    assert not bih.evaluate(model, "c > a = b", prior=bih.priors.Encompassing(1e4, 3000)).notes


def test_weak_support_is_called_so():
    assert "support H1, but only weakly" in repr(bih.evaluate(standard(a=0.4), "a > 0"))
    assert "support H1. " in repr(bih.evaluate(standard(a=2.0), "a > 0"))


@pytest.mark.parametrize(("standardize", "told"), [(False, True), (True, False)])
def test_slopes_in_different_units_are_pointed_out(standardize, told):
    result = bih.evaluate(bih.regression("y ~ x + z", DATA, standardize), "x > z; x > 0")
    assert any("compared in H1." in note for note in result.notes) == told


def test_a_result_can_be_passed_to_another_process(amnesia):
    result = bih.evaluate(amnesia, "con > amn > pat")
    again = pickle.loads(pickle.dumps(result))
    assert repr(again) == repr(result)
    assert again.diagnose().equals(result.diagnose())
