"""Sphinx settings for `make docs`, which builds the README, docs/ and models/ as one site."""

project = "bayesmotion"
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**", "models/*.md", "data/README.md"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
default_role = "literal"
autodoc_default_options = {"members": True, "imported-members": True}
autodoc_typehints = "none"  # the docstrings say in words what each argument takes
napoleon_use_rtype = False
