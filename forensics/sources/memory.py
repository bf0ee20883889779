"""Rows that are already in memory, such as those of an incident packet."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec
import xxhash

from forensics.sources.rows import CheckpointRow, Row, ThreadFilter, ThreadHead


class MemorySource:
    keeps_history = True
    path: Path | None = None

    def __init__(self, label: str, identity: str, threads: dict[str, list[Row]], notices: tuple[str, ...] = ()) -> None:
        self.label = label
        self.identity = identity
        self.notices = notices
        self._threads = threads

    def revision(self) -> str:
        return xxhash.xxh3_128_hexdigest(msgspec.msgpack.encode(self._threads))

    def thread_ids(self) -> list[str]:
        return list(self._threads)

    def heads(self, thread_filter: ThreadFilter) -> Iterator[ThreadHead]:
        for thread, rows in self._threads.items():
            yield ThreadHead(thread, sum(isinstance(row, CheckpointRow) for row in rows), rows)

    def thread_revisions(self, thread_ids: Sequence[str]) -> dict[str, str] | None:
        return None

    def read(self, thread_ids: Sequence[str]) -> Iterator[tuple[str, Iterable[Row]]]:
        return ((thread, self._threads.get(thread, [])) for thread in thread_ids)

    def field_sizes(self) -> dict[str, int] | None:
        return None

    def encrypted_sample(self) -> list[tuple[str, bytes]]:
        return []
