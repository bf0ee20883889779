"""Builds the tasks of a checkpoint from its write rows, and names the node behind each."""

import re
from functools import cached_property, lru_cache
from itertools import filterfalse
from operator import itemgetter
from typing import Any

import xxhash
from msgspec import Struct

from forensics.core.model import ERROR_HANDLER, START, UNKNOWN_NODE, Checkpoint, Task, Write
from forensics.core.values import TYPE, Unreadable, as_list, compact
from forensics.history import channels
from forensics.history.blobs import Envelope
from forensics.history.channels import GOTO, NULL_TASK, SENDS, Send
from forensics.history.metadata import Metadata
from forensics.history.task_ids import TaskIds

_PULL_PATH = re.compile(r"(?:~~\d{10})?~__pregel_pull, (.*)", re.DOTALL)
_SEND_PATH = re.compile(r"(?:~~\d{10})?~__pregel_push, (\d{10})(?:, 0{10})?$")
_by_position = itemgetter(0)
Due = dict[str, list[str]]  # nodes, each with the channels that fired
Wanted = tuple[str, int | None]  # a node, and the position of the Send that started it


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
            self._learn_from(envelope)

    def _learn_from(self, envelope: Envelope) -> None:
        is_old = envelope.v < 3
        for node in channels.nodes_seen(envelope):
            if is_old and node != START:
                self.node_channels.add(node)
            for channel in envelope.versions_seen[node]:
                if channel == START or (is_old and not channels.target_of(channel)):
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
    tasks, old_format = checkpoint.tasks, book.envelope is not None and book.envelope.v < 3
    for task_id, stored in book.stored.items():
        tasks.append(build_task(task_id, stored, book.sends, old_format))
    if len(tasks) == 1 == len(book.triggers) and _is_plain_step(tasks[0], book):
        checkpoint.next = (tasks[0].name,)
        return
    due = _due_nodes(checkpoint, book, wiring)
    if book.triggers and not (due or book.sends):
        checkpoint.open_joins = channels.open_joins(book.triggers)
    if tasks or due or book.sends:
        _match_tasks(checkpoint, due, book, wiring, old_format)


def _due_nodes(checkpoint: Checkpoint, book: Bookkeeping, wiring: Wiring) -> Due:
    if book.envelope is None:  # the writes that led here still tell what was due
        return {node: [GOTO + node] for task in checkpoint.writers for node in task.goto}
    return channels.due_nodes(book.envelope, book.triggers, wiring.listeners) if book.triggers else {}


def _is_plain_step(task: Task, book: Bookkeeping) -> bool:
    """Whether the task is the node that the one trigger names, and raised nothing. Most are, and need no matching."""
    trigger = START if task.name == START else GOTO + task.name
    return trigger in book.triggers and task.kind == "node" and not task.error and not book.sends


def _match_tasks(checkpoint: Checkpoint, due: Due, book: Bookkeeping, wiring: Wiring, old_format: bool) -> None:
    """Pair the stored tasks with the nodes and Sends that were due."""
    tasks = checkpoint.tasks
    due = _with_entrypoint(due, tasks)
    wanted: list[Wanted] = [(send.node, index) for index, send in enumerate(book.sends)]
    wanted += [(node, None) for node in due]
    started = {(task.name, task.send_index) for task in tasks}
    if any(name == UNKNOWN_NODE for name, _ in started) or not started.issuperset(wanted):
        _match_by_id(checkpoint, wanted, due, book, wiring)
    _name_error_handlers(checkpoint, book)
    tasks.sort(key=lambda task: (_sort_path(task, book), task.id))
    _excuse_errors(checkpoint, book)
    checkpoint.next = tuple(node for node, _ in wanted)
    if old_format:  # plain edges are not stored, but a task that ran was certainly due
        checkpoint.next += tuple(name for name in _node_names(tasks) if name not in checkpoint.next)


def _name_error_handlers(checkpoint: Checkpoint, book: Bookkeeping) -> None:
    """A handler's path does not say whether it was the node's own or the graph's default, but its id does."""
    handlers = {task.id: task for task in checkpoint.tasks if task.name == ERROR_HANDLER}
    for failed in (task for task in checkpoint.tasks if handlers and task.error):
        ids = TaskIds(checkpoint, book.envelope.v if book.envelope else 4, from_js=False)
        for name in (f"__error_handler__{failed.name}", "__default_error_handler__"):
            if handler := handlers.get(ids.of_error_handler(name, failed)):
                handler.name = name


def _node_names(tasks: list[Task]) -> list[str]:
    return [task.name for task in tasks if task.kind == "node" and task.name != UNKNOWN_NODE]


def _with_entrypoint(due: Due, tasks: list[Task]) -> Due:
    """In the functional API, the input makes the entrypoint due. Until a call has finished, only a task names it."""
    entrypoint = next(iter(_node_names(tasks)), START) if START in due else START
    return due if entrypoint == START else {entrypoint: due[START]}


