"""Where a scan's batches run: here, in local processes, or on the user's Dask cluster."""

import atexit
import gc
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import closing, contextmanager, suppress
from copy import copy
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from forensics.core import process
from forensics.core.errors import ConfigError, ForensicsError
from forensics.scan.worker import Done, Job, work
from forensics.sources.rows import Source
from forensics.sources.sqlite import SqliteSource
from forensics.sources.sqlite_read_ahead import load_for_scan

Batch = dict[str, str | None]  # each thread's revision in the index, if it is there

_BATCH = 50
_SMALLEST_BATCH = 10
# Processes pay for their start from this many ordinary threads on, or from this much work on larger ones.
_FEWEST_FOR_PROCESSES = 400
_SECONDS_FOR_PROCESSES = 3
_MOST_PROCESSES = 8
_MOST_ON_A_CLUSTER = 200  # workers
_QUEUED = 3  # batches for each worker, so that none runs out while this process is busy


def run(
    source: Source, job: Job[Any], threads: Batch, workers: int | None, scheduler: str | None
) -> Generator[dict[str, Done], None, None]:
    """The results of each batch, as it ends. Threads are begun in the order given."""
    batches = _batches(threads)
    if scheduler:
        with cluster(source, scheduler) as (remote, reachable):
            yield from _share_out(remote, reachable, job, batches, _MOST_ON_A_CLUSTER, take_part=False)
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
    with processes(others := workers - take_part, fork=_may_fork(source)) as pool:
        results = _share_out(pool, source, job, batches, others, take_part=take_part)
        yield from islice(results, 2)  # first findings need the disk before anything else does
        if isinstance(source, SqliteSource) and source.path:
            with suppress(BrokenExecutor):  # the next result says so
                pool.submit(load_for_scan, source.path, len(threads))
        yield from results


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
    executor: Executor, source: Source, job: Job[Any], batches: Iterable[Batch], others: int, *, take_part: bool
) -> Iterator[dict[str, Done]]:
    """The `others` are given a few batches at a time. With `take_part`, this thread works on the rest."""
    left = deque(batches)
    waiting: set[Future[dict[str, Done]]] = set()
    try:
        while left or waiting:
            own = left.popleft() if take_part and left else None
            while left and len(waiting) < others * min(_QUEUED, len(left) + 1):  # fewer near the end
                waiting.add(executor.submit(work, source, job, left.popleft()))
            if own:
                yield work(source, job, own)
            ended, waiting = wait(waiting, 0 if own else None, FIRST_COMPLETED)
            yield from (future.result() for future in ended)
    except BrokenExecutor:
        raise ForensicsError("A scan process died, perhaps for lack of memory. Run again with --workers 1.") from None


def _may_fork(source: Source) -> bool:
    """A copy of this process is at work at once, where a new one first spends a third of a second on imports.

    It must not share a server's connections, and it would lack any other thread. Only Linux lists those of libraries.
    """
    threads = list(Path("/proc/self/task").glob("*"))
    return process.is_all_ours and isinstance(source, SqliteSource) and len(threads) == 1


@contextmanager
def processes(count: int, *, fork: bool = False) -> Iterator[Executor]:
    from multiprocessing import Pipe, get_context

    # Only this process keeps the writing end, so the pipe closes however this process ends.
    lifeline, held = Pipe(duplex=False)
    with closing(lifeline), closing(held):
        if fork:
            from concurrent.futures import ProcessPoolExecutor as Pool

            pool = Pool(count, get_context("fork"), initializer=_start, initargs=(lifeline, held))
        else:
            from loky import ProcessPoolExecutor

            pool = ProcessPoolExecutor(count, initializer=_start, initargs=(lifeline, None))
        with pool:
            yield pool


def _start(lifeline: Any, inherited: Any) -> None:
    def end_with_the_parent() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv_bytes()
        os._exit(1)

    if inherited:
        inherited.close()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C reaches every process, and the parent answers it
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
