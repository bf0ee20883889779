"""Opens the user's debugger at the start of one node or tool, and again where it raises."""

import os
import pdb
import sys
import threading
from typing import Any

from langgraph.errors import GraphBubbleUp

from ..loading import project
from .script import Step


class Debugger:
    def __init__(self, name: str, terminal: list[int]) -> None:
        self._name = name
        os.dup2(terminal[0], 0)
        os.dup2(terminal[1], 1)
        self._is_open = False

    def around(self, step: Step, name: str) -> Step:
        if name != self._name:
            return step

        def sync(*args: Any, **options: Any) -> Any:
            self._arm()
            try:
                return step.sync(*args, **options)
            except Exception as error:
                self._post_mortem(error)
                raise
            finally:
                self._disarm()

        async def awaited(*args: Any, **options: Any) -> Any:
            self._arm()
            try:
                return await step.awaited(*args, **options)
            except Exception as error:
                self._post_mortem(error)
                raise
            finally:
                self._disarm()

        return Step(sync, awaited, step.args, step.options)

    def _arm(self) -> None:
        self._is_open = False
        threading.settrace(self._on_call)
        sys.settrace(self._on_call)

    def _disarm(self) -> None:
        threading.settrace(None)
        sys.settrace(None)

    def _on_call(self, frame: Any, event: str, argument: Any) -> Any:
        """The first of the user's own frames is the node's function, under whatever wraps it."""
        if self._is_open or not project.is_own(frame.f_code.co_filename):
            return None
        self._is_open = True
        hook = os.environ.get("PYTHONBREAKPOINT", "")
        if hook not in ("", "pdb.set_trace"):
            return _open_other(frame)
        debugger = pdb.Pdb(nosigint=True)
        debugger.set_trace(frame)
        debugger.set_next(frame)
        return debugger.trace_dispatch

    def _post_mortem(self, error: Exception) -> None:
        sys.settrace(None)
        if not isinstance(error, GraphBubbleUp) and type(error).__name__ != "BdbQuit":
            print(f"{self._name} raised {error!r}", flush=True)
            pdb.post_mortem(error.__traceback__)


def _open_other(frame: Any) -> Any:
    """Other debuggers stop in the frame that calls them, so that frame is given the node's own variables."""
    code = compile("breakpoint()\npass", frame.f_code.co_filename, "exec")
    exec(code, frame.f_globals, dict(frame.f_locals))
    return frame.f_trace
