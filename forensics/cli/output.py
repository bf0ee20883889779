"""Printing. Data goes to stdout, and everything else to stderr."""

import json
import re
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from forensics.output.records import record

COLOURS = {"error": "red", "warning": "yellow", "note": "blue", "failed": "red", "waiting": "yellow"}
COLOURS |= {"unfinished": "yellow", "confirmed": "green", "passes": "green", "still-failing": "red"}
COLOURS |= {"not-reproduced": "yellow", "inconclusive": "yellow", "added": "green", "removed": "red"}
# Stored text must not move the cursor, retitle the window or reorder a line.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def safe(text: object) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


def say(text: str = "", **style: Any) -> None:
    click.secho(safe(text), **style)


def paragraph(text: str, indent: str = "", **style: Any) -> None:
    width = min(shutil.get_terminal_size().columns, 110) if sys.stdout.isatty() else 10**6
    wrapped = textwrap.fill(
        text,
        width,
        initial_indent=indent,
        subsequent_indent=" " * len(indent),
        break_long_words=False,
        break_on_hyphens=False,
    )
    say(wrapped, **style)


def warn(*lines: str) -> None:
    for line in lines:
        click.echo(safe(line), err=True)


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Numbers align right, and a status or verdict gets its colour."""
    body = list(rows)
    cells = [
        [f"{c:,}" if type(c) is int else safe("" if c is None else c).replace("\n", " ") for c in row] for row in body
    ]
    widths = [max(len(row[n]) for row in (header, *cells)) for n in range(len(header))]
    numeric = [any(type(row[n]) is int for row in body) for n in range(len(header))]

    def line(row: Sequence[str]) -> str:
        padded = [c.rjust(w) if right else c.ljust(w) for c, w, right in zip(row, widths, numeric, strict=True)]
        return "  ".join(
            click.style(p, fg=COLOURS[c]) if c in COLOURS else p for c, p in zip(row, padded, strict=True)
        ).rstrip()

    click.secho(line(header), bold=True)
    if cells:
        click.echo("\n".join(map(line, cells)))


def print_json(answer: dict[str, Any]) -> None:
    """A value that is an iterator is written an item at a time, since a history can be gigabytes."""
    encode, write = json.JSONEncoder(default=record, allow_nan=False).encode, sys.stdout.write
    for position, (name, value) in enumerate(answer.items()):
        write(f"{', ' if position else '{'}{encode(name)}: ")
        if isinstance(value, Iterator):
            write("[")
            for number, item in enumerate(value):
                write(f"{',' if number else ''}\n{encode(item)}")
            write("]")
        else:
            write(encode(value))
    write("}\n")


@contextmanager
def progress_line(what: str) -> Iterator[Callable[[int, int], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    try:
        yield lambda done, total: click.echo(f"\r{what} {done:,} of {total:,} threads", err=True, nl=False)
    finally:
        click.echo("\r\x1b[K", err=True, nl=False)
