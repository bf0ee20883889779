"""Fields: what each key costs, who writes it, and where it is absent."""

from itertools import groupby

import streamlit as st

from forensics.core.errors import ConfigError, NotFoundError
from forensics.core.values import shorten
from forensics.core.wording import count, size
from forensics.scan.keys import KeySummary
from forensics.sizes.compare import compare
from forensics.sizes.render import tables
from forensics.sizes.review import Review
from forensics.sizes.saved import parse_review
from forensics_ui import links
from forensics_ui.loaders import scans
from forensics_ui.loaders.catalogue import catalogue
from forensics_ui.loaders.jobs import Job
from forensics_ui.loaders.kept import kept
from forensics_ui.loaders.snapshot import Snapshot, snapshot
from forensics_ui.markup import Child, el, empty_state, folded, heading, link, muted, pill, table
from forensics_ui.widgets.downloads import download_table
from forensics_ui.widgets.free_space import free_space_tab
from forensics_ui.widgets.paging import open_tab
from forensics_ui.widgets.progress import answer_or_bar, latest_or_bar
from forensics_ui.widgets.rebuild import rebuilt_review
from forensics_ui.widgets.review import breaches_view, field_view, review_downloads, review_view
from forensics_ui.widgets.surface import show
from forensics_ui.widgets.values import field_name, node_names

_TABS = ("Size", "Presence", "Compare", "Free space")
# Each way to compare goes by the parameter that holds its earlier side.
_WAYS = {"split": "A time", "before": "Another source", "report": "A saved report"}
_MOST_KEYS, _MOST_ABSENT = 300, 20


def headline(review: Review | None) -> Child:
    if not (review and review.fields):
        return heading("Fields")
    top = review.field(links.param("field") or "") or review.fields[0]
    return heading(
        [el("code", shorten(top.name, 60)), f" is {tables.percent(top.share)} of {size(review.bytes)}"],
        tables.headline(review),
        "" if links.param("field") else " Click a field for its threads and paths.",
    )


def size_tab(source: Snapshot) -> Review | None:
    review = latest_or_bar(source, "review", scans.review(source), "Measuring")
    if review is None:
        return None
    review = rebuilt_review(source) or review
    if name := links.param("field"):
        field = review.field(name)
        if field is None:
            raise NotFoundError(f"No thread of {review.label} holds a field {name!r}.")
        body = field_view(review, field)
    else:
        body = review_view(review)
    is_made_up = catalogue().holds_samples(source.name) and review.money.usd
    made_up = el("p.muted.small", "The samples' model is scripted, so its prices are made up.") if is_made_up else None
    show("review", breaches_view(review), made_up, body)
    review_downloads(review)
    return review


def absences(key: KeySummary) -> Child:
    if not key.absent_from:
        return muted("none")
    listed = (
        el("", link(links.to("thread", thread=one, tab="Keys", key=key.key), one))
        for one in key.absent_from[:_MOST_ABSENT]
    )
    more = muted("The CSV has the rest.") if len(key.absent_from) > _MOST_ABSENT else None
    return folded(count(len(key.absent_from), "thread"), listed, more)


def from_callers(key: KeySummary) -> Child:
    taken = f"{key.sent:,} taken " if key.sent else None
    dropped = pill(f"{key.dropped:,} dropped", "red") if key.dropped else None
    return [taken, dropped] if taken or dropped else muted("0")


