"""impact and what-if."""

import textwrap
from pathlib import Path
from typing import Any

import click

from forensics.cli.options import (
    STEP_OR_ID,
    format_option,
    graph_option,
    guard_output,
    on_source,
    pairs,
    reveal_option,
    scan_options,
)
from forensics.cli.output import COLOURS, paragraph, print_json, progress_line, say
from forensics.cli.replay import baseline_options, debug_option, json_or_text, read_options, run_options
from forensics.cli.threads import thread_filters
from forensics.core.errors import ConfigError
from forensics.core.values import preview
from forensics.core.wording import count
from forensics.impact.choose import SAMPLE
from forensics.impact.result import Impact
from forensics.impact.what_if import WhatIf
from forensics.investigation import Investigation
from forensics.output.impact import impact_json, impact_junit, impact_markdown, what_if_json
from forensics.sources.output_file import write_output

_FILTERS = ("status", "since", "until", "contains", "key", "text")
_MOST_SHOWN = 20


@click.command(epilog="Example: forensics impact runs.db --graph agent.py:graph --baseline-ref main --since 7d")
@on_source
@graph_option()
@baseline_options
@thread_filters
@click.option("--all", "takes_all", is_flag=True, help="Replay every matching thread, and no sample.")
@click.option(
    "--sample", type=click.IntRange(1), default=SAMPLE, show_default=True, help="Threads to take beside paused ones."
)
@click.option("--seed", type=int, default=0, show_default=True, help="Another number takes another sample.")
@click.option("--accept", metavar="PATH", multiple=True, help="A difference that is meant, as the output names it.")
@click.option("--strict", is_flag=True, help="Fail on threads that are unknown, too.")
@click.option("--junit", type=click.Path(path_type=Path, dir_okay=False), help="Also write JUnit XML to this file.")
@click.option(
    "--save",
    type=click.Path(path_type=Path, file_okay=False),
    metavar="FOLDER",
    help="Replay nothing. Save the chosen threads, masked, as packets in a new folder, which opens as a SOURCE.",
)
@run_options
@reveal_option
@scan_options
@format_option("markdown", "junit")
def impact(investigation: Investigation, form: str, junit: Path | None, save: Path | None, **given: Any) -> None:
    """Show what a change of code would do to recorded threads."""
    guard_output(junit)
    chosen = {name: given.pop(name) for name in (*_FILTERS, "sample", "seed")}
    chosen |= {
        "metadata": pairs(given.pop("metadata"), "--metadata"),
        **({"sample": None} if given.pop("takes_all") else {}),
    }
    if save:
        files = investigation.save_threads(save, **chosen)
        if form == "json":
            print_json({"folder": str(save), "packets": len(files)})
        else:
            say(
                f"Saved {count(len(files), 'thread')} in {save}. They hold conversation text, so read before you share."
            )
        return
    if not given["graph"]:
        raise ConfigError("Name the new code with --graph, such as --graph agent.py:graph.")
    with progress_line("Replayed") as progress:
        found = investigation.impact(read_options(given), progress=progress, **chosen)
    if form == "json":
        print_json(impact_json(found))
    elif form == "text":
        _print_impact(found)
    else:
        say(impact_markdown(found) if form == "markdown" else impact_junit(found), nl=False)
    if junit:
        write_output(junit, impact_junit(found))
    click.get_current_context().exit(0 if found.ok else 1)


def _print_impact(found: Impact) -> None:
    if paused := found.paused_summary():
        say(f"{paused}\n", bold=True)
    for group in found.groups[:_MOST_SHOWN]:
        title = f"{group.outcome}: {count(len(group.threads), 'thread')}{', accepted' * group.accepted}"
        say(title, bold=True, fg=None if group.accepted else COLOURS[group.outcome])
        paragraph(group.summary, "  ")
        more = f" and {len(group.threads) - 3:,} more" if group.threads[3:] else ""
        paragraph(f"{', '.join(group.threads[:3])}{more}", "  Threads: ")
        if group.accept:
            paragraph(group.accept, "  If it is meant: ")
        say()
    if rest := found.groups[_MOST_SHOWN:]:
        say(f"There are {count(len(rest), 'more group')}, which --format json lists.\n")
    _print_list("Changed code that no thread reached", found.not_reached)
    for notice in found.notices:
        paragraph(notice + (" Use --all for every thread." if "left out" in notice else ""), "Note: ")
    say(found.headline(), bold=True)


def _print_list(title: str, lines: Any) -> None:
    if lines:
        say(title, bold=True)
        for line in lines:
            paragraph(line, "  ")
        say()


@click.command(
    "what-if", epilog="Example: forensics what-if runs.db t-1 --graph agent.py --checkpoint 3 --set cart.total=0"
)
@on_source
@click.argument("thread")
@graph_option(required=True)
@click.option("--checkpoint", metavar="STEP|ID", required=True, help=f"Where to edit. {STEP_OR_ID}")
@click.option("--set", "edits", metavar="PATH=JSON", multiple=True, required=True, help="A new value. May be repeated.")
@run_options
@debug_option
@reveal_option
@format_option()
def what_if(investigation: Investigation, thread: str, edits: tuple[str, ...], form: str, **given: Any) -> None:
    """Edit the state at one step of a scratch copy, run on, and see what comes out otherwise."""
    values = {path: json_or_text(text, f"--set {path}") for path, text in pairs(edits, "--set").items()}
    result = investigation.what_if(thread, values, read_options(given))
    if form == "json":
        print_json(what_if_json(result))
    else:
        _print_what_if(result)
    click.get_current_context().exit(0 if result.applied else 1)


def _print_what_if(result: WhatIf) -> None:
    _print_list(f"Applied at step {result.step}", [f"{path} = {preview(new)}" for path, new in result.applied.items()])
    _print_list("Ignored", [f"{path}: {why}" for path, why in result.ignored.items()])
    if not result.applied:
        say("No edit was applied, so nothing ran.")
        return
    effects = [f"Turn {one.turn}, {one.sentence()}." for one in result.differences if one.reason != "stated"]
    more = [f"and {len(effects) - _MOST_SHOWN:,} more, which --format json lists."] if effects[_MOST_SHOWN:] else []
    _print_list("What comes out otherwise", [*effects[:_MOST_SHOWN], *more] or ["Nothing, apart from the edit itself."])
    _print_list("Not tested", result.not_tested)
    say("This would make the same edit in production. It has not been run.", bold=True)
    say(textwrap.indent(result.update_state, "    "))
