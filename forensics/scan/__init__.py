"""A whole source at once: map a job over batches of threads, reusing what the index still holds."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, Generic, TypeVar

from forensics.core.errors import ForensicsError, SourceError
from forensics.scan.index import Entry, Index
from forensics.scan.results import Results
from forensics.scan.worker import Done, Job
from forensics.sources.cipher import KEY_VARIABLE
from forensics.sources.retry import retrying
from forensics.sources.rows import Source

__all__ = ["Job", "Progress", "Scan", "reporting", "scan"]

T = TypeVar("T")
R = TypeVar("R")
Progress = Callable[[int, int], None]
"""Called with the threads done and the threads in all. It may raise, to stop the work."""

_URGENT = 500  # failed threads, and recent ones, to look at first
_FEWEST_FOR_REPORTS = 50  # threads done, unless even these take long
_LONG_SECONDS = 1.0
_MOST_FOR_REPORTS = 5_000  # threads done; past this, judging them again would slow the scan down


@dataclass
class Scan(Generic[T]):
    results: Mapping[str, T] = field(default_factory=dict)  # by thread id, in a fixed order
    skipped: dict[str, str] = field(default_factory=dict)  # threads that could not be read, and why
    reused: int = 0


def scan(
    source: Source,
    job: Job[T],
    *,
    thread_ids: Sequence[str] | None = None,
    progress: Progress | None = None,
    on_partial: Callable[[Scan[T]], None] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Scan[T]:
    """During a long scan, `on_partial` is called a few times with the threads done so far."""
    source = source.for_scan()
    revision = source.revision()
    wanted = retrying(source.thread_ids) if thread_ids is None else sorted(set(thread_ids))
    with closing(_index_for(source, job)) as index:
        work = _Work(job, index, revision, wanted, is_whole=thread_ids is None)
        if work.stale:
            from forensics.scan.batches import run

            order = _urgent_first(source, work.stale) if on_partial else list(work.stale)
            is_report_due = _report_clock(len(wanted))
            with closing(run(source, job, work.known_revisions(order), workers, scheduler)) as batches:
                for batch in batches:
                    work.take(batch)
                    if progress:
                        progress(len(work.results) + len(work.skipped), len(wanted))
                    if on_partial and is_report_due(len(work.results)):
                        on_partial(Scan(dict(work.results), dict(work.skipped), work.reused))
    work.results.put_in_order(sorted(wanted))
    return Scan(work.results, dict(sorted(work.skipped.items())), work.reused)


def _index_for(source: Source, job: Job[Any]) -> Index:
    # What was encrypted at rest must not reappear in clear in a cache.
    identity = source.identity if job.name and not source.encrypted_sample() else None
    return Index(identity, job.name or "", f"{job!r} {bool(os.environ.get(KEY_VARIABLE))}")


class _Work(Generic[T]):
    """One scan's results so far. It starts with those that the index holds for this revision of the source."""

    def __init__(self, job: Job[T], index: Index, revision: str, wanted: Sequence[str], *, is_whole: bool) -> None:
        self._index, self._revision, self._detail = index, revision, getattr(job, "detail", 0)
        self.results = Results(job.result_type)
        self.skipped: dict[str, str] = {}
        self.stale: dict[str, Entry | None] = dict.fromkeys(wanted)  # still to do, each with its older entry
        deleted = []
        for thread, entry in index.entries(self._detail):
            if thread not in self.stale:
                deleted.append(thread)
            elif entry.revision != revision:
                self.stale[thread] = entry
            else:
                self.results.add(thread, entry.data)
                del self.stale[thread]
        if is_whole:
            index.forget(deleted)
        self.reused = len(self.results)

    def known_revisions(self, threads: list[str]) -> dict[str, str | None]:
        return {thread: entry.thread_revision if (entry := self.stale[thread]) else None for thread in threads}

    def take(self, batch: dict[str, Done]) -> None:
        entries = {}
        for thread, done in batch.items():
            earlier = self.stale.pop(thread)
            if done.data is not None:
                entries[thread] = Entry(self._revision, done.thread_revision, done.data, self._detail)
            elif earlier and not done.problem:
                entries[thread] = earlier._replace(revision=self._revision)
                self.reused += 1
            else:
                self.skipped[thread] = str(done.problem)
        for thread, entry in entries.items():
            self.results.add(thread, entry.data)
        self._index.store(entries)


def reporting(conclude: Callable[[Scan[T]], R], show: Callable[[R], None]) -> Callable[[Scan[T]], None]:
    """An `on_partial` that shows what `conclude` makes of the threads so far."""

    def on_partial(scanned: Scan[T]) -> None:
        try:
            result = conclude(scanned)
        except ForensicsError:
            return  # such as that none could be read, which may not hold for the rest
        show(result)

    return on_partial


def _urgent_first(source: Source, threads: Mapping[str, object]) -> list[str]:
    """Order the threads with failed and recent ones first. They alternate, so early findings have healthy peers."""
    urgent: list[str] = []
    if len(threads) > _URGENT // 5:
        with suppress(SourceError):  # the order changes no result
            pairs = zip_longest(*source.failed_and_recent(_URGENT))
            urgent = [thread for pair in pairs for thread in pair if thread in threads]
    return list(dict.fromkeys([*urgent, *threads]))


def _report_clock(total: int) -> Callable[[int], bool]:
    """Return a test of whether a long scan should report: early on, and then each time its threads done double."""
    start, reported = time.monotonic(), 0

    def is_due(done: int) -> bool:
        nonlocal reported
        spent = time.monotonic() - start
        if not 2 * reported < done <= min(total / 2, _MOST_FOR_REPORTS):
            return False
        if (spent * total / done if done >= _FEWEST_FOR_REPORTS else spent) < _LONG_SECONDS:
            return False
        reported = done
        return True

    return is_due
