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
from forensics.sizes.render.summary import summarise
from forensics.sizes.review import Review
from forensics_ui import links
from forensics_ui.charts.colours import NEUTRAL, colour_of
from forensics_ui.markup import Child, el, folded, link, muted, notice, notices, pill, prose, table
from forensics_ui.widgets.downloads import download
from forensics_ui.widgets.values import field_name

_MOST_ROWS = 60


def library_table(made: tables.Table, review: Review) -> Child:
    """Draw one of the library's tables, with links to the review's fields and threads."""
    rows: list[list[Child]] = [
        [_first_cell(made, row[0], review), *(shorten(cell, 200) for cell in row[1:])] for row in made.rows[:_MOST_ROWS]
    ]
    header, align = list(made.header), list(made.align)
    for row, cells, length in zip(rows, made.rows, made.lengths, strict=False):
        row.insert(2, _bar(made, cells[0], length))
    if made.bars:
        header.insert(2, "")
        align.insert(2, "<")
    numeric = [position for position, side in enumerate(align) if side == ">"]
    return el(
        "section.stack.half" if made.bars and len(made.header) < 4 else "section.stack",
        el("h2", made.title),
        table(header, rows, numeric=numeric) if rows else None,
        _footnote(made),
    )


def _first_cell(made: tables.Table, cell: str, review: Review) -> Child:
    if made.of == "advice":
        return prose(cell)
    if made.of == "thread":
        return _growth_link(cell)
    if made.of == "field" and (field := review.field(cell)):
        return [link(links.to("fields", field=cell), field_name(cell)), " ", _marks(field) if made.bars else None]
    return shorten(cell, 200)


def _bar(made: tables.Table, name: str, length: float) -> Child:
    colour = colour_of(name) if made.of == "field" and not name.startswith("(") else NEUTRAL
    return el(".track", el("span.share", style=f"width: {100 * length:.1f}%; background: {colour}"))


def _footnote(made: tables.Table) -> Child:
    cut = f" The downloads have all {len(made.rows):,} rows." if len(made.rows) > _MOST_ROWS else ""
    return el("p.muted.small", made.note, cut) if made.note or cut else None


def review_view(result: Review | Comparison) -> Child:
    """Draw the main figures and tables, and then the details, in the order of the terminal and the HTML report."""
    review = result if isinstance(result, Review) else result.after
    summary = summarise(result)
    tiles = (
        el(".figure", el("span.muted.small", one.label), el("strong", one.value), el("span.muted.small", one.note))
        for one in summary.figures
    )
    caveats = [el("p", prose(advice.action), ". ", muted(prose(advice.caveat))) for advice in review.advice]
    return [
        el(".figures", tiles),
        [library_table(one, review) for one in summary.tables],
        folded("Before you take the advice", el(".stack.small", caveats)) if caveats and review is result else None,
        el(".tables", (library_table(one, review) for one in tables.detail_tables(result))),
        el(".stack.small", notices(tables.notices_of(result), "gray")),
    ]


def _marks(field: FieldReview) -> Child:
    if field.inferred:
        return pill(
            "rebuilt from writes", "violet", "A delta field. Its tokens are counted on values rebuilt from writes."
        )
    billed = field.billing.verdict == "tracks"
    return pill("likely billed", "orange", "Billed input tokens follow its growth.") if billed else None


def _figure(spread: Spread | None, which: str) -> str:
    return tables.number(getattr(spread, which)) if spread else tables.NONE


def _advice(review: Review, field: str) -> Child:
    cards = [_advice_card(advice) for advice in review.advice if advice.field == field]
    if not cards:
        return None
    return [el("h2", "What would cost less"), cards[:12], el("p.muted.small", f"Estimates. {OVERLAP}")]


def _advice_card(advice: Advice) -> Child:
    money = f" and {tables.dollars(advice.saving_usd)}" if advice.saving_usd else ""
    saving = pill(f"saves ~{size(advice.saving_bytes)}{money}", "green")
    extent = f"{tables.percent(advice.share)} of all, in {count(advice.threads, 'thread')}. "
    title = el(".row", el("strong", prose(advice.action)), el("span.end", saving))
    return el(".box", title, el("p.muted.small", extent, prose(advice.caveat)))


def _parts(title: str, parts: tuple[Part, ...], *, are_threads: bool = False) -> Child:
    def name(part: Part) -> Child:
        return _growth_link(part.name) if are_threads else el("code", shorten(part.name, 60))

    rows = [[name(part), size(part.bytes), tables.percent(part.share)] for part in parts]
    return table([title, "Bytes", "Share"], rows, numeric=(1, 2)) if rows else None


def field_view(review: Review, field: FieldReview) -> Child:
    spreads = {"Latest": field.latest_tokens, "Peak": field.peak_tokens, "Growth a turn": field.tokens_per_turn}
    rows = [[name, *(_figure(one, which) for which in ("median", "p95", "max"))] for name, one in spreads.items()]
    extent = f"{size(field.bytes)} on disk, {tables.percent(field.share)} of all, in {count(field.threads, 'thread')}"
    if usd := review.money.of_field(field.name):
        extent += f", and {tables.dollars(usd)} of model cost"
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
