"""Writes down everything that the child process needs. It never sees the source."""

import base64
import json
from typing import Any

import msgspec

from forensics.core.errors import SourceError
from forensics.core.model import START, Checkpoint, History, Task
from forensics.core.values import TYPE, Typed
from forensics.history import load_rows
from forensics.history.blobs import UnreadableError, slice_checkpoint, unwrap
from forensics.replay import recording
from forensics.replay.options import ReplayOptions
from forensics.replay.plan import Plan, with_needed_ancestors
from forensics.replay.recording import Blob
from forensics.runner.facts import GraphFacts
from forensics.sources.rows import CheckpointRow, Row, Source, ValueRow, WriteRow

_EXTRA_STEPS = 25
_NOT_CONFIG = ("ls_", "lc_")  # LangChain adds these to metadata itself


def _blob(kind: str, data: bytes) -> Blob:
    try:
        kind, data = unwrap(kind, data)
    except UnreadableError as error:
        raise SourceError(
            f"This thread cannot be replayed: a value that it needs is {error.value[TYPE]}. {error.value['reason']}"
        ) from None
    return [kind, base64.b64encode(data).decode()]


class Rows:
    """The stored form of what a replay needs, so that the agent's own serializer rebuilds the agent's own classes."""

    def __init__(self, source: Source, history: History, line: list[Checkpoint]) -> None:
        self.seed = with_needed_ancestors(line[0])
        whole = {c.id for c in (*self.seed, *line) if c in self.seed or c.source in ("input", "update")}
        versions = {(name, str(v)) for c in (*self.seed, *line) if c.id in whole for name, v in c.versions.items()}
        roots = {*self.seed, *line}
        involved = {checkpoint.id for checkpoint in history.checkpoints if checkpoint.root in roots}

        def needed(row: Row) -> bool:
            if isinstance(row, ValueRow):
                return not row.namespace and (row.version is None or (row.channel, row.version) in versions)
            return row.id in whole if isinstance(row, CheckpointRow) else row.checkpoint_id in involved

        rows = load_rows(source, history.thread_id, needed)
        self._checkpoints = {row.id: row for row in rows if isinstance(row, CheckpointRow)}
        self._values = {(row.channel, row.version): row for row in rows if isinstance(row, ValueRow)}
        self.keeps_values_apart = bool(self._values)
        self._writes: dict[tuple[str, str], list[WriteRow]] = {}
        for row in sorted((row for row in rows if isinstance(row, WriteRow)), key=lambda row: row.idx):
            self._writes.setdefault((row.checkpoint_id, row.task_id), []).append(row)
        if not whole <= self._checkpoints.keys():
            raise SourceError(f"Thread {history.thread_id} changed while it was being read. Run the command again.")

    def written(self, checkpoint: Checkpoint, task: Task, channel: str) -> list[Blob]:
        rows = self._writes.get((checkpoint.id, task.id), ())
        return [_blob(row.type, row.data) for row in rows if row.channel == channel]

    def stored(self, checkpoint: Checkpoint, *, with_writes: bool = False) -> dict[str, Any]:
        row = self._checkpoints[checkpoint.id]
        if checkpoint.problem:
            raise SourceError(f"This thread cannot be replayed past checkpoint {checkpoint.id} ({checkpoint.problem})")
        kind, envelope = slice_checkpoint(row.type, row.data)
        values = {channel: _blob(kind, bytes(raw)) for channel, raw in envelope.channel_values.items()}
        for channel, version in envelope.channel_versions.items():
            apart = self._values.get((channel, str(version))) or self._values.get((channel, None))
            if apart and apart.type != "empty":
                values[channel] = _blob(apart.type, apart.data)
        header = {
            name: getattr(envelope, name)
            for name in ("v", "ts", "channel_versions", "versions_seen", "updated_channels")
        }
        tasks = [
            {
                "id": task_id,
                "path": rows[0].task_path,
                "writes": [(r.channel, _blob(r.type, r.data)) for r in rows if r.idx >= 0],
            }
            for (checkpoint_id, task_id), rows in self._writes.items()
            if with_writes and checkpoint_id == checkpoint.id
        ]
        metadata = json.loads(row.metadata or b"{}")
        return {
            "parent_id": checkpoint.parent_id if checkpoint is not self.seed[0] else None,
            "header": {**header, "id": checkpoint.id},
            "metadata": {
                name: value for name, value in metadata.items() if name not in (*checkpoint.metadata, "writes")
            },
            "values": values,
            "sends": [_blob(kind, bytes(raw)) for raw in envelope.pending_sends or ()],
            "tasks": tasks,
        }


