"""Makes rows from the state snapshots that the Agent Server's API gives.

A snapshot has the state, what is due, and each task's result. The bookkeeping that a saver would have stored
beside them is made up to fit, and the source declares that it lacks the real thing.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec.msgpack import Ext

from forensics.core.model import START, graph_path
from forensics.sources.http_thread import ServedThread, Snapshot, id_of
from forensics.sources.rows import CHECKPOINTS_NOT_GIVEN, NOT_GIVEN, CheckpointRow, Row, ValueRow, WriteRow
from forensics.sources.transcode import interrupt, pack, send, with_messages

Task = dict[str, Any]
Blob = tuple[str, bytes]

_SENDS, _GOTO = "__pregel_tasks", "branch:to:"
_NO_ARGUMENT = {"not given": "The API does not tell what a Send carried."}
_UNKNOWN_TASK = "ffffffff-ffff-ffff-ffff-ffffffffffff"
_SPECIAL = {"__error__": -1, "__interrupt__": -3, "__resume__": -4}  # LangGraph's own places for these
_EMPTY: Blob = ("empty", b"")
_HIDDEN: Blob = (NOT_GIVEN, b"")


class _Bookkeeping(NamedTuple):
    """What a saver would have stored with one checkpoint."""

    blobs: dict[str, Blob]
    versions: dict[str, str]
    versions_seen: dict[str, dict[str, str]]


def rows_of(thread: ServedThread) -> Iterator[Row]:
    rows = _Rows(thread)
    for namespace, snapshots in thread.spaces.items():
        yield from rows.of_namespace(namespace, snapshots)
    if thread.error:
        latest = id_of(thread.spaces[""][-1])
        yield WriteRow("", latest, _UNKNOWN_TASK, "", -1, "__error__", "msgpack", pack(thread.error))


class _Rows:
    def __init__(self, thread: ServedThread) -> None:
        self._thread = thread
        self._inputs = {run["run_id"]: (run.get("kwargs") or {}).get("input") for run in thread.runs}
        self._answers = _answers(thread)
        self._snapshots = {id_of(snapshot): snapshot for space in thread.spaces.values() for snapshot in space}
        self._shown_keys = {key for snapshot in self._snapshots.values() for key in _as_state(snapshot["values"])}
        self._books: dict[str | None, _Bookkeeping] = {}

    def of_namespace(self, namespace: str, snapshots: list[Snapshot]) -> Iterator[Row]:
        first_child = {_parent_id(one): one for one in reversed(snapshots) if _is_step(one)}
        for number, snapshot in enumerate(snapshots, 1):
            before = self._books.get(_parent_id(snapshot), _Bookkeeping({}, {}, {}))
            due = _due(snapshot, self._input_of(snapshot))
            blobs = self._values(snapshot, before) | due
            changed = [key for key in before.blobs | blobs if key in due or blobs.get(key) != before.blobs.get(key)]
            version = f"{number:032}.0.0"
            versions = before.versions | dict.fromkeys(changed, version)
            book = self._books[id_of(snapshot)] = _Bookkeeping(blobs, versions, self._versions_seen(snapshot, before))
            yield from (ValueRow(namespace, key, version, *blobs.get(key, _EMPTY)) for key in changed)
            yield self._checkpoint(namespace, snapshot, book, changed)
            yield from self._writes(namespace, snapshot, first_child.get(id_of(snapshot)))

    def _input_of(self, snapshot: Snapshot) -> Any:
        """Return what the caller sent, if this is a top-level input checkpoint."""
        metadata = snapshot["metadata"]
        is_input = metadata.get("source") == "input" and not snapshot["checkpoint"].get("checkpoint_ns")
        return self._inputs.get(metadata.get("run_id")) if is_input else None

    def _values(self, snapshot: Snapshot, before: _Bookkeeping) -> dict[str, Blob]:
        """Return the snapshot's values, with `not given` for input keys that the deployed graph cannot show."""
        hidden = {key: blob for key, blob in before.blobs.items() if blob is _HIDDEN}
        parent = self._snapshots.get(_parent_id(snapshot) or "")
        if parent and isinstance(sent := self._input_of(parent), dict):
            hidden |= {key: _HIDDEN for key in sent if self._may_be_hidden(key, snapshot)}
        shown = {key: ("msgpack", pack(with_messages(value))) for key, value in _as_state(snapshot["values"]).items()}
        return hidden | shown

    def _may_be_hidden(self, key: str, snapshot: Snapshot) -> bool:
        stored, latest = self._thread.stored, self._thread.spaces[""][-1]
        if stored and key not in stored.channels:
            return False
        # The server shows the whole thread through the graph that ran on it last.
        by_another_graph = snapshot["metadata"].get("graph_id") != latest["metadata"].get("graph_id")
        return by_another_graph or (stored is not None and key not in self._shown_keys)

    def _versions_seen(self, snapshot: Snapshot, before: _Bookkeeping) -> dict[str, dict[str, str]]:
        seen = dict(before.versions_seen)
        parent = self._snapshots.get(_parent_id(snapshot) or "")
        for task in parent["tasks"] if parent and _is_step(snapshot) else ():
            trigger = START if task["name"] == START else _GOTO + task["name"]
            if trigger in before.versions:
                seen[task["name"]] = {trigger: before.versions[trigger]}
        return seen

    def _checkpoint(self, namespace: str, snapshot: Snapshot, book: _Bookkeeping, changed: list[str]) -> CheckpointRow:
        envelope = {
            "v": 4,
            "id": id_of(snapshot),
            "ts": snapshot.get("created_at") or "",
            "channel_versions": book.versions,
            "versions_seen": book.versions_seen,
            "updated_channels": changed,
        }
        metadata, stored = snapshot["metadata"], self._thread.stored
        if stored and stored.checkpoints > len(self._snapshots) and snapshot is self._thread.spaces[""][-1]:
            metadata = {**metadata, CHECKPOINTS_NOT_GIVEN: stored.checkpoints - len(self._snapshots)}
        encoded = msgspec.json.encode(metadata)
        return CheckpointRow(namespace, id_of(snapshot), _parent_id(snapshot), "msgpack", pack(envelope), encoded)

    def _writes(self, namespace: str, snapshot: Snapshot, child: Snapshot | None) -> Iterator[WriteRow]:
        # Only where one task ran is it known which task led where.
        routes = _routes_to(child) if child and len(snapshot["tasks"]) == 1 else []
        for task in snapshot["tasks"]:
            writes = _results(task) + routes
            if not writes and (child or _has_finished(task)):
                writes.append(("__no_writes__", None))
            writes += _stops(task, self._answers.get(task["id"]))
            for idx, (channel, value) in enumerate(writes):
                blob = ("null", b"") if value is None else ("msgpack", pack(value))
                place = _SPECIAL.get(channel, idx)
                yield WriteRow(namespace, id_of(snapshot), task["id"], _task_path(task), place, channel, *blob)


