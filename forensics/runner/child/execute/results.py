"""Answers a tool call from the recording, so that the tool need not run."""

import ast
import contextlib
import json
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage
from langgraph.types import Command

from ..protocol import RecordedTask
from .plain import plain
from .running import Replay, Task


@dataclass(frozen=True)
class Result:
    task: RecordedTask
    call: dict[str, Any]
    key: str
    message: Any
    names: list[str]  # the tools of all the calls that the task answered
    position: int


def find(replay: Replay, task: Task, name: str, given: Any, call_id: str | None) -> Result | None:
    """The result of a call with the same arguments. A live model makes up new ids, so the id only breaks a tie."""
    source = replay.source_of(task)
    place = replay.log.turn, source["path"] if source else task.run.path, source["node"] if source else task.old["node"]
    # Any code may call a tool, and without a call id only the node that answered the model gets its result.
    others = replay.recording.by_place.get(place, []) if call_id else []
    for recorded in filter(None, (source, *others)):
        if recorded is source or any(call.get("name") == name for call in recorded["calls"]):
            answered = _results(replay, recorded)
            same = [one for one in answered if one.call.get("name") == name and _fits(one.call, given)]
            if not same and recorded is source and _was_edited_to(replay, name, given):
                same = [one for one in answered if one.call.get("id") == call_id]
            if same:
                used = replay.used_results
                return min(same, key=lambda one: (one.call.get("id") != call_id, one.call.get("id") in used))
    return None


def _was_edited_to(replay: Replay, name: str, given: Any) -> bool:
    """When a person edits a call, the message may keep the model's arguments. Only the answer has the real ones."""
    answers = (answer for turn in replay.job["turns"] for answer in turn["answers"])
    level = [plain(replay.saver.decode(blob)) for one in answers for blob in (*one["lists"], *one["last"])]
    while level:
        if any(type(one) is dict and one.get("name") == name and "args" in one and _fits(one, given) for one in level):
            return True
        inner = (one.values() if isinstance(one, dict) else one for one in level if isinstance(one, (dict, list)))
        level = [item for items in inner for item in items]
    return False


def _fits(call: dict[str, Any], given: Any) -> bool:
    arguments = call.get("args") or {}
    if not isinstance(given, dict):
        return [plain(given)] == list(arguments.values())
    return all(plain(given.get(name)) == plain(value) for name, value in arguments.items())


def _results(replay: Replay, recorded: RecordedTask) -> list[Result]:
    messages = replay.recording.new_messages(recorded)
    # A node may run the whole loop of model and tools by itself.
    own = [call for _, message in messages if isinstance(message, AIMessage) for call in message.tool_calls]
    calls: dict[Any, Any] = {call.get("id"): call for call in (*own, *recorded["calls"])}
    answers = [(key, m) for key, m in messages if isinstance(m, ToolMessage) and m.tool_call_id in calls]
    names = [str(calls[message.tool_call_id].get("name")) for _, message in answers]
    return [Result(recorded, calls[m.tool_call_id], key, m, names, n) for n, (key, m) in enumerate(answers)]


def as_reply(replay: Replay, task: Task, result: Result, call_id: str) -> Any:
    """What the tool gave a ToolNode: its message, or a Command with the update and the `goto` that came with it."""
    message = result.message
    if message.tool_call_id != call_id or call_id in replay.used_results:
        message.id = None
    replay.used_results.add(message.tool_call_id)
    message.tool_call_id = call_id
    if not (task.unit and task.unit.runs_tools and task.twin):
        return message
    writes = [(key, value) for key, value in replay.recording.writes(result.task, task.given) if key != result.key]
    update = dict(_share(replay, task, result, writes))
    hands_off = "goto" in _words(replay, task, result.names[result.position])
    goto = [name for name in result.task["goto"] if name not in task.old["edges"]] if hands_off else []
    if not update and not goto:
        return message
    return Command(update={**update, result.key: [message]}, goto=goto)


def _share(replay: Replay, task: Task, result: Result, writes: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """One task can run several tools, and its writes do not say which made which. The code does, and so does order."""
    if len(result.names) == 1:
        return writes
    shared = []
    for key in dict(writes):
        authors = [n for n, name in enumerate(result.names) if {key, "Command"} <= set(_words(replay, task, name))]
        authors = authors or [len(result.names) - 1]
        if result.position in authors:
            shared += [write for write in writes if write[0] == key][authors.index(result.position) :][:1]
    return shared


def _words(replay: Replay, task: Task, tool: str) -> tuple[str, ...]:
    inside = (replay.units.all[unit] for unit in (task.unit.inside if task.unit else ()))
    return next((unit.words for unit in inside if unit.kind == "tool" and unit.name == tool), ())


def as_raw_value(replay: Replay, result: Result, function: Any) -> Any:
    """What the tool most likely returned. Only the message that the node made of it was stored."""
    replay.used_results.add(result.call.get("id"))
    content = result.message.content
    returns_text = getattr(function, "__annotations__", {}).get("return") in (str, "str")
    for parse in (json.loads, ast.literal_eval):  # to undo json.dumps or str; neither runs anything
        with contextlib.suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            value = parse(content)
            if isinstance(value, str) or not returns_text:
                return value
    return content
