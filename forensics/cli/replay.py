"""replay and verify."""

import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import click

from forensics.cli.options import (
    STEP_OR_ID,
    allow_writes_option,
    contract_option,
    format_option,
    graph_option,
    on_source,
    pairs,
    parse_json,
    python_option,
    reveal_option,
    stack,
)
from forensics.cli.output import COLOURS, paragraph, print_json, progress_line, say, table, warn
from forensics.config.contract import Contract
from forensics.core.errors import ConfigError
from forensics.core.wording import count
from forensics.diagnosis.finding import Finding
from forensics.investigation import Investigation
from forensics.output.replay import batch_json, plan_json, result_json, verify_json
from forensics.replay.observations import how_tasks_ran, observations, tracebacks
from forensics.replay.options import ReplayOptions
from forensics.replay.plan import BatchPlan, Plan
from forensics.replay.run import Run
from forensics.verdict.differences import Difference
from forensics.verify import ReplayResult, came_out_otherwise, untested_in_all

_MOST_LINES, _MOST_DIFFERENCES = 30, 12

plan_option = click.option("--plan", "only_plan", is_flag=True, help="Print what would run, and run no step.")
baseline_options = stack(
    click.option("--baseline", metavar="G", help="The old code, which must reproduce the fault."),
    click.option("--baseline-ref", metavar="GITREF", help="The old code from git: --graph at this ref, or `recorded`."),
)
run_options = stack(
    python_option,
    click.option("--context", metavar="JSON", help="The runtime context for both runs. It is never stored."),
    click.option("--config", metavar="JSON", help="Overrides stored `configurable` values; null removes one."),
    click.option("--contexts", metavar="FILE", help="A JSON file with the context of each thread, by thread id."),
    click.option("--store", metavar="SOURCE_OR_FILE", help="Fill the long-term store from here. It starts empty."),
    click.option("--serve", metavar="NODE", multiple=True, help="Give this node its recorded writes, even if changed."),
    click.option("--live-node", "live_nodes", metavar="NODE", multiple=True, help="Really run this node."),
    click.option("--live-tool", "live_tools", metavar="NAME", multiple=True, help="Really run this tool; '*' for all."),
    click.option("--recorded-tool", "recorded_tools", metavar="NAME", multiple=True, help="Never run this tool."),
    click.option("--reply", "replies", metavar="NODE=JSON", multiple=True, help="The model's next reply in this node."),
    click.option(
        "--live-model-in", metavar="NODE", multiple=True, help="Call the real model in this node. It is billed."
    ),
    click.option("--live-model", is_flag=True, help="Call the real model in every node that runs. It is billed."),
    click.option("--allow-network", is_flag=True, help="Let the agent's code connect out and start programs."),
    allow_writes_option,
    click.option("--max-steps", type=click.IntRange(1), help="For each turn. [default: its recorded steps plus 25]"),
    click.option("--timeout", type=click.FloatRange(1), default=120, show_default=True, help="Seconds for each run."),
)
debug_option = click.option("--debug", metavar="NODE", help="Open your debugger in this node or tool of the new code.")
replay_options = stack(
    baseline_options,
    click.option("--key", help="Judge this key, not the thread's root finding."),
    click.option("--expect", metavar="KEY=JSON", multiple=True, help="A value that the final state must have."),
    click.option("--input", metavar="JSON", help="Merged into the candidate's first input: a caller's fix."),
    click.option("--accept", metavar="PATH", multiple=True, help="A difference that is meant, as the output names it."),
    click.option("--strict", is_flag=True, help="Accept no new value that was not stated with --expect or --accept."),
    run_options,
    debug_option,
)


def read_options(given: dict[str, Any]) -> ReplayOptions:
    """Takes whichever of the replay options the command has."""
    options = {name: value for name, value in given.items() if value is not None}
    for name in options.keys() & {"input", "context", "config"}:
        options[name] = parse_json(options[name], f"--{name}")
    if "contexts" in options:
        options["contexts"] = parse_json(f"@{options['contexts'].removeprefix('@')}", "--contexts")
    expected = pairs(options.get("expect", ()), "--expect")
    options["expect"] = {key: json_or_text(text, f"--expect {key}") for key, text in expected.items()}
    replies: dict[str, list[Any]] = {}
    for reply in options.get("replies", ()):
        ((node, text),) = pairs((reply,), "--reply").items()
        replies.setdefault(node, []).append(json_or_text(text, f"--reply {node}"))
    return ReplayOptions(**{"graph": "", **options, "replies": replies})  # `packet` needs no graph


def json_or_text(text: str, flag: str) -> Any:
    try:
        return parse_json(text, flag)
    except ConfigError:
        if text.startswith(("@", "[", "{", '"', "'")) or text in ("True", "False", "None"):
            raise
        return text  # the shell has eaten the quotes of status="paid"


@click.command(epilog="Example: forensics replay runs.db ticket-1042 --graph agent.py:graph --baseline-ref HEAD")
@on_source
@click.argument("thread")
@graph_option(required=True)
@click.option("--checkpoint", metavar="STEP|ID", help=f"Start here, not where the fault began. {STEP_OR_ID}")
@replay_options
@contract_option
@plan_option
@reveal_option
@format_option()
def replay(
    investigation: Investigation, thread: str, contract: Contract | None, only_plan: bool, form: str, **given: Any
) -> None:
    """Re-run a thread through your graph, and judge the fix."""
    options = read_options(given)
    if only_plan:
        plan = investigation.plan(thread, options, contract=contract)
        if form == "json":
            print_json({"plan": plan_json(plan)})
        else:
            _print_plan(plan)
        return
    result = investigation.replay(thread, options, contract=contract, on_plan=_announcer(form))
    if form == "json":
        print_json(result_json(result))
    else:
        _print_run("Baseline", result.baseline)
        _print_run("Candidate", result.candidate)
        print_differences(result.differences)
        _print_not_tested(result.not_tested)
        if result.cause:
            paragraph(result.cause, "\nCause: ")
        say(f"\n{result.verdict}", fg=COLOURS[result.verdict], bold=True)
        paragraph(result.reason, "  ")
    click.get_current_context().exit(0 if result.ok else 1)


