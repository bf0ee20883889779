"""Turns the JSON documents of the Redis savers into rows."""

import base64
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from forensics.core.model import NO_MESSAGE
from forensics.sources.rows import CheckpointRow, Row, ValueRow, WriteRow
from forensics.sources.transcode import MALFORMED, loadable

Place = tuple[str, str, str | None]  # a value's namespace, channel and version

_ROOT = "__empty__"
_NO_ID = "00000000-0000-0000-0000-000000000000"
_JSON_STARTS = tuple('"[{-0123456789tfn')  # JSON in base64 starts with none of these


class Document(msgspec.Struct, gc=False):
    """A checkpoint, a write or a value. What is large stays encoded."""

    thread_id: str | int | None = None
    checkpoint_ns: str | None = None
    checkpoint_id: str | None = None
    parent_checkpoint_id: str | None = None
    checkpoint: Raw = Raw(b"")
    metadata: Raw = Raw(b"")
    task_id: str | None = None
    task_path: str | None = None
    idx: int = 0
    channel: str = ""
    version: str | int | float | None = None
    type: str | None = None
    blob: str | None = None  # Python
    value: Raw = Raw(b"")  # JS


_document = msgspec.json.Decoder(Document).decode
_entries = msgspec.json.Decoder(dict[str, Raw]).decode


def parse(reply: bytes | None) -> Document | None:
    try:
        return _document(reply or b"")
    except MALFORMED:
        return None


def damaged(namespace: str, checkpoint_id: str) -> Document:
    """Return a stand-in for a document of the wrong shape. It shows as undecodable."""
    return Document(checkpoint_ns=namespace, checkpoint_id=checkpoint_id, type="json")


def ids(reply: bytes | None, paths: tuple[str, ...]) -> tuple[str | None, str, str]:
    """Read the thread, namespace and checkpoint id from the reply to a JSON.GET of their paths."""
    found = msgspec.json.decode(reply) if reply else {}
    thread, namespace, checkpoint_id = ((found.get(path) or [None])[0] for path in paths)
    return None if thread is None else str(thread), _namespace(namespace), str(checkpoint_id or "")


def _namespace(stored: Any) -> str:
    return "" if stored in (None, _ROOT) else str(stored)


def namespace_of(document: Document) -> str:
    return _namespace(document.checkpoint_ns)


def is_from_js(checkpoint: Document) -> bool:
    with suppress(*MALFORMED):
        return bytes(_entries(checkpoint.checkpoint)["ts"]).endswith(b'Z"')
    return False


def loses_error_messages(write: Document) -> bool:
    """Whether the saver drops the messages of errors. Python's does since it began to store writes in base64."""
    return write.blob is not None and not (write.type == "json" and write.blob.startswith(_JSON_STARTS))


def state_rows(checkpoints: list[Document], values: list[Document]) -> Iterator[Row]:
    """Yield the rows of a thread's values and checkpoints. The checkpoints must be in order of id."""
    apart = {(namespace_of(found), found.channel, _version(found.version)): found for found in values}
    shared = _inline_shared_versions(checkpoints) if apart else set()
    for place, found in apart.items():
        if place not in shared:
            yield ValueRow(*place, *_blob(found))
    for found in checkpoints:
        parent = None if found.parent_checkpoint_id == _NO_ID else found.parent_checkpoint_id or None
        data, metadata = _unquoted(found.checkpoint), _unquoted(found.metadata)
        yield CheckpointRow(namespace_of(found), found.checkpoint_id or "", parent, *loadable(data), metadata)


def _version(stored: Any) -> str | None:
    return None if stored is None else str(stored)


class _Parts(NamedTuple):
    document: Document
    entries: dict[str, Raw]
    versions: dict[str, Any]
    values: dict[str, Raw]  # those that changed in its own step

    def place(self, channel: str) -> Place:
        return namespace_of(self.document), channel, _version(self.versions[channel])


def _inline_shared_versions(checkpoints: list[Document]) -> set[Place]:
    """Give each checkpoint its ancestors' values for the versions that two branches share, and return those versions.

    JS counts versions 1, 2, 3, so two branches overwrite each other's separately stored values.
    """
    pairs = _with_parents(checkpoints)
    introduced = Counter(
        child.place(channel)
        for parent, child in pairs
        for channel, version in child.versions.items()
        if parent.versions.get(channel) != version
    )
    shared = {place for place, count in introduced.items() if count > 1}
    for parent, child in pairs if shared else ():
        _inherit(child, parent, shared)
    return shared


def _with_parents(checkpoints: list[Document]) -> list[tuple[_Parts, _Parts]]:
    by_id = {}
    for found in checkpoints:
        with suppress(*MALFORMED):
            entries = _entries(found.checkpoint)
            versions = dict(msgspec.json.decode(entries["channel_versions"]))
            by_id[found.checkpoint_id] = _Parts(
                found, entries, versions, _entries(entries.get("channel_values", b"{}"))
            )
    return [(parent, child) for child in by_id.values() if (parent := by_id.get(child.document.parent_checkpoint_id))]


def _inherit(child: _Parts, parent: _Parts, shared: set[Place]) -> None:
    for channel, version in child.versions.items():
        if child.place(channel) in shared and parent.versions.get(channel) == version and channel in parent.values:
            child.values.setdefault(channel, parent.values[channel])
    child.document.checkpoint = Raw(msgspec.json.encode({**child.entries, "channel_values": child.values}))


def _unquoted(raw: Raw) -> bytes:
    """Return the JSON, which some savers store inside a string."""
    data = bytes(raw)
    return json.loads(data).encode(errors="surrogatepass") if data.startswith(b'"') else data


def _blob(document: Document) -> tuple[str, bytes]:
    kind, text = document.type or "json", document.blob
    if kind in ("null", "empty"):
        return kind, b""
    if text is None:
        return loadable(bytes(document.value))
    if kind == "json" and text.startswith(_JSON_STARTS):
        return loadable(text.encode(errors="surrogatepass"))
    try:
        data = base64.b64decode(text, validate=True)
    except ValueError:
        return "json", b""  # shown as undecodable
    return loadable(data) if kind == "json" else (kind, data)


def write_row(found: Document) -> WriteRow:
    blob = (_error(found) if found.channel == "__error__" else None) or _blob(found)
    place = namespace_of(found), found.checkpoint_id or "", found.task_id or "", found.task_path or ""
    return WriteRow(*place, found.idx, found.channel, *blob)


def _error(found: Document) -> tuple[str, bytes] | None:
    """Rebuild an error's `repr` from its class and attributes, which is all that this saver stores."""
    with suppress(*MALFORMED, AttributeError):
        stored = json.loads(base64.b64decode(found.blob or "", validate=True))
        if stored["lc"] == 2:
            kept = [f"{name}={value!r}" for name, value in stored["kwargs"].items() if not name.startswith("_")]
            return "json", json.dumps(f"{stored['id'][-1]}({', '.join([NO_MESSAGE, *kept])})").encode()
    return None
