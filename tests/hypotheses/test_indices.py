"""Ranges of labels, and shorthands that are slices."""

import pytest

from bih_pymc import HypothesisError
from bih_pymc.hypotheses.names import Axis, Parameters, Variable
from bih_pymc.hypotheses.reader import read_hypotheses, read_one

YEARS = Axis(("2001", "2002", "2004", "2005"), ordered=True, absent=("2003",))
TIMES = Axis(("9:00", "10:00", "noon, late"), ordered=True)
PARAMETERS = Parameters(
    [
        Variable("x", (YEARS,)),
        Variable("mu", (Axis(("t", "u")), TIMES)),
        Variable("beta", (Axis(("a", "b", "c", "a:b")),)),
        Variable("r", (Axis(tuple("ijk"), True),) * 2, lends_labels=False, is_correlation=True),
    ]
)
DEFINE = {"lead": "gap[10:00] - gap[9:00]", "gap": "mu[t, :] - mu[u, :]", "late": "x[2004:]"}


def read(text, define=DEFINE):
    return read_hypotheses(text, PARAMETERS, define=define)[0]


@pytest.mark.parametrize(
    ("short", "long"),
    [
        ("increasing(x[2001:2004])", "x[2001] < x[2002] < x[2004]"),
        ("x[ :2002 ] < x[2004 : 2005]", "x[2001] < x[2004] & x[2002] < x[2005]"),
        ("mean(x[2002:2002]) > 0", "x[2002] > 0"),
        ("sum(mu[u, 10:00:noon, late]) > 0", "mu[u, 10:00] + mu[u, noon, late] > 0"),
        ("sum(mu[u, '9:00':'10:00']) > 0", "mu[u, 9:00] + mu[u, 10:00] > 0"),
        ("beta[a:b] > 0", "`a:b` > 0"),
        ("r[i, j:k] > 0", "r[i, j] > 0 & r[i, k] > 0"),
        ("r[j:k, j:k] > 0", "r[j, k] > 0"),
        ("lead > 0", "mu[t, 10:00] - mu[u, 10:00] > mu[t, 9:00] - mu[u, 9:00]"),
        ("increasing(gap[:10:00])", "lead > 0"),
        ("late[2005] > late[2004]", "x[2005] > x[2004]"),
    ],
)
def test_a_short_form_means_its_long_form(short, long):
    assert read(short).regions == read(long).regions


def test_a_note_gives_the_labels_of_a_range():
    assert read("x[2002:] > 0").notes == ("x[2002:] takes the labels 2002, 2004, 2005.",)


@pytest.mark.parametrize(
    ("text", "match"),
    [
        ("x[2004:2001] > 0", "backwards"),
        ("x[2001:2010] > 0", "'2010', which is not a label"),
        ("x[2001:2003] > 0", "no usable row"),
        ("beta[a:c] > 0", "did not choose the order"),
        ("late[2001] > 0", "not a label of late"),
        ("lead[t] > 0", "index a variable"),
    ],
)
def test_a_bad_index_is_refused(text, match):
    with pytest.raises(HypothesisError, match=match):
        read(text)


def test_a_circle_through_an_index_is_refused():
    with pytest.raises(HypothesisError, match="p -> q -> p"):
        read("p > 0", {"p": "q[2001]", "q": "x + p"})


@pytest.mark.parametrize(
    ("index", "left"), [("not b", [0, 2, 3]), ("not {a, 'c, d'}", [1, 3]), ("not e", [3])]
)
def test_not_leaves_some_labels_out_unless_it_is_part_of_one(index, left):
    parameters = Parameters([Variable("u", (Axis(("a", "b", "c, d", "not e")),))])
    assert read_one(f"u[{index}] > 0", parameters).parameters == left


@pytest.mark.parametrize(
    ("index", "message"), [("not z", "not a label of u"), ("not {a, b}", "every label")]
)
def test_not_needs_known_labels_and_must_leave_one(index, message):
    with pytest.raises(HypothesisError, match=message):
        read_one(f"u[{index}] > 0", Parameters([Variable("u", (Axis(("a", "b")),))]))
