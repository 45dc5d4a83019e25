"""Data as users really save them give the clean result, or a message that names the cause."""

import numpy as np
import pandas as pd
import pytest

import bih_pymc as bih
from tests import examples
from tests.checks import assert_agree, first

CLEAN = examples.scores()
TEXT = "a < b < c; a = b"


def result(data, formula="y ~ g + x", text=TEXT):
    return bih.evaluate(bih.anova(formula, data), text, random_seed=1)


def with_value(column, value, rows=(0,)):
    data = CLEAN.astype({column: object} if isinstance(value, str) else {})
    data.loc[list(rows), column] = value
    return data


SAME = {
    "nullable": CLEAN.convert_dtypes(),
    "arrow": CLEAN.convert_dtypes(dtype_backend="pyarrow"),
    "object": CLEAN.astype(object),
    "categorical": CLEAN.astype({"g": "category"}),
    "outcome as text": CLEAN.astype({"y": str}),
    "padded labels": CLEAN.assign(g=" " + CLEAN.g),
    "padded headers": CLEAN.add_prefix(" "),
    "repeated index": CLEAN.set_axis(["same"] * len(CLEAN)),
    "multi-index": CLEAN.set_index(["h", "z"]),
    "other columns missing": CLEAN.assign(z=np.nan),
}


@pytest.mark.parametrize("name", SAME)
def test_storage_does_not_matter_and_the_frame_is_left_alone(name):
    before = SAME[name].copy(deep=True)
    assert_agree(result(SAME[name]), result(CLEAN))
    pd.testing.assert_frame_equal(SAME[name], before)


@pytest.mark.parametrize("dtype", [int, float, "Int8", "float32", "category", str])
def test_numbered_groups_keep_their_numbers(dtype):
    data = CLEAN.assign(g=CLEAN.g.map({"a": 1, "b": 2, "c": 10}).astype(dtype))
    assert_agree(result(data, "y ~ C(g) + x", "increasing(mu); mu[1] = mu[2]"), result(CLEAN))


@pytest.mark.parametrize("dtype", [bool, "boolean", object])
def test_booleans_are_groups_in_anova_and_zero_or_one_in_regression(dtype):
    data = CLEAN.assign(t=(CLEAN.h == "v").astype(dtype), plain=1 * (CLEAN.h == "v"))
    assert_agree(result(data, "y ~ t", "True = False"), result(data, "y ~ h", "u = v"))
    rows = [first(bih.regression(f"y ~ {name}", data), f"{name} = 0") for name in ("t", "plain")]
    assert rows[0].bf_u == pytest.approx(rows[1].bf_u)


def test_rows_with_missing_values_are_dropped_and_counted_by_group():
    data = with_value("g", " ", [12])
    data.loc[[0, 1], "y"], data.loc[30, "x"] = np.nan, np.nan
    dropped = result(data)
    assert_agree(dropped, result(CLEAN.drop([0, 1, 12, 30])))
    assert "4 of 34 rows" in dropped.notes[0]
    assert "a (2), c (1), no label (1)" in dropped.notes[0]


@pytest.mark.parametrize(
    "data",
    [with_value("y", np.nan, range(23, 34)), CLEAN.astype({"g": "category"})[:23]],
    ids=["no usable row", "unused category"],
)
def test_a_group_without_data_cannot_be_named_but_the_others_work(data):
    assert_agree(result(data, text="a = b"), result(CLEAN[:23], text="a = b"))
    with pytest.raises(bih.HypothesisError, match="'c', for which the data hold no usable row"):
        result(data)


def test_an_empty_cell_cannot_be_named_but_the_others_work():
    data = CLEAN.query("not (g == 'c' and h == 'v')").assign(cell=lambda d: d.g + d.h)
    crossed = result(data, "y ~ g * h + x", "mu[a, u] = mu[c, u]")
    assert_agree(crossed, result(data, "y ~ cell + x", "au = cu"))
    with pytest.raises(bih.HypothesisError, match=r"mu\[c, v\], for which"):
        result(data, "y ~ g * h", "mu[:, u] > mu[:, v]")


def test_a_group_of_one_works():
    data = CLEAN[:24]
    assert result(data).notes == ["In g, only one row has 'c'."]
    assert_agree(
        result(data, "y ~ g"),
        bih.evaluate(bih.anova_from_stats(data.groupby("g").y.describe()), TEXT),
    )


