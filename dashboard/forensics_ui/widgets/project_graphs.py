"""Offers the graphs of the project that a `langgraph dev` source belongs to. None is loaded until it is chosen."""

import streamlit as st

from forensics.sources.dev_files import project_graphs
from forensics_ui.loaders.catalogue import catalogue
from forensics_ui.loaders.snapshot import Snapshot

_MOST = 12


def offered_graphs(source: Snapshot) -> dict[str, str]:
    """Each graph's name, and what to type for it. A shared server keeps its paths to itself."""
    graphs = {} if catalogue().start.shared else project_graphs(source.investigation.path)
    return {name: graphs[name] for name in list(graphs)[:_MOST] if name.replace("-", "_").isidentifier()}


def graph_buttons(source: Snapshot, box: str) -> None:
    """Buttons that fill the text box whose key is `box`."""
    if graphs := offered_graphs(source):
        with st.container(horizontal=True, vertical_alignment="center"):
            st.caption("In langgraph.json:", width="content")
            for name, graph in graphs.items():
                st.button(f"Use `{name}`", size="small", on_click=st.session_state.update, args=({box: graph},))
