"""report."""

import io
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from forensics.cli.options import (
    contract_option,
    format_option,
    guard_output,
    open_investigation,
    scan_options,
    settings_option,
)
from forensics.cli.output import paragraph, print_json, progress_line, say, table, warn
from forensics.config.contract import Contract
from forensics.core.errors import ConfigError
from forensics.core.times import parse_time, parse_until, show_time
from forensics.core.wording import count
from forensics.investigation import Investigation
from forensics.output.records import record
from forensics.sources.output_file import write_output

if TYPE_CHECKING:
    from forensics.sizes.compare import Comparison
    from forensics.sizes.disk import DiskUsage
    from forensics.sizes.render.tables import Table
    from forensics.sizes.review import Review

_SUFFIXES = {".json": "json", ".csv": "csv", ".html": "html", ".htm": "html"}
_NOT_OURS = (".pdf", ".xlsx", ".xls", ".docx", ".png", ".svg", ".parquet", ".xml", ".yaml", ".yml", ".tsv")
_BAR_WIDTH = 20


@click.command(epilog="Example: forensics report runs.db --contract contract.toml --output review.html")
@click.argument("source")
@click.option("--output", "-o", type=click.Path(path_type=Path), help="Write here. Its suffix picks the format.")
@click.option("--since", metavar="TIME", help="Only threads last updated since: 2026-03-09T14:30 (UTC), or 6h.")
@click.option("--until", metavar="TIME", help="Only threads last updated by then.")
@click.option("--against", metavar="EARLIER", help="Compare with a saved report (JSON or HTML), or another source.")
@click.option("--previous", is_flag=True, help="Compare with the period of the same length just before --since.")
@click.option("--split", metavar="TIME", help="Compare the threads last updated before this time with the rest.")
@click.option("--disk-only", is_flag=True, help="Only bytes by field, which Postgres adds up without sending values.")
@contract_option
@settings_option
@scan_options
@format_option("csv", "html")
def report(
    source: str, output: Path | None, against: str | None, disk_only: bool, contract: Contract | None, **given: Any
) -> None:
    """Show what each field costs, in bytes and money, and what would cost less. Exits 1 past a --contract budget."""
    from forensics.sizes.compare import previous_start
    from forensics.sizes.saved import is_saved_report, load_review

    form = given.pop("form")
    if output and click.get_current_context().get_parameter_source("form") is click.core.ParameterSource.DEFAULT:
        form = _SUFFIXES.get(output.suffix.lower(), form)
        if output.suffix.lower() in _NOT_OURS:
            raise ConfigError(f"A review cannot be written as {output.suffix}. Use .html, .csv, .json or .txt.")
    since, split = (parse_time(given.pop(name)) for name in ("since", "split"))
    until = parse_until(given.pop("until"))
    previous = given.pop("previous")
    if sum(map(bool, (against, split, previous))) > 1:
        raise ConfigError("Give one of --against, --split and --previous: a comparison has two sides.")
    if previous:
        if not since:
            raise ConfigError("--previous needs --since, which sets the period's length: --since 7d --previous.")
        since, split = previous_start(since, until), since
    if disk_only and (against or split or since or until or contract):
        raise ConfigError("--disk-only adds up the whole source. Leave it out to select, compare or test budgets.")
    if (times := [time for time in (since, split, until) if time]) != sorted(times):
        raise ConfigError("The times are out of order: --since comes first, then --split, then --until.")
    investigation = open_investigation(source, dict(given))
    saved = load_review(against) if against and is_saved_report(against) else None
    other = open_investigation(against, dict(given)) if against and not saved else None
    guard_output(output)

    result: Review | Comparison | DiskUsage
    review = None
    if disk_only:
        result = _disk_usage(investigation)
    else:
        result = review = _review(investigation, split or since, until, contract)
        if saved:
            result = _compare(saved, review, None)
        elif other or split:
            # Both bounds are inclusive, and no thread may be on both sides.
            end = split - timedelta(microseconds=1) if split else until
            result = _compare(_review(other or investigation, since, end, None), review, split)
        if contract and not review.threads:
            raise ConfigError(f"There are no threads in {review.label} to test the contract on.")
    _deliver(result, review, form, output)
    click.get_current_context().exit(int(bool(review and (review.breaches or review.unproven))))


