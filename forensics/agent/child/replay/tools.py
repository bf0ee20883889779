"""Runs suspect tools under probes, serves the recorded results of the rest, and stops at anything else."""

import contextlib
import copy
import inspect
import re
import typing
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables.config import ensure_config
from langchain_core.tools import BaseTool
from langgraph.types import Command

from .log import Call, Log, open_calls, require
from .probes import StateProbe, note_context, note_result, watch_config
from .scratch import ScratchSaver

_probes: ContextVar[list[StateProbe]] = ContextVar("tool_probes")


class _Results:
    def __init__(self, log: Log, job: dict[str, Any], saver: ScratchSaver) -> None:
        self._log, self._saver = log, saver
        self._results: list[dict[str, Any]] = job["results"]
        self._live = set(job["live_tools"])

    def begin(self, tool: Any, options: dict[str, Any]) -> Call:
        metadata = ensure_config(options.get("config")).get("metadata") or {}
        call = self._log.begin("tool", tool.name, metadata)
        call.live = bool(self._log.turn) and ("*" in self._live or tool.name in self._live)
        self._log.answered.add(str(options.get("tool_call_id")))
        return call

    def serve(self, call: Call, given: Any, call_id: str | None) -> Any:
        with self._log.running(call):
            named = [result for result in self._results if result["name"] == call.name]
            # A live model makes up new ids, so the same arguments are enough.
            same = [
                r for r in named if isinstance(given, dict) and all(given.get(k) == v for k, v in r["args"].items())
            ]
            same.sort(key=lambda r: (r["turn"] != call.turn, r["call_id"] != call_id, r.get("used", False)))
            if not same or call_id is None:
                changed = any(result["call_id"] == call_id for result in named)
                kind = "end" if call_id and not changed and self._log.at_recorded_end() else "tool"
                self._log.leave(kind, call.name, "its arguments differ from the recorded ones" if changed else "")
            same[0]["used"] = True
            return self._rebuild(same[0], call_id)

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

    @contextlib.contextmanager
    def running(self, call: Call) -> Iterator[None]:
        probes: list[StateProbe] = []
        token = _probes.set(probes)
        try:
            with self._log.running(call):
                yield
        finally:
            _probes.reset(token)
            for probe in probes:
                probe.finish()


def _returned(call: Call, result: Any) -> Any:
    if isinstance(result, ToolMessage):
        text = str(result.content)
        # `except KeyError as error: return f"Error: {error}"` only passes the same failure on to the model.
        missed = any(not read["found"] and text.rstrip(".)").endswith(repr(read["key"])) for read in call.reads)
        if result.status == "error" or (missed and re.search(r"(?i)error|exception|failed", text[:80])):
            call.error = text[:2000]
    return note_result(call, result)


def install(log: Log, job: dict[str, Any], saver: ScratchSaver) -> None:
    require(BaseTool, "run", "arun", "_to_args_and_kwargs")
    results = _Results(log, job, saver)
    kind: Any = BaseTool
    run, arun, to_arguments = kind.run, kind.arun, kind._to_args_and_kwargs

    def probed_run(self: Any, tool_input: Any, *args: Any, **options: Any) -> Any:
        call = results.begin(self, options)
        if not call.live:
            return results.serve(call, tool_input, options.get("tool_call_id"))
        with results.running(call):
            return _returned(call, run(self, tool_input, *args, **_with_watched_config(options, call)))

    async def probed_arun(self: Any, tool_input: Any, *args: Any, **options: Any) -> Any:
        call = results.begin(self, options)
        if not call.live:
            return results.serve(call, tool_input, options.get("tool_call_id"))
        with results.running(call):
            return _returned(call, await arun(self, tool_input, *args, **_with_watched_config(options, call)))

    def probed_arguments(self: Any, *args: Any, **options: Any) -> Any:
        # This is what the function really receives, after its `args_schema` has had its say.
        positional, keywords = to_arguments(self, *args, **options)
        calls = open_calls.get()
        return positional, _probe(self, dict(keywords), calls[-1]) if calls else keywords

    kind.run, kind.arun, kind._to_args_and_kwargs = probed_run, probed_arun, probed_arguments


def _with_watched_config(options: dict[str, Any], call: Call) -> dict[str, Any]:
    config = options.get("config") or {}
    note_context(call, getattr(config.get("configurable", {}).get("__pregel_runtime"), "context", None))
    return {**options, "config": watch_config(config, call)} if config else options


def _probe(tool: Any, keywords: dict[str, Any], call: Call) -> dict[str, Any]:
    def watched(state: Any) -> Any:
        _probes.get([]).append(probe := StateProbe(state, call))
        return probe.state

    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run
    injected = _injected_state(function) | _injected_state(tool.args_schema)
    for name, value in keywords.items():
        if type(value).__name__ == "ToolRuntime":
            runtime = keywords[name] = copy.copy(value)
            runtime.state, runtime.config = watched(value.state), watch_config(value.config, call)
            note_context(call, value.context)
        elif injected.get(name):
            call.state_keys = [*(call.state_keys or ()), injected[name]] if value is not None else call.state_keys
            call.note_read("state", str(injected[name]), value is not None)
        elif name in injected:
            keywords[name] = watched(value)
    wanted = [p.name for p in inspect.signature(function).parameters.values() if "ToolRuntime" in str(p.annotation)]
    call.lacks_runtime = any(keywords.get(name) is None for name in wanted)
    return keywords


def _injected_state(annotated: Any) -> dict[str, Any]:
    """The parameters marked InjectedState, each with the key that it asks for, or None for the whole state."""
    try:
        hints = typing.get_type_hints(annotated, include_extras=True)
    except Exception:  # a JSON schema, or a name that only type checkers can see
        return {}
    return {
        name: getattr(marker, "field", None)
        for name, hint in hints.items()
        for part in (hint, *typing.get_args(hint))
        for marker in getattr(part, "__metadata__", ())
        if "InjectedState" in (type(marker).__name__, getattr(marker, "__name__", ""))
    }
