"""The stored form of what a replay needs, so that the agent's own serializer rebuilds the agent's own classes."""

import base64
import json
from collections.abc import Iterable
from typing import Any

from forensics.core.errors import SourceError
from forensics.core.model import Checkpoint, History, Task
from forensics.core.values import TYPE
from forensics.history.blobs import UnreadableError, slice_checkpoint, unwrap
from forensics.runner.child.protocol import Blob, Seed, SeedTask
from forensics.sources.rows import CheckpointRow, Row, ValueRow, WriteRow

Stored = tuple[str, bytes]  # the serializer's tag, and the value


def blob(stored: Stored) -> Blob:
    try:
        kind, data = unwrap(*stored)
    except UnreadableError as error:
        raise SourceError(
            f"This thread cannot be replayed: a value that it needs is {error.value[TYPE]}. {error.value['reason']}"
        ) from None
    return [kind, base64.b64encode(data).decode()]


class Rows:
    def __init__(self, history: History, rows: Iterable[Row]) -> None:
        self._thread = history.thread_id
        self._checkpoints: dict[str, CheckpointRow] = {}
        self._values: dict[tuple[str, str, str | None], ValueRow] = {}
        self._writes: dict[str, dict[str, list[WriteRow]]] = {}
        for row in rows:
            if isinstance(row, CheckpointRow):
                self._checkpoints[row.id] = row
            elif isinstance(row, ValueRow):
                self._values[row.namespace, row.channel, row.version] = row
            else:
                self._writes.setdefault(row.checkpoint_id, {}).setdefault(row.task_id, []).append(row)
        self.keeps_values_apart = bool(self._values)

    def writes(self, checkpoint: Checkpoint, task: Task) -> list[WriteRow]:
        return sorted(self._writes.get(checkpoint.id, {}).get(task.id, ()), key=lambda row: row.idx)

    def written(self, checkpoint: Checkpoint, task: Task, channel: str) -> list[Blob]:
        return [blob((row.type, row.data)) for row in self.writes(checkpoint, task) if row.channel == channel]

    def values(self, checkpoint: Checkpoint) -> tuple[dict[str, Stored], list[Stored]]:
        """Its channels, and the Sends that older formats keep beside them."""
        if checkpoint.problem:
            raise SourceError(f"This thread cannot be replayed past checkpoint {checkpoint.id} ({checkpoint.problem})")
        row = self._row(checkpoint)
        kind, envelope = slice_checkpoint(row.type, row.data)
        values = {channel: (kind, bytes(raw)) for channel, raw in envelope.channel_values.items()}
        for channel, version in envelope.channel_versions.items() if self._values else ():
            place = checkpoint.namespace, channel
            apart = self._values.get((*place, str(version))) or self._values.get((*place, None))
            if apart and apart.type != "empty":
                values[channel] = apart.type, apart.data
        return values, [(kind, bytes(raw)) for raw in envelope.pending_sends or ()]

    def seed(self, checkpoint: Checkpoint, *, is_first: bool, with_writes: bool) -> Seed:
        values, sends = self.values(checkpoint)
        row = self._row(checkpoint)
        envelope = slice_checkpoint(row.type, row.data)[1]
        header = {name: getattr(envelope, name) for name in ("v", "ts", "updated_channels")}
        header["channel_versions"] = _as_text(envelope.channel_versions)
        header["versions_seen"] = {node: _as_text(seen) for node, seen in envelope.versions_seen.items()}
        tasks: list[SeedTask] = [
            {
                "id": task_id,
                "path": rows[0].task_path,
                "writes": [
                    (r.channel, blob((r.type, r.data))) for r in sorted(rows, key=lambda r: r.idx) if r.idx >= 0
                ],
            }
            for task_id, rows in (self._writes.get(checkpoint.id, {}).items() if with_writes else ())
        ]
        metadata = json.loads(row.metadata or b"{}")
        return {
            "parent_id": None if is_first else checkpoint.parent_id,
            "header": {**header, "id": checkpoint.id},
            "metadata": {key: value for key, value in metadata.items() if key not in (*checkpoint.metadata, "writes")},
            "values": {channel: blob(stored) for channel, stored in values.items()},
            "sends": list(map(blob, sends)),
            "tasks": tasks,
        }

    def _row(self, checkpoint: Checkpoint) -> CheckpointRow:
        if checkpoint.id not in self._checkpoints:
            raise SourceError(f"Thread {self._thread} changed while it was being read. Run the command again.")
        return self._checkpoints[checkpoint.id]


def _as_text(versions: dict[str, Any]) -> dict[str, Any]:
    """MongoDBSaver counts in numbers. The replay's saver goes on in text, and LangGraph compares the two."""
    return {key: f"{version:032}.0" if type(version) is int else version for key, version in versions.items()}
