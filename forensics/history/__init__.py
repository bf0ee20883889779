"""Reads threads from a source: decoding, task names, delta values and status."""

from collections.abc import Callable, Collection, Iterable
from difflib import get_close_matches
from typing import Any, TypeVar

import msgspec

from forensics.core.errors import NotFoundError, SourceError
from forensics.core.model import History, ThreadSummary
from forensics.core.omissions import omitted_from
from forensics.history.blobs import MALFORMED
from forensics.history.build import build_history, time_of
from forensics.history.channels import is_internal
from forensics.history.formats import newer_release
from forensics.history.metadata import read_metadata
from forensics.sources.retry import retrying
from forensics.sources.rows import CheckpointRow, Row, Source, ThreadFilter, ThreadHead

__all__ = ["build_history", "list_threads", "load_for", "load_history", "unknown_thread", "with_rows"]

T = TypeVar("T")


def load_history(source: Source, thread_id: str, *, abridge: bool = False, keep: Collection[str] = ()) -> History:
    def build(rows: Iterable[Row]) -> History:
        complete, lacks = source.keeps_history, source.lacks
        return build_history(thread_id, rows, complete=complete, lacks=lacks, abridge=abridge, keep=keep)

    thread_id = str(thread_id)  # LangGraph also takes a number or a UUID, and stores its text
    history = with_rows(source, thread_id, build)
    if not history.checkpoints:
        raise unknown_thread(source, thread_id)
    return history


def load_for(source: Source, thread_id: str, needed: Callable[[History], Any]) -> History:
    """Load a thread abridged. If that shortens the value that `needed` picks, read it again to keep that whole."""
    keep: set[str] = set()
    while True:
        history = load_history(source, thread_id, abridge=True, keep=keep)
        if not history.is_abridged or keep >= (omitted := omitted_from(needed(history))):
            return history
        keep |= omitted
        del history  # two are not held at once


def with_rows(source: Source, thread_id: str, use: Callable[[Iterable[Row]], T]) -> T:
    """Stream the thread's rows to `use`, which is called afresh if the read is interrupted."""
    (result,) = retrying(lambda: [use(rows) for _, rows in source.read([thread_id])])
    return result


def unknown_thread(source: Source, thread_id: str) -> NotFoundError:
    known = source.thread_ids()
    wanted = thread_id.strip().strip("\"'").lower()
    near = [thread for thread in known if wanted and wanted in thread.lower()][:3]
    near = near or get_close_matches(thread_id, known, n=3, cutoff=0.6)
    cure = f"Did you mean {', '.join(near)}?" if near else f"`forensics threads` lists the {len(known):,} that it has."
    return NotFoundError(f"{source.label} has no thread {thread_id!r}. {cure}")


def list_threads(source: Source, thread_filter: ThreadFilter) -> list[ThreadSummary]:
    return retrying(lambda: [_summarise(source, head) for head in source.heads(thread_filter)])


def _summarise(source: Source, head: ThreadHead) -> ThreadSummary:
    if finished := _plainly_finished(head):
        return finished
    history = build_history(head.thread_id, head.rows, state=False, complete=False)
    if not history.checkpoints or history.latest.problem:  # earlier writes can still tell what is due
        try:
            history = with_rows(source, head.thread_id, lambda rows: build_history(head.thread_id, rows, state=False))
        except SourceError as error:
            return ThreadSummary(head.thread_id, head.checkpoints, "unfinished", None, None, (), None, {}, str(error))
    if not history.checkpoints:
        return ThreadSummary(
            head.thread_id, head.checkpoints, "unfinished", None, None, (), None, {}, "It has no rows."
        )
    latest = history.latest
    return ThreadSummary(
        thread_id=head.thread_id,
        checkpoints=head.checkpoints,
        status=latest.status,
        updated_at=latest.created_at,
        step=latest.step,
        next=latest.still_due,
        error=next((task.error for task in latest.tasks if task.failed), None),
        metadata=latest.metadata,
        problem=latest.problem,
        untested=history.untested,
    )


class _Outline(msgspec.Struct, gc=False):
    v: int
    ts: str
    channel_values: dict[str, msgspec.Raw]


_outline = msgspec.msgpack.Decoder(_Outline).decode


def _plainly_finished(head: ThreadHead) -> ThreadSummary | None:
    """Summarise a thread with no writes and nothing due, in a fifth of the time that building its history takes."""
    row = head.rows[0] if len(head.rows) == 1 else None
    if not isinstance(row, CheckpointRow) or row.type != "msgpack":
        return None
    try:
        outline = _outline(row.data)
    except MALFORMED:
        return None
    metadata = read_metadata(row.metadata)
    if outline.v != 4 or metadata.step is None or any(map(is_internal, outline.channel_values)):
        return None
    if metadata.release and newer_release(metadata.release):
        return None
    updated = time_of(outline.ts, row.id)
    return ThreadSummary(
        head.thread_id, head.checkpoints, "finished", updated, metadata.step, (), None, metadata.callers.copy(), None
    )
