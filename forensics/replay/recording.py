"""What stands in for the outside world in a replay: model replies, tool results and interrupt answers."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from forensics.core.model import START, Checkpoint, History, Task
from forensics.core.values import Message, Typed, is_conversation, messages_in, to_json, tool_calls
from forensics.diagnosis.callers import pending_calls
from forensics.runner.facts import GraphFacts

Blob = list[str]  # a serializer tag, and base64
# Gives a task's stored writes to one channel, still encoded.
Stored = Callable[[Checkpoint, Task, str], list[Blob]]


def recorded_tasks(history: History, line: list[Checkpoint]) -> list[tuple[Checkpoint, Task]]:
    """The tasks along the line and in its subgraphs, innermost first: the enclosing graph repeats their writes."""
    # What ran from a checkpoint that the line forks away from belongs to another branch.
    left = {
        after.parent
        for after in line
        if after.source == "fork" or (after.source == "update" and len(history.children(after.parent or after)) > 1)
    }
    roots = set(line) - left
    checkpoints = sorted((c for c in history.checkpoints if c.root in roots), key=lambda c: -c.namespace.count(":"))
    return [(c, task) for c in checkpoints for task in c.tasks if task.name != START and task.kind in ("node", "send")]


def _new_messages(checkpoint: Checkpoint, task: Task, kind: str) -> Iterator[tuple[str, Message]]:
    for write in task.writes:
        known = set(map(_identity, messages_in(checkpoint.values.get(write.key))))
        value = write.value.get("value") if isinstance(write.value, Typed) else write.value
        for message in messages_in(value):
            if message["type"] == kind and _identity(message) not in known:
                yield write.key, message


def _identity(message: Message) -> str | int:
    return message["id"] or id(message)  # equal messages of one thread decode to one object


def _from_a_model(message: Message) -> bool:
    return bool(message.get("usage_metadata") or message.get("response_metadata") or "run-" in (message["id"] or ""))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items() if key != "__type__"}
    return [_plain(item) for item in value] if isinstance(value, list) else to_json(value)


def replies(tasks: list[tuple[Checkpoint, Task]]) -> list[dict[str, Any]]:
    found = []
    seen: set[str | int] = set()
    for checkpoint, task in tasks:
        written = [message for _, message in _new_messages(checkpoint, task, "ai")]
        chat = next(filter(is_conversation, checkpoint.values.values()), None)
        # A node may write a message of its own beside the model's.
        for message in list(filter(_from_a_model, written)) or written:
            if _identity(message) not in seen:
                seen.add(_identity(message))
                found.append(
                    {
                        "turn": checkpoint.turn,
                        "path": checkpoint.graph_path,
                        "node": task.name,
                        "send_index": task.send_index,
                        "after": chat and _plain(chat[-1]["content"]),
                        "message": _plain(message),
                    }
                )
    return found


class _Asked(NamedTuple):
    call: dict[str, Any]
    namespace: str


def _calls(tasks: list[tuple[Checkpoint, Task]]) -> dict[tuple[int, Any], _Asked]:
    """By turn and id, each as the innermost graph had it."""
    asked = {}
    for checkpoint, task in reversed(tasks):
        for message in (*(message for _, message in _new_messages(checkpoint, task, "ai")), *_last_message(checkpoint)):
            for call in tool_calls(message):
                asked[checkpoint.turn, call.get("id")] = _Asked(call, checkpoint.namespace)
    return asked


def results(
    tasks: list[tuple[Checkpoint, Task]], facts: GraphFacts, live: set[str], stored: Stored
) -> list[dict[str, Any]]:
    """Each tool call's message, with the state update and the handoff that came with it."""
    unanswered = _calls(tasks)
    tools = {code.name: code for code in facts.code if code.kind == "tool"}
    written_by = {name: {a.key for a in code.accesses if a.mode == "write"} for name, code in tools.items()}
    found = []
    for checkpoint, task in tasks:
        answered = [
            (chat_key, message, asked)
            for chat_key, message in _new_messages(checkpoint, task, "tool")
            if (asked := unanswered.pop((checkpoint.turn, message.get("tool_call_id")), None))
        ]
        names = [str(asked.call.get("name")) for _, _, asked in answered]
        for position, (chat_key, message, asked) in enumerate(answered):
            name = names[position]
            # A handoff leaves its subgraph without a row, and its result shows only in the enclosing graph.
            to_parent = len(asked.namespace) > len(checkpoint.namespace)
            keys = dict.fromkeys(write.key for write in task.writes if to_parent or write.key != chat_key)
            writes = [
                (key, blob)
                for key in keys
                for blob in _share(stored(checkpoint, task, key), key, position, names, written_by, live)
            ]
            found.append(
                {
                    "turn": checkpoint.turn,
                    "node": task.name,
                    "call_id": asked.call.get("id"),
                    "name": name,
                    "args": _plain(asked.call.get("args") or {}),
                    "message": _plain(message),
                    "messages_key": chat_key,
                    "writes": writes,
                    "goto": task.goto if to_parent or (name in tools and tools[name].hands_off) else [],
                    "to_parent": to_parent,
                }
            )
    return found


def failed_together(tasks: list[tuple[Checkpoint, Task]]) -> list[list[Any]]:
    """As turn, node and tool, the calls that have no result because one of several failed the whole task."""
    asked = ((checkpoint, task, pending_calls(checkpoint, task)) for checkpoint, task in tasks if task.failed)
    return [[c.turn, task.name, call.get("name")] for c, task, calls in asked if len(calls) > 1 for call in calls]


def _last_message(checkpoint: Checkpoint) -> list[Message]:
    """It has the arguments as the tool got them, after any edit by a reviewer."""
    return [value[-1] for value in checkpoint.values.values() if is_conversation(value)]


def _share(
    blobs: list[Blob], key: str, position: int, names: list[str], written_by: dict[str, set[str]], live: set[str]
) -> list[Blob]:
    """One task can run several tools, and its writes do not say which made which. The code does, and so does order."""
    authors = [n for n, name in enumerate(names) if key in written_by.get(name, ())]
    authors = authors or [n for n, name in enumerate(names) if name not in live][-1:]
    if position not in authors:
        return []
    return blobs[-1:] if len(names) == 1 else blobs[authors.index(position) :][:1]


def answers(history: History, checkpoint: Checkpoint, stored: Stored) -> list[dict[str, Any]]:
    """How each interrupted task of a top-level checkpoint was answered."""
    caller = next((task for task in checkpoint.tasks if task.kind == "caller"), None)
    found = []
    for task in (task for task in checkpoint.tasks if task.interrupts):
        inner = [c for c in history.checkpoints if c.outer and c.root is checkpoint and _runs_under(c, task)]
        askers = [(c, t) for c in inner for t in c.tasks if t.answers and t.kind != "caller"] or [(checkpoint, task)]
        lists = [blob for c, t in askers for blob in stored(c, t, "__resume__")]
        last = stored(checkpoint, caller, "__resume__") if caller else []
        if lists or last:
            keys = dict.fromkeys(write.key for write in caller.writes) if caller else {}
            writes = [(key, blob) for key in keys if caller for blob in stored(checkpoint, caller, key)]
            found.append({"node": task.name, "lists": lists, "last": last, "writes": writes})
    return found


def _runs_under(inner: Checkpoint, task: Task) -> bool:
    top = inner.namespace.partition("|")[0]
    return top in (f"{task.name}:{task.id}", task.name)
