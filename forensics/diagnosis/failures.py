"""The errors that stand in a thread, each with the state that it was raised in."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from msgspec import Struct

from forensics.analysis.runs import error_of, was_cancelled
from forensics.core.model import START, Checkpoint, History, Task
from forensics.core.paths import leaves
from forensics.core.values import Message, is_conversation, is_empty, message_text, messages_in, shorten
from forensics.diagnosis.callers import (
    enclosing_task,
    entrypoint_input,
    hosting_tool,
    is_tool_node,
    pending_calls,
    tool_or_node,
)
from forensics.diagnosis.finding import Place
from forensics.diagnosis.symptoms import Symptom, read_error, refuses_arguments
from forensics.privacy.masker import Masker

_LONGEST_KEY = 200
_TOOL_ERROR = re.compile(r"(?:Error|Tool error|Exception)\b|missing_runtime")


class LeftInside(Struct, frozen=True, array_like=True):
    """A value that a subgraph set, and did not hand back."""

    path: str
    writer: str
    place: Place


class Failure(Struct, frozen=True, kw_only=True, omit_defaults=True):
    place: Place
    order: int  # the checkpoint's position among the thread's current ones
    path: str  # of the graph or subgraph
    node: str
    error: str  # masked
    symptom: Symptom
    wanted: tuple[str, ...] = ()  # the keys or attribute that the error names
    tools: tuple[str, ...] = ()  # the tools that the node was asked to run
    tool: str | None = None  # the one that failed, where that is certain
    call_ids: tuple[str, ...] = ()
    swallowed: bool = False  # it became an error message for the model, and the run went on
    is_data: bool = False  # what it names is a value or a nested key in this state, so not a state key
    present: tuple[str, ...] = ()  # the keys that held a value
    none: tuple[str, ...] = ()  # the keys that held None
    empty: tuple[str, ...] = ()  # the keys that held None, or an empty text, list or dict
    outer: tuple[str, ...] = ()  # the keys of the enclosing graph
    left_inside: dict[str, LeftInside] = {}  # of the keys in `wanted`
    in_results: dict[str, str] = {}  # those of them that were a field of an earlier tool's result, and which tool
    input: tuple[str, ...] | None = None  # the functional API has no state, only the keys of its input
    recovered: bool = False  # the tool gave a good result later in the thread
    host: str | None = None  # the tool that invoked this subgraph
    beside: dict[str, str] = {}  # keys that other tasks of the same step wrote, and which task
    payload: tuple[str, ...] | None = None  # the keys of the Send that started the node

    @property
    def actor(self) -> str:
        return self.tool or self.node

    @property
    def brief(self) -> str:
        return shorten(self.error.replace("`", "'"), 160)

    @property
    def refused_arguments(self) -> bool:
        """Whether the tool never started, because its arguments did not fit."""
        return self.tool is not None and refuses_arguments(self.error, self.tool)

    @property
    def unfilled(self) -> list[str]:
        """Keys of the state that a ToolNode told the model it had left out, and that the model never could supply."""
        required = re.findall(r"(\w+): Field required", self.error) if self.swallowed and not self.recovered else []
        return [key for key in required if key in self.present]

    def mentions(self, key: str) -> bool:
        return key in self.wanted or re.search(rf"(?<!\w){re.escape(key)}(?!\w)", self.error) is not None


def find_failures(history: History, masker: Masker) -> list[Failure]:
    """Return the errors that no retry recovered, and those that were given to the model as a tool's result."""
    tasks = [task for checkpoint in history.current for task in checkpoint.tasks]
    if not _error_messages(tasks) and not [task for task in tasks if task.error is not None]:
        return []
    thread = _Thread(history, masker)
    steps = list(enumerate(history.current))
    # A subgraph's error or message is stored again on the task that ran it. The innermost says most, so it goes first.
    steps.sort(key=lambda pair: -len(pair[1].namespace))
    failures = [failure for order, checkpoint in steps for failure in _failures_at(thread, checkpoint, order)]
    return sorted(failures, key=lambda failure: failure.order)


def _failures_at(thread: "_Thread", checkpoint: Checkpoint, order: int) -> Iterator[Failure]:
    step = _Step(checkpoint, order)
    for task in checkpoint.tasks:
        if task.failed and (checkpoint, task.error) not in thread.raised_inside:
            if not step.is_bystander(task) and not _retried_from_outside(checkpoint):
                yield _failure(thread, step, task, str(task.error), None)
        for message in _error_messages([task]):
            if (identity := (message.get("tool_call_id"), message_text(message))) not in thread.seen_messages:
                thread.seen_messages.add(identity)
                yield _failure(thread, step, task, identity[1], message)