def _parent_id(snapshot: Snapshot) -> str | None:
    return (snapshot.get("parent_checkpoint") or {}).get("checkpoint_id")


def _is_step(snapshot: Snapshot) -> bool:
    return snapshot["metadata"].get("source") == "loop"


def _as_state(values: Any) -> dict[str, Any]:
    if values is None:
        return {}
    return values if isinstance(values, dict) else {"__root__": values}


def _sends(snapshot: Snapshot) -> list[Ext]:
    return [send(task["name"], _NO_ARGUMENT) for task in snapshot["tasks"] if _is_send(task)]


def _is_send(task: Task) -> bool:
    path: list[Any] = task.get("path") or [""]
    return path[0] == "__pregel_push" and isinstance(path[1], int)


def _task_path(task: Task) -> str:
    return f"~__pregel_push, {task['path'][1]:010}" if _is_send(task) else f"~__pregel_pull, {task['name']}"


def _has_finished(task: Task) -> bool:
    return task.get("result") is not None and not task.get("error") and not task.get("interrupts")


def _due(snapshot: Snapshot, sent: Any) -> dict[str, Blob]:
    """Return the trigger channels that would have made the snapshot's tasks due."""
    due: dict[str, Any] = {_SENDS: sends} if (sends := _sends(snapshot)) else {}
    for task in snapshot["tasks"]:
        if task["name"] == START:
            due[START] = with_messages(_whole_input(sent, task.get("result")))
        elif not _is_send(task):
            due[_GOTO + task["name"]] = None
    return {channel: ("msgpack", pack(value)) for channel, value in due.items()}


def _whole_input(sent: Any, taken: Any) -> Any:
    """Merge the run's input, which has every key, with what the graph took, which has the messages' ids."""
    if isinstance(sent, dict) and isinstance(taken, dict):
        return sent | taken
    return taken if sent is None else sent


def _results(task: Task) -> list[tuple[str, Any]]:
    writes = []
    for key, given in _as_state(task.get("result")).items():
        several = isinstance(given, dict) and given.keys() == {"$writes"} and isinstance(given["$writes"], list)
        writes += [(key, with_messages(value)) for value in (given["$writes"] if several else [given])]
    return writes


def _routes_to(child: Snapshot) -> list[tuple[str, Any]]:
    edges: list[tuple[str, Any]] = [(_GOTO + task["name"], None) for task in child["tasks"] if not _is_send(task)]
    return edges + [(_SENDS, sent) for sent in _sends(child)]


def _stops(task: Task, answers: list[Any] | None) -> list[tuple[str, Any]]:
    """Return the writes that record a task's error, its interrupts and their answers."""
    stops = {
        "__error__": task.get("error"),
        "__interrupt__": [interrupt(with_messages(asked)) for asked in task.get("interrupts") or ()],
        "__resume__": with_messages(answers),
    }
    return [(channel, value) for channel, value in stops.items() if value]


def _answers(thread: ServedThread) -> dict[str, list[Any]]:
    """Return each interrupted task's answers, by its id. Only the run that resumed it records them."""
    answers: dict[str, list[Any]] = {}
    for run in sorted(thread.runs, key=lambda run: run["created_at"]):
        resume = ((run.get("kwargs") or {}).get("command") or {}).get("resume")
        waiting = [] if resume is None else list(_waiting(thread.spaces, "", run["created_at"]))
        for task in waiting:
            by_id = _answers_by_id(task, resume)
            if by_id or len(waiting) == 1:
                answers.setdefault(task["id"], []).append(by_id[0] if by_id else resume)
    return answers


def _answers_by_id(task: Task, resume: Any) -> list[Any]:
    if not isinstance(resume, dict):
        return []
    return [resume[asked["id"]] for asked in task["interrupts"] if asked.get("id") in resume]


def _waiting(spaces: dict[str, list[Snapshot]], namespace: str, when: str) -> Iterator[Task]:
    """Yield the innermost tasks that were waiting at a time. The server's times sort as text."""
    earlier = [snapshot for snapshot in spaces.get(namespace, []) if (snapshot.get("created_at") or "") < when]
    for task in earlier[-1]["tasks"] if earlier else ():
        if task.get("interrupts"):
            inner = f"{namespace}|{task['name']}:{task['id']}".removeprefix("|")
            inner = inner if inner in spaces else graph_path(inner)
            yield from list(_waiting(spaces, inner, when)) or [task]
