"""check, explain, inventory and contract."""

import textwrap
from collections import Counter
from typing import Any

import click

from forensics.checks import CHECKS
from forensics.cli.first_findings import FirstFindings
from forensics.cli.options import (
    contract_option,
    format_option,
    graph_option,
    on_source,
    open_investigation,
    python_option,
    scan_options,
    settings_option,
)
from forensics.cli.output import COLOURS, paragraph, print_json, progress_line, say, table, warn
from forensics.core.errors import ConfigError
from forensics.core.times import show_time
from forensics.core.wording import count
from forensics.diagnosis.finding import SEVERITIES, Finding
from forensics.investigation import Investigation
from forensics.output.records import record
from forensics.runner import GraphRef, describe
from forensics.scan.inventory import DeclaredKey, Inventory, take_inventory
from forensics.scan.keys import contract_from_graph


@click.command(epilog="Example: forensics check runs.db --graph agent.py:graph --since 24h")
@on_source
@graph_option()
@click.option(
    "--graph-ref", metavar="GITREF", help="Take --graph as it was at this ref: the code that wrote the threads."
)
@python_option
@contract_option
@click.option(
    "--since", metavar="TIME", help="Only threads updated since: 2026-03-09T14:30 (UTC), or an age such as 6h."
)
@click.option("--thread", "threads", metavar="ID", multiple=True, help="Only this thread. May be repeated.")
@scan_options
@format_option("concise")
def check(investigation: Investigation, form: str, **choices: Any) -> None:
    """Say what is wrong, and why. Exits 1 on any error or warning."""
    with progress_line("Checked") as progress:
        result = investigation.check(progress=progress, on_partial=FirstFindings(), **choices)
    warn(*(f"Note: {notice}" for notice in result.notices))
    if form == "json":
        print_json({**record(result), "findings": [_finding_json(finding) for finding in result.findings]})
    else:
        show = _print_concise if form == "concise" else _print_finding
        for finding in result.findings:
            show(finding)
        tally = Counter(finding.severity for finding in result.findings)
        found = ", ".join(count(tally[severity], severity) for severity in SEVERITIES if tally[severity])
        ignored = f" The settings hide {count(result.ignored, 'occurrence')}." if result.ignored else ""
        say(f"{found or 'No findings'} in {count(result.threads, 'thread')}.{ignored}", bold=True)
    click.get_current_context().exit(0 if result.clean else 1)


def _finding_json(finding: Finding) -> dict[str, Any]:
    places = [
        {
            "thread_id": o.thread_id,
            "checkpoint_id": o.place.checkpoint_id,
            "namespace": o.place.namespace,
            "step": o.place.step,
        }
        for o in finding.occurrences
        if o.place
    ]
    return {**record(finding), "occurrences": places}


def _title(finding: Finding) -> str:
    return finding.check + (f"/{finding.cause}" if finding.cause else "")


def _print_concise(finding: Finding) -> None:
    where = count(len(finding.threads), "thread") if finding.threads else "code"
    say(f"{finding.id} {finding.severity} {_title(finding)} ({where}): {finding.summary}", fg=COLOURS[finding.severity])


def _print_finding(finding: Finding) -> None:
    say(
        f"{finding.severity}  {_title(finding)}  {finding.key or finding.node or ''}  [{finding.id}]",
        fg=COLOURS[finding.severity],
        bold=True,
    )
    paragraph(finding.summary, "  ")
    paragraph(finding.fix, "  Fix: ")
    if place := finding.occurrences[0].place:
        more = f", and {len(finding.threads) - 3:,} more" if finding.threads[3:] else ""
        paragraph(f"{', '.join(finding.threads[:3])}{more}", f"  {count(len(finding.threads), 'thread')}: ", dim=True)
        seen = f"seen {show_time(finding.first_seen)} to {show_time(finding.last_seen)} UTC"
        paragraph(
            f"step {place.step} of {finding.threads[0]} ({place.checkpoint_id}); {seen}", "  First bad: ", dim=True
        )
    else:
        say("  Seen in the code; no thread's rows show it.", dim=True)
    say()


