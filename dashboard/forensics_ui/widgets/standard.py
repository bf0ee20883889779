"""Asks what to check the threads against: a graph, a contract file or typed keys."""

import streamlit as st

from forensics.bundled import SAMPLES
from forensics_ui import links
from forensics_ui.loaders.catalogue import catalogue
from forensics_ui.loaders.snapshot import Snapshot
from forensics_ui.loaders.standards import Standard, set_standard, standard


def standard_picker(source: Snapshot) -> None:
    start, now = catalogue().start, standard(source)
    label = "Graph and contract" if now != Standard() else "Add your graph"
    label = label if start.may_name_code else "Required keys"
    # A new key closes the panel, which would otherwise cover the answer or the error.
    panel = st.popover(label, icon=":material/account_tree:", key=f"standard-{st.session_state.get('applied', 0)}")
    with panel, st.form(f"standard-{source.name}", border=False, width=420):
        graph, python, contract_file = now.graph, now.python, now.contract_file
        if start.may_name_code:
            st.caption("Code shows typos and in-place changes that a database cannot. It is imported; no step runs.")
            graph = st.text_input(
                "Graph `--graph`", graph or "", placeholder="agent.py:graph, module:graph or langgraph.json"
            )
            if not start.shared:
                python = st.text_input("The agent's Python", python or "", placeholder="This one")
        if not start.shared:  # a visitor must not make the server read a file of their choosing
            contract_file = st.text_input("Contract file", contract_file or "", placeholder="contract.toml")
        required = st.text_input("Required keys", ", ".join(now.required), placeholder="tenant_id, user_id")
        with st.container(horizontal=True):
            apply = st.form_submit_button("Check again", type="primary")
            offers_sample = start.may_name_code and catalogue().holds_samples(source.name)
            if offers_sample and st.form_submit_button("Use the sample agent"):
                apply, graph = True, f"{SAMPLES / 'broken.py'}:graph"
    if apply:
        graph, python, contract_file = ((text or "").strip() or None for text in (graph, python, contract_file))
        keys = tuple(filter(None, map(str.strip, required.split(","))))
        set_standard(source, Standard(graph, python, contract_file, keys))
        st.session_state["applied"] = st.session_state.get("applied", 0) + 1
        links.follow(links.here(finding=None))  # a sharper cause is another finding
        st.rerun()
