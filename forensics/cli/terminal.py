"""Draws on a terminal, with rich, which honours NO_COLOR. Text is handed over as `Text`, so none is read as markup."""

import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TextIO

from rich.console import Console
from rich.style import Style
from rich.text import Text

if TYPE_CHECKING:
    from rich.progress import Progress

_GAP = 2
_NARROWEST_WRAP = 30
_REDRAW_SECONDS = 0.1


def width(stream: TextIO) -> int:
    return Console(file=stream).width


def print_styled(stream: TextIO, text: str, fg: str | None = None, **style: bool) -> None:
    Console(file=stream).print(Text(text, Style(color=fg, **style)), end="", soft_wrap=True)  # type: ignore[arg-type]


def painted(stream: TextIO, colours: Mapping[str, str]) -> dict[str, str]:
    """Each word as this terminal takes it in its colour, for tables that are too large or too wide to fit."""
    console = Console(file=stream)
    with console.capture() as captured:
        console.print(*(Text(word, colour) for word, colour in colours.items()), sep="\n", soft_wrap=True)
    return dict(zip(colours, captured.get().splitlines(), strict=True))


def print_table(
    stream: TextIO, cells: list[list[str]], widths: Sequence[int], numeric: Sequence[bool], colours: Mapping[str, str]
) -> bool:
    """Wraps the last column to fit. False if the terminal is too narrow for that, and nothing was printed."""
    from rich.table import Table

    console = Console(file=stream)
    room = console.width - sum(widths[:-1]) - _GAP * (len(widths) - 1)
    if room < min(widths[-1], _NARROWEST_WRAP):
        return False
    last = min(room, max(Text(row[-1]).cell_len for row in cells))
    table = Table(box=None, padding=(0, _GAP, 0, 0), pad_edge=False, header_style="bold")
    for title, size, right in zip(cells[0], [*widths[:-1], last], numeric, strict=True):
        table.add_column(Text(title), max_width=max(size, 1), justify="right" if right else "left", overflow="fold")
    for row in cells[1:]:
        table.add_row(*(Text(cell, colours.get(cell, "")) for cell in row))
    console.print(table)
    return True


class Bar:
    """A progress bar. Work that ends at once never shows it."""

    def __init__(self, stream: TextIO, what: str) -> None:
        self._stream, self._what = stream, what
        self._progress: Progress | None = None
        self._drawn_at = time.monotonic()

    def show(self, done: int, total: int) -> None:
        if time.monotonic() - self._drawn_at < _REDRAW_SECONDS:
            return
        progress = self._progress = self._progress or self._make()
        progress.update(progress.task_ids[0], completed=done, total=total)
        progress.start()
        progress.console.show_cursor()  # or a killed process would leave it hidden
        progress.refresh()
        self._drawn_at = time.monotonic()

    def hide(self) -> None:
        if self._progress and self._progress.live.is_started:
            self._progress.stop()

    def _make(self) -> "Progress":
        from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

        progress = Progress(
            TextColumn("{task.description} {task.completed:,} of {task.total:,} threads", markup=False),
            BarColumn(),
            TimeRemainingColumn(),
            console=Console(file=self._stream),
            transient=True,
            auto_refresh=False,  # no thread, since scans start processes
            redirect_stdout=False,
            redirect_stderr=False,
        )
        progress.add_task(self._what)
        return progress
