"""What a scan found for each thread, in little memory."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

import msgspec

T = TypeVar("T")

# A decoded result takes about five times its bytes. Past this many, each is decoded whenever it is read.
_MOST_DECODED = 10_000


class Results(Mapping[str, T]):
    """By thread id. Two reads of one thread give equal results, and not always the same object."""

    def __init__(self, result_type: type[T]) -> None:
        self._decode = msgspec.msgpack.Decoder(result_type).decode
        self._held: dict[str, T | bytes] = {}

    def add(self, thread_id: str, data: bytes) -> None:
        self._held[thread_id] = self._decode(data) if len(self._held) < _MOST_DECODED else data

    def put_in_order(self, thread_ids: Iterable[str]) -> None:
        self._held = {thread: self._held[thread] for thread in thread_ids if thread in self._held}

    def __getitem__(self, thread_id: str) -> T:
        held = self._held[thread_id]
        return self._decode(held) if isinstance(held, bytes) else held

    def __contains__(self, thread_id: object) -> bool:
        return thread_id in self._held

    def __iter__(self) -> Iterator[str]:
        return iter(self._held)

    def __len__(self) -> int:
        return len(self._held)
