"""The size review, in the library's own tables, with links to fields and threads."""

import json

import streamlit as st

from forensics.core.values import shorten
from forensics.core.wording import count, size
from forensics.output.records import record
from forensics.sizes.advice import OVERLAP, Advice
from forensics.sizes.compare import Comparison
from forensics.sizes.fields import FieldReview, Part, Spread
from forensics.sizes.render import tables
from forensics.sizes.render.page import render_html
from forensics.sizes.render.spreadsheet import render_csv
from forensics.sizes.review import ABOUT_BYTES, BOOKKEEPING, Review
from forensics_ui import links
from forensics_ui.charts.colours import colour_of
from forensics_ui.markup import Child, el, folded, link, muted, notice, pill, prose, table
from forensics_ui.widgets.downloads import download
from forensics_ui.widgets.values import field_name

_MOST_ROWS = 60


def library_table(made: tables.Table) -> Child:
    numeric = [position for position, side in enumerate(made.align) if side == ">"]
    rows = ([shorten(cell, 200) for cell in row] for row in made.rows[:_MOST_ROWS])
    cut = f" The downloads have all {len(made.rows):,} rows." if len(made.rows) > _MOST_ROWS else ""
    return [
        el("h2", made.title),
        table(made.header, rows, numeric=numeric) if made.rows else None,
        el("p.muted.small", made.note, cut),
    ]


def size_view(review: Review) -> Child:
    largest = max([review.bookkeeping_share, *(field.share for field in review.fields)]) or 1

    def bar(share: float, colour: str) -> Child:
        drawn = el("span.share", style=f"width: {9 * share / largest:.2f}rem; background: {colour}")
        return el("span.nowrap", drawn, tables.percent(share))

    rows: list[list[Child]] = [
        [
            [link(links.here(field=field.name), field_name(field.name)), " ", _marks(field)],
            size(field.bytes),
            bar(field.share, colour_of(field.name)),
            _figure(field.latest_tokens, "median"),
            _figure(field.peak_tokens, "max"),
            _figure(field.tokens_per_turn, "max"),
            shorten(field.nodes[0].name, 40) if field.nodes else tables.NONE,
        ]
        for field in review.fields[:_MOST_ROWS]
    ]
    rest = bar(review.bookkeeping_share, "var(--st-gray-color)")
    rows.append(
        [el("span.muted", BOOKKEEPING, title=ABOUT_BYTES), size(review.bookkeeping_bytes), rest, "", "", "", ""]
    )
    header = ["Field", "On disk", "Share", "Median tokens", "Peak tokens", "Most added a turn", "Adds most"]
    cut = f" The downloads have all {len(review.fields):,} fields." if len(review.fields) > _MOST_ROWS else ""
    return [
        table(header, rows, numeric=(1, 3, 4, 5)),
        el("p.muted.small", f"Click a field for its threads and paths. Tokens by {review.tokenizer}.{cut}"),
        _advice(review),
        el("h2", "Heaviest threads"),
        _parts("Thread", review.heaviest_threads[:5], are_threads=True),
        library_table(tables.billing_table(review)),
        folded("Tokens of every field, and turns left", library_table(tables.tokens_table(review))),
        folded("What the bytes on disk include", library_table(tables.stored_table(review))),
    ]


def _marks(field: FieldReview) -> Child:
    if field.inferred:
        return pill("inferred", "violet", "A delta field. Its tokens are counted on values rebuilt from writes.")
    billed = field.billing.verdict == "tracks"
    return pill("likely billed", "orange", "Billed input tokens follow its growth.") if billed else None


def _figure(spread: Spread | None, which: str) -> str:
    return tables.number(getattr(spread, which)) if spread else tables.NONE


def _advice(review: Review, field: str | None = None) -> Child:
    cards = [_advice_card(advice) for advice in review.advice if field in (None, advice.field)]
    if not cards:
        return None
    return [el("h2", "What would cost less"), cards[:12], el("p.muted.small", f"Estimates. {OVERLAP}")]


def _advice_card(advice: Advice) -> Child:
    saving = pill(f"saves ~{size(advice.saving_bytes)}", "green")
    extent = f"{tables.percent(advice.share)} of all, in {count(advice.threads, 'thread')}. "
    title = el(".row", el("strong", prose(advice.action)), el("span.end", saving))
    return el(".box", title, el("p.muted.small", extent, prose(advice.caveat)))


def _parts(title: str, parts: tuple[Part, ...], *, are_threads: bool = False) -> Child:
    def name(part: Part) -> Child:
        return _growth_link(part.name) if are_threads else el("span.mono", shorten(part.name, 60))

    rows = [[name(part), size(part.bytes), tables.percent(part.share)] for part in parts]
    return table([title, "Bytes", "Share"], rows, numeric=(1, 2)) if rows else None


def field_view(review: Review, field: FieldReview) -> Child:
    spreads = {"Latest": field.latest_tokens, "Peak": field.peak_tokens, "Growth a turn": field.tokens_per_turn}
    rows = [[name, *(_figure(one, which) for which in ("median", "p95", "max"))] for name, one in spreads.items()]
    extent = f"{size(field.bytes)} on disk, {tables.percent(field.share)} of all, in {count(field.threads, 'thread')}"
    return [
        link(links.here(field=None), "← All fields"),
        el(".row", el("h2", field_name(field.name)), muted(extent), _marks(field), map(pill, field.labels)),
        _runway(field),
        el(
            ".columns",
            table(["Tokens", "Median", "p95", "Max"], rows, numeric=(1, 2, 3)),
            _parts("Added by", field.nodes),
        ),
        el(
            ".columns",
            _parts("Heaviest threads", field.heaviest_threads, are_threads=True),
            _parts("Heaviest paths (estimated)", field.paths),
        ),
        _advice(review, field.name),
    ]


def _runway(field: FieldReview) -> Child:
    left = field.runway
    if left is None:
        return None
    limit = f"the {left.against} of {left.limit:,} {left.unit}"
    if left.past:
        said = f"{count(left.past, 'thread')} past {limit}."
    else:
        said = f"About {count(left.turns, 'turn')} left to {limit}."
    return el("p", said, " First: ", _growth_link(left.thread_id))


def _growth_link(thread_id: str) -> Child:
    return link(links.to("thread", thread=thread_id, tab="Growth"), shorten(thread_id, 60))


def breaches_view(review: Review) -> Child:
    return [notice(breach.summary, "red") for breach in review.breaches]


def review_downloads(result: Review | Comparison) -> None:
    name = "size-comparison" if isinstance(result, Comparison) else "size-review"
    with st.container(horizontal=True):
        download("HTML report", f"{name}.html", lambda: render_html(result))
        download("CSV", f"{name}.csv", lambda: render_csv(result))
        download("JSON", f"{name}.json", lambda: json.dumps(result, default=record, indent=2))
