"""Thread: its finding, then its timeline beside what one step changed and held."""

import streamlit as st

from forensics.analysis.outline import Outline
from forensics.core.errors import ForensicsError, NotFoundError
from forensics.core.model import Checkpoint, History
from forensics.core.times import show_time
from forensics.core.values import shorten
from forensics.core.wording import count
from forensics.diagnosis.finding import Finding, Occurrence
from forensics.privacy.masker import mask
from forensics.scan.findings import CheckResult
from forensics_ui import links
from forensics_ui.charts.path import path_diagram
from forensics_ui.loaders import scans
from forensics_ui.loaders.check_inputs import check_inputs
from forensics_ui.loaders.lines import line_through
from forensics_ui.loaders.snapshot import Snapshot, snapshot
from forensics_ui.markup import Child, el, heading, link, muted, notice, notices, pill
from forensics_ui.widgets.check_inputs import check_inputs_picker
from forensics_ui.widgets.errors import problem
from forensics_ui.widgets.finding import finding_banner, no_finding_banner
from forensics_ui.widgets.keys import keys_tab
from forensics_ui.widgets.messages import messages_tab
from forensics_ui.widgets.origin import offer_origin, origin_tab
from forensics_ui.widgets.paging import open_tab
from forensics_ui.widgets.progress import BRIEF_WAIT, watch
from forensics_ui.widgets.share import share_menu
from forensics_ui.widgets.state import changes_tab, state_tab
from forensics_ui.widgets.surface import show
from forensics_ui.widgets.thread_list import failed_and_latest, thread_table
from forensics_ui.widgets.timeline import step_title_view, stepper, timeline
from forensics_ui.widgets.unusual import unusual_view

_TABS = ("Changes", "State", "Messages", "Origin", "Growth", "Keys", "Path")


def choose_thread(source: Snapshot) -> None:
    advice = "Paste its id into the box in the sidebar, or take one of these."
    show("heading", heading("Which thread?", advice), failed_and_latest(source.threads()))


def not_found(source: Snapshot, thread_id: str, error: NotFoundError) -> None:
    near = [thread for thread in source.threads() if thread_id.lower() in thread.thread_id.lower()][:10]
    search = links.to("threads", q=thread_id, **{"in": "Message text"})
    in_text = [link(search, "Search the stored text for it"), muted("·")]
    show(
        "heading",
        problem(error, el(".row", in_text, link(links.to("threads"), "Browse all threads"))),
        thread_table(near, {}) if near else None,
    )


def leading(result: CheckResult | None, thread_id: str) -> list[tuple[Finding, Occurrence]]:
    """The thread's findings, with the one that the link names first."""
    if result is None:
        return []
    wanted = links.param("finding")
    return sorted(scans.findings_in(result, thread_id), key=lambda pair: wanted not in pair[0].ids)


def summary(source: Snapshot, history: History, result: CheckResult, found: list[tuple[Finding, Occurrence]]) -> Child:
    wanted, missing = links.param("finding"), None
    if wanted and all(wanted not in finding.ids for finding, _ in found):
        missing = notice(f"Finding {wanted} was not found in this thread. It may need its graph or contract.", "orange")
    if found:
        lead = finding_banner(*found[0], found[1:], alone=result.threads == 1)
    else:
        lead = no_finding_banner(result, history, has_graph=bool(check_inputs(source).graph))
    has_fault = any(finding.severity != "note" for finding, _ in found)
    return [missing, lead, None if has_fault else unusual_view(source, history, result), notices(result.notices)]


def selected(history: History, first_bad: str | None) -> Checkpoint:
    if wanted := links.param("checkpoint"):
        return history.checkpoint(wanted)
    # A scan can be newer than the history in hand, so its step may not be here yet.
    return next((checkpoint for checkpoint in history.checkpoints if checkpoint.id == first_bad), history.latest)


def path_tab(history: History, checkpoint: Checkpoint) -> None:
    st.graphviz_chart(path_diagram(line_through(history, checkpoint), checkpoint), alt="The path that the run took")
    st.caption("What ran after what on this branch, and how often. The blue node made the selected step.")


