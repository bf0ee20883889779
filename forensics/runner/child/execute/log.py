"""What the probes observe, in the shapes of the parent's `checks.trial`."""

import asyncio
import contextlib
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NoReturn

from langgraph.errors import GraphBubbleUp

from ..isolation.refusals import on_blocked
from ..loading import project
from ..refusal import Refusal

WRONG_GUESS = "only the message that the node made of it was stored"
_OUR_FOLDER = __file__.rpartition("execute")[0]


class LeftRecordingError(RuntimeError):
    """The run needs something that was not recorded. LangGraph's retry policies leave a RuntimeError alone."""


@dataclass(eq=False)
class Call:
    kind: str
    name: str
    node: str
    path: str
    task_id: str
    turn: int
    live: bool = True
    state_keys: list[str] | None = None
    context_type: str | None = None
    reads: list[dict[str, Any]] = field(default_factory=list)
    copied: bool = False
    returned: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)  # candidates: the parent removes those that were stored
    handed_up: list[str] = field(default_factory=list)
    marks: dict[str, list[int]] = field(default_factory=dict)
    lacks_runtime: bool = False
    error: str | None = None
    traceback: str | None = None
    caught: list[str] = field(default_factory=list)
    cut_short: bool = False

    def note_read(self, scope: str, key: str, found: bool) -> None:
        read = {"scope": scope, "key": key, "found": found}
        # What it reads after being blocked is its error handling, not its work.
        if read not in self.reads and not self.cut_short:
            self.reads.append(read)


open_calls: ContextVar[tuple[Call, ...]] = ContextVar("open_calls", default=())


def require(owner: Any, *names: str) -> None:
    """We lean on private parts of the libraries, and must not guess when one has moved."""
    for name in names:
        if not hasattr(owner, name):
            raise Refusal(
                f"This release of LangGraph or LangChain is not supported: it has no {owner.__name__}.{name}. "
                "Replay works with langgraph 0.6 to 1.3."
            )


def place_of(metadata: dict[str, Any]) -> tuple[str, str, str]:
    """The graph path, node and task id that a run's metadata names."""
    parts = [part for part in str(metadata.get("langgraph_checkpoint_ns", "")).split("|") if not part.isdigit()]
    node, _, task_id = parts[-1].partition(":") if parts else ("", "", "")
    return "|".join(part.partition(":")[0] for part in parts[:-1]), node, task_id


def own_traceback(error: BaseException) -> str:
    """From the user's first frame on, without our probes."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(_OUR_FOLDER)]
    first = next((n for n, frame in enumerate(frames) if project.is_own(frame.filename)), max(len(frames) - 3, 0))
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    earlier = f"{own_traceback(cause)}\nwhich led to:\n\n" if cause and cause.__context__ is not error else ""
    lines = [*traceback.format_list(frames[first:]), *traceback.format_exception_only(type(error), error)]
    return f"{earlier}Traceback (most recent call last):\n{''.join(lines)}"


class Log:
    def __init__(self, recorded_error: str | None) -> None:
        self.recorded_error = recorded_error
        self.turn = 0  # 0 until the first turn begins, which is while the module is imported
        self.at_recorded_end: Callable[[], bool] = lambda: False
        self.calls: list[Call] = []
        self.prompts: list[dict[str, Any]] = []
        self.stops: list[dict[str, Any]] = []
        self.turns: list[dict[str, Any]] = []
        self.missed_store: set[Call] = set()
        self.guessed: dict[Call, list[tuple[str, Any]]] = {}  # by node: tools whose raw value we gave, and its message
        self.answered: set[str] = set()  # ids of the tool calls that reached a tool
        self.unbuilt: set[str] = set()  # stored classes that strict mode handed over as plain data
        self._running: set[Call] = set()
        on_blocked.append(lambda what: self.stop("blocked", what))

    def stop(self, kind: str, subject: str, detail: str = "") -> None:
        """Recorded before anything is raised, because the user's code may catch it."""
        stop = {"kind": kind, "turn": self.turn, "subject": subject, "detail": detail}
        if self.turn and stop not in self.stops:
            self.stops.append(stop)
        # A bare thread has no context, so any running call may be the one.
        for call in open_calls.get() or (list(self._running) if kind == "blocked" else ()):
            call.cut_short = True

    def leave(self, kind: str, subject: str, detail: str = "") -> NoReturn:
        self.stop(kind, subject, detail)
        raise LeftRecordingError(f"the recording has nothing for {subject}")

    def begin(self, kind: str, name: str | None, metadata: dict[str, Any]) -> Call:
        path, node, task_id = place_of(metadata)
        call = Call(kind, name or node, node, path, task_id, self.turn)
        if self.turn:
            self.calls.append(call)
        return call

    @contextlib.contextmanager
    def running(self, call: Call) -> Iterator[None]:
        token = open_calls.set((*open_calls.get(), call))
        self._running.add(call)
        try:
            yield
        except GraphBubbleUp as signal:  # an interrupt or a handoff
            call.cut_short |= type(signal).__name__ != "ParentCommand"
            raise
        except Exception as error:
            call.error, call.traceback = repr(error)[:2000], own_traceback(error)
            if call in self.missed_store and call.error != self.recorded_error:
                for outer in open_calls.get():
                    outer.cut_short = True
            if call in self.guessed and not call.cut_short and call.error != self.recorded_error:
                self.stop("tool", self.guessed[call][-1][0], WRONG_GUESS)
            raise
        except asyncio.CancelledError:  # it neither failed nor finished
            call.cut_short = True
            raise
        finally:
            self._running.discard(call)
            open_calls.reset(token)

    def watch_for_recorded_error(self) -> None:
        """Notice when the recorded error is still raised in the user's code, even if it is now caught there."""
        name = (self.recorded_error or "").partition("(")[0]

        def on_event(frame: Any, event: str, argument: Any) -> Any:
            if event == "exception" and argument[0].__name__ == name:
                for call in open_calls.get()[-1:]:
                    call.caught[:] = [repr(argument[1])[:2000]]
            return on_event

        own: dict[str, bool] = {}

        def on_call(frame: Any, event: str, argument: Any) -> Any:
            file = frame.f_code.co_filename
            if file not in own:
                own[file] = project.is_own(file)
            frame.f_trace_lines = False
            return on_event if own[file] else None

        threading.settrace(on_call)
        sys.settrace(on_call)

    def report(self, store_misses: list[dict[str, Any]]) -> dict[str, Any]:
        for call in list(self._running):  # left behind in a thread
            call.cut_short = True
        calls = [vars(call) for call in self.calls]
        return {
            "calls": calls,
            "prompts": self.prompts,
            "stops": [*self.stops, *store_misses],
            "turns": self.turns,
            "unbuilt": sorted(self.unbuilt),
        }
