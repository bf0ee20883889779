"""Plotly reads a subset of HTML in every label, so stored names are escaped before they become one."""

from html import escape

from forensics.core.values import shorten
from forensics_ui.markup import printable


def label(text: str, limit: int = 40) -> str:
    # %{...} is a template in hover text, and $...$ is TeX.
    return escape(printable(shorten(text, limit)), quote=False).replace("%", "&#37;").replace("$", "&#36;")
