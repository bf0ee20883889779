"""Decodes the channels that checkpoints hold in their own rows. Most of them are as they were a step before."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import compress, filterfalse
from operator import ne
from typing import Any

from msgspec import Raw

from forensics.core.values import Typed
from forensics.history.channels import is_internal
from forensics.history.decoder import Decoder

Stored = dict[str, Raw]


class StateReader:
    """Reads the checkpoints of one thread, one after another."""

    def __init__(self, decoder: Decoder) -> None:
        self.keys_of_objects: set[str] = set()  # those that have held a `Typed`
        self._decode = decoder.value
        self._last: tuple[str, tuple[str, ...], Stored, dict[str, Any]] | None = None
        self.sizes: list[dict[str, int]] = []  # of the values in each row

    def read(self, kind: str, stored: Stored) -> tuple[dict[str, Any], dict[str, int], dict[str, Any]]:
        """The state's values, their sizes, and LangGraph's own channels. It changes `stored`, and keeps it."""
        internal, keys = _split(*stored)
        triggers = {}
        for channel in internal:
            triggers[channel] = self._decode(kind, stored.pop(channel), channel)
        changed: Iterable[str]
        if (last := self._last) and last[0] == kind and last[1] == keys:
            changed = compress(keys, map(ne, stored.values(), last[2].values()))
            values, sizes = last[3], self.sizes[-1].copy()
        else:
            changed, values, sizes = keys, {}, {}
        for key in changed:
            values[key] = value = self._decode(kind, stored[key], key)
            sizes[key] = len(stored[key])
            if type(value) is Typed:
                self.keys_of_objects.add(key)
        self._last = kind, keys, stored, values
        self.sizes.append(sizes)
        return values.copy(), sizes.copy(), triggers

    def let_go(self) -> None:
        """Forget the last row, whose slices keep all of its bytes alive."""
        self._last = None


@lru_cache(maxsize=1024)
def _split(*channels: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    return tuple(filter(is_internal, channels)), tuple(filterfalse(is_internal, channels))
