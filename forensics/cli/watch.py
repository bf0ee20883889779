"""The `watch` command."""

import json
import re
import signal
import sys
import time
from pathlib import Path

import click

from forensics.cli.options import command, contract_option, guard_output, settings_option
from forensics.cli.output import say, warn
from forensics.config.contract import Contract
from forensics.config.settings import Settings
from forensics.core.errors import ConfigError
from forensics.core.wording import count
from forensics.investigation import Investigation
from forensics.output.records import record
from forensics.watch.notify import Alert, alert_text, destinations
from forensics.watch.state import StateFile, default_state_path
from forensics.watch.watcher import DASHBOARD, Poll, Watcher

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_INTERVAL = re.compile(r"(\d+(?:\.\d+)?) ?(|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?)")


def _interval(text: str) -> float:
    typed = _INTERVAL.fullmatch(text.strip().lower())
    seconds = float(typed[1]) * _SECONDS[typed[2][:1] or "s"] if typed else 0
    if not 0 < seconds <= 7 * _SECONDS["d"]:
        raise ConfigError(f"--every takes a length of time up to 7d, such as 30s, 5m or 1h, not {text[:40]!r}.")
    return seconds


def _print_json(alert: Alert) -> None:
    click.echo(json.dumps(record(alert), default=record))


def _print_text(alert: Alert) -> None:
    heading, body = alert_text(alert)
    say(heading, bold=True)
    for line in (body if alert.id else alert.cause).splitlines():
        say(f"  {line}")


@command(example="forensics watch runs.db --every 5m --notify env:SLACK_URL")
@click.argument("source")
@click.option("--every", metavar="TIME", default="1m", show_default=True, help="The time between polls.")
@click.option(
    "--once", is_flag=True, help="Poll once, as for cron. Exits 1 on news, and 2 if a read or delivery failed."
)
@click.option("--notify", "urls", metavar="URL", multiple=True, help="An Apprise URL, or env:NAME. May be repeated.")
@click.option("--dashboard", metavar="URL", default=DASHBOARD, show_default=True, help="Where alerts link to.")
@click.option(
    "--state",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="What was reported. [default: a file in the user's state folder]",
)
@click.option("--notes", is_flag=True, help="Report notes too, besides errors and warnings.")
@contract_option
@settings_option
@click.option("--workers", type=click.IntRange(1), help="Processes to scan with. [default: the cores, if it is large]")
@click.option(
    "--format", "form", type=click.Choice(["json", "text"]), default="json", show_default=True, help="A line or a note."
)
def watch(
    source: str,
    every: str,
    once: bool,
    urls: tuple[str, ...],
    dashboard: str,
    state: Path | None,
    notes: bool,
    contract: Contract | None,
    settings: str | None,
    workers: int | None,
    form: str,
) -> None:
    """Poll SOURCE, and report each finding once when it is new, has come back, or has grown sharply."""
    seconds, file = _interval(every), StateFile(state or default_state_path(source))
    guard_output(file.path)
    if not re.fullmatch(r"https?://[^\s@<>]+", dashboard):
        raise ConfigError("--dashboard takes the address that you open it at, such as http://localhost:8501.")
    Settings.load(settings)  # a mistake here is the user's to see now, and no alert

    def open_source(current: Settings) -> Investigation:
        investigation = Investigation(source, settings=current, workers=workers)
        warn(*(f"Note: {notice}" for notice in investigation.notices if not once))  # cron mails all output
        return investigation

    targets = destinations(urls)
    with file.locked():
        watcher = Watcher(
            load_settings=lambda: Settings.load(settings),
            open_source=open_source,
            file=file,
            show=_print_json if form == "json" else _print_text,
            destinations=targets,
            dashboard=dashboard,
            contract=contract,
            notes=notes,
        )
        if once:
            poll = watcher.poll()
            warn(*_troubles(poll))
            news = any(alert.id for alert in poll.alerts)
            click.get_current_context().exit(2 if poll.problem or poll.unread or poll.undelivered else int(news))
        _keep_watching(watcher, seconds)


def _troubles(poll: Poll) -> list[str]:
    lines = [f"Note: {notice}" for notice in poll.notices] + [f"Error: {poll.problem}"] * bool(poll.problem)
    if poll.unread:
        lines.append(f"Error: {count(poll.unread, 'thread')} could not be checked. `forensics check` says why.")
    return lines + [
        f"Error: {count(owed, 'alert')} could not be sent to {where}. The next poll tries again."
        for where, owed in poll.undelivered.items()
    ]


def _keep_watching(watcher: Watcher, seconds: float) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # how a service manager stops it
    said: list[str] = []
    while True:
        poll = watcher.poll()
        if not said:
            warn(f"Watching {watcher.label}. What was reported is kept in {watcher.file.path}.")
        troubles = _troubles(poll)
        warn(*(line for line in troubles if line not in said))
        said = troubles or [""]
        time.sleep(watcher.pause(seconds))
