"""Where a guess about an outcome could reverse the conclusion, the builder asks. Data are synthetic."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import bih_pymc as bih
from bih_pymc.models.base import stamp_of

RNG = np.random.default_rng(5)
ARM = np.repeat(["drug", "none"], 30)
IS_CURED = np.arange(60) % 30 < np.repeat([24, 6], 30)
TIMES = pd.DataFrame(
    {
        "t": RNG.exponential(np.repeat([30, 8], 30)).round(1) + 1,
        "arm": ARM,
        "died": (RNG.random(60) < 0.7).astype(int),
    }
)
RATINGS = RNG.binomial(4, np.repeat([0.7, 0.4], 30))
LIKERT = ["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"]


def summary(model):
    return stamp_of(model).family.data


def observed(model):
    """Return the outcome and, in a Cox model, the marks of the events."""
    likelihood = stamp_of(model).family.spec.likelihood
    return likelihood.y.tolist(), getattr(likelihood, "is_event", likelihood.y).tolist()


def cox(data, formula="t ~ arm", **options):
    return bih.anova(formula, data, family="cox", **options)


def ordered(labels, categories=None, **options):
    """Build an ordered model of the ratings, of which the highest take the last label."""
    y = np.array(labels)[RATINGS.clip(max=len(labels) - 1)]
    y = y if categories is False else pd.Categorical(y, categories, ordered=True)
    return bih.anova("y ~ arm", pd.DataFrame({"y": y, "arm": ARM}), family="cumulative", **options)


@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize(
    "labels",
    [("cured", "not cured"), ("correct", "incorrect"), ("ja", "nein"), (1, 2), ("N", "T"), (1, -1)],
)
def test_a_success_that_is_not_plain_must_be_named(labels, dtype):
    data = pd.DataFrame({"y": pd.Series(np.where(IS_CURED, *labels)).astype(dtype), "arm": ARM})
    with pytest.raises(bih.DataError, match=f"success='{labels[0]}'") as refusal:
        bih.regression("y ~ arm", data, family="bernoulli")
    assert f"success='{labels[1]}'" in str(refusal.value)
    model = bih.anova("y ~ arm", data, family="bernoulli", success=labels[0])
    assert observed(model)[0] == IS_CURED.tolist()


def test_the_items_of_latent_classes_ask_too():
    answers = RNG.random((60, 3)) < 0.7
    items = pd.DataFrame(np.where(answers, "ja", "nein"), columns=list("abc"))
    with pytest.raises(bih.DataError, match="'ja' or 'nein' in success="):
        bih.latent_class(items, 2)
    read = summary(bih.latent_class(items, 2, success="ja"))
    assert (read.counts @ read.patterns).tolist() == answers.sum(axis=0).tolist()


@pytest.mark.parametrize("name", ["CNSR", "censored", "is_censored", "osCens", "zensiert", "alive"])
def test_a_column_named_for_censoring_is_not_taken_as_the_events(name):
    data = TIMES.drop(columns="died").assign(**{name: 1 - TIMES.died})
    with pytest.raises(bih.DataError, match=f"success='1'.*censored='{name}'"):
        cox(data, event=name)
    for model in (cox(data, censored=name), cox(data, event=name, success=0)):
        assert observed(model) == (TIMES.t.tolist(), TIMES.died.tolist())


def test_the_end_of_follow_up_shows_which_rows_are_censored():
    data = TIMES.assign(t=TIMES.t.clip(upper=25), flag=TIMES.t > 25, status=TIMES.t <= 25)
    with pytest.raises(bih.DataError, match=r"rows with the longest time.*censored='flag'"):
        cox(data, event="flag")
    assert observed(cox(data, censored="flag")) == observed(cox(data, event="status"))


@pytest.mark.parametrize("name", ["uncensored", "census_death", "licensed"])
def test_names_that_only_look_like_censoring_pass(name):
    assert observed(cox(TIMES.rename(columns={"died": name}), event=name))[1] == list(TIMES.died)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ([0, 1, 99], {"event": "s", "success": 1}, "label 99"),
        ([0, 1, 9], {"event": "s", "success": 1}, "label '9'"),
        ([0, 1, -1], {"event": "s", "success": 1}, "label '-1'"),
        (["alive", "dead", "unknown"], {"event": "s", "success": "dead"}, "label 'unknown'"),
        (["alive", "dead", "died"], {"event": "s", "success": "dead"}, "label 'died'"),
        (["well", "relapse", "relaps"], {"event": "s", "success": "relapse"}, "typing error"),
        (["survived", "died", "died"], {"event": "s"}, r"'died', 'survived'\. .* in success=\.$"),
        ([1, 2, 2], {"censored": "s"}, "Pass event='s' instead"),
    ],
)
def test_labels_that_may_not_be_censoring_are_refused(labels, options, message):
    data = TIMES.assign(s=np.array(labels)[np.where(TIMES.index < 2, 2, TIMES.died)])
    with pytest.raises(bih.DataError, match=message):
        cox(data, **options)


def test_a_cox_model_needs_a_predictor():
    with pytest.raises(bih.DataError, match="needs a predictor"):
        bih.regression("t ~ 1", TIMES, family="cox", event="died")


def test_competing_events_are_listed():
    data = TIMES.assign(s=np.repeat(["alive", "relapse", "transplant"], [20, 33, 7]))
    note = "the event is 'relapse'. Censored rows: 'alive' (20), 'transplant' (7)."
    model = cox(data, event="s", success="relapse")
    assert note in " ".join(stamp_of(model).family.describe(()).notes)


@pytest.mark.parametrize("dtype", ["timedelta64[s]", "duration[s][pyarrow]", object])
def test_durations_are_times_in_days(dtype):
    data = TIMES.assign(t=pd.to_timedelta((TIMES.t * 86_400).round(), "s").astype(dtype))
    before = data.copy()
    assert observed(cox(data, event="died"))[0] == pytest.approx(TIMES.t.tolist())
    assert data.equals(before)


@pytest.mark.parametrize(
    "label", ["Don't know", "Don\u2019t know", "Prefer not to say", "N/A", "Weiß nicht", "9 - Hmm"]
)
def test_no_answer_is_no_top_category(label):
    labels = ["1 - Bad", "2 - Fair", "3 - Good", "4 - Great", label]
    with pytest.raises(bih.DataError, match=f"{label}.*replace it by NaN.*as_is='y'"):
        ordered(labels, labels)
    assert observed(ordered(labels, labels, as_is="y"))[0] == RATINGS.tolist()


@pytest.mark.parametrize(
    "labels",
    [
        LIKERT,
        ["low", "medium", "high"],
        ["niedrig", "mittel", "hoch"],
        ["nie", "selten", "manchmal", "oft", "immer"],
        ["disagree", "agree"],
        ["2", "4", "6", "8", "10"],
        ["0-4", "5-9", "10-19"],
    ],
)
def test_an_order_that_the_alphabet_set_is_refused(labels):
    with pytest.raises(bih.DataError, match=f"alphabetical: {' < '.join(sorted(labels))}"):
        ordered(labels)
    for order in (labels, labels[::-1]):
        if order != sorted(order):
            assert summary(ordered(labels, order)).rows.likelihood.labels == tuple(order)


def test_an_order_of_appearance_is_refused():
    with pytest.raises(bih.DataError, match="goes against the labels"):
        ordered(LIKERT, [LIKERT[k] for k in (3, 0, 2, 4, 1)])


@pytest.mark.parametrize(
    "labels",
    [
        ["mild", "moderate", "severe"],
        ["bad", "fair", "good"],
        ["A", "B", "C"],
        ["Stage I", "Stage II", "Stage III", "Stage IV"],
        ["10-19", "20-29", "30+"],
        ["no", "don't know", "yes"],
    ],
)
def test_true_orders_pass(labels):
    assert summary(ordered(labels, labels)).rows.likelihood.labels == tuple(labels)


@pytest.mark.parametrize(
    "form", ["{k} - {word}", "{k}={word}", "({k}) {word}", "{word} ({k})", "{k} {word}"]
)
@pytest.mark.parametrize("start", [1, -2, 8])
def test_numbers_within_labels_state_the_order(form, start):
    labels = [form.format(k=k, word=word) for k, word in enumerate(LIKERT, start)]
    assert observed(ordered(labels, categories=False))[0] == RATINGS.tolist()


def test_amounts_within_labels_state_no_order():
    with pytest.raises(bih.DataError, match="no stated order"):
        ordered(["3 Days", "2 Weeks", "1 Month"], categories=False)
    with pytest.raises(bih.DataError, match="alphabetical"):
        ordered(["3 days", "2 weeks", "1 month"])


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("t ~ arm", {"family": "multinomial"}, "family='categorical'"),
        ("t ~ arm", {"family": "logistic"}, "family='bernoulli'"),
        ("t ~ arm", {"family": "negative.binomial"}, "family='negativebinomial'"),
        ("t ~ arm", {"family": "ordinal"}, "family='cumulative'"),
        ("t ~ arm", {"family": sm.families.Poisson()}, "family='poisson'"),
        ("died ~ arm", {"family": "binomial"}, "family='bernoulli'"),
        ("cbind(k, n - k) ~ arm", {}, "'k ~ arm' with family='binomial' and trials='n'"),
        ("cbind(k, 20-k) ~ arm", {"family": "binomial"}, "trials=20"),
        ("cbind(k, m) ~ arm", {"family": "binomial"}, r"holds k \+ m"),
        ("Surv(t, died) ~ arm", {}, "'t ~ arm' with family='cox' and event='died'"),
        ("Surv(t, event = s == 2) ~ arm", {"family": "cox"}, "event='s', success=2"),
        ("Surv(t, 1 - gone) ~ arm", {}, "censored='gone'"),
        ("Surv(start, t, died) ~ arm", {}, "event='died', and entry='start'"),
        ("t ~ arm", {"family": "cox", "event": "died", "censored": "died"}, "not both"),
        ("t ~ arm", {"family": "cox", "censored": "died", "success": 1}, "goes with event="),
    ],
)
def test_other_spellings_get_ours(formula, options, message):
    for builder in (bih.anova, bih.regression):
        with pytest.raises(bih.ModelError, match=message):
            builder(formula, TIMES, **options)
