"""The Changes and State tabs."""

from functools import partial
from typing import Any

import streamlit as st

from forensics.analysis.diff import Diff, diff_checkpoints
from forensics.analysis.outline import Outline
from forensics.analysis.presence import dropped_on_entry, keys_along, presence
from forensics.core.model import Checkpoint, History
from forensics.core.values import shorten
from forensics.core.wording import count, size
from forensics.output.records import record
from forensics_ui import links
from forensics_ui.loaders.catalogue import catalogue
from forensics_ui.loaders.lines import line_through, was_left_behind
from forensics_ui.loaders.snapshot import Snapshot
from forensics_ui.markup import Child, el, folded, link, muted, notice, pill, printable
from forensics_ui.widgets.changes import changes_view, events_view, inferred_mark, pending_writes_view
from forensics_ui.widgets.downloads import download_json
from forensics_ui.widgets.errors import errors_shown
from forensics_ui.widgets.surface import show
from forensics_ui.widgets.timeline import step_link, step_title, step_title_view
from forensics_ui.widgets.values import Budget, field_name, value_view

_MOST_KEYS = 100


def changes_tab(source: Snapshot, history: History, checkpoint: Checkpoint) -> None:
    against = links.param("against")
    other = history.checkpoint(against) if against else None
    diff = _comparison(history, checkpoint, other) if other else _one_step(history, checkpoint)
    with st.container(horizontal=True, vertical_alignment="center"):
        _compare_with(history, other)
        name = history.thread_id, "changes", checkpoint.step
        download_json("Changes", name, lambda: _whole_changes(source, history, diff))


def _whole_changes(source: Snapshot, history: History, diff: Diff) -> list[dict[str, Any]]:
    if history.is_abridged:
        from_id = diff.before.id if diff.before else None
        diff = source.investigation.diff(history.thread_id, from_id=from_id, to_id=diff.after.id)
    return [{**record(change), "authors": list(map(record, change.authors))} for change in diff.changes]


def _one_step(history: History, checkpoint: Checkpoint) -> Diff:
    diff = diff_checkpoints(checkpoint.parent, checkpoint)
    changes = changes_view(diff, {} if checkpoint.namespace else dropped_on_entry(checkpoint))
    pending = None if history.children(checkpoint) else pending_writes_view(checkpoint)
    events = events_view(checkpoint, left_behind=was_left_behind(history, checkpoint))
    show("changes", events, _input(checkpoint), changes, pending)
    return diff


def _comparison(history: History, *chosen: Checkpoint) -> Diff:
    # Always forward in time, or what a node added would read as removed by it.
    before, after = sorted(chosen, key=history.checkpoints.index)
    diff, outline = diff_checkpoints(before, after), Outline(history)
    start, end = ([f"{outline.step_name(one)} (", step_title_view(one), ")"] for one in (before, after))
    span = el(".notice.blue", "From ", start, " to ", end, ". ", link(links.here(against=None), "Stop comparing"))
    show("changes", span, events_view(after, left_behind=was_left_behind(history, after)), changes_view(diff, {}))
    return diff


def _input(checkpoint: Checkpoint) -> Child:
    if checkpoint.input is None:
        return None
    return el(".change", el(".row", el("strong", "Input")), el(".plain", value_view(checkpoint.input, Budget())))


def _compare_with(history: History, chosen: Checkpoint | None) -> None:
    # A long thread's list of checkpoints is too heavy to send on every step, so it is sent when asked for.
    panel = st.popover("Compare with…", icon=":material/difference:", size="small", key="compare", on_change="rerun")
    if not panel.open:
        return
    outline = Outline(history)
    titles = {c.id: printable(f"{outline.step_name(c)} · {step_title(c)} · {c.id[-6:]}") for c in outline.checkpoints}
    st.session_state["against"] = chosen.id if chosen else ""

    def compare() -> None:
        st.session_state["compare"] = False
        links.follow(links.here(against=st.session_state["against"]))

    panel.selectbox(
        "Checkpoint",
        ["", *titles],
        format_func=lambda one: titles.get(one, "its parent"),
        key="against",
        on_change=compare,
        width=480,
    )


