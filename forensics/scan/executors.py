"""Where a scan's batches run: here, in local processes, or on the user's Dask cluster."""

import atexit
import gc
import os
import threading
import time
from collections.abc import Generator, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import closing, contextmanager, suppress
from copy import copy
from dataclasses import replace
from itertools import islice
from queue import SimpleQueue
from typing import Any

from forensics.core.errors import ConfigError, ForensicsError
from forensics.scan.worker import Done, Job, work
from forensics.sources.rows import Source

Batch = dict[str, str | None]  # each thread's revision in the index, if it is there

_BATCH = 50
_SMALLEST_BATCH = 10
# Processes pay for their start from this many ordinary threads on, or from this much work on larger ones.
_FEWEST_FOR_PROCESSES = 400
_SECONDS_FOR_PROCESSES = 3
_MOST_PROCESSES = 8


def run(
    source: Source, job: Job[Any], threads: Batch, workers: int | None, scheduler: str | None
) -> Generator[dict[str, Done], None, None]:
    """The results of each batch, as it ends. Threads are begun in the order given."""
    batches = _batches(threads)
    if scheduler:
        with cluster(source, scheduler) as (remote, reachable):
            yield from _share_out(remote, reachable, job, list(batches), take_part=False)
        return
    # A caller on a background thread, such as the dashboard, needs its interpreter for other things.
    take_part = threading.current_thread() is threading.main_thread()
    if workers is None and len(threads) >= _FEWEST_FOR_PROCESSES:
        workers = cores()
    if workers is None:
        start = time.thread_time()
        first = work(source, job, next(batches))
        seconds_left = (time.thread_time() - start) * (len(threads) / _SMALLEST_BATCH - 1)
        yield first
        workers = cores() if seconds_left > _SECONDS_FOR_PROCESSES else 1
    if workers == 1 or len(threads) <= _SMALLEST_BATCH:
        yield from (work(source, job, batch) for batch in batches)
        return
    if not take_part:  # enough for first findings, before processes take the cores
        yield from (work(source, job, batch) for batch in islice(batches, 2))
    with processes(workers - take_part) as pool:
        yield from _share_out(pool, source, job, list(batches), take_part=take_part)


def _batches(threads: Batch) -> Iterator[Batch]:
    """The first is small, to tell soon how long they take. So are the last, for the workers to end together."""
    items, left, size = iter(threads.items()), len(threads), _SMALLEST_BATCH
    while batch := dict(islice(items, size)):
        yield batch
        left -= size
        size = max(_SMALLEST_BATCH, min(_BATCH, left // 16))


def cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(usable, _MOST_PROCESSES)


def _share_out(
    executor: Executor, source: Source, job: Job[Any], batches: list[Batch], *, take_part: bool
) -> Iterator[dict[str, Done]]:
    """With `take_part`, this thread works too, on the next batch that no other worker has begun."""
    own, batches = (batches[:2], batches[2:]) if take_part else ([], batches)  # to do while the others start
    ended: SimpleQueue[Future[dict[str, Done]]] = SimpleQueue()
    waiting: dict[Future[dict[str, Done]], Batch] = {}
    try:
        for batch in batches:
            future = executor.submit(work, source, job, batch)
            waiting[future] = batch
            future.add_done_callback(ended.put)
        while own or waiting:
            if own:
                yield work(source, job, own.pop(0))
            elif take_part and ended.empty() and (taken := next(filter(Future.cancel, waiting), None)):
                own.append(waiting.pop(taken))
            elif (future := ended.get()) in waiting:
                del waiting[future]
                yield future.result()
    except BrokenExecutor:
        raise ForensicsError("A scan process died, perhaps for lack of memory. Run again with --workers 1.") from None
    finally:
        for future in waiting:
            future.cancel()


@contextmanager
def processes(count: int) -> Iterator[Executor]:
    from multiprocessing import Pipe

    from loky import ProcessPoolExecutor

    # Only this process holds the writing end, so the pipe closes however this process ends.
    lifeline, held = Pipe(duplex=False)
    with closing(lifeline), closing(held), ProcessPoolExecutor(count, initializer=_start, initargs=(lifeline,)) as pool:
        yield pool


def _start(lifeline: Any) -> None:
    def end_with_the_parent() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv_bytes()
        os._exit(1)

    threading.Thread(target=end_with_the_parent, daemon=True).start()
    gc.set_threshold(50_000, 20, 100)  # decoding makes many containers and no cycles
    atexit.register(gc.freeze)  # the parent waits for this process to end


@contextmanager
def cluster(source: Source, scheduler: str) -> Iterator[tuple[Executor, Source]]:
    address = getattr(source, "address", None)
    if address is None:
        raise ConfigError("--scheduler needs a Postgres source, which every worker can reach. Leave it out for a file.")
    try:
        from distributed import Client
    except ImportError:
        raise ConfigError(
            "--scheduler needs Dask, from the `dask` extra. Install it with: pip install distributed"
        ) from None
    # Tasks pass through the scheduler and its logs, so workers use their own PGPASSWORD or ~/.pgpass.
    remote = copy(source)
    vars(remote)["address"] = replace(address, password=None, ssl_password=None)
    try:
        client = Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot reach the Dask scheduler at {scheduler}: {error}. Check its address.") from None
    with client:
        if not client.nthreads():
            raise ConfigError(f"The Dask cluster at {scheduler} has no workers. Start some, then run this again.")
        yield client.get_executor(pure=False), remote
