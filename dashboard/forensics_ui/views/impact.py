"""Impact: what a change of code would do to the recorded threads."""

import json
from typing import Any, get_args

import streamlit as st

from forensics.core.model import Status
from forensics.output.impact import impact_json, impact_junit, impact_markdown
from forensics.output.records import record
from forensics.replay.options import ReplayOptions
from forensics.rerun.impact.choose import SAMPLE
from forensics.rerun.impact.result import Impact
from forensics_ui import links
from forensics_ui.loaders import runs
from forensics_ui.loaders.jobs import Job
from forensics_ui.loaders.snapshot import Snapshot, snapshot
from forensics_ui.markup import empty_state, heading, notice
from forensics_ui.widgets.downloads import download
from forensics_ui.widgets.errors import errors_shown
from forensics_ui.widgets.impact import impact_view
from forensics_ui.widgets.progress import watch
from forensics_ui.widgets.run_button import run_button, unless_outdated, what_really_runs
from forensics_ui.widgets.run_form import Boxes, accept_boxes, accept_more, code_boxes, is_asked_again, run_options
from forensics_ui.widgets.surface import show

_STATUSES = ("any", *get_args(Status))
_SAMPLES = {"": SAMPLE, "1000": 1000, "all": None}


def chosen_threads() -> dict[str, Any]:
    sample = st.selectbox(
        "Threads",
        _SAMPLES,
        format_func=lambda name: f"All paused, and {_SAMPLES[name]:,} more" if _SAMPLES[name] else "Every thread",
        width=230,
        **links.bound_menu("sample", "", _SAMPLES),
    )
    status = st.selectbox("Status", _STATUSES, width=140, **links.bound_menu("status", "any", _STATUSES))
    contains = st.text_input("Id contains", **links.bound_text("q"))
    since = st.text_input("Updated since", placeholder="e.g. 7d", width=130, **links.bound_text("since"))
    until = st.text_input("Until", placeholder="e.g. 2026-03-12", width=130, **links.bound_text("until"))
    filters = {
        "status": None if status == "any" else status,
        "contains": contains.strip(),
        "since": since.strip(),
        "until": until.strip(),
    }
    return {"sample": _SAMPLES[sample], **{name: value for name, value in filters.items() if value}}


def start(source: Snapshot, options: ReplayOptions, chosen: dict[str, Any]) -> None:
    investigation = source.investigation

    def work(job: Job[Impact]) -> Impact:
        return investigation.impact(options, progress=job.report, cancel=job.cancel, **chosen)

    runs.start(source, "impact", (options, chosen), work)
    links.follow(links.here(group=None, result=None))
    st.rerun()


def outcome(last: runs.Started[Any, Impact], request: object, boxes: Boxes) -> None:
    impact = last.job.result()
    if impact is None:
        return
    outdated = last.why_outdated(request, impact.files, "result")
    show("impact", unless_outdated(impact_view(impact), outdated, "result"))
    if outdated:
        return
    failing = (thread for thread in impact.threads if impact.fails(thread))
    accept_more(
        boxes,
        [one.path for thread in failing for one in thread.differences if one.reason is None or one.kind == "error"],
    )
    with st.container(horizontal=True):
        download("Pull-request comment", "impact.md", lambda: impact_markdown(impact))
        download("JUnit", "impact.xml", lambda: impact_junit(impact))
        download("JSON", "impact.json", lambda: json.dumps(impact_json(impact), default=record, indent=2))


def impact_page(source: Snapshot) -> None:
    show("heading", heading("Impact", "Re-runs recorded threads on the old code and the new, and groups what differs."))
    runs.require_permission()
    code = code_boxes(source, "Candidate: the code with your change", "Baseline: the code that runs today")
    boxes = Boxes(f"{source.name}-impact")
    with st.expander("More options: accepted differences, context, and what really runs", type="compact"):
        stated = accept_boxes(boxes, "Count a thread whose outcome is unknown against the change.")
        more = run_options(source, many_threads=True)
    if not code or not (code.get("baseline") or code.get("baseline_ref")):
        advice = "For a change that is not yet committed, the baseline is git:HEAD. Nothing runs until you press Run."
        show("impact", empty_state("Name the new code and the old", advice))
        return
    options, last = ReplayOptions(**code, **stated, **more), runs.last(source, "impact")
    with st.container(horizontal=True, vertical_alignment="bottom"):
        button = st.container(width="content")
        chosen = chosen_threads()
        with button:
            if run_button(last) or is_asked_again(boxes):
                start(source, options, chosen)
    if last is None or options.calls_a_model or options.has_side_effects:
        show("what-runs", notice(*what_really_runs(options)))
    if last and last.is_running:
        watch(last.job, "Replaying", waiting=True)
    elif last:
        with errors_shown("impact"):
            outcome(last, (options, chosen), boxes)


impact_page(snapshot())
