"""The notebooks run, and what they store is fit to hand out."""

import json
import re
from pathlib import Path

import nbclient
import nbformat
import pytest

COURSE = Path(__file__).parents[1] / "notebooks"
NOTEBOOKS = sorted(COURSE.glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


@each_notebook
def test_stored_outputs_hold_no_warning_and_no_path(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    assert all(cell.execution_count for cell in cells)
    for output in (output for cell in cells for output in cell.outputs):
        assert output.output_type != "error"
        assert output.get("name") != "stderr"
        output.get("data", {}).pop("image/png", None)
        assert not re.search(r"Warning|site-packages|\.py\b|jupyter\.widget", json.dumps(output))
    assert path.stat().st_size < 300_000


@each_notebook
def test_a_lesson_has_its_number_a_formula_a_plot_and_a_solution_for_each_exercise(path):
    cells = nbformat.read(path, 4).cells
    text = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    assert text.startswith(f"# {int(path.name[:2])}. ")
    assert "$$" in text
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)

    exercises, solutions = text.split("## Exercises")[1].split("## Solutions")
    asked = re.findall(r"^(\d+)\. ", exercises, re.MULTILINE)
    assert asked
    assert asked == re.findall(r"^\*\*(\d+)\.\*\*", solutions, re.MULTILINE)


@pytest.mark.parametrize("page", ["README.md", "00-for-teachers.md"])
def test_the_page_links_every_lesson_in_order(page):
    linked = re.findall(r"\]\((\S+\.ipynb)\)", (COURSE / page).read_text(encoding="utf-8"))
    assert linked == [path.name for path in NOTEBOOKS]


@pytest.mark.slow
@each_notebook
def test_it_runs(path):
    notebook = nbclient.NotebookClient(nbformat.read(path, 4), timeout=300).execute()
    assert any(cell.get("outputs") for cell in notebook.cells)
