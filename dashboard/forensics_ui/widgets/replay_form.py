"""Asks how to verify a fix."""

from typing import Any

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from forensics.diagnosis.finding import Finding
from forensics.replay.options import ReplayOptions
from forensics_ui.loaders.snapshot import Snapshot
from forensics_ui.markup import el, notice
from forensics_ui.widgets.run_form import Boxes, accept_boxes, code_boxes, run_options
from forensics_ui.widgets.surface import show


def replay_form(
    source: Snapshot, thread_id: str, finding: Finding | None, *, whole_finding: bool
) -> ReplayOptions | None:
    """None until a graph is named."""
    labels = "Candidate: the code with your fix", "Baseline: the old code, to prove the fault reproduces"
    code = code_boxes(source, *labels, key=finding.key if finding else None)
    # What is stated or accepted for one thread must not leak into the verdict on another.
    boxes, callers_fix = Boxes(f"{source.name}-{thread_id!a}"), _callers_fix_panel(finding)
    with st.container(gap="xxsmall"):
        stated_fold = st.expander("Input, expectations and accepted differences", type="compact")
        more_fold = st.expander("More options: context, and what really runs", type="compact")
    with stated_fold:
        left, right = st.columns(2)
        with callers_fix or left:
            given = boxes.object("--input", ", added to the candidate's first", '{"tenant_id": "acme"}')
            inputs = boxes.object("--inputs", "", '{"t-1": {"tenant_id": "acme"}}') if whole_finding else None
        with left:
            expect = boxes.object("--expect", " in the final state", '{"order.paid": true}')
        with right:
            stated = accept_boxes(boxes, "Review every new value, even a key that only arrives.")
            # A whole finding is always judged on its own fault.
            key = "" if whole_finding else boxes.option("--key", " instead", "The thread's finding")
    with more_fold:
        more = run_options(source, many_threads=whole_finding)
    if code is None:
        return None
    objects: dict[str, Any] = {"expect": expect or {}, "input": given or {}, "inputs": inputs or {}}
    return ReplayOptions(**code, **stated, **more, **objects, key=key or None)


def _callers_fix_panel(finding: Finding | None) -> DeltaGenerator | None:
    """No change to the graph supplies a key that was never sent, so the input box is then not left folded away."""
    if finding is None or finding.cause != "invocation":
        return None
    box, advice = st.columns(2, vertical_alignment="bottom")
    with advice:
        said = f"For a fix in the caller, give `{finding.key}` here as JSON. If it is context, use More options."
        show("callers-fix", el(".small", notice(said)))
    return box
