"""The Keys tab: where each key is present along the thread, beside a healthy one."""

from itertools import groupby

import streamlit as st

from forensics.analysis.presence import dropped_on_entry, key_history, keys_along, presence
from forensics.core.model import Checkpoint, History
from forensics.core.values import preview, shorten
from forensics.core.wording import count
from forensics_ui import links
from forensics_ui.charts.colours import colour_of
from forensics_ui.loaders.lines import line_through
from forensics_ui.loaders.snapshot import Snapshot
from forensics_ui.markup import Child, Element, el, empty_state, link, muted, pill, printable, table
from forensics_ui.widgets.downloads import download_table
from forensics_ui.widgets.surface import show
from forensics_ui.widgets.timeline import step_link
from forensics_ui.widgets.values import field_name, node_names

_LEGEND = {
    "value": "value",
    "empty": "empty",
    "none": "None",
    "absent": "absent",
    "dropped": "sent and dropped",
    "undecodable": "undecodable",
}
_MOST_KEYS = 60
_FIRST_EVENTS, _LAST_EVENTS = 5, 25


def keys_tab(source: Snapshot, history: History, checkpoint: Checkpoint, suspect: str | None, peers: list[str]) -> None:
    line = line_through(history, checkpoint)
    lines = {history.thread_id: line}
    beside = links.param("beside")
    if beside is None and peers and not checkpoint.namespace:
        beside = peers[0]
    if beside and beside != history.thread_id:
        lines[beside] = source.history(beside).main_line
    keys = _led_by(suspect, [key for one in lines.values() for key in keys_along(one)])
    if not keys:
        show("keys", empty_state("No keys to show", checkpoint.problem or "This thread stores no state."))
        return
    header = ["Key", *(_caption(thread, one, thread in peers) for thread, one in lines.items())]
    rows = (
        [link(links.here(key=key), field_name(key)), *(_strip(thread, one, key) for thread, one in lines.items())]
        for key in keys[:_MOST_KEYS]
    )
    legend = (el("span", el(f"span.swatch.is-{state}"), word) for state, word in _LEGEND.items())
    more = muted(f"{count(len(keys) - _MOST_KEYS, 'more key')} in the CSV.") if len(keys) > _MOST_KEYS else None
    chosen = links.param("key") or keys[0]
    show("keys", table(header, rows), el(".row.small.muted", legend), more, _history(line, chosen))
    with st.container(horizontal=True, vertical_alignment="bottom"):
        if peers:
            options = _led_by(beside, peers[:50])
            st.selectbox("Beside", options, format_func=printable, width=280, **links.bound("beside", beside))
        download_table(
            "keys",
            ["step", "checkpoint", "key", "presence"],
            lambda: ([c.step, c.id, key, presence(c, key)] for c in line for key in keys),
        )


def _led_by(first: str | None, rest: list[str]) -> list[str]:
    return list(dict.fromkeys([first, *rest] if first else rest))


def _caption(thread_id: str, line: list[Checkpoint], is_healthy: bool) -> str:
    caption = f"{shorten(thread_id, 26)}, steps {line[0].step} to {line[-1].step}"
    return f"Healthy: {caption}" if is_healthy else caption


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
    cut = None
    if len(events) > _FIRST_EVENTS + _LAST_EVENTS:
        cut = muted(f"The first {_FIRST_EVENTS} and the last {_LAST_EVENTS} of {len(events):,}.")
        events = events[:_FIRST_EVENTS] + events[-_LAST_EVENTS:]
    rows = (
        [
            link(step_link(event.checkpoint, tab=None), f"step {event.checkpoint.step}"),
            pill(event.action),
            node_names(event.nodes) if event.nodes else muted("no stored write"),
            "" if event.action == "vanished" else el("span.mono", preview(event.value, 90)),
        ]
        for event in events
    )
    return [title, table(["When", "What", "By", "Value"], rows), cut]
