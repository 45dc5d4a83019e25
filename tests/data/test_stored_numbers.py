"""Numbers mean the same however they are stored or typeset."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import bih_pymc as bih
from bih_pymc.data.formulas import read_formula
from bih_pymc.data.frames import as_pandas
from tests.checks import first

Y = np.random.default_rng(1).normal(size=90).round(2)
DOSES = pd.Series(np.tile([0.1, 0.2, 0.3], 30), dtype="float32")
MINUS = "\N{MINUS SIGN}"


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float32[pyarrow]", "category"])
def test_single_precision_numbers_compare_as_they_were_typed(dtype):
    data = pd.DataFrame({"y": Y, "dose": DOSES.astype(dtype), "limit": 0.2})
    for call in ("I(dose > 0.2)", "I(dose == 0.1)", "I(dose > limit)", "I(10 * dose <= 1)"):
        (column,) = read_formula(f"y ~ {call}", data).numbers[call]
        assert column.values.sum() == 30
    assert bih.anova("y ~ C(dose)", data).coords["dose"] == ("0.1", "0.2", "0.3")


def ids(start):
    return [start + k // 3 for k in range(89)] + [None]


FRAMES = {
    "polars": lambda: pl.DataFrame({"y": Y, "id": ids(10**16)}),
    "arrow": lambda: pa.table({"y": Y, "id": ids(-(10**17))}),
    "polars 128": lambda: pl.DataFrame({"y": Y, "id": pl.Series(ids(10**25), dtype=pl.Int128)}),
    "int64": lambda: pd.DataFrame({"y": Y, "id": 10**17 + np.arange(90) // 3}),
    "nullable": lambda: pd.DataFrame({"y": Y, "id": pd.array(ids(10**18), dtype="Int64")}),
    "text": lambda: pd.DataFrame({"y": Y, "id": [x and str(x) for x in ids(10**19)]}),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_long_ids_keep_all_their_digits(kind):
    data = FRAMES[kind]()
    labels = bih.multilevel("y ~ 1 + (1 | id)", data).coords["id"]
    assert list(map(int, labels)) == sorted(set(map(int, as_pandas(data).id.dropna())))
    assert len(labels) == 30


@pytest.mark.parametrize(("start", "dtype"), [(10**16, "float64"), (10**8, "float32")])
def test_ids_that_floats_have_merged_are_refused(start, dtype):
    data = pd.DataFrame({"y": Y, "id": pd.Series(ids(start), dtype=dtype)})
    with pytest.raises(bih.DataError, match="too few digits"):
        bih.multilevel("y ~ 1 + (1 | id)", data)


def test_huge_doses_are_no_merged_ids():
    data = pd.DataFrame({"y": Y, "dose": np.tile([1e16, 1e17, 1e18], 30)})
    assert len(bih.anova("y ~ C(dose)", data).coords["dose"]) == 3


def test_an_unused_column_of_128_bits_does_no_harm():
    data = pl.DataFrame({"y": Y, "hash": pl.Series(range(90), dtype=pl.Int128)})
    data = data.with_columns(hashes=pl.concat_list("hash"))
    plain = pd.DataFrame({"y": Y})
    assert len({first(bih.anova("y ~ 1", each), "mu > 0").fit for each in (data, plain)}) == 1


@pytest.mark.parametrize(
    "typeset", ["{}%".format, "{} %".format, lambda x: str(x).replace("-", MINUS)]
)
def test_typeset_numbers_are_read_as_they_are_shown(typeset):
    plain = pd.DataFrame({"y": Y, "x": Y[::-1], "dose": np.tile([-5, 0, 10], 30)})
    for build, text in [
        (lambda d: bih.regression("y ~ x + dose", d), "Intercept + x + dose > 0.1"),
        (lambda d: bih.regression("I(y - x) ~ 1", d), "Intercept > 0.1"),
        (lambda d: bih.repeated_measures(d, ["y", "x"]), "y > 0.1"),
    ]:
        found, wanted = (first(build(each), text) for each in (plain.map(typeset), plain))
        assert found.fit == pytest.approx(wanted.fit)
    assert len(bih.anova("y ~ dose", plain.map(typeset)).coords["dose"]) == 3


def test_shares_and_percentages_in_one_column_are_refused():
    with pytest.raises(bih.DataError, match="one way"):
        bih.anova("y ~ 1", pd.DataFrame({"y": ["40%", "0.35", "52%", "47%"]}))


def test_a_difference_of_dates_is_in_days():
    start = pd.Timestamp("2020-01-01")
    data = pd.DataFrame({"start": start, "end": start + pd.to_timedelta([12, 36, 48], "h")})
    assert read_formula("I(end - start) ~ 1", data).outcome.values.tolist() == [0.5, 1.5, 2]
