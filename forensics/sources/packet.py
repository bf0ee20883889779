"""The incident packet's file format, and a packet as a source.

A packet is JSON, so that whoever shares it can read what it holds. Stored values keep their exact structure:
what JSON lacks is written as an object with one `$` key. Each distinct value or list item stands once, in `values`.
"""

import base64
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import xxhash
from msgspec import Struct
from msgspec.msgpack import Ext

from forensics.config.convert import Natural
from forensics.config.user_file import check_version, decoded, read_text
from forensics.core.errors import SourceError
from forensics.core.model import LACKS
from forensics.core.values import as_list
from forensics.sources import is_database
from forensics.sources.rows import CheckpointRow, Row, Source, WriteRow

FORMAT = "checkpoint-forensics-packet"
VERSION = 1
MAX_BYTES = 500_000_000
MAX_UNPACKED_BYTES = 2_000_000_000  # a value stands once in the file, and once in each checkpoint that holds it
_FENCED = re.compile(r"\A\s*```\w*\n(.*)\n```\s*\Z", re.DOTALL)  # as a packet is pasted into a ticket
Reference = Natural | list[Natural]  # a position in `values`, or a list of the items at these positions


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

    def __post_init__(self) -> None:
        if (self.check, self.cause) == ("unserializable", "stalled"):  # as releases before 0.3.0 wrote it
            self.check = "stalled"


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
    lacks: list[str] = []  # what its source could not give
    checkpoints: list[PacketCheckpoint] = []
    values: list[Any] = []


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
    if encoding == "json":
        return json.dumps(value).encode()
    if not isinstance(value, bytes | None):
        raise ValueError(f"the encoding {encoding[:40]!r} is not msgpack or json")
    return value or b""


def unpacked_bytes(packet: PacketFile, sizes: Sequence[int]) -> int:
    """`sizes` are those of its `values`."""
    references = [one for c in packet.checkpoints for one in (*c.channels.values(), *(w.value for w in c.writes))]
    positions = [position for one in references if one is not None for position in as_list(one)]
    if max(positions, default=-1) >= len(sizes):
        raise ValueError(f"it refers to value {max(positions)}, and `values` has {len(sizes)}")
    return sum(sizes[position] for position in positions)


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


class PacketSource(Source):
    pruned_as = "packet"

    def __init__(self, path: Path) -> None:
        self.path = path
        packet = _load(path)
        if packet.shapes_only or packet.thread_id is None:
            raise SourceError(
                f"{path} is a shapes-only packet. It holds no history, so read it as text, or ask for a full one."
            )
        if not packet.checkpoints:
            raise SourceError(f"{path} is a packet with no checkpoints. Export it again.")
        try:
            sizes = [len(json.dumps(tree, ensure_ascii=False)) for tree in packet.values]
            if unpacked_bytes(packet, sizes) > MAX_UNPACKED_BYTES:
                raise SourceError(f"{path} unpacks to over 2 GB, the limit for a packet. Open the database instead.")
            rows = _rows(packet)
            # JSON allows half a character and any size of number, and no database does.
            msgspec.msgpack.encode([packet.thread_id, packet.finding, [row[:-1] for row in rows]])
        except (LookupError, ValueError, TypeError, OverflowError, RecursionError) as error:
            why = error if type(error) is ValueError else "a stored value has lost its form"
            raise SourceError(f"{path} is a packet with a damaged history: {why}. Export it again.") from None
        self.label, self.identity = path.name, str(path)
        self.notices = ("This is an incident packet: part of one thread, with its secrets removed.",)
        self.finding = packet.finding
        self.lacks = frozenset(LACKS.keys() & packet.lacks)
        self._threads = {packet.thread_id: rows}

    def revision(self) -> str:
        return xxhash.xxh3_128_hexdigest(msgspec.msgpack.encode(self._threads))

    def thread_ids(self) -> list[str]:
        return list(self._threads)

    def read(self, thread_ids: Sequence[str]) -> Iterator[tuple[str, Iterable[Row]]]:
        return ((thread, self._threads.get(thread, [])) for thread in thread_ids)


def looks_like_json(path: Path) -> bool:
    """Whether the file starts as JSON, or holds a packet with other text around it."""
    try:
        if is_database(path) or path.name.endswith("-shm"):  # opening these would drop this process's locks
            return False
        with path.open("rb") as file:
            start = decoded(file.read(4096), "replace")
    except OSError:
        return False  # opening it as SQLite will say why
    return start.lstrip().startswith(("{", "[", "```")) or FORMAT in start


def _load(path: Path) -> PacketFile:
    text = _FENCED.sub(r"\1", read_text(path, "packet", MAX_BYTES, SourceError))
    try:
        document = json.loads(text)
    except RecursionError:
        raise SourceError(f"{path} is nested too deeply for a packet. Export it again.") from None
    except ValueError as error:
        raise SourceError(f"{path} is not whole JSON ({error}). {_cure(text)}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        if FORMAT in text[:4096]:
            raise SourceError(f"{path} holds a packet inside other JSON. Save the packet's own object as a file.")
        raise SourceError(
            f"{path} is JSON, but not an incident packet. Pass a database, or what `forensics packet` wrote."
        )
    document["version"] = check_version(document.get("version"), VERSION, path, "packet", SourceError)
    try:
        return msgspec.convert(document, PacketFile)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise SourceError(f"{path} is a damaged packet ({error}). Export it again, and send it unedited.") from None


def _cure(text: str) -> str:
    if not text.lstrip().startswith("{") or not text.rstrip().endswith("}"):
        return "If it is a packet, it must run from its first { to its last }, with nothing around it or cut off."
    return "If it is a packet, an editor or a chat has changed it. Export it again, and send it as a file."