def step_heading(outline: Outline, checkpoint: Checkpoint) -> Child:
    number = "?" if checkpoint.step is None else checkpoint.step
    inside = [" in ", el("code", shorten(outline.run_name(checkpoint), 60))] if checkpoint.namespace else None
    fork = outline.fork_name(checkpoint)
    when = f"turn {checkpoint.turn}, {show_time(checkpoint.created_at)} UTC"
    title = el("h3", f"Step {number}: ", step_title_view(checkpoint), inside)
    return el(".row", title, el("span.end.muted.small", fork and f"on {fork}, ", when))


def panels(
    source: Snapshot, history: History, checkpoint: Checkpoint, suspect: str | None, result: CheckResult | None
) -> None:
    with open_tab(_TABS) as tab:
        if tab == "Changes":
            changes_tab(source, history, checkpoint)
        elif tab == "State":
            state_tab(source, history, checkpoint)
        elif tab == "Messages":
            messages_tab(source, history, checkpoint)
        elif tab == "Origin":
            origin_tab(source, history)
        elif tab == "Growth":
            from forensics_ui.widgets.growth import growth_tab  # pandas and Plotly take a second to import

            growth_tab(source, history, checkpoint)
        elif tab == "Keys":
            keys_tab(source, history, checkpoint, suspect, result)
        else:
            path_tab(history, checkpoint)


def title_row(source: Snapshot, history: History, checkpoint: Checkpoint, finding: Finding | None) -> None:
    thread_id = history.thread_id
    title, actions = st.columns([11, 9], vertical_alignment="center")
    with title:
        facts = f"{count(history.latest.turn, 'turn')}, {count(len(history.checkpoints), 'checkpoint')}"
        show("heading", el(".row", el("h1", shorten(thread_id, 100)), pill(history.latest.status), muted(facts)))
    with actions, st.container(horizontal=True, horizontal_alignment="right"):
        check_inputs_picker(source)
        share_menu(source, thread_id, finding, links.here(checkpoint=checkpoint.id))
        # `step` only offers this checkpoint as a start. The planner's own choice stays the default.
        verify = links.to("verify", thread=thread_id, finding=finding.id if finding else None, step=checkpoint.id)
        with st.container(width=112):
            show("verify", el("a.button", "Verify fix →", href=verify))


def thread_page(source: Snapshot, history: History) -> None:
    thread_id, job = history.thread_id, scans.checks(source, history)
    # Only the first look waits for the checks, or every step through the timeline would.
    wait = 0 if st.session_state.get("waited_for") is job else BRIEF_WAIT
    st.session_state["waited_for"] = job
    result, unchecked = None, None
    try:
        result = scans.latest(source, ("checks", thread_id), job, wait=wait)
    except ForensicsError as error:
        unchecked = notice(f"No check could run on this thread. {mask(str(error))}", "orange")
    found = leading(result, thread_id)
    finding, occurrence = found[0] if found else (None, None)
    first_bad = occurrence.place.checkpoint_id if occurrence and occurrence.place else None
    try:
        checkpoint = selected(history, first_bad)
    except NotFoundError as error:
        show("heading", problem(error, link(links.to("thread", thread=thread_id), "Open the thread")))
        return

    title_row(source, history, checkpoint, finding)
    with st.container():
        watch(job, "Checking this thread", waiting=result is None and unchecked is None)
        show("summary", summary(source, history, result, found) if result else unchecked, notices(history.notices))
    left, right = st.columns([32, 68])
    outline = Outline(history)
    with left:
        show("timeline", stepper(history, outline, checkpoint), timeline(history, outline, checkpoint, occurrence))
    with right, st.container(gap="xxsmall"):
        show("step", step_heading(outline, checkpoint))
        panels(source, history, checkpoint, occurrence.key if occurrence else None, result)
        offer_origin(source)


def open_page() -> None:
    source, thread_id = snapshot(), links.param("thread")
    if thread_id is None:
        choose_thread(source)
        return
    try:
        history = source.history(thread_id)
    except NotFoundError as error:
        not_found(source, thread_id, error)
    else:
        thread_page(source, history)


open_page()