@dataclass
class _Thread:
    """What all of a thread's failures ask about it, worked out once."""

    history: History
    masker: Masker
    seen_messages: set[tuple[Any, str]] = field(default_factory=set)

    @cached_property
    def raised_inside(self) -> set[tuple[Checkpoint, str]]:
        """Each error of a subgraph, with the enclosing graph's checkpoint."""
        return {(c.outer, task.error) for c in self.history.current if c.outer for task in c.tasks if task.error}

    @cached_property
    def good_results(self) -> list[tuple[int, Message]]:
        """Each tool result that is no error, with the order of its step."""
        writes = ((n, w) for n, step in enumerate(self.history.current) for task in step.tasks for w in task.writes)
        messages = ((n, message) for n, write in writes for message in messages_in(write.value))
        return [(n, one) for n, one in messages if one["type"] == "tool" and one.get("status") != "error"]

    @cached_property
    def last_success(self) -> dict[Any, int]:
        """For each tool, the order of the last step in which it gave a good result."""
        return {str(result.get("name")): n for n, result in self.good_results}

    @cached_property
    def _result_fields(self) -> dict[str, tuple[int, str]]:
        results = ((n, result) for n, result in reversed(self.good_results) if result.get("name"))
        return {key: (n, str(result["name"])) for n, result in results for key in _fields(message_text(result))}

    def in_results(self, keys: tuple[str, ...], order: int) -> dict[str, str]:
        """Those of the keys that were a field of a tool's result before this step, each with the first such tool."""
        return {key: first[1] for key in keys if (first := self._result_fields.get(key)) and first[0] < order}

    @cached_property
    def set_inside(self) -> dict[str, dict[Checkpoint, tuple[Checkpoint, str]]]:
        """For each key, and each step whose subgraphs wrote it: the last of those writes, and its node or tool."""
        found: dict[str, dict[Checkpoint, tuple[Checkpoint, str]]] = {}
        for inner in self.history.current:
            for task in reversed(inner.writers):
                for write in task.writes:
                    if inner.outer and task.name != START:
                        found.setdefault(write.key, {})[inner.outer] = inner, tool_or_node(task)
        return found


@dataclass
class _Step:
    """What all the failures of one step share. A fan-out can have thousands."""

    checkpoint: Checkpoint
    order: int
    left_inside: dict[str, LeftInside | None] = field(default_factory=dict)

    @cached_property
    def errors(self) -> set[tuple[str, str | None]]:
        return {(task.kind, task.error) for task in self.checkpoint.tasks if task.error}

    @cached_property
    def standing_errors(self) -> set[str | None]:
        return {task.error for task in self.checkpoint.tasks if task.failed}

    @cached_property
    def writers(self) -> dict[str, list[Task]]:
        writers: dict[str, list[Task]] = {}
        for task in self.checkpoint.tasks:
            for key in {write.key for write in task.writes}:
                writers.setdefault(key, []).append(task)
        return dict(sorted(writers.items()))

    @cached_property
    def words(self) -> set[str]:
        return _words([value for value in self.checkpoint.values.values() if not is_conversation(value)])

    def beside(self, task: Task) -> dict[str, str]:
        return {key: other.name for key, tasks in self.writers.items() for other in tasks[-2:] if other is not task}

    def is_bystander(self, task: Task) -> bool:
        """Whether the task's error is no failure of its own.

        A handoff travels as an exception, a sibling's failure cancels the tasks still running, and the error of a
        `@task` is stored again on its entrypoint.
        """
        if task.kind == "call" and ("node", task.error) in self.errors:
            return True
        return (was_cancelled(task) and len(self.standing_errors) > 1) or error_of(task) != task.error


def _retried_from_outside(checkpoint: Checkpoint) -> bool:
    if checkpoint.outer is None:
        return False
    task = enclosing_task(checkpoint)
    return (task is not None and task.recovered) or _retried_from_outside(checkpoint.outer)


def _error_messages(tasks: list[Task]) -> list[Message]:
    return [
        item
        for task in tasks
        if task.name != START  # a caller may resend old results
        for write in task.writes
        for item in (reversed(write.value) if type(write.value) is list else (write.value,))
        if type(item) is Message and item["type"] == "tool"
        if item.get("status") == "error" or _TOOL_ERROR.match(message_text(item))
    ]


def _fields(result: str) -> list[str]:
    """The keys of the dict that a tool returned. It is stored as JSON, or as Python prints it if it is not JSON."""
    if not result.startswith("{"):
        return []
    try:
        return list(json.loads(result))
    except (ValueError, RecursionError):
        return re.findall(r"'(\w+)': ", result)


