"""Makes rows from the state snapshots that the Agent Server's API gives.

A snapshot has the state, what is due, and each task's result. The bookkeeping that a saver would have stored
beside them is made up to fit, and the source declares that it lacks the real thing.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.msgpack import Ext

from forensics.core.model import START
from forensics.sources.rows import CheckpointRow, Row, ValueRow, WriteRow
from forensics.sources.transcode import interrupt, pack, send, with_messages

Snapshot = dict[str, Any]

_SENDS, _GOTO = "__pregel_tasks", "branch:to:"
_NOT_GIVEN = {"not given": "The API does not tell what a Send carried."}
_UNKNOWN_TASK = "ffffffff-ffff-ffff-ffff-ffffffffffff"
_SPECIAL = {"__error__": -1, "__interrupt__": -3, "__resume__": -4}  # LangGraph's own places for these


def rows_of(spaces: dict[str, list[Snapshot]], runs: list[dict[str, Any]], error: str | None) -> Iterator[Row]:
    """`spaces` has each namespace's snapshots, oldest first. `error` ended the thread, in no known task."""
    inputs = {run["run_id"]: (run.get("kwargs") or {}).get("input") for run in runs}
    answers = _answers(spaces, runs)
    for namespace, snapshots in spaces.items():
        children: dict[str | None, list[Snapshot]] = {}
        for snapshot in snapshots:
            if snapshot["metadata"].get("source") == "loop":
                children.setdefault(_parent(snapshot), []).append(snapshot)
        known: dict[str | None, dict[str, tuple[int, bytes | None]]] = {}
        seen: dict[str | None, dict[str, dict[str, str]]] = {}
        by_id = {_id(snapshot): snapshot for snapshot in snapshots}
        for number, snapshot in enumerate(snapshots, 1):
            sent = None if namespace else inputs.get(snapshot["metadata"].get("run_id"))
            before, due = known.get(_parent(snapshot), {}), _due(snapshot, sent)
            now = {key: pack(with_messages(value)) for key, value in _state(snapshot).items()} | due
            channels = known[_id(snapshot)] = dict(before)
            changed = [key for key in {**before, **now} if key in due or now.get(key) != before.get(key, (0, None))[1]]
            for key in changed:
                channels[key] = number, now.get(key)
                yield ValueRow(
                    namespace, key, _version(number), "msgpack" if key in now else "empty", now.get(key, b"")
                )
            ran = seen[_id(snapshot)] = dict(seen.get(_parent(snapshot), {}))
            if snapshot["metadata"].get("source") == "loop" and _parent(snapshot) in by_id:
                for task in by_id[_parent(snapshot) or ""]["tasks"]:
                    if (trigger := START if task["name"] == START else _GOTO + task["name"]) in before:
                        ran[task["name"]] = {trigger: _version(before[trigger][0])}
            yield _checkpoint(namespace, snapshot, {key: _version(n) for key, (n, _) in channels.items()}, ran, changed)
            yield from _writes(namespace, snapshot, children.get(_id(snapshot), []), answers)
    if error:
        yield WriteRow("", _id(spaces[""][-1]), _UNKNOWN_TASK, "", -1, "__error__", "msgpack", pack(error))


def _id(snapshot: Snapshot) -> str:
    return str(snapshot["checkpoint"]["checkpoint_id"])


def _parent(snapshot: Snapshot) -> str | None:
    return (snapshot.get("parent_checkpoint") or {}).get("checkpoint_id")


def _version(number: int) -> str:
    return f"{number:032}.0.0"


def _state(snapshot: Snapshot) -> dict[str, Any]:
    values = snapshot["values"]
    return values if isinstance(values, dict) else {} if values is None else {"__root__": values}


def _sends(snapshot: Snapshot) -> list[Ext]:
    return [send(task["name"], _NOT_GIVEN) for task in snapshot["tasks"] if _is_send(task)]


def _is_send(task: dict[str, Any]) -> bool:
    path: list[Any] = task.get("path") or [""]
    return path[0] == "__pregel_push" and isinstance(path[1], int)


