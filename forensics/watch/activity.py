"""When each node and tool of a thread ran, and under which metadata. It holds no state values."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

import xxhash
from msgspec import Struct

from forensics.core.model import START, UNKNOWN_NODE, Checkpoint, History, Task
from forensics.core.values import Message, compact, is_conversation, messages_in, shorten
from forensics.diagnosis.callers import entrypoint_input, is_tool_node, pending_calls
from forensics.privacy.masker import mask

Result = Literal["ok", "failed", "paused"]
_PERSONAL = re.compile(r"e_?mail|phone|user_?name", re.IGNORECASE)
_LONGEST_LABEL = 100
_TRIGGER = "branch:to:"


class Step(Struct, frozen=True, array_like=True, gc=False):
    """One checkpoint."""

    at: datetime
    labels: int  # a position in `Activity.labels`
    turn: int


class Run(Struct, frozen=True, array_like=True, gc=False):
    """One run of a node or tool.

    It belongs to the step that saved it. A thread that was paused under one release and resumed under the next starts
    from an old checkpoint, and only the new one tells when the node ran, and in which release.
    """

    start: int  # positions in `Activity.steps`
    saved: int  # the same as `start`, if its step was never saved
    result: Result
    keys: int  # a position in `Activity.keys`


class Activity(Struct, frozen=True, array_like=True):
    checkpoints: int
    steps: list[Step]
    runs: dict[str, list[Run]]
    labels: list[dict[str, str]]  # the caller's metadata, masked and as text
    keys: list[tuple[str, ...]]  # the keys that a run was given a value for
    resent: tuple[str, ...]  # the keys that the caller sent after the first turn


@dataclass(frozen=True)
class ReadActivity:
    user_keys: tuple[str, ...]
    name = "activity"
    result_type = Activity

    def __call__(self, history: History) -> Activity:
        dated = [(checkpoint, checkpoint.created_at) for checkpoint in history.current if checkpoint.created_at]
        position = {checkpoint: n for n, (checkpoint, _) in enumerate(dated)}
        saved_in = {c.parent: n for c, n in position.items() if c.source == "loop"}
        steps, labels, resent = [], [], set[str]()
        runs: dict[str, list[Run]] = {}
        keys: dict[tuple[str, ...], int] = {}
        metadata = None
        for n, (checkpoint, at) in enumerate(dated):
            if checkpoint.metadata != metadata:
                metadata = checkpoint.metadata
                labels.append(self._labels(metadata))
            steps.append(Step(at, len(labels) - 1, checkpoint.turn))
            if checkpoint.turn > 1 and not checkpoint.namespace and isinstance(checkpoint.input, dict):
                resent.update(map(str, checkpoint.input))
            for name, result, given in _runs_from(checkpoint):
                saved = saved_in.get(checkpoint, n)
                runs.setdefault(name, []).append(Run(n, saved, result, keys.setdefault(_held(given), len(keys))))
            for name in _only_seen_afterwards(checkpoint) if history.complete else ():
                runs.setdefault(name, []).append(Run(n, n, "ok", keys.setdefault(_held(checkpoint.values), len(keys))))
        return Activity(len(history.checkpoints), steps, runs, labels, list(keys), tuple(sorted(resent)))

    def _labels(self, metadata: dict[str, Any]) -> dict[str, str]:
        labels = {}
        for key, value in mask(metadata).items():
            if isinstance(value, str | int | float) and value != "":
                text = value if isinstance(value, str) else compact(value)
                if key in self.user_keys or _PERSONAL.search(key):  # the index and the record must name nobody
                    text = "#" + xxhash.xxh3_64_hexdigest(text.encode(errors="replace"))[:8]
                labels[key] = shorten(text, _LONGEST_LABEL)
        return labels


def _held(values: dict[Any, Any]) -> tuple[str, ...]:
    return tuple(str(key) for key, value in values.items() if value is not None)


def _runs_from(checkpoint: Checkpoint) -> Iterator[tuple[str, Result, dict[Any, Any]]]:
    """Each node and tool that ran from this checkpoint, how it ended, and what it was given."""
    for task in checkpoint.tasks:
        if task.kind in ("update", "caller") or task.name in (START, UNKNOWN_NODE):
            continue
        if not (task.finished or task.error or task.interrupts):
            continue  # due, and not run
        result: Result = "failed" if task.failed else "paused" if task.waiting else "ok"
        calls = pending_calls(checkpoint, task)
        sent = task.kind == "send" and isinstance(task.payload, dict) and not calls
        given = task.payload if sent else entrypoint_input(checkpoint) or checkpoint.values
        yield task.name, result, given
        answers = _answers(task) if calls else {}
        for call in calls:
            if answer := answers.get(str(call.get("id"))):
                yield str(call.get("name")), "failed" if answer.get("status") == "error" else result, given
            elif result != "ok" and is_tool_node(task):
                yield str(call.get("name")), result, given


def _answers(task: Task) -> dict[str, Message]:
    messages = (message for write in task.writes for message in messages_in(write.value))
    return {str(message.get("tool_call_id")): message for message in messages if message["type"] == "tool"}


def _only_seen_afterwards(checkpoint: Checkpoint) -> list[str]:
    """What ran, where no writes were stored, as with `durability="exit"`."""
    if checkpoint.source != "loop" or checkpoint.writers or (checkpoint.parent_id and not checkpoint.parent):
        return []  # past a gap in the history, nothing says when anything ran
    ran = [name for name in checkpoint.nodes if name not in (START, UNKNOWN_NODE)]
    if checkpoint.parent is None:
        triggered = (key.removeprefix(_TRIGGER) for key in checkpoint.versions if key.startswith(_TRIGGER))
        ran += [name for name in triggered if name not in checkpoint.next]
    before = checkpoint.parent.values if checkpoint.parent else {}
    for key, value in checkpoint.values.items():
        if is_conversation(value):
            old = {message["id"] for message in messages_in(before.get(key))}
            new = (m for m in messages_in(value) if m["type"] == "tool" and m["id"] not in old)
            ran += [str(message["name"]) for message in new if message.get("name") and message.get("status") != "error"]
    return ran
