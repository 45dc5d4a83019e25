"""Frames of polars and Arrow give what those of pandas give."""

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import bih_pymc as bih
from bih_pymc.models.base import stamp_of
from tests.studies import rows


def evidence(model, text):
    return bih.evaluate(model, text, random_seed=1).table.log_bf_u.tolist()


STATS = bih.load_dataset("did").reset_index()
CALLS = {
    "anova": (lambda d: bih.anova("y ~ g + x", d), "a = b"),
    "outcomes": (lambda d: bih.regression("c(y, x) ~ z", d), "beta[z, y] = 0"),
    "multilevel": (lambda d: bih.multilevel("y ~ x + (1 | site)", d), "x = 0"),
    "repeated": (lambda d: bih.repeated_measures(d, ["x", "y"]), "x = y"),
    "paths": (lambda d: bih.path_model(["x ~ z", "y ~ x"], d), "beta[x, y] = 0"),
    "correlations": (lambda d: bih.correlations(d, ["y", "x"]), "r[y, x] = 0"),
    "table": (lambda d: bih.contingency_table(d, ["g", "hit"]), "independent(g, hit)"),
    "meta": (lambda d: bih.meta_analysis(d, "z", "seen"), "mu = 0"),
}


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_every_builder_takes_them_with_their_missing_values(convert):
    data = rows()
    data.loc[3, "y"], data.loc[7, "g"] = None, None
    for build, text in CALLS.values():
        assert evidence(build(convert(data)), text) == evidence(build(data), text)
    assert evidence(bih.anova_from_stats(convert(STATS)), "amn = pat") == evidence(
        bih.anova_from_stats(STATS), "amn = pat"
    )
    items = (data[["x", "y", "z"]] > data[["x", "y", "z"]].median()) * 1
    counts = (
        stamp_of(bih.latent_class(each, 2)).family.data.counts for each in (items, convert(items))
    )
    assert next(counts).tolist() == next(counts).tolist()


def test_an_enum_has_an_order_and_a_categorical_has_none():
    data = pl.from_pandas(rows()).reverse()
    ordered = bih.anova("y ~ g", data.cast({"g": pl.Enum(["c", "a", "b"])}))
    assert evidence(ordered, "increasing(mu)") == evidence(ordered, "c < a < b")
    plain = bih.regression("y ~ g", data.cast({"g": pl.Categorical}))
    assert plain.coords["term"] == ("Intercept", "g[b]", "g[c]")
    with pytest.raises(bih.DataError, match="collect"):
        bih.anova("y ~ g", data.lazy())


def test_sequential_hands_on_the_users_kind_of_frame():
    def looks(data, build):
        return bih.sequential(
            lambda rows: bih.regression("y ~ x", build(rows)), data, "x = 0", looks=3
        ).table

    expected = looks(rows(), lambda rows: rows.query("x > 2"))
    for data, build in [
        (pl.from_pandas(rows()), lambda rows: rows.filter(pl.col("x") > 2)),
        (pa.Table.from_pandas(rows()), lambda rows: rows.filter(pa.compute.field("x") > 2)),
    ]:
        pd.testing.assert_frame_equal(looks(data, build), expected)
