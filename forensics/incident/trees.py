"""Turns stored blobs into the JSON trees of a packet. Nothing is constructed."""

import json
import math
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.msgpack import Ext
from xxhash import xxh3_128_digest as digest

_SHARED_LEVELS = 3  # a checkpoint, its channels, and the items of each
_ONE_LEVEL = {
    "msgpack": msgspec.msgpack.Decoder(list[Raw] | dict[Any, Raw]).decode,
    "json": msgspec.json.Decoder(list[Raw] | dict[str, Raw]).decode,
}


class Trees:
    """A checkpoint repeats most of its parent, so equal bytes are converted once, and give the same object."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, bytes], Any] = {}

    def of(self, encoding: str, data: bytes) -> Any:
        if encoding not in _ONE_LEVEL:
            return None if encoding in ("null", "empty") else _tree(data)
        if encoding == "msgpack":
            _prove_lengths(data)
        return self._shared(encoding, data, _SHARED_LEVELS)

    def _shared(self, encoding: str, data: Any, levels: int) -> Any:
        key = encoding, digest(data)
        if key not in self._known:
            self._known[key] = self._convert(encoding, data, levels)
        return self._known[key]

    def _convert(self, encoding: str, data: Any, levels: int) -> Any:
        parts = None
        with suppress(msgspec.DecodeError, UnicodeError):  # it is no container, or only Python's own parser reads it
            parts = _ONE_LEVEL[encoding](data) if levels else None
        if isinstance(parts, list):
            return [self._shared(encoding, part, levels - 1) for part in parts]
        if isinstance(parts, dict):
            return _map({key: self._shared(encoding, part, levels - 1) for key, part in parts.items()})
        if encoding == "json":
            return _tree(json.loads(str(data, "utf-8", "surrogatepass")))
        return _tree(msgspec.msgpack.decode(data))


def _prove_lengths(data: Any) -> None:
    """Raise if the lengths that it claims are false, before anything that large is allocated."""
    msgspec.msgpack.decode(data, type=Raw)


def _tree(value: Any) -> Any:
    if isinstance(value, Ext):
        _prove_lengths(value.data)
        return {"$ext": [value.code, _tree(msgspec.msgpack.decode(value.data))]}
    if isinstance(value, bytes):
        return {"$bytes": value}  # still raw, so that secrets in it can be masked; written as base64
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if isinstance(value, list | tuple):
        return [_tree(item) for item in value]
    return _map({key: _tree(item) for key, item in value.items()}) if isinstance(value, dict) else value


def _map(trees: dict[Any, Any]) -> dict[str, Any]:
    if all(isinstance(key, str) and not key.startswith("$") for key in trees):
        return trees
    return {"$map": [[_tree(key), tree] for key, tree in trees.items()]}