def presence_tab(source: Snapshot) -> None:
    keys = latest_or_bar(source, "keys", scans.keys(source), "Reading keys")
    if keys is None:
        return
    header = ["Key", "Has a value", "Empty", "None", "Undecodable", "Absent from", "From callers", "Written by"]
    parts: list[Child] = [el("p.muted", "As each thread's latest checkpoint has it. An absent key is often no fault.")]
    for (graph, threads), own in groupby(keys[:_MOST_KEYS], lambda key: (key.graph, key.threads)):
        rows = [
            [
                field_name(key.key),
                *(f"{n:,}" if n else muted("0") for n in (key.value, key.empty, key.none, key.undecodable)),
                absences(key),
                from_callers(key),
                node_names(key.writers),
            ]
            for key in own
        ]
        parts += [
            el("h3", f"{count(threads, 'thread')} ", muted(shorten(graph, 120))),
            table(header, rows, numeric=(1, 2, 3, 4)),
        ]
    show("presence", parts, muted(f"The CSV has all {len(keys):,} keys.") if len(keys) > _MOST_KEYS else None)
    plain = ("graph", "key", "threads", "value", "empty", "none", "undecodable", "sent", "dropped")
    download_table(
        "presence",
        [*plain, "writers", "absent_from"],
        lambda: ([*(getattr(k, name) for name in plain), " ".join(k.writers), " ".join(k.absent_from)] for k in keys),
    )


def compare_tab(source: Snapshot) -> None:
    implied = next(filter(links.param, reversed(_WAYS)), "split")
    links.note("with", links.param("with") or implied)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        way = st.segmented_control(
            "Compare with",
            _WAYS,
            required=True,
            format_func=_WAYS.__getitem__,
            **links.bound_buttons("with", None, _WAYS),
        )
        chosen = {"split": _split_time, "before": _other_source, "report": _saved_review}[way](source)
    if not chosen:
        advice = "Give the time of the release or of the last review, another source, or a report that you saved."
        show("comparison", empty_state("What grew since last time?", advice))
        return
    earlier = chosen if isinstance(chosen, Review) else answer_or_bar(chosen, "Measuring the earlier threads")
    if earlier is None:
        return
    since = links.param("split") if way == "split" else None
    if later := answer_or_bar(scans.review(source, since=since), "Measuring the later threads"):
        _show_comparison(earlier, later)


def _show_comparison(earlier: Review, later: Review) -> None:
    if not (earlier.threads and later.threads):
        title = f"The {'later' if earlier.threads else 'earlier'} side has no threads"
        show("comparison", empty_state(title, link(links.to("threads"), "See their times")))
        return
    both = compare(earlier, later)
    show("comparison", el("p.muted", tables.headline(both)), review_view(both))
    review_downloads(both)


def _split_time(source: Snapshot) -> Job[Review] | None:
    st.text_input("Before and after this time", placeholder="2026-03-11T09:00, or 7d", **links.bound_text("split"))
    time = links.param("split")
    return scans.review(source, before=time) if time else None


def _other_source(source: Snapshot) -> Job[Review] | None:
    others = [name for name in catalogue().names if name != source.name]
    chosen = links.choice("before", others)
    other = st.selectbox(
        "The earlier source",
        others,
        index=others.index(chosen) if chosen else None,
        format_func=catalogue().label,
        placeholder="A source that is open",
        **links.bound("before", None, allowed=others),
    )
    return scans.review(snapshot(other)) if other else None


def _saved_review(_: Snapshot) -> Review | None:
    """An uploaded report is kept by the server, so that the comparison survives a reload."""

    def keep() -> None:
        if file := st.session_state["saved_report"]:
            try:
                links.follow(links.here(report=kept().keep(parse_review(file.getvalue(), file.name))))
            except ConfigError as error:
                st.session_state["saved_report_error"] = error

    with st.popover("Upload a report", icon=":material/upload:"):
        st.file_uploader("A review saved as JSON or HTML", ["json", "html", "htm"], key="saved_report", on_change=keep)
    if error := st.session_state.pop("saved_report_error", None):
        raise error
    review = kept().find(links.param("report"), Review)
    if links.param("report") and review is None:
        raise NotFoundError("This link compares with a saved report that this server does not have. Upload it again.")
    return review


def fields_page(source: Snapshot) -> None:
    top, review = st.container(), None
    with open_tab(_TABS) as tab:
        if tab == "Size":
            review = size_tab(source)
        elif tab == "Presence":
            presence_tab(source)
        elif tab == "Compare":
            compare_tab(source)
        else:
            free_space_tab(source)
    with top:
        show("heading", headline(review))


fields_page(snapshot())
