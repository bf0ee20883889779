"""Asks what to check the threads against: a graph, a contract file or typed keys."""

from dataclasses import replace

import streamlit as st

from forensics.bundled import SAMPLES
from forensics_ui.loaders.catalogue import catalogue
from forensics_ui.loaders.check_inputs import CheckInputs, check_again, check_inputs, keys_in, keys_text
from forensics_ui.loaders.snapshot import Snapshot
from forensics_ui.widgets.project_graphs import offered_graphs


def check_inputs_picker(source: Snapshot) -> None:
    now = check_inputs(source)
    if not catalogue().start.may_name_code:
        label = "Required keys"
    else:
        label = "Add your graph" if now == CheckInputs() else "Graph and contract"
    # A new key closes the panel, which would otherwise cover the answer or the error.
    times_applied = st.session_state.get("standard_applied", 0)
    panel = st.popover(label, icon=":material/account_tree:", key=f"standard-{times_applied}")
    with panel, st.form(f"standard-{source.name}", border=False, width=420):
        chosen = _submitted(source, _boxes(now))
    if chosen:
        check_again(source, chosen)
        st.session_state["standard_applied"] = times_applied + 1
        st.rerun()


def _boxes(now: CheckInputs) -> CheckInputs:
    """Draw the boxes that this visitor may set, and return the inputs with what was typed."""
    start = catalogue().start
    graph, python, contract_file = now.graph, now.python, now.contract_file
    if start.may_name_code:
        st.caption("Code shows typos and in-place changes that a database cannot. It is imported; no step runs.")
        graph = _text("Graph", graph, "agent.py:graph, module:graph or langgraph.json")
        if not start.shared:
            python = _text("The agent's Python", python, "This one")
    if not start.shared:  # a visitor must not make the server read a file of their choosing
        contract_file = _text("Contract file", contract_file, "contract.toml")
    required = _text("Required keys", keys_text(now.required), "tenant_id, user_id") or ""
    keys = keys_in(required)
    return CheckInputs(graph, python, contract_file, keys, now.graph_ref if graph == now.graph else None)


def _text(label: str, value: str | None, placeholder: str) -> str | None:
    return st.text_input(label, value or "", placeholder=placeholder).strip() or None


def _submitted(source: Snapshot, typed: CheckInputs) -> CheckInputs | None:
    offers_sample = catalogue().start.may_name_code and catalogue().holds_samples(source.name)
    with st.container(horizontal=True):
        is_submitted = st.form_submit_button("Check again", type="primary")
        if offers_sample and st.form_submit_button("Use the sample agent"):
            return replace(typed, graph=f"{SAMPLES / 'broken.py'}:graph")
        for name, graph in offered_graphs(source).items():
            if st.form_submit_button(f"Use `{name}`"):
                return replace(typed, graph=graph)
    return typed if is_submitted else None
