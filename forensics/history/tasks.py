"""Builds the tasks of a checkpoint from its write rows, and names the node behind each."""

import re
from functools import cached_property, lru_cache
from operator import itemgetter
from typing import Any

import xxhash
from msgspec import Struct

from forensics.core.model import START, UNKNOWN_NODE, Checkpoint, Task, Write
from forensics.core.values import TYPE, Unreadable, as_list, compact
from forensics.history import channels
from forensics.history.blobs import Envelope
from forensics.history.channels import GOTO, NULL_TASK, SENDS, Send
from forensics.history.metadata import Metadata
from forensics.history.task_ids import TaskIds

_PULL_PATH = re.compile(r"(?:~~\d{10})?~__pregel_pull, (.*)", re.DOTALL)
_SEND_PATH = re.compile(r"(?:~~\d{10})?~__pregel_push, (\d{10})(?:, 0{10})?$")
_by_position = itemgetter(0)


class StoredTask(Struct):
    """The decoded write rows of one task id."""

    path: str
    writes: list[tuple[int, str, Any, int]]  # idx, channel, value, size


class Bookkeeping(Struct):
    """What a checkpoint stores beside the user's state."""

    envelope: Envelope | None  # None when the row is unreadable
    metadata: Metadata
    triggers: dict[str, Any]
    sends: list[Send]
    stored: dict[str, StoredTask]
    used: list[Task]  # tasks whose writes a child has taken


class Wiring:
    """What all the checkpoints of one namespace reveal about its graph."""

    def __init__(self, books: list[Bookkeeping]) -> None:
        self._envelopes = envelopes = [book.envelope for book in books if book.envelope]
        self.listeners: dict[str, list[str]] = {}
        self.node_channels: set[str] = set()
        self.from_js = bool(envelopes) and envelopes[-1].ts.endswith("Z")
        # From format 3 on, channel names tell the wiring, and the last checkpoint has all that is still needed.
        telling = envelopes if envelopes and envelopes[0].v < 3 else envelopes[-1:]
        for envelope in telling:
            for node in channels.nodes_seen(envelope):
                if envelope.v < 3 and node != START:
                    self.node_channels.add(node)
                for channel in envelope.versions_seen[node]:
                    if channel == START or (envelope.v < 3 and not channels.target_of(channel)):
                        _add(self.listeners, channel, node)

    @cached_property
    def triggers(self) -> dict[str, list[str]]:
        """The channels that can start each node."""
        triggers: dict[str, list[str]] = {}
        for channel in sorted({channel for envelope in self._envelopes for channel in envelope.channel_versions}):
            if node := channels.target_of(channel):
                triggers.setdefault(node, []).append(channel)
        for channel, nodes in self.listeners.items():
            for node in nodes:
                _add(triggers, node, channel)
        return triggers


def _add(table: dict[str, list[str]], key: str, item: str) -> None:
    if item not in table.setdefault(key, []):
        table[key].append(item)


