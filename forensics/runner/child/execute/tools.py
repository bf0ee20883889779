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

from .log import Call, Log, open_calls, require
from .probes import StateProbe, note_context, note_result, watch_config
from .results import Results, function_of
from .scratch import ScratchSaver

_probes: ContextVar[list[StateProbe]] = ContextVar("tool_probes")


@contextlib.contextmanager
def _running(log: Log, call: Call) -> Iterator[None]:
    probes: list[StateProbe] = []
    token = _probes.set(probes)
    try:
        with log.running(call):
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
    results, live = Results(log, job, saver), set(job["live_tools"])
    kind: Any = BaseTool
    run, arun, to_arguments = kind.run, kind.arun, kind._to_args_and_kwargs

    def begin(tool: Any, options: dict[str, Any]) -> Call:
        call = log.begin("tool", tool.name, ensure_config(options.get("config")).get("metadata") or {})
        call.live = bool(log.turn) and ("*" in live or tool.name in live)
        log.answered.add(str(options.get("tool_call_id")))
        return call

    def probed_run(self: Any, tool_input: Any, *args: Any, **options: Any) -> Any:
        call = begin(self, options)
        if not call.live:
            return results.serve(call, self, tool_input, options.get("tool_call_id"))
        with _running(log, call):
            return _returned(call, run(self, tool_input, *args, **_with_watched_config(options, call)))

    async def probed_arun(self: Any, tool_input: Any, *args: Any, **options: Any) -> Any:
        call = begin(self, options)
        if not call.live:
            return results.serve(call, self, tool_input, options.get("tool_call_id"))
        with _running(log, call):
            return _returned(call, await arun(self, tool_input, *args, **_with_watched_config(options, call)))

    def probed_arguments(self: Any, given: Any, *args: Any, **options: Any) -> Any:
        # This is what the function really receives, after its `args_schema` has had its say.
        positional, keywords = to_arguments(self, given, *args, **options)
        calls = open_calls.get()
        return positional, _probe(self, given, dict(keywords), calls[-1]) if calls else keywords

    kind.run, kind.arun, kind._to_args_and_kwargs = probed_run, probed_arun, probed_arguments


def _with_watched_config(options: dict[str, Any], call: Call) -> dict[str, Any]:
    config = options.get("config") or {}
    note_context(call, getattr(config.get("configurable", {}).get("__pregel_runtime"), "context", None))
    return {**options, "config": watch_config(config, call)} if config else options


def _probe(tool: Any, given: Any, keywords: dict[str, Any], call: Call) -> dict[str, Any]:
    def watched(state: Any) -> Any:
        _probes.get([]).append(probe := StateProbe(state, call))
        return probe.state

    function = function_of(tool)
    injected = _injected_state(function) | _injected_state(tool.args_schema)
    for name, value in keywords.items():
        if type(value).__name__ == "ToolRuntime":
            runtime = keywords[name] = copy.copy(value)
            runtime.state, runtime.config = watched(value.state), watch_config(value.config, call)
            note_context(call, value.context)
        elif name in injected and injected[name] is None:
            keywords[name] = watched(value)
    for name, key in injected.items():
        if key:  # the parameter's own default can stand in `keywords`, so only what was passed in counts
            arrived = isinstance(given, dict) and given.get(name) is not None and keywords.get(name) is not None
            call.note_read("state", key, arrived)
            if arrived:
                call.state_keys = [*(call.state_keys or ()), key]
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
