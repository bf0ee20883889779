"""packet."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from forensics.cli.options import STEP_OR_ID, format_option, graph_option, guard_output, on_source
from forensics.cli.output import print_json, say, warn
from forensics.cli.replay import read_options, replay_options
from forensics.core.errors import ConfigError
from forensics.incident.exported_test import identifier
from forensics.investigation import Investigation
from forensics.output.packet import export_json
from forensics.replay.options import ReplayOptions
from forensics.sources.output_file import write_output
from forensics.sources.packet_folder import SUFFIX

_TEST_PASSES = ("passes", "not-reproduced")
_MARK = 40  # bytes; all packets start alike for this long, and so do all tests


@click.command(epilog="Example: forensics packet runs.db ticket-1042 --test --graph agent.py:graph --baseline-ref HEAD")
@on_source
@click.argument("thread")
@click.option("--output", "-o", type=click.Path(path_type=Path), help="[default: THREAD.packet.json]")
@click.option("--force", is_flag=True, help="Replace an earlier packet or test of that name.")
@click.option("--shapes-only", is_flag=True, help="Names, types and sizes, with no values. It cannot be replayed.")
@click.option(
    "--test", "with_test", is_flag=True, help="Also write a pytest file beside it, and try it. Needs --graph."
)
@graph_option()
@click.option(
    "--checkpoint", metavar="STEP|ID", help=f"Keep the history from here, and start the test here. {STEP_OR_ID}"
)
@replay_options
@format_option("markdown")
def packet(
    investigation: Investigation,
    thread: str,
    output: Path | None,
    force: bool,
    shapes_only: bool,
    with_test: bool,
    form: str,
    **given: Any,
) -> None:
    """Export one incident, as a small file that opens as a SOURCE.

    With --format markdown it prints a summary for a ticket, and writes a file only if --output or --test asks for one.
    """
    if with_test and not given["graph"]:
        raise ConfigError("--test needs --graph, to name the code that the test will run.")
    options = read_options(given)
    path = output or Path(f"{identifier(thread).replace('_', '-')}{SUFFIX}")
    test = path.with_name(f"test_{identifier(path.name.partition('.')[0])}.py") if with_test else None
    writes_packet = form != "markdown" or output or with_test
    guard_output(path if writes_packet else None, kind=SUFFIX)
    guard_output(test, kind=".py")
    made = investigation.packet(thread, shapes_only=shapes_only, options=options)
    files = {path: made.to_json()} if writes_packet else {}
    if test:
        files[test] = made.regression_test(options, path.name)
    _write(files, force)
    verdicts = _try_test(path, thread, options, investigation) if test else {}
    if form == "json":
        print_json(export_json(path, test, made.notice, verdicts))
    elif form == "markdown":
        say(made.to_markdown(), nl=False)
    else:
        say(f"Wrote {' and '.join(map(str, files))}. {made.notice}")
        _print_verdicts(verdicts)
    click.get_current_context().exit(0 if _is_sound(verdicts, options) else 1)


def _print_verdicts(verdicts: dict[str, str]) -> None:
    for which, verdict in verdicts.items():
        say(f"The test {'passes' if verdict in _TEST_PASSES else 'fails'} on the {which} ({verdict}).")


def _is_sound(verdicts: dict[str, str], options: ReplayOptions) -> bool:
    """Whether the test passes on the new code alone. If not, this warns of it."""
    passes = verdicts.get("candidate", "passes") == "passes"
    if passes and verdicts.get("baseline") not in _TEST_PASSES:
        return True
    why = "`forensics replay` on the packet says why not."
    if options.input and passes:
        why = "It sends the --input itself, so it cannot show that your caller does: test the caller instead."
    warn(f"Warning: the test should fail on the old code and pass on the new. {why}")
    return False


def _write(files: dict[Path, str], force: bool) -> None:
    for path in filter(os.path.lexists, files):
        ours = path.is_file() and _start_of(path) == files[path].encode()[:_MARK]
        # Even --force replaces only what we wrote, so that a slip cannot cost a database.
        if not (force and ours):
            or_force = ", or pass --force" if ours else ""
            raise ConfigError(f"{path} already exists. Name another with --output{or_force}.")
    for path, text in files.items():
        write_output(path, text)


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(2 * _MARK).replace(b"\r", b"")[:_MARK]


def _try_test(path: Path, thread: str, options: ReplayOptions, origin: Investigation) -> dict[str, str]:
    """Return the verdict that the test would get on each graph alone."""
    packed = Investigation(path, settings=origin.settings)
    alone = replace(options, baseline=None, baseline_ref=None)
    verdicts: dict[str, str] = {}
    if options.baseline:
        verdicts["baseline"] = packed.replay(thread, replace(alone, graph=options.baseline)).verdict
    elif options.baseline_ref:  # a git ref can only be a baseline, so ask whether it reproduces the fault
        compared = packed.replay(thread, options).verdict
        verdicts["baseline"] = "still-failing" if compared == "confirmed" else compared
    return {**verdicts, "candidate": packed.replay(thread, alone).verdict}
