"""Prints a size review, or writes it to a file."""

import io
import sys
from contextlib import redirect_stdout
from pathlib import Path

from forensics.cli.output import paragraph, print_json, say, table, warn
from forensics.core.wording import count
from forensics.output.records import record
from forensics.sizes.compare import Result, review_in
from forensics.sizes.render.page import render_html
from forensics.sizes.render.spreadsheet import render_csv
from forensics.sizes.render.summary import Figure, summarise
from forensics.sizes.render.tables import Table, detail_tables, headline, notices_of
from forensics.sizes.review import Review
from forensics.sources.output_file import write_output

_BAR_WIDTH = 20


def deliver(result: Result, form: str, output: Path | None) -> None:
    if output is None:
        _print(result, form)
    else:
        with redirect_stdout(io.StringIO()) as text:
            _print(result, form)
        write_output(output, text.getvalue())
        warn(f"Wrote {output}.")
    if output or form != "text":  # whoever reads the log of a failed job must see why
        warn(*(f"Note: {notice}" for notice in notices_of(result)))
        if review := review_in(result):
            warn(*(f"Over budget: {breach.summary}" for breach in review.breaches))


def _print(result: Result, form: str) -> None:
    if form == "json":
        print_json(record(result))
    elif form == "text":
        _print_text(result)
    else:
        # These are files, whatever the terminal's encoding and line ends.
        getattr(sys.stdout, "reconfigure", lambda **_: None)(encoding="utf-8", errors="backslashreplace", newline="")
        sys.stdout.write(render_csv(result) if form == "csv" else render_html(result))


def _print_text(result: Result) -> None:
    paragraph(headline(result), bold=True)
    summary = summarise(result)
    if summary.figures:
        _print_figures(summary.figures)
    if review := review_in(result):
        _print_budgets(review)
    tables = (*summary.tables, *detail_tables(result))
    for one in tables:
        _print_table(one)
    notes = notices_of(result) + [f"{one.title}: {one.note}" for one in tables if one.note and one.rows]
    if isinstance(result, Review):
        notes += [f"{advice.action}: {advice.caveat}" for advice in result.advice]
    say("\nNotes", bold=True, underline=True)
    for note in notes:
        paragraph(note, "- ", dim=True)


def _print_figures(figures: tuple[Figure, ...]) -> None:
    say()
    label, value = max(len(one.label) for one in figures), max(len(one.value) for one in figures)
    for figure in figures:
        paragraph(figure.note, f"{figure.label:<{label}}  {figure.value:<{value}}  ")


def _print_budgets(review: Review) -> None:
    if review.budgets:
        say()
        for breach in review.breaches:
            paragraph(breach.summary, "Over budget: ", fg="red", bold=True)
        say(f"{count(review.budgets, 'budget')} tested, {len(review.breaches) or 'none'} exceeded.", bold=True)
    if review.unproven:
        say(f"Not shown to be within budget: {', '.join(review.unproven)}. The notes say why.", fg="red", bold=True)


def _print_table(one: Table) -> None:
    say(f"\n{one.title}", bold=True, underline=True)
    if not one.rows:
        paragraph(one.note)
        return
    lines = [[name.upper() for name in one.header], *one.rows]
    widths = [max(len(line[n]) for line in lines) if side == ">" else 0 for n, side in enumerate(one.align)]
    header, *rows = ([cell.rjust(width) for cell, width in zip(line, widths, strict=True)] for line in lines)
    if one.bars:
        header.insert(2, "")
        for row, length in zip(rows, one.lengths, strict=True):
            row.insert(2, "█" * round(length * _BAR_WIDTH))
    table(header, rows)
