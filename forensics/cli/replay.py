"""replay and verify."""

import textwrap
from collections.abc import Callable
from typing import Any

import click

from forensics.cli.options import (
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
from forensics.core.values import to_json
from forensics.core.wording import count
from forensics.diagnosis.finding import Finding
from forensics.diagnosis.trial import Run
from forensics.investigation import Investigation
from forensics.output.records import record
from forensics.replay import ReplayResult
from forensics.replay.observations import observations, tracebacks
from forensics.replay.options import ReplayOptions
from forensics.replay.plan import BatchPlan, Plan

_MOST_LINES = 30

plan_option = click.option("--plan", "only_plan", is_flag=True, help="Print what would run, and run no step.")
replay_options = stack(
    python_option,
    click.option("--baseline", metavar="G", help="The old code, which must reproduce the fault."),
    click.option("--baseline-ref", metavar="GITREF", help="Take the old code from git: --graph as it was at this ref."),
    click.option("--key", help="Judge this key, not the thread's root finding."),
    click.option("--expect", metavar="KEY=JSON", multiple=True, help="A value that the final state must have."),
    click.option("--input", metavar="JSON", help="Merged into the candidate's first input: a caller's fix."),
    click.option("--context", metavar="JSON", help="The runtime context for both runs. It is never stored."),
    click.option("--config", metavar="JSON", help="Overrides stored `configurable` values; null removes one."),
    click.option("--live-tool", "live_tools", metavar="NAME", multiple=True, help="Really run this tool; '*' for all."),
    click.option("--live-model", is_flag=True, help="Call the real model, with your API keys."),
    click.option("--allow-network", is_flag=True, help="Let the agent's code connect out and start programs."),
    click.option("--max-steps", type=click.IntRange(1), help="For each turn. [default: its recorded steps plus 25]"),
    click.option("--timeout", type=click.FloatRange(1), default=120, show_default=True, help="Seconds for each run."),
)


def read_options(given: dict[str, Any]) -> ReplayOptions:
    parsed = {name: parse_json(given[name], f"--{name}") for name in ("input", "context", "config") if given[name]}
    expect = {key: _expected(key, text) for key, text in pairs(given["expect"], "--expect").items()}
    plain = {name: value for name, value in given.items() if name not in ("input", "context", "config", "expect")}
    return ReplayOptions(**plain, **parsed, expect=expect)


def _expected(key: str, text: str) -> Any:
    try:
        return parse_json(text, f"--expect {key}")
    except ConfigError:
        if text.startswith(("@", "[", "{", '"', "'")) or text in ("True", "False", "None"):
            raise
        return text  # the shell has eaten the quotes of status="paid"


@click.command(epilog="Example: forensics replay runs.db ticket-1042 --graph agent.py:graph --baseline-ref HEAD")
@on_source
@click.argument("thread")
@graph_option(required=True)
@click.option("--checkpoint", metavar="ID", help="Start here, not where the fault began.")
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
            print_json({"plan": _plan_json(plan)})
        else:
            _print_plan(plan)
        return
    result = investigation.replay(thread, options, contract=contract, on_plan=_announcer(form))
    if form == "json":
        print_json(_result_json(result))
    else:
        _print_run("Baseline", result.baseline)
        _print_run("Candidate", result.candidate)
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
    say(f"\n{title}: {run.facts.file}", bold=True)
    lines = observations(run) or ["No missed read, lost change or dropped write."]
    for line in lines[:_MOST_LINES]:
        paragraph(line, "  ")
    if lines[_MOST_LINES:]:
        say(f"  and {len(lines) - _MOST_LINES:,} more, which --format json lists.")
    for trace in tracebacks(run)[:1]:
        say(textwrap.indent(trace.rstrip(), "    "), dim=True)


def _plan_json(plan: Plan) -> dict[str, Any]:
    fault = plan.fault and {
        name: getattr(plan.fault, name) for name in ("check", "severity", "key", "cause", "summary")
    }
    return {**record(plan), "fault": fault}


def _run_json(run: Run | None) -> dict[str, Any] | None:
    if run is None:
        return None
    shown = (
        "kind",
        "name",
        "turn",
        "live",
        "state_keys",
        "context_type",
        "reads",
        "lost",
        "dropped",
        "error",
        "traceback",
    )
    return {
        "file": run.facts.file,
        "packages": run.facts.packages,
        "calls": [{name: getattr(call, name) for name in shown} for call in run.calls],
        "stops": run.stops,
        "turns": run.turns,
        "values": to_json(run.history.latest.values),
    }


def _result_json(result: ReplayResult) -> dict[str, Any]:
    return {
        **{name: getattr(result, name) for name in ("thread_id", "verdict", "reason", "cause")},
        "plan": result.plan and _plan_json(result.plan),
        "baseline": _run_json(result.baseline),
        "candidate": _run_json(result.candidate),
    }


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
            print_json({"plans": [_plan_json(plan) for plan in batch.plans], "skipped": batch.skipped})
        else:
            _print_plan(batch)
        return
    with progress_line("Replayed") as progress:
        results = investigation.verify(finding, options, progress=progress, on_plan=_announcer(form), **scope)
    # A healthy thread that leaves its recording proves nothing, and is no evidence against the fix either.
    fixed = all(r.verdict != "still-failing" if r.was_healthy else r.ok for r in results)
    if form == "json":
        parts = ("thread_id", "was_healthy", "verdict", "reason")
        print_json({"fixed": fixed, "results": [{name: getattr(r, name) for name in parts} for r in results]})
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
    affected = [result for result in results if not result.was_healthy]
    healthy = [result for result in results if result.was_healthy]
    broken = sum(result.verdict == "still-failing" for result in healthy)
    summary = f"Fixed in {sum(result.ok for result in affected)} of {count(len(affected), 'affected thread')}"
    if healthy:
        summary += f"; {broken} of {count(len(healthy), 'healthy thread')} broke"
    if unproven := sum(result.verdict == "inconclusive" for result in healthy):
        summary += f", and {unproven} proved nothing"
    left_out = f" {total - len(affected):,} more were not replayed." if len(affected) < total else ""
    say(f"\n{summary}.{left_out}", bold=True)