def _announcer(form: str) -> Callable[[Plan | BatchPlan], None]:
    """Stdout holds one object in JSON, so there only the warnings come first."""
    if form == "text":
        return _print_plan
    return lambda plan: warn(*(f"Warning: {warning}" for warning in plan.warnings))


def _print_plan(plan: Plan | BatchPlan) -> None:
    say("Plan", bold=True)
    if isinstance(plan, Plan) and plan.fault:
        paragraph(plan.fault.summary, "  Fault: ")
    for sentence in plan.sentences():
        paragraph(sentence, "  ")
    for warning in plan.warnings:
        paragraph(warning, "  Warning: ", fg="yellow")


def _print_run(title: str, run: Run | None) -> None:
    if run is None:
        return
    say(f"\n{title}: {run.manifest.file}", bold=True)
    paragraph(how_tasks_ran(run), "  ")
    lines = observations(run)
    for line in lines[:_MOST_LINES]:
        paragraph(line, "  ")
    if lines[_MOST_LINES:]:
        say(f"  and {len(lines) - _MOST_LINES:,} more, which --format json lists.")
    for trace in tracebacks(run)[:1]:
        say(textwrap.indent(trace.rstrip(), "    "), dim=True)


def print_differences(differences: Sequence[Difference]) -> None:
    """Those that need the reader's eye come first, and those that only follow from others are counted."""
    own = [one for one in differences if one.reason not in ("follows", "noise")]
    own.sort(key=lambda one: (one.reason is not None, one.reason != "unvouched"))
    if differences:
        say("\nDifferences", bold=True)
    for one in own[:_MOST_DIFFERENCES]:
        colour = "red" if one.reason is None else "yellow" if one.reason == "unvouched" else None
        paragraph(f"Turn {one.turn}, {one.sentence()}.", f"  {one.reason or 'no reason':<10} ", fg=colour)
    if rest := len(differences) - len(own[:_MOST_DIFFERENCES]):
        what = "more" if own[_MOST_DIFFERENCES:] else "more, caused by these or by noise"
        what = what if own else "caused by noise or by other input"
        say(f"  {rest:,} {what}, which --format json lists.", dim=True)


def _print_not_tested(sentences: Sequence[str]) -> None:
    if sentences:
        say("\nNot tested", bold=True)
    for sentence in sentences:
        paragraph(sentence, "  ")


@click.command(epilog="Example: forensics verify runs.db 3f9c2a71be --graph agent.py:graph --baseline-ref HEAD")
@on_source
@click.argument("finding_id", metavar="FINDING")
@graph_option(required=True)
@replay_options
@contract_option
@click.option("--healthy", type=click.IntRange(0), default=3, show_default=True, help="Healthy threads to replay too.")
@click.option("--limit", type=click.IntRange(1), help="Replay only the latest so many of the finding's threads.")
@plan_option
@format_option()
def verify(
    investigation: Investigation, finding_id: str, contract: Contract | None, only_plan: bool, form: str, **given: Any
) -> None:
    """Replay every thread of a finding, and some healthy ones. FINDING is an id from `check`."""
    scope = {"healthy": given.pop("healthy"), "limit": given.pop("limit"), "contract": contract}
    options = read_options(given)
    finding = _look_up(investigation, finding_id, options, contract)
    if form == "text":
        paragraph(finding.summary, "Finding: ")
    if only_plan:
        batch = investigation.plan_verify(finding, options, **scope)
        if form == "json":
            print_json(batch_json(batch))
        else:
            _print_plan(batch)
        return
    with progress_line("Replayed") as progress:
        results = investigation.verify(finding, options, progress=progress, on_plan=_announcer(form), **scope)
    fixed = not any(result.fails_verify for result in results)
    if form == "json":
        print_json(verify_json(results))
    else:
        _print_verdicts(results, len(finding.threads))
    click.get_current_context().exit(0 if fixed else 1)


def _look_up(
    investigation: Investigation, finding_id: str, options: ReplayOptions, contract: Contract | None
) -> Finding:
    with progress_line("Checked") as progress:
        result = investigation.check(contract=contract, progress=progress)
    if all(finding.id != finding_id for finding in result.findings):  # the id may come from `check --graph`
        old = options.baseline or options.graph
        result = investigation.check(
            graph=old, graph_ref=options.baseline_ref, python=options.python, contract=contract
        )
    return result.finding(finding_id)


def _print_verdicts(results: list[ReplayResult], total: int) -> None:
    say()
    rows = ((r.thread_id, "healthy" if r.was_healthy else "affected", r.verdict, r.reason) for r in results)
    table(["THREAD", "WAS", "VERDICT", "REASON"], rows)
    _print_not_tested(untested_in_all(results))
    affected = [result for result in results if not result.was_healthy]
    healthy = [result for result in results if result.was_healthy]
    broken = sum(map(came_out_otherwise, healthy))
    summary = f"Fixed in {sum(result.ok for result in affected)} of {count(len(affected), 'affected thread')}"
    if healthy:
        summary += f"; {broken} of {count(len(healthy), 'healthy thread')} changed"
    if unproven := sum(not (result.ok or came_out_otherwise(result)) for result in healthy):
        summary += f", and {unproven} proved nothing"
    left_out = f" {total - len(affected):,} more were not replayed." if len(affected) < total else ""
    say(f"\n{summary}.{left_out}", bold=True)
