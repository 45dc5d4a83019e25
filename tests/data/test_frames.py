"""Frames that could be misread give the clean result with a note, or a refusal with a way out.

All data are synthetic.
"""

import datetime as dt
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pymc as pm
import pytest
from scipy import stats

import bih_pymc as bih
from tests.checks import assert_agree, first

RNG = np.random.default_rng(3)
SCORES = pd.DataFrame(
    {
        "y": RNG.integers(2, 7, 60).astype(float),
        "g": np.tile(["control", "treated"], 30),
        "age": RNG.integers(18, 66, 60).astype(float),
        "post": RNG.normal(4, 1, 60).round(2),
    }
)
TRIAL = pd.DataFrame(
    {"arm": ["drug", "drug", "none", "none"], "state": ["cured", "ill"] * 2, "n": [30, 10, 15, 25]}
)
RATES = "P(cured | drug) > P(cured | none); P(cured) = 0.5"


def changed(data, rows, **values):
    data = data.copy()
    for name, value in values.items():
        data.loc[rows, name] = value
    return data


def appended(data, **row):
    return pd.concat([data, pd.DataFrame([row])], ignore_index=True)


def groups(data, formula="y ~ g", text="control = treated", **options):
    return bih.evaluate(bih.anova(formula, data, **options), text, random_seed=1)


def rates(data, factors=("arm", "state"), text=RATES, **options):
    return bih.evaluate(bih.contingency_table(data, factors, "n", **options), text, random_seed=1)


def one_way(**counts):
    return pd.DataFrame({"kind": list(counts), "n": list(counts.values())})


def margins(name):
    table = pd.crosstab(
        TRIAL.arm, TRIAL.state, TRIAL.n, aggfunc="sum", margins=True, margins_name=name
    )
    return table.stack().rename("n").reset_index()


@pytest.mark.parametrize("dtype", [str, "category"])
@pytest.mark.parametrize("label", ["Total", "All", "Gesamt", "合計", "Grand total"])
def test_a_named_total_is_left_out(label, dtype):
    result = rates(one_way(a=70, b=30, **{label: 100}).astype({"kind": dtype}), "kind", "a > 0.5")
    assert result.bayes_factor("H1", "Hu") == pytest.approx(2 * stats.beta.sf(0.5, 71, 31))
    assert f"Left out {label!r}" in result.notes[0]


@pytest.mark.parametrize(
    "data",
    [margins("All"), appended(TRIAL, arm="Total", state="Total", n=80)],
    ids=["margins", "grand total"],
)
def test_the_margins_of_a_table_are_left_out(data):
    assert_agree(rates(data), rates(TRIAL))


def test_totals_over_an_unused_factor_do_not_count_everyone_twice():
    assert rates(margins("All"), "state", "cured > ill").findings.sample.startswith("N = 80")


@pytest.mark.parametrize(
    ("data", "factors"),
    [
        (one_way(a=70, b=30, Jumla=100), "kind"),
        (one_way(a=70, b=30, Total=104), "kind"),
        (margins("Jumla"), ["arm", "state"]),
        (appended(TRIAL, arm="Jumla", state="Jumla", n=80), ["arm", "state"]),
    ],
)
def test_a_doubtful_total_is_refused_unless_it_is_meant(data, factors):
    with pytest.raises(bih.DataError, match=r"'(Jumla|Total)' is.*as_is="):
        bih.contingency_table(data, factors, "n")
    model = bih.contingency_table(data, factors, "n", as_is=factors)
    assert model["count"].tag.observations.data.sum() == data.n.sum()


@pytest.mark.parametrize(
    "counts",
    [
        {"a": 2, "b": 3, "c": 5},
        {"dose1": 40, "dose2": 60, "dose3": 100},
        {"AA": 25, "Aa": 50, "aa": 25},
        {"red": 12, "green": 8, "blue": 20},
        {"none": 5, "some": 10, "all": 15},
        {"yes": 100, "no": 100},
    ],
)
def test_a_count_may_happen_to_be_the_sum_of_the_others(counts):
    assert set(bih.contingency_table(one_way(**counts), "kind", "n").coords["kind"]) == set(counts)


def test_totals_in_a_table_of_groups():
    table = SCORES.groupby("g").y.agg(["mean", "std", "count"]).round(2)
    whole = SCORES.y.agg(["mean", "std", "count"]).round(2)
    named, unnamed = (pd.concat([table, whole.to_frame(x).T]) for x in ("Total", "Jumla"))
    results = [bih.evaluate(bih.anova_from_stats(x), "control = treated") for x in (named, table)]
    assert_agree(*results)
    with pytest.raises(bih.DataError, match="size of 'Jumla' is the sum"):
        bih.anova_from_stats(unnamed)
    assert len(bih.anova_from_stats(unnamed, as_is="group").coords["group"]) == 3
    unnamed.loc["Jumla", "mean"] += 1
    assert len(bih.anova_from_stats(unnamed).coords["group"]) == 3


