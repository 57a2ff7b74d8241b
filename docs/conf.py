"""Settings of the docs site, which ``tox -e docs`` builds."""

import poiest

project = "poiest"
release = poiest.__version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
html_theme = "furo"
html_show_copyright = False
exclude_patterns = ["_build"]
templates_path = ["_templates"]
default_role = "py:obj"
myst_heading_anchors = 3
autodoc_typehints = "none"
numpydoc_show_class_members = False
suppress_warnings = ["misc.highlighting_failure"]


def skip_foreign(app, what, name, member, skip, options):
    """Leave out what a class inherits from scikit-learn, torch or Python."""
    member = getattr(member, "fget", member)
    if callable(member) and not (getattr(member, "__module__", "") or "").startswith(
        "poiest"
    ):
        return True
    return None


def setup(app):
    app.connect("autodoc-skip-member", skip_foreign)
