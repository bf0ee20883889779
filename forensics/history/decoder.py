"""Decodes the values of one thread, each distinct one once.

Every checkpoint repeats most of its parent. Equal bytes give the same object, so a long history costs little
more than its last checkpoint, and later stages can compare and cache by identity. Bytes are remembered by their
digest and read through views, so a large value is neither copied nor kept.
"""

import json
import math
from collections.abc import Callable, Collection
from functools import cache, cached_property
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.msgpack import Ext
from xxhash import xxh3_128_digest as digest

from forensics.core.model import START
from forensics.core.values import Unreadable, compact
from forensics.history.blobs import MALFORMED, MAX_DEPTH, UnreadableError, damaged, unwrap
from forensics.history.objects import from_envelope, from_extension

Data = Any  # bytes, or a Raw or a memoryview of some

LONG = 64_000  # characters or bytes
KEPT_WHOLE = 32 * 2**20  # bytes of long values in a thread, before any is shortened
_LARGE = 4096  # bytes from which a container is built from parts that its other versions can share
_SHARED_LEVELS = 4
_SALVAGED_LEVELS = 12  # how far into a container its damaged part is looked for
_MISSING = object()
_NO_LIST: tuple[int, bytes, list[Any]] = 0, b"", []
_CONTAINERS = (dict, list)
_ARRAY_HEADER = {**dict.fromkeys(range(0x90, 0xA0), 1), 0xDC: 3, 0xDD: 5}
_MAP_MARKS = {*range(0x80, 0x90), 0xDE, 0xDF}
_EXTENSION_HEADER = {**dict.fromkeys(range(0xD4, 0xD9), 2), 0xC7: 3, 0xC8: 4, 0xC9: 6}  # it ends with the code

_OPENERS = {"msgpack": {*_ARRAY_HEADER, *_MAP_MARKS, *_EXTENSION_HEADER}, "json": set(b"[{")}
_OTHER_BYTES = {kind: bytes(set(range(256)) - openers) for kind, openers in _OPENERS.items()}

_skip = msgspec.msgpack.Decoder(Raw).decode
_items = msgspec.msgpack.Decoder(list[Raw]).decode
_json_items = msgspec.json.Decoder(list[Raw]).decode
_entries = msgspec.msgpack.Decoder(dict[Any, Raw]).decode


def _extension(code: int, data: memoryview) -> Any:
    _skip(data)  # proves the claimed lengths before anything that large is allocated
    return from_extension(code, _msgpack(data))


_msgpack = msgspec.msgpack.Decoder(ext_hook=_extension).decode
_json = json.JSONDecoder(object_hook=from_envelope).decode


@cache
def _shallow_decoder() -> Callable[[Data], Any]:
    """A decoder that takes only plain data a few levels deep, or an object of such, so no depth check must follow."""
    scalar = plain = str | int | float | bool | None
    for _ in range(6):
        plain = scalar | list[plain] | dict[str, plain]  # type: ignore[valid-type]
    decode_plain = msgspec.msgpack.Decoder(plain).decode
    decode_outside = msgspec.msgpack.Decoder(plain | Ext).decode

    def decode(data: Data) -> Any:
        if type(value := decode_outside(data)) is not Ext:
            return value
        if value.code < 0:
            raise ValueError("one of msgpack's own types")
        _skip(payload := value.data)
        return from_extension(value.code, decode_plain(payload))

    return decode


