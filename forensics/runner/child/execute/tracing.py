"""Sees which changed lines run, and whether the recorded error is still raised where it is now caught."""

import contextlib
import sys
import threading
from collections.abc import Iterator
from typing import Any

from ..loading import project
from .log import frames


class Tracer:
    def __init__(self, error: str | None, lines: list[tuple[str, int]]) -> None:
        self._error = error
        self._watched: dict[str, set[int]] = {}
        for file, line in lines:
            self._watched.setdefault(file, set()).add(line)
        self.lines: set[tuple[str, int]] = set()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        trace = self._on_call if self._error or self._watched else None
        threading.settrace(trace)
        sys.settrace(trace)
        try:
            yield
        finally:
            threading.settrace(None)
            sys.settrace(None)

    def _on_call(self, frame: Any, event: str, argument: Any) -> Any:
        file = frame.f_code.co_filename
        if file in self._watched:
            return self._on_event
        frame.f_trace_lines = False
        return self._on_event if self._error and project.is_own(file) else None

    def _on_event(self, frame: Any, event: str, argument: Any) -> Any:
        running, file = frames.get(), frame.f_code.co_filename
        if event == "line" and frame.f_lineno in self._watched.get(file, ()):
            self.lines.add((file, frame.f_lineno))
        elif event == "exception" and running and argument[0].__name__ == self._error:
            running[-1].call.caught = (repr(argument[1])[:2000],)
        return self._on_event
