"""Puts an element tree on the page. All stored text goes through here, because Streamlit's labels read Markdown."""

from pathlib import Path

from streamlit.components.v2 import component

from forensics_ui.markup import Child, flatten

_HERE = Path(__file__).parent
_surface = component(
    "forensics_surface",
    css=(_HERE / "surface.css").read_text(encoding="utf-8"),
    js=(_HERE / "surface.js").read_text(encoding="utf-8"),
)


def show(key: str, *children: Child) -> None:
    """`key` is unique on the page. A click on a link inside follows it within the session."""
    if tree := flatten(children):
        _surface(key=key, data={"tree": tree})
