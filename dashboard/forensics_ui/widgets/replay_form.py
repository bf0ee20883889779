"""Asks how to replay. What is typed stays in the session, and never goes into a link."""

import json
from pathlib import Path
from typing import Any

import streamlit as st

from forensics.bundled import SAMPLES
from forensics.errors import ConfigError
from forensics.replay.options import ReplayOptions
from forensics_ui.loaders import scans
from forensics_ui.loaders.catalogue import catalogue
from forensics_ui.loaders.snapshot import Snapshot

_AT_REF = "git:"


def replay_form(source: Snapshot, thread_id: str, *, whole_finding: bool) -> ReplayOptions | None:
    """None until a graph is named."""
    start = catalogue().start
    graph, baseline = _suggested(source)

    def text(label: str, name: str, value: str = "", *, per_thread: bool = False, **more: Any) -> str:
        key = f"replay-{name}-{source.name}" + (f"-{thread_id!a}" if per_thread else "")
        return st.text_input(label, value, key=key, persist_state="session", autocomplete="off", **more).strip()

    left, right = st.columns(2)
    fixed = not start.may_name_code
    with left:
        typed_graph = text(
            "Candidate: the code with your fix",
            "graph",
            graph,
            placeholder="agent.py:graph, module:graph or langgraph.json",
            disabled=fixed,
        )
    with right:
        typed_baseline = text(
            "Baseline: the old code, to prove the fault reproduces",
            "baseline",
            baseline,
            placeholder="old_agent.py:graph, or git:HEAD for the same graph at a git ref",
            disabled=fixed,
        )
    if not fixed:
        graph, baseline = typed_graph, typed_baseline
    with st.expander("Input, context, expectations and what runs live", type="compact"):
        left, middle, right = st.columns(3)
        with left:
            # One thread's input must not leak into the verdict on another.
            given = text(
                "Add to the candidate's input `--input`",
                "input",
                placeholder='e.g. {"tenant_id": "acme"}',
                per_thread=True,
            )
            expect = text(
                "Expect in the final state `--expect`",
                "expect",
                placeholder='e.g. {"order.paid": true}',
                per_thread=True,
            )
            key = ""
            if not whole_finding:  # a whole finding is always judged on its own fault
                key = text("Judge this key instead `--key`", "key", placeholder="The thread's finding", per_thread=True)
        with middle:
            context = text("Context, for both runs `--context`", "context", placeholder='e.g. {"user_id": "u1"}')
            config = text("Config, over stored metadata `--config`", "config", placeholder='e.g. {"region": "eu"}')
            python = (
                start.python
                if start.shared
                else text("The agent's Python", "python", scans.standard(source).python or "")
            )
        with right:
            tools = text("Tools that really run `--live-tool`", "tools", placeholder="Names, or * for all")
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


def _suggested(source: Snapshot) -> tuple[str, str]:
    start, against = catalogue().start, scans.standard(source)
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
