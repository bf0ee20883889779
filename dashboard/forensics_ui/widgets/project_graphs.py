"""Offers the graphs of the project that a `langgraph dev` source belongs to. None is loaded until it is chosen."""

import streamlit as st

from forensics.sources.dev_files import project_graphs
from forensics_ui.loaders.catalogue import catalogue
from forensics_ui.loaders.snapshot import Snapshot

_MOST = 12


def offered_graphs(source: Snapshot) -> dict[str, str]:
    """Map each graph's name to what to type for it. A shared server offers none, since they hold its paths."""
    graphs = {} if catalogue().start.shared else project_graphs(source.investigation.path)
    return {name: graphs[name] for name in list(graphs)[:_MOST] if name.replace("-", "_").isidentifier()}


def graph_buttons(source: Snapshot, box: str) -> None:
    """Buttons that fill the text box whose key is `box`."""
    if graphs := offered_graphs(source):
        with st.container(horizontal=True, vertical_alignment="center"):
            st.caption("In langgraph.json:", width="content")
            for name, graph in graphs.items():
                st.button(f"Use `{name}`", size="small", on_click=st.session_state.update, args=({box: graph},))