def attach_tasks(checkpoint: Checkpoint, book: Bookkeeping, wiring: Wiring) -> None:
    """Set the checkpoint's `tasks`, in the order their writes apply, and its `next`."""
    envelope, sends = book.envelope, book.sends
    if envelope:
        due = channels.due_nodes(envelope, book.triggers, wiring.listeners) if book.triggers else {}
    else:  # the writes that led here still tell what was due
        due = {node: [GOTO + node] for task in checkpoint.writers for node in task.goto}
    if not (due or sends):
        if book.triggers:
            checkpoint.open_joins = channels.open_joins(book.triggers)
        if not book.stored:
            return
    old_format, tasks = envelope is not None and envelope.v < 3, checkpoint.tasks
    for task_id, stored in book.stored.items():
        tasks.append(build_task(task_id, stored, sends, old_format))
    if len(tasks) == 1 == len(due) and not sends:  # most steps are one node that ran, and need no matching
        task = tasks[0]
        if task.name in due and task.kind == "node" and not task.error:
            checkpoint.next = (task.name,)
            return
    entrypoint = next((task.name for task in tasks if task.kind == "node" and task.name != UNKNOWN_NODE), START)
    if START in due and entrypoint != START:  # the functional API, before its first call has finished
        due = {entrypoint: due[START]}
    started = {(task.name, task.send_index) for task in tasks}
    wanted: list[tuple[str, int | None]] = [(send.node, index) for index, send in enumerate(book.sends)]
    wanted += [(node, None) for node in due]
    if any(task.name == UNKNOWN_NODE for task in tasks) or not started.issuperset(wanted):
        ids = TaskIds(checkpoint, book.envelope.v if book.envelope else 4, wiring.from_js)
        _match_by_id(tasks, wanted, due, book, wiring, ids)
    if len(tasks) > 1:
        tasks.sort(key=lambda task: (_sort_path(task, book), task.id))
    if any(task.error for task in tasks):
        _excuse_errors(checkpoint, book)
    upcoming = [node for node, _ in wanted]
    if old_format:  # plain edges are not stored, but a task that ran was certainly due
        upcoming += [task.name for task in tasks if task.kind == "node" and task.name not in (*upcoming, UNKNOWN_NODE)]
    checkpoint.next = tuple(upcoming)


def _excuse_errors(checkpoint: Checkpoint, book: Bookkeeping) -> None:
    """Errors that no longer stand, although no later checkpoint says so."""
    tasks = checkpoint.tasks
    entrypoint_went_on = any(task.kind == "node" and task.interrupts and not task.error for task in tasks)
    nothing_answered = not any(task.answers for task in tasks)
    for task in (task for task in tasks if task.error):
        # A task's own question has an id made from its place; one from a subgraph may have been answered there.
        place = "|".join(filter(None, [checkpoint.namespace, f"{task.name}:{task.id}"]))
        asked = [value for _, channel, value, _ in book.stored[task.id].writes if channel == "__interrupt__"]
        asked_since = nothing_answered and xxhash.xxh3_128_hexdigest(place.encode(errors="replace")) in compact(asked)
        task.recovered |= asked_since or (task.kind == "call" and entrypoint_went_on)


def _match_by_id(
    tasks: list[Task],
    wanted: list[tuple[str, int | None]],
    due: dict[str, list[str]],
    book: Bookkeeping,
    wiring: Wiring,
    ids: TaskIds,
) -> None:
    """Name the tasks that have no path, and add those that are due and have not started."""
    unnamed = {task.id: task for task in tasks if not book.stored[task.id].path and task.kind == "node"}
    if update := unnamed.pop(ids.of_update(), None):
        update.name, update.kind = "update_state", "update"
    named = {(task.name, task.send_index) for task in tasks if task.id not in unnamed}
    by_name: dict[str, list[str]] = {}  # the first task of each name comes last
    for stored_task in reversed(unnamed.values()):
        by_name.setdefault(stored_task.name, []).append(stored_task.id)
    absent = []
    for node, index in wanted:
        if (node, index) in named:
            continue
        if index is None:
            candidates = list(ids.of_node(node, list(dict.fromkeys([*due[node], *wiring.triggers.get(node, [])]))))
        else:
            candidates = list(ids.of_send(node, index))
        task = next((unnamed.pop(task_id) for task_id in candidates if task_id in unnamed), None)
        while task is None and by_name.get(node):
            task = unnamed.pop(by_name[node].pop(), None)
        if task is None:
            absent.append(task := Task(candidates[0], node))
        _assign(task, node, index, book.sends)
    left = [task for task in unnamed.values() if task.name == UNKNOWN_NODE]
    if len(left) == 1 and len(absent) == 1:  # an id recipe that we do not know, but only one node it can be
        _assign(left[0], absent[0].name, absent.pop().send_index, book.sends)
    tasks += absent


