"""Puts an element tree on the page. All stored text goes through here, because Streamlit's labels read Markdown."""

from pathlib import Path

import streamlit as st
from streamlit.components.v2 import component

from forensics_ui import links
from forensics_ui.markup import Child, flatten

_HERE = Path(__file__).parent
_surface = component(
    "forensics_surface",
    css=(_HERE / "surface.css").read_text(encoding="utf-8"),
    js=(_HERE / "surface.js").read_text(encoding="utf-8"),
)


def show(key: str, *children: Child) -> None:
    """`key` is unique on the page. A click on a link inside follows it within the session."""

    def follow() -> None:
        if target := st.session_state[key].get("go"):
            links.follow(str(target))

    if tree := flatten(children):
        _surface(key=key, data={"tree": tree}, on_go_change=follow)
