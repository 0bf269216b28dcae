"""Sphinx settings. Build with ``sphinx-build -W doc doc/_build``."""

from docutils.nodes import SkipNode
from latex2mathml.converter import convert

import sklearn_twostage

project = "sklearn-twostage"
author = "The sklearn_twostage developers"
copyright = f"2026, {author}"
release = sklearn_twostage.__version__

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
]
templates_path = ["_templates"]
exclude_patterns = ["_build", "_templates"]
default_role = "literal"
smartquotes = False
toc_object_entries_show_parents = "hide"

autodoc_typehints = "none"
numpydoc_show_class_members = False
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "auto_examples",
    "filename_pattern": r"[/\\](plot_|quickstart)",
    "subsection_order": [
        f"../examples/{name}" for name in ("decisions", "divergences", "neural", "paper")
    ],
    "within_subsection_order": "FileNameSortKey",
    "download_all_examples": False,
    "write_computation_times": False,
}

html_theme = "pydata_sphinx_theme"
html_title = project
html_show_sourcelink = False
html_sidebars = {"index": [], "quickstart": [], "theory": [], "contributing": []}
html_theme_options = {
    "header_links_before_dropdown": 7,
    "navbar_align": "left",
    # The other pages need the width for their code and tables.
    "secondary_sidebar_items": {name: ["page-toc"] for name in ("api", "generated/*", "theory")},
}
html_math_renderer = "mathml"


def write_mathml(display):
    """Return a visitor that writes formulas as MathML, which needs no script and no network."""

    def visit(translator, node):
        formula = convert(node.astext(), display=display)
        translator.body.append(f"<p>{formula}</p>" if display == "block" else formula)
        raise SkipNode

    return visit, None


def setup(app):
    app.add_html_math_renderer("mathml", write_mathml("inline"), write_mathml("block"))
