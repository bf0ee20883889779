"""A whole source at once: map a job over batches of threads, reusing what the index still holds."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Generic, TypeVar

from forensics.core.errors import ForensicsError, SourceError
from forensics.history.blobs import KEY_VARIABLE
from forensics.scan.results import Results
from forensics.scan.worker import Job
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
    from forensics.scan.index import Entry, Index

    source = source.for_scan()
    revision = source.revision()
    wanted = retrying(source.thread_ids) if thread_ids is None else sorted(set(thread_ids))
    # What was encrypted at rest must not reappear in clear in a cache.
    identity = source.identity if job.name and not source.encrypted_sample() else None
    results = Results(job.result_type)
    done, detail = Scan(results), getattr(job, "detail", 0)
    with closing(Index(identity, job.name or "", f"{job!r} {bool(os.environ.get(KEY_VARIABLE))}")) as index:
        stale: dict[str, Entry | None] = dict.fromkeys(wanted)
        deleted = []
        for thread, entry in index.entries(detail):
            if thread not in stale:
                deleted.append(thread)
            elif entry.revision != revision:
                stale[thread] = entry
            else:
                results.add(thread, entry.data)
                del stale[thread]
        if thread_ids is None:
            index.forget(deleted)
        done.reused = len(results)
        if stale:
            from forensics.scan.executors import run

            order = _urgent_first(source, stale) if on_partial else stale
            known = {thread: earlier.thread_revision if (earlier := stale[thread]) else None for thread in order}
            is_report_due = _report_clock(len(wanted))
            with closing(run(source, job, known, workers, scheduler)) as batches:
                for batch in batches:
                    fresh = {}
                    for thread, (thread_revision, data, problem, _) in batch.items():
                        earlier, its_detail = stale.pop(thread), detail
                        if data is None and earlier and not problem:
                            data, its_detail = earlier.data, earlier.detail
                            done.reused += 1
                        if data is None:
                            done.skipped[thread] = str(problem)
                        else:
                            results.add(thread, data)
                            fresh[thread] = Entry(revision, thread_revision, data, its_detail)
                    index.store(fresh)
                    if progress:
                        progress(len(results) + len(done.skipped), len(wanted))
                    if on_partial and is_report_due(len(results)):
                        on_partial(Scan(dict(results), dict(done.skipped), done.reused))
    results.put_in_order(sorted(wanted))
    done.skipped = dict(sorted(done.skipped.items()))
    return done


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
    """Failed and recent threads take turns, because a thread is judged against what is usual among the others."""
    urgent: list[str] = []
    if len(threads) > _URGENT // 5:
        with suppress(SourceError):  # the order changes no result
            pairs = zip_longest(*source.failed_and_recent(_URGENT))
            urgent = [thread for pair in pairs for thread in pair if thread in threads]
    return list(dict.fromkeys([*urgent, *threads]))


def _report_clock(total: int) -> Callable[[int], bool]:
    """Says when to report on a scan that will take long: early, and then each time the threads done have doubled."""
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
