"""The Keys tab: where each key is present along the thread, beside a healthy one."""

from itertools import groupby

import streamlit as st

from forensics.model import Checkpoint, History
from forensics.presence import dropped_on_entry, key_history, keys_along, presence
from forensics.values import preview
from forensics.wording import count
from forensics_ui import links
from forensics_ui.charts.colours import colour_of
from forensics_ui.loaders.lines import line_through
from forensics_ui.loaders.snapshot import Snapshot
from forensics_ui.markup import Child, Element, el, empty_state, link, muted, pill, printable, table
from forensics_ui.widgets.downloads import download_table
from forensics_ui.widgets.surface import show
from forensics_ui.widgets.timeline import step_link
from forensics_ui.widgets.values import field_name

_LEGEND = {"value": "value", "empty": "empty", "none": "None", "absent": "absent"}
_LEGEND |= {"dropped": "sent and dropped", "undecodable": "undecodable"}
_MOST_KEYS, _MOST_EVENTS = 60, 30


def keys_tab(source: Snapshot, history: History, checkpoint: Checkpoint, suspect: str | None, peers: list[str]) -> None:
    line = line_through(history, checkpoint)
    lines = {history.thread_id: line}
    beside = links.param("beside") or (peers[0] if peers and not checkpoint.namespace else None)
    if beside and beside != history.thread_id:
        lines[beside] = source.history(beside).main_line
    keys = list(dict.fromkeys([*filter(None, [suspect]), *(key for one in lines.values() for key in keys_along(one))]))
    if not keys:
        show("keys", empty_state("No keys to show", checkpoint.problem or "This thread stores no state."))
        return
    header = ["Key", *(_caption(thread, one, thread in peers) for thread, one in lines.items())]
    rows = (
        [link(links.here(key=key), field_name(key)), *(_strip(thread, one, key) for thread, one in lines.items())]
        for key in keys[:_MOST_KEYS]
    )
    legend = (el("span", el(f"span.swatch.is-{state}"), word) for state, word in _LEGEND.items())
    more = muted(f"{count(len(keys) - _MOST_KEYS, 'more key')} in the CSV.") if keys[_MOST_KEYS:] else None
    chosen = links.param("key") or keys[0]
    show("keys", table(header, rows), el(".row.small.muted", legend), more, _history(line, chosen))
    with st.container(horizontal=True, vertical_alignment="bottom"):
        if peers:
            options = list(dict.fromkeys([*filter(None, [beside]), *peers[:50]]))
            st.selectbox("Beside", options, format_func=printable, width=280, **links.bound("beside", beside))
        download_table(
            "keys",
            ["step", "checkpoint", "key", "presence"],
            lambda: ([c.step, c.id, key, presence(c, key)] for c in line for key in keys),
        )


def _caption(thread_id: str, line: list[Checkpoint], is_healthy: bool) -> str:
    name = f"Healthy: {preview(thread_id, 26)[1:-1]}" if is_healthy else preview(thread_id, 26)[1:-1]
    return f"{name}, steps {line[0].step} to {line[-1].step}"


def _strip(thread_id: str, line: list[Checkpoint], key: str) -> Element:
    def state_at(checkpoint: Checkpoint) -> str:
        state = presence(checkpoint, key)
        return "dropped" if state == "absent" and key in dropped_on_entry(checkpoint) else state

    runs = [(state, list(steps)) for state, steps in groupby(line, state_at)]
    return el(
        ".strip",
        (
            el(
                f"a.is-{state}",
                href=links.to("thread", thread=thread_id, checkpoint=steps[0].id, tab="Keys", key=key),
                title=f"{_LEGEND[state]}, steps {steps[0].step} to {steps[-1].step}",
                style=f"flex: {len(steps)}",
            )
            for state, steps in runs
        ),
        style=f"--own: {colour_of(key)}",
    )


def _history(line: list[Checkpoint], key: str) -> Child:
    events = key_history(line, key)
    title = el("h3", "History of ", el("code", key))
    if not events:
        return [title, el("p.muted", "It was never sent or set in this thread.")]
    shown = events if len(events) <= _MOST_EVENTS else [*events[:5], *events[5 - _MOST_EVENTS :]]
    rows = (
        [
            link(step_link(event.checkpoint, tab=None), f"step {event.checkpoint.step}"),
            pill(event.action),
            ", ".join(event.nodes) or muted("no stored write"),
            "" if event.action == "vanished" else el("span.mono", preview(event.value, 90)),
        ]
        for event in shown
    )
    cut = muted(f"The first 5 and the last {_MOST_EVENTS - 5} of {len(events):,}.") if shown is not events else None
    return [title, table(["When", "What", "By", "Value"], rows), cut]