def _due(snapshot: Snapshot, sent: Any) -> dict[str, bytes]:
    """The trigger channels that would have made its tasks due."""
    due = {_SENDS: pack(sends)} if (sends := _sends(snapshot)) else {}
    for task in snapshot["tasks"]:
        if task["name"] == START:  # its result has the ids that messages were given, but only the schema's keys
            taken = task.get("result")
            both = {**sent, **taken} if isinstance(sent, dict) and isinstance(taken, dict) else None
            due[START] = pack(with_messages(both or (taken if sent is None else sent)))
        elif not _is_send(task):
            due[_GOTO + task["name"]] = pack(None)
    return due


def _checkpoint(
    namespace: str, snapshot: Snapshot, versions: dict[str, str], seen: dict[str, dict[str, str]], changed: list[str]
) -> CheckpointRow:
    envelope = {"v": 4, "id": _id(snapshot), "ts": snapshot.get("created_at") or "", "channel_versions": versions}
    data = pack(envelope | {"versions_seen": seen, "updated_channels": changed})
    metadata = msgspec.json.encode(snapshot["metadata"])
    return CheckpointRow(namespace, _id(snapshot), _parent(snapshot), "msgpack", data, metadata)


def _writes(
    namespace: str, snapshot: Snapshot, children: list[Snapshot], answers: dict[str, list[Any]]
) -> Iterator[WriteRow]:
    for task in snapshot["tasks"]:
        result = task.get("result")
        results = result if isinstance(result, dict) else {} if result is None else {"__root__": result}
        writes = [(key, with_messages(value)) for key, given in results.items() for value in _each_write(given)]
        if children and len(snapshot["tasks"]) == 1:  # only then is it known which task led where
            following = children[0]["tasks"]
            writes += [(_GOTO + after["name"], None) for after in following if not _is_send(after)]
            writes += [(_SENDS, sent) for sent in _sends(children[0])]
        if not writes and (children or (result is not None and not task.get("error") and not task.get("interrupts"))):
            writes.append(("__no_writes__", None))
        if task.get("error"):
            writes.append(("__error__", task["error"]))
        if task.get("interrupts"):
            writes.append(("__interrupt__", [interrupt(with_messages(asked)) for asked in task["interrupts"]]))
        if task["id"] in answers:
            writes.append(("__resume__", with_messages(answers[task["id"]])))
        path = f"~__pregel_push, {task['path'][1]:010}" if _is_send(task) else f"~__pregel_pull, {task['name']}"
        for idx, (channel, value) in enumerate(writes):
            blob = ("null", b"") if value is None else ("msgpack", pack(value))
            yield WriteRow(namespace, _id(snapshot), task["id"], path, _SPECIAL.get(channel, idx), channel, *blob)


def _each_write(given: Any) -> list[Any]:
    several = isinstance(given, dict) and given.keys() == {"$writes"} and isinstance(given["$writes"], list)
    return given["$writes"] if several else [given]


def _answers(spaces: dict[str, list[Snapshot]], runs: list[dict[str, Any]]) -> dict[str, list[Any]]:
    """What each interrupted task was answered, by its id. Only the run that resumed it records that."""
    answers: dict[str, list[Any]] = {}
    for run in sorted(runs, key=lambda run: run["created_at"]):
        resume: Any = ((run.get("kwargs") or {}).get("command") or {}).get("resume")
        asking = [] if resume is None else list(_asking(spaces, "", run["created_at"]))
        for task in asking:
            named = [
                asked.get("id")
                for asked in task["interrupts"]
                if isinstance(resume, dict) and asked.get("id") in resume
            ]
            if named or len(asking) == 1:
                answers.setdefault(task["id"], []).append(resume[named[0]] if named else resume)
    return answers


def _asking(spaces: dict[str, list[Snapshot]], namespace: str, when: str) -> Iterator[dict[str, Any]]:
    """The innermost tasks that were waiting at a time. The server writes all its times alike, so they sort as text."""
    earlier = [snapshot for snapshot in spaces.get(namespace, []) if (snapshot.get("created_at") or "") < when]
    for task in earlier[-1]["tasks"] if earlier else ():
        if task.get("interrupts"):
            inner = (task.get("checkpoint") or {}).get("checkpoint_ns", "")
            yield from (len(inner) > len(namespace) and list(_asking(spaces, inner, when))) or [task]
