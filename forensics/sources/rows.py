"""Stored rows, still encoded, and the base class of every source."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

from forensics.config.servers import Server
from forensics.core.errors import SourceError
from forensics.core.store import StoreItem
from forensics.core.wording import count

Store = Literal["sqlite", "postgres", "redis", "server", "dev", "packet", "other"]
NO_REVISION = "?"  # starts the revision of a source that cannot tell whether it has changed
JUST_WRITTEN = " just written "  # in a revision, comes before a part that differs each time although no row may have
NOT_GIVEN = "not given"  # the type of a value that the store holds and does not show
CHECKPOINTS_NOT_GIVEN = "checkpoints not given"  # in the latest metadata: how many it holds and does not show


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


class NoStoreError(SourceError):
    def __init__(self, label: str) -> None:
        super().__init__(
            f"{label} has no long-term store that can be read. Pass the SQLite file or Postgres URL that your store "
            "uses, a `langgraph dev` folder, an Agent Server's URL, or a JSON file of items."
        )


class Source:
    """A read-only store of checkpoints. A new store sets `label` and `identity`, and supplies `thread_ids` and `rows`.

    The other methods are speed-ups or extras, with defaults. A source must pickle, because scans send it to other
    processes, and threads must be able to share it.
    """

    schemes: tuple[str, ...] = ()  # the URLs that it opens; it is then built as `Class(url, timeout_seconds)`
    label: str  # safe to show: never holds a password
    identity: str  # tells sources apart; never holds a password
    notices: tuple[str, ...] = ()
    keeps_history = True
    pruned_as: Store = "other"  # whose tables or methods a plan to free space is written for
    revisions_miss_edits = False  # whether `thread_revisions` sees only what savers do, and not a row edited in place
    lacks: frozenset[str] = frozenset()  # what the store cannot give, from `forensics.core.model.LACKS`
    path: Path | None = None  # the file, which the user's code must be kept away from
    servers: Sequence[Server] = ()  # from the settings, for a long-term store that is opened beside it

    def thread_ids(self) -> list[str]:
        raise NotImplementedError

    def rows(self, thread_id: str) -> Iterable[Row]:
        """One thread's rows, in any order; none if there is no such thread. A store may replace `read` instead."""
        raise NotImplementedError

    def read(self, thread_ids: Sequence[str]) -> Iterator[tuple[str, Iterable[Row]]]:
        """Stream each thread's rows: values first, then checkpoints by id, then writes."""

        def when_asked(thread: str) -> Iterator[Row]:  # so that an error costs that thread alone
            yield from in_order(self.rows(thread))

        return ((thread, when_asked(thread)) for thread in thread_ids)

    def revision(self) -> str:
        """A cheap mark that changes whenever any row may have. By default it always does."""
        return NO_REVISION + os.urandom(8).hex()

    def heads(self, thread_filter: ThreadFilter) -> Iterator[ThreadHead]:
        wanted = [thread for thread in self.thread_ids() if thread_filter.contains.lower() in thread.lower()]
        for thread, rows in self.read(wanted):
            try:
                yield head_of(thread, list(rows))
            except SourceError:
                yield ThreadHead(thread, 0, [])  # the caller reads it again, and reports it for this thread alone

    def thread_revisions(self, thread_ids: Sequence[str]) -> dict[str, str] | None:
        """For each thread, a mark that changes when any of its rows does. None if only their content can tell."""
        return None

    def all_thread_revisions(self) -> dict[str, str] | None:
        """Every thread, with its mark from `thread_revisions`, if the source can give them all in a few requests."""
        return None

    def failed_threads(self, limit: int) -> list[str]:
        """Threads with a stored error, newest first, if the source can tell them cheaply."""
        return []

    def recent_threads(self, limit: int) -> list[str]:
        """The latest threads, newest first, if the source can tell them cheaply."""
        return []

    def deleted_before(self, thread_id: str) -> int | None:
        """How many checkpoints, stored before this thread's last, have been deleted. None if the store cannot tell."""
        return None

    def for_scan(self) -> "Source":
        """The source as one scan reads it, many times over and perhaps from several processes."""
        return self

    def field_sizes(self) -> dict[str, int] | None:
        """Stored bytes by channel, with "" for the rest, if the source can add them up without reading them out."""
        return None

    def encrypted_sample(self) -> list[tuple[str, bytes]]:
        """A few encrypted blobs, to try the key on. Scan results are not cached if there are any."""
        rows = [row for _, rows in self.read(self.thread_ids()[:1]) for row in rows]
        return [(row.type, row.data) for row in rows if "+" in row.type][:6]

    def run_contexts(self, thread_id: str) -> dict[str, dict[str, Any]]:
        """The `context` that each recorded run was given, by the `run_id` in its checkpoints' metadata.

        Values are plain JSON, and not masked. A run that had no context is left out.
        """
        return {}

    def store_items(self, namespace: tuple[str, ...]) -> Iterable[StoreItem]:
        """The long-term store's items in and under a namespace. Others may come too, and the caller drops them."""
        raise NoStoreError(self.label)


def not_given_notice(checkpoints: int) -> str:
    return (
        f"The server stores {count(checkpoints, 'more checkpoint')} that its API does not give, so faults and model "
        "calls in them are left out. Read the server's database instead."
    )


def contexts_in(runs: Iterable[tuple[Any, Any]]) -> dict[str, dict[str, Any]]:
    """Pick the contexts from an Agent Server's runs, each given as its id and its `kwargs`."""
    contexts = ((run_id, kwargs.get("context")) for run_id, kwargs in runs if isinstance(kwargs, dict))
    return {str(run_id): context for run_id, context in contexts if context and isinstance(context, dict)}


def in_order(rows: Iterable[Row]) -> list[Row]:
    def place(row: Row) -> tuple[Any, ...]:
        if isinstance(row, WriteRow):
            return 2, row.namespace, row.checkpoint_id, row.task_id, row.idx
        if isinstance(row, CheckpointRow):
            return 1, row.namespace, row.id
        return 0, row.namespace, row.channel, row.version or ""

    return sorted(rows, key=place)


def head_of(thread_id: str, rows: list[Row]) -> ThreadHead:
    """Pick a thread's head from all of its rows, which are in order."""
    checkpoints = [row for row in rows if isinstance(row, CheckpointRow)]
    latest = max((row.id for row in checkpoints if not row.namespace), default=None)

    def belongs(row: Row) -> bool:
        return isinstance(row, ValueRow) or (row.id if isinstance(row, CheckpointRow) else row.checkpoint_id) == latest

    return ThreadHead(thread_id, len(checkpoints), [row for row in rows if not row.namespace and belongs(row)])
