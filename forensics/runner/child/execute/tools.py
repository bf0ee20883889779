"""Inside a live task, each tool call gets its recorded result, or runs under probes, or stops the run."""

import copy
import inspect
import re
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool

from ..hooks import after_import
from ..isolation.refusals import refuse
from ..protocol import PAYLOAD, Call, Divergence, Unit
from ..schema import reads
from . import results
from .log import Frame, active, frames, require
from .probes import Watched, note_context, note_result, watch_config, watch_state
from .recording import ABSENT, Input
from .running import RECORDED, Mode, Replay, Task
from .script import Script, Step, run, run_async

_NOT_RUN = "(not run in this replay)"


def install() -> None:
    require(BaseTool, "run", "arun", "_to_args_and_kwargs")
    kind: Any = BaseTool
    real, real_async, to_arguments = kind.run, kind.arun, kind._to_args_and_kwargs

    def script(tool: Any, tool_input: Any, *args: Any, **options: Any) -> Script:
        return _call(tool, tool_input, Step(real, real_async, (tool, tool_input, *args), options))

    async def awaited(*args: Any, **options: Any) -> Any:
        return await run_async(script(*args, **options))

    def probed_arguments(tool: Any, given: Any, *args: Any, **options: Any) -> Any:
        # This is what the function really receives, after its `args_schema` has had its say.
        positional, keywords = to_arguments(tool, given, *args, **options)
        running = frames.get()
        return positional, _probe(tool, given, dict(keywords), running[-1]) if running else keywords

    kind.run = lambda *args, **options: run(script(*args, **options))
    kind.arun, kind._to_args_and_kwargs = awaited, probed_arguments
    after_import("langgraph.prebuilt.tool_node", _watch_tool_node_state)


def _call(tool: Any, given: Any, step: Step) -> Script:
    caller = active[0].log.here() if active else None
    if caller is None:
        refuse(f"a call to the tool {tool.name} outside any node")
    replay: Replay = active[0]
    task, call_id = caller.task, step.options.get("tool_call_id")
    task.notes.setdefault("answered", set()).add(call_id)
    unit = replay.units.of(tool, task.run.path)
    with replay.lock:
        recorded = results.find(replay, task, tool.name, given, call_id)
    differs = _differences(replay, task, tool, unit)
    mode = _mode(replay, caller, tool.name, unit, differs, recorded is not None)
    if mode == "serve":
        call = replay.log.begin("tool", tool.name, task.run, live=False)
        if recorded is None:
            return _without_result(replay, caller, call, call_id)
    else:
        frame = replay.frame("tool", tool.name, task, unit)
        task.run.changed |= bool(unit and unit.id in replay.policy["changed"])
        config = step.options.get("config") or {}
        note_context(frame.call, config)
        step = Step(step.sync, step.awaited, step.args, {**step.options, "config": watch_config(config, frame) or None})
        if replay.debugger:
            step = replay.debugger.around(step, tool.name)
        was_host, caller.hosts = caller.hosts, True
        outcome = yield from replay.attempt(frame, step, mode, differs, lambda result: _returned(frame.call, result))
        if outcome is not RECORDED:
            return outcome
        caller.hosts = was_host
        replay.note_served(frame, differs)
    assert recorded
    if call_id is None:  # a hand-written node passes only the arguments, and builds the message itself
        caller.shaky = "a tool whose result was stored only as a message"
        return results.as_raw_value(replay, recorded, _function_of(tool))
    return results.as_reply(replay, task, recorded, call_id)


def _differences(replay: Replay, task: Task, tool: Any, unit: Unit | None) -> tuple[str, ...]:
    """The state keys that the tool can read, and that are not as they were recorded."""
    keys = unit.reads if unit else reads.of_tool(tool).among(task.given.channels)
    if keys == ():
        return ()
    if task.twin is None:
        return (PAYLOAD,)
    keys = tuple(dict.fromkeys([*task.old["channels"], *task.given.visible])) if keys is None else keys
    state = Input(task.given.channels, task.given.visible)
    overridden = [key for key in replay.policy["inputs"].get(task.run.label, ()) if key in keys]
    return (*replay.recording.differing(task.twin, state, keys, task.old["channels"]), *overridden)