def _excuse_errors(checkpoint: Checkpoint, book: Bookkeeping) -> None:
    """Mark an error as recovered if its task, or the entrypoint around it, has since gone on to ask a question."""
    tasks = checkpoint.tasks
    if not (failed := [task for task in tasks if task.error]):
        return
    entrypoint_went_on = any(task.kind == "node" and task.interrupts and not task.error for task in tasks)
    nothing_answered = not any(task.answers for task in tasks)
    for task in failed:
        asked_since = nothing_answered and _asked_itself(task, checkpoint.namespace, book)
        task.recovered |= asked_since or (task.kind == "call" and entrypoint_went_on)


def _asked_itself(task: Task, namespace: str, book: Bookkeeping) -> bool:
    """A task's own question has an id made from its place. One from a subgraph may have been answered there."""
    place = "|".join(filter(None, [namespace, f"{task.name}:{task.id}"]))
    asked = [value for _, channel, value, _ in book.stored[task.id].writes if channel == "__interrupt__"]
    return xxhash.xxh3_128_hexdigest(place.encode(errors="replace")) in compact(asked)


def _match_by_id(checkpoint: Checkpoint, wanted: list[Wanted], due: Due, book: Bookkeeping, wiring: Wiring) -> None:
    """Name the tasks that have no path, and add those that are due and have not started."""
    tasks, ids = checkpoint.tasks, TaskIds(checkpoint, book.envelope.v if book.envelope else 4, wiring.from_js)
    unnamed = _Unnamed([task for task in tasks if not book.stored[task.id].path], ids)
    named = {(task.name, task.send_index) for task in tasks if task.id not in unnamed.by_id}
    absent = []
    for node, index in filterfalse(named.__contains__, wanted):
        if index is None:
            candidates = list(ids.of_node(node, list(dict.fromkeys([*due[node], *wiring.triggers.get(node, [])]))))
        else:
            candidates = list(ids.of_send(node, index))
        if (task := unnamed.take(candidates, node)) is None:
            absent.append(task := Task(candidates[0], node))
        _assign(task, node, index, book.sends)
    left = [task for task in unnamed.by_id.values() if task.name == UNKNOWN_NODE]
    if len(left) == 1 == len(absent):  # an id recipe that we do not know, but only one node that it can be
        _assign(left[0], absent[0].name, absent.pop().send_index, book.sends)
    tasks += absent


class _Unnamed:
    """The node tasks that have no stored path, and are still to be paired with something that was due."""

    def __init__(self, tasks: list[Task], ids: TaskIds) -> None:
        self.by_id = {task.id: task for task in tasks if task.kind == "node"}
        if update := self.by_id.pop(ids.of_update(), None):
            update.name, update.kind = "update_state", "update"
        self._by_name: dict[str, list[str]] = {}  # the first task of each name comes last
        for task in reversed(self.by_id.values()):
            self._by_name.setdefault(task.name, []).append(task.id)

    def take(self, candidates: list[str], node: str) -> Task | None:
        """Remove and return the task with one of these ids, or else the first whose writes name this node."""
        task = next((self.by_id.pop(task_id) for task_id in candidates if task_id in self.by_id), None)
        while task is None and self._by_name.get(node):
            task = self.by_id.pop(self._by_name[node].pop(), None)
        return task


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
        else:
            _take_internal_write(task, channel, value, size)
    return task


def _take_internal_write(task: Task, channel: str, value: Any, size: int) -> None:
    if channel == "__error__":
        task.error = _error_text(value)
    elif channel == "__interrupt__":
        _take_interrupts(task, as_list(value))
    elif channel == "__resume__":
        task.answers = list(value) if isinstance(value, list) and task.kind != "caller" else [value]
    elif channel == "__error_source_node__":
        task.recovered = True
    elif channel == "__return__":
        task.name, task.kind, task.finished = "@task", "call", True
        task.writes.append(Write(channel, value, size))
    elif channel != "__scheduled__":
        task.finished = True
        task.goto += _targets(channel, value)


def _targets(channel: str, value: Any) -> list[str]:
    if channel == SENDS:
        return [send.node for send in channels.as_sends(value)]
    node = None if channel.startswith("join:") else channels.target_of(channel)
    return [node] if node else []


def _take_interrupts(task: Task, items: list[Any]) -> None:
    task.interrupts = [item.get("value", item) if isinstance(item, dict) else item for item in items]
    if task.name == UNKNOWN_NODE and items and isinstance(items[0], dict):
        scope = items[0].get("ns")  # old releases name the node here, and nowhere else
        if isinstance(scope, list) and scope and str(scope[-1]).endswith(f":{task.id}"):
            task.name = str(scope[-1]).partition(":")[0]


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
        task.name = ERROR_HANDLER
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
