"""Inside a live task, each tool call gets its recorded result, or runs under probes, or stops the run."""

import copy
import inspect
import re
from functools import partial
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool

from ..hooks import after_import
from ..isolation.refusals import refuse
from ..protocol import PAYLOAD, Call, Unit
from ..schema.manifest import injected_state, takes_state
from ..schema.source import is_a
from . import results
from .log import Frame, active, frames, require
from .plain import plain
from .probes import Watched, note_context, note_result, watch_config, watch_state
from .recording import Input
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
    mode = _mode(replay, task, tool.name, unit, differs, recorded)
    if mode == "serve":
        call = replay.log.begin("tool", tool.name, task.run, live=False)
        call.arguments = _arguments(tool, given)
        if recorded is None:
            return _without_result(replay, caller, call, call_id)
    else:
        frame = replay.frame("tool", tool.name, task, unit)
        frame.call.arguments = _arguments(tool, given)
        outcome = yield from _run(replay, caller, frame, unit, step, mode, differs)
        if outcome is not RECORDED:
            return outcome
    assert recorded
    if call_id is None:  # a hand-written node passes only the arguments, and builds the message itself
        caller.outside_input = "a tool whose result was stored only as a message"
        return results.as_raw_value(replay, recorded, _function_of(tool))
    return results.as_reply(replay, task, recorded, call_id)


def _run(
    replay: Replay, caller: Frame, frame: Frame, unit: Unit | None, step: Step, mode: Mode, differs: tuple[str, ...]
) -> Script:
    call, config = frame.call, step.options.get("config") or {}
    caller.task.run.changed |= bool(unit and unit.id in replay.policy["changed"])
    note_context(call, config)
    step = Step(step.sync, step.awaited, step.args, {**step.options, "config": watch_config(config, frame) or None})
    if replay.debugger:
        step = replay.debugger.around(step, call.name)
    was_host, caller.hosts = caller.hosts, True
    outcome = yield from replay.attempt(frame, step, mode, differs, partial(_returned, call, replay.policy["key"]))
    if outcome is RECORDED:
        caller.hosts = was_host
        replay.note_served(frame, differs)
    elif caller.task.twin and caller.task.twin["error"]:
        call.result = plain(outcome.content if isinstance(outcome, ToolMessage) else outcome)
    return outcome


def _arguments(tool: Any, given: Any) -> Any:
    """Without those that a tool node injects."""
    if not isinstance(given, dict):
        return plain(given)
    injected = injected_state(tool)
    own = {name: value for name, value in given.items() if name not in injected}
    return plain({name: value for name, value in own.items() if not is_a(value, "ToolRuntime", "BaseStore")})


def _differences(replay: Replay, task: Task, tool: Any, unit: Unit | None) -> tuple[str, ...]:
    """The keys of the state that a tool is given, and that are not as they were recorded."""
    if not (unit.takes_state if unit else takes_state(tool)):
        return ()
    if task.twin is None:
        return (PAYLOAD,)
    keys = dict.fromkeys([*task.old["channels"], *task.given.visible])
    if unit and "messages" not in unit.words and None not in injected_state(tool).values():
        keys.pop("messages", None)  # they differ after any change, and most tools take the runtime for something else
    state = Input(task.given.channels, task.given.visible)
    return (*replay.recording.differing(task.twin, state, keys, task.old["channels"]), *replay.overrides(task))


def _mode(
    replay: Replay, task: Task, name: str, unit: Unit | None, differs: tuple[str, ...], recorded: results.Result | None
) -> Mode:
    policy = replay.policy
    if name in policy["served_tools"]:
        return "serve"
    if (unit and unit.id in policy["changed"]) or {name, "*"} & {*policy["asked_tools"]}:
        return "run"
    if recorded is None:
        return "run" if name in policy["tools"] or _ended_its_task(task, name) else "serve"
    # The tool node may have made that error up, as it does for a tool that it did not know.
    has_failed = recorded.message.status == "error"
    if has_failed and task.run.changed:
        return "run"
    if not (name in policy["tools"] or ((differs or has_failed) and replay.may_try(unit, differs))):
        return "serve"
    return "compare" if replay.is_compared(task, unit) else "try"


def _ended_its_task(task: Task, name: str) -> bool:
    """Whether it was called and left no result: it failed, paused, or handed off to the enclosing graph."""
    twin = task.twin
    if twin is None or twin["finished"] or [call.get("name") for call in twin["calls"]] != [name]:
        return False
    return bool(twin["error"] or twin["question"] is not None or twin["outer"])


def _without_result(replay: Replay, caller: Frame, call: Call, call_id: str | None) -> Any:
    twin, call.cut_short = caller.task.twin, True
    pending = [one for one in (twin["calls"] if twin else ()) if one.get("name") == call.name]
    if twin and twin["error"] and pending and len(twin["calls"]) > 1:
        # One of several calls failed the whole task. Raising here would cancel the others, and one of them is the
        # suspect. The node is stopped when it returns, so this text is never saved.
        caller.task.notes.setdefault("unanswered", call.name)
        return _NOT_RUN if call_id is None else ToolMessage(_NOT_RUN, name=call.name, tool_call_id=call_id)
    if twin and twin["finished"] and pending:
        replay.log.halt("tool", call.name, "its arguments differ from the recorded ones", final=call_id is not None)
    is_past = replay.log.at_recorded_end() and not (twin and twin["finished"])
    return replay.log.halt("end" if is_past else "tool", call.name, final=call_id is not None)


def _returned(call: Call, key: str | None, result: Any) -> Any:
    if isinstance(result, ToolMessage):
        text = str(result.content)
        # `except KeyError as error: return f"Error: {error}"` only passes the same failure on to the model.
        missed = any(not read.found and text.rstrip(".)").endswith(repr(read.key)) for read in call.reads)
        if result.status == "error" or (missed and re.search(r"(?i)error|exception|failed", text[:80])):
            call.error = text
    return note_result(call, result, key)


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
    for name, key in injected_state(tool).items():
        if key is None and name in keywords:
            keywords[name] = watch_state(keywords[name], frame, overrides)
        elif key in overrides:
            keywords[name] = overrides[key]
            _note_injected(frame, key, arrived=True)
        elif key:  # the parameter's own default can stand in `keywords`, so only what was passed in counts
            was_passed = isinstance(given, dict) and given.get(name) is not None
            _note_injected(frame, key, arrived=was_passed and keywords.get(name) is not None)
    wanted = [p.name for p in inspect.signature(function).parameters.values() if "ToolRuntime" in str(p.annotation)]
    call.lacks_runtime = any(keywords.get(name) is None for name in wanted)
    return keywords


def _note_injected(frame: Frame, key: str, *, arrived: bool) -> None:
    frame.note_read("state", key, arrived)
    frame.touched.add(key)
    if arrived:
        frame.call.state_keys = (*(frame.call.state_keys or ()), key)


def _state_overrides(frame: Frame) -> dict[str, Any]:
    return active[0].overrides(frame.task) if active else {}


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