def state_tab(source: Snapshot, history: History, checkpoint: Checkpoint) -> None:
    only = links.param("key")
    with st.container():
        if links.param("edit"):
            from forensics_ui.widgets.what_if import what_if_panel  # replay takes a while to import

            with st.container(border=True), errors_shown("edit"):
                what_if_panel(source, history, checkpoint)
    with st.container(horizontal=True, vertical_alignment="center"):
        if catalogue().start.may_replay and not links.param("edit"):
            opened = links.here(edit="1", checkpoint=checkpoint.id)
            st.button("Edit and re-run", icon=":material/edit:", size="small", on_click=links.follow, args=(opened,))
        values = partial(source.whole_values, history, checkpoint)
        download_json("Whole state", (history.thread_id, "state", checkpoint.step), values)
        if only and only in checkpoint.values:
            download_json("This value", (history.thread_id, only, checkpoint.step), lambda: values()[only])
    about = {"checkpoint": checkpoint.id, "namespace": checkpoint.namespace, "next": list(history.next_at(checkpoint))}
    show(
        "state",
        notice(checkpoint.problem, "violet") if checkpoint.problem else None,
        _one_key(history, checkpoint, only) if only else _all_keys(history, checkpoint),
        folded("Metadata and ids", value_view(about | checkpoint.metadata, Budget(items=30))),
    )


def _all_keys(history: History, checkpoint: Checkpoint) -> Child:
    known = list(dict.fromkeys([*checkpoint.values, *keys_along(line_through(history, checkpoint))]))
    if not known and not checkpoint.problem:
        return el("p.muted", "This thread stores no state keys.")
    known.sort(key=lambda key: key == "messages")
    each = max(100_000 // max(len(known), 8), 1000)
    more = muted(f"{count(len(known) - _MOST_KEYS, 'more key')} in the download.") if known[_MOST_KEYS:] else None
    return [[_key(checkpoint, key, Budget(each, items=6)) for key in known[:_MOST_KEYS]], more]


def _one_key(history: History, checkpoint: Checkpoint, key: str) -> Child:
    return [
        link(links.here(key=None), "← All keys"),
        _key(checkpoint, key, Budget(150_000, items=200, text=4000)),
        None if key in checkpoint.values else _whereabouts(history, checkpoint, key),
    ]


def _whereabouts(history: History, checkpoint: Checkpoint, key: str) -> Child:
    """Say where to look for a key that this checkpoint lacks."""

    def holds(one: Checkpoint) -> bool:
        return key in one.values

    line = line_through(history, checkpoint)
    position = line.index(checkpoint)
    places = {
        "It was last present at ": filter(holds, reversed(line[:position])),
        "The caller sent it, and it was dropped on entry at ": filter(lambda one: key in dropped_on_entry(one), line),
        "It is first present later, at ": filter(holds, line[position:]),
        "This branch never holds it. Elsewhere in the thread it is at ": filter(holds, history.checkpoints),
    }
    strip = link(links.here(tab="Keys"), "See it beside a healthy thread")
    for words, candidates in places.items():
        if found := next(candidates, None):
            place = link(step_link(found, tab="State" if holds(found) else None), Outline(history).step_name(found))
            return el(".notice.blue", words, place, ". ", strip)
    which = "readable " if any(c.problem for c in history.checkpoints) else ""
    holders = link(links.to("threads", q=key, **{"in": "State key"}), "Find threads that have it")
    return el(".notice.blue", f"It was never present in any {which}checkpoint of this thread. ", strip, " · ", holders)


def _key(checkpoint: Checkpoint, key: str, budget: Budget) -> Child:
    edit = None
    if catalogue().start.may_replay and not checkpoint.problem:
        edit = el("a.small", "Edit", href=links.here(edit="1", key=key, checkpoint=checkpoint.id))
    if key not in checkpoint.values:
        state = presence(checkpoint, key)
        why = "The checkpoint cannot be read." if state == "undecodable" else "Not in this checkpoint."
        return el(
            ".change", el(".row", field_name(key), pill(state), el("span.muted.small", why), el("span.end", edit))
        )
    value = checkpoint.values[key]
    items = f"{count(len(value), 'item')}, " if isinstance(value, list) else ""
    head = el(
        ".row",
        el("strong", field_name(key)),
        inferred_mark() if key in checkpoint.inferred else None,
        el("span.end.muted.small", items + size(checkpoint.sizes.get(key, 0))),
        edit,
        el("a.small", "Open", href=links.here(key=key), title=f"See more of {shorten(key, 60)}, or download it"),
    )
    return el(".change", head, el(".plain", value_view(value, budget)))
