"""Copies a thread's rows into a packet: masked, and with each distinct value once."""

import base64
import json
from collections.abc import Iterable
from typing import Any

from xxhash import xxh3_128_digest as digest

from forensics.core.errors import ForensicsError
from forensics.core.model import Checkpoint, History
from forensics.core.values import TYPE
from forensics.history.blobs import MALFORMED, UnreadableError, unwrap
from forensics.incident.trees import Trees
from forensics.privacy.masker import Masker
from forensics.sources.packet import MAX_BYTES, PacketCheckpoint, PacketWrite, Reference
from forensics.sources.rows import CheckpointRow, Row, ValueRow, WriteRow

Opened = tuple[str, Any, bool]  # a blob's encoding and tree, and whether it is readable


class TooLargeError(ForensicsError):
    def __init__(self, thread_id: str | None) -> None:
        super().__init__(
            f"Thread {thread_id} is too large for a packet, which may be 500 MB, and 2 GB unpacked. Leave it out, "
            "share a copy of the database, or sum it up with `forensics packet --shapes-only` or `--format markdown`."
        )


def as_text(tree: Any) -> str:
    return json.dumps(tree, ensure_ascii=False, default=lambda data: base64.b64encode(data).decode())


def packed_history(
    history: History, roots: set[Checkpoint], masker: Masker, rows: Iterable[Row]
) -> tuple[list[PacketCheckpoint], list[Any]]:
    """A packet's `checkpoints` and `values`, for those top-level checkpoints and the subgraphs under them."""
    kept = {checkpoint.id: checkpoint for checkpoint in history.checkpoints if checkpoint.root in roots}
    versions = {(c.namespace, name, str(version)) for c in kept.values() for name, version in c.versions.items()}
    unsaved = {lost for lost, _ in history.unsaved if lost > min(kept)}
    packer = _Packer(kept, masker)
    for row in rows:
        if isinstance(row, ValueRow) and row.type != "empty" and (row.version is None or row[:3] in versions):
            packer.add_value(row)
        elif isinstance(row, CheckpointRow) and row.id in kept:
            packer.add_checkpoint(row)
        elif isinstance(row, WriteRow) and (row.checkpoint_id in kept or row.checkpoint_id in unsaved):
            packer.add_write(row)
        if packer.table.characters > MAX_BYTES:
            raise TooLargeError(history.thread_id)
    return list(packer.checkpoints.values()), packer.table.values


class _Table:
    """Gives each distinct value one position."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        self.characters = 0
        self._by_text: dict[bytes, int] = {}
        self._by_id: dict[int, tuple[int, Any]] = {}  # it keeps each tree alive, so that ids stay unique

    def refer(self, tree: Any) -> Reference:
        return [self._position(item) for item in tree] if isinstance(tree, list) else self._position(tree)

    def _position(self, tree: Any) -> int:
        if id(tree) not in self._by_id:
            text = as_text(tree)
            position = self._by_text.setdefault(digest(text.encode(errors="surrogatepass")), len(self.values))
            if position == len(self.values):
                self.values.append(tree)
                self.characters += len(text)
            self._by_id[id(tree)] = position, tree
        return self._by_id[id(tree)][0]


class _Packer:
    def __init__(self, kept: dict[str, Checkpoint], masker: Masker) -> None:
        self.checkpoints: dict[str, PacketCheckpoint] = {}
        self.table = _Table()
        self._kept, self._masker, self._trees = kept, masker, Trees()
        self._apart: dict[tuple[str, str, str | None], Opened] = {}

    def _open(self, kind: str, data: bytes) -> Opened:
        """What we cannot read we cannot mask, so it stays out."""
        try:
            kind, data = unwrap(kind, data)
            return kind, self._trees.of(kind, data), True
        except (UnreadableError, *MALFORMED):
            return kind if kind == "pickle" else "msgpack", None, False

    def _refer(self, channel: str, tree: Any) -> Reference:
        return self.table.refer(self._masker.under(channel, tree))

    def add_value(self, row: ValueRow) -> None:
        self._apart[row.namespace, row.channel, row.version] = self._open(row.type, row.data)

    def add_checkpoint(self, row: CheckpointRow) -> None:
        checkpoint = self._kept[row.id]
        encoding, stored, readable = self._open(row.type, row.data)
        header = dict(stored) if readable and not checkpoint.problem else None
        channels = header.pop("channel_values", {}) if header else {}
        channels = dict(channels.get("$map", channels))
        for name, (kind, tree, is_readable) in self._stored_apart(checkpoint):
            channels[name] = tree if is_readable else {TYPE: "left out, being unreadable"}
            encoding = encoding if kind in ("json", "null") else "msgpack"
        self.checkpoints[row.id] = PacketCheckpoint(
            namespace=row.namespace,
            id=row.id,
            parent_id=row.parent_id if row.parent_id in self._kept else None,
            encoding=encoding,
            metadata=self._metadata(row),
            header=self._masker.value(header),
            channels={name: self._refer(name, tree) for name, tree in channels.items()},
            writes=[],
        )

    def _stored_apart(self, checkpoint: Checkpoint) -> Iterable[tuple[str, Opened]]:
        for name, version in checkpoint.versions.items():
            found = self._apart.get((checkpoint.namespace, name, str(version)))
            if found := found or self._apart.get((checkpoint.namespace, name, None)):
                yield name, found

    def _metadata(self, row: CheckpointRow) -> dict[str, Any]:
        _, stored, _ = self._open("json", row.metadata)
        entries = stored.items() if isinstance(stored, dict) else ()
        return self._masker.value({name: value for name, value in entries if name != "writes"})

    def add_write(self, row: WriteRow) -> None:
        if row.checkpoint_id not in self.checkpoints:  # it was never saved, and its writes are the evidence of that
            self.checkpoints[row.checkpoint_id] = PacketCheckpoint(
                namespace=row.namespace,
                id=row.checkpoint_id,
                parent_id=None,
                encoding="",
                metadata={},
                header=None,
                channels={},
                writes=[],
            )
        encoding, tree, readable = self._open(row.type, row.data)
        reference = self._refer(row.channel, tree) if readable else None
        write = PacketWrite(row.task_id, row.task_path, row.idx, row.channel, encoding, reference)
        self.checkpoints[row.checkpoint_id].writes.append(write)