def _review(of: Investigation, since: datetime | None, until: datetime | None, contract: Contract | None) -> "Review":
    with progress_line("Measured") as progress:
        review = of.review(since=since, until=until, contract=contract, progress=progress)
    bounds = [f"{word} {show_time(time)}" for word, time in (("from", since), ("to", until)) if time]
    return replace(review, label=f"{review.label} ({' '.join(bounds)} UTC)") if bounds else review


def _compare(before: "Review", after: "Review", split: datetime | None) -> "Comparison":
    from forensics.sizes.compare import compare

    for side in (before, after):
        if not side.threads:
            raise ConfigError(
                f"There are no threads in {side.label} to compare. `forensics threads` shows their times."
            )
    comparison = compare(before, after)
    straddling = "A thread that began before the split and went on after it counts wholly as after."
    return replace(comparison, notices=(*comparison.notices, straddling)) if split else comparison


def _disk_usage(investigation: Investigation) -> "DiskUsage":
    from forensics.sizes.disk import DiskUsage

    if (usage := investigation.disk_usage()) is not None:
        return DiskUsage.from_server(investigation.label, usage)
    warn("Note: a file keeps its fields inside each checkpoint, so every thread is read.")
    return DiskUsage.from_review(_review(investigation, None, None, None))


def _deliver(
    result: "Review | Comparison | DiskUsage", review: "Review | None", form: str, output: Path | None
) -> None:
    from forensics.sizes.render.tables import notices_of

    if output is None:
        _print(result, review, form)
    else:
        with redirect_stdout(io.StringIO()) as text:
            _print(result, review, form)
        write_output(output, text.getvalue())
        warn(f"Wrote {output}.")
    if output or form != "text":  # whoever reads the log of a failed job must see why
        warn(*(f"Note: {notice}" for notice in notices_of(result)))
        warn(*(f"Over budget: {breach.summary}" for breach in (review.breaches if review else ())))


def _print(result: "Review | Comparison | DiskUsage", review: "Review | None", form: str) -> None:
    if form == "json":
        print_json(record(result))
    elif form == "text":
        _print_text(result, review)
    else:
        if form == "csv":
            from forensics.sizes.render.spreadsheet import render_csv as render
        else:
            from forensics.sizes.render.page import render_html as render
        # These are files, whatever the terminal's encoding and line ends.
        getattr(sys.stdout, "reconfigure", lambda **_: None)(encoding="utf-8", errors="backslashreplace", newline="")
        sys.stdout.write(render(result))


def _print_text(result: "Review | Comparison | DiskUsage", review: "Review | None") -> None:
    from forensics.sizes.render.summary import summarise
    from forensics.sizes.render.tables import detail_tables, headline, notices_of

    paragraph(headline(result), bold=True)
    summary, details = summarise(result), detail_tables(result)
    if summary.figures:
        say()
        label, value = (max(len(getattr(one, part)) for one in summary.figures) for part in ("label", "value"))
        for figure in summary.figures:
            paragraph(figure.note, f"{figure.label:<{label}}  {figure.value:<{value}}  ")
    if review and review.budgets:
        say()
        for breach in review.breaches:
            paragraph(breach.summary, "Over budget: ", fg="red", bold=True)
        say(f"{count(review.budgets, 'budget')} tested, {len(review.breaches) or 'none'} exceeded.", bold=True)
    if review and review.unproven:
        say(f"Not shown to be within budget: {', '.join(review.unproven)}. The notes say why.", fg="red", bold=True)
    tables = (*summary.tables, *details)
    for one in tables:
        _print_table(one)
    notes = notices_of(result) + [f"{one.title}: {one.note}" for one in tables if one.note and one.rows]
    if review and review is result:
        notes += [f"{advice.action}: {advice.caveat}" for advice in review.advice]
    say()
    say("Notes", bold=True, underline=True)
    for note in notes:
        paragraph(note, "- ", dim=True)


def _print_table(one: "Table") -> None:
    say()
    say(one.title, bold=True, underline=True)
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
