"""Decodes the values of one thread, each distinct one once.

Every checkpoint repeats most of its parent. Equal bytes give the same object, so a long history costs little
more than its last checkpoint, and later stages can compare and cache by identity.
"""

import json
from typing import Any

import msgspec
import xxhash
from msgspec import Raw

from forensics.core.values import compact
from forensics.history.blobs import MALFORMED, MAX_DEPTH, UnreadableError, damaged, unwrap
from forensics.history.objects import from_envelope, from_extension

_LARGE = 4096  # bytes from which a dict is shared entry by entry, and a digest replaces the bytes as cache key
_MISSING = object()
_CONTAINERS = (dict, list)
_ARRAY_HEADER = {**dict.fromkeys(range(0x90, 0xA0), 1), 0xDC: 3, 0xDD: 5}
_MAP_MARKS = {*range(0x80, 0x90), 0xDE, 0xDF}

_OPENERS = {"msgpack": {*_ARRAY_HEADER, *_MAP_MARKS}, "json": set(b"[{")}
_OTHER_BYTES = {kind: bytes(set(range(256)) - openers) for kind, openers in _OPENERS.items()}

_skip = msgspec.msgpack.Decoder(Raw).decode
_items = {"msgpack": msgspec.msgpack.Decoder(list[Raw]).decode, "json": msgspec.json.Decoder(list[Raw]).decode}
_entries = msgspec.msgpack.Decoder(dict[str, Raw]).decode


def _extension(code: int, data: memoryview) -> Any:
    _skip(data)
    return from_extension(code, _msgpack(data))


_msgpack = msgspec.msgpack.Decoder(ext_hook=_extension).decode
_json = json.JSONDecoder(object_hook=from_envelope).decode


class Decoder:
    def __init__(self) -> None:
        self._known: dict[str, dict[bytes | int, Any]] = {"msgpack": {}, "json": {}}
        self._last_list: dict[str, tuple[bytes, list[Any]]] = {}
        self._sizes: dict[int, int] = {}

    def blob(self, kind: str, data: bytes, slot: str | None = None) -> Any:
        """Decode a whole stored blob. This never raises: a bad one comes back as `Unreadable`."""
        try:
            kind, data = unwrap(kind, data)
        except UnreadableError as error:
            return error.value
        if kind in self._known:
            return self.value(kind, data, slot)
        return None if kind in ("null", "empty") else data

    def value(self, kind: str, data: bytes, slot: str | None = None) -> Any:
        """Decode msgpack or JSON. `slot` names a series of values that tend to extend one another."""
        last = self._last_list.get(slot) if slot else None
        if last and last[0] == data:
            return last[1]
        try:
            if kind == "json":
                return self._json_value(data, slot)
            header = _ARRAY_HEADER.get(data[0])
            if header is None:
                return self._item(kind, data)
            value = self._extended(data, header, *last) if last else None
            if value is None:
                value = [self._item(kind, bytes(raw)) for raw in _items[kind](data)]
        except MALFORMED as error:
            return damaged(error).value
        if slot:
            self._last_list[slot] = data, value
        return value

    def _json_value(self, data: bytes, slot: str | None) -> Any:
        try:
            value = [self._item("json", bytes(raw)) for raw in _items["json"](data)] if data[:1] == b"[" else None
        except msgspec.DecodeError:
            value = None  # NaN or a lone surrogate, which the standard parser reads
        if value is None:
            return self._item("json", data)
        if slot:
            self._last_list[slot] = data, value
        return value

    def _extended(self, data: bytes, header: int, old_data: bytes, old: list[Any]) -> list[Any] | None:
        """If the list is the last one plus more items, decode only those."""
        old_header = _ARRAY_HEADER.get(old_data[0])
        if old_header is None or not data.startswith(memoryview(old_data)[old_header:], header):
            return None
        added = (data[0] & 0x0F if header == 1 else int.from_bytes(data[1:header])) - len(old)
        tail = b"\xdd" + max(added, 0).to_bytes(4) + data[header + len(old_data) - old_header :]
        return old + [self._item("msgpack", bytes(raw)) for raw in _items["msgpack"](tail)]

    def _item(self, kind: str, data: bytes, depth: int = 0) -> Any:
        known = self._known[kind]
        key = data if len(data) < _LARGE else xxhash.xxh3_128_intdigest(data)
        value = known.get(key, _MISSING)
        if value is _MISSING:
            try:
                value = self._decode(kind, data, depth)
            except MALFORMED as error:
                value = damaged(error).value
            known[key] = value
            self._sizes[id(value)] = len(data)
        return value

    def _decode(self, kind: str, data: bytes, depth: int) -> Any:
        if kind == "json":
            value = _json(data.decode(errors="surrogatepass"))
        else:
            if len(data) >= _LARGE and depth < 3 and (shared := self._shared(data, depth + 1)) is not None:
                return shared
            _skip(data)  # proves the claimed lengths before anything that large is allocated
            value = _msgpack(data)
        # Each level takes a byte that opens a container, and most values have too few of those to need walking.
        if isinstance(value, _CONTAINERS) and len(data.translate(None, _OTHER_BYTES[kind])) > MAX_DEPTH:
            _check_depth(value)
        return value

    def _shared(self, data: bytes, depth: int) -> Any:
        """A large container, built from parts that other versions of it can share."""
        if data[0] in _ARRAY_HEADER:
            return [self._item("msgpack", bytes(raw), depth) for raw in _items["msgpack"](data)]
        if data[0] not in _MAP_MARKS:
            return None
        try:
            entries = _entries(data)
        except msgspec.ValidationError:
            return None  # its keys are not all text
        return {key: self._item("msgpack", bytes(raw), depth) for key, raw in entries.items()}

    def size(self, value: Any) -> int:
        """About how many bytes a rebuilt value would take if it were stored."""
        known = self._sizes.get(id(value))
        if known is not None:
            return known
        if isinstance(value, list):
            return 1 + sum(map(self.size, value))
        if type(value) is dict:
            return 1 + sum(len(str(key)) + 1 + self.size(item) for key, item in value.items())
        return len(compact(value).encode(errors="replace"))


def _check_depth(value: Any) -> None:
    """Keep values shallow enough for every recursive function that will walk them."""
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if child and isinstance(child, _CONTAINERS)
        ]
        if not level:
            return
    raise RecursionError
