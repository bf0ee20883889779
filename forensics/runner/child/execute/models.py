"""Serves recorded replies in place of every chat model, or lets the real ones through."""

import contextlib
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from .. import isolation
from .log import Log, open_calls, place_of, require

_in_model: ContextVar[bool] = ContextVar("in_model", default=False)


class _Replies:
    def __init__(self, log: Log, job: dict[str, Any]) -> None:
        self._log = log
        self._unused: list[dict[str, Any]] = list(job["replies"])
        self._nodes = set(job["nodes"])
        self._lock = threading.Lock()
        self.live = job["live_model"]
        self.live_calls = 0

    def note(self, messages: list[Any], metadata: dict[str, Any]) -> None:
        called = {call["id"] for message in messages for call in getattr(message, "tool_calls", ())}
        answered = {message.tool_call_id for message in messages if message.type == "tool"}
        prompt = {
            "node": place_of(metadata)[1],
            "turn": self._log.turn,
            "human_messages": sum(message.type == "human" for message in messages),
            "broken_pairs": len(called ^ answered),
            "served": not self.live,
        }
        if self._log.turn:
            self._log.prompts.append(prompt)

    def serve(self, messages: list[Any], metadata: dict[str, Any], options: dict[str, Any]) -> ChatResult:
        path, node, _ = place_of(metadata)
        route = list(metadata.get("langgraph_path") or ())
        index = route[1] if len(route) > 1 and route[0] == "__pregel_push" else None
        last = messages[-1].content if messages else None
        with self._lock:
            turn = [reply for reply in self._unused if reply["turn"] == self._log.turn]
            # Never one queue for all: parallel nodes would take each other's replies.
            own = [reply for reply in turn if (reply["path"], reply["node"]) == (path, node)]
            own = own or [reply for reply in turn if reply["node"] not in self._nodes]  # since renamed
            own = [reply for reply in own if reply["send_index"] == index] or own
            reply = next((reply for reply in own if reply["after"] == last), own[0] if own else None)
            if reply is None:
                self._log.leave("end" if not turn and self._log.at_recorded_end() else "model", node or "a model")
            if not _fits(reply["message"], options):
                self._log.leave("model", node, "the recorded reply is not of the shape that this call asks for")
            self._unused.remove(reply)
        fields = {name: value for name, value in reply["message"].items() if name != "type" and value is not None}
        return ChatResult(generations=[ChatGeneration(message=AIMessage(**fields))])

    @contextlib.contextmanager
    def calling(self) -> Iterator[None]:
        token = _in_model.set(True)
        with self._lock:
            self.live_calls += 1
        try:
            yield
        finally:
            _in_model.reset(token)
            with self._lock:
                self.live_calls -= 1

    def may_connect(self) -> bool:
        # Async clients look names up on a thread that has no context at all.
        return _in_model.get() or (self.live_calls > 0 and not open_calls.get())


def _fits(message: dict[str, Any], options: dict[str, Any]) -> bool:
    """A call that forces a tool must not be handed a chat reply that belongs to a later call."""
    choice = options.get("tool_choice")
    forced = choice.get("name") or choice.get("function", {}).get("name") if isinstance(choice, dict) else None
    if forced:
        return any(call.get("name") == forced for call in message.get("tool_calls") or ())
    wants_json = options.get("response_format") and not message.get("tool_calls")
    return not (wants_json and isinstance(message["content"], str) and not message["content"].lstrip().startswith("{"))


def install(log: Log, job: dict[str, Any]) -> None:
    require(BaseChatModel, "_generate_with_cache", "_agenerate_with_cache", "_should_stream")
    replies = _Replies(log, job)
    kind: Any = BaseChatModel
    generate, agenerate = kind._generate_with_cache, kind._agenerate_with_cache

    def probed(self: Any, messages: list[Any], stop: Any = None, run_manager: Any = None, **options: Any) -> Any:
        metadata = getattr(run_manager, "metadata", None) or {}
        replies.note(messages, metadata)
        if not replies.live:
            return replies.serve(messages, metadata, options)
        with replies.calling():
            return generate(self, messages, stop=stop, run_manager=run_manager, **options)

    async def aprobed(self: Any, messages: list[Any], stop: Any = None, run_manager: Any = None, **options: Any) -> Any:
        metadata = getattr(run_manager, "metadata", None) or {}
        replies.note(messages, metadata)
        if not replies.live:
            return replies.serve(messages, metadata, options)
        with replies.calling():
            return await agenerate(self, messages, stop=stop, run_manager=run_manager, **options)

    kind._generate_with_cache, kind._agenerate_with_cache = probed, aprobed
    kind._should_stream = lambda self, *args, **options: False  # `stream` then falls back on the above
    if replies.live:
        isolation.exemptions.append(replies.may_connect)
