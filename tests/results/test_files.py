"""Saved results."""

import json
import os
from pathlib import Path

import pandas as pd
import pymc as pm
import pytest

import bih_pymc as bih
from tests.examples import standard
from tests.studies import BUILDERS, OTHERS, names, rows
from tests.user_models import normal_means

STORED = Path(__file__).parents[1] / "reference" / "result_version_1.json"


def assert_round_trip(result, folder):
    under = result.estimates("H1")
    result.save(path := folder / "result.json")
    json.loads(path.read_bytes(), parse_constant=pytest.fail)
    loaded = bih.load_result(path)
    pd.testing.assert_frame_equal(loaded.table, result.table, check_exact=True)
    pd.testing.assert_frame_equal(loaded.estimates("H1"), under, check_exact=True)
    assert (repr(loaded), loaded._repr_html_()) == (repr(result), result._repr_html_())
    assert (loaded.report("latex"), str(loaded.prior)) == (
        result.report("latex"),
        str(result.prior),
    )
    joint = bih.synthesize([loaded, result]).table.log_bf_u
    assert joint.to_numpy() == pytest.approx(2 * result.table.log_bf_u)
    assert os.listdir(folder) == ["result.json"]
    return path.read_text(encoding="utf-8")


@pytest.mark.parametrize("name", names(BUILDERS | OTHERS))
def test_a_builders_or_a_fits_result_comes_back_whole_and_without_rows(name, tmp_path):
    (build, text, term), data = (BUILDERS | OTHERS)[name], rows()
    result = bih.evaluate(build(data), text, define={"térm": term}, random_seed=1)
    saved = assert_round_trip(result, tmp_path)
    assert not any(f"{value:.9f}"[:-1] in saved for value in data[["y", "x", "z"]].to_numpy().flat)


def test_that_of_a_users_model_of_draws_and_of_a_bound_does_too(tmp_path):
    model, idata = normal_means([0.1, 0.9])
    assert_round_trip(bih.evaluate(model, "a < b; a = b", idata=idata, random_seed=1), tmp_path)
    tree = idata.copy()
    tree["prior"] = pm.sample_prior_predictive(2000, model=model, random_seed=1)["prior"]
    assert_round_trip(bih.evaluate(tree, "a < b", trust_prior_draws=True), tmp_path)
    assert_round_trip(
        bih.evaluate(standard(a=9.0), "a > 0", method="count", random_seed=1), tmp_path
    )


@pytest.mark.slow
def test_that_of_a_bambi_model_does_too(scores, tmp_path):
    import bambi

    assert_round_trip(bih.evaluate(bambi.Model("y ~ x", scores), "x > 0", random_seed=1), tmp_path)


def test_a_file_of_version_1_opens(amnesia):
    loaded = bih.load_result(STORED)
    assert loaded.table.bf_u.round(3).to_dict() == {
        "feigning": 6.042,
        "order": 11.974,
        "Hu": 1,
        "Hc": 0.002,
    }
    assert loaded.estimates("order")["median"]["gap"] == pytest.approx(8.7, abs=0.05)
    assert "bih\\_pymc 0.1.0" in loaded.report()
    assert len(loaded.plot().viz["figure"].item().axes) == 2
    again = bih.evaluate(amnesia, loaded.hypotheses)
    assert loaded.meanings == again.meanings
    for call in (
        loaded.diagnose,
        lambda: loaded.plot("region"),
        lambda: loaded.estimates("feigning"),
    ):
        with pytest.raises(bih.ModelError, match="no model"):
            call()


TEXT = STORED.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("text", "match"),
    [
        (TEXT[:900], "damaged"),
        ("", "damaged"),
        ("[" * 100_000, "damaged"),
        (TEXT.replace('"weight": 1.0', '"weight": 7.0', 1), "changed since"),
        (TEXT.replace('"version": 1', '"version": 2'), "newer bih_pymc"),
        ('{"a": 1}', "not a result"),
    ],
    ids=range(6),
)
def test_a_damaged_or_newer_file_is_refused(text, match, tmp_path):
    (path := tmp_path / "result.json").write_text(text, encoding="utf-8")
    with pytest.raises(bih.DataError, match=match):
        bih.load_result(path)


def test_other_line_ends_do_no_harm_and_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    (path := tmp_path / "result.json").write_bytes(
        old := TEXT.replace("\n", "\r\n").encode("utf-8-sig")
    )
    loaded = bih.load_result(path)

    def full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        loaded.save(path)
    assert (path.read_bytes(), os.listdir(tmp_path)) == (old, ["result.json"])
