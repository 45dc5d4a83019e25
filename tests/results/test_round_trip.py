"""Whatever numbers a result holds, its file opens again, and so do the files of release 0.1.0."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import astuple, is_dataclass, replace
from pathlib import Path
from types import UnionType
from typing import get_args, get_origin, get_type_hints

import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bih_pymc as bih
from bih_pymc.probability.estimate import Route
from bih_pymc.results.files import Saved, read_result, write_result
from tests.examples import standard

REFERENCE = Path(__file__).parents[1] / "reference"
NUMBERS = st.sampled_from([math.nan, math.inf, -math.inf]) | st.floats()


def instances(kind):
    """Draw any value of a type that a file holds, so that a new field is tested unasked."""
    origin, inner = get_origin(kind), [x for x in get_args(kind) if x is not ...]
    if kind is float:
        return NUMBERS
    if is_dataclass(kind):
        return st.builds(kind, **{k: instances(x) for k, x in get_type_hints(kind).items()})
    if origin is UnionType:
        return st.one_of(*map(instances, inner))
    if origin is Mapping:
        return st.dictionaries(*map(instances, inner), max_size=2)
    if origin in (Sequence, tuple):
        return st.lists(instances(inner[0]), max_size=2).map(tuple if origin is tuple else list)
    if origin is frozenset:
        return st.frozensets(st.sampled_from(Route), max_size=1)
    return st.text(max_size=5) if kind is str else st.from_type(kind)


@settings(max_examples=60)
@given(instances(Saved))
def test_nan_and_infinities_make_the_round_trip_at_any_depth(tmp_path_factory, saved):
    write_result(saved, path := tmp_path_factory.getbasetemp() / "any.json")
    json.loads(path.read_bytes(), parse_constant=pytest.fail)
    # NaN is not equal to itself, but its text is. That of a float holds all its digits.
    assert repr(astuple(read_result(path))) == repr(astuple(saved))


def assert_whole(result, folder):
    assert result.verdict in " ".join(repr(result).split())
    assert result._repr_html_()
    assert result.report()
    assert result.report("latex")
    assert bih.synthesize([result]).supported == result.supported
    result.save(folder / "again.json")
    again = bih.load_result(folder / "again.json")
    assert again.estimates().equals(result.estimates())
    assert again.report() == result.report()


def test_the_released_file_with_null_opens_whole(tmp_path):
    result = bih.load_result(REFERENCE / "result_with_null.json")
    assert result.table.log_bf_u["H1"] == pytest.approx(0.641183, abs=5e-7)
    assert result.estimates().loc["sqrt(a*b)", "mean":].isna().all()
    assert result.estimates()["mean"]["a"] == pytest.approx(0.6004450401)
    assert result.supported == "H1"
    assert_whole(result, tmp_path)
    for kind in ("evidence", "fit"):
        plt.close(result.plot(kind).viz["figure"].item())


@given(st.sets(st.sampled_from(["mean", "sd", "median", "lower", "upper", "mcse"]), min_size=1))
def test_null_opens_wherever_the_released_writer_put_one(tmp_path_factory, columns):
    whole = json.loads((REFERENCE / "result_version_1.json").read_bytes())
    for intervals in whole["result"]["estimates"].values():
        intervals[-1] |= dict.fromkeys(columns)
    whole["sha256"] = hashlib.sha256(json.dumps(whole["result"]).encode()).hexdigest()
    (path := tmp_path_factory.getbasetemp() / "null.json").write_text(json.dumps(whole))
    result = bih.load_result(path)
    for name in (None, "order"):
        last = result.estimates(name).iloc[-1]
        assert set(last.index[last.isna()]) == columns
    assert_whole(result, path.parent)


@pytest.mark.parametrize("term", ["sqrt(a - 400)", "exp(a)", "exp(a + 305)", "exp(a * a)"])
def test_undefined_and_overflowing_estimates_are_saved_and_reported(term, tmp_path):
    assert_whole(bih.evaluate(standard(a=400.0), "a > 0", define={"odd": term}), tmp_path)


def test_numpy_scalars_and_broken_characters_are_saved(tmp_path):
    saved = read_result(REFERENCE / "result_with_null.json")
    odd = replace(saved.findings, sample="caf\udce9", prior_gives_estimates=np.True_)
    write_result(replace(saved, findings=odd), tmp_path / "odd.json")
    assert read_result(tmp_path / "odd.json").findings == odd


def test_a_file_that_would_not_open_is_not_written(tmp_path):
    saved = read_result(REFERENCE / "result_with_null.json")
    write_result(saved, path := tmp_path / "result.json")
    before = path.read_bytes()
    with pytest.raises(bih.DataError, match="was not saved"):
        write_result(replace(saved, meanings={"H1": None}), path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])