def _assign(task: Task, node: str, send_index: int | None, sends: list[Send]) -> None:
    task.name = node
    if send_index is not None:
        task.kind, task.send_index, task.payload = "send", send_index, sends[send_index].payload


def _sort_path(task: Task, book: Bookkeeping) -> str:
    stored = book.stored.get(task.id)
    if stored and stored.path:
        return stored.path
    if task.send_index is not None:
        return f"~__pregel_push, {task.send_index:010}"
    return f"~__pregel_pull, {task.name}" if task.kind == "node" and task.name != UNKNOWN_NODE else ""


def build_task(task_id: str, stored: StoredTask, sends: list[Send], old_format: bool = False) -> Task:
    task = Task(task_id, UNKNOWN_NODE)
    if task_id != NULL_TASK and (node := _node_of(stored.path)):
        task.name = node
    else:
        _name_from_path(task, stored.path, sends)
    stored.writes.sort(key=_by_position)
    for _, channel, value, size in stored.writes:
        if not channels.is_internal(channel):
            task.finished = True
            if not (old_format and value == channel):
                task.writes.append(Write(channel, value, size))
            elif task.name == UNKNOWN_NODE:  # each node writes its name to a channel of that name
                task.name = channel
        elif channel.startswith(GOTO):
            task.finished = True
            task.goto.append(channel[len(GOTO) :])
        elif channel == "__error__":
            task.error = _error_text(value)
        elif channel == "__interrupt__":
            _take_interrupts(task, as_list(value))
        elif channel == "__resume__":
            task.answers = list(value) if isinstance(value, list) and task.kind != "caller" else [value]
        elif channel == "__error_source_node__":
            task.recovered = True
        elif channel != "__scheduled__":
            task.finished = True
            _take_internal_write(task, Write(channel, value, size))
    return task


def _take_interrupts(task: Task, items: list[Any]) -> None:
    task.interrupts = [item.get("value", item) if isinstance(item, dict) else item for item in items]
    if task.name == UNKNOWN_NODE and items and isinstance(items[0], dict):
        scope = items[0].get("ns")  # old releases name the node here, and nowhere else
        if isinstance(scope, list) and scope and str(scope[-1]).endswith(f":{task.id}"):
            task.name = str(scope[-1]).partition(":")[0]


def _take_internal_write(task: Task, write: Write) -> None:
    if write.key == "__return__":
        task.name, task.kind = "@task", "call"
        task.writes.append(write)
    elif write.key == SENDS:
        task.goto += [send.node for send in channels.as_sends(write.value)]
    elif not write.key.startswith("join:") and (node := channels.target_of(write.key)):
        task.goto.append(node)


def _is_error_handler(path: str) -> bool:
    return ", node_error_handler, " in f"{path}, ".partition(", ")[2]


@lru_cache(maxsize=1024)
def _node_of(path: str) -> str | None:
    """The node of a task that an edge started."""
    pull = _PULL_PATH.match(path)
    return pull[1] if pull and not _is_error_handler(path) else None


def _name_from_path(task: Task, path: str, sends: list[Send]) -> None:
    if task.id == NULL_TASK:
        task.name, task.kind = "caller", "caller"
    elif _is_error_handler(path):
        task.name = "error handler"
    elif send := _SEND_PATH.match(path):
        task.kind = "send"
        if int(send[1]) < len(sends) and not path.startswith("~~"):
            _assign(task, sends[int(send[1])].node, int(send[1]), sends)
    elif path.startswith("~__interrupt__"):
        task.name, task.kind = "update_state", "update"
    elif path.startswith("~__pregel_push"):
        task.name, task.kind = "@task", "call"


def _error_text(value: Any) -> str:
    if isinstance(value, Unreadable):
        return f"<{value[TYPE]} error>"
    if isinstance(value, dict) and "message" in value:  # JS
        return f"{value.get('name', 'Error')}: {value['message']}"
    return value if isinstance(value, str) else compact(value)
