"""The `forensics` command: parse, call, print, exit."""

import atexit
import gc
import os
import sys
from importlib import import_module
from typing import Any

import click

from forensics.cli.output import warn
from forensics.core.errors import ForensicsError
from forensics.privacy.masker import mask

# Each command's module, in the order of use. Only the one that is called for is imported, so it starts sooner.
_MODULES = {
    "launch": ("ui", "samples"),
    "browse": ("threads", "history", "diff", "growth"),
    "keys": ("keys",),
    "diagnose": ("check", "explain", "inventory", "contract"),
    "replay": ("replay", "verify"),
    "export": ("packet",),
    "review": ("report",),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in _MODULES.values() for name in names]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = next((module for module, names in _MODULES.items() if cmd_name in names), None)
        return getattr(import_module(f"forensics.cli.{module}"), cmd_name) if module else None

    def invoke(self, ctx: click.Context) -> Any:
        """The one place where errors are printed."""
        try:
            return super().invoke(ctx)
        except ForensicsError as error:
            warn(f"Error: {mask(str(error))}")
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except KeyboardInterrupt:
            warn("Stopped.")
        except Exception as error:
            if os.environ.get("FORENSICS_DEBUG"):
                raise
            # Exit 1 would read as "found something" to a CI gate.
            warn(f"Error: a fault of ours, {mask(repr(error))[:300]}. Set FORENSICS_DEBUG=1 for the traceback.")
        raise click.exceptions.Exit(2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="checkpoint-forensics")
def commands() -> None:
    """Find what is wrong in a LangGraph checkpoint database, see why, and confirm the fix.

    SOURCE is a SQLite path or URL, a Postgres URL, an incident packet, or env:NAME for a variable that holds one.
    It is never written. Exit 0: done, clean or fixed. Exit 1: findings, or not fixed. Exit 2: could not run.
    """


def main() -> None:
    gc.set_threshold(50_000, 20, 100)  # decoding makes many containers and no cycles
    for stream in (sys.stdout, sys.stderr):
        getattr(stream, "reconfigure", lambda **_: None)(errors="backslashreplace")
    atexit.register(gc.freeze)  # the last collection would only walk what is about to be freed
    commands(prog_name="forensics")