def test_later_changes_to_the_frame_do_not_reach_the_model():
    data = CLEAN.copy()
    model = bih.anova("y ~ g", data)
    data.loc[:, "y"] = 0.0
    assert model.rvs_to_values[model["y"]].data == pytest.approx(CLEAN.y.to_numpy())


def test_increasing_needs_an_order_that_the_user_chose():
    data = CLEAN.assign(g=CLEAN.g.map({"a": "low", "b": "medium", "c": "high"}))
    with pytest.raises(bih.HypothesisError, match="ordered categorical"):
        result(data, text="increasing(mu)")
    data["g"] = pd.Categorical(data.g, ["low", "medium", "high"], ordered=True)
    ordered = result(data, text="increasing(mu)")
    assert_agree(ordered, result(CLEAN, text="a < b < c"))
    assert "low < medium < high" in ordered.notes[0]


def test_numbers_in_a_hypothesis_are_not_groups():
    data = CLEAN.assign(g=CLEAN.g.map({"a": 1, "b": 2, "c": 3}))
    with pytest.raises(bih.HypothesisError, match=r"mu\[3\] > mu\[2\] > mu\[1\]"):
        result(data, "y ~ C(g)", "3 > 2 > 1")


@pytest.mark.parametrize(
    ("formula", "data", "message"),
    [
        ("y ~ g", with_value("y", "3,5"), "'y' must hold numbers, but it holds '3,5'"),
        ("y ~ g", with_value("y", "n/a"), "'y' must hold numbers, but it holds 'n/a'"),
        ("y ~ g + x", with_value("x", "n/a"), "'x' looks like numbers.*'n/a'"),
        ("y ~ g", with_value("g", "A"), "'A', 'a', which differ only"),
        ("y ~ g", with_value("g", "."), "may mark a missing value"),
        ("y ~ g", with_value("y", np.inf), "'y' has an infinite value, in row 0"),
        ("y ~ g", CLEAN.assign(y=0.1), "'y' is constant"),
        ("y ~ g", CLEAN.assign(y=np.nan), "No row is complete"),
        ("y ~ g", CLEAN.iloc[[0, 10]], "too few rows"),
        ("y ~ g", CLEAN[:0], "no rows"),
        ("y ~ g", CLEAN.to_dict(), "DataFrame"),
        ("y ~ g", CLEAN.assign(g=np.arange(34) % 3), r"C\(g\)"),
        ("y ~ g + h", CLEAN, "regression"),
        ("y ~ g * x", CLEAN, "regression"),
        ("y ~ g + x + z", CLEAN.assign(z=2 * CLEAN.x + 1), "collinear: 'z'.*'x'"),
        ("y ~ g + x", CLEAN.assign(x=1.5 * (CLEAN.g == "a")), "collinear with the groups"),
        ("y ~ g + x", CLEAN.assign(x=3.3), "'x' is constant"),
        ("y ~ g + np.log(z)", CLEAN, "undefined"),
        ("y ~ G", CLEAN, "Did you mean 'g'"),
        ("y ~ g", CLEAN.set_index("g"), "reset_index"),
        ("y ~ g", pd.DataFrame({"y;g": ["1;a"]}), "sep=';'"),
        ("y ~ `g", CLEAN, "Cannot read the formula"),
        ("g", CLEAN, "Cannot read the formula"),
        (
            "y ~ g",
            examples.scores(1, (700,) * 3).assign(g=lambda d: "g" + d.x.astype(str)),
            "limit of 2,000",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_data_are_refused_with_the_cause(formula, data, message):
    with pytest.raises(bih.DataError, match=message):
        bih.anova(formula, data)


def test_collinear_regression_terms_are_named():
    with pytest.raises(bih.DataError, match="'total' can be computed from 'x', 'z'"):
        bih.regression("y ~ x + z + total", CLEAN.assign(total=CLEAN.x + CLEAN.z))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n": [19, -1, 25, 25]}, "'con' needs a size"),
        ({"n": [19, 2.5, 25, 25]}, "'con' needs a size"),
        ({"sd": [1, -1, 1, 1]}, "'con' has a negative"),
        ({"sd": [1, np.nan, 1, 1]}, "'con' has no standard deviation"),
        ({"std": 1.0}, "one column 'sd' or 'std'"),
    ],
)
def test_bad_summaries_are_refused(change, message):
    with pytest.raises(bih.DataError, match=message):
        bih.anova_from_stats(bih.load_dataset("did").assign(**change))
