"""Printing. Data goes to stdout, and everything else to stderr.

A terminal gets colour, fitted tables and progress from rich. A pipe gets plain text, and never waits for rich to load.
"""

import json
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

from forensics.core.text import one_line, safe
from forensics.output.records import record

__all__ = ["COLOURS", "paragraph", "print_json", "progress_line", "safe", "safe_streams", "say", "table", "warn"]

COLOURS = {"error": "red", "warning": "yellow", "note": "blue", "failed": "red", "waiting": "yellow"}
COLOURS |= {"unfinished": "yellow", "confirmed": "green", "passes": "green", "still-failing": "red"}
COLOURS |= {
    "needs-review": "yellow",
    "not-reproduced": "yellow",
    "inconclusive": "yellow",
    "added": "green",
    "removed": "red",
}
COLOURS |= {"broke": "red", "changed": "yellow", "unknown": "blue"}
_WIDEST_TEXT = 110
_LONG_CELL = 48
_MOST_FITTED_ROWS = 300  # rich takes too long over more
_on_screen: list[Callable[[], None]] = []  # each takes a progress bar away, to make room for a line


class _SafeStream:
    """A text stream that spells out the control characters in all that is written to it."""

    def __init__(self, stream: TextIO) -> None:
        self.unfiltered = stream

    def write(self, text: str) -> int:
        self.unfiltered.write(safe("" + text))  # like any text stream, it refuses bytes
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.unfiltered, name)


@contextmanager
def safe_streams() -> Iterator[None]:
    """Inside this, only the colours and bars of this module can send a control character to the terminal."""
    with redirect_stdout(cast(TextIO, _SafeStream(sys.stdout))), redirect_stderr(cast(TextIO, _SafeStream(sys.stderr))):
        yield


def _ready(stream: TextIO) -> TextIO:
    """Hide any progress bar, and return the unfiltered stream, for text that is already safe."""
    for hide in _on_screen:
        hide()
    return stream.unfiltered if isinstance(stream, _SafeStream) else stream


def _write(stream: TextIO, text: str, style: dict[str, Any] | None = None) -> None:
    stream = _ready(stream)
    if style and stream.isatty():
        from forensics.cli import terminal

        terminal.print_styled(stream, text, **style)
    else:
        stream.write(text)
    stream.flush()


def say(text: str = "", *, nl: bool = True, **style: Any) -> None:
    """One line, with any blank lines around it. `style` is `fg`, `bold`, `dim` or `underline`.

    A line break inside is spelt out, since it comes from stored text. Two kinds of text keep their lines: a block
    that is indented by four spaces, and, with `nl=False`, a whole document.
    """
    body = text.strip("\n")
    is_block = all(line.startswith("    ") or not line.strip() for line in body.split("\n"))
    shown = safe(text) if is_block or not nl else text.replace(body, one_line(body), 1)
    _write(sys.stdout, f"{shown}\n" if nl else shown, style)


def paragraph(text: str, indent: str = "", **style: Any) -> None:
    """Print text after a label or an indent, wrapped to fit a terminal."""
    label = one_line(indent.lstrip("\n"))
    width = 10**9
    if sys.stdout.isatty():
        from forensics.cli import terminal

        width = min(terminal.width(sys.stdout), _WIDEST_TEXT)
    lines = textwrap.fill(
        safe(text),
        width,
        initial_indent=label,
        subsequent_indent=" " * min(len(label), width // 3),
        break_long_words=False,
        break_on_hyphens=False,
    )
    _write(sys.stdout, "\n" * indent.startswith("\n") + lines + "\n", style)


def warn(*lines: str) -> None:
    """Print messages to stderr. Later lines of one are indented, so that none can pass for a message of its own."""
    for line in lines:
        _write(sys.stderr, safe(line).replace("\n", "\n  ") + "\n")


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a table. Numbers align right, a status or verdict gets its colour, and no cell is cut."""
    body = list(rows)
    cells = [[_cell(value) for value in row] for row in (header, *body)]
    widths = [_column_width(column) for column in zip(*cells, strict=True)]
    numeric = [any(type(row[n]) is int for row in body) for n in range(len(header))]
    stream = _ready(sys.stdout)
    painted: dict[str, str] = {}
    if stream.isatty():
        from forensics.cli import terminal

        if len(body) <= _MOST_FITTED_ROWS and terminal.print_table(stream, cells, widths, numeric, COLOURS):
            return
        painted = terminal.painted(stream, COLOURS)

    def padded(text: str, width: int, right: bool) -> str:
        space = " " * (width - _length(text))
        return space + text if right else painted.get(text, text) + space

    lines = ["  ".join(map(padded, row, widths, numeric)).rstrip() + "\n" for row in cells]
    _write(stream, lines[0], {"bold": True})
    _write(stream, "".join(lines[1:]))


def _cell(value: Any) -> str:
    return f"{value:,}" if type(value) is int else one_line("" if value is None else value)


def _length(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _column_width(column: Sequence[str]) -> int:
    """Return the column's width, ignoring any cell far longer than the others, which spills over in its own row."""
    lengths = sorted(map(_length, column))
    most = max(_LONG_CELL, 2 * lengths[len(lengths) // 2])
    return max(length for length in lengths if length <= most)


def print_json(answer: dict[str, Any]) -> None:
    """Print one JSON object. An iterator in it is written an item at a time, since a history can be gigabytes."""
    # The encoder writes ASCII, with control characters escaped.
    encode, write = json.JSONEncoder(default=record, allow_nan=False).encode, _ready(sys.stdout).write
    write("{")
    for position, (name, value) in enumerate(answer.items()):
        write(f"{', ' if position else ''}{encode(name)}: ")
        if isinstance(value, Iterator):
            write("[")
            for number, item in enumerate(value):
                write(f"{',' if number else ''}\n{encode(item)}")
            write("]")
        else:
            write(encode(value))
    _write(sys.stdout, "}\n")


@contextmanager
def progress_line(what: str) -> Iterator[Callable[[int, int], None] | None]:
    """Show a progress bar on a terminal, and yield its callback, which takes the threads done and their total."""
    if not sys.stderr.isatty():
        yield None
        return
    from forensics.cli import terminal

    bar = terminal.Bar(_ready(sys.stderr), one_line(what))
    _on_screen.append(bar.hide)
    try:
        yield bar.show
    finally:
        _on_screen.pop()()
