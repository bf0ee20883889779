"""Threads: find one by time, status, finding, metadata, key or text."""

from collections import Counter
from typing import Any, get_args

import streamlit as st

from forensics.errors import ConfigError, ForensicsError
from forensics.model import Status, ThreadSummary
from forensics.scan.findings import CheckResult
from forensics.wording import count
from forensics_ui import links
from forensics_ui.loaders import scans
from forensics_ui.loaders.snapshot import Snapshot, snapshot
from forensics_ui.markup import empty_state, heading, link, notices, printable
from forensics_ui.widgets.downloads import download_table
from forensics_ui.widgets.finding import finding_title
from forensics_ui.widgets.progress import watch
from forensics_ui.widgets.surface import show
from forensics_ui.widgets.thread_list import thread_table, worst_findings

_PAGE = 50
_STATUSES = get_args(Status)
_PLACES = {
    "Thread id": "Part of an id",
    "Message text": "Words from a message",
    "State key": "A key that was held or sent",
    "Metadata": "user_id=42",
}
_ORDERS = ("Latest first", "Longest first")


def search_controls() -> dict[str, Any]:
    """The filters that the library applies, without those left blank."""
    with st.container(horizontal=True):
        place = st.selectbox("Search in", _PLACES, width=150, **links.bound("in", "Thread id", allowed=_PLACES))
        text = st.text_input("Search", placeholder=_PLACES[place], type="search", **links.bound("q", "")).strip()
        since = st.text_input("Updated since", placeholder="6h, or 2026-03-09", width=160, **links.bound("since", ""))
        until = st.text_input("Until", placeholder="2026-03-09T14:30", width=160, **links.bound("until", ""))
    filters: dict[str, Any] = {"since": since.strip(), "until": until.strip()}
    if text and place == "Metadata":
        name, equals, value = text.partition("=")
        if not (name and equals):
            raise ConfigError("Search metadata as KEY=VALUE, such as user_id=42.")
        filters["metadata"] = {name.strip(): value.strip()}
    else:
        filters[{"Message text": "text", "State key": "key"}.get(place, "contains")] = text
    return {name: value for name, value in filters.items() if value}


def matching(source: Snapshot, filters: dict[str, Any]) -> list[ThreadSummary] | None:
    if not filters:
        return source.threads()
    job = scans.search(source, **filters)
    found = scans.latest(source, ("search", source.reveal, repr(filters)), job, wait=1.5)
    watch(job, "Searching", waiting=found is None)
    return found


def finding_control(result: CheckResult | None) -> str | None:
    titles = {
        finding.id: printable(f"{finding_title(finding)}: {finding.key or finding.node or ''}")
        for finding in (result.findings if result else ())
        if finding.threads
    }
    if wanted := links.param("finding"):
        titles.setdefault(result.finding(wanted).id if result else wanted, wanted)
    return st.selectbox(
        "Finding",
        titles,
        index=None,
        format_func=titles.__getitem__,
        placeholder="Any finding",
        label_visibility="collapsed",
        **links.bound("finding", None),
    )


def threads_page() -> None:
    source = snapshot()
    everything = source.threads()  # before the scan starts, which would compete with it
    job, result, unchecked = scans.checks(source), None, []
    try:
        result = scans.latest(source, "checks", job, wait=1 if len(everything) < 500 else 0)
    except ForensicsError:
        unchecked = ["The checks could not run, so no findings show here. The Findings page says why."]
    tally = Counter(thread.status for thread in everything)
    statuses = ", ".join(f"{tally[status]:,} {status}" for status in _STATUSES if tally[status])
    show("heading", heading(count(len(everything), "thread"), statuses or None), notices(unchecked))
    filters = search_controls()
    with st.container(horizontal=True, vertical_alignment="center"):
        status = st.segmented_control(
            "Status", _STATUSES, label_visibility="collapsed", **links.bound("status", None, allowed=_STATUSES)
        )
        finding = finding_control(result)
        order = st.selectbox(
            "Order",
            _ORDERS,
            label_visibility="collapsed",
            width=160,
            **links.bound("order", _ORDERS[0], allowed=_ORDERS),
        )
    with st.container():  # holds its place, so that the table is not drawn anew when a bar goes
        watch(job, "Checking", waiting=result is None and not unchecked)
        threads = matching(source, filters)
    if threads is None or (finding and result is None):
        return
    affected = set(result.finding(finding).threads) if finding and result else None
    threads = [t for t in threads if status in (None, t.status) and (affected is None or t.thread_id in affected)]
    if order != _ORDERS[0]:
        threads.sort(key=lambda thread: -thread.checkpoints)
    if not threads:
        show("threads", empty_state("No thread matches", link(links.to("threads"), "Clear the filters")))
        return
    pages, page_key = -(-len(threads) // _PAGE), f"threads_page-{len(threads)}-{order}"
    first = (st.session_state.get(page_key, 1) - 1) * _PAGE
    worst = worst_findings(result)
    show("threads", thread_table(threads[first : first + _PAGE], worst, finding))
    with st.container(horizontal=True, vertical_alignment="center"):
        if pages > 1:
            st.pagination(pages, key=page_key)
        st.caption(f"{first + 1:,} to {min(first + _PAGE, len(threads)):,} of {len(threads):,}")
        download_table(
            "threads",
            ["thread_id", "status", "updated_at", "checkpoints", "error", "finding"],
            lambda: (
                [
                    t.thread_id,
                    t.status,
                    t.updated_at,
                    t.checkpoints,
                    t.error,
                    getattr(worst.get(t.thread_id), "check", ""),
                ]
                for t in threads
            ),
        )


threads_page()
