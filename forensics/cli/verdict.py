"""Prints a plan, a review and a verdict, and asks for the approval."""

import sys
import textwrap
from collections.abc import Sequence

import click

from forensics.cli.output import COLOURS, paragraph, print_json, say, warn
from forensics.core.values import shorten
from forensics.core.wording import count
from forensics.output.replay import batch_json, plan_json
from forensics.replay.observations import how_tasks_ran, observations, tracebacks
from forensics.replay.plan import BatchPlan, Plan
from forensics.replay.run import Run
from forensics.rerun.result import ReplayResult, approval_in, review_of
from forensics.verdict.review import ReviewItem, fold
from forensics.verdict.sentences import in_full, request_diff, sentence

_MOST_ITEMS, _MOST_REPEATS, _MOST_DIFF_LINES = 12, 2, 8


def show_plan(plan: Plan | BatchPlan, form: str) -> None:
    if form == "json":
        print_json({"plan": plan_json(plan)} if isinstance(plan, Plan) else batch_json(plan))
        return
    say("Plan", bold=True)
    if isinstance(plan, Plan) and plan.fault:
        paragraph(plan.fault.summary, "  Fault: ")
    for said in plan.sentences():
        paragraph(said, "  ")
    for warning in plan.warnings:
        paragraph(warning, "  Warning: ", fg="yellow")


def announce(plan: Plan | BatchPlan, *, form: str) -> None:
    """Before any step runs. Stdout holds one object in JSON, so there only the warnings come first."""
    if form == "text":
        show_plan(plan, form)
    else:
        warn(*(f"Warning: {warning}" for warning in plan.warnings))


def print_run(title: str, run: Run | None) -> None:
    if run is None:
        return
    say(f"\n{title}: {run.manifest.file}", bold=True)
    for line in (how_tasks_ran(run), *observations(run)):
        paragraph(line, "  ")
    for trace in tracebacks(run):
        say(textwrap.indent(trace.rstrip(), "    "), dim=True)


def print_list(title: str, sentences: Sequence[str]) -> None:
    if sentences:
        say(f"\n{title}", bold=True)
    for said in sentences:
        paragraph(said, "  ")


def print_review(results: Sequence[ReplayResult], *, verbose: bool) -> None:
    """If nothing is left to review, the differences are shown all the same."""
    review = review_of(results)
    items = review or fold({result.thread_id: result.differences for result in results if not result.was_healthy})
    if items:
        say("\nReview" if review and approval_in(results) else "\nDifferences", bold=True)
    healthy = {result.thread_id for result in results if result.was_healthy}
    # An approval covers every item, so none is left out of a review.
    shown = items if verbose or approval_in(results) else items[:_MOST_ITEMS]
    for number, item in enumerate(shown, 1):
        _print_item(item, f"{number:>3}. ", verbose=verbose)
        if results[1:]:
            say(f"       {_threads(item, healthy)}", dim=True)
    if rest := len(items) - len(shown):
        say(f"     and {rest:,} more, which --verbose lists.", dim=True)


def _print_item(item: ReviewItem, label: str, *, verbose: bool) -> None:
    paragraph(in_full(item.difference, 400 if verbose else 100), label)
    lines = request_diff(item.difference)
    for line in lines if verbose else lines[:_MOST_DIFF_LINES]:
        say(f"       {line if verbose else shorten(line, 200)}", fg={"+": "green", "-": "red"}.get(line[0]))
    # A repeat that says the same of another turn is only counted.
    distinct = {sentence(item.difference): ""}
    for one in item.repeats:
        distinct.setdefault(sentence(one), in_full(one))
    repeats = list(distinct.values())[1:]
    folded = [in_full(one) for one in (*item.repeats, *item.consequences)]
    shown = folded if verbose else repeats[:_MOST_REPEATS]
    for said in shown:
        paragraph(said, "       ", dim=True)
    if hidden := len(folded) - len(shown) + (0 if verbose else len(lines[_MOST_DIFF_LINES:])):
        say(f"       {hidden:,} more folded here; --verbose shows all.", dim=True)


def _threads(item: ReviewItem, healthy: set[str]) -> str:
    names = [f"{thread} (healthy)" if thread in healthy else thread for thread in item.threads]
    names.sort(key=lambda name: not name.endswith("(healthy)"))
    return f"In {', '.join(names[:3])}{f' and {len(names) - 3:,} more' * bool(names[3:])}"


def print_verdict(verdict: str, reason: str) -> None:
    say(f"\n{verdict}", fg=COLOURS[verdict], bold=True)
    paragraph(reason, "  ")


def ask_for_approval(results: Sequence[ReplayResult]) -> list[ReplayResult] | None:
    """The results once approved, if a person at the terminal says yes."""
    approval = approval_in(results)
    if approval is None or all(result.verdict != "needs-review" for result in results):
        return None
    say(f"  If all of it is right, run this again with: --approve {approval}")
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        return None
    if not click.confirm(f"\nApprove {count(len(review_of(results)), 'item')} now?", default=False):
        return None
    return [result.approved(approval) for result in results]
