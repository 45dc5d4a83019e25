"""The manual is true to the package."""

import re

import pytest

import bih_pymc as bih
from docs.refresh import PAGES, ROOT, refreshed


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if b"```python" in page.read_bytes()],
    ids=lambda page: page.name,
)
def test_the_examples_run_and_print_what_the_page_shows(page, tmp_path):
    assert refreshed(page, tmp_path) == page.read_text(encoding="utf-8")


def test_the_reference_lists_each_public_name_and_each_has_an_example():
    listed = re.findall(r"^   ([\w.]+)$", (ROOT / "docs/api.rst").read_text("utf-8"), re.MULTILINE)
    public = {name: getattr(bih, name) for name in bih.__all__ if name != "priors"}
    public |= {f"priors.{name}": getattr(bih.priors, name) for name in bih.priors.__all__}
    assert sorted(listed) == sorted(public)
    assert [name for name, member in public.items() if ">>>" not in member.__doc__] == []