@click.command(epilog="Example: forensics explain missing-key")
@click.argument("name", metavar="[CHECK]", type=click.Choice(list(CHECKS)), required=False)
@format_option()
def explain(name: str | None, form: str) -> None:
    """Explain a check, or list them all."""
    chosen = [CHECKS[name]] if name else list(CHECKS.values())
    if form == "json":
        parts = ("name", "detects", "hurts", "fix", "example")
        print_json({"checks": [{part: getattr(one, part) for part in parts} for one in chosen]})
        return
    for one in chosen:
        say(one.name, bold=True)
        paragraph(one.detects, "  ")
        if name:
            paragraph(one.hurts, "  Why it hurts: ")
            paragraph(one.fix, "  Fix: ")
            say("\n" + textwrap.indent(one.example, "    "))


@click.command(epilog="Example: forensics inventory runs.db --graph agent.py:graph")
@click.argument("source", required=False)
@graph_option(required=True)
@python_option
@settings_option
@scan_options
@format_option()
def inventory(source: str | None, graph: str, python: str | None, form: str, **given: Any) -> None:
    """List what a graph's code reads and writes. With SOURCE, exits 1 if a paused thread would not survive it."""
    if source:
        with progress_line("Read") as progress:
            found = open_investigation(source, given).inventory(graph, python=python, progress=progress)
    else:
        found = take_inventory(describe(GraphRef(graph, python)), None)
    if form == "json":
        print_json({**record(found), "faults": [_finding_json(fault) for fault in found.faults]})
    else:
        _print_inventory(found)
    click.get_current_context().exit(int(any(thread.risks for thread in found.paused or ())))


def _traits(key: DeclaredKey) -> str:
    traits = {
        "required": key.required,
        f"reducer {key.reducer}": key.reducer,
        key.channel: key.channel not in ("plain", "reducer"),
        "private": key.private,
        "not in the input": not key.in_input,
    }
    return ", ".join(trait for trait, holds in traits.items() if holds)


def _print_inventory(found: Inventory) -> None:
    rows = ((f"{key.graph} › {key.key}" if key.graph else key.key, key.type, _traits(key)) for key in found.keys)
    table(["KEY", "TYPE", ""], rows)
    say()
    table(
        ["CODE", "KIND", "ACTION", "KEY", "WHERE"],
        (
            (a.code, a.kind, a.action, a.key if a.scope == "state" else f"{a.scope}: {a.key}", a.where)
            for a in found.accesses
        ),
    )
    say()
    for fault in found.faults:
        _print_finding(fault)
    for title, lines in (("Remarks", found.remarks), ("Could not be read without running it", found.unknown)):
        if lines:
            say(title, bold=True)
            for line in lines:
                paragraph(line, "  ")
    if found.paused is not None:
        harmed = [thread for thread in found.paused if thread.risks]
        if harmed:
            say(
                f"{len(harmed):,} of {count(len(found.paused), 'paused thread')} would not survive this graph.",
                bold=True,
                fg="red",
            )
        else:
            say(
                f"{count(len(found.paused), 'paused thread')}; the graph has every top-level node "
                "and key that they need.",
                bold=True,
            )
        for thread in harmed:
            paragraph(" ".join(thread.risks), f"  {thread.thread_id}: ")


@click.command(epilog="Example: forensics contract --graph agent.py:graph > contract.toml")
@click.argument("source", required=False)
@graph_option()
@python_option
@settings_option
@scan_options
@format_option()
def contract(source: str | None, graph: str | None, python: str | None, form: str, **given: Any) -> None:
    """Print a starting contract, from a graph or from SOURCE."""
    if bool(source) == bool(graph):
        raise ConfigError("Give either SOURCE or --graph to write the contract from.")
    if source:
        with progress_line("Read") as progress:
            found = open_investigation(source, given).suggest_contract(progress=progress)
    else:
        found = contract_from_graph(describe(GraphRef(str(graph), python)))
    if not found.keys:
        raise ConfigError("No state keys were found there, so there is nothing to write a contract about.")
    if form == "json":
        print_json(record(found))
    else:
        say("# Review this, and add max_tokens or max_bytes to give a key a budget.\n" + found.to_toml(), nl=False)
