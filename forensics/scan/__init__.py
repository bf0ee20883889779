"""A whole source at once: map a job over batches of threads, reusing what the index still holds."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import zip_longest
from typing import Any, Generic, TypeVar

from forensics.core.errors import ForensicsError, SourceError
from forensics.scan.index import Entry, Index, LastScan, Version
from forensics.scan.marks import digest_of, entries_and_marks
from forensics.scan.results import Results
from forensics.scan.worker import Batch, Done, Job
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
    versions: Mapping[str, int] = field(
        default_factory=dict
    )  # a hash of each thread's version, if all threads were scanned


def scan(
    source: Source,
    job: Job[T],
    *,
    thread_ids: Sequence[str] | None = None,
    progress: Progress | None = None,
    on_partial: Callable[[Scan[T]], None] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    also: Sequence[Job[Any]] = (),
    as_of: Mapping[str, int] | None = None,
) -> Scan[T]:
    """During a long scan, `on_partial` is called a few times with the threads done so far.

    The jobs in `also` run on each thread that is read, and fill their indexes for their own scans.
    `as_of` is the `versions` of another job's scan of every thread. The source is then not asked what has changed.
    """
    source = source.for_scan()
    with ExitStack() as stack:
        index = stack.enter_context(closing(_index_for(source, job)))
        others = [(other, stack.enter_context(closing(_index_for(source, other)))) for other in also if index.is_kept]
        work = _Work(source, job, index, thread_ids, as_of)
        if work.stale:
            from forensics.scan.batches import run

            # Asking which are urgent takes a pass over the whole source, which a small part of it is not worth.
            is_long = len(work.stale) > (_URGENT // 5 if thread_ids is None else _URGENT)
            will_report = on_partial and is_long and work.reused < _MOST_FOR_REPORTS
            order = _urgent_first(source, work.stale) if will_report else list(work.stale)
            is_report_due = _report_clock(len(work.wanted))
            jobs = [job, *(other for other, _ in others)]
            with closing(run(source, jobs, work.known_versions(order), workers, scheduler)) as batches:
                for batch in batches:
                    work.take(batch)
                    _store_others(others, batch, work.revision)
                    if progress:
                        progress(len(work.results) + len(work.skipped), len(work.wanted))
                    if on_partial and is_report_due(len(work.results)):
                        on_partial(Scan(dict(work.results), dict(work.skipped), work.reused))
        work.finish()
    return Scan(
        work.results, dict(sorted(work.skipped.items())), work.reused, work.versions if thread_ids is None else {}
    )


def _index_for(source: Source, job: Job[Any]) -> Index:
    # What was encrypted at rest must not reappear in clear in a cache.
    identity = source.identity if job.name and not source.encrypted_sample() else None
    return Index(identity, job.name or "", f"{job!r} {bool(os.environ.get(KEY_VARIABLE))}")


def _store_others(others: list[tuple[Job[Any], Index]], batch: dict[str, Done], revision: str) -> None:
    for position, (job, index) in enumerate(others):
        detail = getattr(job, "detail", 0)
        results = ((thread, done.version, done.others[position]) for thread, done in batch.items() if done.others)
        index.store({thread: Entry(revision, *version, data, detail) for thread, version, data in results if data})


def _version_hash(entry: Entry) -> int:
    """It takes a third of the version's memory."""
    return hash((entry.mark, entry.digest))


class _Work(Generic[T]):
    """One scan's results so far. It starts with those in the index whose threads are known not to have changed."""

    def __init__(
        self,
        source: Source,
        job: Job[T],
        index: Index,
        thread_ids: Sequence[str] | None,
        as_of: Mapping[str, int] | None,
    ) -> None:
        self._index, self.revision, self._detail = index, source.revision(), getattr(job, "detail", 0)
        self._is_whole, self._began = thread_ids is None, time.time()
        self._last_scan = index.last_scan()
        if self._is_whole and self._last_scan is None:
            index.forget_other_code()
        self.results = Results(job.result_type, getattr(job, "glance_type", None))
        load = partial(self._load, thread_ids)
        if as_of:
            held = load()
            marks = {thread: entry.mark for thread, entry in held.items() if as_of.get(thread) == _version_hash(entry)}
        else:
            held, marks = entries_and_marks(source, self.revision, self._last_scan, load, whole=self._is_whole)
        listed = list(as_of or marks)
        self._trusts_marks = bool(listed)
        self.wanted = (listed or retrying(source.thread_ids)) if thread_ids is None else sorted(set(thread_ids))
        self.skipped: dict[str, str] = {}
        self.stale: dict[str, Entry | None] = {}  # still to do, each with its older entry
        self.versions: dict[str, int] = {}  # of the threads done
        self._marks: list[str] = []  # likewise
        for thread in self.wanted:
            entry = held.pop(thread, None)
            if entry and (entry.mark == marks.get(thread) or entry.revision == self.revision):
                self._note(thread, entry)
            else:
                self.stale[thread] = entry
        index.forget(held)  # those that were deleted
        self.results.remove([*held, *self.stale])
        self.reused = len(self.results)

    def _load(self, thread_ids: Sequence[str] | None) -> dict[str, Entry]:
        """Start from all that the index holds. This runs while the source works out its marks."""
        held = self._index.entries(self._detail, thread_ids)
        self.results.add({thread: entry.data for thread, entry in held.items()})
        return held

    def _note(self, thread: str, entry: Entry) -> None:
        self.versions[thread] = _version_hash(entry)
        self._marks.append(entry.mark)

    def known_versions(self, threads: list[str]) -> Batch:
        return {thread: Version(old.mark, old.digest) if (old := self.stale[thread]) else None for thread in threads}

    def take(self, batch: dict[str, Done]) -> None:
        entries = {}
        for thread, done in batch.items():
            earlier = self.stale.pop(thread)
            if done.data is not None:
                entries[thread] = Entry(self.revision, *done.version, done.data, self._detail)
            elif earlier and not done.problem:
                entries[thread] = Entry(self.revision, *done.version, earlier.data, earlier.detail)
                self.reused += 1
            else:
                self.skipped[thread] = str(done.problem)
        self.results.add({thread: entry.data for thread, entry in entries.items()})
        for thread, entry in entries.items():
            self._note(thread, entry)
        self._index.store(entries)

    def finish(self) -> None:
        if self._is_whole:
            compared_at = self._last_scan.compared_at if self._trusts_marks and self._last_scan else self._began
            marks = digest_of(self._marks)
            self._index.note(LastScan(self.revision, len(self.wanted), compared_at, marks))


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
    with suppress(SourceError):  # the order changes no result
        pairs = zip_longest(source.failed_threads(_URGENT), source.recent_threads(_URGENT))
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
