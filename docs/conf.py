"""Sphinx settings. The sources are the whole repository, so that links also work as plain Markdown."""

from importlib.metadata import version as installed

project = "bih_pymc"
version = release = installed(project)
copyright = "the bih_pymc authors"

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
root_doc = "docs/index"
include_patterns = ["*.md", "docs/**", "notebooks/*"]
exclude_patterns = [".venv", "site", "docs/templates"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 2
nb_execution_mode = "off"
nb_mime_priority_overrides = [("html", "text/markdown", 1)]
nb_render_markdown_format = "gfm"
autodoc_typehints = "none"
templates_path = ["docs/templates"]  # autosummary looks under the sources.
# On a file system that ignores case, these would overwrite the functions' pages.
autosummary_filename_map = {
    f"bih_pymc.{name}": f"{name}-result" for name in ("Goric", "Sensitivity", "Sequential")
}
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_rtype = False
default_role = "literal"

html_theme = "pydata_sphinx_theme"
html_title = project
html_show_sourcelink = False
html_sidebars = {"README": [], "docs/index": []}
html_static_path = ["static"]
html_css_files = ["site.css"]
