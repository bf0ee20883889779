"""Shortens images and other encoded files as they are decoded, for a reader that never looks inside them.

An agent that takes a screenshot at each step stores gigabytes in one thread. What is left out is replaced by its
length and digest, so equal values stay equal and `full_length` is exact.
"""

from collections.abc import Collection
from typing import Any

import xxhash

from forensics.analysis.encoded import is_inside_a_file
from forensics.core.omissions import OMITTED
from forensics.core.paths import leaves
from forensics.privacy.in_text import readable_spans

_SIGNATURE = 4  # the first bytes of a file, which tell its kind


class Abridger:
    def __init__(self, long: int, keep: Collection[str], earlier: list[Any]) -> None:
        """It shortens files of over `long` characters, apart from those whose digests are in `keep`.

        A file in the `earlier` values, which were left whole, stays whole too. It would otherwise seem to have changed.
        """
        self._long, self._keep = long, keep
        self._whole = [leaf for _, leaf in leaves(earlier) if self._is_long(leaf)]

    def _is_long(self, value: Any) -> bool:
        if isinstance(value, bytes):
            return len(value) > 2 * self._long  # shorter ones are searched for secrets
        return isinstance(value, str) and len(value) > self._long

    def shorten(self, value: Any) -> Any:
        """The value's containers are changed in place."""
        if isinstance(value, dict | list):
            for place, item in value.items() if isinstance(value, dict) else enumerate(value):
                value[place] = self.shorten(item)
        if not self._is_long(value):
            return value
        if value in self._whole:
            return self._whole[self._whole.index(value)]  # the same object, so that it is held once
        return self._bytes(value) if isinstance(value, bytes) else self._text(value)

    def _bytes(self, data: bytes) -> bytes:
        digest = xxhash.xxh3_128_hexdigest(data)
        if digest in self._keep:
            return data
        return data[:_SIGNATURE] + OMITTED.format(len(data) - _SIGNATURE, digest).encode()

    def _text(self, text: str) -> str:
        pieces, done = [], 0
        for start, end in readable_spans(text):  # all that a secret could be in
            pieces += [self._in_short(text[done:start]), text[start:end]]
            done = end
        return "".join(pieces)

    def _in_short(self, part: str) -> str:
        if not is_inside_a_file(part):
            return part
        digest = xxhash.xxh3_128_hexdigest(part.encode(errors="replace"))
        return part if digest in self._keep else OMITTED.format(len(part), digest)