def _mode(replay: Replay, caller: Frame, name: str, unit: Unit | None, differs: tuple[str, ...], known: bool) -> Mode:
    policy, twin = replay.policy, caller.task.twin
    if name in policy["served_tools"]:
        return "serve"
    if (unit and unit.id in policy["changed"]) or {name, "*"} & {*policy["asked_tools"]}:
        return "run"
    is_listed = name in policy["tools"] or bool(unit and unit.id in policy["tried"])
    if known:
        is_compared = caller.task.run.label in replay.compared or (
            name in policy["named"] and not policy["has_baseline"]
        )
        return "serve" if not (is_listed or differs) else "compare" if is_compared else "try"
    if is_listed:
        return "run"
    # It was called, and left no result: it failed, paused, or handed off to the enclosing graph.
    calls = twin["calls"] if twin and not twin["finished"] else []
    is_only_call = len(calls) == 1 and calls[0].get("name") == name
    has_ended = bool(twin and (twin["error"] or twin["question"] is not None or twin["outer"]))
    return "run" if is_only_call and has_ended else "serve"


def _without_result(replay: Replay, caller: Frame, call: Call, call_id: str | None) -> Any:
    twin, call.cut_short = caller.task.twin, True
    pending = [one for one in (twin["calls"] if twin else ()) if one.get("name") == call.name]
    if twin and twin["error"] and pending and len(twin["calls"]) > 1:
        # One of several calls failed the whole task. Raising here would cancel the others, and one of them is the
        # suspect. The node is stopped when it returns, so this text is never saved.
        caller.stop, caller.is_final = caller.stop or Divergence("end", replay.log.turn, call.name), True
        return _NOT_RUN if call_id is None else ToolMessage(_NOT_RUN, name=call.name, tool_call_id=call_id)
    if twin and twin["finished"] and pending:
        replay.log.halt("tool", call.name, "its arguments differ from the recorded ones", final=call_id is not None)
    is_past = replay.log.at_recorded_end() and not (twin and twin["finished"])
    return replay.log.halt("end" if is_past else "tool", call.name, final=call_id is not None)


def _returned(call: Call, result: Any) -> Any:
    if isinstance(result, ToolMessage):
        text = str(result.content)
        # `except KeyError as error: return f"Error: {error}"` only passes the same failure on to the model.
        missed = any(not read.found and text.rstrip(".)").endswith(repr(read.key)) for read in call.reads)
        if result.status == "error" or (missed and re.search(r"(?i)error|exception|failed", text[:80])):
            call.error = text[:2000]
    return note_result(call, result)


def _function_of(tool: Any) -> Any:
    """The user's code behind a tool, whose annotations say what it takes and returns."""
    return getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run


def _probe(tool: Any, given: Any, keywords: dict[str, Any], frame: Frame) -> dict[str, Any]:
    call, overrides = frame.call, _state_overrides(frame)
    function = _function_of(tool)
    for name, value in keywords.items():
        if type(value).__name__ == "ToolRuntime":
            runtime = keywords[name] = copy.copy(value)
            runtime.state = watch_state(value.state, frame, overrides)
            runtime.config = watch_config(value.config, frame)
    for name, key in reads.injected_state(tool).items():
        if key is None and name in keywords:
            keywords[name] = watch_state(keywords[name], frame, overrides)
        elif key:  # the parameter's own default can stand in `keywords`, so only what was passed in counts
            arrived = isinstance(given, dict) and given.get(name) is not None and keywords.get(name) is not None
            if overrides.get(key, ABSENT) is not ABSENT:
                keywords[name], arrived = overrides[key], True
            frame.note_read("state", key, arrived)
            frame.touched.add(key)
            if arrived:
                call.state_keys = (*(call.state_keys or ()), key)
    wanted = [p.name for p in inspect.signature(function).parameters.values() if "ToolRuntime" in str(p.annotation)]
    call.lacks_runtime = any(keywords.get(name) is None for name in wanted)
    return keywords


def _state_overrides(frame: Frame) -> dict[str, Any]:
    return {key: value for key, value in active[0].overrides(frame.task).items() if key != PAYLOAD} if active else {}


def _watch_tool_node_state(module: Any) -> None:
    """Newer tool nodes fetch the state for themselves, and `wrap_tool_call` middleware reads that copy."""
    kind: Any = getattr(module, "ToolNode", None)
    extract = getattr(kind, "_extract_state", None)
    if extract is None:
        return

    def probed_extract(self: Any, *args: Any, **keywords: Any) -> Any:
        state, running = extract(self, *args, **keywords), frames.get()
        if not running or isinstance(state, Watched):
            return state
        return watch_state(state, running[-1], _state_overrides(running[-1]))

    kind._extract_state = probed_extract