def make_job(rows: Rows, plan: Plan, facts: GraphFacts, options: ReplayOptions) -> dict[str, Any]:
    """The job for either graph. `input` is left for the caller, since only the candidate gets it."""
    history, line, fault = plan._history, plan._line, plan.fault
    tasks = recording.recorded_tasks(history, line)
    failing = history.checkpoint(fault.failed.checkpoint_id).tasks if fault and fault.failed else []
    return {
        "kind": "replay",
        "thread_id": history.thread_id,
        "seed": [rows.stored(checkpoint, with_writes=checkpoint is not line[0]) for checkpoint in rows.seed],
        "turns": [_turn(rows, history, part, after, options) for part, after in _parts(line)],
        "replies": recording.replies(tasks),
        "results": recording.results(tasks, facts, set(plan.live_tools), rows.written),
        "failed_together": recording.failed_together(tasks),
        "classes": _class_names(history),
        "nodes": [node for schema in facts.schemas for node in schema.nodes],
        "live_tools": list(plan.live_tools),
        "live_model": options.live_model,
        "context": msgspec.to_builtins(options.context),
        "config": {"configurable": _config(line[0], options)},
        "whole_checkpoints": not rows.keeps_values_apart,
        "recorded_error": next((task.error for task in failing if task.error), None),
        "watch_error": bool(fault and fault.check == "node-error"),
        "use_async": None,
    }


def _class_names(history: History) -> list[str]:
    found, seen = set(), set()
    stack = [value for *_, value in history.stored_values()]
    while stack:
        value = stack.pop()
        if isinstance(value, dict | list) and id(value) not in seen:  # checkpoints share most of their values
            seen.add(id(value))
            stack += value.values() if isinstance(value, dict) else value
            if isinstance(value, Typed):
                found.add(str(value[TYPE]))
    return sorted(found)


def _parts(line: list[Checkpoint]) -> list[tuple[list[Checkpoint], Checkpoint | None]]:
    """The line cut at each word from the caller, each part with the checkpoint that follows it."""
    starts = [n for n, checkpoint in enumerate(line) if n == 0 or checkpoint.source in ("input", "update")]
    return [
        (line[a:b], line[b] if b < len(line) else None) for a, b in zip(starts, [*starts[1:], len(line)], strict=True)
    ]


def _config(checkpoint: Checkpoint, options: ReplayOptions) -> dict[str, Any]:
    stored = {name: value for name, value in checkpoint.metadata.items() if not name.startswith(_NOT_CONFIG)}
    given = options.config.get("configurable", options.config)
    return {name: value for name, value in {**stored, **given}.items() if value is not None}


def _turn(
    rows: Rows, history: History, part: list[Checkpoint], after: Checkpoint | None, options: ReplayOptions
) -> dict[str, Any]:
    first, last = part[0], part[-1]
    is_start = first is rows.seed[-1]
    steps = sum(checkpoint.source != "fork" for checkpoint in part[1:]) + (not is_start)
    updated_next = after is not None and after.source == "update"
    turn = {
        "turn": first.turn,
        "kind": "resume" if is_start else first.source,
        "steps": steps,
        "limit": options.max_steps or steps + _EXTRA_STEPS,
        "config": _config(first if first.source != "update" else last, options),
        "pending": list(first.next) if is_start else [],
        "ran": [node for checkpoint in part[1:] for node in checkpoint.nodes],
        "cut": last.status in ("failed", "unfinished") and not updated_next,
        "pauses": last.status != "failed" and not (is_start and len(part) == 1),
        "ends_before": list(last.next),
        "update_at": list(last.next) if updated_next and last.status != "failed" else [],
        "answers": [answer for checkpoint in part for answer in recording.answers(history, checkpoint, rows.written)],
        "continues": len(part) > 1 or last.status in ("failed", "waiting"),
    }
    if turn["kind"] == "input":
        turn["input"] = rows.stored(first)["values"][START]
    elif turn["kind"] == "update":
        turn |= _update(rows, first)
    return turn


def _update(rows: Rows, checkpoint: Checkpoint) -> dict[str, Any]:
    parent = checkpoint.parent
    assert parent
    writes = [
        (key, blob)
        for task in checkpoint.writers
        for key in dict.fromkeys(write.key for write in task.writes)
        for blob in rows.written(parent, task, key)
    ]
    if not checkpoint.writers:  # newer releases store no writes for an update to an earlier checkpoint
        stored = rows.stored(checkpoint)["values"]
        changed = [
            key for key, value in checkpoint.values.items() if value is not parent.values.get(key) and key in stored
        ]
        writes = [
            (key, stored[key]) for key in changed if key == "messages" or not isinstance(checkpoint.values[key], list)
        ]
    # No row names the node that it was made as, but it is the one whose edges lead to what came next.
    named = [task.name for task in checkpoint.writers if task.kind == "node"]
    same_next = sorted(checkpoint.next) == sorted(parent.next)
    as_node = named or (parent.nodes if same_next or not parent.next else parent.next)
    return {"writes": writes, "as_node": as_node[0] if as_node else None}
