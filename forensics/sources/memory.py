"""Rows that are already in memory, such as those of an incident packet."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec
import xxhash

from forensics.sources.rows import Row, Source


class MemorySource(Source):
    def __init__(self, label: str, identity: str, threads: dict[str, list[Row]], notices: tuple[str, ...] = ()) -> None:
        self.label = label
        self.identity = identity
        self.notices = notices
        self._threads = threads

    def revision(self) -> str:
        return xxhash.xxh3_128_hexdigest(msgspec.msgpack.encode(self._threads))

    def thread_ids(self) -> list[str]:
        return list(self._threads)

    def read(self, thread_ids: Sequence[str]) -> Iterator[tuple[str, Iterable[Row]]]:
        return ((thread, self._threads.get(thread, [])) for thread in thread_ids)
