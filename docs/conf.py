"""The manual as a site: sphinx-build -W docs build/site"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

project = html_title = "secant"
extensions = ["myst_parser", "sphinx.ext.autodoc", "docs.reference.namespaces"]
myst_heading_anchors = 4
default_role = "code"  # so a docstring's `names` read as they do in Markdown
smartquotes = False  # which would turn the -- of an option into a dash

autodoc_member_order = "bysource"
autodoc_typehints = "none"  # they name aliases that only the source explains
autodoc_inherit_docstrings = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_show_copyright = html_show_sphinx = html_copy_source = False
