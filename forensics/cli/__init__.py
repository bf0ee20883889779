"""The `forensics` command: parse, call, print, exit."""

import atexit
import errno
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, TextIO

import click

from forensics.cli.output import safe_streams, warn
from forensics.core.errors import ForensicsError, SourceError
from forensics.core.process import note_only_ours
from forensics.core.text import safe
from forensics.core.wording import count, names

_CLOSED_PIPE = 141  # what a shell reports for any program that `| head` cuts short
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_REFUSED = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENAMETOOLONG)

# The commands by task, each with its module. Only the module that is called for is imported, so it starts sooner.
_TASKS = {
    "Start here": {"init": "init", "ui": "launch", "check": "diagnose", "explain": "diagnose", "samples": "launch"},
    "Look into a thread": {
        "threads": "threads",
        "history": "browse",
        "transcript": "transcript",
        "origin": "transcript",
        "diff": "browse",
        "keys": "keys",
        "growth": "growth",
        "store": "store",
    },
    "Ask your own question": {"query": "query"},
    "Try a change": {"replay": "replay", "verify": "replay", "impact": "impact", "what-if": "impact"},
    "After the deploy": {"rollout": "rollout", "trend": "rollout", "watch": "watch", "mend": "mend"},
    "Review the state": {"report": "review", "prune": "prune", "inventory": "inventory", "contract": "inventory"},
    "Hand over": {"packet": "export", "mcp": "mcp"},
}
_MODULES = {name: module for task in _TASKS.values() for name, module in task.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in _MODULES else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULES))
        for task, group in _TASKS.items():
            with formatter.section(task):
                formatter.write_dl([(name.ljust(width), _load(name).get_short_help_str(120)) for name in group])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _errors_printed():  # --help prints from here
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _errors_printed():
            try:
                super().invoke(ctx)
            except click.exceptions.Exit as stop:
                if stop.exit_code:
                    raise
            except SystemExit as stop:
                if not stop.code:
                    _refuse_to_pass(ctx)
                raise
            _refuse_to_pass(ctx)


def _refuse_to_pass(ctx: click.Context) -> None:
    """Exit 0 would speak for threads that nobody has seen."""
    if unread := ctx.meta.get("unread"):
        why = next(iter(unread.values()))
        raise SourceError(f"The result leaves out {count(len(unread), 'thread')}: {names(unread)}. {why}")


def _load(name: str) -> click.Command:
    return getattr(import_module(f"forensics.cli.{_MODULES[name]}"), name.replace("-", "_"))


@contextmanager
def _errors_printed() -> Iterator[None]:
    """Print any error and exit 2. An error never exits 1, which a CI gate would read as "found something"."""
    try:
        try:
            yield
            return
        finally:
            sys.stdout.flush()  # a closed pipe or a full disk may show only now
    except (click.exceptions.Exit, click.exceptions.NoArgsIsHelpError):
        raise
    except click.UsageError as error:  # it may quote a stray URL
        raise click.UsageError(safe(_masked(error.format_message())), error.ctx) from None
    except BrokenPipeError:
        _discard(sys.stdout, sys.stderr)
        raise click.exceptions.Exit(_CLOSED_PIPE) from None
    except (KeyboardInterrupt, click.Abort):
        message = "Stopped."
    except Exception as error:
        if not (cause := _cause(error)) and os.environ.get("FORENSICS_DEBUG"):
            raise
        ours = f"a fault of ours, {_masked(repr(error))[:300]}. Set FORENSICS_DEBUG=1 for the traceback."
        message = f"Error: {_masked(cause) if cause else ours}"
    for stream, write in ((sys.stdout, sys.stdout.flush), (sys.stderr, lambda: warn(message))):
        try:
            write()
        except OSError:
            _discard(stream)
    raise click.exceptions.Exit(2)


def _cause(error: Exception) -> str | None:
    """What went wrong and what to do, unless it is a fault of ours."""
    if isinstance(error, ForensicsError | click.ClickException):
        return str(error)
    if isinstance(error, MemoryError):
        return "This machine ran out of memory. Choose fewer threads, or use fewer workers."
    if getattr(error, "sqlite_errorname", "") == "SQLITE_FULL" or getattr(error, "errno", None) in _NO_ROOM:
        return "The disk is full. Free some space where the output, the cache and temporary files go."
    if isinstance(error, OSError) and error.errno in _REFUSED and error.filename:
        return f"Cannot use {error.filename}: {error.strerror}. Check its permissions, or choose another place."
    return None


def _masked(text: str) -> str:
    from forensics.privacy.masker import mask

    return mask(text)


def _discard(*streams: TextIO) -> None:
    """Point broken streams at the null device. Python flushes them as it exits, and would print a second error."""
    for stream in streams:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="checkpoint-forensics")
def commands() -> None:
    """Find what is wrong in a LangGraph checkpoint database, see why, and confirm the fix.

    SOURCE is a SQLite file, a Postgres, MongoDB or Redis URL, an Agent Server's URL, a `langgraph dev` project's
    folder, an incident packet, or env:NAME for a variable that holds one.
    It is never written. Exit 0: done, clean or fixed. Exit 1: findings, or not fixed. Exit 2: could not run.
    """
    context = click.get_current_context()
    if context.invoked_subcommand != "ui":  # Streamlit colours its own lines, and prints no stored text
        context.with_resource(safe_streams())


def main() -> None:
    note_only_ours(True)
    gc.set_threshold(250_000, 20, 100)  # decoding makes many containers and no cycles
    for stream in (sys.stdout, sys.stderr):
        getattr(stream, "reconfigure", lambda **_: None)(errors="backslashreplace")
    atexit.register(gc.freeze)  # the last collection would only walk what is about to be freed
    try:
        commands(prog_name="forensics")
    except SystemExit as stop:
        # Its traceback holds the command's results. Freeing them one by one is a tenth of a quick command's time.
        _kept = stop
        raise
