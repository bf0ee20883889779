"""Asks how to replay. What is typed stays in the session, and never goes into a link."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from forensics.core.errors import ConfigError
from forensics.diagnosis.finding import Finding
from forensics.replay.options import ReplayOptions
from forensics.ui.bundled import SAMPLES
from forensics_ui.loaders.catalogue import catalogue
from forensics_ui.loaders.check_inputs import check_inputs
from forensics_ui.loaders.snapshot import Snapshot
from forensics_ui.markup import el, notice
from forensics_ui.widgets.project_graphs import graph_buttons
from forensics_ui.widgets.surface import show

_AT_REF = "git:"


def replay_form(
    source: Snapshot, thread_id: str, finding: Finding | None, *, whole_finding: bool
) -> ReplayOptions | None:
    """None until a graph is named."""
    start = catalogue().start
    # One thread's input must not leak into the verdict on another.
    of_source, of_thread = _Boxes(source.name), _Boxes(f"{source.name}-{thread_id!a}")
    graph, baseline = _code_boxes(source, of_source)
    callers_fix = _callers_fix_panel(finding)
    with st.expander("Input, context, expectations and what runs live", type="compact"):
        left, middle, right = st.columns(3)
        with callers_fix or left:
            given = of_thread.text("input", "Add to the candidate's input `--input`", 'e.g. {"tenant_id": "acme"}')
        with left:
            expect = of_thread.text("expect", "Expect in the final state `--expect`", 'e.g. {"order.paid": true}')
            key = ""
            if not whole_finding:  # a whole finding is always judged on its own fault
                key = of_thread.text("key", "Judge this key instead `--key`", "The thread's finding")
        with middle:
            context = of_source.text("context", "Context, for both runs `--context`", 'e.g. {"user_id": "u1"}')
            config = of_source.text("config", "Config, over stored metadata `--config`", 'e.g. {"region": "eu"}')
            python = start.python
            if not start.shared:
                python = of_source.text("python", "The agent's Python", "This one", check_inputs(source).python or "")
        with right:
            tools = of_source.text("tools", "Tools that really run `--live-tool`", "Names, or * for all")
            with st.container(horizontal=True):
                steps = st.number_input("Steps a turn", 1, value=None, placeholder="Auto", key="replay-steps")
                timeout = st.number_input("Seconds a run", 1, value=120, key="replay-timeout")
            live_model = st.toggle("Call the real model `--live-model`", key="replay-live-model")
            allow_network = st.toggle("Allow network `--allow-network`", key="replay-network")
    if not graph:
        return None
    at_ref = baseline.startswith(_AT_REF)
    return ReplayOptions(
        graph=_located(source, graph),
        baseline=None if at_ref or not baseline else _located(source, baseline),
        baseline_ref=baseline.removeprefix(_AT_REF).strip() if at_ref else None,
        python=python or None,
        key=key or None,
        expect=_object(expect, "The expectation") or {},
        input=_object(given, "The input") or {},
        context=_object(context, "The context"),
        config=_object(config, "The config") or {},
        live_tools=tuple(tools.replace(",", " ").split()),
        live_model=live_model,
        allow_network=allow_network,
        max_steps=steps,
        timeout=timeout,
    )


@dataclass(frozen=True)
class _Boxes:
    """Text boxes that remember what was typed for one source, or for one thread."""

    owner: str

    def text(self, name: str, label: str, placeholder: str, value: str = "", *, disabled: bool = False) -> str:
        typed = st.text_input(
            label,
            value,
            key=f"replay-{name}-{self.owner}",
            placeholder=placeholder,
            disabled=disabled,
            persist_state="session",
            autocomplete="off",
        )
        # A disabled box is only a hint to the browser, so what comes back from one is not trusted.
        return value if disabled else typed.strip()


def _code_boxes(source: Snapshot, boxes: _Boxes) -> tuple[str, str]:
    graph, baseline = _suggested(source)
    locked = not catalogue().start.may_name_code
    left, right = st.columns(2)
    with left:
        hint = "agent.py:graph, module:graph or langgraph.json"
        graph = boxes.text("graph", "Candidate: the code with your fix", hint, graph, disabled=locked)
        graph_buttons(source, f"replay-graph-{boxes.owner}")
    with right:
        label = "Baseline: the old code, to prove the fault reproduces"
        hint = "old_agent.py:graph, or git:HEAD for the same graph at a git ref"
        baseline = boxes.text("baseline", label, hint, baseline, disabled=locked)
    return graph, baseline


def _callers_fix_panel(finding: Finding | None) -> DeltaGenerator | None:
    """No change to the graph supplies a key that was never sent, so the input box is then not left folded away."""
    if finding is None or finding.cause != "invocation":
        return None
    box, advice = st.columns(2, vertical_alignment="bottom")
    with advice:
        said = f"For a fix in the caller, give `{finding.key}` here as JSON, or below if it is part of the context."
        show("callers-fix", el(".small", notice(said)))
    return box


def _suggested(source: Snapshot) -> tuple[str, str]:
    start, against = catalogue().start, check_inputs(source)
    if catalogue().holds_samples(source.name) and not (start.graph and source.name == catalogue().names[0]):
        return "fixed.py:graph", "broken.py:graph"
    baseline = start.baseline or (_AT_REF + start.baseline_ref if start.baseline_ref else "")
    return start.graph or against.graph or "", baseline


def _located(source: Snapshot, graph: str) -> str:
    """On the samples, the two sample agents go by their bare names, wherever they are installed."""
    is_sample = graph.partition(":")[0] in ("fixed.py", "broken.py") and catalogue().holds_samples(source.name)
    return str(Path(SAMPLES, graph)) if is_sample else graph


def _object(text: str, what: str) -> dict[str, Any] | None:
    if not text:
        return None
    try:
        value = json.loads(text)
    except ValueError as error:  # the text is left out, because it may hold a credential
        raise ConfigError(f"{what} is not valid JSON ({error}). Put names and text in double quotes.") from None
    if not isinstance(value, dict):
        raise ConfigError(f'{what} must be a JSON object, such as {{"tenant_id": "acme"}}.')
    return value