class Decoder:
    def __init__(self, *, abridge: bool = False, keep: Collection[str] = ()) -> None:
        """With `abridge`, long values are shortened once KEPT_WHOLE bytes of them have been kept.

        The parts whose digests are in `keep` stay even then.
        """
        self._room: float = KEPT_WHOLE if abridge else math.inf
        self._keep = keep
        self._long_values: list[Any] = []  # those that were kept whole
        self.unreadable: dict[int, Unreadable] = {}  # each value that could not be decoded, by id
        self._known: dict[str, dict[bytes, Any]] = {"msgpack": {}, "json": {}}
        self._last_list: dict[str | None, tuple[int, bytes, list[Any]]] = {}  # its items' length and digest, and itself
        self._sizes: dict[int, int] = {}
        self._shallow = _shallow_decoder()
        self._measured: list[Any] = []  # kept alive, because `_sizes` knows them by id

    def blob(self, kind: str, data: bytes, slot: str | None = None) -> Any:
        """Decode a whole stored blob. This never raises: a bad one comes back as `Unreadable`."""
        if kind == "msgpack" and len(data) < _LARGE:
            known, key = self._known[kind], digest(data)
            return known[key] if key in known else self._decode(kind, data, key, slot, 0)
        try:
            kind, data = unwrap(kind, data)
        except UnreadableError as error:
            return self._lost(error.value)
        if kind in self._known:
            return self.value(kind, data, slot)
        return None if kind in ("null", "empty") else self._kept(data, len(data))

    def value(self, kind: str, data: Data, slot: str | None = None, depth: int = 0) -> Any:
        """Decode msgpack or JSON. `slot` names a series of values that tend to extend one another."""
        known, key = self._known[kind], digest(data)
        return known[key] if key in known else self._decode(kind, data, key, slot, depth)

    def _decode(self, kind: str, data: Data, key: bytes, slot: str | None, depth: int) -> Any:
        """Decode new bytes and remember them by `key`, their digest. `depth` is 0 for a whole blob, more for a part."""
        size = len(data)
        try:
            if kind == "json":
                value = self._from_json(memoryview(data), depth)
            elif depth and (size < _LARGE or depth >= _SHARED_LEVELS):
                value = self._at_once(data, depth)
            elif header := _ARRAY_HEADER.get((view := memoryview(data))[0]):
                value = self._list(view, header, slot, depth)
            elif slot == START and view[0] in _MAP_MARKS:  # each entry of an input comes again, as a write of its own
                value = self._from_parts(view, None, depth - 1)
            elif size < _LARGE or (value := self._from_parts(view, slot, depth)) is _MISSING:
                value = self._at_once(data, depth)
        except MALFORMED as error:
            value = damaged(error).value
        if type(value) is Unreadable:
            self._lost(value)
        self._known[kind][key] = value
        self._sizes[id(value)] = size
        return value

    @property
    def is_abridging(self) -> bool:
        return self._room < 0

    def _kept(self, value: Any, size: int) -> Any:
        if size > LONG:
            self._room -= size
            if self.is_abridging:
                return self._shorten(value)
            self._long_values.append(value)
        return value

    @cached_property
    def _shorten(self) -> Callable[[Any], Any]:
        from forensics.history.abridge import Abridger  # it loads the search for secrets, which is slow

        return Abridger(LONG, self._keep, self._long_values).shorten

    def _lost(self, value: Unreadable) -> Unreadable:
        self.unreadable[id(value)] = value
        return value

    def _each(self, kind: str, parts: list[Raw], depth: int) -> list[Any]:
        known, values = self._known[kind], []
        for part in parts:
            key = digest(part)
            values.append(known[key] if key in known else self._decode(kind, part, key, None, depth))
        return values

    def _from_json(self, data: memoryview, depth: int) -> Any:
        if depth == 0 and data[0] == ord("["):
            try:
                return self._each("json", _json_items(data), 1)
            except msgspec.DecodeError:
                pass  # NaN or a lone surrogate, which the standard parser reads
        value = _json(str(data, "utf-8", "surrogatepass"))
        _refuse_deep(value, "json", data)
        return self._kept(value, len(data))

    def _at_once(self, data: Data, depth: int) -> Any:
        if depth == 0:  # a part was proven with its container
            _skip(data)
        try:
            value = self._shallow(data)
        except MALFORMED:
            try:
                value = _msgpack(data)
            except MALFORMED as error:
                # One part that cannot be decoded must not take its neighbours with it.
                hopeless = depth >= _SALVAGED_LEVELS or isinstance(error, RecursionError)
                if hopeless or (value := self._from_parts(memoryview(data), None, depth)) is _MISSING:
                    raise
                return value
            _refuse_deep(value, "msgpack", data)
        return value if len(data) <= LONG else self._kept(value, len(data))

    def _list(self, data: memoryview, header: int, slot: str | None, depth: int) -> list[Any]:
        """If the list is the slot's last one plus more items, decode only those."""
        if slot is None and header == 1:  # as most writes are
            return self._each("msgpack", _items(data), depth + 1)
        body, (length, known, items) = data[header:], self._last_list.get(slot, _NO_LIST)
        count = data[0] & 0x0F if header == 1 else int.from_bytes(data[1:header])
        if 0 < len(items) < count and digest(body[:length]) == known:
            value = items + self._added(count - len(items), body[length:], depth)
        elif count >= 256 and len(body) <= count * (64 if count > 100_000 else 9):
            value = self._at_once(data, depth)  # such as an embedding: sharing its items would cost more than they do
        else:
            value = self._each("msgpack", _items(data), depth + 1)
        if slot:
            self._last_list[slot] = len(body), digest(body), value
        return value

    def _added(self, count: int, body: memoryview, depth: int) -> list[Any]:
        """Decode a list's new items as a list of their own. The write that added them then needs no decoding."""
        data = ((0x90 + count).to_bytes() if count < 16 else b"\xdd" + count.to_bytes(4)) + body
        known, key = self._known["msgpack"], digest(data)
        if type(known.get(key)) is not list:
            known[key] = self._each("msgpack", _items(data), depth + 1)
        return known[key]

    def _from_parts(self, data: memoryview, slot: str | None, depth: int) -> Any:
        """A container or an object, with each part decoded by itself."""
        if data[0] in _ARRAY_HEADER:
            return self._each("msgpack", _items(data), depth + 1)
        _skip(data)
        if data[0] in _MAP_MARKS:
            entries = _entries(data)
            if any(type(key) is Ext for key in entries):
                raise ValueError("an object as a key")
            return dict(zip(entries, self._each("msgpack", list(entries.values()), depth + 1), strict=True))
        if header := _EXTENSION_HEADER.get(data[0]):
            _skip(payload := data[header:])
            if slot and (inner := _ARRAY_HEADER.get(payload[0])):  # such as a delta channel's snapshot
                return from_extension(data[header - 1], self._list(payload, inner, slot, depth))
            decoded = self.value("msgpack", payload, None, depth + 1)
            return decoded if type(decoded) is Unreadable else from_extension(data[header - 1], decoded)
        return _MISSING

    def size(self, value: Any) -> int:
        """About how many bytes a rebuilt value would take if it were stored."""
        size = self._sizes.get(id(value))
        if size is None:
            if isinstance(value, list):
                return 1 + sum(map(self.size, value))
            if type(value) is dict:
                parts = [self._sizes.get(id(item)) or self.size(item) for item in value.values()]
                size = 1 + len(value) + sum(map(len, map(str, value))) + sum(parts)
            else:
                size = len(compact(value).encode(errors="replace"))
            self._sizes[id(value)] = size
            self._measured.append(value)
        return size


def _refuse_deep(value: Any, kind: str, data: Data) -> None:
    """Raise RecursionError if the value is too deep for the recursive functions that will walk it."""
    # Each level takes a byte that opens a container, and most values have too few of those to need walking.
    if not isinstance(value, _CONTAINERS) or len(bytes(data).translate(None, _OTHER_BYTES[kind])) <= MAX_DEPTH:
        return
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, _CONTAINERS) and child
        ]
        if not level:
            return
    raise RecursionError
