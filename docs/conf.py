"""Sphinx's settings for `make docs`.

The source folder is the whole repository, so that a link that works there also works on the site.
"""

project = "exactdraw"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx.ext.viewcode"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**", "examples/data/README.md"]

html_theme = "furo"
html_title = project
html_show_copyright = False
myst_heading_anchors = 3

default_role = "code"
autodoc_typehints = "none"
# The hosts' own docstrings describe the hosts' classes.
autodoc_inherit_docstrings = False

READING_ORDER = {
    "Start here": ["docs/tutorial", "docs/choosing", "docs/jags", "docs/recipes", "docs/gallery"],
    "Topics": [
        "docs/gibbs",
        "docs/selection",
        "docs/counts",
        "docs/sums",
        "docs/ars",
        "docs/rejection",
    ],
    "Reference": [
        "docs/api/*",
        "docs/benchmarks",
        "docs/architecture",
        "examples/data/README",
        "CHANGELOG",
    ],
}


def add_contents(app, page, source):
    """Give the README the table of contents, which would be clutter in the repository."""
    if page == root_doc:
        for caption, pages in READING_ORDER.items():
            entries = "\n".join(pages)
            source[0] += (
                f"\n```{{toctree}}\n:hidden:\n:glob:\n:caption: {caption}\n\n{entries}\n```\n"
            )


def setup(app):
    app.connect("source-read", add_contents)
