"""Run the lessons that are named, or all, and store their outputs without progress bars."""

import sys
from pathlib import Path

import nbclient
import nbformat

WIDGET = "application/vnd.jupyter.widget-view+json"


def is_progress(output: nbformat.NotebookNode) -> bool:
    """Tell whether an output is a progress bar, or the blank that one leaves."""
    data = output.get("data", {})
    return WIDGET in data or ("text/plain" in data and not data["text/plain"].strip())


def refresh(path: Path) -> None:
    notebook = nbformat.read(path, 4)
    nbclient.NotebookClient(notebook, record_timing=False, coalesce_streams=True).execute()
    notebook.metadata.pop("widgets", None)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if not is_progress(output)]
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for name in sys.argv[1:] or sorted(Path(__file__).parent.glob("*.ipynb")):
        refresh(Path(name))