def _failed_tool(tools: tuple[str, ...], error: str, *, ran_tools: bool) -> str | None:
    if named := [tool for tool in tools if f"{tool}(" in error or refuses_arguments(error, tool)]:
        return named[0]
    return tools[0] if len(tools) == 1 and ran_tools else None


def _calls_concerned(checkpoint: Checkpoint, task: Task, message: Message | None) -> list[dict[str, Any]]:
    """Return the call that an error message answers, or else all the calls that the task was to run."""
    calls = pending_calls(checkpoint, task)
    if message is None:
        return calls
    call_id = message.get("tool_call_id")
    return [call for call in calls if call.get("id") == call_id] or [{"name": message.get("name"), "id": call_id}]


def _tool_names(calls: list[dict[str, Any]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(call["name"] for call in calls if isinstance(call.get("name"), str)))


def _sent_state(task: Task) -> dict[str, Any] | None:
    return task.payload if task.kind == "send" and isinstance(task.payload, dict) else None


def _keys(values: dict[str, Any] | None) -> tuple[str, ...] | None:
    return None if values is None else tuple(map(str, values))


def _keys_by_value(values: dict[str, Any]) -> tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...]]:
    """Return the keys that hold a value, those that hold None, and those that are None or empty."""
    present = tuple(key for key, value in values.items() if value is not None)
    none = tuple(key for key, value in values.items() if value is None)
    return present, none, tuple(key for key, value in values.items() if is_empty(value))


def _failure(thread: _Thread, step: _Step, task: Task, error: str, message: Message | None) -> Failure:
    checkpoint, order = step.checkpoint, step.order
    calls = _calls_concerned(checkpoint, task, message)
    tools = _tool_names(calls)
    tool = _failed_tool(tools, error, ran_tools=message is not None or is_tool_node(task))
    error = thread.masker.text(error)[:2000]
    symptom, wanted = read_error(error, tools)
    sent = None if calls else _sent_state(task)
    given = entrypoint_input(checkpoint)
    present, none, empty = _keys_by_value(checkpoint.values)
    return Failure(
        place=Place.of(checkpoint),
        order=order,
        path=checkpoint.graph_path,
        node=task.name,
        error=error,
        symptom=symptom,
        wanted=wanted,
        tools=tools,
        tool=tool,
        call_ids=tuple(str(call.get("id")) for call in calls),
        swallowed=message is not None,
        is_data=symptom == "key" and _is_data(wanted[0], step, calls, sent or given),
        present=present,
        none=none,
        empty=empty,
        outer=tuple(checkpoint.outer.values) if checkpoint.outer else (),
        left_inside={key: found for key in wanted if (found := _left_inside(thread, step, key))},
        in_results=thread.in_results(wanted, order),
        input=_keys(given),
        recovered=message is not None and thread.last_success.get(str(tool), -1) > order,
        host=hosting_tool(checkpoint),
        beside=step.beside(task),
        payload=_keys(sent),
    )


def _left_inside(thread: _Thread, step: _Step, key: str) -> LeftInside | None:
    if key not in step.left_inside:
        step.left_inside[key] = _kept_by_a_subgraph(thread.set_inside.get(key, {}), step.checkpoint, key)
    return step.left_inside[key]


def _kept_by_a_subgraph(
    hosts: dict[Checkpoint, tuple[Checkpoint, str]], at: Checkpoint | None, key: str
) -> LeftInside | None:
    """Look at the earlier steps of this graph, and then of each graph around it, where its siblings ran."""
    while hosts and at is not None:
        if host := next((one for one in reversed(at.lineage()[:-1]) if one in hosts), None):
            inner, writer = hosts[host]
            is_handed_back = any(task.wrote(key) for task in host.tasks)
            return None if is_handed_back else LeftInside(inner.graph_path, writer, Place.of(inner))
        at = at.outer if at.outer and key not in at.outer.values else None
    return None


def _words(value: Any) -> set[str]:
    return {leaf.lower() for _, leaf in leaves(value) if isinstance(leaf, str) and len(leaf) < _LONGEST_KEY}


def _is_data(key: str, step: _Step, calls: list[dict[str, Any]], sent: Any) -> bool:
    """Whether a KeyError names a value in the data, as that of `PRICES[sku]` does, and so no state key."""
    if not re.fullmatch(r"[a-z_][A-Za-z0-9_]*", key):
        return True
    return key.lower() in step.words or key.lower() in _words([[call.get("args") for call in calls], sent])
