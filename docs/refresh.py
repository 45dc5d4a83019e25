"""Run the manual's examples, and rewrite the outputs and the pictures that follow them."""

import io
import re
from contextlib import redirect_stdout
from pathlib import Path

import matplotlib.pyplot as plt

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_EXAMPLE = re.compile(
    r"^```python\n(?P<code>.*?)^```\n"
    r"(?P<output>\n```text\n.*?^```\n)?(?P<picture>\n!\[[^\n]*\]\((?P<path>[^\n]*)\))?",
    re.MULTILINE | re.DOTALL,
)


def refreshed(page: Path, folder: Path) -> str:
    """Return a page with its examples' real outputs, and save its pictures under a folder."""
    names = {"__name__": "__main__"}

    def run(example: re.Match[str]) -> str:
        with redirect_stdout(io.StringIO()) as printed:
            exec(compile(example["code"], page.name, "exec"), names)
        if example["path"]:
            (path := folder / example["path"]).parent.mkdir(parents=True, exist_ok=True)
            plt.savefig(path, dpi=80, metadata={"Software": None})
        plt.close("all")
        output = f"\n```text\n{printed.getvalue().rstrip()}\n```\n" if example["output"] else ""
        return f"```python\n{example['code']}```\n{output}{example['picture'] or ''}"

    return _EXAMPLE.sub(run, page.read_text(encoding="utf-8"))


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(refreshed(page, page.parent), encoding="utf-8")
