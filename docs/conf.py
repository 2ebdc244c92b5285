"""Sphinx's settings. The site's source is the whole repository, so that the README is its front page."""

import importlib.metadata
import re

project = "maskwire"
release = importlib.metadata.version(project)
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**"]
exclude_patterns = [".*", "build"]

html_theme = "furo"
html_show_copyright = html_copy_source = False
myst_heading_anchors = 3

default_role = "code"
napoleon_use_param = False
autodoc_member_order = "bysource"
autodoc_default_options = {"members": True}
autodoc_typehints_format = "short"
python_use_unqualified_type_names = True
python_maximum_signature_line_length = 90
toc_object_entries_show_parents = "hide"


def add_navigation(app, name, source):
    """The README's tables of pages become the sidebar, so that one list serves both the files and the site."""
    if name == root_doc:
        for caption, rows in re.findall(r"^\| (.+?) \|.*\n\| ---.*\n((?:\| \[.*\n)+)", source[0], re.MULTILINE):
            pages = "\n".join(re.findall(r"^\| \[.*?\]\((.*?)\)", rows, re.MULTILINE))
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n"


def setup(app):
    app.connect("source-read", add_navigation)
