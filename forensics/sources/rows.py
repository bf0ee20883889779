"""Stored rows, still encoded, and the protocol that every source implements."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, Protocol

from forensics.core.errors import SourceError


class CheckpointRow(NamedTuple):
    namespace: str
    id: str
    parent_id: str | None
    type: str
    data: bytes
    metadata: bytes


class ValueRow(NamedTuple):
    """One version of one channel, where the saver keeps values apart from checkpoints."""

    namespace: str
    channel: str
    version: str | None  # None when the saver keeps only the latest
    type: str
    data: bytes


class WriteRow(NamedTuple):
    namespace: str
    checkpoint_id: str
    task_id: str
    task_path: str
    idx: int
    channel: str
    type: str
    data: bytes


Row = CheckpointRow | ValueRow | WriteRow


class ThreadHead(NamedTuple):
    """The rows that tell a thread's status: its latest top-level checkpoint, and that one's writes."""

    thread_id: str
    checkpoints: int
    rows: list[Row]


@dataclass(frozen=True)
class ThreadFilter:
    """Filters that a source may apply itself. The caller applies them again, so it may return too much."""

    contains: str = ""
    since: datetime | None = None
    until: datetime | None = None
    metadata: dict[str, str] = field(default_factory=dict)


class SourceChangedError(SourceError):
    """A writer arrived during a read that took no locks. Reading again is safe."""


class Source(Protocol):
    """A read-only store of checkpoints. It holds no connection between calls, so threads can share it."""

    label: str  # safe to show: never holds a password
    identity: str  # tells sources apart; never holds a password
    notices: tuple[str, ...]
    keeps_history: bool
    path: Path | None  # the file, which the user's code must be kept away from

    def revision(self) -> str:
        """A cheap mark that changes whenever any row may have."""

    def thread_ids(self) -> list[str]: ...

    def heads(self, thread_filter: ThreadFilter) -> Iterator[ThreadHead]: ...

    def thread_revisions(self, thread_ids: Sequence[str]) -> dict[str, str] | None:
        """For each thread, a mark that changes when any of its rows does. None if only their content can tell."""

    def read(self, thread_ids: Sequence[str]) -> Iterator[tuple[str, Iterable[Row]]]:
        """Stream each thread's rows from one snapshot: values first, then checkpoints by id, then writes."""

    def field_sizes(self) -> dict[str, int] | None:
        """Stored bytes by channel, with "" for the rest, if the source can add them up without reading them out."""

    def encrypted_sample(self) -> list[tuple[str, bytes]]:
        """A few encrypted blobs, to try the key on."""
