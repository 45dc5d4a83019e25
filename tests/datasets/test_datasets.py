import runpy
import tomllib
from importlib.resources import files

import pytest

import bih_pymc as bih

FOLDER = files("bih_pymc.datasets")


@pytest.mark.parametrize("name", [f.name[:-4] for f in FOLDER.iterdir() if f.name.endswith(".csv")])
def test_every_file_has_a_source_and_a_meaning(name):
    attrs = bih.load_dataset(name).attrs
    assert attrs["source"]
    assert attrs["synthetic"] == attrs["meaning"].startswith("Synthetic")
    assert attrs["synthetic"] == name.endswith(("synthetic", "simulated"))


def test_every_entry_has_a_file():
    for name in tomllib.loads((FOLDER / "catalogue.toml").read_text(encoding="utf-8")):
        assert len(bih.load_dataset(name)) >= 4


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(bih.DataError, match="Did you mean 'grief'"):
        bih.load_dataset("greif")


def test_the_command_weighs_the_amnesia_theories(capsys):
    runpy.run_module("bih_pymc", run_name="__main__")
    assert "The data support 'feigning' most" in capsys.readouterr().out
