"""Choosing a release, and what it did to a fault."""

import streamlit as st

from forensics.core.errors import ForensicsError
from forensics.core.times import FORMS
from forensics.diagnosis.finding import Finding
from forensics.watch.record import Rollout, count_table, facts
from forensics.watch.timeline import Timeline
from forensics_ui import links
from forensics_ui.markup import Child, bullets, el, empty_state, link, pill, printable, prose, table
from forensics_ui.widgets.downloads import download, file_name
from forensics_ui.widgets.errors import problem
from forensics_ui.widgets.surface import show

_TONES = {"fixed": "green", "still-happening": "red", "too-early": "orange", "unproven": "orange"}
_USUAL_ENTRY = "automatic"
_MOST_OFFERED, _MOST_THREADS = 100, 10


def rollout_view(timeline: Timeline, finding: Finding) -> Rollout | None:
    named = [str(release) for release in timeline.releases[::-1][:_MOST_OFFERED]]
    likely = str(timeline.likely_release(finding) or "") or None
    keys = [_USUAL_ENTRY, *timeline.metadata_keys]
    chosen = links.param("release") or likely
    offered = list(dict.fromkeys([*named, *filter(None, [likely, chosen])]))
    with st.container(horizontal=True, vertical_alignment="bottom"):
        release = st.selectbox(
            "Release",
            offered,
            index=offered.index(chosen) if chosen else None,
            format_func=printable,
            accept_new_options=True,
            placeholder="KEY=VALUE, or a time",
            help=f"A value in the threads' metadata, or when the fix went live: {FORMS}.",
            width=300,
            **links.bound("release", likely),
        )
        by = st.selectbox(
            "Entry point", keys, format_func=printable, width=220, **links.bound_menu("by", _USUAL_ENTRY, keys)
        )
        none_deleted = st.checkbox("No thread was deleted", help="The old rate is then taken as it is stored.")
        beside = st.container(horizontal=True, horizontal_alignment="right")
    if not release:
        advice = "Type its time under Release. If your agent puts `release` in its metadata, each one is listed there."
        show("rollout", empty_state("When did the fix go live?", prose(advice)))
        return None
    try:
        at, pair = (None, release) if "=" in release else (release, None)
        rollout = timeline.rollout(
            finding, at=at, release=pair, by=None if by == _USUAL_ENTRY else by, none_deleted=none_deleted
        )
    except ForensicsError as error:
        show("rollout", problem(error))
        return None
    with beside:
        download("Rollout record", file_name("rollout", finding.id, suffix="md"), rollout.to_markdown)
    show("rollout", _outcome(rollout), _counts(rollout))
    return rollout


def _outcome(rollout: Rollout) -> Child:
    lines = [el("p", text) for text in ([prose(f"{facts(rollout)['Arrival']}.")] if rollout.delivery else [])]
    for label, threads in (
        ("New since the release", rollout.affected),
        ("Inherited from before it", rollout.inherited),
    ):
        each = [link(links.to("thread", thread=thread), thread) for thread in threads[:_MOST_THREADS]]
        more = f"and {len(threads) - _MOST_THREADS:,} more" if threads[_MOST_THREADS:] else None
        lines += [el(".row.small", f"{label}:", each, more)] if threads else []
    if key := rollout.suggested_by:
        said = prose(f"The counts differ by `{key}`. ")
        lines.append(el("p.small", said, link(links.here(by=key), "See each")))
    unproven = [el("h3", "Still unproven"), bullets(rollout.unproven)] if rollout.unproven else None
    verdict = el("p.verdict", rollout.outcome.replace("-", " ").capitalize())
    return el(f".banner.{_TONES[rollout.outcome]}", verdict, el("p.lead", prose(rollout.reason)), lines, unproven)


def _counts(rollout: Rollout) -> Child:
    header, rows = count_table(rollout)
    cells = ([*row[:-2], pill(row[-2], _TONES.get(row[-2], "gray")) if row[-2] else None, row[-1]] for row in rows)
    return [table(header, cells), el("p.muted.small", prose(f"Counted: {facts(rollout)['Counted']}."))]