def test_totals_and_counts_among_response_patterns():
    patterns = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "k": [29, 12, 12, 29]})
    model = bih.latent_class(appended(patterns, a="Total", k=82), 2, "k")
    assert model.rvs_to_values[model["count"]].data.tolist() == [29, 12, 12, 29]
    with pytest.raises(bih.DataError, match="count='k'"):
        bih.latent_class(patterns, 2)


@pytest.mark.parametrize("statistic", ["sum", "mean"])
def test_a_summary_row_below_the_people(statistic):
    row = SCORES[["y", "age", "post"]].agg(statistic).to_dict()
    result = groups(appended(SCORES, g="Total", **row))
    assert_agree(result, groups(SCORES))
    assert f"Left out one row with the {statistic}" in result.notes[0]
    unnamed, message = appended(SCORES, g="Jumla", **row), f"row 60 seems to hold the {statistic}"
    with pytest.raises(bih.DataError, match=message):
        bih.anova("y ~ g", unnamed)
    with pytest.raises(bih.DataError, match=message):
        bih.regression("y ~ age", unnamed)
    with pytest.raises(bih.DataError, match=message):
        bih.repeated_measures(unnamed, ["y", "post"])


def test_subtotals_below_each_group():
    parts = [appended(rows, g=f"{g} Total", y=rows.y.sum()) for g, rows in SCORES.groupby("g")]
    data = appended(pd.concat(parts), g="Grand Total", y=SCORES.y.sum())
    assert_agree(groups(data), groups(SCORES))


@pytest.mark.parametrize("label", ["not at all", "average", "both"])
def test_an_answer_that_sounds_like_a_summary_is_kept(label):
    data = changed(SCORES, SCORES.index % 6 == 5, g=label)
    data.loc[59, "y"] = round(data.y[:59].mean())
    assert groups(data).findings.sample.startswith("N = 60")


@pytest.mark.parametrize("label", ["cured.", "curde", "cure", "Cured", "curéd"])
def test_a_mistyped_cell_is_named(label):
    with pytest.raises(bih.DataError, match=rf"'{label}'.*as_is='state'"):
        rates(changed(TRIAL, 2, state=label))


@pytest.mark.parametrize("dtype", [str, "category"])
@pytest.mark.parametrize("label", ["Control", "control.", "contol", "con-trol", "<b>control</b>"])
def test_a_stray_label_is_no_silent_group(label, dtype):
    data = changed(SCORES, 0, g=label).astype({"g": dtype})
    with pytest.raises(bih.DataError, match=rf"'{label}'.*as_is='g'"):
        groups(data)
    assert label in bih.anova("y ~ g", data, as_is="g").coords["g"]


@pytest.mark.parametrize("dtype", [str, "category"])
@pytest.mark.parametrize("label", ["control ", "\xa0control", "control\u200b"])
def test_a_padded_label_gives_the_clean_result(label, dtype):
    result = groups(changed(SCORES, 0, g=label).astype({"g": dtype}))
    assert_agree(result, groups(SCORES))
    assert "stray spaces" in result.notes[0]


@pytest.mark.parametrize("dtype", [str, "category"])
@pytest.mark.parametrize(
    "labels",
    [
        ["AA", "Aa", "aa"],
        ["Rr", "rr"],
        ["AB", "Ab", "aB", "ab"],
        ["dose1", "dose2"],
        ["A+", "A-", "A"],
        ["female", "male"],
        ["type I", "type II"],
        ["groupA", "groupB"],
        ["typical", "atypical"],
        ["<5", ">5", "1.5 mg", "15 mg"],
    ],
)
def test_like_labels_can_be_distinct_groups(labels, dtype):
    data = SCORES.assign(g=[*labels, *[labels[0]] * (60 - len(labels))]).astype({"g": dtype})
    assert set(bih.anova("y ~ g", data).coords["g"]) == set(labels)


@pytest.mark.parametrize("name", ["Counts", "people", "k"])
def test_a_column_of_counts_is_not_overlooked(name):
    data = one_way(a=28, b=42, c=80).rename(columns={"n": name})
    with pytest.raises(bih.DataError, match=f"count='{name}'"):
        bih.contingency_table(data, "kind")
    with pytest.raises(bih.DataError, match=f"count='{name}'"):
        bih.contingency_table(TRIAL.rename(columns={"n": name}), "state")
    people = bih.contingency_table(data, "kind", as_is=name)
    assert first(people, "a = b = c").bf_u == pytest.approx(20 / 9)


