"""The `ui` and `samples` commands."""

import shutil
import socket
from contextlib import suppress
from pathlib import Path

import click

from forensics.bundled import DASHBOARD, SAMPLE_DATABASE, SAMPLES
from forensics.cli.options import command, format_option, graph_option, python_option, section, settings_option
from forensics.cli.output import print_json, say, warn
from forensics.config.contract import Contract
from forensics.config.settings import Settings
from forensics.core.errors import ConfigError
from forensics.core.hosts import is_loopback
from forensics.sources import SeveralDatabasesError, locate, open_source
from forensics.sources.output_file import check_new_folder

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


@command(example="forensics ui runs.db --graph agent.py:graph --baseline-ref HEAD")
@click.argument("sources", metavar="[SOURCE]...", nargs=-1)
@graph_option()
@click.option("--baseline", metavar="G", help="The old code, for Verify fix.")
@click.option("--baseline-ref", metavar="GITREF", help="Take the old code from git: --graph as it was at this ref.")
@click.option("--contract", metavar="FILE", help="A state contract.")
@click.option("--store", metavar="SOURCE_OR_FILE", help="For the Store page: a long-term store that is kept apart.")
@python_option
@section(
    "The server",
    click.option("--port", type=click.IntRange(1, 65535), help="[default: 8501, or the next free one]"),
    click.option("--no-browser", is_flag=True, help="Do not open a browser."),
)
@section(
    "Hosting for a team",
    click.option("--shared", is_flag=True, help="Open only these sources, with replay and reveal off."),
    click.option("--host", default="127.0.0.1", show_default=True, help="Any beyond loopback implies --shared."),
    click.option("--allowed-host", "names", metavar="NAME", multiple=True, help="A name that visitors reach it by."),
    click.option("--allow-replay", is_flag=True, help="When shared, let visitors run replays, which run code here."),
    click.option("--allow-reveal", is_flag=True, help="When shared, let visitors reveal secrets."),
)
@settings_option
def ui(
    sources: tuple[str, ...],
    port: int | None,
    host: str,
    names: tuple[str, ...],
    no_browser: bool,
    **choices: str | bool | None,
) -> None:
    """Open the dashboard. With no SOURCE, it shows the samples."""
    _check_before_serving(sources, choices)
    if not is_loopback(host):
        warn("Note: the dashboard has no login of its own. Anyone who can reach this address can read the sources.")
    if names or not is_loopback(host):  # only a proxy or a network brings other names, and with them other people
        choices["shared"] = True
    server = _server_flags(host, port, names, is_headless=no_browser or bool(choices["shared"]))
    flags = {f"--{name.replace('_', '-')}": value for name, value in choices.items() if value}
    script = [flag if value is True else f"{flag}={value}" for flag, value in flags.items()]

    from streamlit.web.cli import main as streamlit

    # In this process, so that a password in SOURCE is never put on another command line.
    streamlit(["run", str(DASHBOARD), *server, "--", *script, *sources], prog_name="streamlit", standalone_mode=False)


def _server_flags(host: str, port: int | None, names: tuple[str, ...], *, is_headless: bool) -> list[str]:
    flags = [f"--server.address={host}"]
    if port:
        flags.append(f"--server.port={port}")
    if is_headless:
        flags.append("--server.headless=true")
    if not is_loopback(host):
        names = (*names, socket.gethostname())
        flags.append(f"--browser.serverAddress={names[0]}")  # or Streamlit asks a web service for the public address
    return flags + [f"--server.allowedHosts={name}" for name in dict.fromkeys([*_LOOPBACK_NAMES, host, *names])]


def _check_before_serving(sources: tuple[str, ...], choices: dict[str, str | bool | None]) -> None:
    """Raise for a wrong path or file now, so that it is reported in the terminal where it was typed."""
    if choices["baseline"] and choices["baseline_ref"]:
        raise ConfigError("Give either --baseline or --baseline-ref, not both.")
    Settings.load(str(choices["settings"] or ""))
    if choices["contract"]:
        Contract.load(str(choices["contract"]))
    if choices["store"]:
        locate(str(choices["store"]))
    for source in sources:
        with suppress(SeveralDatabasesError):  # the dashboard offers them
            open_source(source)


@command(example="forensics samples demo")
@click.argument("folder", type=click.Path(path_type=Path), default="sample_checkpoints")
@format_option()
def samples(folder: Path, form: str) -> None:
    """Copy the sample agents and their database into a new folder."""
    check_new_folder(folder)
    try:
        shutil.copytree(SAMPLES, folder, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)
    except OSError as error:
        raise ConfigError(f"Cannot write to {folder}: {error.strerror}. Name another folder.") from None
    database = folder / SAMPLE_DATABASE.name
    if form == "json":
        print_json({"database": str(database)})
    else:
        say(f"Copied. Try: forensics check {database}")
