"""Answers a tool call from the recording, so that the tool need not run."""

import ast
import contextlib
import json
from typing import Any, NoReturn

from langchain_core.messages import ToolMessage
from langgraph.types import Command

from .log import Call, Log, open_calls
from .scratch import ScratchSaver

_NOT_RUN = "(not run in this replay)"


class Results:
    def __init__(self, log: Log, job: dict[str, Any], saver: ScratchSaver) -> None:
        self._log, self._saver = log, saver
        self._results: list[dict[str, Any]] = job["results"]
        self._failed_together: list[list[Any]] = job["failed_together"]

    def serve(self, call: Call, tool: Any, given: Any, call_id: str | None) -> Any:
        """`call_id` is None when a hand-written node passes only the arguments, and builds the message itself."""
        caller = next(reversed(open_calls.get()), None)
        with self._log.running(call):
            result = self._find(call, given, call_id)
            if result and call_id is not None:
                result["used"] = True
                return self._rebuild(result, call_id)
            if result and caller and caller.kind == "node":
                result["used"], content = True, result["message"]["content"]
                self._log.guessed.setdefault(caller, []).append((call.name, content))
                return _raw_value(content, tool)
            if [call.turn, call.node, call.name] in self._failed_together:
                # Raising would cancel the calls beside it, and one of those is the suspect. The node is stopped
                # when it returns, so this text is never saved.
                self._log.stop("end", call.name)
                return _NOT_RUN if call_id is None else ToolMessage(_NOT_RUN, name=call.name, tool_call_id=call_id)
            return self._leave(call, call_id)

    def _find(self, call: Call, given: Any, call_id: str | None) -> dict[str, Any] | None:
        if not isinstance(given, dict):
            return None
        # A live model makes up new ids, so the same arguments are enough.
        named = (result for result in self._results if result["name"] == call.name)
        same = [r for r in named if all(given.get(name) == value for name, value in r["args"].items())]
        if call_id is None:  # any code may call a tool, and only the node that answered the model gets this result
            same = [r for r in same if (r["turn"], r["node"]) == (call.turn, call.node)]
        return min(same, key=lambda r: (r["turn"] != call.turn, r["call_id"] != call_id, "used" in r), default=None)

    def _leave(self, call: Call, call_id: str | None) -> NoReturn:
        if any((result["name"], result["call_id"]) == (call.name, call_id) for result in self._results):
            self._log.leave("tool", call.name, "its arguments differ from the recorded ones")
        self._log.leave("end" if call_id and self._log.at_recorded_end() else "tool", call.name)

    def _rebuild(self, result: dict[str, Any], call_id: str) -> Any:
        fields = {name: value for name, value in result["message"].items() if name != "type" and value is not None}
        if result["call_id"] != call_id or result.get("served"):
            fields.pop("id", None)
        result["served"] = True
        message = ToolMessage(**{**fields, "tool_call_id": call_id})
        update = {key: self._saver.decode(blob) for key, blob in result["writes"]}
        if result["to_parent"]:
            return Command(graph=Command.PARENT, update=update, goto=result["goto"])
        if not update and not result["goto"]:
            return message
        return Command(update={**update, result["messages_key"]: [message]}, goto=result["goto"])


def function_of(tool: Any) -> Any:
    """The user's code behind a tool, whose annotations say what it takes and returns."""
    return getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run


def _raw_value(content: Any, tool: Any) -> Any:
    """What the tool most likely returned. Only the message that the node made of it was stored."""
    returns_text = getattr(function_of(tool), "__annotations__", {}).get("return") in (str, "str")
    for parse in (json.loads, ast.literal_eval):  # to undo json.dumps or str; neither runs anything
        with contextlib.suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            value = parse(content)
            if isinstance(value, str) or not returns_text:
                return value
    return content
