"""Sphinx settings. Build the manual with: ./run sphinx-build -W doc doc/_build"""

from triqs_mldmft.version import version

project = "triqs_mldmft"
release = version
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx.ext.mathjax"]
exclude_patterns = ["_build"]
myst_enable_extensions = ["dollarmath", "amsmath"]
myst_heading_anchors = 3
default_role = "literal"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True
html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
