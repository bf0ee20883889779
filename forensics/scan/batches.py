"""Cuts a scan's threads into batches, and chooses how many processes work on them."""

import threading
import time
from collections.abc import Generator, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

from forensics.core.process import may_fork
from forensics.scan.executors import cores, map_batches
from forensics.scan.worker import Batch, Done, Job, work
from forensics.sources.rows import Source

_SMALLEST, _USUAL, _LARGEST = 10, 50, 500  # threads in a batch
# Processes pay for their start from this many ordinary threads on, or from this much work on larger ones.
_FEWEST_FOR_PROCESSES = 400
_SECONDS_FOR_PROCESSES = 3


def run(
    source: Source, jobs: Sequence[Job[Any]], threads: Batch, workers: int | None, scheduler: str | None
) -> Generator[dict[str, Done], None, None]:
    """Yield the results of each batch as it ends. Threads are begun in the order given."""
    batches, task = _batches(threads), partial(work, jobs)
    if scheduler:
        yield from map_batches(task, source, batches, workers=0, scheduler=scheduler)
        return

    def in_this_thread(batch: Batch) -> Iterator[dict[str, Done]]:
        yield task(source, batch)

    if len(threads) <= _SMALLEST:
        workers = 1
    elif workers is None and len(threads) < _FEWEST_FOR_PROCESSES:  # time one batch to see if processes pay
        start = time.thread_time()
        first = task(source, next(batches))
        seconds_left = (time.thread_time() - start) * (len(threads) / _SMALLEST - 1)
        yield first
        workers = cores() if seconds_left > _SECONDS_FOR_PROCESSES else 1
    workers = workers or cores()
    if workers == 1 or threading.current_thread() is threading.main_thread():
        forked = source.path is not None and may_fork()  # a server's connections must not be shared
        yield from map_batches(task, source, batches, workers=workers, here=in_this_thread, forked=forked)
    else:  # such as the dashboard, which needs its interpreter for other things once it has first findings to show
        yield from map(partial(task, source), islice(batches, 2))
        yield from map_batches(task, source, batches, workers=workers)


def _batches(threads: Batch) -> Iterator[Batch]:
    """The first is small, to tell soon how long they take. So are the last, for the workers to end together.

    Each batch has a fixed cost, so they grow in a very long scan, while staying a small share of what is done.
    """
    items, done, size = iter(threads.items()), 0, _SMALLEST
    while batch := dict(islice(items, size)):
        yield batch
        done += size
        size = max(_SMALLEST, min(max(_USUAL, done // 16), _LARGEST, (len(threads) - done) // 16))
