"""Outcomes as users save them."""

import numpy as np
import pandas as pd
import pytest

import bih_pymc as bih
from tests.checks import first
from tests.outcomes import KINDS

BINARY = KINDS["logit"].frame([-1, 1], 20)
COUNTS = KINDS["binomial"].frame([-1, 1], 20)
TIMES = KINDS["cox"].frame([-1, 1], 20)


def changed(data, name, value):
    return data.assign(**{name: data[name].where(data.index != 7, value)})


@pytest.mark.parametrize(
    ("labels", "success"),
    [
        ([False, True], "1"),
        (["0", "1"], "1"),
        (["N", "Y"], "Y"),
        (["no", "Yes"], "Yes"),
        (pd.Categorical(["no", "yes"], ["yes", "no"]), "yes"),
    ],
)
def test_plain_labels_serve_and_the_result_says_which_is_the_success(labels, success):
    data = BINARY.assign(y=pd.Series(labels).iloc[BINARY.y].array)
    before = data.copy()
    result = bih.evaluate(bih.anova("y ~ g", data, family="bernoulli"), "b > a", random_seed=1)
    assert result.table.bf_c["H1"] == pytest.approx(
        first(KINDS["logit"].anova(BINARY), "b > a").bf_c
    )
    assert f"y = {success} by" in result.findings.data
    assert data.equals(before)


def test_a_computed_outcome_and_gaps_in_any_column():
    expected = first(KINDS["logit"].anova(BINARY), "b > a").bf_c
    assert first(
        bih.anova("I(y > 0.5) ~ g", BINARY, family="bernoulli"), "b > a"
    ).bf_c == pytest.approx(expected)
    gaps = bih.evaluate(
        KINDS["binomial"].anova(changed(COUNTS, "n", np.nan)), "b > a", random_seed=1
    )
    assert gaps.table.bf_c["H1"] == pytest.approx(
        first(KINDS["binomial"].anova(COUNTS.drop(7)), "b > a").bf_c
    )
    assert "Dropped 1 of 40 rows with missing values in 'n'" in gaps.notes[0]


@pytest.mark.parametrize("labels", [[False, True], [1, 2], ["no", "yes"]])
def test_events_in_any_usual_coding(labels):
    data = TIMES.assign(died=np.array(labels)[TIMES.died])
    assert first(KINDS["cox"].anova(data), "b > a").bf_c == pytest.approx(
        first(KINDS["cox"].anova(TIMES), "b > a").bf_c
    )


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("poisson", changed(COUNTS, "y", -2), "'y' cannot be negative, but it is -2 in row 7"),
        ("poisson", changed(COUNTS, "y", 1.5), "'y' must hold whole numbers"),
        ("poisson", changed(COUNTS, "y", 999), "'y' has the value 999"),
        ("poisson", changed(COUNTS, "years", -1), "'years' cannot be negative"),
        ("poisson", changed(COUNTS.assign(y=1), "years", 0), "'years' must be positive"),
        ("binomial", changed(COUNTS, "y", 4), "'y' cannot exceed the trials in 'n'"),
        ("binomial", COUNTS.drop(columns="n"), "no column 'n'"),
        ("logit", changed(BINARY, "y", 2), "'y' must hold two labels"),
        ("logit", BINARY.assign(y="ill"), "'y' holds only 'ill'"),
        (
            "logit",
            changed(BINARY.assign(y=np.where(BINARY.y, "yes", "no")), "y", "Yes"),
            "differ only in case",
        ),
        (
            "ordered logit",
            BINARY.assign(y=np.array(["low", "mid", "top"])[BINARY.index % 3]),
            "'y' .* no stated order",
        ),
        ("ordered logit", BINARY.assign(y=BINARY.x), "'y' must use 2 to 30 categories"),
        ("cox", changed(TIMES, "y", -1.5), "'y' cannot be negative"),
        (
            "cox",
            TIMES.assign(died=np.where(TIMES.died, "died", "survived")),
            "'died' does not say which",
        ),
        ("cox", TIMES.assign(died=0), "'died' holds no event"),
    ],
)
def test_bad_columns_are_named(name, data, message):
    with pytest.raises(bih.DataError, match=message):
        KINDS[name].anova(data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "poison"}, "Did you mean 'poisson'"),
        ({"family": "binomial"}, "needs trials="),
        ({"family": "cox"}, "needs event="),
        ({"family": "poisson", "link": "probit"}, "takes the link 'log'"),
        ({"exposure": "years"}, "exposure= is for family=.*'poisson'"),
        ({"family": "poisson", "errors": "t"}, "for family='gaussian'"),
        ({"family": "binomial", "trials": COUNTS.n}, "must name a column"),
    ],
)
def test_arguments_that_do_not_go_together_are_refused(options, message):
    with pytest.raises(bih.ModelError, match=message):
        bih.anova("y ~ g", COUNTS, **options)