def test_a_few_people_are_no_table_of_counts():
    people = TRIAL.drop(columns="n").assign(number=[1, 2, 3, 4], age=[31, 45, 22, 60])
    model = bih.contingency_table(people, ["arm", "state"])
    assert bih.evaluate(model, RATES).findings.sample.startswith("N = 4")


@pytest.mark.parametrize(
    ("name", "codes"),
    [
        ("y", [999]),
        ("y", [99]),
        ("y", [-9]),
        ("y", [-999, 9999]),
        ("y", [97, 98, 99] * 6),
        ("y", [450]),
        ("age", [999]),
        ("age", [-9]),
        ("age", [99] * 4),
    ],
)
def test_a_missing_value_code_is_named_unless_it_is_meant(name, codes):
    data = changed(SCORES, range(7, 7 + len(codes)), **{name: codes})
    message = rf"'{name}' has the value {max(codes)} in row \d+.*as_is='{name}'"
    with pytest.raises(bih.DataError, match=message):
        bih.anova("y ~ g + age", data)
    with pytest.raises(bih.DataError, match=message):
        bih.repeated_measures(data, [name, "post"])
    assert groups(data, "y ~ g + age", as_is=[name]).findings.sample.startswith("N = 60")


def test_student_errors_accept_outliers_in_the_outcome_only():
    assert "nu" in bih.anova("y ~ g", changed(SCORES, 0, y=999), errors="t").named_vars
    with pytest.raises(bih.DataError, match="'age' has the value 999"):
        bih.regression("y ~ age", changed(SCORES, 0, age=999), errors="t")


def test_a_code_is_found_within_its_group_and_among_numbered_groups():
    data = SCORES.assign(y=SCORES.y + 500 * (SCORES.g == "treated"))
    with pytest.raises(bih.DataError, match=r"value 99 in row 0.*of that group"):
        bih.anova("y ~ g", changed(data, 0, y=99))
    with pytest.raises(bih.DataError, match="label 99 beside"):
        bih.anova("y ~ C(g)", SCORES.assign(g=[1, 2, 3, 99] * 15))


def test_ordinary_numbers_pass():
    rng, far = np.random.default_rng(1), np.arange(60) < 2
    for _ in range(10):
        x = rng.lognormal(0, 3, 60)
        for y in (
            rng.lognormal(10, 1.5, 60).round(),
            rng.negative_binomial(0.3, 0.05, 60) * (rng.random(60) < 0.5),
            rng.normal(size=60) + 100 * far,
            5 * x + rng.normal(size=60),
        ):
            bih.anova("y ~ g + x", pd.DataFrame({"y": y, "x": x, "g": np.where(far, "a", "b")}))
    bih.anova("y ~ g", pd.DataFrame({"y": [99, 70, 71, 72], "g": list("aabb")}))


def test_a_measurement_is_not_taken_as_groups():
    labelled = pd.Categorical(SCORES.age).rename_categories({SCORES.age.max(): "oldest"})
    for build in (
        lambda **how: bih.regression("y ~ age", SCORES.assign(age=labelled), **how),
        lambda **how: bih.regression("y ~ age", SCORES.astype({"age": "category"}), **how),
        lambda **how: bih.repeated_measures(SCORES, ["y", "post"], "age", **how),
        lambda **how: bih.contingency_table(SCORES.assign(age=SCORES.post), ["g", "age"], **how),
        lambda **how: bih.anova("y ~ C(age)", SCORES.assign(age=SCORES.post), **how),
    ):
        with pytest.raises(bih.DataError, match="'age' looks like a measurement"):
            build()
        assert max(map(len, build(as_is="age").coords.values())) > 25


DAYS = pd.Series(pd.to_datetime(["2020-01-10", "2020-01-03"] * 30))
SPANS = DAYS - pd.Timestamp("2019-12-31")
TIMES = {
    "datetime": (DAYS, "2020-01-03", "2020-01-10"),
    "zoned": (DAYS.dt.tz_localize("Europe/Paris"), "2020-01-03", "2020-01-10"),
    "date": (DAYS.dt.date, "2020-01-03", "2020-01-10"),
    "arrow": (DAYS.astype("date32[pyarrow]"), "2020-01-03", "2020-01-10"),
    "period": (DAYS.dt.to_period("D"), "2020-01-03", "2020-01-10"),
    "timedelta": (SPANS, "3 days", "10 days"),
    "object": (
        pd.Series([dt.timedelta(10), dt.timedelta(3)] * 30, dtype=object),
        "3 days",
        "10 days",
    ),
}


