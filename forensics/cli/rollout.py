"""The `trend` and `rollout` commands."""

from typing import Any

import click

from forensics.cli.options import (
    command,
    contract_option,
    format_option,
    graph_option,
    import_options,
    on_source,
    scan_options,
    stack,
)
from forensics.cli.output import paragraph, print_json, progress_line, say, table, warn
from forensics.core.times import FORMS, show_time
from forensics.core.wording import count
from forensics.investigation import Investigation
from forensics.output.records import record
from forensics.watch.cause import title
from forensics.watch.record import Rollout, count_table, facts
from forensics.watch.timeline import Timeline
from forensics.watch.trend import Trend

_BARS = "▁▂▃▄▅▆▇█"
_COLOURS = {"fixed": "green", "still-happening": "red", "too-early": "yellow"}

# A finding's id can depend on these, so they must be those of the check that gave it.
check_options = stack(
    graph_option(),
    click.option("--graph-ref", metavar="GITREF", help="Take --graph as it was at this ref."),
    import_options,
    contract_option,
    scan_options,
)


def _timeline(investigation: Investigation, choices: dict[str, Any]) -> Timeline:
    with progress_line("Checked") as progress:
        checked = investigation.check(progress=progress, also=["timeline"], **choices)
    warn(*(f"Note: {notice}" for notice in checked.notices))
    with progress_line("Counted") as progress:
        return investigation.timeline(checked, progress=progress)


@command(example="forensics rollout runs.db 3b0c6183b5 --release release=1.5.0 --by channel")
@on_source
@click.argument("finding")
@click.option("--at", metavar="TIME", help=f"When the fix went live: {FORMS}.")
@click.option("--release", metavar="KEY=VALUE", help="Or the release, as the threads' metadata names it.")
@click.option("--by", metavar="KEY", help="The metadata key of the entry point. [default: each key that may be]")
@click.option("--none-deleted", is_flag=True, help="No thread was ever deleted, so trust the old rate as stored.")
@check_options
@format_option("markdown")
def rollout(
    investigation: Investigation,
    finding: str,
    at: str | None,
    release: str | None,
    by: str | None,
    none_deleted: bool,
    form: str,
    **choices: Any,
) -> None:
    """Count a finding before and after a release. Exits 0 only if it is fixed."""
    result = _timeline(investigation, choices).rollout(
        finding, at=at, release=release, by=by, none_deleted=none_deleted
    )
    if form == "json":
        print_json(record(result))
    elif form == "markdown":
        say(result.to_markdown(), nl=False)
    else:
        _print_rollout(result)
    click.get_current_context().exit(0 if result.outcome == "fixed" else 1)


def _print_rollout(result: Rollout) -> None:
    say(f"{result.outcome}  {result.title}  [{result.finding}]", fg=_COLOURS[result.outcome], bold=True)
    paragraph(result.reason, "  ")
    for label, text in facts(result).items():
        paragraph(text, f"  {label}: ")
    say()
    header, rows = count_table(result)
    table([name.upper() for name in header], rows)
    if result.unproven:
        say("\nStill unproven", bold=True)
        for line in result.unproven:
            paragraph(line, "  ")
    if result.suggested_by:
        say(f"\nThe counts differ by `{result.suggested_by}`. Add --by {result.suggested_by} to see each.")


@command(example="forensics trend runs.db 3b0c6183b5")
@on_source
@click.argument("finding", required=False)
@check_options
@format_option()
def trend(investigation: Investigation, finding: str | None, form: str, **choices: Any) -> None:
    """Show each finding over time, or one finding in full: threads affected against threads exposed."""
    timeline = _timeline(investigation, choices)
    trends = [timeline.trend(one) for one in ([finding] if finding else timeline.findings)]
    if form == "json":
        print_json({"trends": trends})
    elif finding:
        _print_trend(trends[0])
    elif trends:
        rows = (
            (f.id, title(f), f.key or f.node, t.affected, t.exposed, *map(show_time, (t.first_seen, t.last_seen)))
            for f, t in zip(timeline.findings, trends, strict=True)
        )
        header = ["FINDING", "CHECK", "ON", "AFFECTED", "EXPOSED", "FIRST SEEN", "LAST SEEN", "SHARE AFFECTED"]
        table(header, ((*row, _bars(one)) for row, one in zip(rows, trends, strict=True)))
        for one in (one for one in trends if one.remark):
            paragraph(str(one.remark), f"{one.finding}: ")
    else:
        say("No findings.")


def _bars(one: Trend) -> str:
    """A blank is a period with no exposed thread, and a dot one with no affected thread."""
    return "".join(
        _BARS[(len(_BARS) * p.affected - 1) // p.exposed] if p.affected else "·" if p.exposed else " "
        for p in one.periods
    )


def _print_trend(one: Trend) -> None:
    seen = f"First seen {show_time(one.first_seen)}, last seen {show_time(one.last_seen)} UTC."
    say(f"Affected: {one.affected:,} of {count(one.exposed, 'exposed thread')}. {seen}", bold=True)
    if one.remark:
        paragraph(one.remark)
    rows = []
    for period in one.periods:
        new = [str(r) for r in one.releases if 0 <= (r.at - period.start).total_seconds() < one.period_seconds]
        if period.exposed or new:
            rows.append((show_time(period.start), period.affected, period.exposed, ", ".join(new[-3:])))
    table(["FROM (UTC)", "AFFECTED", "EXPOSED", "FIRST SEEN"], rows)
