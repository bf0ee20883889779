"""Threads: find one by time, status, finding, metadata, key or text."""

from collections import Counter
from typing import Any, get_args

import streamlit as st

from forensics.core.errors import CancelledError, ConfigError, ForensicsError
from forensics.core.model import Status, ThreadSummary
from forensics.core.values import shorten
from forensics.core.wording import count
from forensics.scan.findings import CheckResult
from forensics_ui import links
from forensics_ui.loaders import scans
from forensics_ui.loaders.jobs import Job
from forensics_ui.loaders.snapshot import Snapshot, snapshot
from forensics_ui.markup import Child, empty_state, heading, link, notice, printable
from forensics_ui.widgets.downloads import download_table
from forensics_ui.widgets.finding import finding_title
from forensics_ui.widgets.paging import Pager
from forensics_ui.widgets.progress import latest_or_bar, scan_wait, watch
from forensics_ui.widgets.surface import show
from forensics_ui.widgets.thread_list import thread_table, worst_findings

_PAGE = 50
_STATUSES = get_args(Status)
_FILTERS = {"failed": "failed now", "ever-failed": "ever failed"} | {
    name: name for name in _STATUSES if name != "failed"
}
_PLACES = {  # each with the library's name for that filter, and an example
    "Thread id": ("contains", "Part of an id"),
    "Message text": ("text", "Words from a message, or a value in state"),
    "State key": ("key", "A key that was held or sent"),
    "Metadata": ("metadata", "user_id=42"),
}
_SHOWN_AS = {"Message text": "Messages and state"}  # links hold the first
_COLUMNS = ("thread_id", "status", "updated_at", "checkpoints", "error")
_ORDERS = ("Latest first", "Longest first")


def search_controls() -> dict[str, Any]:
    """The filters that the library applies, without those left blank."""
    with st.container(horizontal=True):
        in_address = links.bound_menu("in", "Thread id", _PLACES)
        place = st.selectbox(
            "Search in", _PLACES, format_func=lambda at: _SHOWN_AS.get(at, at), width=190, **in_address
        )
        searched, example = _PLACES[place]
        text = st.text_input("Search", placeholder=example, type="search", **links.bound_text("q")).strip()
        since = st.text_input("Updated since", placeholder="6h, or 2026-03-09", width=160, **links.bound_text("since"))
        until = st.text_input("Until", placeholder="2026-03-12, or 2h", width=160, **links.bound_text("until"))
    filters: dict[str, Any] = {"since": since.strip(), "until": until.strip(), searched: text}
    if text and searched == "metadata":
        name, equals, value = text.partition("=")
        if not (name and equals):
            raise ConfigError("Search metadata as KEY=VALUE, such as user_id=42.")
        filters["metadata"] = {name.strip(): value.strip()}
    return {name: value for name, value in filters.items() if value}


def matching(source: Snapshot, filters: dict[str, Any]) -> list[ThreadSummary] | None:
    if not filters:
        return source.threads()
    what = ("search", source.reveal, repr(filters))
    return latest_or_bar(source, what, scans.search(source, **filters), "Searching")


def finding_control(result: CheckResult | None) -> str | None:
    findings = result.findings if result else []
    titles = {"": "Any finding"} | {
        finding.id: printable(f"{finding_title(finding)}: {finding.key or finding.node or ''}")
        for finding in findings
        if finding.threads
    }
    if wanted := links.param("finding"):
        # Until the checks are in, the link's finding stands in the list by its id. Then an unknown one is reported.
        current = result.finding(wanted).id if result else wanted
        titles.setdefault(current, wanted)
        links.note("finding", current)  # the link may hold an earlier id of it
    menu = links.bound_menu("finding", "", titles)
    return st.selectbox("Finding", titles, format_func=titles.__getitem__, label_visibility="collapsed", **menu) or None


def list_controls(result: CheckResult | None) -> tuple[str | None, str | None, str]:
    """The status, the finding and the order, which are applied here to what the search returns."""
    with st.container(horizontal=True, vertical_alignment="center"):
        status = st.segmented_control(
            "Status",
            _FILTERS,
            format_func=_FILTERS.__getitem__,
            label_visibility="collapsed",
            **links.bound_buttons("status", None, _FILTERS),
        )
        finding_id = finding_control(result)
        order = st.selectbox(
            "Order",
            _ORDERS,
            label_visibility="collapsed",
            width=160,
            **links.bound_menu("order", _ORDERS[0], _ORDERS),
        )
    return status, finding_id, order


def other_searches() -> Child:
    """Offer to search the stored text, since an order number that is in no thread id is often there."""
    if not (words := links.param("q")) or links.param("in") == "Message text":
        return None
    return [link(links.here(**{"in": "Message text"}), f"Search the stored text for “{shorten(words, 60)}”"), " · "]


def thread_list(threads: list[ThreadSummary], result: CheckResult | None, finding_id: str | None, order: str) -> None:
    if not threads:
        show(
            "threads",
            empty_state("No thread matches", other_searches(), link(links.to("threads"), "Clear the filters")),
        )
        return
    if order == "Longest first":
        threads = sorted(threads, key=lambda thread: -thread.checkpoints)
    pager = Pager(f"threads_page-{len(threads)}-{order}", len(threads), _PAGE)  # another list starts at its first page
    worst = worst_findings(result)

    def csv_row(thread: ThreadSummary) -> list[object]:
        finding = worst.get(thread.thread_id)
        return [*(getattr(thread, name) for name in _COLUMNS), finding.check if finding else ""]

    show("threads", thread_table(threads[pager.rows], worst, finding_id))
    with st.container(horizontal=True, vertical_alignment="center"):
        pager.control()
        st.caption(f"{pager.rows.start + 1:,} to {pager.rows.stop:,} of {len(threads):,}")
        download_table("threads", [*_COLUMNS, "finding"], lambda: map(csv_row, threads))


def findings_so_far(source: Snapshot, job: Job[CheckResult]) -> tuple[CheckResult | None, Child]:
    """Return the result of the checks if there is one, and a notice if there will be none."""
    try:
        return scans.latest(source, "checks", job, wait=scan_wait(len(source.threads()))), None
    except CancelledError:
        return None, notice("The checks were cancelled, so no findings show. Refresh starts them again.", "orange")
    except ForensicsError:
        return None, notice("The checks could not run, so no findings show. The Findings page says why.", "orange")


def headline(source: Snapshot) -> Child:
    tally = Counter(thread.status for thread in source.threads())
    statuses = ", ".join(f"{tally[status]:,} {status}" for status in _STATUSES if tally[status])
    return heading(count(tally.total(), "thread"), statuses and f"{statuses} in {source.label}. Click one to open it.")


def threads_page(source: Snapshot) -> None:
    top = headline(source)  # the threads are listed before the scan starts, which would compete with that
    job = scans.checks(source)
    result, unchecked = findings_so_far(source, job)
    show("heading", top, unchecked)
    filters = search_controls()
    status, finding_id, order = list_controls(result)
    if status == "ever-failed":  # only whole histories show it
        filters["status"], status = status, None
    with st.container():  # holds its place, so that the table is not drawn anew when a bar goes
        watch(job, "Checking", waiting=result is None and unchecked is None)
        threads = matching(source, filters)
    if threads is None:
        return
    if finding_id:
        if result is None:
            return
        affected = set(result.finding(finding_id).threads)
        threads = [thread for thread in threads if thread.thread_id in affected]
    thread_list([thread for thread in threads if status in (None, thread.status)], result, finding_id, order)


threads_page(snapshot())
