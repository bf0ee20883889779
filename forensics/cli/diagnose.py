"""check, explain, inventory and contract."""

import textwrap
from collections import Counter
from typing import Any

import click

from forensics import runner
from forensics.checks import in_use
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
from forensics.config.convert import refuse_unknown
from forensics.config.settings import Settings
from forensics.core.errors import ConfigError, NotFoundError
from forensics.core.times import show_time
from forensics.core.wording import count
from forensics.diagnosis.finding import CHECK_FAILED, SEVERITIES, Finding
from forensics.investigation import Investigation
from forensics.output.diagnose import check_json, explain_json, inventory_json
from forensics.output.records import record
from forensics.scan.findings import NEEDS_GRAPH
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
    if not result.threads:
        which = "No thread matches" if choices["since"] or choices["threads"] else "There is no thread"
        raise NotFoundError(f"{which}, so nothing was checked. {investigation.coverage()}")
    warn(*(f"Note: {notice}" for notice in result.notices))
    if form == "json":
        print_json(check_json(result))
    else:
        show = _print_concise if form == "concise" else _print_finding
        for finding in result.findings:
            show(finding)
        for sentence in result.why_skipped() if form == "text" else ():
            paragraph(sentence + (" Add --graph." if sentence.endswith(NEEDS_GRAPH) else ""), dim=True)
        tally = Counter(finding.severity for finding in result.findings)
        found = ", ".join(count(tally[severity], severity) for severity in SEVERITIES if tally[severity])
        ignored = f" The settings hide {count(result.ignored, 'occurrence')}." if result.ignored else ""
        say(f"{found or 'No findings'} in {count(result.threads, 'thread')}.{ignored}", bold=True)
        if form == "concise":
            warn(*(f"Note: {sentence}" for sentence in result.why_skipped()))
    click.get_current_context().exit(0 if result.clean else 1)


def _print_concise(finding: Finding) -> None:
    where = count(len(finding.threads), "thread") if finding.threads else "code"
    where += f", follows from {finding.caused_by}" if finding.caused_by else ""
    say(f"{finding.id} {finding.severity} {finding.title} ({where}): {finding.summary}", fg=COLOURS[finding.severity])


def _print_finding(finding: Finding) -> None:
    lead, indent = ("  which led to: ", "    ") if finding.caused_by else ("", "  ")
    say(
        f"{lead}{finding.severity}  {finding.title}  {finding.key or finding.node or ''}  [{finding.id}]",
        fg=COLOURS[finding.severity],
        bold=True,
    )
    paragraph(finding.summary, indent)
    if finding.fix and not finding.caused_by:
        paragraph(finding.fix, f"{indent}Fix: ")
    if place := finding.occurrences[0].place:
        more = f", and {len(finding.threads) - 3:,} more" if finding.threads[3:] else ""
        threads = count(len(finding.threads), "thread")
        paragraph(f"{', '.join(finding.threads[:3])}{more}", f"{indent}{threads}: ", dim=True)
        seen = f"seen {show_time(finding.first_seen)} to {show_time(finding.last_seen)} UTC"
        began = f"step {place.step} of {finding.threads[0]} ({place.checkpoint_id}); {seen}"
        paragraph(began, f"{indent}First bad: ", dim=True)
    elif finding.cause != CHECK_FAILED:
        say("  Seen in the code; no thread's rows show it.", dim=True)
    say()


@click.command(epilog="Example: forensics explain missing-key")
@click.argument("name", metavar="[CHECK]", required=False)
@settings_option
@format_option()
def explain(name: str | None, settings: str | None, form: str) -> None:
    """Explain a check, or list them all."""
    checks = in_use(Settings.load(settings))
    name = name and name.partition("/")[0]  # as a finding's title has it, with the cause
    refuse_unknown(filter(None, [name]), checks, "The command", "check")
    chosen = [checks[name]] if name else list(checks.values())
    if form == "json":
        print_json(explain_json(chosen))
        return
    for one in chosen:
        say(one.name, bold=True)
        paragraph(one.detects, "  ")
        for label, text in (("Why it hurts", one.hurts), ("Fix", one.fix)):
            if name and text:
                paragraph(text, f"  {label}: ")
        if name and one.example:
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
        found = take_inventory(runner.describe(runner.GraphRef(graph, python)), None)
    if form == "json":
        print_json(inventory_json(found))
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
        found = contract_from_graph(runner.describe(runner.GraphRef(str(graph), python)))
    if not found.keys:
        raise ConfigError("No state keys were found there, so there is nothing to write a contract about.")
    if form == "json":
        print_json(record(found))
    else:
        say("# Review this, and add max_tokens or max_bytes to give a key a budget.\n" + found.to_toml(), nl=False)