@pytest.mark.parametrize("kind", TIMES)
def test_dates_are_groups_only_on_request_and_then_in_order(kind):
    values, *labels = TIMES[kind]
    data = SCORES.assign(day=values)
    with pytest.raises(bih.DataError, match="'day' holds dates or times"):
        bih.regression("y ~ day", data)
    result = groups(data, "y ~ C(day)", "increasing(mu); mu[{}] = mu[{}]".format(*labels))
    assert_agree(result, groups(SCORES, text="treated < control; treated = control"))


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_date_coordinates_can_be_named(zone):
    with pm.Model(coords={"day": pd.date_range("2020-01-02", periods=2, tz=zone)}) as model:
        pm.Normal("mu", [0, 1], dims="day")
    idata = pm.sample_prior_predictive(4000, model, random_seed=1)
    idata["posterior"] = idata["prior"]
    row = bih.evaluate(idata, "mu[2020-01-03] > 0").table.iloc[0]
    assert row.fit == pytest.approx(stats.norm.cdf(1), abs=0.03)


def test_an_arrow_dictionary_keeps_its_order():
    ordered = pa.array(pd.Categorical(SCORES.g, ["treated", "control"], ordered=True))
    data = SCORES.assign(g=pd.arrays.ArrowExtensionArray(ordered))
    assert_agree(groups(data, text="increasing(mu)"), groups(SCORES, text="treated < control"))


@pytest.mark.parametrize(
    "build",
    [
        lambda **how: bih.anova("y ~ g", SCORES, **how),
        lambda **how: bih.repeated_measures(SCORES, ["y", "post"], **how),
        lambda **how: bih.anova_from_stats(bih.load_dataset("did"), **how),
        lambda **how: bih.contingency_table(TRIAL, "arm", "n", **how),
        lambda **how: bih.latent_class(TRIAL, 2, "n", **how),
    ],
)
def test_as_is_must_name_a_column(build):
    with pytest.raises(bih.DataError, match="as_is names 'agee', which is not a column"):
        build(as_is="agee")


CSV = SCORES.to_csv(index=False)
HEADER, BODY = CSV.split("\n", 1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SCORES.assign(post=SCORES.post.astype(str).str.replace(".", ",")).to_csv(), "decimal=','"),
        (f"Study 1,,,\n,,,\n{CSV}", "title rows.*header=2"),
        (f"{HEADER}\npoints,arm,years,points\n{BODY}", r"second header row.*skiprows=\[1\]"),
        (f"{CSV}{CSV}", "header is repeated"),
        (CSV.replace(",", " "), r"sep=r'\\s\+'"),
    ],
    ids=["decimal commas", "title rows", "units", "two files", "spaces"],
)
def test_the_cause_in_the_file_is_named(text, cause):
    with pytest.raises(bih.DataError, match=cause) as refusal:
        bih.anova("y ~ g + post", pd.read_csv(io.StringIO(text)))
    assert "C(" not in str(refusal.value)


def test_a_second_header_row_is_no_cell():
    data = pd.read_csv(io.StringIO(f"{HEADER}\npoints,arm,years,points\n{BODY}"))
    with pytest.raises(bih.DataError, match="second header row"):
        bih.contingency_table(data, "g")


def test_a_pivot_without_values_is_named():
    wide = SCORES.assign(person=SCORES.index // 2).pivot(index="person", columns="g")
    with pytest.raises(bih.DataError, match="pivot without values="):
        bih.repeated_measures(wide, ["control", "treated"])


@pytest.mark.parametrize("formula", ["y ~ g + (1 | code)", "y ~ g + code"])
def test_notes_on_missing_rows_name_no_person(formula):
    data = changed(SCORES.assign(code=[f"NHS{k // 2}" for k in range(60)]), 9, y=np.nan)
    model = (bih.multilevel if "|" in formula else bih.regression)(formula, data)
    notes = bih.evaluate(model, "beta[g[treated]] > 0", random_seed=1).notes
    assert "By g: treated (1)" in notes[0]
    assert "NHS4" not in " ".join(notes)


def test_weighted_counts_without_count_are_refused():
    data = pd.DataFrame({"k": list("abc"), "wt": [28.4, 41.7, 80.2]})
    with pytest.raises(bih.DataError, match="'wt' may hold their counts"):
        bih.contingency_table(data, "k")
