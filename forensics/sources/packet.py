"""The incident packet's file format, and a packet as a source.

A packet is JSON, so that whoever shares it can read what it holds. Stored values keep their exact structure:
what JSON lacks is written as an object with one `$` key. Each distinct value or list item stands once, in `values`.
"""

import base64
import json
import math
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.msgpack import Ext

from forensics.core.errors import SourceError
from forensics.sources.memory import MemorySource
from forensics.sources.rows import CheckpointRow, Row, WriteRow
from forensics.sources.sqlite_file import start_of

FORMAT = "checkpoint-forensics-packet"
VERSION = 1
Reference = int | list[int]  # a position in `values`, or a list of the items at these positions


class PacketFinding(Struct, kw_only=True, omit_defaults=True):
    check: str
    severity: str
    key: str | None = None
    cause: str | None = None
    node: str | None = None
    summary: str = ""
    fix: str = ""
    related: tuple[str, ...] = ()
    reader: str | None = None
    writer: str | None = None
    first_bad: str | None = None  # checkpoint ids
    failed: str | None = None
    start: str | None = None


class PacketWrite(Struct, array_like=True):
    task_id: str
    task_path: str
    idx: int
    channel: str
    encoding: str
    value: Reference | None  # None when it was unreadable, and so was left out


class PacketCheckpoint(Struct, kw_only=True):
    namespace: str
    id: str
    parent_id: str | None
    encoding: str
    metadata: dict[str, Any]
    header: dict[str, Any] | None  # None when it was unreadable
    channels: dict[str, Reference]
    writes: list[PacketWrite]


class PacketFile(Struct, kw_only=True):
    format: str = FORMAT
    version: int = VERSION
    notice: str
    shapes_only: bool
    thread_id: str | None
    finding: PacketFinding | None
    error: str | None
    state: dict[str, str]  # each key's shape, where it went wrong
    dropped: list[str]
    context: dict[str, str] | None  # None when unknown, since it is never stored
    config_keys: list[str]
    tool_calls: list[dict[str, Any]]
    packages: dict[str, str]
    checkpoints: list[PacketCheckpoint] = []
    values: list[Any] = []


def to_tree(encoding: str, data: bytes) -> Any:
    """A stored blob's structure as JSON. Nothing is constructed."""
    if encoding == "msgpack":
        msgspec.msgpack.decode(data, type=msgspec.Raw)  # proves the claimed lengths
        return _to_tree(msgspec.msgpack.decode(data))
    if encoding == "json":
        return _to_tree(json.loads(data.decode(errors="surrogatepass")))
    return None if encoding in ("null", "empty") else _to_tree(data)


def _to_tree(value: Any) -> Any:
    if isinstance(value, Ext):
        return {"$ext": [value.code, to_tree("msgpack", bytes(value.data))]}
    if isinstance(value, bytes):
        return {"$bytes": value}  # still raw, so that secrets in it can be masked; written as base64
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if isinstance(value, list | tuple):
        return [_to_tree(item) for item in value]
    if not isinstance(value, dict):
        return value
    if all(isinstance(key, str) and not key.startswith("$") for key in value):
        return {key: _to_tree(item) for key, item in value.items()}
    return {"$map": [[_to_tree(key), _to_tree(item)] for key, item in value.items()]}


def _from_tree(tree: Any) -> Any:
    if isinstance(tree, list):
        return [_from_tree(item) for item in tree]
    if not isinstance(tree, dict):
        return tree
    if "$ext" in tree:
        return Ext(tree["$ext"][0], msgspec.msgpack.encode(_from_tree(tree["$ext"][1])))
    if "$bytes" in tree:
        return base64.b64decode(tree["$bytes"])
    if "$float" in tree:
        return float(tree["$float"])
    if "$map" in tree:
        return {_hashable(_from_tree(key)): _from_tree(item) for key, item in tree["$map"]}
    return {key: _from_tree(item) for key, item in tree.items()}


def _hashable(key: Any) -> Any:
    return tuple(map(_hashable, key)) if isinstance(key, list) else key


def _encode(encoding: str, value: Any) -> bytes:
    if encoding == "msgpack":
        return msgspec.msgpack.encode(value)
    return json.dumps(value).encode() if encoding == "json" else bytes(value or b"")


def _rows(packet: PacketFile) -> list[Row]:
    values = [_from_tree(tree) for tree in packet.values]

    def resolve(reference: Reference) -> Any:
        return [values[item] for item in reference] if isinstance(reference, list) else values[reference]

    checkpoints: list[Row] = []
    writes: list[Row] = []
    for one in packet.checkpoints:
        channels = {name: resolve(reference) for name, reference in one.channels.items()}
        data = (
            b"" if one.header is None else _encode(one.encoding, {**_from_tree(one.header), "channel_values": channels})
        )
        if one.header is not None or one.encoding:
            metadata = json.dumps(_from_tree(one.metadata)).encode()
            checkpoints.append(CheckpointRow(one.namespace, one.id, one.parent_id, one.encoding, data, metadata))
        for w in one.writes:
            data = b"" if w.value is None else _encode(w.encoding, resolve(w.value))
            writes.append(WriteRow(one.namespace, one.id, w.task_id, w.task_path, w.idx, w.channel, w.encoding, data))
    return checkpoints + writes


class PacketSource(MemorySource):
    def __init__(self, path: Path) -> None:
        self.path = path
        packet = _load(path)
        if packet.shapes_only or packet.thread_id is None:
            raise SourceError(
                f"{path} is a shapes-only packet. It holds no history, so read it as text, or ask for a full one."
            )
        try:
            rows = _rows(packet)
        except (LookupError, ValueError, TypeError, OverflowError, RecursionError):
            raise SourceError(f"{path} is a packet with a damaged history. Export it again.") from None
        notice = "This is an incident packet: part of one thread, with its secrets removed."
        super().__init__(path.name, str(path), {packet.thread_id: rows}, (notice,))
        self.finding = packet.finding


def looks_like_json(path: Path) -> bool:
    try:
        return (start_of(path) or b"").lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"{")
    except OSError:
        return False  # opening it as SQLite will say why


def _load(path: Path) -> PacketFile:
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise SourceError(f"{path} is not whole JSON ({error}). If it is a packet, copy or export it again.") from None
    if document.get("format") != FORMAT:
        raise SourceError(
            f"{path} is JSON, but not an incident packet. Pass a database, or what `forensics packet` wrote."
        )
    if document.get("version") != VERSION:
        raise SourceError(
            f"{path} is a packet of version {document.get('version')}, and this release reads version {VERSION}. "
            "Upgrade checkpoint-forensics."
        )
    try:
        return msgspec.convert(document, PacketFile)
    except msgspec.ValidationError as error:
        raise SourceError(f"{path} is a damaged packet ({error}). Export it again.") from None
