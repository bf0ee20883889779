"""A checkpoint's metadata, split into LangGraph's part and the caller's."""

from functools import lru_cache
from typing import Any

import msgspec

from forensics.history.blobs import MALFORMED
from forensics.history.decoder import Decoder

_COUNTERS = "counters_since_delta_snapshot"
_LIBRARYS = {"source", "step", "parents", "writes", _COUNTERS, "thread_id"}
_LIBRARYS |= {"checkpoint_id", "checkpoint_ns", "checkpoint_map", "ls_integration"}
_SHORT = 200  # bytes, which cannot be nested deeply and hold no objects
_plain_json = msgspec.json.Decoder().decode


class Metadata(msgspec.Struct, frozen=True, gc=False):
    """One checkpoint's metadata. It is frozen, because equal ones are shared between threads."""

    step: int | None
    source: str | None
    callers: dict[str, Any]
    parents: Any
    writes: Any  # old releases keep each node's output here
    delta_keys: tuple[str, ...] | None
    release: str | None  # of langgraph; only an Agent Server stores it

    @classmethod
    def of(cls, stored: dict[str, Any]) -> "Metadata":
        step, source, counters = stored.get("step"), stored.get("source"), stored.get(_COUNTERS)
        release = stored.get("langgraph_version")
        own = [] if _LIBRARYS.issuperset(stored) else [key for key in stored if key not in _LIBRARYS]
        return cls(
            step if type(step) is int else None,
            source if type(source) is str else None,
            {key: stored[key] for key in own if not key.startswith("langgraph_")},
            stored.get("parents"),
            stored.get("writes"),
            tuple(counters) if isinstance(counters, dict) else None,
            release if type(release) is str else None,
        )


UNDECODABLE = Metadata.of({})


def read_metadata(data: bytes, decoder: Decoder | None = None) -> Metadata:
    """Decode a metadata blob. With a `decoder`, equal values in one thread become the same object."""
    if len(data) < _SHORT and (metadata := _read_short(data)):
        return metadata
    stored = (decoder or Decoder()).value("json", data)
    return Metadata.of(stored) if type(stored) is dict else UNDECODABLE


@lru_cache(maxsize=1024)
def _read_short(data: bytes) -> Metadata | None:
    """Cached, because all threads have the same bytes at the same step if their callers add nothing."""
    try:
        stored = _plain_json(data) if data else {}
    except MALFORMED:
        return None
    return Metadata.of(stored) if type(stored) is dict else None
