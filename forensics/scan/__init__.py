"""A whole source at once: map a job over batches of threads, reusing what the index still holds."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, as_completed
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import msgspec

from forensics.core.errors import ForensicsError
from forensics.history import read_again_if_changed
from forensics.history.blobs import KEY_VARIABLE
from forensics.scan.executors import executor_for
from forensics.scan.index import Entry, Index
from forensics.scan.worker import Done, Job, work
from forensics.sources.rows import Source

__all__ = ["Job", "Progress", "Scan", "scan"]

T = TypeVar("T")
Progress = Callable[[int, int], None]
"""Called with the threads done and the threads in all. It may raise, to stop the work."""

_BATCH = 50


@dataclass
class Scan(Generic[T]):
    results: dict[str, T] = field(default_factory=dict)  # by thread id, in a fixed order
    skipped: dict[str, str] = field(default_factory=dict)  # threads that could not be read, and why
    reused: int = 0


def scan(
    source: Source,
    job: Job[T],
    *,
    thread_ids: Sequence[str] | None = None,
    progress: Progress | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Scan[T]:
    revision = source.revision()
    wanted = sorted(read_again_if_changed(source.thread_ids) if thread_ids is None else thread_ids)
    # What was encrypted at rest must not reappear in clear in a cache.
    identity = source.identity if job.name and not source.encrypted_sample() else None
    decode = msgspec.msgpack.Decoder(job.result_type).decode
    with closing(Index(identity, job.name or "", f"{job!r} {bool(os.environ.get(KEY_VARIABLE))}")) as index:
        entries = index.entries()
        if thread_ids is None:
            index.forget(entries.keys() - set(wanted))
        known = _decodable(entries, wanted, decode)
        done = Scan({thread: known[thread] for thread in known if entries[thread].revision == revision})
        done.reused = len(done.results)
        stale = [thread for thread in wanted if thread not in done.results]
        batches = [
            {
                thread: entries[thread].thread_revision if thread in known else None
                for thread in stale[start : start + _BATCH]
            }
            for start in range(0, len(stale), _BATCH)
        ]

        def take(batch: dict[str, Done]) -> None:
            fresh = {}
            for thread, (thread_revision, data, problem) in batch.items():
                if problem:
                    done.skipped[thread] = problem
                    continue
                done.reused += data is None
                done.results[thread] = known[thread] if data is None else decode(data)
                fresh[thread] = Entry(revision, thread_revision, data or entries[thread].data)
            index.store(fresh)
            if progress:
                progress(len(done.results) + len(done.skipped), len(wanted))

        if batches:
            _run(source, job, batches, take, len(stale), workers, scheduler)
    done.results = {thread: done.results[thread] for thread in wanted if thread in done.results}
    done.skipped = dict(sorted(done.skipped.items()))
    return done


def _decodable(entries: dict[str, Entry], wanted: list[str], decode: Callable[[bytes], T]) -> dict[str, T]:
    known = {}
    for thread in wanted:
        if thread in entries:
            try:
                known[thread] = decode(entries[thread].data)
            except (msgspec.MsgspecError, TypeError):
                continue  # a damaged entry is worked out again
    return known


def _run(
    source: Source,
    job: Job[Any],
    batches: list[dict[str, str | None]],
    take: Callable[[dict[str, Done]], None],
    threads: int,
    workers: int | None,
    scheduler: str | None,
) -> None:
    with executor_for(source, threads, workers, scheduler) as (executor, reachable):
        futures = [executor.submit(work, reachable, job, batch, os.getpid()) for batch in batches]
        try:
            for future in as_completed(futures):
                take(future.result())
        except BrokenExecutor:
            raise ForensicsError(
                "A scan process died, perhaps for lack of memory. Run again with --workers 1."
            ) from None
        finally:
            for future in futures:
                future.cancel()
