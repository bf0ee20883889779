"""The errors that stand in a thread, each with the state that it was raised in."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from forensics.core.model import START, Checkpoint, History, Task
from forensics.core.values import Message, as_list, is_conversation, leaves, message_text, messages_in, shorten
from forensics.diagnosis.callers import enclosing_task, entrypoint_input, hosting_tool, is_tool_node, pending_calls
from forensics.diagnosis.finding import Place
from forensics.diagnosis.symptoms import Symptom, read_error, refuses_arguments
from forensics.privacy.masker import Masker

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
    outer: tuple[str, ...] = ()  # the keys of the enclosing graph
    left_inside: dict[str, LeftInside] = {}  # of the keys in `wanted`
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
    failures = []
    # A subgraph's error or message is stored again on the task that ran it. The innermost says most.
    inner = {(c.outer, task.error) for c in history.current if c.outer for task in c.tasks if task.error}
    seen: set[Any] = set()
    for order, checkpoint in sorted(enumerate(history.current), key=lambda pair: -len(pair[1].namespace)):
        for task in checkpoint.tasks:
            if _stands(task, checkpoint) and (checkpoint, task.error) not in inner:
                failures.append(_failure(history, checkpoint, order, task, str(task.error), None, masker))
            for message in _error_messages(task):
                if (identity := (message.get("tool_call_id"), message_text(message))) not in seen:
                    seen.add(identity)
                    failures.append(_failure(history, checkpoint, order, task, identity[1], message, masker))
    return sorted(failures, key=lambda failure: failure.order)


def _stands(task: Task, checkpoint: Checkpoint) -> bool:
    return task.failed and not _is_bystander(task, checkpoint) and not _retried_from_outside(checkpoint)


def _is_bystander(task: Task, checkpoint: Checkpoint) -> bool:
    """A handoff travels as an exception, a sibling's failure cancels the tasks still running, and the error of a
    `@task` is stored again on its entrypoint, which has a name.
    """
    if task.kind == "call" and any(other.kind == "node" and other.error == task.error for other in checkpoint.tasks):
        return True
    error = task.error or ""
    cancelled = error.startswith("CancelledError") and any(t.failed and t.error != error for t in checkpoint.tasks)
    return cancelled or error.startswith(("ParentCommand(", "GraphInterrupt("))


def _retried_from_outside(checkpoint: Checkpoint) -> bool:
    if checkpoint.outer is None:
        return False
    task = enclosing_task(checkpoint)
    return (task is not None and task.recovered) or _retried_from_outside(checkpoint.outer)


def _error_messages(task: Task) -> Iterator[Message]:
    if task.name == START:  # a caller may resend old results
        return
    for write in task.writes:
        for item in reversed(as_list(write.value)):
            if type(item) is Message and item["type"] == "tool":
                if item.get("status") == "error" or _TOOL_ERROR.match(message_text(item)):
                    yield item


def _failed_tool(tools: tuple[str, ...], error: str, *, ran_tools: bool) -> str | None:
    if named := [tool for tool in tools if f"{tool}(" in error or refuses_arguments(error, tool)]:
        return named[0]
    return tools[0] if len(tools) == 1 and ran_tools else None


def _failure(
    history: History,
    checkpoint: Checkpoint,
    order: int,
    task: Task,
    error: str,
    message: Message | None,
    masker: Masker,
) -> Failure:
    calls = pending_calls(checkpoint, task)
    if message is not None:
        calls = [call for call in calls if call.get("id") == message.get("tool_call_id")]
        calls = calls or [{"name": message.get("name"), "id": message.get("tool_call_id")}]
    tools = tuple(dict.fromkeys(call["name"] for call in calls if isinstance(call.get("name"), str)))
    tool = _failed_tool(tools, error, ran_tools=message is not None or is_tool_node(task))
    error = masker.text(error)[:2000]
    symptom, wanted = read_error(error, tools)
    sent = task.payload if task.kind == "send" and isinstance(task.payload, dict) and not calls else None
    values, given = checkpoint.values, entrypoint_input(checkpoint)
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
        is_data=symptom == "key" and _is_data(wanted[0], values, calls, sent or given),
        present=tuple(key for key, value in values.items() if value is not None),
        none=tuple(key for key, value in values.items() if value is None),
        outer=tuple(checkpoint.outer.values) if checkpoint.outer else (),
        left_inside={key: found for key in wanted if (found := _left_inside(history, checkpoint, key))},
        input=None if given is None else tuple(map(str, given)),
        recovered=message is not None and _works_later(history, order, tool),
        host=hosting_tool(checkpoint),
        beside={write.key: other.name for other in checkpoint.tasks if other is not task for write in other.writes},
        payload=None if sent is None else tuple(map(str, sent)),
    )


def _left_inside(history: History, failed: Checkpoint, key: str) -> LeftInside | None:
    earlier = set(failed.lineage()[:-1])
    for inner in reversed(history.current):
        if (
            inner.outer
            and inner.outer in earlier
            and (writers := [name for name in inner.written_by(key) if name != START])
        ):
            handed_back = any(task.wrote(key) for task in inner.outer.tasks)
            return None if handed_back else LeftInside(inner.graph_path, writers[0], Place.of(inner))
    return None


def _works_later(history: History, order: int, tool: str | None) -> bool:
    writes = (write for later in history.current[order + 1 :] for task in later.tasks for write in task.writes)
    results = (m for write in writes for m in messages_in(write.value) if m["type"] == "tool" and m.get("name") == tool)
    return any(result.get("status") != "error" for result in results)


def _is_data(key: str, values: dict[str, Any], calls: list[dict[str, Any]], sent: Any) -> bool:
    """`PRICES[sku]` raises the same error as `state["sku"]`, but then the error names something in the data."""
    if not re.fullmatch(r"[a-z_][A-Za-z0-9_]*", key):
        return True
    parts = [[call.get("args") for call in calls], sent, *(v for v in values.values() if not is_conversation(v))]
    return any(isinstance(leaf, str) and leaf.lower() == key.lower() for _, leaf in leaves(parts))
