"""The notebooks run, and what they store is fit to hand out."""

import json
import re
from pathlib import Path

import nbclient
import nbformat
import pytest

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


@each_notebook
def test_stored_outputs_hold_no_warning_and_no_path(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    assert all(cell.execution_count for cell in cells)
    for output in (output for cell in cells for output in cell.outputs):
        assert output.get("name") != "stderr"
        output.get("data", {}).pop("image/png", None)
        assert not re.search(r"Warning|site-packages|\.py\b", json.dumps(output))
    assert path.stat().st_size < 300_000


@pytest.mark.slow
@each_notebook
def test_it_runs(path):
    notebook = nbclient.NotebookClient(nbformat.read(path, 4), timeout=300).execute()
    assert any(cell.get("outputs") for cell in notebook.cells)
